//! Writes Events in the background. They are best effort, and never hold up a rollout.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::StreamExt;
use http::Method;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::Objects;
use waveguide_planner::cgu::Notice;

use crate::{Shared, rest};

const QUEUE: usize = 20_000;
const REPEAT_AFTER: Duration = Duration::from_secs(59);

/// A namespace, and the Event as text, which takes a third of the memory.
type Queued = (String, Box<RawValue>);

pub struct Events {
    queue: mpsc::Sender<Queued>,
    /// By upgrade, when it last gave the notice that repeats.
    repeated: HashMap<String, Instant>,
    /// Microseconds. No two events share a time, so sorting by it gives their order.
    last: u128,
}

impl Events {
    pub fn start(shared: &Arc<Shared>, client: kube::Client, at_once: usize) -> Self {
        let (queue, mut waiting) = mpsc::channel::<Queued>(QUEUE);
        shared.tasks.spawn(futures::stream::poll_fn(move |context| waiting.poll_recv(context)).for_each_concurrent(
            at_once,
            move |(namespace, event)| {
                let client = client.clone();
                async move {
                    if let Err(error) = rest::text(&client, Method::POST, &Event::path(&namespace, ""), &event).await {
                        tracing::debug!(error = rest::describe(&error), "dropped an event");
                    }
                }
            },
        ));
        Self { queue, repeated: HashMap::new(), last: 0 }
    }

    pub fn emit<T: Object>(&mut self, rollout: &T, notice: Notice, clusters: &Objects<ManagedCluster>) {
        if notice.repeats() {
            if self.repeated.get(rollout.id()).is_some_and(|at| at.elapsed() < REPEAT_AFTER) {
                return;
            }
            if self.repeated.len() == self.repeated.capacity() {
                self.repeated.retain(|_, at| at.elapsed() < REPEAT_AFTER);
            }
            self.repeated.insert(rollout.id().into(), Instant::now());
        }
        self.last = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros().max(self.last + 1);
        let second = Time((self.last / 1_000_000) as i64).to_string();
        let related = notice.cluster.as_ref().and_then(|name| clusters.get(&Key::global(name)));
        let mut event = Event {
            event_time: format!("{}.{:06}Z", second.trim_end_matches('Z'), self.last % 1_000_000),
            r#type: if notice.is_warning() { "Warning" } else { "Normal" }.into(),
            reason: notice.reason.into(),
            action: notice.action.into(),
            note: notice.note,
            regarding: Reference::to(rollout),
            related: related.map(|cluster| Reference::to(&**cluster)).unwrap_or_default(),
            reporting_controller: T::KIND.into(),
            reporting_instance: "waveguide".into(),
            ..Event::default()
        };
        event.metadata.generate_name = Some(format!("{}-", rollout.name()));
        // Lists are sorted by name, so the name follows the time.
        let stem = waveguide_api::clip(rollout.name(), 200).trim_end_matches('.');
        event.metadata.name = Some(format!("{stem}-{:x}", self.last));
        event.metadata.namespace = Some(rollout.ns().into());
        event.metadata.annotations = Some(notice.annotations);
        if let Ok(text) = serde_json::value::to_raw_value(&event) {
            _ = self.queue.try_send((rollout.ns().into(), text));
        }
    }
}
