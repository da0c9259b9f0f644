//! The values of one view of an object that another view does not hold in the same place.

use json_patch::jsonptr::PointerBuf;
use serde_json::Value;

use super::{
    Path, Pattern, Schema, Step, is_empty, is_metadata, is_respelled, same_meaning,
    values::children,
};

/// A scalar, an empty object, or the key of a map.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub kind: LeafKind,
    pub value: Value,
    /// Goes through lists by index.
    pub path: Path,
    pub pointer: PointerBuf,
    pub pattern: Pattern,
    /// Which item or map entry each wildcard of the pattern stands for, counted from 0.
    pub position: Vec<usize>,
    /// The schema fills in this very value, or one that holds it.
    pub is_default: bool,
    pub is_switch: bool,
    /// The other view has another value in this place.
    pub is_replaced: bool,
}

/// What a leaf stands for, since a map's key or an empty list can be lost as a value can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeafKind {
    Value,
    MapKey,
    /// The name of a field in free-form content. It can be data, or a field's name like any other.
    FreeFormKey,
    /// A null, or an empty list or map. It is no value, but keeps a default out.
    Empty,
    /// Part of the JSON in an annotation.
    Stashed,
}

impl Leaf {
    pub fn is_in_metadata(&self) -> bool {
        is_metadata(&self.path)
    }

    /// Whether it is this value, in any spelling.
    pub fn holds(&self, value: &Value) -> bool {
        self.value == *value || same_meaning(&self.value, value, Schema::any())
    }

    /// A scalar that becomes the first item of a list is still in the same position.
    pub fn is_at_position_of(&self, other: &Self) -> bool {
        self.position == other.position
            || (self.position.len() != other.position.len()
                && self.later_items() == other.later_items())
    }

    /// The position, less each first item.
    pub fn later_items(&self) -> Vec<usize> {
        let later = self.position.iter().filter(|index| **index > 0);
        later.copied().collect()
    }
}

/// The leaves of `content` that `other` does not have at the same path, in the order of `content`.
/// Of metadata, a webhook can change only labels and annotations.
pub fn leaves_not_in(content: &Value, other: &Value, schema: &Schema) -> Vec<Leaf> {
    let mut walk = Walk::default();
    let root = Node {
        value: content,
        other: Some(other),
        schema,
        pattern: Pattern::ROOT,
        is_default: false,
        kind: LeafKind::Value,
    };
    walk.visit(root);
    walk.found
}

#[derive(Default)]
struct Walk {
    path: Path,
    position: Vec<usize>,
    found: Vec<Leaf>,
}

#[derive(Clone, Copy)]
struct Node<'a> {
    value: &'a Value,
    other: Option<&'a Value>,
    schema: &'a Schema,
    pattern: Pattern,
    is_default: bool,
    kind: LeafKind,
}

impl Walk {
    fn visit(&mut self, mut node: Node) {
        if node.other == Some(node.value) {
            return;
        }
        node.is_default |= node.schema.is_default(node.value);
        match node.value {
            // An empty map says no more than an empty list. An empty struct can switch a thing on.
            Value::Object(fields) if fields.is_empty() && !node.schema.is_map() => {
                if !node.other.is_some_and(Value::is_object) {
                    self.note(node);
                }
            }
            empty if is_empty(empty) => self.note(Node {
                kind: LeafKind::Empty,
                ..node
            }),
            Value::Object(_) | Value::Array(_) => {
                for (index, (step, child)) in children(node.value).enumerate() {
                    if self.can_be_converted(&step) {
                        self.descend(node, step, index, child);
                    }
                }
            }
            scalar => {
                if !node
                    .other
                    .is_some_and(|other| is_respelled(scalar, other, node.schema))
                {
                    self.note(node);
                    self.visit_stash(node);
                }
            }
        }
    }

    fn can_be_converted(&self, step: &Step) -> bool {
        match &self.path[..] {
            [] => !step.is_field("apiVersion") && !step.is_field("kind"),
            [_] if is_metadata(&self.path) => {
                step.is_field("labels") || step.is_field("annotations")
            }
            _ => true,
        }
    }

