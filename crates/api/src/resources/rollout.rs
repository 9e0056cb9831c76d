//! The Rollout.

use std::collections::BTreeMap;

use super::{
    AssignedPolicy, ConfigStep, ImageFile, ImageOptions, PreCaching, PrecacheSpec, UpdatePart, WAVEGUIDE_GROUP,
    WantedVersion, steer,
};
use crate::amount::Amount;
use crate::selector::Selector;
use crate::time::Span;
use crate::{Condition, Time};

resource! {
    /// Takes targets through some steps, as fast as routes, budgets and windows allow.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Rollout(WAVEGUIDE_GROUP, "v1alpha1", "rollouts", Namespaced) {
        /// What to change, and how carefully.
        pub spec: RolloutSpec,
        /// How far it has come. `waveguide why TARGET` has the detail.
        pub status: RolloutStatus,
    }
}

words! {
    pub enum OnFailure {
        Halt,
        Rollback,
    }

    pub enum Dependents {
        Separately,
        Together,
    }

    pub enum Pilot {
        Leaf,
        Relay,
    }

    pub enum Approval {
        Automatic,
        Manual,
    }

    pub enum RolloutPhase {
        Preparing,
        InProgress,
        Halted,
        RollingBack,
        Complete,
        Failed,
        Aborted,
        RolledBack,
    }
}

