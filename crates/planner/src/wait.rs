//! Why a target is not done yet.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Reason {
    /// The rollout fails one of its checks.
    Invalid,
    NotEnabled,
    /// Another rollout must end first.
    Blocked,
    LaterBatch,
    /// The rollout is running, and has been told to start no further target.
    Paused,
    /// Another rollout is changing the target.
    HeldByRollout,
    /// The agent has not confirmed the end of an earlier grant.
    AwaitingStop,
    /// The hub has restarted, and the agent has not reached it yet.
    Reconnecting,
    /// Nothing is in the way, and the hub has yet to act.
    Starting,
    Offline,
    Deleted,
    ReadOnly,
    PolicyUnplaced,
    AwaitingVerdict,
    Remediating,
    Soaking,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Wait {
        Wait { reason: self, message: message.into() }
    }

    /// Whether the wait is no fault of the target's, so that it uses up no timeout.
    pub fn stops_the_clock(self) -> bool {
        matches!(self, Self::Paused | Self::HeldByRollout | Self::Reconnecting)
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
