//! What a changed key makes a node do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use waveguide_api::resources::Effect;

use crate::key::Path;
use crate::metadata::Entry;

pub const REBOOT: &str = "REBOOT";
pub const RESTART_MINION: &str = "RESTART_MINION";
/// For a key that the metadata does not describe. It counts only on a node that has a command for it.
pub const DEFAULT: &str = "DEFAULT";
const NONE: &str = "NO_ACTION";

/// These change a running service in place. Any other is taken to restart something.
const LIVE: [&str; 16] = [
    "INJECT_KVSTORE_KEYS",
    "RELOAD_DNS_SERVERS",
    "RELOAD_NTP_CONFIG",
    "RELOAD_RSYSLOG_CONFIG",
    "RELOAD_SSHD",
    "RELOAD_SSHD_CA_KEYS",
    "RELOAD_TOPOLOGY_NAMES",
    "SET_AIRTIME_PARAMS",
    "SET_FW_PARAMS",
    "SET_FW_STATS_CONFIG",
    "SYMLINK_TIMEZONE",
    "SYNC_LINK_MONITOR",
    "UPDATE_FIREWALL",
    "UPDATE_GLOG_LEVEL",
    "UPDATE_LINK_METRICS",
    NONE,
];

/// The part of the metadata that a node needs. Agents in the field read this shape.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    #[serde(rename = "a", skip_serializing_if = "String::is_empty")]
    action: String,
    #[serde(rename = "f", skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<String, Table>,
    #[serde(rename = "v", skip_serializing_if = "Option::is_none")]
    values: Option<Box<Table>>,
}

impl Table {
    pub fn of(entry: &Entry) -> Self {
        Self {
            action: if entry.action == NONE { String::new() } else { entry.action.clone() },
            fields: entry.fields.iter().map(|(name, inner)| (name.clone(), Self::of(inner))).collect(),
            values: entry.values.as_deref().map(Self::of).map(Box::new),
        }
    }

    /// Those of each key and of all that encloses it, once each, in the order in which they run.
    pub fn actions(&self, changed: &[Path], has_default: bool) -> Vec<String> {
        let mut all = BTreeSet::new();
        for path in changed {
            let (mut table, mut own) = (Some(self), Vec::new());
            for name in path {
                table = table.and_then(|it| it.fields.get(name).or(it.values.as_deref()));
                own.extend(table.map(|it| it.action.as_str()).filter(|action| !action.is_empty()));
            }
            all.extend((table.is_none() && own.is_empty() && has_default).then_some(DEFAULT));
            all.extend(own);
        }
        let last = [REBOOT, RESTART_MINION].map(|action| all.take(action)).into_iter().flatten().next();
        all.into_iter().chain(last).map(String::from).collect()
    }
}

pub fn effect(actions: &[String]) -> Effect {
    let of = |action: &String| match action.as_str() {
        REBOOT => Effect::Reboot,
        action if LIVE.contains(&action) => Effect::Live,
        _ => Effect::Restart,
    };
    actions.iter().map(of).max().unwrap_or_default()
}
