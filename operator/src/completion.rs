//! Runs a migration to its end, as the commands do.

use std::time::Duration;

use restow_crds::State;
use tokio::time::sleep;

use crate::{
    cluster::{Cluster, Failure, backoff},
    migration::{Job, Migration, Snapshot},
    plan::{Mode, RoundScope, Severity},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// Whoever is told how far a command has come.
pub trait Audience {
    fn tell(&self, crd: &str, news: &str);
    /// Shows one migration, until it is dropped.
    fn follow(&self, crd: &str) -> Box<dyn Fn(Snapshot)>;
}

/// Runs rounds until nothing is left that could pass by itself.
pub async fn complete(
    cluster: &Cluster,
    job: Job,
    show: &dyn Fn(Snapshot),
) -> Result<Snapshot, Failure> {
    let writes = job.sweep.mode == Mode::Write;
    let mut migration = Migration::new(job, None);
    let mut snapshot = migration.round(cluster, RoundScope::Retry, show).await?;
    for pause in backoff::doubling(FIRST_PAUSE, MAX_PAUSE) {
        let has_patience = migration.time_without_progress() < cluster.patience();
        if !(writes && has_patience && is_worth_retrying(&snapshot)) {
            break;
        }
        let next_round = async {
            cluster.unless_stopped(sleep(pause)).await?;
            migration.round(cluster, RoundScope::Retry, show).await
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
