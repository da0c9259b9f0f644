//! How soon a watch may prompt a round or a new status. No I/O.

use std::time::Duration;

use tokio::time::Instant;

/// Lets a burst of writes end, and the watch catch up with a sweep.
const SOON: Duration = Duration::from_secs(1);
/// With a round after it, this is within the 10 s that a correction may take.
const PROMPT: Duration = Duration::from_secs(6);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A pause is this many times as long as the last round, so that a large kind is not listed all the
/// time.
const PAUSE_PER_ROUND: u32 = 4;

/// Keeps a busy kind from prompting one round or status after another.
pub struct Pacing {
    round_ended: Instant,
    round_took: Duration,
    /// Grows while one round follows another.
    least_pause: Duration,
    published: Instant,
}

impl Pacing {
    pub fn new() -> Self {
        Self {
            round_ended: Instant::now(),
            round_took: Duration::ZERO,
            least_pause: Duration::ZERO,
            published: Instant::now(),
        }
    }

    pub fn round_finished(&mut self, started: Instant) {
        self.least_pause = match started.saturating_duration_since(self.round_ended) {
            pause if pause > 2 * PROMPT => Duration::ZERO,
            _ => (self.least_pause + SOON / 2).min(PROMPT),
        };
        (self.round_ended, self.round_took) = (Instant::now(), started.elapsed());
        self.published = Instant::now();
    }

    pub fn next_round(&self, has_corrections: bool) -> Instant {
        let longest = if has_corrections {
            PROMPT
        } else {
            LONGEST_PAUSE
        };
        let pause = (self.round_took * PAUSE_PER_ROUND).clamp(self.least_pause, longest);
        (self.round_ended + pause).max(Instant::now() + SOON)
    }

    /// What only changes a number can wait.
    pub fn next_status(&self, is_news: bool) -> Instant {
        self.published + if is_news { SOON / 4 } else { PROMPT }
    }

    pub fn status_published(&mut self) {
        self.published = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_list_is_repeated_seldom_and_a_correction_is_tried_promptly_all_the_same() {
        let (mut pacing, started) = (Pacing::new(), Instant::now());
        advance(Duration::from_secs(10)).await;

        pacing.round_finished(started);

        let waits = [false, true].map(|is_urgent| pacing.next_round(is_urgent) - Instant::now());
        assert_eq!(waits, [Duration::from_secs(40), PROMPT]);
    }
}