    fn descend(&mut self, parent: Node, step: Step, index: usize, value: &Value) {
        let identity = parent.schema.item_step(value);
        let counterpart = identity.as_ref().unwrap_or(&step);
        let is_variable = parent.schema.is_variable(&self.path, &step);
        let node = Node {
            value,
            other: parent.other.and_then(|other| {
                // Most items stay where they were, which spares a scan of the list.
                let in_place = other
                    .get(index)
                    .filter(|item| parent.schema.item_step(item) == identity);
                in_place.or_else(|| counterpart.find(other, parent.schema))
            }),
            schema: parent.schema.child_or_any(&step),
            pattern: parent.pattern.child(parent.schema, &self.path, &step),
            ..parent
        };
        let key = match &step {
            Step::Field(name) if is_variable && node.other.is_none() && !value.is_null() => {
                Some(Value::from(name.as_str()))
            }
            _ => None,
        };
        self.path.push(step);
        self.position.extend(is_variable.then_some(index));
        if let Some(key) = &key {
            self.note(Node {
                value: key,
                schema: Schema::any(),
                pattern: node.pattern.of_key(),
                kind: if parent.schema.is_map() {
                    LeafKind::MapKey
                } else {
                    LeafKind::FreeFormKey
                },
                ..node
            });
        }
        self.visit(node);
        self.position
            .truncate(self.position.len() - usize::from(is_variable));
        self.path.pop();
    }

    fn visit_stash(&mut self, annotation: Node) {
        let parse = |text: &Value| {
            let parsed: Value = serde_json::from_str(text.as_str()?).ok()?;
            (parsed.is_object() || parsed.is_array()).then_some(parsed)
        };
        if is_metadata(&self.path)
            && annotation.kind == LeafKind::Value
            && let Some(stash) = parse(annotation.value)
        {
            self.visit(Node {
                value: &stash,
                other: annotation.other.and_then(parse).as_ref(),
                schema: Schema::any(),
                kind: LeafKind::Stashed,
                ..annotation
            });
        }
    }

    fn note(&mut self, node: Node) {
        let mut pointer = PointerBuf::root();
        for step in &self.path {
            match step {
                Step::Field(name) => pointer.push_back(name),
                Step::Index(index) => pointer.push_back(*index),
                Step::Key(_) | Step::Member(_) => {}
            }
        }
        self.found.push(Leaf {
            kind: node.kind,
            value: node.value.clone(),
            path: self.path.clone(),
            pointer,
            pattern: node.pattern,
            position: self.position.clone(),
            is_default: node.is_default,
            is_switch: node.schema.is_switch(node.value),
            is_replaced: node.other.is_some_and(|other| !other.is_null()),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{keyed, list, spec, text};

    fn moved(content: Value, other: Value) -> Vec<(String, Value)> {
        let schema = spec(json!({
            "args": list(text()),
            "env": {"type": "object", "additionalProperties": text()},
            "ports": keyed(&["name"], json!({"name": text()})),
            "wait": text(),
        }));
        let leaves = leaves_not_in(&content, &other, &schema).into_iter();
        leaves
            .filter(|leaf| leaf.kind != LeafKind::Empty)
            .map(|leaf| (leaf.pointer.to_string(), leaf.value))
            .collect()
    }

    #[test]
    fn keyed_items_are_matched_by_key_and_other_items_by_index() {
        let [a, b] = [json!({"name": "a"}), json!({"name": "b"})];
        let content = json!({"spec": {"args": ["x", "y"], "ports": [a, b], "wait": "90s"}});
        let other = json!({"spec": {"args": ["x", "z"], "ports": [b, a], "wait": "1m30s"}});

        assert_eq!(moved(content, other), [("/spec/args/1".into(), json!("y"))]);
    }

    #[test]
    fn the_key_of_a_map_is_a_value_and_an_empty_map_is_none() {
        let none = json!({"spec": {}});

        assert_eq!(moved(json!({"spec": {"env": {}}}), none.clone()), []);
        assert_eq!(
            moved(json!({"spec": {"env": {"A": "1"}}}), none),
            ["A", "1"].map(|value| ("/spec/env/A".into(), json!(value)))
        );
    }

    #[test]
    fn the_json_in_an_annotation_is_taken_apart_unless_both_views_have_it() {
        let with = |text: &str| json!({"metadata": {"uid": text, "annotations": {"a": text}}});

        let found = moved(with(r#"{"n":1,"m":2}"#), with(r#"{"m":2}"#));

        assert_eq!(found[1..], [("/metadata/annotations/a/n".into(), json!(1))]);
    }
}
