//! A CustomResourceDefinition, reduced to what restow needs of it.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionStatus,
    ServiceReference,
};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, de::IgnoredAny};
use sha2::{Digest, Sha256};

use crate::fields::{RawSchema, Schema, Step};

/// A CRD without its schemas, cheap to list and to watch.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = CustomResourceDefinition)]
pub struct CrdHead {
    pub metadata: ObjectMeta,
    pub spec: HeadSpec,
    #[serde(default)]
    pub status: CustomResourceDefinitionStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct HeadSpec {
    pub group: String,
    pub names: CustomResourceDefinitionNames,
}

impl CrdHead {
    /// Drops the entries, and other people's annotations, one of which can hold a copy of the whole CRD.
    pub fn slimmed(mut self) -> Self {
        self.metadata.managed_fields = None;
        self.metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|name, _| name.starts_with("restow.dev/")));
        self
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        kube::ResourceExt::labels(self)
    }

    pub fn stored_versions(&self) -> &[String] {
        self.status.stored_versions.as_deref().unwrap_or_default()
    }

    pub fn has_condition(&self, name: &str) -> bool {
        self.status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == name && condition.status == "True")
    }
}

#[derive(Debug, Deserialize)]
#[serde(from = "RawCrd")]
pub struct Crd {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub versions: Vec<Version>,
    pub stored_versions: Vec<String>,
    /// Where the conversion webhook is. `None` for conversion `None`.
    pub webhook: Option<String>,
    /// No earlier than the last change of the spec, to the second. `None` if no entry dates it.
    pub spec_changed: Option<Timestamp>,
    pub established: bool,
    /// The migrator built into Kubernetes is at work.
    pub storage_migrating: bool,
}

#[derive(Debug)]
pub struct Version {
    pub name: String,
    pub served: bool,
    pub storage: bool,
    pub deprecated: bool,
    pub has_status_subresource: bool,
    pub schema: Schema,
}

/// Where a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    Main,
    Status,
}

impl Version {
    /// The endpoint that takes changes to this path.
    pub fn endpoint_for(&self, path: &[Step]) -> Endpoint {
        let is_in_status = path.first().is_some_and(|step| step.is_field("status"));
        if self.has_status_subresource && is_in_status {
            Endpoint::Status
        } else {
            Endpoint::Main
        }
    }
}

impl Crd {
    pub fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.name == name)
    }

    pub fn serves(&self, name: &str) -> bool {
        self.version(name).is_some_and(|version| version.served)
    }

    pub fn storage(&self) -> &str {
        self.versions
            .iter()
            .find(|version| version.storage)
            .map_or("", |version| &version.name)
    }

    pub fn is_trimmed(&self) -> bool {
        self.stored_versions
            .iter()
            .all(|version| version == self.storage())
    }

    /// A version that is gone has no schema, and is taken to hold anything.
    pub fn schema(&self, version: &str) -> &Schema {
        self.version(version)
            .map_or(Schema::any(), |version| &version.schema)
    }

    pub fn api_version(&self, version: &str) -> String {
        format!("{}/{version}", self.group)
    }

    /// The version in an entry's `apiVersion`. One of another group stays whole, and so is no version of this CRD.
    pub fn version_in<'a>(&self, api_version: &'a str) -> &'a str {
        api_version
            .strip_prefix(&self.group)
            .and_then(|rest| rest.strip_prefix('/'))
            .unwrap_or(api_version)
    }

    /// What discovery shows once the server stores the storage version.
    pub fn storage_hash(&self) -> String {
        BASE64_STANDARD.encode(
            &Sha256::digest(format!("{}/{}/{}", self.group, self.storage(), self.kind))[..8],
        )
    }
}

#[derive(Deserialize)]
struct RawCrd {
    metadata: ObjectMeta,
    spec: RawSpec,
    #[serde(default)]
    status: CustomResourceDefinitionStatus,
}

#[derive(Deserialize)]
struct RawSpec {
    group: String,
    names: CustomResourceDefinitionNames,
    scope: String,
    versions: Vec<RawVersion>,
    #[serde(default)]
    conversion: RawConversion,
    /// Still set in CRDs that were made through `v1beta1`.
    #[serde(default, rename = "preserveUnknownFields")]
    prunes_nothing: bool,
}

#[derive(Deserialize)]
struct RawVersion {
    name: String,
    served: bool,
    storage: bool,
    #[serde(default)]
    deprecated: bool,
    #[serde(default)]
    subresources: RawSubresources,
    schema: Option<RawValidation>,
}

#[derive(Default, Deserialize)]
struct RawSubresources {
    status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct RawValidation {
    #[serde(rename = "openAPIV3Schema")]
    root: Option<RawSchema>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawConversion {
    strategy: String,
    webhook: RawWebhook,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawWebhook {
    client_config: RawClientConfig,
}

#[derive(Default, Deserialize)]
struct RawClientConfig {
    url: Option<String>,
    service: Option<ServiceReference>,
}

impl From<RawCrd> for Crd {
    fn from(
        RawCrd {
            metadata,
            spec,
            status,
        }: RawCrd,
    ) -> Self {
        let schema = |mut raw: RawSchema| {
            if spec.prunes_nothing {
                raw.preserve_everywhere();
            }
            Schema::root(raw)
        };
        let versions = spec.versions.into_iter().map(|version| Version {
            name: version.name,
            served: version.served,
            storage: version.storage,
            deprecated: version.deprecated,
            has_status_subresource: version.subresources.status.is_some(),
            schema: version
                .schema
                .and_then(|schema| schema.root)
                .map_or_else(|| Schema::any().clone(), schema),
        });
        let RawClientConfig { url, service } = spec.conversion.webhook.client_config;
        let address = service
            .map(|service| format!("service {}/{}", service.namespace, service.name))
            .or(url);
        let head = CrdHead {
            metadata,
            status,
            spec: HeadSpec::default(),
        };
        Self {
            name: head.name().to_owned(),
            group: spec.group,
            kind: spec.names.kind,
            plural: spec.names.plural,
            namespaced: spec.scope == "Namespaced",
            versions: versions.collect(),
            stored_versions: head.stored_versions().to_vec(),
            webhook: (spec.conversion.strategy == "Webhook").then(|| address.unwrap_or_default()),
            spec_changed: spec_changed(&head.metadata),
            established: head.has_condition("Established"),
            storage_migrating: head.has_condition("StorageMigrating"),
            uid: head.metadata.uid.unwrap_or_default(),
            generation: head.metadata.generation.unwrap_or_default(),
            resource_version: head.metadata.resource_version.unwrap_or_default(),
        }
    }
}

/// Whoever last changed `spec.versions` owns it, so without such an owner the entries have been tampered with.
fn spec_changed(metadata: &ObjectMeta) -> Option<Timestamp> {
    let owners = |pointer: &'static str| {
        let entries = metadata.managed_fields.iter().flatten();
        entries.filter(move |entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|fields| fields.0.pointer(pointer).is_some())
        })
    };
    owners("/f:spec/f:versions").next()?;
    let times: Option<Vec<_>> = owners("/f:spec")
        .map(|entry| entry.time.as_ref().map(|time| time.0))
        .collect();
    times?.into_iter().max()
}
