//! Requests about the Lease. They go outside the budget, so that a busy sweep cannot delay a renewal.

use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;

use super::{ApiRequest, Cluster, Failure};

const NAME: &str = "restow";

impl Cluster {
    /// In the namespace of the pod, or of the kubeconfig's context.
    fn lease_call(&self, method: Method, name: &[&str]) -> ApiRequest {
        let client = self.client();
        let leases = [
            "apis",
            "coordination.k8s.io",
            "v1",
            "namespaces",
            client.default_namespace(),
            "leases",
        ];
        ApiRequest::new("lease", method, &[&leases, name].concat())
    }

    /// One with no `resourceVersion` if there is none yet.
    pub async fn lease(&self) -> Result<Lease, Failure> {
        match self.once(&self.lease_call(Method::GET, &[NAME])).await {
            Err(Failure::Deleted) => Ok(Lease::default()),
            reply => reply?.json(),
        }
    }

    /// Fails with a conflict if someone else has written the Lease since it was read.
    pub async fn swap_lease(&self, mut lease: Lease) -> Result<Lease, Failure> {
        lease.metadata.name = Some(NAME.to_owned());
        let call = match lease.metadata.resource_version {
            Some(_) => self.lease_call(Method::PUT, &[NAME]),
            None => self.lease_call(Method::POST, &[]),
        };
        self.once(&call.body("application/json", &json!(lease)))
            .await?
            .json()
    }
}
