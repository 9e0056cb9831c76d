//! The commands that operators give a rollout. They are annotations, so that a tool which owns the spec undoes none.

use std::collections::BTreeMap;

use super::RolloutStatus;
use crate::Object;

/// The UID that the others are meant for. They mean nothing on a copy of the object.
pub const FOR: &str = "waveguide.dev/steers";
pub const PAUSE: &str = "waveguide.dev/pause";
pub const ABORT: &str = "waveguide.dev/abort";
pub const ROLLBACK: &str = "waveguide.dev/rollback";
pub const EMERGENCY: &str = "waveguide.dev/emergency";
pub const COMMIT: &str = "waveguide.dev/commit";
/// These three are counts, and act when they are raised.
pub const RETRY_OUTAGES: &str = "waveguide.dev/retry-outages";
pub const RETRY: &str = "waveguide.dev/retry";
pub const RESUME: &str = "waveguide.dev/resume";
/// Followed by a stage's name.
pub const APPROVE: &str = "approve.waveguide.dev/";
/// These two are followed by a target's name, which the audit log thus shows.
pub const OVERRIDE: &str = "override.waveguide.dev/";
/// Its value is a [`direction`]: leave to change a target at once is no leave to change it back at once.
pub const FORCE: &str = "now.waveguide.dev/";

pub fn direction(undoing: bool) -> &'static str {
    if undoing { "rollback" } else { "true" }
}

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Pause,
    Resume,
    Retry,
    /// Only the nodes that an outage made revert.
    RetryOutages,
    /// Lets prepared nodes reboot.
    Commit,
    Abort,
    Rollback,
    Emergency,
    /// A stage.
    Approve(String),
    /// A target, past the limits that could never admit it.
    Override(String),
    /// A target, past all budgets and windows.
    Force(String),
}

/// An annotation's value, unless it came from another object.
pub fn get<'a>(rollout: &'a impl Object, key: &str) -> Option<&'a str> {
    rollout.annotation(key).filter(|_| rollout.annotation(FOR).is_none_or(|uid| uid == rollout.id()))
}

fn is_command(key: &str) -> bool {
    [PAUSE, ABORT, ROLLBACK, EMERGENCY, COMMIT, RETRY, RETRY_OUTAGES, RESUME].contains(&key)
        || [APPROVE, OVERRIDE, FORCE].iter().any(|prefix| key.starts_with(prefix))
}

impl Command {
    /// The annotations to change; `None` removes one. A ClusterGroupUpgrade has the default `status`.
    pub fn annotations(&self, rollout: &impl Object, status: &RolloutStatus) -> BTreeMap<String, Option<String>> {
        let keys = rollout.meta().annotations.iter().flatten().map(|(key, _)| key);
        let foreign = keys.filter(|key| is_command(key) && get(rollout, key).is_none());
        let mut changes = BTreeMap::from_iter(foreign.map(|key| (key.clone(), None)));
        let mut set = |key: &str, value: Option<&str>| _ = changes.insert(key.into(), value.map(String::from));
        let (on, next) = (Some("true"), status.attempt().max(status.resumes).saturating_add(1).to_string());
        match self {
            Self::Pause => set(PAUSE, on),
            Self::Resume => {
                [(PAUSE, None), (RESUME, Some(&*next))].into_iter().for_each(|(key, value)| set(key, value))
            }
            Self::Retry => set(RETRY, Some(&next)),
            Self::RetryOutages => set(RETRY_OUTAGES, Some(&next)),
            Self::Commit => set(COMMIT, on),
            Self::Abort => set(ABORT, on),
            Self::Rollback | Self::Emergency => {
                let emergency = on.filter(|_| *self == Self::Emergency);
                [(ROLLBACK, on), (EMERGENCY, emergency), (ABORT, None), (PAUSE, None)]
                    .into_iter()
                    .for_each(|(key, value)| set(key, value));
            }
            Self::Approve(stage) => set(&format!("{APPROVE}{stage}"), on),
            Self::Override(target) => {
                set(&format!("{OVERRIDE}{target}"), on);
                set(&format!("{FORCE}{target}"), None);
            }
            Self::Force(target) => set(&format!("{FORCE}{target}"), Some(direction(status.undoing))),
        }
        set(FOR, Some(rollout.id()));
        changes
    }
}
