//! What must hold before a Rollout starts, and the content that it starts with.

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, names};

use super::roster::Usher;
use super::rules::Rules;
use crate::{Scene, Survey, World, contents, update};

#[derive(Clone, Debug, PartialEq)]
pub struct Objection {
    pub path: String,
    pub reason: &'static str,
    pub message: String,
}

impl std::fmt::Display for Objection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

/// The steps that are pinned, each with the path of the field that it comes from.
fn unfold(rollout: &Rollout) -> Vec<(PinnedStep, String)> {
    let mut all = Vec::new();
    for (index, step) in rollout.spec.steps.iter().enumerate() {
        let (path, pinned) =
            (format!("spec.steps[{index}]"), |step, part| PinnedStep { step, part, ..Default::default() });
        match &step.cluster_version {
            Some(wanted) => all.extend(
                update::parts(step, wanted)
                    .into_iter()
                    .map(|(step, part, field)| (pinned(step, Some(part)), format!("{path}.clusterVersion{field}"))),
            ),
            None => all.push((pinned(step.clone(), None), path)),
        }
    }
    all
}

/// For each pinned step, the path of the field that it comes from.
pub fn step_paths(rollout: &Rollout) -> Vec<String> {
    unfold(rollout).into_iter().map(|(_, path)| path).collect()
}

/// The policies of the pinned steps, as they are now.
pub fn pinned_policies<'a>(rollout: &Rollout, world: &World<'a>) -> Vec<&'a Policy> {
    rollout.status.pinned.iter().filter_map(|step| policy_of(step, world)).collect()
}

fn policy_of<'a>(step: &PinnedStep, world: &World<'a>) -> Option<&'a Policy> {
    world.policies.get(&Key::from_dotted(&step.policy.name)?).map(|it| &**it)
}

/// The steps with their policies as they are now. A step whose policy cannot be used has none, and an objection.
pub fn pin(rollout: &Rollout, world: &World) -> (Vec<PinnedStep>, Vec<Objection>) {
    let (mut pinned, mut objections) = (Vec::new(), Vec::new());
    for (mut step, path) in unfold(rollout) {
        let path = if step.part.is_some() { path } else { path + ".policy" };
        match Some(&step.step.policy).filter(|name| !name.is_empty()).map(|name| content(name, rollout.ns(), world)) {
            Some(Err((reason, message))) => objections.push(Objection { path, reason, message }),
            found => step.policy = found.and_then(Result::ok).unwrap_or_default(),
        }
        pinned.push(step);
    }
    let policies = Vec::from_iter(pinned.iter().map(|step| policy_of(step, world)));
    for ((step, undone_by), policy) in pinned.iter_mut().zip(contents::undone_by(&policies)).zip(policies) {
        step.undone_by = undone_by;
        step.hop = policy.filter(|_| undone_by.is_some()).and_then(contents::hop).unwrap_or_default();
        step.part.iter_mut().zip(policy).for_each(|(part, policy)| part.moves = contents::moves(policy));
    }
    (pinned, objections)
}

/// Like [`pin`], and with the files of the image steps.
pub fn pin_all(rollout: &Rollout, scene: &Scene) -> (Vec<PinnedStep>, Vec<Objection>) {
    let (mut pinned, mut objections) = pin(rollout, &scene.world);
    for (PinnedStep { step, file, .. }, path) in
        pinned.iter_mut().zip(step_paths(rollout)).filter(|(it, _)| !it.step.image.is_empty())
    {
        let (name, path) = (&step.image, path + ".image");
        let (reason, message) = match scene.images.get(&Key::global(name)).map(|image| image.usable()) {
            Some(Ok(found)) => {
                *file = Some(found.clone());
                continue;
            }
            Some(Err(why)) => ("ImageNotReady", format!("the Image {name} is not ready: {why}")),
            None => ("ImageNotFound", format!("there is no Image {name}{}", guess(name, scene.images.keys()))),
        };
        objections.push(Objection { path, reason, message });
    }
    (pinned, objections)
}

fn guess<'a>(name: &str, known: impl Iterator<Item = &'a Key>) -> String {
    let near = names::closest(name, known.map(|key| key.name.as_str()));
    near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default()
}

/// A bare name means the rollout's own namespace, or else the only one that has such a policy.
fn content(name: &str, namespace: &str, world: &World) -> Result<AssignedPolicy, (&'static str, String)> {
    let key =
        name.split_once('/').map_or_else(|| Key::new(namespace, name), |(namespace, name)| Key::new(namespace, name));
    let namesakes = Vec::from_iter(world.policies.values().filter(|policy| policy.name() == name));
    let policy = match (world.policies.get(&key), &namesakes[..]) {
        (Some(policy), _) | (None, &[policy]) => policy,
        (None, []) => {
            let guess = guess(&key.name, world.policies.keys());
            return Err(("PolicyNotFound", format!("there is no Policy {name}{guess}")));
        }
        _ => {
            return Err((
                "PolicyAmbiguous",
                format!("several namespaces have a Policy {name}; write NAMESPACE/{name}"),
            ));
        }
    };
    let (key, dotted) = (policy.key(), policy.key().dotted());
    if policy.spec.remediation_action == Some(Action::Enforce) {
        return Err((
            "PolicyEnforced",
            format!("the Policy {key} is marked enforce, so it waits for no rollout; mark it inform"),
        ));
    }
    let bound = world.bound.values().flatten().find(|bound| bound.name == dotted && world.placed.contains(&dotted));
    let unplaced =
        || ("PolicyUnplaced", format!("the Policy {key} is disabled, or placed on no cluster; bind it to a placement"));
    let mut pin = AssignedPolicy { action: policy.spec.remediation_action, ..bound.ok_or_else(unplaced)?.clone() };
    if !pin.source.is_empty() {
        // Each target's Assignment keeps its own rendering.
        (pin.content, pin.revision, pin.is_faulty) = (String::new(), pin.source.clone(), false);
    }
    Ok(pin)
}

/// What is wrong with the targets of a rollout whose steps are pinned.
pub fn objections(rollout: &Rollout, scene: &Scene, survey: &Survey) -> Vec<Objection> {
    let (terrain, rules, mut all) = (&survey.terrain, Rules::of(rollout, survey), Vec::new());
    let usher = Usher::new(rollout, &rules, scene, survey);
    let has_step = |id: usize| rules.steps.iter().any(|step| step.for_nodes == terrain.targets[id].is_node);
    for (field, names) in [("targets", &rollout.spec.targets), ("canaries", &rollout.spec.canaries)] {
        for (index, name) in names.iter().enumerate() {
            let message = match terrain.id(name) {
                None => format!(
                    "{name} is an unknown target; declare a ManagedNode or ManagedCluster of that name, or remove it"
                ),
                Some(id) if !usher.is_selected(id) => {
                    format!("the selector does not match {name}; label it, or choose another")
                }
                Some(id) if field == "canaries" && !has_step(id) => {
                    format!("no step is for {name}'s kind of target; choose another")
                }
                Some(_) => continue,
            };
            all.push(Objection { path: format!("spec.{field}[{index}]"), reason: "TargetNotFound", message });
        }
    }
    let selected = || (0..terrain.targets.len()).filter(|id| usher.is_selected(*id));
    if all.is_empty() && !selected().any(has_step) {
        let (path, message) = match selected().next() {
            None => ("spec.selector", "matches no target"),
            Some(_) => (
                "spec.steps",
                "none is for these targets: policy and clusterVersion are for clusters, and image and config are for nodes",
            ),
        };
        all.push(Objection { path: path.into(), reason: "NoTargets", message: message.into() });
    }
    all
}
