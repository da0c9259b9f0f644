//! Who owns what, as real applies show it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Kind;
use crate::{reshape::STAMP, strings};

/// From the JSON pointer of each owned value to its managers, each followed by its subresource.
pub type Owners = BTreeMap<String, BTreeSet<String>>;

impl Kind {
    /// Those with whom a stranger's apply conflicts when it changes one value, for each value in
    /// turn.
    pub fn owners(&self, version: &str, name: &str) -> Owners {
        let mut object = self.get(version, name);
        object["metadata"]
            .as_object_mut()
            .expect("metadata")
            .retain(|key, _| key == "labels" || key == "annotations");
        // A webhook's stamp conflicts with whoever it was last made for.
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(STAMP);
        }
        let crd = self.crd();
        let defined = crd["spec"]["versions"]
            .as_array()
            .and_then(|all| all.iter().find(|v| v["name"] == version));
        let mut changes = Vec::new();
        for part in ["metadata", "spec", "status"] {
            let schema =
                &defined.expect("the version")["schema"]["openAPIV3Schema"]["properties"][part];
            collect_changes(&object[part], schema, format!("/{part}"), &mut changes);
        }
        let mut owners = Owners::new();
        for (pointer, value) in changes {
            let mut changed = object.clone();
            *changed.pointer_mut(&pointer).expect("a value") = value;
            let side = if pointer.starts_with("/status/") {
                " status"
            } else {
                ""
            };
            let reply = self.apply(&format!("stranger {version} dry-run{side}"), name, changed);
            assert!(
                reply.is_ok() || [409, 422].contains(&reply.code),
                "{pointer} of {name}: {reply:?}"
            );
            for cause in reply.body["details"]["causes"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|_| reply.code == 409)
            {
                // An annotation in which a webhook stashes the value is no ownership of the value.
                if cause["field"]
                    .as_str()
                    .is_some_and(|field| field.ends_with("/stash") || field.ends_with(STAMP))
                {
                    continue;
                }
                let quoted = cause["message"]
                    .as_str()
                    .unwrap_or_default()
                    .split('"')
                    .skip(1)
                    .step_by(2);
                owners
                    .entry(pointer.clone())
                    .or_default()
                    .insert(Vec::from_iter(quoted).join(" "));
            }
        }
        owners
    }

    /// The spec and status that would be left if this writer applied nothing but `kept`.
    pub fn left_by(&self, writer: &str, name: &str, kept: Value) -> Value {
        let left = self.apply(&format!("{writer} dry-run"), name, kept).ok();
        json!({"spec": left["spec"], "status": left["status"]})
    }
}

/// Another value for each scalar, in the same format.
fn collect_changes(
    value: &Value,
    schema: &Value,
    pointer: String,
    changes: &mut Vec<(String, Value)>,
) {
    let other_choice = schema["enum"]
        .as_array()
        .and_then(|members| members.iter().find(|member| *member != value));
    let changed = match value {
        Value::Null => return,
        // The fixtures' `ref` holds enums that are valid only together.
        Value::Object(fields) if fields.len() > 1 && pointer.ends_with("/ref") => {
            let other = |(name, field): (&String, &Value)| {
                let members = strings(&schema["properties"][name]["enum"]);
                (
                    name.clone(),
                    json!(members.into_iter().find(|member| field != member)),
                )
            };
            fields.iter().map(other).collect()
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let schema = schema["properties"]
                    .get(name)
                    .unwrap_or(&schema["additionalProperties"]);
                collect_changes(
                    field,
                    schema,
                    format!("{pointer}/{}", name.replace('/', "~1")),
                    changes,
                );
            }
            return;
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                // Another key makes another item.
                let mut item = item.clone();
                strings(&schema["x-kubernetes-list-map-keys"])
                    .into_iter()
                    .for_each(|key| item[key] = Value::Null);
                collect_changes(
                    &item,
                    &schema["items"],
                    format!("{pointer}/{index}"),
                    changes,
                );
            }
            return;
        }
        _ if other_choice.is_some() => other_choice.cloned().unwrap_or_default(),
        Value::Bool(flag) => json!(!flag),
        Value::Number(number) => json!(number.as_i64().unwrap_or_default() ^ 64),
        Value::String(text) => json!(
            text.split(':')
                .map(|part| format!("7{part}"))
                .collect::<Vec<_>>()
                .join(":")
        ),
    };
    changes.push((pointer, changed));
}
