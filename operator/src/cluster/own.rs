//! Requests about restow's own resources, and Events.

use http::Method;
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ApiRequest, Cluster, Failure};
use crate::plan::{OWN_MANAGER, ObjectMetadata};

fn call<K: Resource<DynamicType = ()>>(method: Method, rest: &[&str]) -> ApiRequest {
    ApiRequest::new(
        "report",
        method,
        &[
            &["apis", &*K::group(&()), &K::version(&()), &K::plural(&())],
            rest,
        ]
        .concat(),
    )
}

impl Cluster {
    /// Gives the resource's metadata.
    async fn apply<K: Resource<DynamicType = ()>>(
        &self,
        path: &[&str],
        mut body: Value,
    ) -> Result<ObjectMetadata, Failure> {
        (body["apiVersion"], body["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        let apply = call::<K>(Method::PATCH, path)
            .query("fieldManager", OWN_MANAGER)
            .query("force", "true");
        Ok(ObjectMetadata::parse(
            &self
                .send(&apply.body("application/apply-patch+yaml", &body))
                .await?
                .body,
        )?)
    }

    pub async fn apply_own<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        owner: Value,
    ) -> Result<ObjectMetadata, Failure> {
        self.apply::<K>(
            &[name],
            json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {}}),
        )
        .await
    }

    pub async fn apply_status<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        status: &impl Serialize,
    ) -> Result<ObjectMetadata, Failure> {
        self.apply::<K>(
            &[name, "status"],
            json!({"metadata": {"name": name}, "status": status}),
        )
        .await
    }

    pub async fn delete_own<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
    ) -> Result<(), Failure> {
        self.send(&call::<K>(Method::DELETE, &[name]))
            .await
            .map(drop)
    }

    /// Events about cluster-scoped objects go in the namespace `default`.
    pub async fn create_event(&self, event: &Value) -> Result<(), Failure> {
        let create = ApiRequest::new(
            "report",
            Method::POST,
            &[
                "apis",
                "events.k8s.io",
                "v1",
                "namespaces",
                "default",
                "events",
            ],
        );
        self.send(&create.body("application/json", event))
            .await
            .map(drop)
    }
}
