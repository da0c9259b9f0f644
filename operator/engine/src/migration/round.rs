//! One round for a pinned CRD. While its steps run, it reports progress and watches the pin.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    future::pending,
    time::Duration,
};

use restow_core::{
    model::{Crd, Mode},
    proof::{Event, RoundScope},
};
use restow_crds::State;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Job, Snapshot,
    pinned::PinnedCrd,
    settle::{EarlyEnd, Settling},
    trim::trim,
};
use crate::{
    cluster::{Cluster, Failure},
    sweep::{SharedState, Sweep},
};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// With the default `--settle`, this leaves a server 15 seconds to switch.
const HEAD_START: Duration = Duration::from_secs(50);
/// A shorter one has no minute in it for the writes under way.
const MIN_SETTLE_FOR_HEAD_START: Duration = Duration::from_secs(60);
const PIN_CHECK_EVERY: Duration = Duration::from_secs(2);
/// A wait needs no close watch: the pin is confirmed before the first write.
const PIN_CHECK_IN_WAIT_EVERY: Duration = Duration::from_secs(25);

/// What holds from one round to the next, for as long as the CRD stays as it was pinned.
pub struct Progress {
    pub crd_uid: String,
    pub state: SharedState,
    /// When the CRD's last change is old enough.
    pub settled_at: Instant,
    pub waiting_since: Cell<Option<Instant>>,
}

