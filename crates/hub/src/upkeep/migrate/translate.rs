//! What an object of the embedded store becomes on an API server, which gives it another UID and generation.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{ALLOCATED, NodeConfig, Rollout};

const UID_BYTES: usize = 36;

/// By old UID, the new one.
#[derive(Default)]
pub struct Renames {
    pub uids: HashMap<String, String>,
    /// The revision of the nodes' layers, before and after. It is a hash of their UIDs and generations.
    pub layers: (String, String),
}

impl Renames {
    /// UIDs are also keys of maps, and parts of names and ids.
    fn rename(&self, text: &str) -> String {
        let (mut renamed, mut copied) = (String::with_capacity(text.len()), 0);
        for start in text.match_indices('-').filter_map(|(dash, _)| dash.checked_sub(8)) {
            if let Some(new) =
                text.get(start..start + UID_BYTES).and_then(|old| self.uids.get(old)).filter(|_| start >= copied)
            {
                renamed += &text[copied..start];
                renamed += new;
                copied = start + UID_BYTES;
            }
        }
        renamed + &text[copied..]
    }

    /// Without what the server sets. `generation` is the one that it will have there.
    pub fn translate(&self, kind: &Kind, old: &Value, generation: i64) -> Value {
        let mut new: Value = serde_json::from_str(&self.rename(&old.to_string())).unwrap_or_default();
        if let Some(meta) = new["metadata"].as_object_mut() {
            meta.retain(|field, _| {
                ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"]
                    .contains(&field.as_str())
            });
        }
        // The server's collector would delete an object whose owner it does not know.
        if let Some(owners) = new["metadata"].get_mut("ownerReferences").and_then(Value::as_array_mut) {
            let mut were = old["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.retain(|owner| were.next().is_some_and(|was| was["uid"] != owner["uid"]));
        }
        new.get_mut("status")
            .into_iter()
            .for_each(|status| observe(status, &old["metadata"]["generation"], generation));
        if kind.is::<NodeConfig>() && old["metadata"]["annotations"][ALLOCATED].is_string() {
            let is_edited = NodeConfig::deserialize(old).is_ok_and(|it| it.edited_generation() != Some(0));
            new["metadata"]["annotations"][ALLOCATED] =
                format!("{generation}/{}", if is_edited { generation } else { 0 }).into();
        } else if kind.is::<Rollout>() {
            // Otherwise the hub would start an edit again that was called off.
            for pointer in ["/spec/steps/0/config/revision", "/status/pinned/0/step/config/revision"] {
                new.pointer_mut(pointer)
                    .filter(|it| **it == self.layers.0)
                    .into_iter()
                    .for_each(|it| *it = json!(self.layers.1));
            }
            new["status"]["journal"] = old["status"].get("journal").unwrap_or(&old["metadata"]["uid"]).clone();
        }
        new
    }
}

/// What was up to date stays so, and nothing else becomes so.
fn observe(status: &mut Value, old: &Value, new: i64) {
    match status {
        Value::Array(items) => items.iter_mut().for_each(|item| observe(item, old, new)),
        Value::Object(fields) => {
            for (name, value) in fields {
                match name.as_str() {
                    "observedGeneration" => *value = json!(if value == old { new } else { 0 }),
                    _ => observe(value, old, new),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn a_rollout_keeps_its_commands_its_journal_and_its_edit() {
    let (old, new) = ("11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222");
    let renames = Renames { uids: [(old.into(), new.into())].into(), layers: ("before".into(), "after".into()) };
    let rollout = json!({
        "metadata": {
            "name": "é-r", "uid": old, "generation": 4, "annotations": {"waveguide.dev/steers": old, "id": format!("x-{old}/1")},
            "ownerReferences": [{"uid": "unknown"}],
        },
        "spec": {"steps": [{"config": {"revision": "before"}}]},
        "status": {"observedGeneration": 4, "conditions": [{"observedGeneration": 1}]},
    });
    let expected = json!({
        "metadata": {"name": "é-r", "annotations": {"waveguide.dev/steers": new, "id": format!("x-{new}/1")}, "ownerReferences": []},
        "spec": {"steps": [{"config": {"revision": "after"}}]},
        "status": {"observedGeneration": 1, "conditions": [{"observedGeneration": 0}], "journal": old},
    });
    assert_eq!(renames.translate(Kind::of::<Rollout>(), &rollout, 1), expected);
}
