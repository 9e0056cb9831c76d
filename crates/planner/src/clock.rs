//! The time that does not count against a rollout's timeouts.

use serde::{Deserialize, Serialize};
use waveguide_api::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Clock {
    /// The start of the pause that is going on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_since: Option<Time>,
    /// The length of all finished pauses.
    pub paused_seconds: u32,
    /// The batch of the last finished pause, and that batch's part of `paused_seconds`.
    batch: usize,
    batch_seconds: u32,
}

impl Clock {
    pub fn set_paused(&mut self, paused: bool, batch: usize, now: Time) {
        if paused {
            self.paused_since.get_or_insert(now);
        } else if let Some(since) = self.paused_since.take() {
            let seconds = u32::try_from(now.since(since)).unwrap_or(0);
            self.paused_seconds = self.paused_seconds.saturating_add(seconds);
            (self.batch, self.batch_seconds) = (batch, self.paused_in(batch).saturating_add(seconds));
        }
    }

    pub fn paused_in(&self, batch: usize) -> u32 {
        if self.batch == batch { self.batch_seconds } else { 0 }
    }

    /// The instant to hold deadlines against.
    pub fn reading(&self, now: Time) -> Time {
        self.paused_since.unwrap_or(now)
    }
}
