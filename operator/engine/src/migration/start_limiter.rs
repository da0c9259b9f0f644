//! Staggers the starts of many CRDs' rounds, and lets no small CRD wait for a large one to finish.

use std::{future::pending, time::Duration};

use tokio::{sync::Semaphore, time::sleep};

/// Bounds the memory that a start with a thousand CRDs takes.
const STARTING_AT_ONCE: usize = 4;
/// Work that takes longer than this lets the next CRD start.
const STARTING_FOR: Duration = Duration::from_millis(500);

/// Lets only a few CRDs begin their work at the same moment.
pub struct StartLimiter(Semaphore);

impl Default for StartLimiter {
    fn default() -> Self {
        Self::new()
    }
}

impl StartLimiter {
    pub fn new() -> Self {
        Self(Semaphore::new(STARTING_AT_ONCE))
    }

    pub async fn run<T>(&self, work: impl AsyncFnOnce() -> T) -> T {
        let permit = self.0.acquire().await;
        let release = async move {
            sleep(STARTING_FOR).await;
            drop(permit);
            pending().await
        };
        tokio::select! {
            never = release => never,
            // Boxed, so that a CRD which waits or rests does not hold the memory of a round.
            done = Box::pin(work()) => done,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn long_work_delays_the_next_start_only_briefly() {
        let (limiter, started) = (StartLimiter::new(), Instant::now());
        let work = async || {
            let waited = started.elapsed();
            sleep(Duration::from_hours(1)).await;
            waited
        };
        let waits = join_all((0..=STARTING_AT_ONCE).map(|_| limiter.run(work))).await;
        assert_eq!(
            waits[STARTING_AT_ONCE - 1..],
            [Duration::ZERO, STARTING_FOR]
        );
    }
}
