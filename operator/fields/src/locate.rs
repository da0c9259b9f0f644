//! Follows a path into a value. Only the schema says what the keys of a list are.

use serde_json::Value;

use super::{Path, Schema, Step};

impl Step {
    /// The child of `value` that this step names.
    pub fn find<'v>(&self, value: &'v Value, schema: &Schema) -> Option<&'v Value> {
        match self {
            Self::Field(name) => value.get(name),
            Self::Index(index) => value.get(index),
            Self::Member(json) => {
                let member: Value = serde_json::from_str(json).ok()?;
                value.as_array()?.iter().find(|item| is_same(item, &member))
            }
            Self::Key(_) => {
                let keys = self.key_fields();
                let matches = |item: &&Value| {
                    keys.iter().all(|(name, key)| {
                        schema
                            .key_value(item, name)
                            .is_some_and(|held| is_same(held, key))
                    })
                };
                value.as_array()?.iter().find(matches)
            }
        }
    }
}

fn is_same(a: &Value, b: &Value) -> bool {
    a == b || (a.is_number() && a.as_f64() == b.as_f64())
}

/// The value at `path`.
pub fn locate<'v>(mut value: &'v Value, mut schema: &Schema, path: &[Step]) -> Option<&'v Value> {
    for step in path {
        value = step.find(value, schema)?;
        schema = schema.child_or_any(step);
    }
    Some(value)
}

/// A path into `value` as entries name it: with keys and members in place of indexes, and no
/// further than a value that is owned as a whole.
pub fn owned_path(value: &Value, mut schema: &Schema, path: &[Step]) -> Path {
    let (mut value, mut named) = (Some(value), Path::new());
    for step in path {
        if value.is_some_and(|value| schema.owns_whole(value)) {
            break;
        }
        value = value.and_then(|value| step.find(value, schema));
        let by_key = value.and_then(|item| schema.item_step(item));
        named.push(by_key.unwrap_or_else(|| step.clone()));
        schema = schema.child_or_any(step);
    }
    named
}
