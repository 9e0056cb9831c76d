//! The pause between tries. It is random, so that a fleet that lost its hub does not come back in step.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);
/// A connection that lasted this long was no failure.
const STEADY: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn note_uptime(&mut self, uptime: Duration) {
        if uptime > STEADY {
            self.failures = 0;
        }
    }

    /// `chance` is from 0 to 1.
    fn next(&mut self, chance: f64) -> Duration {
        let most = LONGEST.min(FIRST * 2u32.pow(self.failures.min(10)));
        self.failures = self.failures.saturating_add(1);
        most.mul_f64(0.25 + 0.75 * chance)
    }

    pub async fn wait(&mut self, error: &anyhow::Error, is_urgent: bool) {
        if is_urgent {
            self.failures = self.failures.min(2);
        }
        let pause = self.next(fastrand::f64());
        tracing::warn!("no link to the hub: {error:#}; trying again in {pause:.1?}");
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_vary() {
        let mut backoff = Backoff::default();
        let longest = Vec::from_iter((0..8).map(|_| backoff.next(1.0).as_secs_f64()));
        assert_eq!(longest, [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
        assert_eq!(backoff.next(0.0), LONGEST / 4);
        backoff.note_uptime(Duration::from_secs(60));
        assert_eq!(backoff.next(1.0), FIRST);
    }
}
