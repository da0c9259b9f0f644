//! Notices a CRD that changes so often that its migration never gets to the end.

use std::time::Duration;

use tokio::time::Instant;

/// An upgrade can change a CRD a few times in a row.
const TOLERATED: usize = 5;

/// The times that a migration has started over since a round last came to its end.
#[derive(Default)]
pub struct Restarts {
    count: usize,
    first: Option<Instant>,
}

impl Restarts {
    pub fn count(&mut self) {
        self.count += 1;
        self.first.get_or_insert_with(Instant::now);
    }

    pub fn are_too_many(&self, patience: Duration) -> bool {
        self.count > TOLERATED && self.first.is_some_and(|first| first.elapsed() > patience)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_takes_both_many_restarts_and_a_long_time() {
        let patience = Duration::from_secs(60);
        let (mut few, mut many) = (Restarts::default(), Restarts::default());
        (0..TOLERATED).for_each(|_| few.count());
        (0..=TOLERATED).for_each(|_| many.count());
        assert!(!many.are_too_many(patience));

        advance(patience * 2).await;

        assert!(many.are_too_many(patience) && !few.are_too_many(patience));
    }
}
