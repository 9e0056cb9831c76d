//! Tells a Rollout's webhook of its turning points, in order and in the background.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::cgu::Notice;

use super::web::Web;
use super::{Backend, Engine};

const QUEUE: usize = 100;
/// Seconds before each try.
const PAUSES: [u64; 6] = [0, 1, 5, 15, 60, 120];

/// By Rollout, so that one dead server delays no other's news.
pub type Webhooks = BTreeMap<Key, mpsc::Sender<(String, Value)>>;

impl<B: Backend> Engine<B> {
    pub(super) fn call_webhook(&mut self, rollout: &Rollout, notice: &Notice) {
        let Some(webhook) = rollout.spec.webhook.as_ref().filter(|_| notice.cluster.is_none()) else { return };
        self.webhooks.retain(|key, _| self.view.estate.rollouts.contains_key(key));
        let queue = self.webhooks.entry(rollout.key()).or_insert_with(|| {
            let (queue, mut waiting) = mpsc::channel::<(String, Value)>(QUEUE);
            let (web, key) = (self.web.clone(), rollout.key());
            tokio::spawn(self.shared.stop.clone().run_until_cancelled_owned(async move {
                while let Some((url, body)) = waiting.recv().await {
                    deliver(&web, &key, &url, &body).await;
                }
            }));
            queue
        });
        let status = &rollout.status;
        let body = json!({
            "event": notice.reason, "text": notice.note, "time": Time::now(), "namespace": rollout.ns(),
            "name": rollout.name(), "uid": rollout.id(), "phase": status.phase, "stage": status.stage, "counts": status.counts,
        });
        _ = queue.try_send((webhook.url.clone(), body));
    }
}

async fn deliver(web: &Web, rollout: &Key, url: &str, body: &Value) {
    for pause in PAUSES {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        match async { web.post(Web::address(url)?, body).await }.await {
            Ok(()) => return,
            Err(error) => tracing::warn!(%rollout, error = format!("{error:#}"), "cannot call the webhook"),
        }
    }
}
