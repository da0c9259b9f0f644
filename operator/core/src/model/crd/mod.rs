//! A CustomResourceDefinition, reduced to what restow needs of it.

mod entries;
mod raw;

use std::{collections::BTreeMap, rc::Rc};

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionStatus,
};
use kube::api::ObjectMeta;
use restow_fields::RawSchema;
use serde::Deserialize;

use super::{Managers, ObjectName, Options, Resource, StoredVersions, VersionPlan};

/// A CRD without its schemas, cheap to list and to watch.
#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = CustomResourceDefinition)]
pub struct CrdHead {
    pub metadata: ObjectMeta,
    pub spec: HeadSpec,
    #[serde(default)]
    pub status: CustomResourceDefinitionStatus,
}

/// The group and the names of a CRD.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct HeadSpec {
    pub group: String,
    pub names: CustomResourceDefinitionNames,
}

impl CrdHead {
    /// With nothing but what its full name says.
    pub fn named(name: &str) -> Self {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let mut head = Self::default();
        head.metadata.name = Some(name.to_owned());
        (head.spec.names.plural, head.spec.group) = (plural.to_owned(), group.to_owned());
        head
    }

    /// Drops the entries, and other people's annotations, one of which can hold a copy of the whole
    /// CRD.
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
#[serde(from = "raw::RawCrd<RawSchema>")]
pub struct Crd {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub resource: Rc<Resource>,
    pub stored: StoredVersions,
    /// No earlier than the last change of the spec, to the second. `None` if no entry dates it.
    pub spec_changed: Option<Timestamp>,
    pub spec_managers: Managers,
    pub established: bool,
    /// The migrator built into Kubernetes is at work.
    pub storage_migrating: bool,
    /// The Helm release that has it in its manifest.
    pub helm_release: Option<ObjectName>,
}

impl Crd {
    pub fn version_plan(&self, options: Options) -> VersionPlan {
        let target = self.resource.best_target().to_owned();
        VersionPlan::new(self.resource.clone(), self.stored.clone(), target, options)
    }

    /// Whether the trim, or the proof for someone else's trim, is still to come.
    pub fn needs_trim(&self) -> bool {
        self.stored.has_old(&self.resource)
    }

    /// Whether a whole sweep under the CRD as it was `earlier` has left no object behind under the
    /// CRD as it is now.
    pub fn is_covered_by_sweep_of(&self, earlier: &Self) -> bool {
        let was_possible = |version: &str| {
            earlier
                .stored
                .possible(&earlier.resource)
                .any(|old| old == version)
        };
        self.uid == earlier.uid
            && self.generation == earlier.generation
            && self
                .stored
                .listed
                .iter()
                .all(|version| was_possible(version))
    }
}
