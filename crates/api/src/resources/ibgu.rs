//! TALM's ImageBasedGroupUpgrade.

use super::NamespacedName;
use crate::Condition;
use crate::selector::Selector;

resource! {
    /// Takes single-node clusters through the stages of the Lifecycle Agent's image-based upgrade.
    #[schemars(extend("required" = ["spec"]))]
    pub struct ImageBasedGroupUpgrade("lcm.openshift.io", "v1alpha1", "imagebasedgroupupgrades", Namespaced) {
        /// The image, the clusters and the plan.
        pub spec: IbguSpec,
        /// What each cluster has done.
        pub status: IbguStatus,
    }
}

shapes! {
    #[schemars(extend("required" = ["ibuSpec", "plan"]))]
    pub struct IbguSpec {
        /// Copied into each cluster's ImageBasedUpgrade. It cannot be changed.
        pub ibu_spec: IbuSpec,
        /// A cluster that matches any of these is included. They cannot be changed.
        pub cluster_label_selectors: Vec<Selector>,
        /// In order. Items can only be added.
        pub plan: Vec<PlanItem>,
    }

    pub struct IbuSpec {
        /// Overwritten for each action.
        pub stage: String,
        /// The image to upgrade to.
        pub seed_image_ref: SeedImageRef,
        /// ConfigMaps with OADP's backups and restores. Those that the hub has are sent along.
        pub oadp_content: Vec<NamespacedName>,
        /// ConfigMaps on the cluster, with manifests to apply after the pivot.
        pub extra_manifests: Vec<NamespacedName>,
        /// When the cluster goes back by itself.
        pub auto_rollback_on_failure: Option<AutoRollback>,
    }

    pub struct SeedImageRef {
        /// The seed image.
        pub image: String,
        /// Its version.
        pub version: String,
        /// A Secret in this namespace, which is sent along.
        pub pull_secret_ref: Option<super::Named>,
    }

    pub struct AutoRollback {
        /// 0 means 1800.
        pub init_monitor_timeout_seconds: u64,
    }

    #[schemars(extend("required" = ["actions", "rolloutStrategy"]))]
    pub struct PlanItem {
        /// Prep, Upgrade, FinalizeUpgrade, Rollback, FinalizeRollback, Abort or AbortOnFailure.
        pub actions: Vec<String>,
        /// The batch size and the timeout.
        pub rollout_strategy: RolloutStrategy,
    }

    #[schemars(extend("required" = ["maxConcurrency"]))]
    pub struct RolloutStrategy {
        /// The size of a batch. Zero or less means all clusters at once.
        pub max_concurrency: Option<i64>,
        /// In minutes.
        #[schemars(extend("default" = 240))]
        pub timeout: Option<i64>,
    }

    pub struct IbguStatus {
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
        /// Progressing.
        pub conditions: Vec<Condition>,
        /// The clusters that were reached, by name.
        pub clusters: Vec<IbguCluster>,
    }

    pub struct IbguCluster {
        /// The cluster.
        pub name: String,
        /// In order.
        pub completed_actions: Vec<ActionNote>,
        /// In order.
        pub failed_actions: Vec<ActionNote>,
        /// What it is at.
        pub current_action: Option<ActionNote>,
    }

    pub struct ActionNote {
        /// The action.
        pub action: String,
        /// Why it failed.
        pub message: String,
    }
}

impl IbguSpec {
    /// A comma parts the items, and a plus the actions of one.
    pub const PLANS: [&str; 26] = [
        "Prep",
        "Upgrade",
        "FinalizeUpgrade",
        "Rollback",
        "FinalizeRollback",
        "Abort",
        "AbortOnFailure",
        "Prep,Upgrade",
        "Prep+Upgrade",
        "Upgrade,FinalizeUpgrade",
        "Upgrade+FinalizeUpgrade",
        "Rollback,FinalizeRollback",
        "Rollback+FinalizeRollback",
        "Prep,Abort",
        "Prep,AbortOnFailure",
        "Prep,Upgrade,FinalizeUpgrade",
        "Prep,Upgrade+FinalizeUpgrade",
        "Prep+Upgrade,FinalizeUpgrade",
        "Prep+Upgrade+FinalizeUpgrade",
        "Prep,AbortOnFailure,Upgrade",
        "Prep,Upgrade,AbortOnFailure",
        "Prep+Upgrade,AbortOnFailure",
        "Prep,AbortOnFailure,Upgrade,AbortOnFailure",
        "Prep,Upgrade,AbortOnFailure,FinalizeUpgrade",
        "Prep+Upgrade,AbortOnFailure,FinalizeUpgrade",
        "Prep,AbortOnFailure,Upgrade,AbortOnFailure,FinalizeUpgrade",
    ];

    /// The field that an edit may not have changed as it has.
    pub fn frozen_field(&self, old: &Self) -> Option<(&'static str, &'static str)> {
        let immutable = "cannot be changed; create another ImageBasedGroupUpgrade";
        if self.ibu_spec != old.ibu_spec {
            Some(("spec.ibuSpec", immutable))
        } else if self.cluster_label_selectors != old.cluster_label_selectors {
            Some(("spec.clusterLabelSelectors", immutable))
        } else {
            (!self.plan.starts_with(&old.plan)).then_some(("spec.plan", "can only be added to; put its items back"))
        }
    }
}
