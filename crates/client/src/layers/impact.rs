//! Which nodes an edit changes, and what that makes them do.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::{Object, clip};
use waveguide_nodeconfig::network::{self, Reading};
use waveguide_nodeconfig::tree::{self, Tree};
use waveguide_nodeconfig::{Secrets, Stack, Subject, actions, check, key};

use super::Fleet;
use crate::Hub;
use crate::view;

const HAS_IT: &str = "it has this config already";

#[derive(Clone, PartialEq, Serialize)]
pub struct Change {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changed {
    pub name: String,
    managed: bool,
    /// Why the hub would not send it, if it is managed.
    #[serde(skip_serializing_if = "String::is_empty")]
    unreached: String,
    pub effect: Effect,
    pub actions: Vec<String>,
    /// How many keys of its file differ from the layers already. They are put right with the edit.
    drifted_keys: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

#[derive(Default, Serialize)]
pub struct Impact {
    nodes: Vec<Changed>,
    /// What the hub writes to the automatic layers after the edit, as sentences that each start with a space.
    #[serde(skip)]
    sequel: String,
}

/// A value that either side calls secret is hidden in both.
pub fn changes(old: &Tree, new: &Tree, secrets: &[Secrets]) -> Vec<Change> {
    let change = |path: key::Path| {
        let shown =
            |tree| Some(secrets.iter().fold(tree::get(tree, &path)?.clone(), |value, it| it.mask(&path, &value)));
        Change { from: shown(old), to: shown(new), key: key::format(&path) }
    };
    tree::changes(old, new).into_iter().map(change).collect()
}

pub fn shown(value: &Value) -> String {
    if value == waveguide_nodeconfig::HIDDEN { waveguide_nodeconfig::HIDDEN.into() } else { value.to_string() }
}

impl Change {
    /// Before and after.
    pub fn sides(&self) -> [String; 2] {
        [&self.from, &self.to]
            .map(|side| side.as_ref().map_or("(not set)".into(), |it| clip(&shown(it), 200).to_owned()))
    }
}

fn is_same(a: &Stack, b: &Stack) -> bool {
    a.sheets.len() == b.sheets.len() && a.sheets.iter().zip(&b.sheets).all(|(a, b)| std::ptr::eq(a.values, b.values))
}

fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl Changed {
    /// What the node does, and why it would not.
    pub fn consequence(&self) -> String {
        let effect = match self.effect {
            Effect::Reboot => "reboots",
            Effect::Restart => "restarts a service",
            Effect::Live => "restarts nothing",
        };
        let actions = if self.actions.is_empty() { String::new() } else { format!(" ({})", self.actions.join(", ")) };
        let limit = if self.managed { self.unreached.as_str() } else { "it is not managed" };
        format!("{effect}{actions}{}", if limit.is_empty() { String::new() } else { format!("; not sent, as {limit}") })
    }

    /// What goes with the edit.
    pub fn drift(&self) -> Option<String> {
        (self.drifted_keys > 0)
            .then(|| format!("with {} in which it differs already", count(self.drifted_keys, "key", "keys")))
    }
}

fn sequel(before: &Fleet, after: &Fleet) -> String {
    let seeds = |fleet: &Fleet| {
        let stated = fleet
            .layers
            .all()
            .iter()
            .filter_map(|it| tree::get(&it.spec.config, &waveguide_nodeconfig::network::SEED_PATH));
        BTreeSet::from_iter(stated.map(Value::to_string))
    };
    let prefixes = " The hub then gives each node of that network a prefix, unless its own fits.";
    let zones = match [before, after].map(|it| network::has_zones(&it.layers)) {
        [true, false] => " The hub then takes the PoPs' zones away, and each announces every node.",
        [false, true] => " The hub then gives each PoP a zone, and it announces only that.",
        _ => "",
    };
    [if seeds(after).is_subset(&seeds(before)) { "" } else { prefixes }, zones].concat()
}

impl Impact {
    pub async fn of(hub: &Hub, before: &Fleet, after: &Fleet, with_values: bool) -> Result<Self> {
        let earlier = BTreeMap::from_iter(before.nodes.iter().map(|it| (it.name(), it)));
        let is_touched = |node: &&ManagedNode| {
            let own = earlier.get(node.name()).copied().unwrap_or(node);
            let [old, new] =
                [(before, own), (after, node)].map(|(fleet, it)| fleet.layers.overrides(it.name(), it.label_map()));
            old.len() != new.len() || old.iter().zip(new).any(|(old, new)| !std::ptr::eq(*old, new))
        };
        let lower = |fleet: &Fleet| {
            let all = fleet.layers.all().iter().filter(|it| !(Layer::Automatic..=Layer::Node).contains(&it.layer()));
            Vec::from_iter(all.filter(|it| it.layer().is_for_nodes()).map(std::sync::Arc::as_ptr))
        };
        let is_shared = lower(before) != lower(after);
        let nodes =
            Vec::from_iter(after.nodes.iter().filter(|node| node.is_approved() && (is_shared || is_touched(node))));
        let reports =
            view::load::<TargetReport>(hub, Some(&Vec::from_iter(nodes.iter().map(|it| it.name().to_owned())))).await?;
        let findings = check::all(&after.layers, Some(&after.labels()));
        let errors = check::errors(&after.layers, &findings);
        let change = |node: &ManagedNode| {
            let report = reports.get(&node.key()).and_then(|it| it.observed.node.as_deref());
            let own = report.and_then(|it| it.config.as_ref());
            let was = before.layers.stack(&Subject::of(earlier.get(node.name()).copied().unwrap_or(node), report));
            let will = after.layers.stack(&Subject::of(node, report));
            let [old, new] = Some([&was, &will]).filter(|_| !is_same(&was, &will))?.map(Stack::render);
            let paths = Some(tree::changes(&old, &new)).filter(|paths| !paths.is_empty())?;
            let mut actions = will.description.table.actions(&paths, own.is_some_and(|it| it.has_default_action));
            let keeps_network = report.is_some_and(|it| it.network.is_some());
            if keeps_network {
                actions = network::own_actions(&paths, actions, |_| false);
            }
            let lacks =
                |it: &&ConfigDrift| own.is_some_and(|own| own.hash != tree::hash(&new)) && it.from == tree::hash(&old);
            let drift = own.and_then(|it| it.drift.as_ref()).filter(lacks);
            actions.extend(Vec::from_iter(
                drift.into_iter().flat_map(|it| &it.actions).filter(|it| !actions.contains(it)).cloned(),
            ));
            let unreached = match (report, own) {
                (None, _) => "it has not joined",
                (_, None) => "its agent keeps no config",
                _ if check::fault_in(&will, &errors).is_some() => "one of its layers is not valid",
                _ if keeps_network && Reading::of(&new).obstacles().next().is_some() => {
                    "its network cannot be set up so"
                }
                _ if will.unknown.is_some() => "its hardware is unknown",
                (_, Some(own)) if own.hash == tree::hash(&new) => HAS_IT,
                (_, Some(own)) if own.rejection_of(&tree::hash(&new)).is_some() => "it has rejected this config",
                _ => "",
            };
            Some(Changed {
                name: node.name().into(),
                managed: tree::is_managed(&new),
                unreached: unreached.into(),
                effect: actions::effect(&actions),
                drifted_keys: drift.map_or(0, |it| it.count),
                changes: if with_values { changes(&old, &new, &[was.secrets(), will.secrets()]) } else { Vec::new() },
                actions,
            })
        };
        Ok(Self { nodes: nodes.into_iter().filter_map(change).collect(), sequel: sequel(before, after) })
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The nodes with the same change, the most disruptive first.
    pub fn groups(&self) -> Vec<Vec<&Changed>> {
        let mut groups = BTreeMap::<String, Vec<&Changed>>::new();
        for node in &self.nodes {
            let same = (node.managed, &node.unreached, &node.actions, node.drifted_keys, &node.changes);
            groups.entry(serde_json::to_string(&same).unwrap_or_default()).or_default().push(node);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| (std::cmp::Reverse((group[0].managed, group[0].effect)), &group[0].name));
        groups
    }

    pub fn sentence(&self) -> String {
        if self.is_empty() {
            return format!(
                "No node's config changes{}.{}",
                if self.sequel.is_empty() { "" } else { " yet" },
                self.sequel
            );
        }
        let having = |holds: &dyn Fn(&Changed) -> bool| self.nodes.iter().filter(|it| holds(it)).count();
        let sent = |effect| having(&|it| it.managed && it.unreached.is_empty() && it.effect == effect);
        let parts = [
            (sent(Effect::Reboot), "reboots", "reboot"),
            (sent(Effect::Restart), "restarts a service", "restart a service"),
            (sent(Effect::Live), "restarts nothing", "restart nothing"),
            (having(&|it| !it.managed), "is not managed", "are not managed"),
            (having(&|it| it.managed && it.unreached == HAS_IT), "has it already", "have it already"),
            (
                having(&|it| it.managed && !["", HAS_IT].contains(&&*it.unreached)),
                "does not get it for now",
                "do not get it for now",
            ),
        ];
        let parts = Vec::from_iter(
            parts.into_iter().filter(|(number, ..)| *number > 0).map(|(number, one, many)| count(number, one, many)),
        );
        let nodes = count(self.nodes.len(), "node", "nodes");
        format!("The config of {nodes} changes: {}.{}", parts.join(", "), self.sequel)
    }
}
