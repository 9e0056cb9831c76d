//! A limit on bytes a second, which any number of transfers can share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How much lost time a transfer may make up for.
const SLACK: Duration = Duration::from_millis(100);

pub struct Throttle {
    rate: Option<u64>,
    /// When all that has passed will have been paid for.
    due: Mutex<Instant>,
}

impl Throttle {
    pub fn new(bytes_a_second: Option<u64>) -> Self {
        Self { rate: bytes_a_second.filter(|rate| *rate > 0), due: Mutex::new(Instant::now()) }
    }

    pub async fn pass(&self, bytes: usize) {
        let Some(rate) = self.rate else { return };
        let until = {
            let (mut due, now) = (self.due.lock(), Instant::now());
            *due =
                (*due).max(now.checked_sub(SLACK).unwrap_or(now)) + Duration::from_secs_f64(bytes as f64 / rate as f64);
            *due
        };
        tokio::time::sleep_until(until).await;
    }
}
