//! A CRD as it is watched: its names and versions, without the schemas.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinitionNames, CustomResourceDefinitionStatus,
};
use kube::{Resource, api::ObjectMeta, core::ClusterResourceScope};
use restow_core::model::{Crd, CrdHead};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// As much of a CRD as the dispatcher needs to tell that it has changed.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WithoutSchemas")]
pub struct WatchedCrd {
    pub head: CrdHead,
    pub outline: Outline,
    pub needs_trim: bool,
}

/// A CRD's names and versions. It is kept as text, since a watcher's items must be `Send`.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline(Arc<str>);

#[derive(Deserialize, Serialize)]
struct WithoutSchemas {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: CustomResourceDefinitionStatus,
}

#[derive(Deserialize, Serialize)]
struct Spec {
    group: String,
    names: CustomResourceDefinitionNames,
    scope: String,
    versions: Vec<Version>,
}

#[derive(Deserialize, Serialize)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
    #[serde(default)]
    deprecated: bool,
}

impl Outline {
    /// It says nothing of schemas, conversion or what is stored.
    pub fn crd(&self) -> Option<Crd> {
        Crd::parse(self.0.as_bytes()).ok()
    }
}

impl From<WithoutSchemas> for WatchedCrd {
    fn from(mut raw: WithoutSchemas) -> Self {
        let annotations = raw.metadata.annotations.get_or_insert_default();
        annotations
            .retain(|name, _| name.starts_with("restow.dev/") || name.starts_with("meta.helm.sh/"));
        let mut of_helm = annotations.clone();
        of_helm.retain(|name, _| name.starts_with("meta.helm.sh/"));
        let metadata = json!({"name": raw.metadata.name, "annotations": of_helm});
        let outline = json!({"metadata": metadata, "spec": raw.spec});
        let whole = serde_json::to_vec(&raw).and_then(|json| Crd::parse(&json));

        let mut head = CrdHead::default();
        (head.metadata, head.status) = (raw.metadata, raw.status);
        (head.spec.group, head.spec.names) = (raw.spec.group, raw.spec.names);
        Self {
            head: head.slimmed(),
            outline: Outline(outline.to_string().into()),
            needs_trim: whole.is_ok_and(|crd| crd.needs_trim()),
        }
    }
}

impl Resource for WatchedCrd {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        CrdHead::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        CrdHead::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        CrdHead::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        CrdHead::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.head.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.head.metadata
    }
}
