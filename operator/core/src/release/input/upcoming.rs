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
        let name = Value::from(self.head.name());
        serde_json::from_str(&format!(
            r#"{{"metadata":{{"name":{name}}},"spec":{}}}"#,
            self.spec
        ))
    }

    pub fn spec(&self) -> serde_json::Result<Value> {
        serde_json::from_str(&self.spec)
    }

    pub fn definition(&self) -> serde_json::Result<Definition> {
        Definition::of_manifest(self.whole.as_deref().unwrap_or_default())
    }

    pub fn has_spec_of(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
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
