//! Leader election by one Lease, written only by compare-and-swap.
//!
//! No two clocks are compared: a standby counts from when it saw the Lease change, and the leader
//! from when it sent its last renewal.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use restow_engine::cluster::{Cluster, Failure};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LEASE: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long starts no more rewrites. Those under way finish:
/// they are guarded by a `resourceVersion`, so they do no harm beside a successor.
const GIVE_UP: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const ATTEMPT: Duration = Duration::from_secs(3);

/// Takes and renews the Lease that makes one replica the leader.
pub struct Election {
    cluster: Cluster,
    identity: String,
    /// The Lease as last read or written, and since when it has been so.
    seen: (Lease, Instant),
    /// The failure last logged.
    logged: String,
}

fn holder(lease: &Lease) -> &str {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref())
        .unwrap_or_default()
}

impl Election {
    pub fn new(cluster: Cluster) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or("restow".to_owned());
        let identity = format!(
            "{host}_{}_{}",
            std::process::id(),
            Timestamp::now().as_microsecond()
        );
        Self {
            cluster,
            identity,
            seen: (Lease::default(), Instant::now()),
            logged: String::new(),
        }
    }

    /// Returns once this replica holds the Lease.
    pub async fn win(&mut self) {
        while self.attempt(Self::claim).await != Some(true) {
            sleep(LOOK_EVERY).await;
        }
        tracing::info!(identity = self.identity, "leading");
    }

    /// Renews the Lease, and returns once this replica can no longer be sure that it holds it.
    pub async fn hold(&mut self) {
        let mut pause = RENEW_EVERY;
        loop {
            let give_up = self.seen.1 + GIVE_UP;
            let renewal = async {
                sleep(pause).await;
                self.attempt(Self::renew).await
            };
            pause = match timeout_at(give_up, renewal).await {
                Ok(Some(true)) => RENEW_EVERY,
                Ok(None) => LOOK_EVERY,
                Ok(Some(false)) | Err(_) => {
                    return tracing::warn!("lost the Lease, and standing by");
                }
            };
        }
    }

    /// Frees the Lease, so that a standby need not wait for it to run out.
    pub async fn resign(&self) {
        let free = async {
            let mut lease = self.cluster.lease().await?;
            if holder(&lease) == self.identity {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.cluster.swap_lease(lease).await?;
            }
            Ok::<_, Failure>(())
        };
        let _ = timeout(ATTEMPT, free).await;
    }

    /// Whether this replica holds the Lease after the step. `None` if the step failed.
    async fn attempt(
        &mut self,
        step: impl AsyncFnOnce(&mut Self) -> Result<bool, Failure>,
    ) -> Option<bool> {
        let error = match timeout(ATTEMPT, step(self)).await {
            Ok(Ok(holds)) => {
                self.logged.clear();
                return Some(holds);
            }
            Ok(Err(Failure::Conflict(_))) => return None,
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => "no answer in time".to_owned(),
        };
        if error != self.logged {
            tracing::warn!(error, "cannot read or write the Lease");
            self.logged = error;
        }
        None
    }

    async fn claim(&mut self) -> Result<bool, Failure> {
        let lease = self.cluster.lease().await?;
        // The holder of a deleted Lease still counts on it.
        let is_deleted = lease.metadata.resource_version.is_none();
        if !is_deleted && lease.metadata.resource_version != self.seen.0.metadata.resource_version {
            self.seen = (lease.clone(), Instant::now());
        }
        let is_free =
            ["", &self.identity].contains(&holder(&self.seen.0)) || self.seen.1.elapsed() > LEASE;
        if is_free {
            self.take(lease).await?;
        }
        Ok(is_free)
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        match self.take(self.seen.0.clone()).await {
            // A renewal whose reply was lost looks the same as a takeover.
            Err(Failure::Conflict(_) | Failure::Deleted) => {
                let lease = self.cluster.lease().await?;
                if !["", &self.identity].contains(&holder(&lease)) {
                    return Ok(false);
                }
                self.take(lease).await.map(|()| true)
            }
            taken => taken.map(|()| true),
        }
    }

    async fn take(&mut self, mut lease: Lease) -> Result<(), Failure> {
        let (sent, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let is_new = holder(&lease) != self.identity;
        let spec = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            acquire_time: if is_new {
                now.clone()
            } else {
                spec.acquire_time
            },
            renew_time: now,
            lease_transitions: Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(is_new.into())),
            ),
            ..LeaseSpec::default()
        });
        self.seen = (self.cluster.swap_lease(lease).await?, sent);
        Ok(())
    }
}
