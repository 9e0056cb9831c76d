//! Removes what has lost its owner or its namespace, and old events.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::{Event, Namespace};
use waveguide_api::{Key, Time};

use crate::form::Form;
use crate::memory::{State, Stored};
use crate::writer::Write;
use crate::{Store, rules};

const EVENT_SECONDS: i64 = 3600;

fn garbage(state: &State, now: Time) -> Vec<(&'static Kind, Arc<Stored>)> {
    let all = || KINDS.iter().flat_map(|kind| state.shelves[kind.kind].objects.values().map(move |one| (kind, one)));
    let uids: HashSet<&String> = all().map(|(_, stored)| &stored.uid).collect();
    let occupied: HashSet<&String> = all().map(|(_, stored)| &stored.key.namespace).collect();
    let namespaces = &state.shelves[Kind::of::<Namespace>().kind].objects;
    let is_garbage = |(kind, stored): &(&Kind, &Arc<Stored>)| {
        if stored.deleting {
            return kind.is::<Namespace>() && !occupied.contains(&stored.key.name);
        }
        kind.is_namespaced() && namespaces.get(&Key::global(&stored.key.namespace)).is_none_or(|home| home.deleting)
            || !stored.owners.is_empty() && !stored.owners.iter().any(|owner| uids.contains(owner))
            || kind.is::<Event>() && now.since(stored.created) > EVENT_SECONDS
    };
    all().filter(is_garbage).map(|(kind, stored)| (kind, stored.clone())).collect()
}

impl Store {
    pub(crate) async fn collect_garbage(self) {
        let sweep = async {
            loop {
                let found = garbage(&self.memory.state.read(), Time::now());
                futures::stream::iter(found)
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
