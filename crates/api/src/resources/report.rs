//! What a target reports. Only the hub writes it. It is owned by the target's ManagedCluster or ManagedNode.

use super::{
    AssignedPolicy, ClusterClaim, CommitState, Compliance, ErrandReport, ManagedNode, Named, NodeReport, Opaque,
    Operators, Platform, WAVEGUIDE_GROUP,
};
use crate::{Object, Time};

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

shapes! {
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

    pub fn verdict(&self, policy: &AssignedPolicy) -> Option<Compliance> {
        self.on(&policy.name, &policy.revision)?.compliant
    }

    pub fn errand(&self, id: &str) -> Option<&ErrandReport> {
        self.errands.iter().find(|report| report.id == id)
    }

    pub fn has_stopped(&self, grant: &str) -> bool {
        self.grant.as_ref().is_some_and(|report| report.id == grant && report.phase == Some(GrantPhase::Stopped))
    }
}

impl std::fmt::Display for ObjectId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, crate::Key::new(&self.metadata.namespace, &self.metadata.name))
    }
}
