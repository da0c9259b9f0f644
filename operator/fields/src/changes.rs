//! How an object's values differ before and after a write.

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

use super::{Path, Schema, Step, is_metadata, values::is_value};

/// The server changes these on any write.
const BOOKKEEPING: [&str; 3] = [
    "/metadata/managedFields",
    "/metadata/resourceVersion",
    "/metadata/generation",
];

/// One value that differs between two states of an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub kind: ChangeKind,
    pub path: Path,
    /// Where the value was.
    pub pointer: PointerBuf,
}

/// Says how a value differs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeKind {
    Vanished,
    Altered,
    /// A list without keys has all its items still, in another order.
    Reordered,
    /// Not counted where the schema's default explains it.
    Added,
}

impl Change {
    pub fn alters_annotation(&self, name: &str) -> bool {
        self.kind == ChangeKind::Altered
            && self.path == ["metadata", "annotations", name].map(Step::field)
    }

    pub fn is_in_metadata(&self) -> bool {
        is_metadata(&self.path)
    }
}

pub fn changes(before: &Value, after: &Value, schema: &Schema) -> Vec<Change> {
    let mut walk = Walk::default();
    walk.compare(Some(before), Some(after), schema, Pointer::root());
    walk.found
}

#[derive(Default)]
struct Walk {
    path: Path,
    found: Vec<Change>,
}

impl Walk {
    fn compare(
        &mut self,
        before: Option<&Value>,
        after: Option<&Value>,
        schema: &Schema,
        pointer: &Pointer,
    ) {
        if BOOKKEEPING.contains(&pointer.as_str()) {
            return;
        }
        match (
            before.filter(|value| is_value(value)),
            after.filter(|value| is_value(value)),
        ) {
            (old, new) if old == new => {}
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                for name in old
                    .keys()
                    .chain(new.keys().filter(|name| !old.contains_key(*name)))
                {
                    let pointer = pointer.with_trailing_token(name);
                    self.descend(
                        Step::field(name),
                        old.get(name),
                        new.get(name),
                        schema,
                        &pointer,
                    );
                }
            }
            (Some(Value::Array(old)), Some(Value::Array(new))) => {
                self.compare_lists(old, new, schema, pointer)
            }
            (None, _) if schema.default.is_some() => {}
            (None, _) => self.note(ChangeKind::Added, pointer),
            (_, None) => self.note(ChangeKind::Vanished, pointer),
            _ => self.note(ChangeKind::Altered, pointer),
        }
    }

    fn compare_lists(
        &mut self,
        before: &[Value],
        after: &[Value],
        schema: &Schema,
        pointer: &Pointer,
    ) {
        let is_ordered = !schema.is_granular();
        let partners = is_ordered
            .then(|| partners_in_order(before, after))
            .flatten();
        let partners = partners.unwrap_or_else(|| partners_by_identity(before, after, schema));
        for (index, (old, partner)) in before.iter().zip(&partners).enumerate() {
            let new = partner.map(|partner| &after[partner]);
            self.descend(
                Step::Index(index),
                Some(old),
                new,
                schema,
                &pointer.with_trailing_token(index),
            );
        }
        if is_ordered && !partners.iter().flatten().is_sorted() {
            self.note(ChangeKind::Reordered, pointer);
        }
        if after.len() > before.len() {
            self.path.push(Step::Index(before.len()));
            self.note(ChangeKind::Added, pointer);
            self.path.pop();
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

    fn note(&mut self, kind: ChangeKind, pointer: &Pointer) {
        self.found.push(Change {
            kind,
            path: self.path.clone(),
            pointer: pointer.to_buf(),
        });
    }
}

/// Where each old item is, if the new list has them all, in order, and only adds to them.
fn partners_in_order(before: &[Value], after: &[Value]) -> Option<Vec<Option<usize>>> {
    let mut candidates = after.iter().enumerate();
    let find = |old| {
        candidates
            .find(|(_, new)| only_adds(old, new))
            .map(|(index, _)| Some(index))
    };
    before.iter().map(find).collect()
}

fn only_adds(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().all(|(name, field)| {
            !is_value(field) || new.get(name).is_some_and(|kept| only_adds(field, kept))
        }),
        (Value::Array(old), Value::Array(new)) => partners_in_order(old, new).is_some(),
        _ => old == new,
    }
}

/// Pairs items by key. Without keys, equal items pair first and the rest in order.
fn partners_by_identity(before: &[Value], after: &[Value], schema: &Schema) -> Vec<Option<usize>> {
    let identity = |item: &Value| {
        schema
            .item_step(item)
            .unwrap_or_else(|| Step::member(item.clone()))
    };
    let mut spare: Vec<_> = after.iter().map(identity).enumerate().collect();
    let take_equal = |wanted| {
        let position = spare.iter().position(|(_, step)| *step == wanted)?;
        Some(spare.remove(position).0)
    };
    let equal: Vec<_> = before.iter().map(identity).map(take_equal).collect();
    let mut spare = spare.into_iter().map(|(index, _)| index);
    equal
        .into_iter()
        .map(|partner| partner.or_else(|| spare.next()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ChangeKind::*, *};
    use crate::testing::{keyed, list, spec, text};

    fn changed(before: Value, after: Value) -> Vec<(String, ChangeKind)> {
        let schema = spec(json!({
            "args": list(text()),
            "ports": keyed(&["name"], json!({"name": text()})),
            "tier": {"type": "string", "default": "x"},
        }));
        let [before, after] = [(before, 1), (after, 2)].map(
            |(spec, generation)| json!({"metadata": {"generation": generation}, "spec": spec}),
        );
        let found = changes(&before, &after, &schema).into_iter();
        found
            .map(|change| (change.pointer.to_string(), change.kind))
            .collect()
    }

    #[test]
    fn defaults_and_the_order_of_keyed_items_are_no_change() {
        let before = json!({"ports": [{"name": "a"}, {"name": "b"}], "n": 0, "mode": "A"});
        let after = json!({"ports": [{"name": "b"}, {"name": "a"}], "tier": "x", "mode": "B"});

        assert_eq!(
            changed(before, after),
            [("/spec/mode".into(), Altered), ("/spec/n".into(), Vanished)]
        );
    }

    #[test]
    fn the_order_of_a_list_without_keys_counts() {
        let found = changed(json!({"args": ["a", "b"]}), json!({"args": ["b", "a"]}));

        assert_eq!(found, [("/spec/args".into(), Reordered)]);
    }

    #[test]
    fn items_that_are_put_in_front_or_filled_in_only_add() {
        let before = json!({"args": ["a", "b"], "pods": [{"name": "app"}]});
        let after = json!({
            "args": ["b", "a", "b"],
            "pods": [{"name": "sidecar"}, {"name": "app", "env": "x"}],
        });

        let found = changed(before, after);

        assert_eq!(
            Vec::from_iter(found.iter().map(|(_, kind)| *kind)),
            [Added; 3]
        );
    }
}
