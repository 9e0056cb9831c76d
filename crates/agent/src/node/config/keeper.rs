//! Takes a config through its change. Each step is stored before it is taken, so the agent may die at any of them.

mod advance;
mod report;

use std::time::{Duration, Instant};

use anyhow::Result;
use waveguide_api::resources::*;
use waveguide_nodeconfig::actions::{self, DEFAULT, Table};
use waveguide_nodeconfig::tree::{self, Tree};
use waveguide_nodeconfig::{key, network};

use super::change::{Change, Content, Memory, Phase};
use super::{Doubt, Host};
use crate::clock::HubClock;
use crate::grant::{Inbox, turn};
use crate::state::Folder;

#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub trial: Duration,
    pub settle: Duration,
    pub reboot: Duration,
    /// Lets the report that a turn has begun go out first: those on the node's way to the hub wait for it.
    pub last_word: Duration,
}

pub struct Keeper<'a, H> {
    pub host: H,
    patience: Patience,
    folder: &'a Folder,
    clock: &'a HubClock,
    memory: Memory,
    /// As it is on the disk.
    stored: Memory,
    file: Content,
    /// Why that could not be read, or written back.
    error: String,
    /// With the hash of the file that it is about.
    drift: Option<(String, ConfigDrift)>,
    /// The latest look at a trial, and when the next is due.
    examined: Option<(Result<(), Doubt>, Instant)>,
    began: Instant,
}

impl<'a, H: Host> Keeper<'a, H> {
    pub fn open(host: H, patience: Patience, folder: &'a Folder, clock: &'a HubClock, token_id: &str) -> Result<Self> {
        let stored: Memory = folder.load()?;
        let mut memory = stored.clone();
        if memory.token_id != token_id {
            memory.begin_turn(String::new());
            memory.token_id = token_id.into();
            memory.change.iter_mut().for_each(|change| change.turn = "of another hub".into());
        }
        let (file, error) = Default::default();
        Ok(Self {
            host,
            patience,
            folder,
            clock,
            memory,
            stored,
            file,
            error,
            drift: None,
            examined: None,
            began: Instant::now(),
        })
    }

    pub fn is_changing(&self) -> bool {
        self.memory.change.is_some()
    }

    /// Differs after a step that got further.
    pub fn progress(&self) -> Option<(Phase, bool, usize, Option<u64>)> {
        self.memory.change.as_ref().map(|it| (it.phase, it.is_written, it.done, it.since))
    }

    async fn save(&mut self) -> Result<()> {
        if self.memory != self.stored {
            self.folder.save(&self.memory).await?;
            self.stored.clone_from(&self.memory);
        }
        Ok(())
    }

    /// A change that is under way goes on in any case. A new one begins only if `may_begin`.
    pub async fn step(&mut self, inbox: &Inbox, may_begin: bool, is_held: bool) {
        self.look();
        inbox.orders.node.iter().flat_map(|orders| orders.forgives).for_each(|until| self.memory.forgive(until));
        if self.is_changing() {
            self.advance(inbox).await;
        } else if may_begin {
            self.begin(inbox, is_held);
            if let Err(error) = self.save().await
                && self.memory.change.as_ref().is_some_and(|change| change.phase != Phase::Reverting)
            {
                self.memory.fail(format!("its state cannot be stored: {error:#}"), self.clock.now());
            }
        }
        _ = self.save().await;
        if !self.is_changing() {
            self.look();
        }
        self.judge(inbox);
    }

    fn look(&mut self) {
        self.error = match self.host.read() {
            Ok(text) if text == self.file.text => String::new(),
            Ok(text) => {
                self.file = Content::of(text);
                String::new()
            }
            Err(error) => {
                self.file = Content::of(Some(String::new()));
                format!("its config file cannot be read: {error}")
            }
        };
    }

    /// The hub is told of a new config only once that is confirmed.
    fn confirmed(&self) -> &Content {
        self.memory.change.as_ref().map_or(&self.file, |change| &change.old)
    }

    fn judge(&mut self, inbox: &Inbox) {
        let wanted = inbox.wanted_config().filter(|wanted| wanted.hash != self.file.hash && !self.is_changing());
        let Some(wanted) = wanted else { return self.drift = None };
        let question = (&self.file.hash, &wanted.hash, &wanted.actions);
        if self.drift.as_ref().is_none_or(|(of, it)| (of, &it.from, &it.table) != question) {
            self.drift = self.change_to(&wanted.hash, inbox).map(|(change, actions)| {
                let (table, effect) = (wanted.actions.clone(), actions::effect(&actions));
                (self.file.hash.clone(), ConfigDrift { table, actions, effect, ..change.drift() })
            });
        }
    }

