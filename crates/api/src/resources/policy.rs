//! Policies, sets of them, and the bindings that place them.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{APPS_GROUP, CLUSTER_GROUP, Named, POLICY_GROUP};

/// JSON whose fields the hub's schema leaves open.
pub type Opaque = Map<String, Value>;

pub const DISABLE_TEMPLATES: &str = "policy.open-cluster-management.io/disable-templates";
pub const SOAK_SECONDS: &str = "ran.openshift.io/soak-seconds";

/// Whether templates are rendered, given the annotation [`DISABLE_TEMPLATES`].
pub fn renders(disabled: Option<&str>) -> bool {
    !disabled.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

resource! {
    /// What a cluster should be. It reports drift under inform, and fixes it under enforce or during a rollout.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Policy(POLICY_GROUP, "v1", "policies", Namespaced) {
        /// What is wanted.
        pub spec: PolicySpec,
        /// The clusters' verdicts on the current revision.
        pub status: PolicyStatus,
    }
}

resource! {
    /// Policies that are placed together.
    #[schemars(extend("required" = ["spec"]))]
    pub struct PolicySet(POLICY_GROUP, "v1beta1", "policysets", Namespaced) {
        /// The members.
        pub spec: PolicySetSpec,
        /// The members' verdicts, over the set's own clusters.
        pub status: PolicySetStatus,
    }
}

