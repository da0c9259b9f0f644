//! Runs a migration to its end, as the commands do.

use std::time::Duration;

use restow_core::{findings::Severity, model::Mode, proof::RoundScope};
use restow_crds::State;
use tokio::time::sleep;

use crate::{
    cluster::{Cluster, Failure, backoff},
    migration::{Job, Migration, Snapshot},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// Whoever is told how far a command has come.
pub trait ProgressReporter {
    fn tell(&self, crd: &str, news: &str);
    /// Shows one migration, until it is dropped.
    fn follow(&self, crd: &str) -> Box<dyn Fn(Snapshot)>;
}

/// A migration that goes in rounds, each as far as it can go now.
pub trait Rounds {
    async fn next_round(
        &mut self,
        cluster: &Cluster,
        show: &dyn Fn(Snapshot),
    ) -> Result<Snapshot, Failure>;
    fn time_without_progress(&self) -> Duration;
}

impl Rounds for Migration {
    async fn next_round(
        &mut self,
        cluster: &Cluster,
        show: &dyn Fn(Snapshot),
    ) -> Result<Snapshot, Failure> {
        self.round(cluster, RoundScope::Retry, show).await
    }

    fn time_without_progress(&self) -> Duration {
        Self::time_without_progress(self)
    }
}

pub async fn complete(
    cluster: &Cluster,
    job: Job,
    show: &dyn Fn(Snapshot),
) -> Result<Snapshot, Failure> {
    let mode = job.sweep.mode;
    complete_rounds(cluster, &mut Migration::new(job, None), mode, show).await
}

/// Runs rounds until nothing is left that could pass by itself.
pub async fn complete_rounds(
    cluster: &Cluster,
    migration: &mut impl Rounds,
    mode: Mode,
    show: &dyn Fn(Snapshot),
) -> Result<Snapshot, Failure> {
    let mut snapshot = migration.next_round(cluster, show).await?;
    for pause in backoff::doubling(FIRST_PAUSE, MAX_PAUSE) {
        let has_patience = migration.time_without_progress() < cluster.patience();
        if !(mode == Mode::Write && has_patience && is_worth_retrying(&snapshot)) {
            break;
        }
        let next_round = async {
            cluster.unless_stopped(sleep(pause)).await?;
            migration.next_round(cluster, show).await
        };
        snapshot = match next_round.await {
            Err(Failure::Stopped) => break,
            next => next?,
        };
    }
    Ok(snapshot)
}

fn is_worth_retrying(snapshot: &Snapshot) -> bool {
    let mut severities = snapshot.blockers().map(|group| group.finding.severity());
    snapshot.state == State::Blocked
        && snapshot.may_clear_by_itself
        && severities.all(|severity| severity == Severity::Blocker)
}
