//! What the hub and a node's agent tell each other of its configuration. These hold hashes and keys, never a value.

use crate::Time;

/// A report names no more keys than this.
pub const MAX_REPORTED_KEYS: usize = 100;

words! {
    /// The most that a change does to a running node.
    #[derive(Default)]
    pub enum Effect {
        #[default]
        Live,
        Restart,
        Reboot,
    }

    /// Why a node does not get the config that it should have.
    pub enum Withheld {
        UnknownHardware,
        /// One of its layers is not valid.
        Invalid,
        /// It failed with this config.
        Rejected,
        /// Another node has not kept the same change, or has yet to take it.
        Suspect,
    }
}

shapes! {
    pub struct WantedConfig {
        /// Of the config that it should have.
        pub hash: String,
        /// Of the table that says which key takes which action.
        pub actions: String,
        /// Whether the hub may change it.
        pub managed: bool,
        /// It has joined without a config, and takes this one with no grant.
        pub first: bool,
        /// UnknownHardware, Invalid, Rejected or Suspect.
        pub withheld: Option<Withheld>,
        /// That, in words.
        pub message: String,
        /// The Rollout that has staged its edits, as NAMESPACE/NAME.
        pub staged_in: String,
        /// The version of the image that it prepares, if that takes another config.
        pub next_version: String,
        /// The hash of that config.
        pub next_hash: String,
    }

    /// The part of a grant that lets a node change its config.
    pub struct ConfigOrder {
        /// The config to take. For a rollback, the one to leave.
        pub hash: String,
        /// It passed no budget and no window, so it may restart nothing.
        pub quiet: bool,
        /// It is only stored until `at` is given.
        pub together: bool,
        /// When all apply it.
        pub at: Option<Time>,
        /// Added to the trial: the soak, and the time in which the node's way to the hub changes too.
        pub extra_seconds: i64,
        /// The hub has seen the trial go well.
        pub acknowledged: bool,
        /// Until then, what it waits for.
        pub awaits: String,
        /// Another node of the set has failed, so it goes back even if it has kept the config.
        pub called_off: bool,
    }

    pub struct ConfigReport {
        /// Of its file. Empty if it has none. It stays the old one until a change is confirmed.
        pub hash: String,
        /// Its firmware's version.
        pub firmware: String,
        /// The hash of the base, hardware config and metadata in its own image.
        pub own_bases: String,
        /// Whether it runs a command for keys that the metadata does not describe.
        pub has_default_action: bool,
        /// What taking the wanted config would do. While a change is under way, what that does.
        pub drift: Option<ConfigDrift>,
        /// What it is doing, while a change is under way.
        pub doing: String,
        /// It has stored its grant's config, and waits for the instant.
        pub staged: bool,
        /// Why its file cannot be read, or its last change did not begin.
        pub error: String,
        /// The actions of its last change for which its settings name no command.
        pub skipped: Vec<String>,
        /// The configs that it has left, the latest last.
        pub rejected: Vec<ConfigRejection>,
    }

    pub struct ConfigDrift {
        /// The wanted config's hash.
        pub from: String,
        /// The hash of the table of actions.
        pub table: String,
        /// The first 100 keys that differ.
        pub keys: Vec<String>,
        /// For each, 12 bits of a hash of its new value: enough to tell one change from another, and no more.
        pub marks: Vec<u16>,
        /// How many keys differ.
        pub count: usize,
        /// What they take.
        pub actions: Vec<String>,
        /// Live, Restart or Reboot.
        pub effect: Effect,
    }

    pub struct ConfigRejection {
        /// The config.
        pub hash: String,
        /// The first 100 keys that it changed, but for those whose change the node has kept since.
        pub keys: Vec<String>,
        /// As in the drift.
        pub marks: Vec<u16>,
        /// Why.
        pub because: String,
        /// It lost the hub, or was not acknowledged.
        pub is_unheard: bool,
        /// When.
        pub at: Time,
    }

    /// A node's part in a config step.
    pub struct ConfigWork {
        /// The config that it was admitted for.
        pub hash: String,
        /// It restarts nothing.
        pub quiet: bool,
        /// How many nodes change at one instant. 0 if it goes by itself.
        pub members: usize,
        /// That instant, once all have stored their configs.
        pub at: Option<Time>,
        /// The rollout's soak, which is part of the trial.
        pub soak_seconds: i64,
        /// Since when that has gone well.
        pub well_since: Option<Time>,
        /// The hub has nothing against its own trial.
        pub is_ready: bool,
        /// Every member has confirmed.
        pub is_kept: bool,
        /// Another member has failed.
        pub is_called_off: bool,
    }
}

impl ConfigReport {
    /// Its verdict on this very config and table.
    pub fn drift_from(&self, wanted: &WantedConfig) -> Option<&ConfigDrift> {
        self.drift.as_ref().filter(|it| it.from == wanted.hash && it.table == wanted.actions)
    }

    pub fn rejection_of(&self, hash: &str) -> Option<&ConfigRejection> {
        self.rejected.iter().find(|it| it.hash == hash)
    }
}

impl WantedConfig {
    /// The documents that a node with this report needs.
    pub fn documents(&self, report: &ConfigReport) -> impl Iterator<Item = &String> {
        let differs = report.hash != self.hash && self.withheld != Some(Withheld::UnknownHardware);
        let own = [&self.actions, &self.hash].into_iter().filter(move |_| differs);
        own.chain([&self.next_hash]).filter(|hash| !hash.is_empty())
    }
}
