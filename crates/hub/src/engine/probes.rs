//! Runs Rollouts' health checks against Prometheus, in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time, clip, query};
use waveguide_planner::ProbeKey;

use super::web::Web;
use super::{Backend, Engine};

const INTERVAL: Duration = Duration::from_secs(5);
/// For each Rollout, so that one server that hangs delays no other's checks.
const AT_ONCE: usize = 16;

type Answer = (ProbeKey, Time, Option<String>);

pub struct Prober {
    /// When each check is due; `None` while it runs.
    due: BTreeMap<ProbeKey, Option<Instant>>,
    turns: BTreeMap<Key, Arc<Semaphore>>,
    answers: (mpsc::UnboundedSender<Answer>, mpsc::UnboundedReceiver<Answer>),
}

impl Default for Prober {
    fn default() -> Self {
        Self { due: BTreeMap::new(), turns: BTreeMap::new(), answers: mpsc::unbounded_channel() }
    }
}

impl<B: Backend> Engine<B> {
    pub(super) fn take_answers(&mut self) {
        while let Ok((key, at, fault)) = self.prober.answers.1.try_recv() {
            if let Some(due) = self.prober.due.get_mut(&key) {
                *due = Some(Instant::now() + INTERVAL);
                self.view.estate.probes.entry(key).or_default().record(at, fault);
            }
        }
    }

    /// Forgets every other check's answer.
    pub(super) fn probe(&mut self, wanted: BTreeSet<ProbeKey>) {
        let (prober, estate) = (&mut self.prober, &mut self.view.estate);
        prober.due.retain(|key, _| wanted.contains(key));
        prober.turns.retain(|key, _| estate.rollouts.contains_key(key));
        estate.probes.retain(|key, _| wanted.contains(key));
        for key in wanted {
            let at = Key::global(&key.target);
            let labels =
                self.view.clusters.get(&at).map(|it| it.label_map()).or(estate.nodes.get(&at).map(|it| it.label_map()));
            let (Some(rollout), Some(labels)) = (estate.rollouts.get(&key.rollout), labels) else {
                continue;
            };
            if prober
                .due
                .entry(key.clone())
                .or_insert(Some(Instant::now()))
                .take_if(|due| *due <= Instant::now())
                .is_none()
            {
                continue;
            }
            let turns =
                prober.turns.entry(key.rollout.clone()).or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE))).clone();
            let (rollout, labels, web) = (rollout.clone(), labels.clone(), self.web.clone());
            let (answers, bell) = (prober.answers.0.clone(), self.shared.tables.bell.clone());
            tokio::spawn(self.shared.stop.clone().run_until_cancelled_owned(async move {
                let (_turn, at, mut fault) = (turns.acquire().await, Time::now(), None);
                for (index, HealthCheck { prometheus }) in rollout.spec.health_checks.iter().enumerate() {
                    if let Err(error) = check(&web, prometheus, &key.target, &labels).await {
                        fault = Some(format!("healthChecks[{index}] fails: {error:#}"));
                        break;
                    }
                }
                _ = answers.send((key, at, fault));
                bell.notify_one();
            }));
        }
        if let Some(next) = self.prober.due.values().flatten().min() {
            self.wake_in(next.saturating_duration_since(Instant::now()));
        }
    }
}

async fn check(web: &Web, check: &PrometheusCheck, target: &str, labels: &Labels) -> Result<()> {
    let query = query::render(&check.query, target, labels).map_err(|why| anyhow!(why))?;
    let mut url = Web::address(&check.url)?;
    url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
    url.query_pairs_mut().append_pair("query", &query);
    let (status, body) = web.get(url).await.context("cannot ask Prometheus")?;
    let answer = serde_json::from_slice(&body)
        .ok()
        .with_context(|| format!("the server answers {status}, and not as Prometheus does"))?;
    judge(&answer, query::is_filter(&query)).with_context(|| clip(&query, 150).to_owned())
}

/// Healthy is at least one sample, and none that is NaN or, unless a comparison let it through, 0.
fn judge(answer: &Value, is_filter: bool) -> Result<()> {
    ensure!(
        answer["status"] == "success",
        "Prometheus says {:?}",
        clip(answer["error"].as_str().unwrap_or_default(), 150)
    );
    let result = &answer["data"]["result"];
    let samples = match answer["data"]["resultType"].as_str() {
        Some("vector") => Vec::from_iter(result.as_array().into_iter().flatten().map(|series| &series["value"][1])),
        Some("scalar") => vec![&result[1]],
        _ => bail!("it gives no instant vector or scalar"),
    };
    ensure!(!samples.is_empty(), "no data");
    for sample in samples {
        let value = sample.as_str().and_then(|text| text.parse::<f64>().ok()).unwrap_or(f64::NAN);
        ensure!(!value.is_nan() && (is_filter || value != 0.0), "it gives {value}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_data_and_errors_are_not_healthy() {
        let vector = |values: &[&str]| {
            let result = Vec::from_iter(values.iter().map(|value| json!({"value": [1, value]})));
            json!({"status": "success", "data": {"resultType": "vector", "result": result}})
        };
        assert!(judge(&vector(&["1", "0.5"]), false).is_ok() && judge(&vector(&["0"]), true).is_ok());
        for answer in [vector(&[]), vector(&["1", "0"]), vector(&["NaN"]), json!({"status": "error"}), json!([])] {
            assert!(judge(&answer, false).is_err(), "{answer}");
        }
    }
}
