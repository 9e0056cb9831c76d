//! What a target should do, and the policy content that this refers to. Only the hub writes these. An Assignment is
//! owned by the target's ManagedCluster or ManagedNode.

use std::collections::BTreeMap;

use super::{
    Action, CommitOrder, ConfigOrder, Errand, NodeOrders, PolicyTemplate, Reference, UpdateOrder, WAVEGUIDE_GROUP, Work,
};
use crate::{Labels, Time};

/// By the UID of a Rollout. A `BTreeMap` would take the room of eleven for the first, on every target.
pub type Works = litemap::LiteMap<String, Work>;

resource! {
    /// What one target should do. Written by the hub.
    pub struct Assignment(WAVEGUIDE_GROUP, "v1alpha1", "assignments", Cluster) {
        /// What the agent is told.
        pub spec: Orders,
        /// The placements that chose the target, so that their choices outlast the hub.
        pub chosen_by: Vec<String>,
        /// By the UID of a Rollout, how it left the target.
        #[schemars(with = "BTreeMap<String, Work>")]
        pub outcomes: Works,
        /// By the UID of a Rollout, its templated policies as they were rendered at its start, once that differs.
        pub pinned: BTreeMap<String, Vec<AssignedPolicy>>,
        /// The latest renderings whose place in the orders a Rollout's pins have taken.
        pub displaced: Vec<AssignedPolicy>,
        /// The latest roll call that its connection must answer, as a node on its way is on trial.
        pub roll_call: u64,
    }
}

resource! {
    /// A policy as clusters get it, stored once and named by its hash. Written by the hub.
    pub struct PolicyContent(WAVEGUIDE_GROUP, "v1alpha1", "policycontents", Cluster) {
        /// The copy.
        pub spec: PolicyCopy,
        /// The copy holds a secret, so all but its name and revision is in a Secret of `waveguide-system`.
        pub in_secret: bool,
    }
}

/// Orders a target's assignments. An agent refuses one that is older than what it has.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
pub struct Stamp {
    /// Rises whenever a hub starts while no other runs.
    pub epoch: u64,
    /// Rises within an epoch.
    pub sequence: u64,
}

shapes! {
    pub struct Orders {
        /// When these orders were given.
        pub stamp: Stamp,
        /// The policies that are bound to the target, by name.
        pub policies: Vec<AssignedPolicy>,
        /// The target's latest grant, which may have been revoked.
        pub grant: Option<GrantOrder>,
        /// Present for a node.
        pub node: Option<Box<NodeOrders>>,
        /// For a cluster, what it is to pre-cache or back up.
        pub errands: Vec<Errand>,
    }

    pub struct AssignedPolicy {
        /// `<namespace>.<name>`.
        pub name: String,
        /// The name of its PolicyContent.
        pub content: String,
        /// Only a verdict on this revision counts.
        pub revision: String,
        /// The policy's action after binding overrides. Absent: each template's own.
        pub action: Option<Action>,
        /// For a policy with hub templates, its revision before they are rendered.
        pub source: String,
        /// Whether one of its hub templates failed for the target.
        pub is_faulty: bool,
    }

    pub struct GrantOrder {
        /// Names the grant in reports.
        pub id: String,
        /// The rollout that holds it.
        pub rollout: String,
        /// The policies to enforce.
        pub enforce: Vec<String>,
        /// The agent does not begin after this.
        pub start_by: Option<Time>,
        /// The agent changes nothing after this, with or without the hub.
        pub deadline: Option<Time>,
        /// The agent must stop, and say so.
        pub revoked: bool,
        /// Rises with each step that has a start-by time of its own.
        pub turn: u32,
        /// The agent records what it changes under this name, so that it can be undone.
        pub journal: String,
        /// The agent undoes what that journal holds, and enforces nothing.
        pub undo: bool,
        /// The policy at which the rollout is. The agent approves the InstallPlans of its Subscriptions.
        pub current: String,
        /// Present for a node.
        pub commit: Option<Box<CommitOrder>>,
        /// Present for a config step.
        pub config: Option<Box<ConfigOrder>>,
        /// Present for a leg of a cluster update.
        pub update: Option<Box<UpdateOrder>>,
        /// Present in a rollout of ManifestWorks.
        pub work: Option<Box<WorkOrder>>,
    }

    pub struct WorkOrder {
        /// Names it in reports.
        pub name: String,
        /// Its ManifestWorkReplicaSet, as `<namespace>.<name>`.
        pub template: String,
        /// The hash of the document that holds it.
        pub hash: String,
    }

    pub struct PolicyCopy {
        /// `<namespace>.<name>`.
        pub name: String,
        /// A hash of the templates and their dependencies.
        pub revision: String,
        /// Copied from the Policy.
        pub labels: Labels,
        /// Copied from the Policy.
        pub annotations: Labels,
        /// Each with all its dependencies spelled out in `extraDependencies`.
        pub templates: Vec<PolicyTemplate>,
        /// By template index, why a template cannot run.
        pub errors: Labels,
    }
}