resource! {
    /// Places policies on the clusters that a Placement or PlacementRule of the same namespace chooses.
    #[schemars(extend("required" = ["placementRef", "subjects"]))]
    pub struct PlacementBinding(POLICY_GROUP, "v1", "placementbindings", Namespaced) {
        /// The Placement or PlacementRule.
        pub placement_ref: PlacementRef,
        /// The Policies and PolicySets.
        pub subjects: Vec<Subject>,
        /// Turns the subjects to enforce on these clusters.
        pub binding_overrides: BindingOverrides,
        /// With `restricted`, the binding adds no cluster and only carries its override.
        #[schemars(extend("enum" = ["restricted"]))]
        pub sub_filter: String,
        /// Always empty.
        pub status: Opaque,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[serde(alias = "Inform")]
    Inform,
    #[serde(alias = "Enforce")]
    Enforce,
}

impl schemars::JsonSchema for Action {
    fn schema_name() -> Cow<'static, str> {
        "Action".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": ["inform", "Inform", "enforce", "Enforce"]})
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

words! {
    pub enum Compliance {
        Compliant,
        Pending,
        NonCompliant,
    }
}

impl Compliance {
    /// The worst verdict: NonCompliant, then Pending, then unknown, then Compliant. No verdicts at all is unknown.
    pub fn roll_up(verdicts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let rank = |verdict: &Option<Self>| match verdict {
            Some(Self::Compliant) => 0,
            None => 1,
            Some(Self::Pending) => 2,
            Some(Self::NonCompliant) => 3,
        };
        verdicts.into_iter().max_by_key(rank).flatten()
    }
}

shapes! {
    #[schemars(extend("required" = ["disabled", "policy-templates"]))]
    pub struct PolicySpec {
        /// While true, the policy applies nowhere.
        pub disabled: bool,
        /// Overrides the templates' own actions, except `informonly`.
        pub remediation_action: Option<Action>,
        /// The ConfigurationPolicies and OperatorPolicies.
        #[serde(rename = "policy-templates")]
        pub templates: Vec<PolicyTemplate>,
        /// Verdicts on the same cluster that must hold before any template runs.
        pub dependencies: Vec<Dependency>,
        /// If false, a cluster's copy keeps only labels and annotations of `policy.open-cluster-management.io/`.
        pub copy_policy_metadata: Option<bool>,
        /// Not supported yet: refused when set.
        pub hub_template_options: Opaque,
    }

    #[schemars(extend("required" = ["objectDefinition"]))]
    pub struct PolicyTemplate {
        /// A ConfigurationPolicy or an OperatorPolicy.
        pub object_definition: Opaque,
        /// Verdicts that must hold before this template runs.
        pub extra_dependencies: Vec<Dependency>,
        /// Count this template as Compliant while its dependencies are unmet.
        pub ignore_pending: bool,
    }

    #[schemars(extend("required" = ["apiVersion", "kind", "name", "compliance"]))]
    pub struct Dependency {
        /// The other object's group and version.
        pub api_version: String,
        /// Policy, PolicySet, ConfigurationPolicy, OperatorPolicy, or any kind with `status.compliant`.
        pub kind: String,
        /// Its name.
        pub name: String,
        /// Its namespace. For a Policy or PolicySet it defaults to this policy's.
        pub namespace: String,
        /// The verdict that it must have.
        pub compliance: Option<Compliance>,
    }

    pub struct PolicyStatus {
        /// The worst verdict. Absent while one is unknown and none is worse, or with no clusters.
        pub compliant: Option<Compliance>,
        /// How many clusters have each verdict.
        pub counts: Counts,
        /// Each cluster's verdict, by name. Left out above 10,000 clusters.
        pub status: Vec<ClusterVerdict>,
        /// The bindings that place this policy.
        pub placement: Vec<PlacedBy>,
        /// The generation that these verdicts are about.
        pub observed_generation: Option<i64>,
    }

    pub struct Counts {
        /// Clusters that match.
        pub compliant: usize,
        /// Clusters that have drifted.
        pub non_compliant: usize,
        /// Clusters that wait on a dependency.
        pub pending: usize,
        /// Clusters with no verdict on the current revision.
        pub unknown: usize,
    }

    pub struct ClusterVerdict {
        /// The cluster.
        pub clustername: String,
        /// The same as its name.
        pub clusternamespace: String,
        /// Absent until the cluster has judged the current revision.
        pub compliant: Option<Compliance>,
    }

    pub struct PlacedBy {
        /// The binding.
        pub placement_binding: String,
        /// Its Placement.
        pub placement: String,
        /// Its PlacementRule.
        pub placement_rule: String,
        /// The set through which the policy is bound.
        pub policy_set: String,
    }

    #[schemars(extend("required" = ["policies"]))]
    pub struct PolicySetSpec {
        /// Names of Policies in this namespace.
        pub policies: Vec<String>,
        /// For people.
        pub description: String,
        /// Members that this set does not place on some clusters.
        pub exclusions: Vec<Exclusion>,
    }

    #[schemars(extend("required" = ["policyName", "clusterNames"]))]
    pub struct Exclusion {
        /// The member.
        pub policy_name: String,
        /// The clusters.
        pub cluster_names: Vec<String>,
        /// For people.
        pub reason: String,
    }

    pub struct PolicySetStatus {
        /// The worst verdict. Absent while a member has none.
        pub compliant: Option<Compliance>,
        /// Which members are pending, disabled, silent or missing.
        pub status_message: String,
        /// The bindings that place this set.
        pub placement: Vec<PlacedBy>,
    }

    #[schemars(extend("required" = ["apiGroup", "kind", "name"]))]
    pub struct PlacementRef {
        /// The group of the kind. One that does not fit voids the binding.
        #[schemars(extend("enum" = [CLUSTER_GROUP, APPS_GROUP]))]
        pub api_group: String,
        /// Placement or PlacementRule.
        #[schemars(extend("enum" = ["Placement", "PlacementRule"]))]
        pub kind: String,
        /// Its name.
        pub name: String,
    }

    #[schemars(extend("required" = ["apiGroup", "kind", "name"]))]
    pub struct Subject {
        /// The group of the kind.
        #[schemars(extend("enum" = [POLICY_GROUP]))]
        pub api_group: String,
        /// Policy or PolicySet.
        #[schemars(extend("enum" = ["Policy", "PolicySet"]))]
        pub kind: String,
        /// Its name.
        pub name: String,
    }

    pub struct BindingOverrides {
        /// Only enforce.
        #[schemars(with = "String", extend("enum" = ["enforce", "Enforce"]))]
        pub remediation_action: Option<Action>,
    }
}

impl Counts {
    pub fn add(&mut self, verdict: Option<Compliance>) {
        *match verdict {
            Some(Compliance::Compliant) => &mut self.compliant,
            Some(Compliance::NonCompliant) => &mut self.non_compliant,
            Some(Compliance::Pending) => &mut self.pending,
            None => &mut self.unknown,
        } += 1;
    }

    pub fn total(&self) -> usize {
        self.compliant + self.non_compliant + self.pending + self.unknown
    }
}

impl PlacementRef {
    /// Whether the group fits the kind.
    pub fn is_consistent(&self) -> bool {
        matches!(
            (self.kind.as_str(), self.api_group.as_str()),
            ("Placement", CLUSTER_GROUP) | ("PlacementRule", APPS_GROUP)
        )
    }
}

impl PolicyTemplate {
    pub fn kind(&self) -> &str {
        self.object_definition.get("kind").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.object_definition.get("metadata").and_then(|meta| meta["name"].as_str()).unwrap_or_default()
    }

    pub fn meta(&self) -> Named {
        Named { name: self.name().into() }
    }

    pub fn is_configuration_policy(&self) -> bool {
        self.is("ConfigurationPolicy", "policy.open-cluster-management.io/v1")
    }

    pub fn is_operator_policy(&self) -> bool {
        self.is("OperatorPolicy", "policy.open-cluster-management.io/v1beta1")
    }

    fn is(&self, kind: &str, api_version: &str) -> bool {
        self.kind() == kind && self.object_definition.get("apiVersion").is_some_and(|it| it == api_version)
    }

    /// Why clusters cannot run a template of this kind.
    pub fn unsupported(&self) -> Option<String> {
        (!self.is_configuration_policy() && !self.is_operator_policy()).then(|| {
            let kind = self.kind();
            format!("{kind:?} is not supported, only ConfigurationPolicy of {POLICY_GROUP}/v1 and OperatorPolicy of its v1beta1")
        })
    }
}