/// One pass of a migration, for as long as its CRD stays as it was pinned.
pub struct Round<'a> {
    /// Stopped by the caller, by a change of the CRD, or by the sweep itself.
    cluster: Cluster,
    callers_stop: &'a CancellationToken,
    job: &'a Job,
    pinned: &'a PinnedCrd,
    progress: &'a Progress,
    /// Empty unless the round is waiting.
    waiting_for: RefCell<String>,
    crd_changed: Cell<bool>,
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
            progress,
            waiting_for: RefCell::default(),
            crd_changed: Cell::new(false),
        }
    }

    /// `None` if the CRD has changed, so that the migration must start over.
    ///
    /// The steps are never dropped halfway. Once stopped they send nothing new, but a rewrite under
    /// way gets its reply, and entries that it has damaged are put back.
    pub async fn run(
        &self,
        scope: RoundScope,
        show_progress: &dyn Fn(Snapshot),
    ) -> Option<Snapshot> {
        let trimmed = tokio::select! {
            biased;
            trimmed = self.steps(scope) => trimmed,
            never = self.watch_pin() => match never {},
            never = self.report(show_progress) => match never {},
        };
        let sweep = &self.progress.state;
        let is_halted = sweep.read().is_halted();
        let state = match trimmed {
            _ if self.crd_changed.get() && !is_halted => return None,
            Err(EarlyEnd::CrdChanged) if !is_halted => return None,
            Ok(Some(crd)) => {
                let trimmed = PinnedCrd::new(crd, self.pinned.server_time, self.job);
                sweep.record(Event::Trimmed(trimmed.fingerprint.clone()));
                return Some(Snapshot::of(&trimmed, &sweep.read(), State::Done));
            }
            Ok(None) => self.state_without_trim(),
            Err(EarlyEnd::Failed(Failure::Stopped))
                if self.callers_stop.is_cancelled() && !is_halted =>
            {
                State::Stopped
            }
            Err(EarlyEnd::Failed(Failure::Stopped) | EarlyEnd::CrdChanged) => State::Blocked,
            Err(EarlyEnd::Failed(failure)) => {
                sweep.record(Event::Found(failure.finding()));
                State::Blocked
            }
            Err(EarlyEnd::Blocked(finding)) => {
                sweep.record(Event::Found(finding));
                State::Blocked
            }
        };
        Some(Snapshot::of(self.pinned, &sweep.read(), state))
    }

    fn state_without_trim(&self) -> State {
        let sweep = self.progress.state.read();
        let objects_are_due = sweep.counts().is_some_and(|counts| counts.due > 0);
        let is_due = objects_are_due || self.pinned.crd.needs_trim();
        if !sweep.is_clear() {
            State::Blocked
        } else if is_due && self.job.sweep.mode != Mode::Write {
            State::Due
        } else {
            State::Done
        }
    }

    /// Gives the trimmed CRD, if it came to a trim.
    async fn steps(&self, scope: RoundScope) -> Result<Option<Crd>, EarlyEnd> {
        let PinnedCrd { crd, plan, .. } = self.pinned;
        let state = &self.progress.state;
        if let Some(obstacle) = plan.obstacle() {
            return Err(EarlyEnd::Blocked(obstacle));
        }
        if state.read().is_halted() {
            return Ok(None);
        }
        let sweep = Sweep::new(&self.cluster, plan, &self.job.sweep, state);
        self.sweep_early(&sweep).await?;
        self.settle().await?;
        sweep.run(scope).await?;

        let wants_trim = crd.needs_trim() && !plan.options.no_trim;
        let proof = state.read().proof().filter(|_| wants_trim);
        match proof {
            Some(proof) => trim(&self.settling(), proof).await.map(Some),
            None => self.confirm_pin().await.map(|()| None),
        }
    }

    fn settling(&self) -> Settling<'_> {
        Settling {
            cluster: &self.cluster,
            pinned: self.pinned,
            waiting_for: &self.waiting_for,
            waiting_since: &self.progress.waiting_since,
        }
    }

    /// Most of the wait is for writes that are under way. Any new one, and so a rewrite, is stored in
    /// the storage version by then.
    async fn sweep_early(&self, sweep: &Sweep<'_>) -> Result<(), EarlyEnd> {
        let Progress {
            state, settled_at, ..
        } = self.progress;
        let is_waiting = !state.read().is_settled() && *settled_at > Instant::now();
        let is_long = self.pinned.plan.options.settle >= MIN_SETTLE_FOR_HEAD_START;
        if !(is_waiting && is_long && sweep.has_many_objects().await) {
            return Ok(());
        }
        let switched_at = settled_at.checked_sub(HEAD_START).unwrap_or(*settled_at);
        self.settling().wait(switched_at).await?;
        self.confirm_pin().await?;
        self.waiting_for.take();
        state.renew_patience();
        Ok(sweep.run_early(*settled_at).await?)
    }

    async fn settle(&self) -> Result<(), EarlyEnd> {
        let state = &self.progress.state;
        let settled_at = match state.read().is_settled() {
            true if self.pinned.crd.established => return Ok(()),
            true => Instant::now(),
            false => self.progress.settled_at,
        };
        let waited = self.settling().wait(settled_at).await;
        self.confirm_pin().await?;
        waited?;
        if !self.waiting_for.take().is_empty() {
            state.renew_patience();
        }
        state.record(Event::Settled);
        Ok(())
    }

    async fn confirm_pin(&self) -> Result<(), EarlyEnd> {
        let is_unchanged = self.cluster.crd_is_unchanged(&self.pinned.crd).await?;
        if is_unchanged {
            Ok(())
        } else {
            Err(EarlyEnd::CrdChanged)
        }
    }

    async fn watch_pin(&self) -> Infallible {
        let cluster = self.cluster.without_retries();
        let mut checked_at = Instant::now();
        loop {
            sleep(PIN_CHECK_EVERY).await;
            let is_waiting =
                !self.waiting_for.borrow().is_empty() && self.progress.settled_at > Instant::now();
            if is_waiting && checked_at.elapsed() < PIN_CHECK_IN_WAIT_EVERY {
                continue;
            }
            checked_at = Instant::now();
            if let Ok(false) = cluster.crd_is_unchanged(&self.pinned.crd).await {
                self.crd_changed.set(true);
                self.cluster.stop().cancel();
                return pending().await;
            }
        }
    }

    async fn report(&self, show_progress: &dyn Fn(Snapshot)) -> Infallible {
        let sweep = &self.progress.state;
        loop {
            let waiting_for = self.waiting_for.borrow().clone();
            let state = if waiting_for.is_empty() {
                State::Sweeping
            } else {
                State::Settling
            };
            let snapshot = Snapshot::of(self.pinned, &sweep.read(), state);
            show_progress(Snapshot {
                waiting_for,
                ..snapshot
            });
            let _ = timeout(PROGRESS_EVERY, sweep.next_damage()).await;
        }
    }
}
