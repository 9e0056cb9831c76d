//! Nodes: the kind, what a node's agent is told about images, and what it reports of its slots.

use super::{ConfigReport, ImageFile, NetworkOrders, NetworkReport, Transport, WAVEGUIDE_GROUP, WantedConfig};
use crate::{Object, Time};

/// On a node: the address by which it is recognised when it joins.
pub const MAC_ADDRESS: &str = "waveguide.dev/mac-address";
/// On a node: the hash of its agent's key. While that is so, another agent with its MAC address may take its place.
pub const REPLACE_KEY: &str = "waveguide.dev/replace-key";
/// On a node: whenever this changes, it stops downloading and forgets its upgrade status.
pub const RESET: &str = "waveguide.dev/reset";
/// On a node: a time. What it rejected until then may be tried again.
pub const FORGIVE: &str = "waveguide.dev/retry-rejected";

resource! {
    /// A Linux machine in the fleet. It shares one space of names with the clusters.
    pub struct ManagedNode(WAVEGUIDE_GROUP, "v1alpha1", "managednodes", Cluster) {
        /// Whether it belongs to the fleet.
        pub spec: NodeSpec,
        /// What its agent reports, in short. `waveguide describe` has the rest.
        pub status: NodeStatus,
    }
}

words! {
    /// Terragraph's seven.
    #[derive(Default)]
    #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
    pub enum UpgradeStatus {
        #[default]
        None,
        DownloadingImage,
        DownloadFailed,
        FlashingImage,
        FlashFailed,
        Flashed,
        CommitFailed,
    }

    /// How far a node is with the reboot that a grant allows.
    pub enum CommitState {
        /// It has yet to boot the other slot.
        Rebooting,
        OnTrial,
        /// It is on its way back to the slot that worked.
        Reverting,
        Confirmed,
        Reverted,
        /// It did not reboot.
        Failed,
    }

    #[derive(Default)]
    pub enum RevertCause {
        /// The node came up on its old slot.
        #[default]
        DidNotBoot,
        /// It booted a second time during the trial.
        Restarted,
        NoAgent,
        Unhealthy,
        NoHub,
        NotAcknowledged,
        /// The slot could not be made the permanent one.
        NotKept,
        /// The rollout ended first.
        Withdrawn,
        /// Someone on the node asked for it.
        Manual,
    }
}

