//! The hub's time, as the agent can tell it. A site's own clock is often wrong, and grant times are the hub's.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use waveguide_api::Time;

/// Both clocks at one instant.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    hub: Time,
    local: Time,
}

/// It lags the hub by the network's delay, and never leads it while connected.
pub struct HubClock(Mutex<(Time, Instant)>);

impl HubClock {
    pub fn resume(last: Reading) -> Self {
        Self(Mutex::new((last.hub.plus(Time::now().since(last.local).max(0)), Instant::now())))
    }

    pub fn set(&self, hub: Time, millis: u32) {
        let now = Instant::now();
        *self.0.lock() = (hub, now.checked_sub(Duration::from_millis(millis.min(999).into())).unwrap_or(now));
    }

    pub fn until(&self, time: Time) -> Duration {
        let (hub, at) = *self.0.lock();
        Duration::from_secs(time.since(hub).max(0) as u64).saturating_sub(at.elapsed())
    }

    pub fn now(&self) -> Time {
        let (hub, at) = *self.0.lock();
        hub.plus(at.elapsed().as_secs() as i64)
    }

    pub fn reading(&self) -> Reading {
        Reading { hub: self.now(), local: Time::now() }
    }

    /// May end early; look at the clock afterwards.
    pub async fn sleep_until(&self, time: Option<Time>) {
        tokio::time::sleep(time.map_or(Duration::MAX, |time| self.until(time)).min(Duration::from_secs(3600))).await;
    }
}
