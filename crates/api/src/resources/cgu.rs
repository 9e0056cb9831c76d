//! TALM's ClusterGroupUpgrade.

use std::collections::BTreeMap;

use super::{BackupStatus, Opaque, PrecachingStatus};
use crate::selector::Selector;
use crate::{Condition, Key, Labels, Time};

pub const CGU_FINALIZER: &str = "ran.openshift.io/cleanup-finalizer";

resource! {
    /// Enforces inform policies on a group of clusters: canaries first, then batch by batch.
    #[schemars(extend("required" = ["spec"]))]
    pub struct ClusterGroupUpgrade("ran.openshift.io", "v1alpha1", "clustergroupupgrades", Namespaced) {
        /// The clusters, the policies and the pace.
        pub spec: CguSpec,
        /// The plan, the progress and the outcomes.
        pub status: CguStatus,
    }
}

words! {
    pub enum Phase {
        Preparing,
        InProgress,
        Complete,
        Failed,
    }

    pub enum MemberState {
        NotStarted,
        InProgress,
        Completed,
    }

    #[serde(rename_all = "lowercase")]
    pub enum OutcomeState {
        Complete,
        TimedOut,
    }
}

shapes! {
    #[schemars(extend("required" = ["remediationStrategy"]))]
    pub struct CguSpec {
        /// ManagedClusters by name. They go in this order, before those that selectors find.
        pub clusters: Vec<String>,
        /// Deprecated. Strings `key=value`; a bare `key` means that the label is empty.
        pub cluster_selector: Vec<String>,
        /// A cluster that matches any of these is included.
        pub cluster_label_selectors: Vec<Selector>,
        /// Names of Policies, in the order in which each cluster takes them.
        pub managed_policies: Vec<String>,
        /// While false, the plan is made but no further cluster is started.
        #[schemars(extend("default" = true))]
        pub enable: Option<bool>,
        /// Canaries, batch size and timeout.
        pub remediation_strategy: RemediationStrategy,
        /// Abort ends the upgrade when a batch times out. Anything else starts the next batch.
        pub batch_timeout_action: String,
        /// ClusterGroupUpgrades that must succeed first.
        #[serde(rename = "blockingCRs")]
        pub blocking_crs: Vec<NamespacedName>,
        /// Edits to each ManagedCluster at the start and when it is done.
        pub actions: Actions,
        /// Deprecated: read as `actions.afterCompletion.deleteObjects` when that is absent.
        pub delete_objects_on_completion: Option<bool>,
        /// Each planned cluster first pulls the images that the policies need. One that fails is dropped.
        #[schemars(extend("default" = false))]
        pub pre_caching: bool,
        /// A PreCachingConfig, by default in this namespace.
        pub pre_caching_config_ref: NamespacedName,
        /// Each planned cluster is backed up first. One that fails is dropped.
        #[schemars(extend("default" = false))]
        pub backup: bool,
        /// ManifestWorkReplicaSets to roll out in place of policies.
        pub manifest_work_templates: Vec<String>,
    }

    #[schemars(extend("required" = ["maxConcurrency"]))]
    pub struct RemediationStrategy {
        /// The size of a batch. Zero or less means all clusters at once.
        pub max_concurrency: Option<i64>,
        /// These go first, one at a time. If one times out, the upgrade ends.
        pub canaries: Vec<String>,
        /// Minutes for the whole upgrade, shared among the batches that are left.
        #[schemars(extend("default" = 240))]
        pub timeout: Option<i64>,
    }

    pub struct NamespacedName {
        /// The object's name.
        pub name: String,
        /// Its namespace.
        pub namespace: String,
    }

    pub struct Actions {
        /// Applied to every planned cluster when the upgrade starts.
        pub before_enable: ClusterEdits,
        /// Applied to each cluster when it is done.
        pub after_completion: AfterCompletion,
    }

    pub struct ClusterEdits {
        /// Labels to set.
        pub add_cluster_labels: Labels,
        /// Annotations to set.
        pub add_cluster_annotations: Labels,
        /// Deprecated. Labels to remove; only the keys count.
        pub delete_cluster_labels: Labels,
        /// Labels to remove. A removal wins over an addition.
        pub remove_cluster_labels: Vec<String>,
        /// Annotations to remove.
        pub remove_cluster_annotations: Vec<String>,
    }

    pub struct AfterCompletion {
        #[serde(flatten)]
        pub edits: ClusterEdits,
        /// If false, the last batch stays enforced until the upgrade is deleted. True by default.
        pub delete_objects: Option<bool>,
    }

    pub struct CguStatus {
        /// ClustersSelected, Validated, Progressing and Succeeded. The last one is the latest news.
        pub conditions: Vec<Condition>,
        /// The batch size in use.
        #[serde(deserialize_with = "crate::meta::count")]
        #[schemars(with = "usize")]
        pub computed_max_concurrency: usize,
        /// The batches, in order.
        pub remediation_plan: Vec<Vec<String>>,
        /// The policies that need work. `policyIndex` points into this list.
        pub managed_policies_for_upgrade: Vec<NamespacedName>,
        /// The namespace of each of those.
        pub managed_policies_ns: Labels,
        /// The policies that were skipped because every cluster complied.
        pub managed_policies_compliant_before_upgrade: Vec<String>,
        /// The Subscriptions in each policy, as JSON.
        pub managed_policies_content: Labels,
        /// Outcomes, in the order in which they happened.
        pub clusters: Vec<Outcome>,
        /// Where the upgrade stands.
        pub status: Option<Progress>,
        /// On an OCM hub, the Placements that were made for it.
        pub placements: Vec<String>,
        /// Likewise, the PlacementRules that an older TALM made.
        pub placement_rules: Vec<String>,
        /// Likewise, the PlacementBindings.
        pub placement_bindings: Vec<String>,
        /// On an OCM hub, the names of its objects, by `<namespace>/<desired name>`.
        pub safe_resource_names: Labels,
        /// What is pre-cached, and how far each cluster is.
        pub precaching: Option<PrecachingStatus>,
        /// How far each cluster's backup is.
        pub backup: Option<BackupStatus>,
    }

    pub struct Outcome {
        /// The cluster.
        pub name: String,
        /// complete or timedout.
        #[serde(deserialize_with = "crate::meta::known_word")]
        #[schemars(with = "Option<OutcomeState>")]
        pub state: Option<OutcomeState>,
        /// Where a cluster that timed out was stuck.
        pub current_policy: Option<StuckAt>,
        /// Likewise, in a rollout of ManifestWorks.
        pub current_manifest_work: Option<StuckAtWork>,
    }

    pub struct StuckAtWork {
        /// The template.
        pub name: String,
        /// What the cluster reported of its manifests.
        pub status: Option<Opaque>,
    }

    pub struct StuckAt {
        /// The policy.
        pub name: String,
        /// Its verdict.
        pub status: String,
    }

    pub struct Progress {
        /// When the upgrade was enabled.
        pub started_at: Option<Time>,
        /// When it ended.
        pub completed_at: Option<Time>,
        /// The running batch, from 1.
        #[serde(deserialize_with = "crate::meta::count")]
        #[schemars(with = "usize")]
        pub current_batch: usize,
        /// When that batch began.
        pub current_batch_started_at: Option<Time>,
        /// Its members.
        pub current_batch_remediation_progress: BTreeMap<String, MemberProgress>,
    }

    pub struct MemberProgress {
        /// NotStarted until the cluster is admitted.
        #[serde(deserialize_with = "crate::meta::known_word")]
 #[schemars(with = "Option<MemberState>")]
 pub state: Option<MemberState>,
        /// The policy that it is at, from 0.
        #[serde(deserialize_with = "crate::meta::count")]
        #[schemars(with = "Option<usize>")]
        pub policy_index: Option<usize>,
        /// In its place, the template that it is at.
        #[serde(deserialize_with = "crate::meta::count")]
        #[schemars(with = "Option<usize>")]
        pub manifest_work_index: Option<usize>,
        /// When its soak began.
        pub first_compliant_at: Option<Time>,
    }
}

