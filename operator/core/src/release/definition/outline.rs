//! As much of a lost schema as its managedFields entries show.
//!
//! Without a schema the server takes every list for atomic and every map for granular. Behind a
//! webhook it could then not say who owns a list's items, or a map that is owned as a whole.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{FieldSet, Schema, Step};
use serde_json::{Value, json};

/// Gathers the lists and maps that a lost version's entries show, to make a schema of them.
#[derive(Default)]
pub struct Outline {
    fields: BTreeMap<String, Outline>,
    items: Option<Box<Outline>>,
    /// The types of each key of a keyed list, or under the empty name, of a set's members.
    keys: BTreeMap<String, BTreeSet<&'static str>>,
    is_owned_whole: bool,
    is_owned_in_parts: bool,
}

impl Outline {
    /// `content` is the object as the lost version has it, and `target` the target's schema.
    pub fn add(&mut self, owned: &FieldSet, content: &Value, target: &Schema) {
        let is_filled = content.as_object().is_some_and(|fields| !fields.is_empty());
        self.is_owned_whole |= is_filled && !owned.has_children() && !target.is_granular();
        self.is_owned_in_parts |= owned.has_children();
        for (step, below) in owned.children() {
            let target = target.child_or_any(step);
            match step {
                Step::Field(name) if content[name].is_object() || content[name].is_array() => {
                    self.fields
                        .entry(name.clone())
                        .or_default()
                        .add(below, &content[name], target);
                }
                Step::Key(_) => {
                    let keys = step.key_fields();
                    for (name, key) in &keys {
                        self.keys
                            .entry(name.clone())
                            .or_default()
                            .insert(type_of(key));
                    }
                    let mut items = content.as_array().into_iter().flatten();
                    let item = items.find(|item| keys.iter().all(|(name, key)| item[name] == *key));
                    self.items.get_or_insert_default().add(
                        below,
                        item.unwrap_or(&Value::Null),
                        target,
                    );
                }
                Step::Member(member) => {
                    let member = serde_json::from_str(member).unwrap_or_default();
                    self.keys
                        .entry(String::new())
                        .or_default()
                        .insert(type_of(&member));
                }
                Step::Field(_) | Step::Index(_) => {}
            }
        }
    }

    /// An `openAPIV3Schema` that prunes nothing.
    pub fn schema(&self) -> Value {
        let mut root = free_form();
        for (name, field) in self.declared().filter(|(name, _)| *name != "metadata") {
            root["properties"][name] = field;
        }
        root
    }

    fn declared(&self) -> impl Iterator<Item = (&String, Value)> {
        self.fields
            .iter()
            .filter_map(|(name, field)| Some((name, field.unless_deduced()?)))
    }

    /// `None` where the server would come to the same without a schema.
    fn unless_deduced(&self) -> Option<Value> {
        let mut schema = if let Some(types) = self.keys.get("") {
            json!({"type": "array", "x-kubernetes-list-type": "set", "items": of_types(types)})
        } else if let Some(items) = &self.items {
            let mut item = items.object();
            for (name, types) in &self.keys {
                item["properties"][name] = of_types(types);
            }
            let keys = Vec::from_iter(self.keys.keys());
            item["required"] = json!(keys);
            json!({
                "type": "array",
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": keys,
                "items": item,
            })
        } else {
            Some(self.object()).filter(|object| *object != free_form())?
        };
        schema["nullable"] = json!(true);
        Some(schema)
    }

    fn object(&self) -> Value {
        let mut object = free_form();
        for (name, field) in self.declared() {
            object["properties"][name] = field;
        }
        if self.is_owned_whole && !self.is_owned_in_parts {
            object["x-kubernetes-map-type"] = json!("atomic");
        }
        object
    }
}

fn free_form() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::Object(_) => "object",
        _ => "string",
    }
}

fn of_types(types: &BTreeSet<&str>) -> Value {
    match Vec::from_iter(types.iter().copied())[..] {
        ["object"] => {
            json!({
                "type": "object",
                "x-kubernetes-preserve-unknown-fields": true,
                "x-kubernetes-map-type": "atomic",
            })
        }
        [name] => json!({"type": name}),
        _ => json!({"x-kubernetes-int-or-string": true}),
    }
}
