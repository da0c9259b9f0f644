//! Requests about restow's own resources, and Events.

use k8s_openapi::api::events::v1::Event;
use kube::{
    Resource,
    api::{DeleteParams, Patch, PostParams},
    core::Request,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Cluster, Failure, Verb,
    requests::{all_of, own_patch},
};
use crate::plan::ObjectMetadata;

fn manifest<K: Resource<DynamicType = ()>>(name: &str) -> Value {
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}})
}

impl Cluster {
    pub async fn apply_own<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        owner: Value,
    ) -> Result<(), Failure> {
        let mut manifest = manifest::<K>(name);
        manifest["metadata"]["ownerReferences"] = json!([owner]);
        manifest["spec"] = json!({});
        let request = all_of::<K>().patch(name, &own_patch().force(), &Patch::Apply(manifest));
        self.send(Verb::Report, request).await.map(drop)
    }

    pub async fn apply_status<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        status: &impl Serialize,
    ) -> Result<ObjectMetadata, Failure> {
        let mut manifest = manifest::<K>(name);
        manifest["status"] = json!(status);
        let apply = Patch::Apply(manifest);
        let request = all_of::<K>().patch_subresource("status", name, &own_patch().force(), &apply);
        Ok(ObjectMetadata::parse(
            &self.send(Verb::Report, request).await?.body,
        )?)
    }

    pub async fn delete_own<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
    ) -> Result<(), Failure> {
        let request = all_of::<K>().delete(name, &DeleteParams::default());
        self.send(Verb::Report, request).await.map(drop)
    }

    /// Events about cluster-scoped objects go in the namespace `default`.
    pub async fn create_event(&self, event: &Value) -> Result<(), Failure> {
        let events = Request::new(Event::url_path(&(), Some("default")));
        let request = events.create(&PostParams::default(), serde_json::to_vec(event)?);
        self.send(Verb::Report, request).await.map(drop)
    }
}
