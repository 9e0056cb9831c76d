//! The two objects that each target has, one for what it should do and one for what it reports, and the policy
//! content that they refer to. Only the hub writes these. Both are owned by the target's ManagedCluster
//! or ManagedNode.

use std::collections::BTreeMap;

use super::{
    Action, ClusterClaim, CommitOrder, CommitState, Compliance, ConfigOrder, Errand, ErrandReport, ManagedNode, Named,
    NodeOrders, NodeReport, Opaque, Operators, Platform, PolicyTemplate, Reference, UpdateOrder, WAVEGUIDE_GROUP, Work,
};
use crate::{Labels, Object, Time};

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
    /// What one target's agent reports, and how it is known. Written by the hub.
    pub struct TargetReport(WAVEGUIDE_GROUP, "v1alpha1", "targetreports", Cluster) {
        /// The keys that may speak for the target.
        pub identity: Identity,
        /// Whether the agent is connected.
        pub connection: Connection,
        /// What the agent last said.
        pub observed: Observed,
        /// Present on a report that is made up from what an OCM hub says, and never stored.
        #[serde(skip)]
        pub relayed: Option<Relayed>,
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

words! {
    pub enum GrantPhase {
        /// The agent is enforcing the grant's policies.
        Running,
        /// Its start-by time or deadline passed, and the agent stopped by itself.
        Expired,
        /// The hub revoked it, and the agent has stopped.
        Stopped,
    }

    /// What enforcing would do to an object.
    pub enum Change {
        Create,
        Update,
        Recreate,
        Delete,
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

    /// A rollout's leave to change the target.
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

    pub struct WorkReport {
        /// The work.
        pub name: String,
        /// The grant that it came with. Empty on an OCM hub.
        pub grant: String,
        /// It is applied and available, and has the expected values.
        pub is_done: bool,
        /// Why it will never be done.
        pub failure: String,
        /// As a ManifestWork's status.resourceStatus.
        pub status: Opaque,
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

    pub struct Identity {
        /// SHA-256 of the agent's public key, and of its successor during a renewal.
        pub keys: Vec<String>,
        /// When the agent joined.
        pub joined_at: Option<Time>,
        /// Present if it joined as a new site. It tells that join from an earlier one.
        pub new_site: String,
        /// When the newest of the keys was certified, unless that was at the join.
        pub renewed_at: Option<Time>,
    }

    pub struct Relayed {}

    pub struct Connection {
        /// Whether the agent is connected.
        pub connected: bool,
        /// When that last changed.
        pub since: Option<Time>,
        /// The epoch of the hub that serves it.
        pub epoch: u64,
        /// Which hub that is, where several may run.
        pub hub: String,
        /// For a node, the IP address from which it came.
        pub address: String,
        /// The latest roll call that the agent has answered.
        pub roll_call: u64,
        /// The start of the fingerprint of the CA that issued its certificate.
        pub ca: String,
    }

    pub struct Observed {
        /// The agent's version.
        pub agent_version: String,
        /// Whether the agent refuses to change its cluster.
        pub read_only: bool,
        /// What the agent knows of its cluster.
        pub cluster: ClusterFacts,
        /// Where the agent stands with its latest grant.
        pub grant: Option<GrantReport>,
        /// A verdict for each policy, by name.
        pub policies: Vec<PolicyReport>,
        /// Whether the agent keeps journals, and can undo them.
        pub undoes: bool,
        /// Why the target itself asks not to be changed now.
        pub hold: String,
        /// Absent unless the agent has a command that lists them.
        pub neighbours: Option<Neighbours>,
        /// Present for a node.
        pub node: Option<Box<NodeReport>>,
        /// Whether the agent takes cluster updates, errands and ManifestWorks.
        pub updates: bool,
        /// How far it is with each errand of its orders.
        pub errands: Vec<ErrandReport>,
        /// Its ManifestWorks.
        pub works: Vec<WorkReport>,
    }

    pub struct Neighbours {
        /// The targets to which a link is alive. Absent until the command has worked.
        pub alive: Option<Vec<String>>,
        /// Why the command's last run failed. The list is then an earlier run's.
        pub error: String,
    }

    pub struct ClusterFacts {
        /// The API server's version.
        pub version: String,
        /// The cluster's claims, by name.
        pub claims: Vec<ClusterClaim>,
        /// Why the API server cannot be reached.
        pub error: String,
        /// The annotation waveguide.dev/hold of its Namespace kube-system.
        pub hold: String,
        /// Absent on a cluster without OLM's kinds.
        pub operators: Option<Box<Operators>>,
        /// Absent on a cluster without a ClusterVersion.
        pub platform: Option<Box<Platform>>,
    }

    pub struct GrantReport {
        /// The grant.
        pub id: String,
        /// Running, Expired or Stopped.
        pub phase: Option<GrantPhase>,
        /// The order's turn.
        pub turn: u32,
        /// The agent has not begun this turn.
        pub unbegun: bool,
        /// Present once an order to undo has been carried out: what could not be undone.
        pub left: Option<Vec<String>>,
        /// For a node, how far it is with this turn's reboot or config.
        pub commit: Option<CommitState>,
    }

    pub struct PolicyReport {
        /// `<namespace>.<name>`.
        pub name: String,
        /// The revision that was judged.
        pub revision: String,
        /// The worst verdict among the templates.
        pub compliant: Option<Compliance>,
        /// When any template last had a violation, even one that was fixed at once.
        pub last_lapse: Option<Time>,
        /// The policy is no longer bound, and objects that it prunes will not go.
        pub terminating: bool,
        /// One for each template.
        pub details: Vec<TemplateReport>,
    }

    pub struct TemplateReport {
        /// The template.
        pub template_meta: Named,
        /// Its verdict.
        pub compliant: Option<Compliance>,
        /// The template's `severity`.
        pub severity: String,
        /// Its last ten messages, newest first.
        pub history: Vec<HistoryEntry>,
        /// One for each object template.
        pub compliancy_details: Vec<CompliancyDetail>,
        /// The objects that were judged, by kind, namespace and name.
        pub related_objects: Vec<RelatedObject>,
        /// How many more were left out to keep the report small.
        pub omitted_objects: usize,
        /// The evaluation that last changed this result.
        pub last_evaluated: Option<Time>,
        /// Counts the versions of the template that this cluster has seen.
        pub last_evaluated_generation: u64,
    }

    pub struct HistoryEntry {
        /// When.
        pub last_timestamp: Option<Time>,
        /// The verdict and its causes.
        pub message: String,
    }

    pub struct CompliancyDetail {
        /// The object template's verdict.
        #[serde(rename = "Compliant")]
        pub compliant: Option<Compliance>,
        /// Its cause.
        pub conditions: Vec<Finding>,
    }

    pub struct Finding {
        /// notification or violation. For an OperatorPolicy, the type of its condition.
        pub r#type: String,
        /// The kind of result.
        pub reason: String,
        /// The result, with names.
        pub message: String,
    }

    pub struct RelatedObject {
        /// The object.
        pub object: ObjectId,
        /// Its verdict.
        pub compliant: Option<Compliance>,
        /// Its cause.
        pub reason: String,
        /// Further detail.
        pub properties: Properties,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct ObjectId {
        /// The kind.
        pub kind: String,
        /// The namespace and name.
        pub metadata: ObjectName,
        /// The group and version.
        pub api_version: String,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct ObjectName {
        /// Empty at cluster scope.
        pub namespace: String,
        /// `-` stands for any object of the kind.
        pub name: String,
    }

    pub struct Properties {
        /// Whether this policy created the object with this UID.
        pub created_by_policy: Option<bool>,
        /// The live object's UID.
        pub uid: String,
        /// Live against what enforcing would store.
        pub diff: String,
        /// The objects differ as text, but the API server would store no change.
        pub matches_after_dry_run: bool,
        /// What enforcing would do. Absent if it cannot help.
        pub change: Option<Change>,
        /// The paths that differ, without their values.
        pub changed_fields: Vec<String>,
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

impl TargetReport {
    pub fn is_of_node(&self) -> bool {
        self.metadata.owner_references.iter().flatten().any(|owner| owner.kind == ManagedNode::KIND)
    }
}

impl TemplateReport {
    /// How many messages `history` keeps.
    pub const HISTORY: usize = 10;

    pub fn message(&self) -> &str {
        self.history.first().map_or("", |entry| &entry.message)
    }
}

impl Observed {
    /// The report on a policy, if it is about this revision.
    pub fn on(&self, policy: &str, revision: &str) -> Option<&PolicyReport> {
        self.policies.iter().find(|report| report.name == policy && report.revision == revision && !report.terminating)
    }

    pub fn errand(&self, id: &str) -> Option<&ErrandReport> {
        self.errands.iter().find(|report| report.id == id)
    }

    pub fn has_stopped(&self, grant: &str) -> bool {
        self.grant.as_ref().is_some_and(|report| report.id == grant && report.phase == Some(GrantPhase::Stopped))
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

impl std::fmt::Display for ObjectId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, crate::Key::new(&self.metadata.namespace, &self.metadata.name))
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}
