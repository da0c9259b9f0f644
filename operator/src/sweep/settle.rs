//! Waits until every write is stored in the storage version.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    cluster::{Cluster, Failure},
    plan::{Finding, Reason, VersionPlan},
};

const POLL: Duration = Duration::from_millis(500);

/// When the CRD's last spec change is `settle` old. Each API server switches on its own, after discovery has
/// announced it, and a request under way keeps the old encoder for up to a minute.
///
/// `server_time` is the server's clock at `first_seen`, so that the two clocks are never compared.
pub fn settled_at(plan: &VersionPlan, server_time: SystemTime, first_seen: Instant) -> Instant {
    // An entry's time is rounded down to the second.
    let changed = plan
        .crd
        .spec_changed
        .map(|time| SystemTime::from(time) + Duration::from_secs(1));
    let age = changed
        .and_then(|changed| server_time.duration_since(changed).ok())
        .unwrap_or_default();
    first_seen + plan.options.settle.saturating_sub(age)
}

/// Gives a blocker if discovery never agrees.
pub async fn settle(
    cluster: &Cluster,
    plan: &VersionPlan,
    settled_at: Instant,
    waiting_for: impl Fn(String),
) -> Result<Option<Finding>, Failure> {
    let crd = &plan.crd;
    if settled_at > Instant::now() {
        waiting_for(format!(
            "the CRD's last change to be {} old",
            humantime::format_duration(plan.options.settle)
        ));
        cluster.unless_stopped(sleep_until(settled_at)).await?;
    }
    let mut storage_migrating = crd.storage_migrating;
    while storage_migrating {
        waiting_for("the storage version migrator of Kubernetes".to_owned());
        cluster.unless_stopped(sleep(POLL * 4)).await?;
        storage_migrating = cluster.crd(&crd.name).await?.0.storage_migrating;
    }
    let give_up = Instant::now() + cluster.patience();
    while !cluster.discovery_agrees(crd, &plan.target).await? {
        if Instant::now() > give_up {
            return Ok(Some(Finding::blocker(
                Reason::NotSettled,
                format!(
                    "Discovery does not show {} as the storage version.",
                    crd.storage()
                ),
                "Check that the CRD is Established and that every API server is healthy.",
            )));
        }
        waiting_for("discovery to show the storage version".to_owned());
        cluster.unless_stopped(sleep(POLL)).await?;
    }
    Ok(None)
}
