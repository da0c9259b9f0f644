//! One object with a reference. While it has that, a new search would find the version named too.

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, PartialObjectMeta},
    core::TypeMeta,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use restow_core::model::split_api_version;

use crate::{cluster::Cluster, references::AnyObject};

/// One object that holds a reference. Watching it spares a new search while it does.
#[derive(Clone)]
pub struct Referrer {
    pub(super) object: AnyObject,
    pub(super) sign: Sign,
}

/// How an object's metadata shows that the reference is still there.
#[derive(Clone)]
pub(super) enum Sign {
    Owner(TypeMeta),
    ResourceVersion(String),
}

impl Referrer {
    /// Returns once the object may have lost its reference. If it cannot be watched, that is never.
    pub async fn changed(self, cluster: Cluster) {
        let AnyObject { kind, name } = &self.object;
        let api_version = kind.api_version.as_str();
        let (group, version) = split_api_version(api_version);
        let resource = GroupVersionKind::gvk(group, version, &kind.kind);
        let resource = ApiResource::from_gvk_with_plural(&resource, &kind.plural);
        let api: Api<PartialObjectMeta<DynamicObject>> = match name.namespace.as_str() {
            "" => Api::all_with(cluster.client(), &resource),
            namespace => Api::namespaced_with(cluster.client(), namespace, &resource),
        };
        let mut states = watch_object(api, &name.name).default_backoff().boxed();
        while let Some(state) = states.next().await {
            match state {
                Ok(Some(object)) if self.sign.is_in(&object.metadata) => {}
                Ok(_) => return,
                Err(_) => {}
            }
        }
    }
}

impl Sign {
    fn is_in(&self, metadata: &ObjectMeta) -> bool {
        match self {
            Self::Owner(owner) => (metadata.owner_references.iter().flatten())
                .any(|named| named.api_version == owner.api_version && named.kind == owner.kind),
            Self::ResourceVersion(seen) => metadata.resource_version.as_ref() == Some(seen),
        }
    }
}
