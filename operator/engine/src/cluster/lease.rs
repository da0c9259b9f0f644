//! Requests about the Lease. They go outside the budget, so that a busy sweep cannot delay a
//! renewal.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Resource,
    api::{GetParams, PostParams},
    core::Request,
};

use super::{Cluster, Failure, Verb};

const NAME: &str = "restow";

impl Cluster {
    /// In the namespace of the pod, or of the kubeconfig's context.
    fn leases(&self) -> Request {
        Request::new(Lease::url_path(
            &(),
            Some(self.client().default_namespace()),
        ))
    }

    /// One with no `resourceVersion` if there is none yet.
    pub async fn lease(&self) -> Result<Lease, Failure> {
        let request = self.leases().get(NAME, &GetParams::default())?;
        match self.send_once(Verb::Lease, request).await {
            Err(Failure::Deleted) => Ok(Lease::default()),
            reply => reply?.json(),
        }
    }

    /// Fails with a conflict if someone else has written the Lease since it was read.
    pub async fn swap_lease(&self, mut lease: Lease) -> Result<Lease, Failure> {
        lease.metadata.name = Some(NAME.to_owned());
        let body = serde_json::to_vec(&lease)?;
        let request = match lease.metadata.resource_version {
            Some(_) => self.leases().replace(NAME, &PostParams::default(), body)?,
            None => self.leases().create(&PostParams::default(), body)?,
        };
        self.send_once(Verb::Lease, request).await?.json()
    }
}
