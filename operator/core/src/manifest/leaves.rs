//! An object as the list of its values, each with its path.

use restow_fields::{Path, Step, children};
use serde_json::Value;

use super::LAST_APPLIED;

/// A scalar, or an empty list or map. Its path names list items by their index.
pub(super) struct Leaf<'v> {
    pub path: Path,
    pub value: &'v Value,
}

impl Leaf<'_> {
    /// The same for this field in every item of a list.
    pub fn pattern(&self) -> Path {
        let step = |step: &Step| match step {
            Step::Index(_) => Step::Index(0),
            field => field.clone(),
        };
        self.path.iter().map(step).collect()
    }

    pub fn indexes(&self) -> Vec<Step> {
        let items = self.path.iter().filter(|step| step.is_item());
        items.cloned().collect()
    }

    /// The outermost list that holds it, or else the leaf itself.
    pub fn part(&self) -> &[Step] {
        let first_item = self.path.iter().position(Step::is_item);
        &self.path[..first_item.unwrap_or(self.path.len())]
    }
}

/// The path with this pattern and these indexes.
pub(super) fn path_with(pattern: &[Step], indexes: &[Step]) -> Path {
    let mut indexes = indexes.iter();
    let step = |step: &Step| match step {
        Step::Index(_) => indexes.next().unwrap_or(step).clone(),
        field => field.clone(),
    };
    pattern.iter().map(step).collect()
}

/// Of the metadata, only labels and annotations: a webhook can change nothing else there.
pub(super) fn leaves(object: &Value) -> Vec<Leaf<'_>> {
    let mut pending = Vec::new();
    for (step, value) in children(object) {
        if step.is_field("metadata") {
            for map in ["labels", "annotations"] {
                let own = children(&value[map]).filter(|(key, _)| !key.is_field(LAST_APPLIED));
                let path = |key| vec![step.clone(), Step::field(map), key];
                pending.extend(own.map(|(key, value)| (path(key), value)));
            }
        } else if !(step.is_field("apiVersion") || step.is_field("kind")) {
            pending.push((vec![step], value));
        }
    }
    let mut found = Vec::new();
    while let Some((path, value)) = pending.pop() {
        let before = pending.len();
        pending.extend(children(value).map(|(step, child)| ([&path[..], &[step]].concat(), child)));
        if pending.len() == before {
            found.push(Leaf { path, value });
        }
    }
    found.reverse();
    found
}

/// Makes the lists and maps on the way. Fails if another value is there already.
pub(super) fn insert(object: &mut Value, path: &[Step], value: &Value) -> bool {
    let child = match (path.first(), &mut *object) {
        (None, Value::Null) => {
            *object = value.clone();
            return true;
        }
        (None, held) => return held == value,
        (Some(Step::Field(name)), parent @ (Value::Null | Value::Object(_))) => &mut parent[name],
        (Some(Step::Index(_)), Value::Null) => {
            *object = Value::Array(Vec::new());
            return insert(object, path, value);
        }
        (Some(Step::Index(index)), Value::Array(items)) => {
            items.resize(items.len().max(index + 1), Value::Null);
            &mut items[*index]
        }
        _ => return false,
    };
    insert(child, &path[1..], value)
}

/// Takes out the list items that [`insert`] has left empty.
pub(super) fn close_gaps(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(close_gaps),
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(close_gaps);
        }
        _ => {}
    }
}
