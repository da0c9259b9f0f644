//! Waits until every write is stored in the storage version. Each wait ends in time, or with a
//! blocker.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, SystemTime},
};

use restow_core::{findings::Finding, model::Crd};
use tokio::time::{Instant, sleep, sleep_until};

use super::pinned::PinnedCrd;
use crate::cluster::{Cluster, Failure};

const DISCOVERY_POLL: Duration = Duration::from_millis(500);
const MIGRATOR_POLL: Duration = Duration::from_secs(1);

/// Why a round ends before its last step.
#[derive(Debug)]
pub enum EarlyEnd {
    /// The CRD is no longer the one that was pinned.
    CrdChanged,
    Blocked(Finding),
    Failed(Failure),
}

impl From<Failure> for EarlyEnd {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// When the CRD's last spec change is `settle` old. Each API server switches on its own, after
/// discovery has announced it, and a request under way keeps the old encoder for up to a minute.
///
/// `server_time` is the server's clock at `first_seen`, so that the two clocks are never compared.
pub fn settled_at(
    crd: &Crd,
    settle: Duration,
    server_time: SystemTime,
    first_seen: Instant,
) -> Instant {
    // An entry's time is rounded down to the second.
    let changed = crd
        .spec_changed
        .map(|time| SystemTime::from(time) + Duration::from_secs(1));
    let age = changed.and_then(|changed| server_time.duration_since(changed).ok());
    first_seen + settle.saturating_sub(age.unwrap_or_default())
}

/// Waits until every API server stores a CRD's storage version.
pub struct Settling<'a> {
    pub cluster: &'a Cluster,
    pub pinned: &'a PinnedCrd,
    /// For progress reports.
    pub waiting_for: &'a RefCell<String>,
    /// It outlives a round, so that the next one does not wait out the same thing again.
    pub waiting_since: &'a Cell<Option<Instant>>,
}

impl Settling<'_> {
    pub async fn wait(&self, settled_at: Instant) -> Result<(), EarlyEnd> {
        let PinnedCrd { crd, plan, .. } = self.pinned;
        if settled_at > Instant::now() {
            let age = humantime::format_duration(plan.options.settle);
            self.waiting_for
                .replace(format!("the CRD's last change to be {age} old"));
            self.cluster.unless_stopped(sleep_until(settled_at)).await?;
        }
        let mut storage_migrating = crd.storage_migrating;
        while storage_migrating {
            self.pause_for_migrator().await?;
            storage_migrating = self.cluster.crd(&crd.name).await?.0.storage_migrating;
        }
        while !self
            .cluster
            .discovery_agrees(&plan.resource, &plan.target)
            .await?
        {
            let storage = plan.resource.storage().to_owned();
            let blocker = Finding::DiscoveryDisagrees { storage };
            self.pause(
                "discovery to show the storage version",
                DISCOVERY_POLL,
                blocker,
            )
            .await?;
        }
        self.waiting_since.set(None);
        Ok(())
    }

    /// That migrator can leave its condition `True` for good.
    pub async fn pause_for_migrator(&self) -> Result<(), EarlyEnd> {
        let what = "the storage version migrator of Kubernetes";
        self.pause(what, MIGRATOR_POLL, Finding::StorageMigrating)
            .await
    }

    async fn pause(&self, what: &str, pause: Duration, blocker: Finding) -> Result<(), EarlyEnd> {
        let since = self.waiting_since.get().unwrap_or_else(Instant::now);
        self.waiting_since.set(Some(since));
        if since.elapsed() > self.cluster.patience() {
            return Err(EarlyEnd::Blocked(blocker));
        }
        self.waiting_for.replace(what.to_owned());
        Ok(self.cluster.unless_stopped(sleep(pause)).await?)
    }
}

#[cfg(test)]
mod tests {
    use restow_core::testing::crd;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wait_is_what_is_left_by_the_servers_clock_and_all_of_it_if_nothing_dates_the_change() {
        let (mut crd, now) = (crd(&["v1 storage"], |_| json!({})), Instant::now());
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let wait =
            |crd: &Crd, second| settled_at(crd, Duration::from_secs(60), at(second), now) - now;

        assert_eq!(wait(&crd, 5000).as_secs(), 60);
        crd.spec_changed = at(1000).try_into().ok();
        assert_eq!(
            [900, 1021, 5000].map(|second| wait(&crd, second).as_secs()),
            [60, 40, 0]
        );
    }
}
