//! Waits until every write is stored in the storage version.

use std::{
    cell::RefCell,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep, sleep_until};

use super::pinned::PinnedCrd;
use crate::{
    cluster::{Cluster, Failure},
    plan::{Crd, Finding},
};

const DISCOVERY_POLL: Duration = Duration::from_millis(500);
const MIGRATOR_POLL: Duration = Duration::from_secs(2);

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

pub struct Settling<'a> {
    pub cluster: &'a Cluster,
    pub pinned: &'a PinnedCrd,
    /// For progress reports.
    pub waiting_for: &'a RefCell<String>,
}

impl Settling<'_> {
    /// Gives a blocker if discovery never agrees.
    pub async fn wait(&self, settled_at: Instant) -> Result<Option<Finding>, Failure> {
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
        let give_up = Instant::now() + self.cluster.patience();
        while !self
            .cluster
            .discovery_agrees(&plan.resource, &plan.target)
            .await?
        {
            if Instant::now() > give_up {
                let storage = plan.resource.storage().to_owned();
                return Ok(Some(Finding::DiscoveryDisagrees { storage }));
            }
            self.waiting_for
                .replace("discovery to show the storage version".to_owned());
            self.cluster.unless_stopped(sleep(DISCOVERY_POLL)).await?;
        }
        Ok(None)
    }

    pub async fn pause_for_migrator(&self) -> Result<(), Failure> {
        self.waiting_for
            .replace("the storage version migrator of Kubernetes".to_owned());
        self.cluster.unless_stopped(sleep(MIGRATOR_POLL)).await
    }
}
