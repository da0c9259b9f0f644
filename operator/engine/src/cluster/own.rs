//! Requests about restow's own resources, and Events.

use json_patch::jsonptr::Pointer;
use k8s_openapi::api::events::v1::Event;
use kube::{
    Resource,
    api::{DeleteParams, GetParams, Patch, PostParams},
    core::Request,
};
use restow_fields::patch;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Cluster, Failure, Verb,
    requests::{all_of, own_patch},
};

fn manifest<K: Resource<DynamicType = ()>>(name: &str) -> Value {
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}})
}

impl Cluster {
    /// `None` if there is none of that name.
    pub async fn get_own<K>(&self, name: &str) -> Result<Option<K>, Failure>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let request = all_of::<K>().get(name, &GetParams::default());
        match self.send(Verb::Get, request).await {
            Err(Failure::Deleted) => Ok(None),
            reply => reply?.json().map(Some),
        }
    }

    /// `content` is the manifest without its type and name.
    pub async fn apply_own<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        content: Value,
    ) -> Result<(), Failure> {
        let mut manifest = manifest::<K>(name);
        json_patch::merge(&mut manifest, &content);
        let request = all_of::<K>().patch(name, &own_patch().force(), &Patch::Apply(manifest));
        self.send(Verb::Report, request).await.map(drop)
    }

    /// Leaves the status exactly as given, and gives the resource as it then is.
    pub async fn set_status<K>(&self, name: &str, status: &impl Serialize) -> Result<K, Failure>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let status = json!(status);
        let mut manifest = manifest::<K>(name);
        manifest["status"] = status.clone();
        let apply = Patch::Apply(manifest);
        let request = all_of::<K>().patch_subresource("status", name, &own_patch().force(), &apply);
        match self.send(Verb::Report, request).await {
            Ok(reply) if reply.json::<Value>()?["status"] == status => return reply.json(),
            // An apply leaves what others have added, and fails on a status that breaks the schema.
            Ok(_) | Err(Failure::Internal(..) | Failure::Invalid(_)) => {}
            Err(failure) => return Err(failure),
        }
        let replace = patch::add(Pointer::from_static("/status"), status);
        let replace = Patch::<()>::Json(json_patch::Patch(vec![replace]));
        let request = all_of::<K>().patch_subresource("status", name, &own_patch(), &replace);
        self.send(Verb::Report, request).await?.json()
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
