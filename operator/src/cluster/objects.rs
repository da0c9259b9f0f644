//! Requests about the custom resources of one CRD.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{ApiRequest, Cluster, Failure};
use crate::plan::{Crd, Entry, OWN_MANAGER, ObjectMetadata, ObjectName};

pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub(super) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// A stranger to every object. It only ever sends dry runs.
const PROBE_MANAGER: &str = "restow-probe";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    Metadata,
    Content,
}

/// Items stay unparsed, so that one which cannot be read does not fail its page.
#[derive(Deserialize)]
pub struct ListedPage {
    pub metadata: ListMeta,
    /// An empty list of metadata has null here.
    pub items: Option<Vec<Box<RawValue>>>,
}

pub struct Patch<'a> {
    pub through: &'a str,
    pub entries: &'a [Entry],
    pub dry_run: bool,
    pub reply: Detail,
}

#[derive(Clone)]
pub struct Objects<'a> {
    pub cluster: Cluster,
    pub crd: &'a Crd,
}

impl Objects<'_> {
    fn call(
        &self,
        verb: &'static str,
        method: Method,
        version: &str,
        name: &ObjectName,
        status: bool,
    ) -> ApiRequest {
        let mut segments = vec!["apis", &self.crd.group, version];
        if self.crd.namespaced {
            segments.extend(["namespaces", &name.namespace]);
        }
        segments.extend([self.crd.plural.as_str(), &name.name]);
        segments.extend(status.then_some("status"));
        ApiRequest::new(verb, method, &segments)
    }

    async fn send(&self, call: ApiRequest, detail: Detail) -> Result<Vec<u8>, Failure> {
        let call = if detail == Detail::Metadata {
            call.accept(METADATA)
        } else {
            call
        };
        Ok(self.cluster.send(&call).await?.body)
    }

    /// With no resourceVersion the list is consistent: it misses nothing that was stored when it began.
    pub async fn list(
        &self,
        version: &str,
        detail: Detail,
        token: &str,
        limit: usize,
    ) -> Result<ListedPage, Failure> {
        let call = ApiRequest::new(
            "list",
            Method::GET,
            &["apis", &self.crd.group, version, &self.crd.plural],
        );
        let call = call
            .query("limit", &limit.to_string())
            .query("continue", token);
        self.cluster
            .send(&if detail == Detail::Metadata {
                call.accept(METADATA_LIST)
            } else {
                call
            })
            .await?
            .json()
    }

    pub async fn get(
        &self,
        version: &str,
        name: &ObjectName,
        detail: Detail,
    ) -> Result<Vec<u8>, Failure> {
        self.send(self.call("get", Method::GET, version, name, false), detail)
            .await
    }

    /// Any patch stores the object anew. This one also replaces its entries, and never carries spec or status.
    pub async fn rewrite(
        &self,
        object: &ObjectMetadata,
        patch: Patch<'_>,
    ) -> Result<Vec<u8>, Failure> {
        // The server ignores an empty list of entries, and clears them for a list of one empty entry.
        let entries = if patch.entries.is_empty() {
            json!([{}])
        } else {
            json!(patch.entries)
        };
        let body = json!({"metadata": {"resourceVersion": object.resource_version, "managedFields": entries}});
        let verb = if patch.dry_run { "dry_run" } else { "patch" };
        let mut call = self.call(verb, Method::PATCH, patch.through, &object.name(), false);
        call = call
            .query("fieldManager", OWN_MANAGER)
            .body("application/merge-patch+json", &body);
        call.is_rewrite = !patch.dry_run;
        self.send(
            if patch.dry_run {
                call.query("dryRun", "All")
            } else {
                call
            },
            patch.reply,
        )
        .await
    }

    fn dry_run(
        &self,
        verb: &'static str,
        version: &str,
        object: &ObjectMetadata,
        status: bool,
    ) -> ApiRequest {
        let call = self.call(verb, Method::PATCH, version, &object.name(), status);
        call.query("dryRun", "All")
            .query("fieldManager", PROBE_MANAGER)
    }

    pub async fn dry_run_apply(
        &self,
        version: &str,
        object: &ObjectMetadata,
        content: &Value,
        status: bool,
    ) -> Result<(), Failure> {
        let call = self
            .dry_run("probe", version, object, status)
            .body("application/apply-patch+yaml", content);
        self.send(call, Detail::Metadata).await.map(drop)
    }

    /// Fails with a conflict if the object has changed.
    pub async fn dry_run_operations(
        &self,
        version: &str,
        object: &ObjectMetadata,
        mut operations: Vec<Value>,
        status: bool,
        reply: Detail,
    ) -> Result<Vec<u8>, Failure> {
        operations
            .push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version}));
        let verb = if reply == Detail::Content {
            "rehearsal"
        } else {
            "probe"
        };
        let call = self
            .dry_run(verb, version, object, status)
            .body("application/json-patch+json", &operations.into());
        self.send(call, reply).await
    }
}
