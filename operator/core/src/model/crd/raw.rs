//! Reads a CRD as the API server and manifests have it.

use std::rc::Rc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinitionNames, CustomResourceDefinitionStatus, ServiceReference,
};
use kube::api::ObjectMeta;
use restow_fields::{RawSchema, Schema};
use serde::{Deserialize, de::IgnoredAny};

use super::{Crd, CrdHead, HeadSpec, entries};
use crate::model::{
    ObjectName, Origin, Resource, StoredVersions, Version,
    marks::{self, LOST_VERSION_WARNING},
};

/// `S` is what a schema is read as.
#[derive(Deserialize)]
pub(super) struct RawCrd<S> {
    metadata: ObjectMeta,
    spec: RawSpec<S>,
    #[serde(default)]
    status: CustomResourceDefinitionStatus,
}

#[derive(Deserialize)]
struct RawSpec<S> {
    group: String,
    names: CustomResourceDefinitionNames,
    scope: String,
    versions: Vec<RawVersion<S>>,
    #[serde(default)]
    conversion: RawConversion,
    /// Still set in CRDs that were made through `v1beta1`.
    #[serde(default, rename = "preserveUnknownFields")]
    prunes_nothing: bool,
}

#[derive(Deserialize)]
struct RawVersion<S> {
    name: String,
    served: bool,
    storage: bool,
    #[serde(default)]
    deprecated: bool,
    #[serde(default, rename = "deprecationWarning")]
    warning: String,
    #[serde(default)]
    subresources: RawSubresources,
    schema: Option<RawValidation<S>>,
}

#[derive(Default, Deserialize)]
struct RawSubresources {
    status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct RawValidation<S> {
    #[serde(rename = "openAPIV3Schema")]
    root: Option<S>,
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

impl From<RawCrd<RawSchema>> for Crd {
    fn from(raw: RawCrd<RawSchema>) -> Self {
        Self::with_schemas(raw, Some)
    }
}

impl Crd {
    /// A schema that restow cannot read, such as a very deep one, leaves the rest of the CRD
    /// usable.
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).or_else(|_| {
            let raw: RawCrd<IgnoredAny> = serde_json::from_slice(json)?;
            Ok(Self::with_schemas(raw, |_| None))
        })
    }

    fn with_schemas<S>(raw: RawCrd<S>, read: impl Fn(S) -> Option<RawSchema>) -> Self {
        let RawCrd {
            metadata,
            spec,
            status,
        } = raw;
        let (mut versions, mut has_unreadable_schema) = (Vec::new(), false);
        for version in spec.versions {
            let mut schema = Schema::any().clone();
            let mut root = version.schema.and_then(|schema| schema.root).map(&read);
            // restow's own rules say nothing about the objects.
            let mut remove = |mark| root.iter_mut().flatten().any(|raw| raw.remove_rules(mark));
            let is_closed =
                remove(marks::BY_UPGRADE) | remove(marks::UNTIL_INSTALLED) | remove(marks::MOVING);
            let is_read_only = remove(marks::READ_ONLY);
            remove(marks::STATUS_SET_ASIDE);
            remove(marks::BY_REPAIR);
            remove(marks::ON_TRIAL);
            let has_closed_fields = root
                .iter()
                .flatten()
                .any(|raw| raw.has_clause(marks::is_field_closure));
            match root {
                Some(Some(raw))
                    if spec.prunes_nothing || version.warning == LOST_VERSION_WARNING =>
                {
                    schema = Schema::root_without_pruning(raw)
                }
                Some(Some(raw)) => schema = Schema::root(raw),
                Some(None) => has_unreadable_schema = true,
                None => {}
            }
            versions.push(Version {
                name: version.name,
                served: version.served && !is_read_only,
                is_read_only,
                storage: version.storage,
                deprecated: version.deprecated,
                is_closed,
                has_closed_fields,
                is_brought_back: version.warning == LOST_VERSION_WARNING,
                has_status_subresource: version.subresources.status.is_some(),
                schema,
            });
        }
        let RawClientConfig { url, service } = spec.conversion.webhook.client_config;
        let address = service
            .map(|service| format!("service {}/{}", service.namespace, service.name))
            .or(url);
        let head = CrdHead {
            metadata,
            status,
            spec: HeadSpec::default(),
        };
        let established = head.has_condition("Established");
        let helm = |key: &str| {
            head.metadata
                .annotations
                .as_ref()?
                .get(&format!("meta.helm.sh/release-{key}"))
                .cloned()
        };
        let helm_release = helm("namespace")
            .zip(helm("name"))
            .map(|(namespace, name)| ObjectName { namespace, name });
        Self {
            name: head.name().to_owned(),
            resource: Rc::new(Resource {
                group: spec.group,
                kind: spec.names.kind,
                plural: spec.names.plural,
                namespaced: spec.scope == "Namespaced",
                versions,
                has_unreadable_schema,
                origin: Origin::Crd,
                webhook: (spec.conversion.strategy == "Webhook")
                    .then(|| address.unwrap_or_default()),
            }),
            stored: StoredVersions {
                listed: head.stored_versions().to_vec(),
                unproven: entries::unproven_trim(&head.metadata).filter(|_| established),
            },
            spec_changed: entries::spec_changed(&head.metadata),
            spec_managers: entries::spec_managers(&head.metadata),
            established,
            helm_release,
            storage_migrating: head.has_condition("StorageMigrating"),
            uid: head.metadata.uid.unwrap_or_default(),
            generation: head.metadata.generation.unwrap_or_default(),
            resource_version: head.metadata.resource_version.unwrap_or_default(),
        }
    }
}
