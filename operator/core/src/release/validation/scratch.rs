//! A CRD that exists for a moment, so that the server can be asked what a schema makes of an object.

use std::collections::BTreeMap;

use restow_fields::{RawSchema, Schema, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cel::{RULES, without_transition};
use crate::release::{Definition, keywords::edit_keywords};

const KIND: &str = "Draft";
/// A CRD can never lose its storage version, so that one holds no schema.
const STORAGE: &str = "v1";

/// The scratch CRD for the kinds of one API group. Its name is fixed, so that a role can be limited
/// to it, and so that any later run finds it. It only ever gets dry runs, and so has no objects.
pub struct ScratchCrd {
    pub group: String,
}

/// One schema, as a scratch CRD serves it.
pub struct ScratchVersion {
    /// It comes from the schema, so that a server which lags answers 404, and never by another.
    pub name: String,
    pub schema: Schema,
    json: Value,
}

impl ScratchCrd {
    pub const PLURAL: &str = "drafts";

    pub fn for_group(group: &str) -> Self {
        Self {
            group: format!("{group}.scratch.restow.dev"),
        }
    }

    pub fn name(&self) -> String {
        format!("{}.{}", Self::PLURAL, self.group)
    }

    /// No version has a status subresource, so that a create validates the status too. `now` is the
    /// scratch CRD that this takes the place of.
    pub fn with_versions(&self, versions: &[&ScratchVersion], now: Option<&Definition>) -> Value {
        let version = |name: &str, schema: Value| {
            let is_storage = name == STORAGE;
            json!({
                "name": name,
                "served": !is_storage,
                "storage": is_storage,
                "schema": {"openAPIV3Schema": schema},
            })
        };
        let storage = version(STORAGE, json!({"type": "object"}));
        let by_name = BTreeMap::from_iter(versions.iter().map(|it| (&it.name, &it.json)));
        let served = by_name
            .into_iter()
            .map(|(name, json)| version(name, json.clone()));
        let earlier = now.into_iter().flat_map(Definition::versions);
        let earlier = Vec::from_iter(earlier.filter_map(|version| version["name"].as_str()));
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": self.name(),
                "annotations": {"restow.dev/allow-removal": earlier.join(",")},
            },
            "spec": {
                "group": self.group,
                "names": {"kind": KIND, "plural": Self::PLURAL},
                "scope": "Cluster",
                "versions": Vec::from_iter(served.chain([storage])),
            },
        })
    }

    /// The object as a new one of this CRD. A rule sees no other metadata than its names.
    pub fn draft_of(&self, object: &Value, version: &ScratchVersion) -> Value {
        let mut draft = object.clone();
        let [name, prefix] = ["name", "generateName"].map(|key| &object["metadata"][key]);
        draft["metadata"] = json!({"name": name, "generateName": prefix});
        draft["apiVersion"] = json!(format!("{}/{}", self.group, version.name));
        draft["kind"] = json!(KIND);
        draft
    }
}

impl ScratchVersion {
    /// From an `openAPIV3Schema`.
    pub fn of(schema: &Value) -> Option<Self> {
        let json = for_creates(schema);
        Some(Self {
            name: format!("s{:x}", digest(&json)),
            schema: Schema::root(RawSchema::deserialize(&json).ok()?),
            json,
        })
    }
}

/// The server skips a rule about `oldSelf` in a create. And the object's own type is not the draft's.
fn for_creates(schema: &Value) -> Value {
    let mut schema = schema.clone();
    edit_keywords(&mut schema, &|keywords| {
        let rules = keywords.get_mut(RULES).and_then(Value::as_array_mut);
        for rule in rules.into_iter().flatten() {
            *rule = json!({
                "rule": without_transition(rule),
                "message": rule["message"],
                "fieldPath": rule["fieldPath"],
            });
        }
    });
    for own in ["/properties/apiVersion", "/properties/kind"] {
        if let Some(field) = schema.pointer_mut(own) {
            *field = json!({"type": "string"});
        }
    }
    schema
}