shapes! {
    #[schemars(extend("required" = ["steps"]))]
    pub struct RolloutSpec {
        /// The targets, by label; {} is every target. It is followed while the rollout runs.
        pub selector: Option<Selector>,
        /// Instead: the targets, by name.
        pub targets: Vec<String>,
        /// In order on each target. A step for the other kind of target is passed over. They are pinned at the start.
        pub steps: Vec<RolloutStep>,
        /// These go first, one by one. If one fails, the rollout halts.
        pub canaries: Vec<String>,
        /// What is left over is the last stage.
        pub stages: Vec<Stage>,
        /// A count or a percentage of the targets. Default 1.
        pub max_concurrency: Option<Amount>,
        /// One failure more than this count or percentage stops the rollout. Default 0.
        pub max_failures: Option<Amount>,
        /// What happens then. Default Halt.
        pub on_failure: Option<OnFailure>,
        /// For each step on each target, and each hop of a cluster update. Default 30m, and 3h for a hop.
        pub target_timeout: Option<Span>,
        /// For each step. It must fit what is left of a window. Finished targets that took longer raise it.
        pub expected_duration: Option<Span>,
        /// Unbroken health that a target must show after each step.
        pub soak: Option<Span>,
        /// All must pass before a target counts as healthy.
        pub health_checks: Vec<HealthCheck>,
        /// How the targets that hang behind another are changed. Default Separately.
        pub dependents: Option<Dependents>,
        /// While true, no further target starts.
        pub paused: bool,
        /// Told of the start, a halt, a wait for approval and the end.
        pub webhook: Option<Webhook>,
        /// How image steps prepare and commit.
        pub images: ImageOptions,
        /// It never ends, and catches up the nodes that appear later. It yields to every other rollout.
        pub standing: bool,
        /// Rollouts of its namespace that must have ended before it starts.
        pub after: Vec<String>,
        /// It ends without the targets that are unreachable, where it would wait for them.
        pub skip_unreachable: bool,
        /// A failed gateway halts it, as a canary does, whatever maxFailures allows.
        pub halt_on_gateway: bool,
        /// Clusters pull what the steps need before any is changed. {} turns that on.
        pub pre_caching: Option<PreCaching>,
        /// Each cluster is backed up just before its first change.
        pub backup: bool,
    }

    pub struct RolloutStep {
        /// An inform Policy to enforce on clusters, as NAME or NAMESPACE/NAME.
        pub policy: String,
        /// An Image for nodes. Those of another board pass over it.
        pub image: String,
        /// Lets a node take an image that is older than what it runs.
        pub allow_downgrade: bool,
        /// Lets a node take an image that does not list its board.
        pub allow_wrong_board: bool,
        /// Brings managed nodes' configs in step with the NodeConfigs.
        pub config: Option<ConfigStep>,
        /// A version for OpenShift or OKD clusters, which each reaches by a path of its own.
        pub cluster_version: Option<WantedVersion>,
        /// Replaces the rollout's own for this step.
        pub target_timeout: Option<Span>,
        /// Likewise.
        pub expected_duration: Option<Span>,
    }

    #[schemars(extend("required" = ["name"]))]
    pub struct Stage {
        /// For approvals and status.
        pub name: String,
        /// The share of all targets that has been changed by its end, rounded down. It takes at least one.
        pub percent: Option<Amount>,
        /// Instead: its targets, by label. No other stage takes them.
        pub selector: Option<Selector>,
        /// Or one target: a Relay is another's only way, and a Leaf is at the end of that branch.
        pub pilot: Option<Pilot>,
        /// Unbroken health that its targets must show together, before the next stage.
        pub soak: Option<Span>,
        /// With Manual, it waits for `waveguide rollout approve` before it starts.
        pub approval: Option<Approval>,
    }

    #[schemars(extend("required" = ["prometheus"]))]
    pub struct HealthCheck {
        /// A query. No data, an error, NaN or a 0 that no comparison let through is not healthy.
        pub prometheus: PrometheusCheck,
    }

    #[schemars(extend("required" = ["url", "query"]))]
    pub struct PrometheusCheck {
        /// The server, as the hub reaches it.
        pub url: String,
        /// PromQL, in which {{.Name}} and {{.Labels.KEY}} stand for the target's.
        pub query: String,
    }

    #[schemars(extend("required" = ["url"]))]
    pub struct Webhook {
        /// Gets a POST with JSON.
        pub url: String,
    }

    pub struct RolloutStatus {
        /// Where it stands.
        pub phase: Option<RolloutPhase>,
        /// Progressing, Feasible, Succeeded and Finished.
        pub conditions: Vec<Condition>,
        /// Targets by state.
        pub counts: Tally,
        /// The waiting targets, by reason.
        pub waiting: BTreeMap<String, usize>,
        /// The first 100 failures, with their causes. A deleted target's stays.
        pub failures: BTreeMap<String, String>,
        /// Once a rollback has begun, the failures that came before it.
        pub earlier_failures: BTreeMap<String, String>,
        /// How many targets it had to give up, as they were deleted before their retry or rollback.
        pub lost: usize,
        /// The name of the running stage.
        pub stage: String,
        /// Since when the stage's targets have all been healthy.
        pub soaking_since: Option<Time>,
        /// Since when they have not.
        pub lapsed_since: Option<Time>,
        /// The steps as they were at the start.
        pub pinned: Vec<PinnedStep>,
        /// What is pre-cached, besides the releases of each cluster's path.
        pub precache: Option<PrecacheSpec>,
        /// By GitSource, its commit at the start.
        pub commits: BTreeMap<String, String>,
        /// After a move to another store, its first UID. Its agents know their journals by that.
        pub journal: String,
        /// By step, the median of the seconds that it has taken so far; 0 if that is not known.
        pub step_seconds: Vec<i64>,
        /// Whether a rollback has begun. That is final.
        pub undoing: bool,
        /// A newer edit of the NodeConfigs has taken its place.
        pub superseded: bool,
        /// It was there while a restored hub gave no orders, so its targets may have been changed unseen.
        pub after_restore: bool,
        /// The last `retry` that was acted on.
        pub retries: u32,
        /// The last `retry --outages` that was acted on.
        pub outage_retries: u32,
        /// The last `resume` that was acted on.
        pub resumes: u32,
        /// When it started.
        pub started_at: Option<Time>,
        /// When it ended.
        pub ended_at: Option<Time>,
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
    }

    pub struct PinnedStep {
        /// The step as it was written.
        pub step: RolloutStep,
        /// Its policy's content.
        pub policy: AssignedPolicy,
        /// Its image's file.
        pub file: Option<ImageFile>,
        /// Present for each of those that a clusterVersion step is pinned as.
        pub part: Option<UpdatePart>,
        /// A later step that undoes what this one's policy does, from 0.
        pub undone_by: Option<usize>,
        /// The cluster version that such a policy asks for.
        pub hop: String,
    }

    pub struct Tally {
        /// The targets that a step is for.
        pub total: usize,
        /// Being changed.
        pub working: usize,
        /// Not started, or resting between steps.
        pub waiting: usize,
        /// Changed, and found healthy.
        pub done: usize,
        /// Compliant already.
        pub unneeded: usize,
        /// No step's policy is placed on them, they left in mid-run, or the rollout ended before their turn.
        pub skipped: usize,
        /// Timed out, or not healthy.
        pub failed: usize,
        /// Those among the failed that reverted while the hub, or the way to it, was away.
        pub outages: usize,
        /// Restored.
        pub rolled_back: usize,
        /// Those among the restored on which something could not be undone.
        pub partly_undone: usize,
    }
}

