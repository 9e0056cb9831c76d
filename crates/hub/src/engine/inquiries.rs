//! Answers `status` and `why` from the engine's own view.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use waveguide_api::Time;
use waveguide_planner::cgu::first_contact::Origins;
use waveguide_planner::inquiry::{Census, Prospect};

use super::{Agents, Backend, Engine};
use crate::Shared;

/// After that the client reads the objects itself.
const PATIENCE: Duration = Duration::from_secs(20);
/// The engine spends no more than this on them in one round, beyond the first.
const PER_ROUND: Duration = Duration::from_millis(20);

pub enum Question {
    Census,
    Prospect(String),
}

/// The questions that wait for the engine. It answers with JSON.
#[derive(Default)]
pub struct Inquiries(Mutex<std::collections::VecDeque<(Question, oneshot::Sender<Bytes>)>>);

/// The last census, and until when it stands in for the next. It looks at every target, so a client that asks without a
/// pause would otherwise take the engine's time.
pub(super) type LastCensus = Option<(Bytes, Instant)>;

/// The answer follows from all that the store had acknowledged before the question.
pub async fn ask(shared: &Arc<Shared>, question: Question) -> Option<Bytes> {
    let (reply, answer) = oneshot::channel();
    let ask = async {
        shared.tables.catch_up_with(shared.store.as_ref()?).await;
        shared.inquiries.0.lock().push_back((question, reply));
        shared.tables.bell.notify_one();
        Some(())
    };
    tokio::time::timeout(PATIENCE, async {
        ask.await?;
        answer.await.ok()
    })
    .await
    .ok()
    .flatten()
}

impl Engine<Agents> {
    /// Takes in what has changed, and answers the questions that were asked before that.
    pub(super) fn look_and_answer(&mut self) -> anyhow::Result<()> {
        let (waiting, shared) = (self.shared.inquiries.0.lock().len(), self.shared.clone());
        self.look()?;
        let began = Instant::now();
        for _ in 0..waiting {
            let Some((question, reply)) = shared.inquiries.0.lock().pop_front() else { break };
            if !reply.is_closed() {
                _ = reply.send(self.answer(&question));
            }
            if began.elapsed() > PER_ROUND {
                self.wake_in(Duration::ZERO);
                break;
            }
        }
        Ok(())
    }

    fn answer(&mut self, question: &Question) -> Bytes {
        let (scene, began, now) = (self.back.scene(&self.view, &self.ledger), Instant::now(), Time::now());
        self.survey.update(&scene);
        match (question, &self.back.last_census) {
            (Question::Prospect(name), _) => json(&Prospect::of(name, &scene, &self.survey, now)),
            (Question::Census, Some((last, until))) if began < *until => last.clone(),
            (Question::Census, _) => {
                let (began, origins) =
                    (Instant::now(), Origins { sources: &self.view.sources, placements: &self.view.placements });
                let census = json(&Census::of(&scene, &self.survey, origins, now));
                let took = began.elapsed();
                self.back.last_census = (took > PER_ROUND).then(|| (census.clone(), Instant::now() + took * 4));
                census
            }
        }
    }
}

fn json(answer: &impl serde::Serialize) -> Bytes {
    serde_json::to_vec(answer).unwrap_or_default().into()
}
