//! Requests about the objects of one resource.

use json_patch::{PatchOperation, jsonptr::Pointer};
use kube::{
    api::{GetParams, ListParams, Patch, PatchParams, VersionMatch},
    core::Request,
};
use restow_core::{
    manifest::LAST_APPLIED,
    model::{
        Endpoint, ObjectMetadata, ObjectName, REHEARSAL_NAME, ROUND_TRIP_MANAGER, Resource, View,
    },
    rewrite::Attempt,
};
use restow_fields::patch;
use serde_json::{Map, Value, json};

use super::{
    Cluster, Detail, Failure, ListedPage, Persistence, Verb,
    requests::{BuiltRequest, collection, metadata_reply, own_post, page, writing},
};

/// A stranger to every object. It only ever sends dry runs.
const PROBE_MANAGER: &str = "restow-probe";

/// One attempt at a rewrite, and how it is to be sent.
pub struct RewritePatch<'a> {
    attempt: &'a Attempt,
    persistence: Persistence,
    reply: Detail,
}

impl<'a> RewritePatch<'a> {
    pub fn of(attempt: &'a Attempt, persistence: Persistence, reply: Detail) -> Self {
        Self {
            attempt,
            persistence,
            reply,
        }
    }
}

/// Sends the requests about the objects of one resource.
#[derive(Clone)]
pub struct Objects<'a> {
    pub cluster: Cluster,
    pub resource: &'a Resource,
}

