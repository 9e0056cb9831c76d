//! Reviews Rollouts, and stores what the planner decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::rollout::{self, Review};

use super::{Backend, Engine, RETRY, written};

/// The least time between two statuses that differ only in their counts.
const RECOUNT: Duration = Duration::from_millis(200);

/// By Rollout, when its counts may next be worked out.
pub type Recounts = BTreeMap<Key, Instant>;

impl<B: Backend> Engine<B> {
    pub(super) async fn review_rollouts(&mut self) -> anyhow::Result<()> {
        let care = rollout::aftercare(&self.back.scene(&self.view, &self.ledger), &self.view.unwell, Time::now());
        let (mut outcomes, mut probes) = (care.outcomes, care.probes);
        self.recounts.retain(|key, _| self.view.estate.rollouts.contains_key(key));
        for key in Vec::from_iter(self.view.estate.rollouts.keys().cloned()) {
            let Some((mut stored, mut review)) = self.review(&key) else { continue };
            if stored.status.started_at.is_none() && review.status.started_at.is_some() {
                // Starting pins the steps. What was stored just before the Rollout must count, though its watch may
                // lag behind.
                let is_fresh = self.catch_up("a rollout's steps").await?;
                B::store_pins(self).await;
                let Some(again) = self.review(&key) else { continue };
                if !is_fresh
                    || !again.1.status.pinned.iter().all(|it| it.step.policy.is_empty() || B::has_pin(self, &it.policy))
                {
                    self.wake_in(RETRY);
                    continue;
                }
                (stored, review) = again;
                let synced = self.view.sources.values().filter(|source| !source.in_force().is_empty());
                review.status.commits = synced.map(|source| (source.name().into(), source.in_force().into())).collect();
            }
            review.wake.into_iter().for_each(|wake| self.wake_in(wake.from_now()));
            probes.append(&mut review.probes);
            self.fetch(std::mem::take(&mut review.wants));
            if self.store_review(&stored, &review).await && stored.status.started_at.is_some() {
                review.outcomes.into_iter().for_each(|(target, news)| outcomes.entry(target).or_default().extend(news));
            }
        }
        self.unassigned.extend(outcomes.keys().cloned());
        self.outcomes = outcomes;
        self.probe(probes);
        Ok(())
    }

    fn review(&mut self, key: &Key) -> Option<(Arc<Rollout>, Review)> {
        let stored = self.view.estate.rollouts.get(key).filter(|rollout| !rollout.is_deleting())?.clone();
        let (began, next) = (Instant::now(), self.recounts.get(key).copied());
        let thorough = next.is_none_or(|next| next <= began);
        let review = rollout::review(
            &stored,
            &self.back.scene(&self.view, &self.ledger),
            &mut self.survey,
            Time::now(),
            thorough,
        );
        match next.filter(|_| !thorough) {
            Some(next) if !stored.phase().has_ended() => self.wake_in(next - began),
            Some(_) => {}
            // The larger the fleet, the longer the pause.
            None => {
                _ = self.recounts.insert(key.clone(), Instant::now() + RECOUNT.max(began.elapsed() * 10).min(RETRY * 5))
            }
        }
        Some((stored, review))
    }

    /// Says whether the store now has the review's status.
    async fn store_review(&mut self, stored: &Rollout, review: &Review) -> bool {
        if review.status == stored.status {
            return true;
        }
        let result = self.shared.tables.rollouts.save_status(stored, &review.status).await;
        let Some(saved) = written(&self.shared, "a Rollout", result) else {
            self.wake_in(RETRY);
            return false;
        };
        waveguide_image::crash::point("hub-wrote");
        for notice in &review.notices {
            tracing::info!(rollout = %saved.key(), phase = %saved.phase(), "{}", notice.note);
            self.events.emit(&*saved, notice.clone(), &self.view.clusters);
            self.call_webhook(&saved, notice);
        }
        true
    }
}
