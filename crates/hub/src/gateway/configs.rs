//! Renders the configs that nodes' orders name, and files what nodes of unknown hardware say of themselves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Key, Object};
use waveguide_nodeconfig::{Layers, Subject, tree};

use crate::rest;
use crate::table::Tables;

const ASK_BOARD: Duration = Duration::from_secs(15);
const ASK_NODE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Configs {
    /// With the count of the table's changes that they include.
    layers: Mutex<(u64, Arc<Layers>)>,
    /// By node or board, when it may be asked again.
    asked: Mutex<HashMap<(bool, String), Instant>>,
}

fn render(layers: &Layers, subject: &Subject, wanted: &WantedConfig, hash: &str) -> Option<String> {
    let text = match hash {
        _ if hash == wanted.actions => layers.stack(subject).description.table_text.clone(),
        _ if hash == wanted.hash => layers.stack(subject).canonical().0,
        _ => layers.stack(&subject.running(&wanted.next_version)).canonical().0,
    };
    (tree::hash_of_text(&text) == hash).then_some(text)
}

impl Configs {
    /// `None` if this hub's layers do not give that hash: they, or the orders, have yet to catch up.
    pub fn document(
        &self,
        tables: &Tables,
        report: &TargetReport,
        wanted: &WantedConfig,
        hash: &str,
    ) -> Option<String> {
        let subject = Subject::of(&*tables.nodes.get(&report.key())?, report.observed.node.as_deref());
        let known = self.layers.lock().1.clone();
        render(&known, &subject, wanted, hash).or_else(|| {
            let (mut held, changes) = (self.layers.lock(), tables.configs.changes());
            if held.0 != changes {
                *held = (changes, Arc::new(held.1.renewed(tables.configs.all())));
            }
            let latest = held.1.clone();
            drop(held);
            (!Arc::ptr_eq(&known, &latest)).then(|| render(&latest, &subject, wanted, hash))?
        })
    }

    /// Whether to ask the node for its own files now.
    pub fn may_ask(&self, tables: &Tables, name: &str, node: &NodeReport) -> bool {
        let digest = node.config.as_ref().map_or("", |config| &config.own_bases);
        if digest.is_empty() || tables.configs.get(&Key::global(NodeConfig::learned_name(digest))).is_some() {
            return false;
        }
        let (mut asked, now) = (self.asked.lock(), Instant::now());
        asked.retain(|_, next| *next > now);
        let turns = [((true, name.to_owned()), now + ASK_NODE), ((false, node.board.clone()), now + ASK_BOARD)];
        let is_free = turns.iter().all(|(who, _)| !asked.contains_key(who));
        asked.extend(turns.into_iter().filter(|_| is_free));
        is_free
    }
}

/// They are filed under their own hash, so they serve only the nodes that report having the very same.
pub async fn file_bases(tables: &Tables, node: &str, files: Opaque) {
    let key = Key::global(NodeConfig::learned_name(&tree::hash(&files)));
    let spec = LayerSpec { layer: Some(Layer::Learned), config: files, ..LayerSpec::default() };
    let object = NodeConfig { spec, ..NodeConfig::at(&key) };
    let fault = match Problems::of(&object).first_error() {
        Some(problem) => Some(problem.to_string()),
        None => rest::unless(409, tables.configs.save(&object).await).err().map(|error| rest::describe(&error)),
    };
    match fault {
        Some(error) => tracing::warn!(node, error, "cannot file a node's own base config"),
        None => tracing::info!(node, "filed a node's own base config"),
    }
}
