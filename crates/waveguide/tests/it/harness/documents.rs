//! Paths and YAML that many tests need.

pub const FLEET: &str = "/apis/waveguide.dev/v1alpha1/fleets/fleet";
pub const LEDGER: &str = "/apis/waveguide.dev/v1alpha1/ledgers/fleet";
pub const REPORTS: &str = "/apis/waveguide.dev/v1alpha1/targetreports";
pub const CLUSTERS: &str = "/apis/cluster.open-cluster-management.io/v1/managedclusters";
pub const POLICIES: &str = "/apis/policy.open-cluster-management.io/v1/namespaces/default/policies";
pub const UPGRADES: &str = "/apis/ran.openshift.io/v1alpha1/namespaces/default/clustergroupupgrades";
pub const ROLLOUTS: &str = "/apis/waveguide.dev/v1alpha1/namespaces/default/rollouts";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// A Policy around a ConfigurationPolicy with this `spec`, placed on every cluster.
pub fn policy(name: &str, action: &str, spec: &str) -> String {
    format!(
        "---
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {{name: {name}}}
spec:
  disabled: false
  remediationAction: {action}
  policy-templates:
  - objectDefinition:
      apiVersion: policy.open-cluster-management.io/v1
      kind: ConfigurationPolicy
      metadata: {{name: {name}}}
      spec: {{{spec}}}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {{name: all}}
spec: {{}}
---
apiVersion: policy.open-cluster-management.io/v1
kind: PlacementBinding
metadata: {{name: {name}}}
placementRef: {{apiGroup: cluster.open-cluster-management.io, kind: Placement, name: all}}
subjects: [{{apiGroup: policy.open-cluster-management.io, kind: Policy, name: {name}}}]
"
    )
}

pub fn config_map(name: &str, value: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: default}}, data: {{key: {value}}}}}"
    )
}

pub fn must_have(object: &str) -> String {
    format!("object-templates: [{{complianceType: musthave, objectDefinition: {object}}}]")
}

/// An inform policy that wants a ConfigMap of its own name.
pub fn setting(name: &str, value: &str) -> String {
    policy(name, "inform", &must_have(&config_map(name, value)))
}

/// For every cluster. `rest` is more of its `spec`.
pub fn upgrade(name: &str, policies: &str, strategy: &str, rest: &str) -> String {
    format!(
        "---
apiVersion: ran.openshift.io/v1alpha1
kind: ClusterGroupUpgrade
metadata: {{name: {name}}}
spec: {{clusterLabelSelectors: [{{}}], managedPolicies: [{policies}], remediationStrategy: {{{strategy}}}, {rest}}}
"
    )
}

/// An object of one of Waveguide's own kinds.
pub fn own(kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: waveguide.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

/// One policy step for every target. `rest` is more of its `spec`.
pub fn rollout(name: &str, policy: &str, rest: &str) -> String {
    own("Rollout", name, &format!("selector: {{}}, steps: [{{policy: {policy}}}], {rest}"))
}

/// `links` are pairs such as `a:b`.
pub fn topology(gateways: &str, links: &str) -> String {
    let links =
        links.split_whitespace().filter_map(|link| link.split_once(':')).map(|(a, b)| format!("{{a: {a}, b: {b}}}"));
    own("Topology", "t", &format!("gateways: [{gateways}], links: [{}]", Vec::from_iter(links).join(", ")))
}