impl Objects<'_> {
    /// The collection that holds an object. With no name, all objects.
    fn collection(&self, version: &str, name: Option<&ObjectName>) -> Request {
        let namespace = name
            .filter(|_| self.resource.namespaced)
            .map(|name| name.namespace.as_str());
        collection(
            &self.resource.api_version(version),
            &self.resource.plural,
            namespace,
        )
    }

    async fn send(
        &self,
        verb: Verb,
        request: BuiltRequest,
        detail: Detail,
    ) -> Result<Vec<u8>, Failure> {
        let request = match detail {
            Detail::Metadata => metadata_reply(request),
            Detail::Content => request,
        };
        Ok(self.cluster.send(verb, request).await?.body)
    }

    /// With no resourceVersion the list is consistent: it misses nothing that was stored when it
    /// began.
    pub async fn list(
        &self,
        version: &str,
        detail: Detail,
        token: &str,
        limit: usize,
    ) -> Result<ListedPage, Failure> {
        let all = self.collection(version, None);
        let request = match detail {
            Detail::Metadata => all.list_metadata(&page(token, limit)),
            Detail::Content => all.list(&page(token, limit)),
        };
        let listed = self.cluster.send(Verb::List, request).await?.json()?;
        match detail {
            Detail::Metadata => Ok(listed),
            Detail::Content => self.with_types(listed, version),
        }
    }

    /// The items of a built-in kind's list lack the `apiVersion` and `kind` that any other read
    /// has.
    fn with_types(&self, mut listed: ListedPage, version: &str) -> Result<ListedPage, Failure> {
        for item in listed
            .items
            .iter_mut()
            .flatten()
            .filter(|_| self.resource.is_built_in())
        {
            let mut object: Map<String, Value> = serde_json::from_str(item.get())?;
            object.insert(
                "apiVersion".to_owned(),
                json!(self.resource.api_version(version)),
            );
            object.insert("kind".to_owned(), json!(self.resource.kind));
            *item = serde_json::value::to_raw_value(&object)?;
        }
        Ok(listed)
    }

    pub async fn get(
        &self,
        version: &str,
        name: &ObjectName,
        detail: Detail,
    ) -> Result<Vec<u8>, Failure> {
        let request = self
            .collection(version, Some(name))
            .get(&name.name, &GetParams::default());
        self.send(Verb::Get, request, detail).await
    }

    /// The object at exactly its `resourceVersion`, which etcd keeps for about five minutes.
    pub async fn get_revision(
        &self,
        version: &str,
        object: &ObjectMetadata,
    ) -> Result<View, Failure> {
        let listed: ListedPage = self
            .cluster
            .send(Verb::List, self.revision(version, object))
            .await?
            .json()?;
        let item = self
            .with_types(listed, version)?
            .items
            .into_iter()
            .flatten()
            .next()
            .ok_or(Failure::Deleted)?;
        Ok(View::parse(item.get().as_bytes())?)
    }

    /// The path that [`Self::get_revision`] reads, for a person to use.
    pub fn path_of_revision(&self, version: &str, object: &ObjectMetadata) -> String {
        self.revision(version, object)
            .map(|request| request.uri().to_string())
            .unwrap_or_default()
    }

    fn revision(&self, version: &str, object: &ObjectMetadata) -> BuiltRequest {
        let name = object.name();
        let parameters = ListParams::default()
            .fields(&format!("metadata.name={}", name.name))
            .at(&object.resource_version)
            .matching(VersionMatch::Exact);
        self.collection(version, Some(&name)).list(&parameters)
    }

    /// Any patch stores the object anew. This one also replaces its entries, and never carries spec
    /// or status.
    pub async fn rewrite(
        &self,
        object: &ObjectMetadata,
        patch: RewritePatch<'_>,
    ) -> Result<Vec<u8>, Failure> {
        let Attempt {
            through,
            entries,
            last_applied,
        } = patch.attempt;
        // The server ignores an empty list of entries, and clears them for a list of one empty
        // entry.
        let entries = if entries.is_empty() {
            json!([{}])
        } else {
            json!(entries)
        };
        let mut metadata =
            json!({"resourceVersion": object.resource_version, "managedFields": entries});
        if let Some(manifest) = last_applied {
            metadata["annotations"] = json!({LAST_APPLIED: manifest});
        }
        let body = Patch::Merge(json!({"metadata": metadata}));
        let (verb, parameters) = writing(patch.persistence);
        let name = object.name();
        let request = self
            .collection(through, Some(&name))
            .patch(&name.name, &parameters, &body);
        self.send(verb, request, patch.reply).await
    }

    /// Gives the whole object as it is afterwards.
    pub async fn edit(
        &self,
        version: &str,
        name: &ObjectName,
        operations: Vec<PatchOperation>,
        endpoint: Endpoint,
        persistence: Persistence,
    ) -> Result<Vec<u8>, Failure> {
        let (verb, parameters) = writing(persistence);
        let body = Patch::Json(json_patch::Patch(operations));
        let request = self.patch(version, name, endpoint, &parameters, &body);
        self.send(verb, request, Detail::Content).await
    }

    /// Gives the whole object as it is afterwards.
    pub async fn create(
        &self,
        version: &str,
        name: &ObjectName,
        content: &Value,
        persistence: Persistence,
    ) -> Result<Vec<u8>, Failure> {
        let request = self
            .collection(version, Some(name))
            .create(&own_post(persistence), serde_json::to_vec(content)?);
        self.send(writing(persistence).0, request, Detail::Content)
            .await
    }

    fn patch(
        &self,
        version: &str,
        name: &ObjectName,
        endpoint: Endpoint,
        parameters: &PatchParams,
        patch: &Patch<&Value>,
    ) -> BuiltRequest {
        let collection = self.collection(version, Some(name));
        match endpoint {
            Endpoint::Main => collection.patch(&name.name, parameters, patch),
            Endpoint::Status => {
                collection.patch_subresource("status", &name.name, parameters, patch)
            }
        }
    }

    fn dry_run(
        &self,
        version: &str,
        name: &ObjectName,
        endpoint: Endpoint,
        patch: &Patch<&Value>,
    ) -> BuiltRequest {
        let parameters = PatchParams::apply(PROBE_MANAGER).dry_run();
        self.patch(version, name, endpoint, &parameters, patch)
    }

    pub async fn dry_run_apply(
        &self,
        version: &str,
        object: &ObjectMetadata,
        content: &Value,
        endpoint: Endpoint,
    ) -> Result<(), Failure> {
        let request = self.dry_run(version, &object.name(), endpoint, &Patch::Apply(content));
        self.send(Verb::Probe, request, Detail::Metadata)
            .await
            .map(drop)
    }

    /// Gives the reply's metadata. It is about the object as it is now, so that it gets an answer
    /// however often others write.
    pub async fn dry_run_probe(
        &self,
        version: &str,
        name: &ObjectName,
        operations: Vec<PatchOperation>,
        endpoint: Endpoint,
    ) -> Result<Vec<u8>, Failure> {
        let body = Patch::Json(json_patch::Patch(operations));
        let request = self.dry_run(version, name, endpoint, &body);
        self.send(Verb::Probe, request, Detail::Metadata).await
    }

    /// Gives `content` as it is after a trip to the version of the object's round-trip entries, and
    /// back. Only the part that this endpoint writes makes the trip.
    pub async fn round_trip(
        &self,
        version: &str,
        name: &ObjectName,
        content: &Value,
        endpoint: Endpoint,
    ) -> Result<Vec<u8>, Failure> {
        let mut manifest = content.clone();
        if let Some(Value::Object(metadata)) = manifest.get_mut("metadata") {
            // The uid keeps it from creating an object that has been deleted.
            let kept = ["name", "namespace", "uid", "labels", "annotations"];
            metadata.retain(|key, _| kept.contains(&key.as_str()));
            if self.takes_only_rehearsals(version) {
                metadata.insert("generateName".to_owned(), json!(REHEARSAL_NAME));
            }
        }
        let parameters = PatchParams::apply(ROUND_TRIP_MANAGER).dry_run().force();
        let request = self.patch(
            version,
            name,
            endpoint,
            &parameters,
            &Patch::Apply(&manifest),
        );
        self.send(Verb::Rehearsal, request, Detail::Content).await
    }

    fn takes_only_rehearsals(&self, version: &str) -> bool {
        let version = self.resource.version(version);
        version.is_some_and(|version| version.is_brought_back || version.is_read_only)
    }

    /// Gives the object as it would read afterwards. Fails with a conflict if it has changed.
    pub async fn rehearse(
        &self,
        version: &str,
        object: &ObjectMetadata,
        change: Option<PatchOperation>,
        endpoint: Endpoint,
    ) -> Result<Vec<u8>, Failure> {
        let [guard, entries] =
            ["/metadata/resourceVersion", "/metadata/managedFields"].map(Pointer::from_static);
        let pass = patch::add(
            Pointer::from_static("/metadata/generateName"),
            json!(REHEARSAL_NAME),
        );
        let operations = change
            .into_iter()
            .chain(self.takes_only_rehearsals(version).then_some(pass))
            .chain([
                patch::replace(guard, json!(object.resource_version)),
                // Without entries the server has far fewer conversions to make.
                patch::add(entries, json!([{}])),
            ]);
        let body = Patch::Json(json_patch::Patch(operations.collect()));
        let request = self.dry_run(version, &object.name(), endpoint, &body);
        self.send(Verb::Rehearsal, request, Detail::Content).await
    }
}
