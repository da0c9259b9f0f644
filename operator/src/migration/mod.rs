//! One CRD's migration. The CRD gives a sweep its resource and target, and takes its proof: pin,
//! settle, sweep, trim.

mod pinned;
mod round;
mod settle;
mod snapshot;
mod start_limiter;
mod trim;

use std::time::Duration;

use restow_crds::Checkpoint;
pub use snapshot::Snapshot;
pub use start_limiter::StartLimiter;
use tokio::time::Instant;

use self::{
    pinned::PinnedCrd,
    round::{End, Round},
    settle::settled_at,
};
use crate::{
    cluster::{Cluster, Failure},
    plan::{Event, Mode, Options, RoundScope, SweepState},
    sweep::{SharedState, SweepSettings},
};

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
}

/// What holds for as long as the CRD stays as it was pinned.
struct Progress {
    state: SharedState,
    /// When the CRD's last change is old enough.
    settled_at: Instant,
}

impl Migration {
    pub fn new(job: Job, checkpoint: Option<Checkpoint>) -> Self {
        Self {
            job,
            checkpoint,
            progress: None,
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
            let progress = self.progress_for(&pinned);
            let progress = &*self.progress.insert(progress);
            progress.state.record(Event::RoundStarted(scope));
            if scope > RoundScope::Retry {
                progress.state.renew_patience();
            }
            let round = Round::new(cluster, &self.job, &pinned, progress);
            if let End::Finished(snapshot) = round.run(scope, show_progress).await {
                return Ok(*snapshot);
            }
        }
    }

    /// The progress so far if it still holds, or else a new beginning.
    fn progress_for(&mut self, pinned: &PinnedCrd) -> Progress {
        let mode = self.job.sweep.mode;
        // Without writes nothing is proved, so each round starts from nothing.
        let still_holds = |progress: &Progress| {
            mode == Mode::Write && *progress.state.read().fingerprint() == pinned.fingerprint
        };
        if let Some(progress) = self.progress.take().filter(still_holds) {
            return progress;
        }
        let mut state = SweepState::new(pinned.fingerprint.clone(), mode, pinned.plan.coverage());
        if let Some(checkpoint) = self.checkpoint.take() {
            state = state.resumed_from(checkpoint);
        }
        Progress {
            state: SharedState::new(state),
            settled_at: settled_at(
                &pinned.crd,
                self.job.options.settle,
                pinned.server_time,
                Instant::now(),
            ),
        }
    }
}
