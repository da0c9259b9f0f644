//! The schema of a built-in kind, from the server's OpenAPI document.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::Schema;

/// No built-in kind nests its types this deep.
const MAX_DEPTH: usize = 30;

/// Its types stay unparsed: one kind needs few of them.
#[derive(Deserialize)]
pub struct OpenApi {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    schemas: BTreeMap<String, Box<RawValue>>,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "x-kubernetes-group-version-kind", default)]
    kinds: Vec<Value>,
}

impl OpenApi {
    pub fn schema_of(&self, group: &str, version: &str, kind: &str) -> Option<Schema> {
        let wanted = json!({"group": group, "version": version, "kind": kind});
        let is_wanted = |raw: &RawValue| {
            serde_json::from_str::<Head>(raw.get()).is_ok_and(|head| head.kinds.contains(&wanted))
        };
        let (name, _) = self
            .components
            .schemas
            .iter()
            .find(|(_, raw)| is_wanted(raw))?;
        let root = self.structural(&json!({"$ref": name}), &mut Vec::new());
        serde_json::from_value(root).ok().map(Schema::root)
    }

    /// As a CRD would say it. Defaults are left out: here most only stand for Go's zero values.
    /// `around` names the types that this one is part of.
    fn structural(&self, node: &Value, around: &mut Vec<String>) -> Value {
        let reference = node["$ref"].as_str().or(node["allOf"][0]["$ref"].as_str());
        let mut schema = match reference.and_then(|reference| reference.rsplit('/').next()) {
            Some(name) => self.named(name, around),
            None => self.inline(node, around),
        };
        for key in [
            "x-kubernetes-list-type",
            "x-kubernetes-list-map-keys",
            "x-kubernetes-map-type",
        ] {
            if let Some(value) = node.get(key) {
                schema[key] = value.clone();
            }
        }
        // Older kinds say it only in the terms of strategic merge patches.
        let merges = node["x-kubernetes-patch-strategy"]
            .as_str()
            .is_some_and(|how| how.contains("merge"));
        if merges && schema.get("x-kubernetes-list-type").is_none() {
            let key = node.get("x-kubernetes-patch-merge-key");
            schema["x-kubernetes-list-type"] = json!(if key.is_some() { "map" } else { "set" });
            schema["x-kubernetes-list-map-keys"] = json!(Vec::from_iter(key));
        }
        schema
    }

    fn named(&self, name: &str, around: &mut Vec<String>) -> Value {
        let is_endless = around.len() >= MAX_DEPTH || around.iter().any(|outer| outer == name);
        let raw = self.components.schemas.get(name).filter(|_| !is_endless);
        let Some(node) = raw.and_then(|raw| serde_json::from_str(raw.get()).ok()) else {
            return free_form();
        };
        around.push(name.to_owned());
        let schema = self.structural(&node, around);
        around.pop();
        schema
    }

    fn inline(&self, node: &Value, around: &mut Vec<String>) -> Value {
        if let Some(fields) = node["properties"].as_object() {
            let fields = fields
                .iter()
                .map(|(name, field)| (name.clone(), self.structural(field, around)));
            return json!({"type": "object", "properties": Map::from_iter(fields)});
        }
        match (node["type"].as_str(), node.get("additionalProperties")) {
            (Some("array"), _) => {
                json!({"type": "array", "items": self.structural(&node["items"], around)})
            }
            (Some("object"), Some(values)) => {
                json!({"type": "object", "additionalProperties": self.structural(values, around)})
            }
            (None, _) if node.get("oneOf").is_some() => json!({}),
            (Some("object") | None, _) => free_form(),
            (Some(scalar), _) => json!({"type": scalar}),
        }
    }
}

fn free_form() -> Value {
    json!({"x-kubernetes-preserve-unknown-fields": true})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Step;

    #[test]
    fn references_are_followed_to_their_end_and_merged_lists_are_keyed() {
        let node = json!({"allOf": [{"$ref": "#/components/schemas/Node"}]});
        let children = json!({
            "type": "array",
            "items": node,
            "x-kubernetes-patch-strategy": "merge,retainKeys",
            "x-kubernetes-patch-merge-key": "name",
        });
        let document = json!({"components": {"schemas": {
            "Node": {"properties": {"name": {"type": "string", "default": ""}, "children": children}},
            "Tree": {
                "properties": {"spec": node},
                "x-kubernetes-group-version-kind": [{"group": "", "version": "v1", "kind": "Tree"}],
            },
        }}});
        let document: OpenApi = serde_json::from_str(&document.to_string()).unwrap();

        let tree = document.schema_of("", "v1", "Tree").unwrap();

        let spec = tree.at(&[Step::field("spec")]);
        assert!(spec.field("children").unwrap().is_granular() && spec.field("other").is_none());
        assert!(!spec.field("name").unwrap().is_default(&json!("")));
        assert!(document.schema_of("apps", "v1", "Tree").is_none());
    }
}
