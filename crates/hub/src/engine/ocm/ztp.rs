//! Creates the upgrade of each cluster that is available and not `ztp-done`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::cgu::first_contact::Contact;
use waveguide_planner::cgu::{self, first_contact};

use super::{AT_ONCE, Ocm, mirror};
use crate::engine::{Engine, in_parallel};

/// An upgrade's list of policies is final, and copies arrive one by one. It waits until none has for this long.
const SETTLING: Duration = Duration::from_secs(1);
/// Each takes a dozen writes to start, for which no timeout should have to wait.
const PER_ROUND: usize = 128;

/// By cluster, since when its first contact could have begun, and what was last logged against that.
#[derive(Default)]
pub struct Arrivals(BTreeMap<String, (Instant, String)>);

impl Arrivals {
    pub fn note_copy(&mut self, cluster: &str) {
        self.0.get_mut(cluster).into_iter().for_each(|(since, _)| *since = Instant::now());
    }
}

impl Engine<Ocm> {
    /// The upgrades to create now.
    pub(super) fn contacts(&mut self) -> Vec<ClusterGroupUpgrade> {
        let (mut earlier, mut due, mut wake) = (std::mem::take(&mut self.back.arrivals.0), Vec::new(), None);
        let (world, mut arrivals, now) = (self.world(), BTreeMap::new(), Instant::now());
        let running = first_contact::running(&world);
        let is_unmet = |it: &&std::sync::Arc<ManagedCluster>| {
            it.available() == Some(true) && !it.label_map().contains_key(ZTP_DONE)
        };
        for cluster in world.clusters.values().filter(is_unmet) {
            let contact = first_contact::consider_on_ocm(cluster, &world, mirror(&self.view), running + due.len());
            let (since, mut said) = earlier.remove(cluster.name()).unwrap_or((now, String::new()));
            match contact {
                Contact::Nothing | Contact::Replaces => continue,
                Contact::Waits(wait) if wait.message == said => {}
                Contact::Waits(wait) => {
                    tracing::warn!(cluster = cluster.name(), "its first contact waits: {}", wait.message);
                    said = wait.message;
                }
                Contact::Begins(_) if now < since + SETTLING => wake = Some(SETTLING / 4),
                Contact::Begins(upgrade) => due.push(*upgrade),
            }
            arrivals.insert(cluster.name().to_owned(), (since, said));
        }
        self.back.arrivals.0 = arrivals;
        wake.into_iter().for_each(|delay| self.wake_in(delay));
        due
    }

    /// Says whether it wrote anything.
    pub(super) async fn meet_sites(&mut self) -> bool {
        let (key, namespaces) = (Key::global(ZTP_NAMESPACE), self.back.tables.namespaces.clone());
        let what = format!("create the Namespace {key}");
        if namespaces.get(&key).is_none()
            && !self.back.pauses.is_paused(&what)
            && let Err(error) = namespaces.save(&Namespace::at(&key)).await
        {
            self.note_failure(what, &error);
        }
        let title = |upgrade: &ClusterGroupUpgrade| format!("create the ClusterGroupUpgrade {}", upgrade.key());
        let mut due = self.contacts();
        due.retain(|upgrade| !self.back.pauses.is_paused(&title(upgrade)) && self.back.tables.copies.is_whole());
        if due.len() > PER_ROUND {
            self.wake_in(Duration::ZERO);
        }
        let upgrades = &self.shared.tables.upgrades;
        due.truncate(PER_ROUND);
        for (upgrade, result) in due.iter().zip(in_parallel(&due, AT_ONCE, |upgrade| upgrades.save(upgrade)).await) {
            match result {
                Ok(saved) => self.events.emit(&*saved, cgu::created(&saved), &self.view.clusters),
                Err(error) => self.note_failure(title(upgrade), &error),
            }
        }
        !due.is_empty()
    }
}
