//! After a restore, a cluster that complies may have been changed by a grant that the hub has lost, and may have been
//! failing its health checks then. So it passes them before it counts as needing no work. That takes no grant.

use waveguide_api::resources::*;
use waveguide_api::{Object, clip};

use super::health::{Doctor, Health, MAX_MESSAGE_BYTES};
use super::review::Run;
use crate::Scene;

/// Whether the Rollout is from before a restore, or may be one of the lost time that has been declared again.
pub(super) fn doubts_compliance(rollout: &Rollout, scene: &Scene) -> bool {
    let Some(restore) = scene.world.ledger.restores.last() else { return false };
    let is_frozen = || scene.windows.values().any(|window| window.restored_at().is_some());
    !rollout.spec.health_checks.is_empty() && (rollout.created() <= restore.restored_at || is_frozen())
}

impl Run<'_> {
    pub(super) fn examine_doubted(&mut self, target: &str) {
        let (rollout, now) = (self.field.rollout, self.now);
        let mut doctor = Doctor { rollout, scene: self.scene, now, wanted: &mut self.out.probes };
        let work = match doctor.examine(target, format!("restore/{}", self.status.attempt()), []) {
            Health::Good { .. } => Work { state: WorkState::Unneeded, ..Work::default() },
            Health::Failing(why) => {
                let message = format!("it may have been changed before the hub was restored, and {why}");
                let last = self.field.rules.steps.iter().rev().find_map(|step| step.policy.as_ref());
                Work {
                    state: WorkState::Failed,
                    since: Some(now),
                    attempt: self.status.attempt(),
                    unwell: true,
                    policy: last.map(|pin| pin.name.clone()).unwrap_or_default(),
                    message: clip(&message, MAX_MESSAGE_BYTES).into(),
                    ..Work::default()
                }
            }
            Health::Unknown | Health::Bad(_) => return,
        };
        self.record(target, work);
    }
}
