//! A whole CRD, and the edits that an upgrade or a repair makes to it.
//!
//! Each edit is a function of the CRD as it is, and changes nothing where it has been made already.
//! That is how a command which was killed goes on.

mod bridge;
mod closing;
mod free_form;
mod last_applied;
mod lost_version;
mod moving;
mod outline;
mod owners;
mod release;
#[cfg(test)]
mod tests;
mod trial;
mod unserved;
mod webhook;
mod widening;

use std::hash::{DefaultHasher, Hash, Hasher};

use restow_fields::drop_nulls;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keywords::remove_keyword;
use crate::model::Crd;

pub use self::{
    lost_version::Held,
    moving::{MoveStage, united_root},
    outline::Outline,
};

/// A whole CRD as JSON. An edit gives a new one, and sends nothing.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Definition(Value);

/// Moves whenever a CRD's spec changes, or the CRD is made anew.
#[derive(Clone, Debug, PartialEq)]
pub struct SpecRevision(Value, i64);

impl Definition {
    /// Of the metadata, only the name, labels and annotations are kept.
    pub fn of_manifest(json: &str) -> serde_json::Result<Self> {
        let mut manifest: Value = serde_json::from_str(json)?;
        let given = &mut manifest["metadata"];
        let mut metadata = json!({
            "name": given["name"].take(),
            "labels": given["labels"].take(),
            "annotations": given["annotations"].take(),
        });
        drop_nulls(&mut metadata);
        Ok(Self(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": manifest["spec"].take(),
        })))
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn revision(&self) -> SpecRevision {
        SpecRevision(self.0["metadata"]["uid"].clone(), self.generation())
    }

    /// In the words of the server's conditions. `None` if it is established.
    pub fn why_not_established(&self) -> Option<String> {
        let conditions = self.0["status"]["conditions"].as_array();
        let of_type = |name: &str| {
            conditions?
                .iter()
                .find(|condition| condition["type"] == name)
        };
        let [names, established] = ["NamesAccepted", "Established"].map(of_type);
        let is_true = |condition: &&Value| condition["status"] == "True";
        if established.as_ref().is_some_and(is_true) {
            return None;
        }
        let unmet = names
            .into_iter()
            .chain(established)
            .find(|condition| !is_true(condition));
        let cause = unmet.and_then(|condition| condition["message"].as_str());
        Some(cause.unwrap_or("it has given no reason").to_owned())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.0["metadata"].get("deletionTimestamp").is_some()
    }

    pub fn generation(&self) -> i64 {
        self.0["metadata"]["generation"]
            .as_i64()
            .unwrap_or_default()
    }

    pub fn crd(&self) -> serde_json::Result<Crd> {
        let mut json = self.0.clone();
        drop_nulls(&mut json);
        Crd::parse(json.to_string().as_bytes())
    }

    pub fn storage(&self) -> &str {
        let stored = self
            .versions()
            .iter()
            .find(|version| version["storage"] == true);
        stored
            .and_then(|version| version["name"].as_str())
            .unwrap_or_default()
    }

    pub fn serves(&self, name: &str) -> bool {
        self.version(name)
            .is_some_and(|version| version["served"] == true && !unserved::is_read_only(version))
    }

    /// The version's `openAPIV3Schema`. It is null if there is no such version.
    pub fn schema(&self, name: &str) -> &Value {
        self.version(name).map_or(
            &Value::Null,
            |version| &version["schema"]["openAPIV3Schema"],
        )
    }

    /// Whether the two differ in nothing that an edit sets.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.content() == other.content()
    }

    pub fn with_spec_of(&self, other: &Self) -> Self {
        let mut edited = self.clone();
        edited.0["spec"] = other.0["spec"].clone();
        edited
    }

    pub fn with_versions_of(&self, other: &Self) -> Self {
        let mut edited = self.clone();
        edited.edit_versions(|versions| *versions = other.versions().to_vec());
        edited
    }

    /// Tells two states of the CRD apart, with no need to keep them.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.content(), self.stored_versions()).hash(&mut hasher);
        hasher.finish()
    }

    fn content(&self) -> [Option<&Value>; 3] {
        ["/spec", "/metadata/labels", "/metadata/annotations"].map(|part| self.0.pointer(part))
    }

    pub fn versions(&self) -> &[Value] {
        self.0["spec"]["versions"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    pub fn versions_lacked_by(&self, other: &Self) -> Vec<String> {
        let names = self
            .versions()
            .iter()
            .filter_map(|version| version["name"].as_str());
        names
            .filter(|name| other.version(name).is_none())
            .map(str::to_owned)
            .collect()
    }

    fn version(&self, name: &str) -> Option<&Value> {
        self.versions()
            .iter()
            .find(|version| version["name"] == name)
    }

    fn edit_versions(&mut self, edit: impl FnOnce(&mut Vec<Value>)) {
        if let Some(versions) = self.0["spec"]["versions"].as_array_mut() {
            edit(versions);
        }
    }

    /// `edit` gets each version's name and `openAPIV3Schema`.
    fn edit_schemas(&mut self, mut edit: impl FnMut(&str, &mut Value)) {
        self.edit_versions(|versions| {
            for version in versions {
                let name = version["name"].as_str().unwrap_or_default().to_owned();
                if let Some(root) = version.pointer_mut("/schema/openAPIV3Schema") {
                    edit(&name, root);
                }
            }
        });
    }

    /// Takes the place of the version of that name, if there is one.
    fn put_version(&mut self, version: Value) {
        self.edit_versions(|versions| {
            match versions
                .iter_mut()
                .find(|held| held["name"] == version["name"])
            {
                Some(held) => *held = version,
                None => versions.push(version),
            }
        });
    }

    fn stored_versions(&self) -> &[Value] {
        self.0["status"]["storedVersions"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    fn remove_annotation(&mut self, name: &str) {
        if let Some(Value::Object(all)) = self.0.pointer_mut("/metadata/annotations") {
            all.remove(name);
        }
    }
}

/// They make up most of a CRD. Any other object is left as it is.
pub fn drop_descriptions(crd: &mut Value) {
    let versions = crd
        .pointer_mut("/spec/versions")
        .and_then(Value::as_array_mut);
    let schemas = versions
        .into_iter()
        .flatten()
        .filter_map(|version| version.pointer_mut("/schema/openAPIV3Schema"));
    schemas.for_each(|schema| remove_keyword(schema, "description"));
}
