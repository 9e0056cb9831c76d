//! Rules for a NodeConfig by itself, and for config steps. The `nodeconfig` crate checks the values.

use super::rules::selector;
use super::{Check, Problems, plannable};
use crate::resources::*;
use crate::{Object, names};

/// Two of these and a history's entry must fit an etcd value.
const MAX_LAYER_BYTES: usize = 512 << 10;
const MAX_TOGETHER: usize = 100;

impl Check for ConfigHistory {}

/// It names a file when the layers are exported.
fn file_name(text: &str) -> Result<(), String> {
    let is_odd = text.starts_with('.') || text.contains(|c: char| c == '/' || c == '\\' || c.is_control());
    match is_odd || text.len() > 200 || text.trim() != text {
        true => Err("must be usable as a file's name: at most 200 bytes, with no slash and no leading dot".into()),
        false => Ok(()),
    }
}

impl Check for NodeConfig {
    fn check(&self, problems: &mut Problems) {
        use Layer::*;
        let (spec, layer) = (&self.spec, self.layer());
        for (field, is_set, is_wanted) in [
            ("version", !spec.version.is_empty(), matches!(layer, Base | Firmware | Hardware)),
            ("hardwareType", !spec.hardware_type.is_empty(), layer == Hardware),
            ("node", !spec.node.is_empty(), matches!(layer, Automatic | Node)),
            ("selector", spec.selector.is_some(), layer == Group),
            ("config", !spec.config.is_empty(), layer != Secrets && !spec.config.is_empty()),
            ("priority", spec.priority != 0, layer == Group && spec.priority != 0),
        ] {
            if is_set != is_wanted {
                let advice = if is_set { "is not for" } else { "is required for" };
                problems.error(format!("spec.{field}"), format!("{advice} the layer {layer}"));
            }
        }
        problems.require("spec.version", file_name(&spec.version));
        problems.require("spec.hardwareType", file_name(&spec.hardware_type));
        if !spec.node.is_empty() {
            problems.require("spec.node", names::dns_label(&spec.node));
        }
        spec.selector.iter().for_each(|labels| selector(labels, "spec.selector", problems));
        for (index, _) in spec.secret.iter().enumerate().filter(|(_, key)| key.is_empty()) {
            problems.error(format!("spec.secret[{index}]"), "is empty; write a key such as vpn.*.key");
        }
        if serde_json::to_vec(spec).unwrap_or_default().len() > MAX_LAYER_BYTES {
            problems.error("spec.config", "is larger than 512 KiB as JSON");
        }
    }
}

impl Check for ConfigStrategy {
    fn check(&self, problems: &mut Problems) {
        if self.name() != Self::NAME {
            problems.error("metadata.name", "must be default, as a fleet has one strategy");
        }
        for (index, _) in self.spec.stages.iter().enumerate().filter(|(_, it)| it.name == Rollout::CANARY_STAGE) {
            problems
                .error(format!("spec.stages[{index}].name"), "is that of the hub's own first stage; choose another");
        }
        let step = ConfigStep { revision: "any".into(), together: false };
        let steps = vec![RolloutStep { config: Some(step), ..RolloutStep::default() }];
        let spec = RolloutSpec { selector: Some(Default::default()), steps, ..self.spec.as_rollout() };
        plannable(&Rollout { spec, ..Rollout::default() }, problems);
    }
}

pub(super) fn rollout(spec: &RolloutSpec, problems: &mut Problems) {
    let Some(step) = spec.steps.iter().find_map(|step| step.config.as_ref()) else { return };
    if spec.steps.len() > 1 {
        problems.error("spec.steps", "a config step must be the only one");
    } else if step.together != step.revision.is_empty() {
        problems.error("spec.steps[0].config", "write `config: {together: true}`; other edits roll out by themselves");
    }
    if !step.together {
        return;
    } else if !(1..=MAX_TOGETHER).contains(&spec.targets.len()) {
        problems.error("spec.targets", format!("must name the nodes that change together, at most {MAX_TOGETHER}"));
    }
    for (field, is_set) in [
        ("canaries", !spec.canaries.is_empty()),
        ("stages", !spec.stages.is_empty()),
        ("maxConcurrency", spec.max_concurrency.is_some()),
        ("maxFailures", spec.max_failures.is_some()),
        ("dependents", spec.dependents.is_some()),
        ("skipUnreachable", spec.skip_unreachable),
    ] {
        if is_set {
            problems.error(format!("spec.{field}"), "is not for nodes that change together; remove it");
        }
    }
}
