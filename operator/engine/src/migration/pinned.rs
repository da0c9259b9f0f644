//! A CRD as a round found it.

use std::time::SystemTime;

use restow_core::{
    model::{Crd, VersionPlan},
    proof::Fingerprint,
};

use super::Job;
use crate::cluster::{Cluster, Failure};

/// All that a round does and proves holds only while the CRD stays like this.
pub struct PinnedCrd {
    pub crd: Crd,
    pub plan: VersionPlan,
    pub fingerprint: Fingerprint,
    /// The server's clock when the CRD was read.
    pub server_time: SystemTime,
}

impl PinnedCrd {
    pub async fn read(cluster: &Cluster, job: &Job) -> Result<Self, Failure> {
        let (crd, server_time) = cluster.crd(&job.crd).await?;
        Ok(Self::new(crd, server_time, job))
    }

    pub fn new(crd: Crd, server_time: SystemTime, job: &Job) -> Self {
        Self {
            plan: crd.version_plan(job.options.clone()),
            fingerprint: crd.fingerprint(&job.options, job.sweep.mode),
            crd,
            server_time,
        }
    }
}
