//! The OperatorPolicy that a Policy wraps, and what agents report of their clusters' operators.

use super::{Opaque, POLICY_GROUP};

resource! {
    /// An operator that a cluster must or must not have.
    #[schemars(extend("required" = ["spec"]))]
    pub struct OperatorPolicy(POLICY_GROUP, "v1beta1", "operatorpolicies", Namespaced) {
        /// What is wanted.
        pub spec: OperatorSpec,
        pub status: Opaque,
    }
}

words! {
    pub enum UpgradeApproval {
        None,
        Automatic,
    }

    pub enum Removal {
        Keep,
        Delete,
    }

    pub enum GroupRemoval {
        Keep,
        DeleteIfUnused,
    }

    pub enum Weight {
        Compliant,
        NonCompliant,
    }
}

shapes! {
    #[schemars(extend("required" = ["complianceType", "subscription", "upgradeApproval"]))]
    pub struct OperatorSpec {
        /// inform, enforce or informonly, in any case.
        pub remediation_action: String,
        /// For people and their tools. It changes nothing.
        pub severity: String,
        /// musthave or mustnothave.
        pub compliance_type: String,
        /// `name`, `namespace`, and the fields of an OperatorGroup's spec.
        pub operator_group: Option<Opaque>,
        /// `namespace`, and the fields of a Subscription's spec.
        pub subscription: Opaque,
        /// The CSVs that are allowed. None: any.
        pub versions: Vec<String>,
        /// Whether allowed upgrades are approved. The first install always is.
        pub upgrade_approval: Option<UpgradeApproval>,
        /// What `mustnothave` deletes.
        pub removal_behavior: RemovalBehavior,
        /// The verdict that each of these findings gives.
        pub compliance_config: ComplianceConfig,
    }

    pub struct RemovalBehavior {
        /// By default DeleteIfUnused.
        pub operator_groups: Option<GroupRemoval>,
        /// By default Delete.
        pub subscriptions: Option<Removal>,
        /// By default Delete.
        pub cluster_service_versions: Option<Removal>,
        /// By default Keep.
        pub custom_resource_definitions: Option<Removal>,
    }

    pub struct ComplianceConfig {
        /// By default Compliant.
        pub catalog_source_unhealthy: Option<Weight>,
        /// By default NonCompliant.
        pub deployments_unavailable: Option<Weight>,
        /// By default Compliant.
        pub upgrades_available: Option<Weight>,
        /// By default Compliant.
        pub deprecations_present: Option<Weight>,
        /// By default Compliant.
        pub minor_channel_upgrade_available: Option<Weight>,
    }

    pub struct Operators {
        /// One for each Subscription, and for each ClusterServiceVersion that has none.
        pub items: Vec<OperatorState>,
        /// Why they cannot be listed, or not all of them.
        pub error: String,
    }

    pub struct OperatorState {
        /// Where it is installed.
        pub namespace: String,
        /// Its package.
        pub package: String,
        /// The name of its Subscription.
        pub subscription: String,
        /// The Subscription's channel.
        pub channel: String,
        /// The installed ClusterServiceVersion.
        pub csv: String,
        /// That one's version.
        pub version: String,
        /// That one's phase.
        pub phase: String,
        /// The ClusterServiceVersion to which it is to move.
        pub next: String,
        /// The InstallPlan that waits for approval.
        pub awaiting_approval: String,
        /// What is wrong.
        pub message: String,
    }
}

impl OperatorSpec {
    /// An entry may hold several names, as a template gives them.
    pub fn allowed_versions(&self) -> Vec<String> {
        let names = self.versions.iter().flat_map(|entry| entry.split(',')).map(str::trim);
        names.filter(|name| !name.is_empty()).map(String::from).collect()
    }
}