impl RolloutPhase {
    pub fn has_ended(self) -> bool {
        self >= Self::Complete
    }
}

impl RolloutStatus {
    /// The last retry of either kind.
    pub fn attempt(&self) -> u32 {
        self.retries.max(self.outage_retries)
    }
}

impl RolloutSpec {
    /// A step's timeout and expected duration in seconds: its own, or else the rollout's.
    pub fn times_of(&self, step: &RolloutStep) -> (i64, Option<i64>) {
        let first = |spans: [&Option<Span>; 2]| spans.into_iter().flatten().find_map(|span| span.seconds().ok());
        let default = if step.cluster_version.is_some() { Rollout::HOP_TIMEOUT } else { Rollout::DEFAULT_TIMEOUT };
        let timeout = first([&step.target_timeout, &self.target_timeout]).unwrap_or(default);
        (timeout, first([&step.expected_duration, &self.expected_duration]))
    }
}

impl Rollout {
    /// In seconds, for each step.
    pub const DEFAULT_TIMEOUT: i64 = 30 * 60;
    pub const HOP_TIMEOUT: i64 = 3 * 3600;

    /// The headline's reason while it waits for `spec.after`.
    pub const QUEUED: &str = "Queued";

    /// The stages before and after those that it declares.
    pub const FIRST_STAGE: &str = "(canaries)";
    pub const LAST_STAGE: &str = "(rest)";

    /// The stage of one node with which the hub begins the rollout of an edit.
    pub const CANARY_STAGE: &str = "canary";

    pub fn config_step(&self) -> Option<&ConfigStep> {
        self.spec.steps.first()?.config.as_ref()
    }

    /// What its clusterVersion step asks for, as it was pinned.
    pub fn update(&self) -> Option<&WantedVersion> {
        let written = self.spec.steps.iter().filter(|_| self.status.pinned.is_empty());
        self.status.pinned.iter().map(|it| &it.step).chain(written).find_map(|step| step.cluster_version.as_ref())
    }

    /// Whether its nodes change their configs at one instant.
    pub fn is_joint(&self) -> bool {
        self.config_step().is_some_and(|step| step.together)
    }

    pub fn phase(&self) -> RolloutPhase {
        self.status.phase.unwrap_or(RolloutPhase::Preparing)
    }

    /// Whether an operator has set this annotation of [`steer`].
    pub fn is_told(&self, command: &str) -> bool {
        steer::get(self, command).is_some_and(|value| value != "false")
    }

    pub fn times_told(&self, command: &str) -> u32 {
        steer::get(self, command).and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    pub fn is_paused(&self) -> bool {
        self.spec.paused || self.is_told(steer::PAUSE)
    }

    pub fn is_approved(&self, stage: &str) -> bool {
        self.is_told(&format!("{}{stage}", steer::APPROVE))
    }

    /// Whether it has yet to be told that its nodes may reboot, or apply what is staged.
    pub fn awaits_commit(&self) -> bool {
        (self.spec.images.approval == Some(Approval::Manual) || self.is_joint())
            && !self.is_told(steer::COMMIT)
            && !self.status.undoing
    }

    /// Whether the Image must stay for it.
    pub fn uses_image(&self, name: &str) -> bool {
        let pinned = self.status.pinned.iter().map(|pinned| &pinned.step);
        !self.phase().has_ended() && pinned.chain(&self.spec.steps).any(|step| step.image == name)
    }

    /// The reason and message that sum it up.
    pub fn headline(&self) -> Option<&Condition> {
        Condition::find(&self.status.conditions, "Progressing")
    }

    /// Why it does not start, unless that is a pause.
    pub fn objection(&self) -> Option<&Condition> {
        self.headline().filter(|it| self.phase() == RolloutPhase::Preparing && it.reason != "Paused")
    }

    /// The limit that it can never meet, until it has ended.
    pub fn infeasibility(&self) -> Option<&Condition> {
        Condition::find(&self.status.conditions, "Feasible").filter(|it| !it.is_true() && !self.phase().has_ended())
    }
}
