//! Questions about an object's values: what a schema would prune or default, and what a write changed.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

use super::{Path, Schema, Step, display_path, schema::Shape};

/// Null and `[]` say nothing that their absence does not. `{}`, `0`, `false` and `""` can.
fn is_value(value: &Value) -> bool {
    !value.is_null() && !value.as_array().is_some_and(Vec::is_empty)
}

fn children(value: &Value) -> impl Iterator<Item = (Step, &Value)> {
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, child)| (Step::field(name), child));
    let items = value.as_array().into_iter().flatten().enumerate();
    fields.chain(items.map(|(index, item)| (Step::Index(index), item)))
}

/// Visits every value for which `schema` has a place. What it preserves without knowing it is not entered.
fn walk(
    value: &Value,
    schema: &Schema,
    path: &mut Path,
    visit: &mut impl FnMut(&Value, &Schema, &[Step]),
) {
    if schema.shape == Shape::Any {
        return;
    }
    visit(value, schema, path);
    for (step, child) in children(value) {
        if let Some(below) = schema.child(&step) {
            path.push(step);
            walk(child, below, path, visit);
            path.pop();
        }
    }
}

/// The paths of the values in `content`, an object of schema `from`, that `to` prunes.
pub fn lacking(content: &Value, from: &Schema, to: &Schema) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    walk(content, to, &mut Vec::new(), &mut |value, to, path| {
        let pruned =
            children(value).filter(|(step, child)| to.child(step).is_none() && is_value(child));
        found.extend(pruned.map(|(step, _)| display_path(&[path, &[step]].concat(), from)));
    });
    found
}

/// The paths that `root` requires and `content` lacks. A default fills a field in before validation.
pub fn missing_required(content: &Value, root: &Schema) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    walk(
        content,
        root,
        &mut Vec::new(),
        &mut |value, schema, path| {
            let is_missing = |name: &&String| {
                value.is_object()
                    && value.get(name).is_none()
                    && schema.field(name).is_none_or(|f| f.default.is_none())
            };
            let missing = schema.required.iter().filter(is_missing);
            found.extend(
                missing.map(|name| display_path(&[path, &[Step::field(name)]].concat(), root)),
            );
        },
    );
    found
}

/// The paths of the values in `content` for which `root` asks another type.
pub fn mistyped(content: &Value, root: &Schema) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    walk(
        content,
        root,
        &mut Vec::new(),
        &mut |value, schema, path| {
            let fits = match (&schema.shape, value) {
                (_, Value::Null)
                | (Shape::Object { .. }, Value::Object(_))
                | (Shape::List { .. }, Value::Array(_)) => true,
                (Shape::Scalar(name), _) => match name.as_str() {
                    "string" => value.is_string(),
                    "boolean" => value.is_boolean(),
                    "number" => value.is_number(),
                    "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
                    _ => true,
                },
                _ => false,
            };
            found.extend((!fits).then(|| display_path(path, root)));
        },
    );
    found
}

