//! A group and plural whose objects are swept, with the versions that they can be read through.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::core::{TypeMeta, Version as KubeVersion};
use restow_fields::{Schema, Step, is_in_status};
use sha2::{Digest, Sha256};

/// A kind whose objects are swept, with the schemas of its versions.
#[derive(Debug)]
pub struct Resource {
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub versions: Vec<Version>,
    /// Where the conversion webhook is. `None` where values carry over by name.
    pub webhook: Option<String>,
    /// If so, its objects can be listed, and nothing can be said of their values.
    pub has_unreadable_schema: bool,
    pub origin: Origin,
}

/// Whether a CRD defines a resource, or Kubernetes itself.
#[derive(Debug)]
pub enum Origin {
    Crd,
    /// It has the one version that restow writes through.
    BuiltIn {
        /// Every `apiVersion` that serves its objects.
        served: Vec<String>,
        has_schema: bool,
    },
}

/// One version of a resource, without the rules that restow has added to it.
#[derive(Debug)]
pub struct Version {
    pub name: String,
    pub served: bool,
    /// It counts as unserved, but restow serves it for now, to read what is stored in it.
    pub is_read_only: bool,
    pub storage: bool,
    pub deprecated: bool,
    /// An upgrade has made it refuse writes.
    pub is_closed: bool,
    pub has_closed_fields: bool,
    /// A repair has put it back, without its schema.
    pub is_brought_back: bool,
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
        if self.has_status_subresource && is_in_status(path) {
            Endpoint::Status
        } else {
            Endpoint::Main
        }
    }
}

impl Resource {
    /// As kubectl takes it, such as `widgets.example.com`.
    pub fn name(&self) -> String {
        match self.group.as_str() {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// Whether an upgrade is in the middle of moving its values.
    pub fn is_moving(&self) -> bool {
        self.storage() == super::MOVE_VERSION
    }

    /// Whether the object with these entries has moved with no way back.
    pub fn has_moved_for_good(&self, entries: &[super::Entry]) -> bool {
        let served = self.versions.iter().filter(|version| version.served);
        self.is_moving() && served.count() == 1 && super::has_moved(entries)
    }

    pub fn is_built_in(&self) -> bool {
        matches!(self.origin, Origin::BuiltIn { .. })
    }

    /// Whether an object may be read in order to quote what a webhook said of it. A webhook can
    /// quote a Secret's data decoded, which no masking would find.
    pub fn may_quote_webhooks(&self) -> bool {
        self.name() != "secrets"
    }

    pub fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.name == name)
    }

    /// Whether a write through this version passes a conversion webhook on its way to storage.
    pub fn converts_by_webhook_from(&self, version: &str) -> bool {
        self.webhook.is_some() && version != self.storage()
    }

    pub fn serves(&self, name: &str) -> bool {
        match &self.origin {
            Origin::Crd => self.version(name).is_some_and(|version| version.served),
            Origin::BuiltIn { served, .. } => {
                served.iter().any(|each| self.version_in(each) == name)
            }
        }
    }

    pub fn can_read(&self, name: &str) -> bool {
        self.serves(name) || self.version(name).is_some_and(|it| it.is_read_only)
    }

    pub fn storage(&self) -> &str {
        self.versions
            .iter()
            .find(|version| version.storage)
            .map_or("", |version| &version.name)
    }

    /// The storage version if it is served, or else the served version of highest priority.
    pub fn best_target(&self) -> &str {
        let served = self.versions.iter().filter(|version| version.served);
        served
            .max_by_key(|version| {
                (
                    version.storage,
                    KubeVersion::parse(&version.name).priority(),
                )
            })
            .map_or(self.storage(), |version| &version.name)
    }

    /// A version that is gone has no schema, and is taken to hold anything.
    pub fn schema(&self, version: &str) -> &Schema {
        self.version(version)
            .map_or(Schema::any(), |version| &version.schema)
    }

    pub fn api_version(&self, version: &str) -> String {
        match self.group.as_str() {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        }
    }

    /// The version in an entry's `apiVersion`. One of another group stays whole, and so is no
    /// version of this resource.
    pub fn version_in<'a>(&self, api_version: &'a str) -> &'a str {
        api_version
            .strip_prefix(&self.group)
            .and_then(|rest| rest.strip_prefix('/'))
            .unwrap_or(api_version)
    }

    /// The version that a reference names, if it is to this kind.
    pub fn version_of<'t>(&self, reference: &'t TypeMeta) -> Option<&'t str> {
        let version = self.version_in(&reference.api_version);
        (reference.kind == self.kind && version != reference.api_version).then_some(version)
    }

    /// What discovery shows once the server stores the storage version.
    pub fn storage_hash(&self) -> String {
        let digest = Sha256::digest(format!("{}/{}/{}", self.group, self.storage(), self.kind));
        BASE64_STANDARD.encode(&digest[..8])
    }
}

/// The group, which is empty for `v1`, and the version. kube's `GroupVersion` would copy both.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
