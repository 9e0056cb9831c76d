//! What cannot be done on an OCM hub, by name.

use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Object, names};

use super::Job;
use super::mirror::Mirror;
use super::names::{MAX_LABEL, SUFFIX};
use crate::Scene;

pub fn problems(cgu: &ClusterGroupUpgrade, mirror: &Mirror) -> Problems {
    let mut problems = Problems::of(cgu);
    if cgu.name().len() > MAX_LABEL {
        problems.error("metadata.name", format!("goes into a label, so it may have at most {MAX_LABEL} characters"));
    }
    if let Some(Err(why)) = cgu.annotation(SUFFIX).filter(|it| !it.is_empty()).map(names::dns_label) {
        problems.error(format!("metadata.annotations.{SUFFIX}"), why);
    }
    for (field, job, variable, is_on) in [
        ("preCaching", Job::Precache, "PRECACHE_IMG", cgu.spec.pre_caching),
        ("backup", Job::Backup, "RECOVERY_IMG", cgu.spec.backup),
    ] {
        if is_on && mirror.image_of(job).is_empty() {
            problems
                .error(format!("spec.{field}"), format!("needs its Job's image; start the hub with {variable} set"));
        }
    }
    problems
}

/// Why a Rollout may not start or go on. Always `None` where Waveguide has agents.
pub fn bar(rollout: &Rollout, scene: &Scene) -> Option<String> {
    let mirror = scene.estate.ocm.as_ref()?;
    let is_edited =
        |pin: &&AssignedPolicy| mirror.roots.get(&pin.name).is_some_and(|root| root.revision != pin.revision);
    let edited = rollout.status.pinned.iter().map(|step| &step.policy).find(is_edited);
    let unrecorded = "is not supported on an OCM hub, where nothing records what was changed";
    Some(if !mirror.has_ledger {
        "A Rollout needs the kinds Ledger and Assignment too; apply `waveguide crds --ocm`".into()
    } else if rollout.spec.steps.iter().any(|step| !step.image.is_empty()) {
        "An image step is not supported on an OCM hub, where no node has an agent; remove it".into()
    } else if rollout.config_step().is_some() {
        "A config step is not supported on an OCM hub, where no node has an agent; remove it".into()
    } else if rollout.spec.pre_caching.is_some() || rollout.spec.backup {
        "spec.preCaching and spec.backup are not supported on an OCM hub; remove them, or use a ClusterGroupUpgrade"
            .into()
    } else if rollout.spec.on_failure == Some(OnFailure::Rollback) {
        format!("spec.onFailure: Rollback {unrecorded}; remove it")
    } else if rollout.is_told(steer::ROLLBACK) {
        format!("A rollback {unrecorded}; remove the annotation {}", steer::ROLLBACK)
    } else if rollout.spec.dependents == Some(Dependents::Together) {
        "spec.dependents: Together is not supported on an OCM hub, where no cluster confirms its order; remove it"
            .into()
    } else {
        let policy = Key::from_dotted(&edited?.name)?;
        format!("The Policy {policy} was edited, and an OCM hub cannot pin its content; undo the edit")
    })
}
