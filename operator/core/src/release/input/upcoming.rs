//! A CRD as the release has it.

use restow_fields::drop_nulls;
use serde::Deserialize;
use serde_json::Value;

use super::HelmSource;
use crate::{
    model::{Crd, CrdHead, parse_version_name},
    release::{Definition, drop_descriptions},
};

const CRD_API_VERSION: &str = "apiextensions.k8s.io/v1";

/// One CRD of a release, kept as text until it is needed.
pub struct Upcoming {
    pub head: CrdHead,
    pub helm_source: Option<HelmSource>,
    /// As JSON. Parsed, all the schemas of a large release would take many times the memory.
    spec: String,
    /// The manifest as JSON, if the release was read to be installed.
    pub(super) whole: Option<String>,
}

impl Upcoming {
    pub fn crd(&self) -> serde_json::Result<Crd> {
        serde_json::from_str(&self.reduced())
    }

    /// Unless the release was read to be installed, it has only a name and a spec.
    pub fn definition(&self) -> serde_json::Result<Definition> {
        match &self.whole {
            Some(manifest) => Definition::of_manifest(manifest),
            None => Definition::of_manifest(&self.reduced()),
        }
    }

    fn reduced(&self) -> String {
        let name = Value::from(self.head.name());
        format!(r#"{{"metadata":{{"name":{name}}},"spec":{}}}"#, self.spec)
    }

    pub fn has_spec_of(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

/// Outside `spec`, which is left to the server.
fn unknown_field(crd: &Value) -> Option<&String> {
    const AT_ROOT: &str = "apiVersion kind metadata spec";
    const IN_METADATA: &str = "name generateName namespace selfLink uid resourceVersion generation \
                               creationTimestamp deletionTimestamp deletionGracePeriodSeconds \
                               labels annotations ownerReferences finalizers managedFields";
    let parts = [(crd, AT_ROOT), (&crd["metadata"], IN_METADATA)];
    parts.into_iter().find_map(|(part, known)| {
        let mut keys = part.as_object()?.keys();
        keys.find(|key| known.split(' ').all(|name| name != *key))
    })
}

pub fn upcoming(mut value: Value, api_version: &str) -> Result<Upcoming, String> {
    if api_version != CRD_API_VERSION {
        return Err(format!(
            "has the apiVersion {api_version:?}, and only {CRD_API_VERSION} is supported"
        ));
    }
    // Generators leave a status of nulls and empty names, and templates leave empty keys.
    value
        .as_object_mut()
        .and_then(|fields| fields.remove("status"));
    drop_nulls(&mut value);
    drop_descriptions(&mut value);
    if let Some(field) = unknown_field(&value) {
        return Err(format!("has the unknown field {field:?}"));
    }
    let invalid = |error| format!("is not valid: {error}");
    let crd = Crd::deserialize(&value).map_err(invalid)?;
    let head = CrdHead::deserialize(&value).map_err(invalid)?;
    if crd.name != crd.resource.name() {
        return Err("is not named after its plural and group".to_owned());
    }
    if crd
        .resource
        .versions
        .iter()
        .filter(|version| version.storage)
        .count()
        != 1
    {
        return Err("does not have exactly one storage version".to_owned());
    }
    if let Some(version) = crd
        .resource
        .versions
        .iter()
        .find(|version| parse_version_name(&version.name).is_err())
    {
        return Err(format!(
            "has {:?}, which is not a version name",
            version.name
        ));
    }
    // A file that was cut short must not read as a schema that keeps everything.
    let mut versions = value["spec"]["versions"].as_array().into_iter().flatten();
    if let Some(version) =
        versions.find(|version| version.pointer("/schema/openAPIV3Schema").is_none())
    {
        return Err(format!("has no schema for {}", version["name"]));
    }
    value["spec"].sort_all_objects();
    Ok(Upcoming {
        head: head.slimmed(),
        spec: value["spec"].to_string(),
        whole: None,
        helm_source: None,
    })
}
