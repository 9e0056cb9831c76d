//! Watches a rig from outside, and hands what it saw to the simulator's checker.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::json;
use waveguide_api::Object;
use waveguide_sim::record;
use waveguide_sim::simulator::{Deed, Run, Testimony};

use super::rig::{TIMEOUT_SECONDS, name};
use crate::harness::*;

#[derive(Default)]
struct Notes {
    absences: Vec<(f64, BTreeSet<String>)>,
    /// The ConfigMaps that the store has acknowledged.
    acknowledged: Vec<String>,
}

pub struct Witness {
    records: Vec<PathBuf>,
    notes: Arc<Mutex<Notes>>,
    player: Player,
}

#[derive(Debug)]
#[allow(dead_code, reason = "the benchmark prints the rest")]
pub struct Verdict {
    pub broken: Vec<String>,
    pub rollouts: usize,
    pub writes: usize,
    pub interrupted: usize,
    pub most_at_once: usize,
    pub acknowledged: usize,
}

impl Witness {
    pub fn start(api: &Server, records: PathBuf, size: usize) -> Self {
        let (notes, session, mut number) = (Arc::<Mutex<Notes>>::default(), api.session(), 0);
        let shared = notes.clone();
        let player = Player::start(move || {
            number += 1;
            let (name, reports) = (format!("proof-{number}"), session.get(REPORTS));
            let away =
                reports["items"].as_array().map(|all| all.iter().filter(|it| it["connection"]["connected"] != true));
            let away = away.map(|all| all.map(|it| it["metadata"]["name"].as_str().unwrap().to_owned()).collect());
            shared.lock().unwrap().absences.extend(away.map(|names| (record::now(), names)));
            if session.send("POST", CONFIG_MAPS, &json!({"metadata": {"name": name}})).0 == 201 {
                shared.lock().unwrap().acknowledged.push(name);
            }
        });
        Self { records: (0..size).map(|index| records.join(format!("{}.jsonl", name(index)))).collect(), notes, player }
    }

    /// By target, how many writes have begun.
    pub fn begun(&self) -> Vec<usize> {
        let count = |path| {
            std::fs::read_to_string(path).unwrap_or_default().lines().filter(|it| !it.contains("\"holds\"")).count()
        };
        self.records.iter().map(count).collect()
    }

    pub fn is_away(&self, target: usize) -> bool {
        self.notes.lock().unwrap().absences.last().is_some_and(|(_, names)| names.contains(&name(target)))
    }

    fn deeds(&self) -> Vec<Deed> {
        let mut deeds = Vec::<Deed>::new();
        for (index, path) in self.records.iter().enumerate() {
            for entry in record::read(path).unwrap() {
                let change = format!("{}={}", entry.name, entry.object["data"]["key"].as_str().unwrap_or_default());
                match entry.holds {
                    Some(_) => deeds.last_mut().unwrap().ended = Some(entry.at),
                    None => deeds.push(Deed { target: name(index), change, began: entry.at, ended: None }),
                }
            }
        }
        deeds
    }

    pub fn conclude(self, api: &Server, runs: Vec<Run>) -> Verdict {
        fn all<T: Object>(api: &Server) -> Vec<T> {
            serde_json::from_value(api.get(&T::path("", ""))["items"].take()).unwrap()
        }
        let deeds = self.deeds();
        drop(self.player);
        let Notes { absences, acknowledged } = std::mem::take(&mut *self.notes.lock().unwrap());
        // Two steps, each of which gets another minute when the hub could not hear its target.
        let longest_grant = 2.0 * (TIMEOUT_SECONDS + 60) as f64;
        let seen = Testimony {
            clusters: all(api),
            topologies: all(api),
            budgets: all(api),
            runs,
            deeds,
            absences,
            longest_grant,
        };
        let kept =
            BTreeSet::from_iter(all::<waveguide_api::resources::ConfigMap>(api).iter().map(|it| it.name().to_owned()));
        let lost = acknowledged
            .iter()
            .filter(|name| !kept.contains(*name))
            .map(|name| format!("{name} was acknowledged, and is lost"));
        Verdict {
            broken: seen.judge().into_iter().chain(lost).collect(),
            rollouts: seen.runs.len(),
            writes: seen.deeds.len(),
            interrupted: seen.deeds.iter().filter(|it| it.ended.is_none()).count(),
            most_at_once: seen.deeds.iter().map(|it| seen.beside(it).count()).max().unwrap_or(0),
            acknowledged: acknowledged.len(),
        }
    }
}
