//! One target's part in one Rollout. It lives in the target's grant while there is one, and then in its Assignment.

use super::{ConfigWork, ErrandWork, Leg, UpdateWork};
use crate::Time;

words! {
    #[derive(Default)]
    pub enum WorkState {
        /// A step is under way.
        #[default]
        Working,
        /// It gave up its grant, and carries on at `step`.
        Resting,
        Done,
        /// It complied already.
        Unneeded,
        /// No step's policy is placed on it.
        Unplaced,
        Failed,
        RolledBack,
    }
}

shapes! {
    pub struct Work {
        /// Working by default.
        pub state: WorkState,
        /// The step that it is at, from 0.
        pub step: usize,
        /// The name of the stage in which it started.
        pub stage: String,
        /// How many retries the rollout had had by then.
        pub attempt: u32,
        /// Whether this is the way back.
        pub undoing: bool,
        /// Whether its agent was ever told to change it.
        pub touched: bool,
        /// When the step began, or the work ended.
        pub since: Option<Time>,
        /// Since when it has been healthy without a lapse.
        pub healthy_since: Option<Time>,
        /// The head of the group that it goes down with.
        pub head: String,
        /// The targets behind it that must have their grants before it starts.
        pub awaits: Vec<String>,
        /// Seconds added to its deadlines, for the head's own work.
        pub slack: i64,
        /// By step, the seconds that it took; 0 if that is not known.
        pub took: Vec<i64>,
        /// It failed and has not recovered, so it counts as down.
        pub unwell: bool,
        /// The policy at which it failed, as `<namespace>.<name>`.
        pub policy: String,
        /// What is wrong, or what could not be undone.
        pub message: String,
        /// For a node, the latest order to prepare that the rollout gave it.
        pub prepare: Option<Preparation>,
        /// Once the node is on trial, the number of the roll call that the targets around it must answer.
        pub roll_call: u64,
        /// The hub has seen its trial go well.
        pub acknowledged: bool,
        /// It reverted while the hub, or the way to it, was away.
        pub is_outage: bool,
        /// Present for a config step.
        pub config: Option<Box<ConfigWork>>,
        /// Present once a cluster's update has been checked.
        pub update: Option<Box<UpdateWork>>,
        /// Present once a cluster has been told to pre-cache.
        pub precache: Option<Box<ErrandWork>>,
        /// Likewise for its backup.
        pub backup: Option<Box<ErrandWork>>,
    }

    pub struct Preparation {
        /// The step, from 0.
        pub step: usize,
        /// How many retries the rollout had had by then.
        pub attempt: u32,
        /// When it was given.
        pub since: Time,
        /// If the node rejected the image until then, it may try it again.
        pub forgives: Option<Time>,
    }
}

impl Work {
    /// The leg of a cluster update that is under way, or that was when the work ended.
    pub fn leg(&self) -> Option<&Leg> {
        self.update.as_ref()?.leg.as_ref()
    }
}

impl Preparation {
    /// `rollout` is the UID.
    pub fn id(&self, rollout: &str) -> String {
        format!("{rollout}/{}/{}/{}", self.step, self.attempt, self.since.0)
    }
}
