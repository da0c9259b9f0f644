//! Requests about the API servers themselves.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Resource, ResourceExt,
    api::{GetParams, ListParams, ObjectList},
    core::Request,
};

use super::{Cluster, Failure, Verb};

const IDENTITY: &str = "apiserver.kubernetes.io/identity=kube-apiserver";

/// One API server of the cluster, as its identity Lease names it.
pub struct ApiServer {
    /// The name of its Lease.
    pub id: String,
    /// That of its host, if the Lease has it.
    pub name: String,
}

impl Cluster {
    /// Those whose Lease has not expired, which takes an hour. One that is down can come back.
    pub async fn api_servers(&self) -> Result<Vec<ApiServer>, Failure> {
        let leases = Request::new(Lease::url_path(&(), Some("kube-system")));
        let request = leases.list(&ListParams::default().labels(IDENTITY));
        let reply = self.send(Verb::List, request).await?;
        let now = reply.date.and_then(|date| Timestamp::try_from(date).ok());
        let has_expired = |lease: &Lease| {
            let spec = lease.spec.as_ref()?;
            let lasts = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
            Some(now?.duration_since(spec.renew_time.as_ref()?.0) > lasts)
        };
        let server = |lease: Lease| {
            let host = lease.labels().get("kubernetes.io/hostname");
            ApiServer {
                name: host.cloned().unwrap_or(lease.name_any()),
                id: lease.name_any(),
            }
        };
        let listed = reply.json::<ObjectList<Lease>>()?.into_iter();
        let current = listed.filter(|lease| has_expired(lease) != Some(true));
        Ok(current.map(server).collect())
    }

    /// Makes the server that answers ask its KMS plugins, unless it has in the last 20 seconds.
    pub async fn prompt_health_checks(&self) {
        let request = Request::new("").get("healthz", &GetParams::default());
        let _ = self.without_retries().send(Verb::Get, request).await;
    }
}