/// Whether defaulting would add anything to `value`.
pub fn misses_defaults(value: &Value, schema: &Schema) -> bool {
    let here = match (&schema.shape, value) {
        (Shape::Object { fields, .. }, Value::Object(held)) => {
            fields.iter().any(|(name, field)| {
                field.default.is_some() && held.get(name).is_none_or(Value::is_null)
            })
        }
        _ => false,
    };
    here || children(value).any(|(step, child)| {
        schema
            .child(&step)
            .is_some_and(|below| misses_defaults(child, below))
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub kind: ChangeKind,
    pub path: Path,
    /// Where the value was, as a JSON pointer.
    pub pointer: PointerBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeKind {
    Vanished,
    Altered,
    /// Not counted where the schema's default explains it.
    Added,
}

/// How `after` differs from `before`, apart from the order of lists and the metadata that the server keeps.
pub fn changes(before: &Value, after: &Value, schema: &Schema) -> Vec<Change> {
    let mut walk = Changes::default();
    walk.compare(Some(before), Some(after), schema, Pointer::root());
    walk.found
}

#[derive(Default)]
struct Changes {
    path: Path,
    found: Vec<Change>,
}

impl Changes {
    fn compare(
        &mut self,
        before: Option<&Value>,
        after: Option<&Value>,
        schema: &Schema,
        pointer: &Pointer,
    ) {
        if [
            "/metadata/managedFields",
            "/metadata/resourceVersion",
            "/metadata/generation",
        ]
        .contains(&pointer.as_str())
        {
            return;
        }
        let kind = match (
            before.filter(|value| is_value(value)),
            after.filter(|value| is_value(value)),
        ) {
            (old, new) if old == new => return,
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                for name in old
                    .keys()
                    .chain(new.keys().filter(|name| !old.contains_key(*name)))
                {
                    self.descend(
                        Step::field(name),
                        old.get(name),
                        new.get(name),
                        schema,
                        &pointer.with_trailing_token(name),
                    );
                }
                return;
            }
            (Some(Value::Array(old)), Some(Value::Array(new))) => {
                return self.compare_lists(old, new, schema, pointer);
            }
            (None, _) if schema.default.is_some() => return,
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Vanished,
            _ => ChangeKind::Altered,
        };
        self.found.push(Change {
            kind,
            path: self.path.clone(),
            pointer: pointer.to_buf(),
        });
    }

    /// Pairs items by key. Without keys, equal items pair first and the rest in order.
    fn compare_lists(
        &mut self,
        before: &[Value],
        after: &[Value],
        schema: &Schema,
        pointer: &Pointer,
    ) {
        let identity = |item: &Value| {
            schema
                .item_step(item)
                .unwrap_or_else(|| Step::member(item.clone()))
        };
        let mut spare: Vec<_> = after.iter().map(|item| (identity(item), item)).collect();
        let partners: Vec<_> = before
            .iter()
            .map(identity)
            .map(|wanted| {
                spare
                    .iter()
                    .position(|(step, _)| *step == wanted)
                    .map(|index| spare.remove(index).1)
            })
            .collect();
        let mut spare = spare.into_iter().map(|(_, item)| item);
        for (index, (old, partner)) in before.iter().zip(partners).enumerate() {
            let new = partner.or_else(|| spare.next());
            self.descend(
                Step::Index(index),
                Some(old),
                new,
                schema,
                &pointer.with_trailing_token(index),
            );
        }
        if let Some(new) = spare.next() {
            self.descend(Step::Index(before.len()), None, Some(new), schema, pointer);
        }
    }

    fn descend(
        &mut self,
        step: Step,
        before: Option<&Value>,
        after: Option<&Value>,
        schema: &Schema,
        pointer: &Pointer,
    ) {
        let below = schema.child_or_any(&step);
        self.path.push(step);
        self.compare(before, after, below, pointer);
        self.path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{list, object, spec, text};

    #[test]
    fn pruned_values_are_named_without_keys_or_indexes() {
        let full = object(json!({"kept": text(), "gone": text()}));
        let less = object(json!({"kept": text()}));
        let map = |values: &Value| json!({"type": "object", "additionalProperties": values});
        let from =
            spec(json!({"rules": list(full.clone()), "byName": map(&full), "none": list(text())}));
        let to = spec(json!({"rules": list(less.clone()), "byName": map(&less)}));
        let content = json!({"spec": {"rules": [{"gone": ""}], "byName": {"secret": {"gone": "x"}}, "none": []}});
        assert_eq!(
            Vec::from_iter(lacking(&content, &from, &to)),
            ["spec.byName.*.gone", "spec.rules[].gone"]
        );
    }

    #[test]
    fn order_and_defaults_are_no_change() {
        let schema =
            spec(json!({"names": list(text()), "tier": {"type": "string", "default": "x"}}));
        let before = json!({"metadata": {"generation": 1}, "spec": {"names": ["a", "b"], "n": 0, "mode": "A"}});
        let after = json!({"metadata": {"generation": 2}, "spec": {"names": ["b", "a"], "tier": "x", "mode": "B"}});
        let mut found: Vec<_> = changes(&before, &after, &schema)
            .into_iter()
            .map(|c| (c.pointer.to_string(), c.kind))
            .collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(
            found,
            [
                ("/spec/mode".into(), ChangeKind::Altered),
                ("/spec/n".into(), ChangeKind::Vanished)
            ]
        );
    }
}
