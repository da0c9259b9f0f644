//! What is costly to find out, and so is found out once for all CRDs, when one of them asks.

use std::{future::pending, rc::Rc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Shares one costly question among the workers that ask it at about the same time.
pub struct Lookup<T> {
    asked: Notify,
    latest: watch::Sender<Option<Rc<Answer<T>>>>,
}

/// The result of a lookup, with the time at which it began.
pub struct Answer<T> {
    /// It shows all that had happened by then.
    pub started: Timestamp,
    pub value: T,
}

/// One CRD's view of a lookup.
pub struct Answers<T>(watch::Receiver<Option<Rc<Answer<T>>>>);

impl<T> Default for Lookup<T> {
    fn default() -> Self {
        Self {
            asked: Notify::new(),
            latest: watch::Sender::new(None),
        }
    }
}

impl<T> Lookup<T> {
    /// An answer will come that was started after now.
    pub fn ask(&self) {
        self.asked.notify_one();
    }

    pub fn subscribe(&self) -> Answers<T> {
        Answers(self.latest.subscribe())
    }

    /// Answers until it is dropped. `find` also says how long its answer is good if nobody asks.
    pub async fn serve(&self, find: impl AsyncFn() -> (T, Duration)) {
        self.latest.send_replace(None);
        let mut good_for = Duration::MAX;
        loop {
            let _ = timeout(good_for, self.asked.notified()).await;
            let (started, clock) = (Timestamp::now(), Instant::now());
            let value;
            (value, good_for) = find().await;
            self.latest
                .send_replace(Some(Rc::new(Answer { started, value })));
            sleep(clock.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

impl<T> Answers<T> {
    pub fn latest(&self) -> Option<Rc<Answer<T>>> {
        self.0.borrow().clone()
    }

    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            pending().await
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn questions_during_a_lookup_share_the_next_and_none_runs_unasked() {
        let (lookup, runs) = (Lookup::default(), Cell::new(0));
        let find = async || {
            runs.set(runs.get() + 1);
            if runs.get() == 1 {
                (0..100).for_each(|_| lookup.ask());
            }
            ((), Duration::MAX)
        };
        lookup.ask();

        let _ = timeout(Duration::from_hours(1), lookup.serve(find)).await;

        assert_eq!(runs.get(), 2);
    }
}
