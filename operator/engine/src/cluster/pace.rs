//! One request budget for all CRDs, which tightens while the server sheds load.

use std::{cell::Cell, num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

const FIRST_SPACING: Duration = Duration::from_millis(20);
const MAX_SPACING: Duration = Duration::from_secs(1);

/// Spaces requests out, and more widely while the server sheds load.
pub struct Pace {
    /// When the last request began. The mutex is a fair queue, so no CRD can starve another.
    last: Mutex<Instant>,
    budget: Option<DefaultDirectRateLimiter>,
    paused_until: Cell<Instant>,
    /// The least time between two requests. Without it, all that waited out a pause would be
    /// refused together again.
    spacing: Cell<Duration>,
}

impl Pace {
    /// 0 is no limit.
    pub fn new(qps: u32) -> Self {
        let quota = |qps: NonZeroU32| {
            Quota::per_second(qps).allow_burst(NonZeroU32::MIN.saturating_add(qps.get() / 10))
        };
        Self {
            last: Mutex::new(Instant::now()),
            budget: NonZeroU32::new(qps).map(|qps| RateLimiter::direct(quota(qps))),
            paused_until: Cell::new(Instant::now()),
            spacing: Cell::default(),
        }
    }

    pub async fn wait_for_turn(&self) {
        let mut last = self.last.lock().await;
        if let Some(budget) = &self.budget {
            budget.until_ready().await;
        }
        let earliest = || self.paused_until.get().max(*last + self.spacing.get());
        while earliest() > Instant::now() {
            sleep_until(earliest()).await;
        }
        *last = Instant::now();
    }

    /// Refusals during a pause are of requests that were sent before it, so they count as one.
    pub fn throttled(&self, retry_after: Duration) {
        if self.paused_until.get() <= Instant::now() {
            self.spacing
                .update(|spacing| (spacing * 2).clamp(FIRST_SPACING, MAX_SPACING));
        }
        self.paused_until
            .update(|until| until.max(Instant::now() + retry_after));
    }

    pub fn answered(&self) {
        self.spacing
            .update(|spacing| (spacing * 199 / 200).saturating_sub(Duration::from_micros(10)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn turn_takes(pace: &Pace) -> Duration {
        let asked = Instant::now();
        pace.wait_for_turn().await;
        asked.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_pauses_everything_and_spaces_requests_until_the_server_has_recovered() {
        let (pace, retry_after) = (Pace::new(0), Duration::from_secs(3));
        for spacing in [FIRST_SPACING, FIRST_SPACING * 2] {
            (0..5).for_each(|_| pace.throttled(retry_after));
            assert_eq!(
                [turn_takes(&pace).await, turn_takes(&pace).await],
                [retry_after, spacing]
            );
        }
        (0..1000).for_each(|_| pace.answered());
        assert_eq!(turn_takes(&pace).await, Duration::ZERO);
    }
}
