//! A CustomResourceDefinition, reduced to what restow needs of it.

use std::{collections::BTreeMap, rc::Rc};

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionStatus,
    ServiceReference,
};
use kube::api::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

use super::{Fingerprint, Mode, Options, Resource, StoredVersions, Version, VersionPlan};
use crate::fields::{RawSchema, Schema};

/// A CRD without its schemas, cheap to list and to watch.
#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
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

/// A CRD is one source of a resource, of its target version, and of what may be stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawCrd")]
pub struct Crd {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub resource: Rc<Resource>,
    pub stored: StoredVersions,
    /// No earlier than the last change of the spec, to the second. `None` if no entry dates it.
    pub spec_changed: Option<Timestamp>,
    pub established: bool,
    /// The migrator built into Kubernetes is at work.
    pub storage_migrating: bool,
}

impl Crd {
    pub fn version_plan(&self, options: Options) -> VersionPlan {
        let target = self.resource.best_target().to_owned();
        VersionPlan::new(self.resource.clone(), self.stored.clone(), target, options)
    }

    pub fn needs_trim(&self) -> bool {
        self.stored.has_old(&self.resource)
    }

    /// The CRD as restow's trim leaves it.
    pub fn trimmed(&self) -> Self {
        let stored = StoredVersions {
            listed: vec![self.resource.storage().to_owned()],
        };
        Self {
            stored,
            ..self.clone()
        }
    }

    /// Stored versions count, because a change of them does not move the generation.
    pub fn fingerprint(&self, options: &Options, mode: Mode) -> Fingerprint {
        Fingerprint::new(
            (&self.uid, self.generation, &self.stored.listed),
            options,
            mode,
        )
    }

    /// Whether a whole sweep under the CRD as it was `earlier` has left no object behind under the
    /// CRD as it is now.
    pub fn is_covered_by_sweep_of(&self, earlier: &Self) -> bool {
        self.uid == earlier.uid
            && self.generation == earlier.generation
            && self
                .stored
                .listed
                .iter()
                .all(|version| earlier.stored.listed.contains(version))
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
            resource: Rc::new(Resource {
                group: spec.group,
                kind: spec.names.kind,
                plural: spec.names.plural,
                namespaced: spec.scope == "Namespaced",
                versions: versions.collect(),
                webhook: (spec.conversion.strategy == "Webhook")
                    .then(|| address.unwrap_or_default()),
            }),
            stored: StoredVersions {
                listed: head.stored_versions().to_vec(),
            },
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
