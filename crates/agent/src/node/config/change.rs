//! What a node remembers of its config, and how each event changes that. Nothing here does I/O.

use serde::{Deserialize, Serialize};
use waveguide_api::resources::*;
use waveguide_api::{Time, clip};
use waveguide_nodeconfig::tree::{self, Tree};

use crate::state::Kept;

const MAX_REJECTIONS: usize = 10;
/// The hash of a file that is no JSON object.
const UNREADABLE: &str = "unreadable";

/// A config file's content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    /// `None` if there is no file.
    pub text: Option<String>,
    pub hash: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// It waits for the instant.
    Staged,
    #[default]
    Applying,
    OnTrial,
    Reverting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    /// Tells its actions from those of other changes.
    pub id: String,
    /// Empty for a node's first config.
    pub turn: String,
    pub is_rollback: bool,
    pub old: Content,
    pub new: Content,
    pub keys: Vec<String>,
    /// Of the first keys' values. For a rollback, of those that it undoes.
    pub marks: Vec<u16>,
    /// Those that have a command, in order, and the others.
    pub actions: Vec<String>,
    pub skipped: Vec<String>,
    pub phase: Phase,
    /// In this direction: whether the file is written, how many actions are through, and how often it has booted since.
    pub is_written: bool,
    pub done: usize,
    pub boots: u32,
    pub boot: String,
    /// The uptime at which the trial began, or the reboot was asked for.
    pub since: Option<u64>,
    /// Why it goes back.
    pub because: String,
    pub is_unheard: bool,
    /// It was called off, which says nothing against the config.
    pub is_withdrawn: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    /// The token under which `turn` was granted.
    pub token_id: String,
    /// The latest turn of a grant that it began, and how that ended.
    pub turn: String,
    pub outcome: Option<CommitState>,
    pub failure: String,
    /// What a rollback could not undo.
    pub left: Vec<String>,
    pub change: Option<Change>,
    /// The latest change that was kept.
    pub kept: Option<Change>,
    pub rejected: Vec<ConfigRejection>,
    pub forgiven: Time,
}

impl Kept for Memory {
    const FILE: &str = "config-state.json";
}

/// It may have comments, as a first PoP's is written by hand. The error quotes nothing of the file.
pub fn parse(text: &str) -> Result<Tree, String> {
    serde_json::from_reader(json_comments::StripComments::new(text.trim_start_matches('\u{feff}').as_bytes()))
        .map_err(|error| format!("its config file is no JSON object: see line {}", error.line()))
}

impl Content {
    pub fn of(text: Option<String>) -> Self {
        let mut content = Self { text, hash: String::new() };
        if content.text.is_some() {
            content.hash = content.parse().map_or(UNREADABLE.into(), |config| tree::hash(&config));
        }
        content
    }

    /// As it is written to the file.
    pub fn from_hub(config: &Tree) -> Self {
        Self { text: serde_json::to_string_pretty(config).ok().map(|text| text + "\n"), hash: tree::hash(config) }
    }

    pub fn parse(&self) -> Result<Tree, String> {
        parse(self.text.as_deref().unwrap_or("{}"))
    }

    pub fn fault(&self) -> Option<String> {
        (self.hash == UNREADABLE).then(|| self.parse().err())?
    }
}

impl Change {
    fn reported_keys(&self) -> Vec<String> {
        self.keys.iter().take(MAX_REPORTED_KEYS).map(|key| clip(key, 400).into()).collect()
    }

    /// Without the table and the actions.
    pub fn drift(&self) -> ConfigDrift {
        let (from, marks, count) = (self.new.hash.clone(), self.marks.clone(), self.keys.len());
        ConfigDrift { from, keys: self.reported_keys(), marks, count, ..ConfigDrift::default() }
    }

    /// Only the actions that may have taken effect are run again.
    pub fn turn_back(&mut self, because: &str) {
        if self.boots == 0 && self.phase == Phase::Applying {
            self.actions.truncate(self.done);
        }
        (self.phase, self.because) = (Phase::Reverting, clip(because, 300).into());
        (self.is_written, self.done, self.boots, self.since) = (false, 0, 0, None);
    }

    pub fn withdraw(&mut self, because: &str) {
        self.turn_back(because);
        self.is_withdrawn = true;
    }
}

impl Memory {
    pub fn forgive(&mut self, until: Time) {
        self.rejected.retain(|it| it.at > until);
        self.forgiven = self.forgiven.max(until);
    }

    pub fn begin_turn(&mut self, turn: String) {
        (self.turn, self.outcome, self.failure, self.left) = (turn, None, String::new(), Vec::new());
    }

    fn reject(&mut self, hash: &str, change: &Change, because: &str, now: Time) {
        self.rejected.retain(|it| it.hash != hash);
        // In a first config every key is new, and doubting them all would keep back every other node that joins.
        let (keys, marks) =
            if change.turn.is_empty() { Default::default() } else { (change.reported_keys(), change.marks.clone()) };
        self.rejected.push(ConfigRejection {
            hash: hash.into(),
            keys,
            marks,
            because: because.into(),
            is_unheard: change.is_unheard,
            // A node's clock may lag, and what was forgiven before must not cover this.
            at: now.max(self.forgiven.plus(1)),
        });
        self.rejected.drain(..self.rejected.len().saturating_sub(MAX_REJECTIONS));
    }

    fn end(&mut self, change: &Change, outcome: CommitState, failure: String) {
        if change.turn == self.turn {
            (self.outcome, self.failure) = (Some(outcome), failure);
        }
    }

    /// Nothing has been changed. A first config has no rollout to halt, and would be tried again at once.
    pub fn fail(&mut self, why: String, now: Time) {
        if let Some(change) = self.change.take() {
            if change.turn.is_empty() {
                self.reject(&change.new.hash, &change, &why, now);
            }
            self.end(&change, CommitState::Failed, why);
        }
    }

    pub fn keep(&mut self, now: Time) {
        let Some(change) = self.change.take() else { return };
        self.rejected.retain(|it| it.hash != change.new.hash);
        if change.is_rollback {
            self.reject(&change.old.hash, &change, "it was rolled back", now);
        } else {
            let is_proven =
                |(key, mark): &(String, u16)| change.keys.iter().zip(&change.marks).any(|own| own == (key, mark));
            for ConfigRejection { keys, marks, .. } in &mut self.rejected {
                (*keys, *marks) = keys.drain(..).zip(marks.drain(..)).filter(|it| !is_proven(it)).unzip();
            }
        }
        self.end(&change, CommitState::Confirmed, String::new());
        self.kept = Some(change);
    }

    pub fn reverted(&mut self, now: Time) {
        let Some(change) = self.change.take() else { return };
        if !change.is_withdrawn && !change.is_rollback {
            self.reject(&change.new.hash, &change, &change.because, now);
        }
        self.end(&change, CommitState::Reverted, format!("reverted, because {}", change.because));
    }
}

#[test]
fn version_1_opens_whole() {
    let text = r#"{"tokenId":"t","turn":"1-2/1","change":{"id":"c","turn":"1-2/1","old":{"text":"{}","hash":"a"},"new":{"text":"{\"k\":1}","hash":"b"},"actions":["REBOOT"],"phase":"OnTrial","isWritten":true,"done":1,"boots":1},"rejected":[{"hash":"x","because":"y"}]}"#;
    let memory: Memory = serde_json::from_str(text).unwrap();
    let change = memory.change.unwrap();
    assert_eq!(
        (change.phase, change.old.text.as_deref(), change.boots, memory.rejected.len()),
        (Phase::OnTrial, Some("{}"), 1, 1)
    );
}