    /// With all the actions that it takes. `None` until the hub has sent the documents.
    fn change_to(&self, hash: &str, inbox: &Inbox) -> Option<(Change, Vec<String>)> {
        let (text, table) = inbox.documents.get(hash).zip(inbox.documents.get(&inbox.wanted_config()?.actions))?;
        let (config, table): (Tree, Table) = (serde_json::from_str(text).ok()?, serde_json::from_str(table).ok()?);
        let changed = tree::changes(&self.file.parse().unwrap_or_default(), &config);
        let mut all = table.actions(&changed, self.host.has_command(DEFAULT));
        if self.host.keeps_network() {
            all = network::own_actions(&changed, all, |action| self.host.has_command(action));
        }
        let (actions, skipped) = all.iter().cloned().partition(|action| self.host.has_command(action));
        let change = Change {
            old: self.file.clone(),
            new: Content::from_hub(&config),
            keys: changed.iter().map(|path| key::format(path)).collect(),
            marks: changed.iter().take(MAX_REPORTED_KEYS).map(|path| tree::mark(&config, path)).collect(),
            actions,
            skipped,
            ..Change::default()
        };
        Some((change, all))
    }

    fn start(&mut self, change: Change) {
        tracing::info!(keys = change.keys.len(), actions = change.actions.join(","), "changing the config");
        self.memory.change = Some(Change { id: format!("{:x}", fastrand::u64(..)), ..change });
        (self.began, self.examined) = (Instant::now(), None);
    }

    fn begin(&mut self, inbox: &Inbox, is_held: bool) {
        let Some((grant, order)) = inbox.orders.grant.as_ref().and_then(|it| Some((it, it.config.as_deref()?))) else {
            let is_due =
                |it: &&WantedConfig| it.first && self.memory.rejected.iter().all(|rejected| rejected.hash != it.hash);
            let first = inbox.wanted_config().filter(is_due).filter(|_| self.file.text.is_none() && !is_held);
            return first
                .and_then(|it| self.change_to(&it.hash, inbox))
                .into_iter()
                .for_each(|(change, _)| self.start(change));
        };
        if let Some(mut kept) = self.memory.kept.take_if(|kept| order.called_off && kept.turn == turn(grant)) {
            kept.withdraw("another node did not keep the change");
            (self.memory.outcome, self.memory.change) = (None, Some(kept));
            return;
        }
        let Some(turn) = inbox.beginning(&self.memory.turn, is_held, self.clock.now()) else { return };
        let kept = self.memory.kept.as_ref();
        let mut left = Vec::new();
        let change = match (grant.undo, self.file.hash == order.hash) {
            (false, true) => None,
            (false, false) => match self.change_to(&order.hash, inbox) {
                Some((change, all)) if !order.quiet || actions::effect(&all) == Effect::Live => Some(change),
                // The hub takes the grant back, and judges the node again.
                _ => return,
            },
            (true, true) if let Some(kept) = kept.filter(|kept| kept.new.hash == order.hash) => {
                let Change { keys, marks, actions, skipped, old, .. } = kept.clone();
                Some(Change {
                    is_rollback: true,
                    old: self.file.clone(),
                    new: old,
                    keys,
                    marks,
                    actions,
                    skipped,
                    ..Change::default()
                })
            }
            (true, has_it) => {
                let is_replaced = kept.is_some_and(|kept| kept.old.hash == order.hash && !kept.is_rollback);
                left.extend(has_it.then(|| "its config, as it has no copy of the one before".into()));
                left.extend((is_replaced && !has_it).then(|| "its config, as a later one has replaced that".into()));
                None
            }
        };
        self.memory.begin_turn(turn.clone());
        match change {
            Some(change) => self.start(Change {
                turn,
                phase: if order.together { Phase::Staged } else { Phase::Applying },
                ..change
            }),
            None => (self.memory.outcome, self.memory.left) = (Some(CommitState::Confirmed), left),
        }
        if !self.error.is_empty() {
            self.memory.fail(self.error.clone(), self.clock.now());
        }
    }

    /// The config to boot an image with. `Err` until the hub has sent it.
    pub fn carried(&self, inbox: &Inbox, version: &str) -> Result<Option<String>, ()> {
        let wanted = inbox.wanted_config().filter(|it| !it.next_hash.is_empty() && it.next_version == version);
        let Some(wanted) = wanted else { return Ok(None) };
        let config = inbox.documents.get(&wanted.next_hash).and_then(|text| serde_json::from_str(text).ok());
        config.map(|config| Content::from_hub(&config).text).ok_or(())
    }
}
