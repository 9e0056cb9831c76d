//! Why a target is not done yet.

use serde::Serialize;
use waveguide_api::Time;
use waveguide_api::resources::Obstacle;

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
    /// The target, or one that it would cut off, is on hold.
    Hold,
    Window,
    Freeze,
    Budget,
    Route,
    /// A budget or the windows can never admit it.
    Impossible,
    /// A limit on it cannot be read.
    InvalidLimit,
    Concurrency,
    LaterStage,
    AwaitingApproval,
    /// Targets that hang behind it go first.
    FarFirst,
    /// It goes down with a group that is not ready.
    Group,
    Halted,
    Unhealthy,
    Undoing,
    /// It is not yet known which policies a new site gets.
    AwaitingPolicies,
    /// It, or another target of the rollout, has yet to flash its image, be checked or pre-cache.
    Preparing,
    /// It is prepared, and the rollout has yet to be told to commit.
    AwaitingCommit,
    /// It is rebooting, or its new image or config is not confirmed yet.
    OnTrial,
    /// Its config is kept back.
    Withheld,
    /// A newer edit has taken the rollout's place.
    Superseded,
    /// It is being backed up.
    BackingUp,
    /// These hold a cluster's update. See [`Obstacle`].
    Unchecked,
    VersionNotInChannel,
    Downgrade,
    NoPath,
    UnacceptedRisk,
    EdgeWithdrawn,
    MissingAcknowledgement,
    IncompatibleOperator,
    NotUpgradeable,
    DegradedPool,
    VersionSkew,
    ClusterBusy,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn of(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Unchecked => Self::Unchecked,
            Obstacle::VersionNotInChannel => Self::VersionNotInChannel,
            Obstacle::Downgrade => Self::Downgrade,
            Obstacle::NoPath => Self::NoPath,
            Obstacle::UnacceptedRisk => Self::UnacceptedRisk,
            Obstacle::EdgeWithdrawn => Self::EdgeWithdrawn,
            Obstacle::MissingAcknowledgement => Self::MissingAcknowledgement,
            Obstacle::IncompatibleOperator => Self::IncompatibleOperator,
            Obstacle::NotUpgradeable => Self::NotUpgradeable,
            Obstacle::DegradedPool => Self::DegradedPool,
            Obstacle::VersionSkew => Self::VersionSkew,
            Obstacle::ClusterBusy => Self::ClusterBusy,
        }
    }

    /// Whether it comes from the checks of a cluster's update.
    pub fn holds_an_update(self) -> bool {
        self >= Self::Unchecked
    }

    pub fn because(self, message: impl Into<String>) -> Wait {
        Wait { reason: self, message: message.into() }
    }

    /// Whether the wait is no fault of the target's, so that it uses up no timeout.
    pub fn stops_the_clock(self) -> bool {
        matches!(self, Self::Paused | Self::HeldByRollout | Self::Reconnecting)
            || (Self::Hold..=Self::InvalidLimit).contains(&self)
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A wait, with what an operator needs to judge it. The message says all of it in words.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    #[serde(flatten)]
    pub wait: Wait,
    /// The object that holds the target, if one does.
    pub rule: Option<String>,
    /// The targets that are using that budget or route.
    pub used_by: Vec<String>,
    /// When that should end, if it ends by itself.
    pub clears_at: Option<Time>,
}

impl From<Wait> for Cause {
    fn from(wait: Wait) -> Self {
        Self { wait, rule: None, used_by: Vec::new(), clears_at: None }
    }
}

/// The first few names, and how many more there are.
pub fn some<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 8;
    let mut names = names.into_iter();
    let head = Vec::from_iter(names.by_ref().take(MOST).map(|name| name.as_ref().to_owned())).join(", ");
    match names.count() {
        0 => head,
        more => format!("{head} and {more} more"),
    }
}
