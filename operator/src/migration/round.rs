//! One round for a pinned CRD. While its steps run, it reports progress and watches the pin.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use restow_crds::State;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Job, Progress, Snapshot,
    pinned::PinnedCrd,
    settle::Settling,
    trim::{TrimError, trim},
};
use crate::{
    cluster::{Cluster, Failure},
    plan::{Event, Mode, RoundScope},
    sweep::{SharedState, Sweep},
};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);
const PIN_CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long rewrites under way may take to finish once the sweep is told to stop.
const DRAIN: Duration = Duration::from_secs(4);

pub struct Round<'a> {
    /// Stopped by the caller, by a change of the CRD, or by the sweep itself.
    cluster: Cluster,
    callers_stop: &'a CancellationToken,
    job: &'a Job,
    pinned: &'a PinnedCrd,
    state: &'a SharedState,
    settled_at: Instant,
    /// Empty unless the round is waiting.
    waiting_for: RefCell<String>,
    crd_changed: Cell<bool>,
}

pub enum End {
    Finished(Box<Snapshot>),
    CrdChanged,
}

/// How far the steps got.
enum Reached {
    Sweep,
    Trim,
}

impl<'a> Round<'a> {
    pub fn new(
        cluster: &'a Cluster,
        job: &'a Job,
        pinned: &'a PinnedCrd,
        progress: &'a Progress,
    ) -> Self {
        Self {
            cluster: cluster.until(cluster.stop().child_token()),
            callers_stop: cluster.stop(),
            job,
            pinned,
            state: &progress.state,
            settled_at: progress.settled_at,
            waiting_for: RefCell::default(),
            crd_changed: Cell::new(false),
        }
    }

    pub async fn run(&self, scope: RoundScope, show_progress: &dyn Fn(Snapshot)) -> End {
        let reached = tokio::select! {
            biased;
            reached = self.steps(scope) => reached,
            () = self.watch_pin() => Err(Failure::Stopped),
            () = self.report(show_progress) => Err(Failure::Stopped),
        };
        if self.crd_changed.get() && !self.state.read().is_halted() {
            return End::CrdChanged;
        }
        let state = match reached {
            Ok(Reached::Trim) => {
                let trimmed = self.pinned.trimmed(self.job);
                self.state
                    .record(Event::Trimmed(trimmed.fingerprint.clone()));
                return End::Finished(Box::new(Snapshot::of(
                    &trimmed,
                    &self.state.read(),
                    State::Done,
                )));
            }
            Ok(Reached::Sweep) => self.state_without_trim(),
            Err(Failure::Stopped) if self.callers_stop.is_cancelled() => State::Stopped,
            Err(Failure::Stopped) => State::Blocked,
            Err(failure) => {
                self.state.record(Event::Found(failure.finding()));
                State::Blocked
            }
        };
        End::Finished(Box::new(Snapshot::of(
            self.pinned,
            &self.state.read(),
            state,
        )))
    }

    fn state_without_trim(&self) -> State {
        let state = self.state.read();
        let objects_are_due = state.counts().is_some_and(|counts| counts.due > 0);
        let is_due = objects_are_due || self.pinned.crd.needs_trim();
        if !state.is_clear() {
            State::Blocked
        } else if is_due && self.job.sweep.mode != Mode::Write {
            State::Due
        } else {
            State::Done
        }
    }

    async fn steps(&self, scope: RoundScope) -> Result<Reached, Failure> {
        let PinnedCrd { crd, plan, .. } = self.pinned;
        if let Some(obstacle) = plan.obstacle() {
            self.state.record(Event::Found(obstacle));
            return Ok(Reached::Sweep);
        }
        if self.state.read().is_halted() {
            return Ok(Reached::Sweep);
        }
        let settling = Settling {
            cluster: &self.cluster,
            pinned: self.pinned,
            waiting_for: &self.waiting_for,
        };
        let must_settle = !self.state.read().is_settled();
        if must_settle || !crd.established {
            let settled_at = if must_settle {
                self.settled_at
            } else {
                Instant::now()
            };
            let obstacle = settling.wait(settled_at).await?;
            let has_waited = !self.waiting_for.take().is_empty();
            self.confirm_pin().await?;
            if let Some(obstacle) = obstacle {
                self.state.record(Event::Found(obstacle));
                return Ok(Reached::Sweep);
            }
            if has_waited {
                self.state.renew_patience();
            }
            self.state.record(Event::Settled);
        }

        Sweep::new(&self.cluster, plan, &self.job.sweep, self.state)
            .run(scope)
            .await?;

        let wants_trim = crd.needs_trim() && !plan.options.no_trim;
        let Some(proof) = self.state.read().proof().filter(|_| wants_trim) else {
            self.confirm_pin().await?;
            return Ok(Reached::Sweep);
        };
        match trim(&settling, proof).await {
            Ok(()) => Ok(Reached::Trim),
            Err(TrimError::CrdChanged) => Err(self.stop_for_changed_crd()),
            Err(TrimError::Failed(failure)) => Err(failure),
        }
    }

    async fn confirm_pin(&self) -> Result<(), Failure> {
        if self.cluster.crd_is_unchanged(&self.pinned.crd).await? {
            Ok(())
        } else {
            Err(self.stop_for_changed_crd())
        }
    }

    fn stop_for_changed_crd(&self) -> Failure {
        self.crd_changed.set(true);
        self.cluster.stop().cancel();
        Failure::Stopped
    }

    async fn watch_pin(&self) {
        let cluster = self.cluster.without_retries();
        loop {
            // A long wait to settle needs no close watch: the pin is confirmed before the first write.
            let left = self.settled_at.saturating_duration_since(Instant::now());
            if cluster
                .unless_stopped(sleep(PIN_CHECK_EVERY.max(left / 8)))
                .await
                .is_err()
            {
                return sleep(DRAIN).await;
            }
            if let Ok(false) = cluster.crd_is_unchanged(&self.pinned.crd).await {
                self.stop_for_changed_crd();
            }
        }
    }

    async fn report(&self, show_progress: &dyn Fn(Snapshot)) {
        loop {
            let waiting_for = self.waiting_for.borrow().clone();
            let state = if waiting_for.is_empty() {
                State::Sweeping
            } else {
                State::Settling
            };
            let snapshot = Snapshot::of(self.pinned, &self.state.read(), state);
            show_progress(Snapshot {
                waiting_for,
                ..snapshot
            });
            sleep(PROGRESS_EVERY).await;
        }
    }
}
