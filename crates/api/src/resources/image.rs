//! The image library's one kind, and what a Rollout says about images.

use super::{Approval, TopologyLink, WAVEGUIDE_GROUP};
use crate::amount::Amount;
use crate::time::Span;
use crate::{Condition, Object};

/// On an Image: SHA-256 of the secret with which its file may be uploaded. Only those who may write it can set that.
pub const UPLOAD_TICKET: &str = "waveguide.dev/upload-ticket";
/// Keeps an Image while a rollout uses it, and until its file is removed.
pub const IMAGE_FINALIZER: &str = "waveguide.dev/image-library";

resource! {
    /// A file for a node's spare slot. `waveguide image add` makes one.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Image(WAVEGUIDE_GROUP, "v1alpha1", "images", Cluster) {
        /// Where it comes from, and what it is said to be.
        pub spec: ImageSpec,
        /// What the hub has found.
        pub status: ImageStatus,
    }
}

words! {
    #[derive(Default)]
    pub enum ImageFormat {
        #[default]
        Raw,
        Rauc,
        Terragraph,
    }

    #[derive(Default)]
    pub enum Transport {
        #[default]
        Https,
        BitTorrent,
    }

    pub enum ImagePhase {
        Prepare,
        Commit,
    }
}

shapes! {
    pub struct ImageSpec {
        /// Where the hub fetches it. Absent: it is uploaded.
        pub url: String,
        /// The file's SHA-256, in hex. With a URL it is optional.
        pub digest: String,
        /// Needed unless the file or its signature states it.
        pub version: String,
        /// The boards that it is for, unless the file or its signature states them. None: every board.
        pub boards: Vec<String>,
        /// The text of a .minisig file. With a URL, the default is the one at URL.minisig.
        pub signature: String,
    }

    pub struct ImageStatus {
        /// Ready.
        pub conditions: Vec<Condition>,
        /// Present once the hub has had the whole file.
        pub file: Option<ImageFile>,
        /// While the hub fetches it, the bytes so far.
        pub received: u64,
        /// And the bytes in all, if the server says.
        pub expected: u64,
        /// For BitTorrent clients. Absent while the hub runs no tracker.
        pub magnet: String,
        /// The tracker's URL.
        pub tracker: String,
        /// The Image that has the same file, if this one is refused for that.
        pub duplicate_of: String,
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
    }

    pub struct ImageFile {
        /// SHA-256, in hex.
        pub digest: String,
        /// In bytes.
        pub size: u64,
        /// Raw by default.
        pub format: ImageFormat,
        /// What a node runs after booting it.
        pub version: String,
        /// Sorted. None: every board.
        pub boards: Vec<String>,
        /// As Terragraph names an image: of the payload in its format, and else of the file.
        pub md5: String,
        /// The text of a .minisig file.
        pub signature: String,
    }

    pub struct ImageOptions {
        /// Prepare: end once the spare slots are written. Commit: take only the nodes that have a step's image there.
        pub only: Option<ImagePhase>,
        /// With Manual, it stops after preparing until `waveguide rollout commit`.
        pub approval: Option<Approval>,
        /// Https by default. BitTorrent falls back to it.
        pub transport: Transport,
        /// How many nodes prepare at once, as a count or a percentage. Default 20.
        pub max_concurrency: Option<Amount>,
        /// For a connected node to download and flash. Default 1h.
        pub timeout: Option<Span>,
        /// How many tries in a row a download may make without progress. Default 3.
        #[schemars(range(min = 1, max = 10))]
        pub attempts: Option<u32>,
        /// How often a node repeats a failed download, flash or choice of slot. It never repeats a trial. Default 0.
        #[schemars(range(max = 10))]
        pub retries: u32,
        /// For each node, in bytes a second.
        #[schemars(range(min = 16_384))]
        pub download_limit: Option<u32>,
        /// Likewise, for BitTorrent.
        #[schemars(range(min = 16_384))]
        pub upload_limit: Option<u32>,
        /// Each node's BitTorrent peers. Default 8.
        #[schemars(range(min = 2))]
        pub max_connections: Option<u32>,
        /// After this long, BitTorrent gives way to HTTPS even if it makes progress.
        pub torrent_timeout: Option<Span>,
        /// How long an admitted node waits before it reboots. It counts as down meanwhile.
        pub reboot_delay: Option<Span>,
        /// Links that count as alive after a reboot.
        pub skip_links: Vec<TopologyLink>,
    }
}

impl Image {
    pub fn readiness(&self) -> Option<&Condition> {
        let is_current = self.status.observed_generation == self.metadata.generation;
        Condition::find(&self.status.conditions, "Ready").filter(|_| is_current)
    }

    /// The file, if a rollout may start with it. Else why not.
    pub fn usable(&self) -> Result<&ImageFile, String> {
        match (self.readiness(), &self.status.file) {
            _ if self.is_deleting() => Err("it is being deleted".into()),
            (Some(ready), Some(file)) if ready.is_true() => Ok(file),
            (Some(ready), _) => Err(ready.message.clone()),
            (None, _) => Err("the hub has not looked at it yet".into()),
        }
    }
}

impl ImageFile {
    /// A node that states no board is not known to be the wrong one here. It refuses the image itself.
    pub fn may_suit(&self, board: &str) -> bool {
        self.boards.is_empty() || board.is_empty() || self.boards.iter().any(|it| it == board)
    }
}