shapes! {
    pub struct NodeSpec {
        /// False on a node that asked to join with an unknown MAC address. No rollout selects such a node.
        pub approved: Option<bool>,
    }

    pub struct NodeStatus {
        /// AwaitingApproval, NotJoined, Available or Unreachable.
        pub availability: String,
        /// What it runs.
        pub version: String,
        /// Its hardware.
        pub board: String,
        /// NONE, DOWNLOADING_IMAGE, DOWNLOAD_FAILED, FLASHING_IMAGE, FLASH_FAILED, FLASHED or COMMIT_FAILED.
        pub upgrade_status: Option<UpgradeStatus>,
        /// What it prepares, or has flashed.
        pub next_version: String,
        /// Its progress, failure, trial or revert, in words.
        pub message: String,
        /// Where its config stands, such as InStep or Drifted. Empty if its agent keeps none.
        pub config: String,
        /// That, in words.
        pub config_message: String,
    }

    pub struct NodeOrders {
        /// What to put into the spare slot.
        pub prepare: Option<PrepareOrder>,
        /// The node's annotation waveguide.dev/reset.
        pub reset: String,
        /// Its annotation waveguide.dev/retry-rejected.
        pub forgives: Option<Time>,
        /// Present if its agent keeps a config.
        pub config: Option<WantedConfig>,
        /// The hubs' addresses in the fleet's kvstoreParams.
        pub hubs: Vec<String>,
        /// Present if its agent keeps its network.
        pub network: Option<NetworkOrders>,
    }

    pub struct PrepareOrder {
        /// Names the request in reports. The node carries out each once.
        pub id: String,
        /// The rollout.
        pub rollout: String,
        /// The Image's name.
        pub image: String,
        /// The file, as the rollout pinned it.
        pub file: ImageFile,
        /// The step's own.
        pub allow_downgrade: bool,
        /// Likewise.
        pub allow_wrong_board: bool,
        /// If the node rejected this image until then, it may try it again.
        pub forgives: Option<Time>,
        /// How to get it.
        pub transfer: Transfer,
    }

    pub struct Transfer {
        /// Https by default.
        pub transport: Transport,
        /// The tracker's URL.
        pub tracker: String,
        /// Tries in a row without progress.
        pub attempts: u32,
        /// Repeats of the whole.
        pub retries: u32,
        /// In bytes a second.
        pub download_limit: Option<u32>,
        /// Likewise.
        pub upload_limit: Option<u32>,
        /// BitTorrent peers.
        pub max_connections: Option<u32>,
        /// When BitTorrent gives way to HTTPS.
        pub torrent_seconds: Option<i64>,
    }

    /// The part of a grant that lets a node boot its other slot.
    pub struct CommitOrder {
        /// The image to boot. For a rollback, those that the node may leave. It refuses any other.
        pub digests: Vec<String>,
        /// Before the reboot.
        pub delay_seconds: i64,
        /// Added to the trial, as the node's way to the hub goes down too.
        pub extra_seconds: i64,
        /// How often to repeat a failed choice of slot.
        pub retries: u32,
        /// The hub has seen the trial go well.
        pub acknowledged: bool,
        /// Until then, what it waits for.
        pub awaits: String,
    }

    pub struct NodeReport {
        /// Its hardware.
        pub board: String,
        /// The slot that it has booted.
        pub running: SlotContent,
        /// Absent unless the other slot is known to hold a whole image.
        pub spare: Option<SlotContent>,
        /// NONE by default.
        pub status: UpgradeStatus,
        /// The order to prepare that the status answers.
        pub request: String,
        /// The rollout that gave it.
        pub requested_by: String,
        /// What it prepares, or has flashed.
        pub next: Option<SlotContent>,
        /// A word for what failed, such as NoSpace.
        pub failure: String,
        /// The progress or the failure, in words.
        pub reason: String,
        /// Present from the choice of the other slot until that is confirmed or left.
        pub trial: Option<CommitState>,
        /// Why its health command fails.
        pub fault: String,
        /// When that last passed after failing.
        pub last_lapse: Option<Time>,
        /// Its latest, until another image is confirmed.
        pub revert: Option<Revert>,
        /// The images that it does not boot again until someone retries them.
        pub rejected: Vec<Rejection>,
        /// Present if its settings name a config file.
        pub config: Option<ConfigReport>,
        /// Present if its settings let it keep its network.
        pub network: Option<Box<NetworkReport>>,
    }

    pub struct SlotContent {
        /// The slot's name.
        pub slot: String,
        /// Empty if it is not known.
        pub version: String,
        /// Empty unless Waveguide wrote the slot.
        pub digest: String,
        /// The Image's name, likewise.
        pub image: String,
    }

    pub struct Revert {
        /// What the node left.
        pub from: SlotContent,
        /// DidNotBoot by default.
        pub cause: RevertCause,
        /// The cause, in words.
        pub because: String,
        /// The grant whose reboot it undid.
        pub grant: String,
        /// When that began.
        pub began: Option<Time>,
        /// When the node was back.
        pub at: Option<Time>,
        /// The old image did not reach the hub in good time either.
        pub is_outage: bool,
        /// The end of what the log command printed in the failed boot.
        pub boot_log: String,
        /// The end of what the health command last printed in it.
        pub health_output: String,
    }

    pub struct Rejection {
        /// The image, if Waveguide wrote it.
        pub digest: String,
        /// Its version.
        pub version: String,
        /// Why.
        pub because: String,
        /// When.
        pub at: Time,
    }
}

impl ManagedNode {
    pub fn is_approved(&self) -> bool {
        self.spec.approved != Some(false)
    }

    pub fn mac_address(&self) -> Option<String> {
        crate::names::mac_address(self.annotation(MAC_ADDRESS)?).ok()
    }
}

impl UpgradeStatus {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::DownloadFailed | Self::FlashFailed | Self::CommitFailed)
    }
}

impl SlotContent {
    /// A slot that Waveguide did not write is known only by its version.
    pub fn holds(&self, file: &ImageFile) -> bool {
        self.digest == file.digest || !self.version.is_empty() && self.version == file.version
    }

    /// For messages.
    pub fn title(&self) -> String {
        if self.version.is_empty() { format!("the slot {}", self.slot) } else { self.version.clone() }
    }
}

impl Revert {
    pub fn sentence(&self) -> String {
        format!("reverted, because {}", self.because)
    }
}

impl Rejection {
    pub fn covers(&self, file: &ImageFile) -> bool {
        if self.digest.is_empty() { self.version == file.version } else { self.digest == file.digest }
    }
}

impl NodeReport {
    pub fn rejection_of(&self, file: &ImageFile) -> Option<&Rejection> {
        self.rejected.iter().find(|rejection| rejection.covers(file))
    }

    pub fn has_flashed(&self, file: &ImageFile) -> bool {
        matches!(self.status, UpgradeStatus::Flashed | UpgradeStatus::CommitFailed)
            && self.spare.as_ref().is_some_and(|spare| spare.digest == file.digest)
    }

    /// What an operator should know first. Empty if all is quiet.
    pub fn headline(&self) -> String {
        match (self.trial, &self.revert) {
            (Some(CommitState::OnTrial), _) => format!("on trial: {}", self.reason),
            (Some(CommitState::Reverting), _) => format!("reverting, because {}", self.reason),
            (Some(_), _) => self.reason.clone(),
            _ if self.status.is_failure() => format!("{}: {}", self.failure, self.reason),
            (None, Some(revert)) if self.status == UpgradeStatus::None => revert.sentence(),
            _ if self.reason.is_empty() && !self.fault.is_empty() => format!("unhealthy: {}", self.fault),
            _ => self.reason.clone(),
        }
    }
}
