//! A Git repository that the hub follows, and the marks that it leaves on its objects.

use super::{NamespacedName, WAVEGUIDE_GROUP};
use crate::amount::Amount;
use crate::time::Span;
use crate::{Condition, Labels, Time};

/// Annotations of a synced object: the GitSource that writes it, the commit that last changed it, and its file.
pub const SOURCE: &str = "waveguide.dev/source";
pub const COMMIT: &str = "waveguide.dev/commit";
pub const FILE: &str = "waveguide.dev/file";
/// An annotation of a synced object: what Git last said it should be, as JSON.
pub const RECORD: &str = "waveguide.dev/synced";
/// Followed by a GitSource's name, the label of each object that this source holds.
pub const HELD_BY: &str = "source.waveguide.dev/";
/// An annotation of a ClusterGroupUpgrade: by GitSource, the commits in force while it ran, as JSON.
pub const COMMITS: &str = "waveguide.dev/commits";
/// Annotations of a GitSource. The first is a count, and asks for a sync when it is raised.
pub const SYNC: &str = "waveguide.dev/sync";
pub const APPROVE_PRUNE: &str = "waveguide.dev/approve-prune";

pub const CONDITION_SYNCED: &str = "Synced";

resource! {
    /// A folder of a Git repository, which the hub builds and keeps its objects in step with.
    #[schemars(extend("required" = ["spec"]))]
    pub struct GitSource(WAVEGUIDE_GROUP, "v1alpha1", "gitsources", Cluster) {
        /// What to follow.
        pub spec: GitSourceSpec,
        /// The commit, and what became of it.
        pub status: GitSourceStatus,
    }
}

shapes! {
    #[schemars(extend("required" = ["repository"]))]
    pub struct GitSourceSpec {
        /// An https, http, ssh, git or file URL, `user@host:path`, or an absolute path on the hub.
        pub repository: String,
        /// With no branch and no tag, the repository's default branch.
        pub branch: String,
        /// In place of a branch.
        pub tag: String,
        /// The folder or generator file to build. The default is the repository's root.
        pub path: String,
        /// How often to fetch. The default is 3m.
        pub interval: Option<Span>,
        /// A Secret with `username` and `password`, or `ssh-privatekey` and `known_hosts`; and optionally `ca.crt`.
        pub secret_ref: NamespacedName,
        /// A folder of the repository for the source CRs that a PolicyGenTemplate lacks. The default is the hub's.
        #[serde(rename = "sourceCRs")]
        pub source_crs: String,
        /// Removing more objects than this at once waits for approval. It holds for sites by themselves too.
        /// The default is 25%.
        pub prune_limit: Option<Amount>,
        /// Kinds to list and skip, besides those that only serve installation.
        pub skip_kinds: Vec<String>,
        /// While true, nothing is fetched or changed.
        pub suspend: bool,
    }

    pub struct GitSourceStatus {
        /// Synced.
        pub conditions: Vec<Condition>,
        /// The last commit that was applied in full.
        pub commit: String,
        /// The last commit that was fetched.
        pub fetched: String,
        /// The commit that is being written, or whose writing was cut short.
        pub applying: String,
        /// How many objects `commit` holds.
        pub objects: usize,
        /// Why `fetched` was not applied, each with its file and line. At most 20.
        pub errors: Vec<String>,
        /// At most 20.
        pub warnings: Vec<String>,
        /// The first 100 objects that were skipped.
        pub skipped: Vec<String>,
        /// What waits for approval before it is removed.
        pub pending_prune: Option<PendingPrune>,
        /// The last ten commits that were applied, newest first.
        pub history: Vec<AppliedCommit>,
        /// A digest of each rollout of `commit`. One that is deleted from the hub is not started again.
        pub rollouts: Labels,
        /// The last request to sync that was carried out.
        pub syncs: u64,
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
    }

    pub struct PendingPrune {
        /// Names just this set of objects, for the approval.
        pub id: String,
        /// How many they are.
        pub count: usize,
        /// The first 100.
        pub objects: Vec<String>,
    }

    pub struct AppliedCommit {
        /// Its hash.
        pub commit: String,
        /// When it was applied.
        pub at: Option<Time>,
        /// How many objects it created or changed.
        pub written: usize,
        /// How many it removed.
        pub pruned: usize,
    }
}

impl GitSource {
    /// The requests to sync that have been made.
    pub fn requested(&self) -> u64 {
        crate::Object::annotation(self, SYNC).and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    pub fn synced(&self) -> Option<&Condition> {
        Condition::find(&self.status.conditions, CONDITION_SYNCED)
    }

    /// The commit that the hub's objects are of.
    pub fn in_force(&self) -> &str {
        if self.status.applying.is_empty() { &self.status.commit } else { &self.status.applying }
    }
}
