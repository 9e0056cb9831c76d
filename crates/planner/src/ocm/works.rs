//! The ManifestWorks of a work rollout: when one is done, and which should exist.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::resources::ocm::ManifestWork;
use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Object};

use super::mirror::Mirror;
use super::names::Namer;
use super::shelf::Owned;
use super::write::{Chores, Wanted};

pub const EXPECTED: &str = "openshift-cluster-group-upgrades/expectedValues";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Expectation {
    manifest_index: i64,
    name: String,
    value: String,
}

pub fn expectations(object: &impl Object) -> serde_json::Result<Vec<Expectation>> {
    object.annotation(EXPECTED).filter(|text| !text.trim().is_empty()).map_or(Ok(Vec::new()), serde_json::from_str)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_ready(manifest: &Value) -> bool {
    let holds =
        |kind: &&str| items(&manifest["conditions"]).iter().any(|it| it["type"] == *kind && it["status"] == "True");
    ["Applied", "Available", "StatusFeedbackSynced"].iter().all(holds)
}

pub fn is_done(work: &ManifestWork) -> bool {
    let manifests = work.status.resource_status.get("manifests").map_or(&[][..], items);
    let is_met = |expected: &Expectation| {
        let manifest =
            manifests.iter().find(|it| it["resourceMeta"]["ordinal"] == expected.manifest_index && is_ready(it));
        let values = manifest.map_or(&[][..], |it| items(&it["statusFeedback"]["values"]));
        let field = values.iter().find(|it| it["name"] == *expected.name).map(|it| &it["fieldValue"]);
        let value =
            field.and_then(|field| ["string", "jsonRaw", "boolean", "integer"].iter().find_map(|form| field.get(form)));
        value.is_some_and(|value| value.as_str().map_or_else(|| value.to_string(), String::from) == expected.value)
    };
    let holds = |kind: &&str| Condition::find(&work.status.conditions, kind).is_some_and(Condition::is_true);
    !work.is_deleting()
        && ["Applied", "Available"].iter().all(holds)
        && expectations(work).is_ok_and(|all| all.iter().all(is_met))
}

impl Mirror {
    /// What an upgrade's status keeps of a work that timed out.
    pub(crate) fn work_summary(&self, key: &Key) -> Option<Opaque> {
        let mut summary = self.works.get(key)?.status.resource_status.clone();
        let manifests = summary.get_mut("manifests").and_then(Value::as_array_mut);
        for manifest in manifests.into_iter().flatten().filter(|it| it.is_object()) {
            match is_ready(manifest) {
                true => manifest["conditions"] = json!([manifest["conditions"][0]]),
                false => manifest["statusFeedback"] = json!({}),
            }
        }
        Some(summary)
    }
}

impl Chores {
    /// `granted` gives the step that each cluster may be at.
    pub(super) fn roll_works(
        &mut self,
        mirror: &Mirror,
        cgu: &ClusterGroupUpgrade,
        status: &CguStatus,
        granted: &BTreeMap<&str, usize>,
    ) {
        let (namer, members) =
            (Namer::Upgrade(cgu, status), BTreeMap::from_iter(status.members().map(|(name, it)| (name.as_str(), it))));
        let template = |step: usize| cgu.spec.manifest_work_templates.get(step);
        let name = |step: usize| namer.recorded(&namer.work(template(step)?));
        let owner = namer.owner();
        for work in mirror.works.of(&owner) {
            let is_over = match members.get(work.ns()) {
                Some(member) => member.step().is_some_and(|step| name(step).as_deref() != Some(work.name())),
                None => cgu.spec.deletes_objects() && !members.is_empty(),
            };
            if is_over {
                self.delete(work);
            }
        }
        for (cluster, step) in granted {
            let source = template(*step).and_then(|name| mirror.templates.get(&Key::new(cgu.ns(), name)));
            if let Some(name) = template(*step).filter(|_| source.is_none()) {
                self.hindrance = Some(format!("the ManifestWorkReplicaSet {name} of the upgrade {owner} is gone"));
            }
            // The next work is made only once the one before is gone.
            let is_busy = mirror.works.within(cluster).any(|it| it.owner().as_ref() == Some(&owner));
            if let Some((name, source)) = name(*step).zip(source).filter(|_| !is_busy) {
                let annotation = Some((EXPECTED, source.annotation(EXPECTED).unwrap_or_default()));
                let wanted =
                    Wanted { key: &Key::new(*cluster, name), labels: &namer.labels(), annotation, starts: true };
                self.put(None::<&ManifestWork>, wanted, json!({"spec": source.spec.manifest_work_template}));
            }
        }
    }
}