impl Orders {
    /// The hashes of the documents that the target keeps.
    pub fn documents(&self) -> Vec<&String> {
        let wanted =
            self.node.iter().flat_map(|node| &node.config).flat_map(|it| [&it.hash, &it.actions, &it.next_hash]);
        let config = self.grant.iter().flat_map(|grant| &grant.config).map(|order| &order.hash);
        wanted.chain(config).chain(self.work().map(|order| &order.hash)).collect()
    }

    pub fn work(&self) -> Option<&WorkOrder> {
        self.grant.as_ref()?.work.as_deref()
    }
}

impl Assignment {
    /// The policy as it was last bound, whatever a Rollout has put in its place.
    pub fn latest(&self, policy: &str) -> Option<&AssignedPolicy> {
        self.displaced.iter().chain(&self.spec.policies).find(|it| it.name == policy)
    }

    /// The target's rendering of a Rollout's pin that has hub templates. `None` if it never had that revision.
    pub fn rendering_of(&self, rollout: &str, pin: &AssignedPolicy) -> Option<&AssignedPolicy> {
        let kept = self.pinned.get(rollout).into_iter().flatten().find(|it| it.name == pin.name);
        kept.or(self.latest(&pin.name)).filter(|it| it.source == pin.source)
    }

    /// The hashes of all the content that it names.
    pub fn contents(&self) -> impl Iterator<Item = &String> {
        self.spec.policies.iter().chain(&self.displaced).chain(self.pinned.values().flatten()).map(|it| &it.content)
    }
    /// A failure from which the target has not recovered.
    pub fn ailment(&self) -> Option<&Work> {
        self.outcomes.values().find(|work| work.unwell)
    }
}

impl AssignedPolicy {
    /// The revision of a policy whose hub templates have yet to be rendered for the target. No report names it.
    pub const UNRENDERED: &str = "unrendered";

    pub fn is_rendered(&self) -> bool {
        self.revision != Self::UNRENDERED
    }
}

impl PolicyCopy {
    /// The error of each template that has `{{ }}` or a secret. An agent from before templates would write the braces
    /// to its cluster and show the secret; this makes it stand down. Agents that know this text pass over it.
    pub const NEEDS_TEMPLATES: &str = "this agent is too old for templates; upgrade it";

    /// Likewise for an OperatorPolicy, which an older agent would take for a ConfigurationPolicy that asks for nothing.
    pub const NEEDS_OPERATORS: &str = "this agent is too old for an OperatorPolicy; upgrade it";

    /// Whether an error is one that only older agents heed.
    pub fn is_guard(error: &str) -> bool {
        [Self::NEEDS_TEMPLATES, Self::NEEDS_OPERATORS].contains(&error)
    }

    pub fn is_faulty(&self) -> bool {
        self.errors.values().any(|error| !Self::is_guard(error))
    }

    /// Whether a hub template put a secret into it.
    pub fn is_confidential(&self) -> bool {
        self.templates
            .iter()
            .filter_map(|it| it.object_definition.get("metadata"))
            .any(|it| it["annotations"][super::CONFIDENTIAL].is_string())
    }
    /// The name under which this copy is stored and sent.
    pub fn hash(&self) -> String {
        crate::digest(serde_json::to_vec(self).unwrap_or_default())[..32].into()
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}
