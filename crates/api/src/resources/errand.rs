//! What a cluster does before it is changed, and that takes nothing down: pre-caching and backup.

use super::ObjectId;
use crate::amount::Amount;
use crate::time::Span;
use crate::{Labels, Time};

/// On a ClusterGroupUpgrade: how many clusters pre-cache at once.
pub const PRECACHE_CONCURRENCY: &str = "waveguide.dev/precache-concurrency";

resource! {
    /// What to pre-cache besides that which follows from a rollout's policies.
    pub struct PreCachingConfig("ran.openshift.io", "v1alpha1", "precachingconfigs", Namespaced) {
        /// The settings.
        pub spec: PreCachingConfigSpec,
    }
}

words! {
    #[derive(Default)]
    pub enum ErrandState {
        #[default]
        Active,
        Succeeded,
        TimedOut,
        Failed,
    }
}

shapes! {
    pub struct PreCachingConfigSpec {
        /// In place of what follows from the policies.
        pub overrides: PrecacheOverrides,
        /// What each node must have free, such as 30 GiB. Default 35 GiB.
        pub space_required: String,
        /// Basic regular expressions. A release's image whose name or tag matches one is left out.
        pub exclude_precache_patterns: Vec<String>,
        /// Further images.
        pub additional_images: Vec<String>,
    }

    pub struct PrecacheOverrides {
        /// Each as PACKAGE:CHANNEL.
        pub operators_packages_and_channels: Vec<String>,
        /// Ignored, as in TALM.
        pub platform_image: String,
        /// Likewise.
        pub operators_indexes: Vec<String>,
        /// Likewise.
        pub pre_cache_image: String,
    }

    pub struct PrecacheSpec {
        /// The release.
        pub platform_image: String,
        /// The catalogs.
        pub operators_indexes: Vec<String>,
        /// Each as PACKAGE:CHANNEL.
        pub operators_packages_and_channels: Vec<String>,
        /// Basic regular expressions, for a release's images.
        pub exclude_precache_patterns: Vec<String>,
        /// In whole GiB.
        pub space_required: String,
        /// Further images.
        pub additional_images: Vec<String>,
    }

    pub struct PrecachingStatus {
        /// What is pulled. It is empty until it is valid, and then stays as it is.
        pub spec: Option<PrecacheSpec>,
        /// Each cluster's state.
        pub status: Labels,
        /// Deprecated.
        pub clusters: Vec<String>,
    }

    pub struct BackupStatus {
        /// When it began.
        pub started_at: Option<Time>,
        /// Each cluster's state.
        pub status: Labels,
        /// Deprecated.
        pub clusters: Vec<String>,
    }

    pub struct PreCaching {
        /// A PreCachingConfig in the Rollout's namespace.
        pub config: String,
        /// How many clusters pull at once: a count or a percentage. Default 20.
        pub max_concurrency: Option<Amount>,
        /// For each cluster. Default 4h.
        pub timeout: Option<Span>,
    }

    /// A Rollout's record of one errand on one cluster.
    pub struct ErrandWork {
        /// When it was ordered.
        pub since: Time,
        /// Whether it has succeeded.
        pub is_done: bool,
        /// Until then, the release images of the cluster's path.
        pub releases: Vec<String>,
    }

    pub struct Errand {
        /// Names it in reports. The agent does each once.
        pub id: String,
        /// The rollout that it is for, as `<namespace>/<name>`.
        pub rollout: String,
        /// How long it may take.
        pub seconds: i64,
        /// Present for pre-caching.
        pub precache: Option<PrecacheOrder>,
        /// Present for a backup.
        pub backup: Option<BackupOrder>,
    }

    pub struct PrecacheOrder {
        /// What to pull.
        pub spec: PrecacheSpec,
        /// Release images besides its own.
        pub releases: Vec<String>,
    }

    pub struct BackupOrder {
        /// The policies whose objects it holds, as `<namespace>.<name>`.
        pub policies: Vec<String>,
        /// Further objects. The name - stands for all of a kind.
        pub objects: Vec<ObjectId>,
    }

    pub struct ErrandReport {
        /// The order.
        pub id: String,
        /// Active by default.
        pub state: ErrandState,
        /// Its progress, its result, or why it failed.
        pub message: String,
    }
}

impl PrecacheSpec {
    /// Reads a `spaceRequired` as TALM does, and rounds it up to whole GiB.
    pub fn gibibytes(text: &str) -> Result<u64, String> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = unit.strip_prefix(' ').unwrap_or(unit).to_lowercase();
        let factor = ["k", "m", "g", "t", "p"].into_iter().zip(1..).find_map(|(letter, power)| {
            match unit.strip_prefix(letter)? {
                "ib" => Some(1024f64.powi(power)),
                "" | "b" => Some(1000f64.powi(power)),
                _ => None,
            }
        });
        let bytes = number.parse::<f64>().ok().zip(factor.or(["", "b"].contains(&&*unit).then_some(1.0)));
        let size = bytes.map(|(number, factor)| (number * factor / f64::from(1 << 30)).ceil()).filter(|it| *it < 1e9);
        size.map(|it| it as u64).ok_or_else(|| format!("{text:?} is no size; write it like 30 GiB or 40GB"))
    }
}

#[test]
fn a_space_is_rounded_up_to_whole_gibibytes() {
    let read = ["1", "0", "30 GiB", "40GB", "1.5 TiB", "1073741825"].map(|it| PrecacheSpec::gibibytes(it).unwrap());
    assert_eq!(read, [1, 0, 30, 38, 1536, 2]);
    assert!(["", "30Gi", "-1", "many", "1.2.3GB"].iter().all(|it| PrecacheSpec::gibibytes(it).is_err()));
}

impl ErrandReport {
    /// In the message of a pre-cache that succeeded, before the packages that it left out.
    pub const UNMET: &str = "no listed catalog has";
}
