//! Removes what has lost its owner or its namespace, and old events.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use waveguide_api::Time;
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::{Event, Namespace};

use crate::form::Form;
use crate::memory::{State, Stored};
use crate::writer::Write;
use crate::{Store, rules};

const EVENT_SECONDS: i64 = 3600;

/// The oldest go early when there are more.
const MAX_EVENTS: usize = 50_000;

type Objects = Vec<(&'static Kind, Arc<Stored>)>;

/// A copy of the list, so that no write waits for the search.
fn everything(state: &State) -> Objects {
    KINDS
        .iter()
        .flat_map(|kind| state.shelves[kind.kind].objects.values().map(move |one| (kind, one.clone())))
        .collect()
}

fn garbage(objects: &Objects, now: Time) -> Objects {
    let all = || objects.iter().map(|(kind, stored)| (*kind, stored));
    let uids: HashSet<&String> = all().map(|(_, stored)| &stored.uid).collect();
    let occupied: HashSet<&String> = all().map(|(_, stored)| &stored.key.namespace).collect();
    let homes = all().filter(|(kind, stored)| kind.is::<Namespace>() && !stored.deleting);
    let homes: HashSet<&String> = homes.map(|(_, stored)| &stored.key.name).collect();
    let mut events = Vec::from_iter(all().filter(|(kind, _)| kind.is::<Event>()).map(|(_, stored)| stored.revision));
    events.sort_unstable();
    let first_kept = events.get(events.len().saturating_sub(MAX_EVENTS)).copied().unwrap_or(0);
    let is_garbage = |(kind, stored): &(&Kind, &Arc<Stored>)| {
        if stored.deleting {
            return kind.is::<Namespace>() && !occupied.contains(&stored.key.name);
        }
        kind.is_namespaced() && !homes.contains(&stored.key.namespace)
            || !stored.owners.is_empty() && !stored.owners.iter().any(|owner| uids.contains(owner))
            || kind.is::<Event>() && (now.since(stored.created) > EVENT_SECONDS || stored.revision < first_kept)
    };
    all().filter(is_garbage).map(|(kind, stored)| (kind, stored.clone())).collect()
}

impl Store {
    pub(crate) async fn collect_garbage(self) {
        let sweep = async {
            loop {
                let objects = everything(&self.memory.state.read());
                let found = tokio::task::spawn_blocking(move || garbage(&objects, Time::now())).await;
                futures::stream::iter(found.unwrap_or_default())
                    .for_each_concurrent(256, |(kind, stored)| self.discard(kind, stored))
                    .await;
                // A burst of deletions shares one sweep.
                tokio::time::sleep(Duration::from_millis(100)).await;
                _ = tokio::time::timeout(Duration::from_secs(60), self.memory.untidy.notified()).await;
            }
        };
        self.closing.run_until_cancelled::<_>(sweep).await;
    }

    async fn discard(&self, kind: &'static Kind, stored: Arc<Stored>) {
        let object = rules::mark_deleted(kind, stored.value(), Time::now());
        let remove = rules::is_released(&object) && (stored.deleting || !kind.is::<Namespace>());
        let write =
            Write { kind, key: stored.key.clone(), based_on: Some(stored.revision), object, form: Form::Whole, remove };
        if (remove || !stored.deleting) && matches!(self.writer.write(write).await, Ok(None)) {
            self.memory.untidy.notify_one();
        }
    }
}
