//! A conversion between v1 and v2, put together from the things that real webhooks do.

mod catalog;
mod dependent;
mod edits;
pub mod varied;

use std::sync::Arc;

pub use catalog::catalog;
pub use dependent::dependent_changes;
pub use edits::rename_in_spec;
use serde_json::{Map, Value, json};

use crate::{
    Definition, Webhook,
    schema::{keyed, object, text, with},
};

pub const STAMP: &str = "example.com/converted-at";

type Fields = Map<String, Value>;
/// Converts the fields of one section in place. The second argument is the object's annotations.
type Convert = fn(&mut Fields, &mut Fields) -> Result<(), String>;

/// One change between the versions. No two use the same field name.
#[derive(Clone)]
pub struct Change {
    pub name: &'static str,
    old: Value,
    new: Value,
    up: Convert,
    down: Convert,
    /// v1 values that differ with the number, in pieces that can have different owners.
    pub sample: fn(u32) -> Vec<Value>,
}

/// Where in the object a change takes place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Spec,
    Status,
    /// `spec.inner`, which v2 calls `spec.outer`.
    Nested,
    /// Each item of the keyed list `spec.parts`.
    Items,
}

#[derive(Clone)]
pub struct Conversion {
    pub changes: Vec<(Section, Change)>,
    /// Refuses an object without `spec.id`, as real webhooks refuse partial objects.
    pub strict: bool,
    /// Puts a new stamp in an annotation on every conversion.
    pub noisy: bool,
}

impl Conversion {
    /// A strict conversion with every change, in spec and in status.
    pub fn everything() -> Self {
        let in_status = catalog()
            .into_iter()
            .filter(|change| !change.uses_annotations());
        let changes = catalog()
            .into_iter()
            .map(|c| (Section::Spec, c))
            .chain(in_status.map(|c| (Section::Status, c)));
        Self {
            changes: changes.collect(),
            strict: true,
            noisy: false,
        }
    }

    /// A lenient conversion with these changes, in spec.
    pub fn of(names: &[&str]) -> Self {
        let all = catalog().into_iter().chain(dependent_changes());
        let changes = Vec::from_iter(
            all.filter(|change| names.contains(&change.name))
                .map(|change| (Section::Spec, change)),
        );
        assert_eq!(changes.len(), names.len(), "one of {names:?} is unknown");
        Self {
            changes,
            strict: false,
            noisy: false,
        }
    }

    pub fn convert(&self, object: &mut Value, to: &str) -> Result<(), String> {
        if self.strict && object["spec"]["id"].is_null() {
            return Err("spec.id is missing".to_owned());
        }
        let mut annotations = object["metadata"]["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let (from_name, to_name) = if to == "v2" {
            ("inner", "outer")
        } else {
            ("outer", "inner")
        };
        if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
            spec.extend(
                spec.clone()
                    .remove(from_name)
                    .map(|nested| (to_name.to_owned(), nested)),
            );
            spec.remove(from_name);
        }
        for (section, change) in &self.changes {
            let places: Vec<&mut Value> = match section {
                Section::Spec => object.get_mut("spec").into_iter().collect(),
                Section::Status => object.get_mut("status").into_iter().collect(),
                Section::Nested => object
                    .pointer_mut(&format!("/spec/{to_name}"))
                    .into_iter()
                    .collect(),
                Section::Items => object
                    .pointer_mut("/spec/parts")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flatten()
                    .collect(),
            };
            for fields in places.into_iter().filter_map(Value::as_object_mut) {
                (if to == "v2" { change.up } else { change.down })(fields, &mut annotations)?;
            }
        }
        if self.noisy {
            annotations.insert(STAMP.to_owned(), json!(rand::random::<u64>().to_string()));
        }
        object["metadata"]["annotations"] = json!(annotations);
        Ok(())
    }

    pub fn webhook(&self) -> Webhook {
        let conversion = Arc::new(self.clone());
        Webhook::conversion(move |object, to| conversion.convert(object, to))
    }

    pub fn definition(&self, webhook: &Webhook) -> Definition {
        let version = |definition: Definition, name: &str, nested: &str| {
            let fields = |wanted: Section| {
                let changes = self
                    .changes
                    .iter()
                    .filter(|(section, _)| *section == wanted);
                let side = changes.map(|(_, change)| {
                    if name == "v1" {
                        &change.old
                    } else {
                        &change.new
                    }
                });
                side.cloned().fold(json!({"id": text()}), with)
            };
            let sections = json!({
                nested: object(fields(Section::Nested)),
                "parts": keyed("id", fields(Section::Items)),
            });
            definition.version_with_status(
                name,
                with(fields(Section::Spec), sections),
                fields(Section::Status),
            )
        };
        version(version(Definition::empty(), "v1", "inner"), "v2", "outer").converted_by(webhook)
    }
}

impl Change {
    pub fn uses_annotations(&self) -> bool {
        self.name.contains("annotation")
    }
}

/// Adds a piece to a manifest. Objects are merged, and so are list items with one `id`.
pub fn merge(manifest: &mut Value, piece: &Value) {
    match (manifest, piece) {
        (Value::Object(fields), Value::Object(more)) => {
            more.iter()
                .for_each(|(name, field)| merge(fields.entry(name).or_insert(Value::Null), field));
        }
        (Value::Array(items), Value::Array(more)) => {
            for item in more {
                let is_same = |known: &&mut Value| {
                    *known == item || (item["id"].is_string() && known["id"] == item["id"])
                };
                match items.iter_mut().find(is_same) {
                    Some(known) if known.is_object() && known != item => merge(known, item),
                    Some(_) => {}
                    None => items.push(item.clone()),
                }
            }
        }
        (other, _) => *other = piece.clone(),
    }
}
