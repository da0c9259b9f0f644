//! One CRD's migration. The CRD gives a sweep its resource and target, and takes its proof: pin,
//! settle, sweep, trim.

mod pinned;
pub mod resources;
mod restarts;
mod round;
mod settle;
mod snapshot;
mod start_limiter;
mod trim;
mod until_done;

pub use self::until_done::{ProgressReporter, Rounds, complete, complete_rounds};

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use restow_core::{
    findings::Finding,
    model::{Mode, ObjectName, Options},
    proof::{Event, RoundScope, SweepState},
};
use restow_crds::{Checkpoint, State};
use tokio::time::Instant;

use self::{
    restarts::Restarts,
    round::{Progress, Round},
};
use crate::{
    cluster::{Cluster, Failure},
    sweep::{SharedState, SweepSettings},
};

pub use pinned::PinnedCrd;
pub use settle::settled_at;
pub use snapshot::Snapshot;
pub use start_limiter::StartLimiter;

/// The CRD that is to be migrated, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub crd: String,
    pub options: Options,
    pub sweep: SweepSettings,
}

/// Goes in rounds. Each takes the CRD as far as it can go now, and what that proves is kept for the
/// next.
pub struct Migration {
    job: Job,
    checkpoint: Option<Checkpoint>,
    /// `None` before the first round.
    progress: Option<Progress>,
    restarts: Restarts,
    spared: BTreeSet<String>,
    /// What the next round is to look at.
    changes: Option<Event>,
}

impl Migration {
    pub fn new(job: Job, checkpoint: Option<Checkpoint>) -> Self {
        Self {
            job,
            checkpoint,
            progress: None,
            restarts: Restarts::default(),
            spared: BTreeSet::new(),
            changes: None,
        }
    }

    /// One round of a new migration, with nobody watching its progress.
    pub async fn once(job: Job, cluster: &Cluster) -> Result<Snapshot, Failure> {
        Self::new(job, None)
            .round(cluster, RoundScope::Rescan, &drop)
            .await
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Leaves the entries in these versions as they are, even where a conversion would harm no
    /// client.
    pub fn spare(&mut self, versions: BTreeSet<String>) {
        self.spared = versions;
    }

    /// Has the next round, if it is a retry, try only these held objects. With `needs_list` it also
    /// counts the entries anew.
    pub fn follow_up(&mut self, held: Vec<ObjectName>, needs_list: bool) {
        self.changes = Some(Event::ObjectsChanged { held, needs_list });
    }

    /// Calls `visit` with each object that is held, and its blockers.
    pub fn for_each_held(&self, mut visit: impl FnMut(&ObjectName, &[Finding])) {
        if let Some(progress) = &self.progress {
            let state = progress.state.read();
            state.held().for_each(|(name, found)| visit(&name, found));
        }
    }

    pub fn time_without_progress(&self) -> Duration {
        self.progress.as_ref().map_or(Duration::ZERO, |progress| {
            progress.state.time_without_progress()
        })
    }

    /// Fails only if the CRD cannot be read. It starts over whenever the CRD's uid or generation
    /// moves, and ends early once `cluster` is stopped.
    pub async fn round(
        &mut self,
        cluster: &Cluster,
        scope: RoundScope,
        show_progress: &dyn Fn(Snapshot),
    ) -> Result<Snapshot, Failure> {
        loop {
            let pinned = PinnedCrd::read(cluster, &self.job).await?;
            let previous = self.progress.take();
            let has_changed = previous
                .as_ref()
                .is_some_and(|previous| *previous.state.read().fingerprint() != pinned.fingerprint);
            if has_changed {
                self.restarts.count();
            }
            let progress = match previous {
                // Without writes nothing is proved, so each round starts from nothing.
                Some(previous) if !has_changed && self.job.sweep.mode == Mode::Write => previous,
                previous => self.start_over(&pinned, previous),
            };
            let progress = &*self.progress.insert(progress);
            progress.state.record(Event::RoundStarted(scope));
            // Where a conversion could harm a client, the object waits as a whole.
            let mut spared = self.spared.clone();
            spared.retain(|version| pinned.plan.risk_to_clients_of(version).is_none());
            progress.state.record(Event::Spared(spared));
            if let Some(changes) = self.changes.take() {
                progress.state.record(changes);
                progress.state.renew_patience();
            }
            if scope > RoundScope::Retry {
                progress.state.renew_patience();
            }

            let is_recent = has_changed || progress.settled_at > Instant::now();
            if is_recent && self.restarts.are_too_many(cluster.patience()) {
                let managers = pinned.crd.spec_managers.clone();
                progress
                    .state
                    .record(Event::Found(Finding::CrdKeepsChanging { managers }));
                return Ok(Snapshot::of(
                    &pinned,
                    &progress.state.read(),
                    State::Blocked,
                ));
            }
            let round = Round::new(cluster, &self.job, &pinned, progress);
            if let Some(snapshot) = round.run(scope, show_progress).await {
                if snapshot.state != State::Stopped {
                    self.restarts = Restarts::default();
                }
                return Ok(snapshot);
            }
        }
    }

    fn start_over(&mut self, pinned: &PinnedCrd, previous: Option<Progress>) -> Progress {
        let PinnedCrd {
            crd,
            plan,
            fingerprint,
            server_time,
        } = pinned;
        let mut state = SweepState::new(fingerprint.clone(), self.job.sweep.mode, plan.coverage());
        if let Some(checkpoint) = self.checkpoint.take() {
            state = state.resumed_from(checkpoint);
        }
        if let Some(previous) = previous.filter(|previous| previous.crd_uid == crd.uid) {
            state = state.with_damage_of(&previous.state.read());
        }
        Progress {
            crd_uid: crd.uid.clone(),
            state: SharedState::new(state),
            settled_at: settled_at(crd, plan.options.settle, *server_time, Instant::now()),
            waiting_since: Cell::new(None),
        }
    }
}
