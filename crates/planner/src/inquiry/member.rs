//! A target's standing in a rollout of either kind, in the same words.

use serde::{Deserialize, Serialize};
use waveguide_api::Time;
use waveguide_api::resources::ClusterGroupUpgrade;

use crate::cgu::{self, Standing};
use crate::limits::Limits;
use crate::{Cause, World, rollout};

/// One target's part in a rollout.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// How it ended, or the reason for which it waits.
    pub state: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clears_at: Option<Time>,
}

impl From<Cause> for Member {
    fn from(Cause { wait, rule, used_by, clears_at }: Cause) -> Self {
        Self { state: wait.reason.to_string(), message: wait.message, rule, used_by, clears_at }
    }
}

impl From<rollout::Standing> for Member {
    fn from(standing: rollout::Standing) -> Self {
        match standing {
            rollout::Standing::Settled(state, message) => Self { state: state.into(), message, ..Self::default() },
            rollout::Standing::Waiting(cause) => cause.into(),
        }
    }
}

impl Member {
    pub fn of_upgrade(
        upgrade: &ClusterGroupUpgrade,
        cluster: &str,
        standing: Standing,
        world: &World,
        limits: &mut Limits,
    ) -> Self {
        let (state, message) = match standing {
            Standing::Complete if upgrade.spec.rolls_out_works() => ("Complete", "every ManifestWork was done".into()),
            Standing::TimedOut(work) if upgrade.spec.rolls_out_works() => {
                ("TimedOut", format!("it ran out of time at the template {work}"))
            }
            Standing::Complete => ("Complete", "it met every listed policy that was placed on it".into()),
            Standing::TimedOut(policy) => ("TimedOut", format!("it ran out of time at the policy {policy}")),
            Standing::Dropped(why) => ("Dropped", why),
            Standing::Failed(why) => ("Failed", why),
            Standing::NotReached => ("NotReached", "the rollout ended before its turn".into()),
            Standing::Waiting(wait) => return cgu::cause(upgrade, cluster, wait, world, limits).into(),
        };
        rollout::Standing::Settled(state, message).into()
    }
}