impl NamespacedName {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl CguSpec {
    pub fn is_canary_batch(&self, batch: &[String]) -> bool {
        matches!(batch, [only] if self.remediation_strategy.canaries.contains(only))
    }

    pub fn rolls_out_works(&self) -> bool {
        !self.manifest_work_templates.is_empty()
    }

    pub fn is_enabled(&self) -> bool {
        self.enable != Some(false)
    }

    pub fn deletes_objects(&self) -> bool {
        self.actions.after_completion.delete_objects.or(self.delete_objects_on_completion).unwrap_or(true)
    }

    pub fn timeout_seconds(&self) -> i64 {
        self.remediation_strategy.timeout.unwrap_or(240).saturating_mul(60)
    }
}

impl CguStatus {
    pub fn phase(&self) -> Phase {
        match Condition::find(&self.conditions, "Succeeded") {
            Some(end) if end.is_true() => Phase::Complete,
            Some(_) => Phase::Failed,
            None if Condition::find(&self.conditions, "Progressing").is_some_and(Condition::is_true) => {
                Phase::InProgress
            }
            None => Phase::Preparing,
        }
    }

    /// The failed check that keeps the upgrade from being planned.
    pub fn objection(&self) -> Option<&Condition> {
        let checks = ["ClustersSelected", "Validated", "PrecacheSpecValid"].into_iter();
        checks.filter_map(|kind| Condition::find(&self.conditions, kind)).find(|check| !check.is_true())
    }

    /// The condition that best says where the upgrade stands.
    pub fn headline(&self) -> Option<&Condition> {
        let find = |kind| Condition::find(&self.conditions, kind);
        let errand = ["PrecachingSuceeded", "BackupSuceeded"].into_iter().filter_map(find).find(|it| !it.is_true());
        let errand = errand.filter(|_| self.phase() == Phase::Preparing);
        find("Succeeded").or(self.objection()).or(errand).or(find("Progressing")).or(self.conditions.last())
    }

    /// Whether it has ended, and all that follows from the end is done.
    pub fn is_closed(&self) -> bool {
        self.phase().has_ended() && self.status.as_ref().is_some_and(|progress| progress.completed_at.is_some())
    }

    /// The members of the running batch.
    pub fn members(&self) -> impl Iterator<Item = (&String, &MemberProgress)> {
        self.status.iter().flat_map(|progress| &progress.current_batch_remediation_progress)
    }

    pub fn planned(&self) -> usize {
        self.remediation_plan.iter().map(Vec::len).sum()
    }
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

impl MemberProgress {
    /// The policy or template that it is at, while it is in progress.
    pub fn step(&self) -> Option<usize> {
        (self.state == Some(MemberState::InProgress))
            .then(|| self.policy_index.or(self.manifest_work_index).unwrap_or(0))
    }
}
