//! Carries ownership to another version by field name, as conversion `None` carries values.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    FieldSet, Path, Schema, Step, display_path_between,
    schema::{ListKind, Shape},
};

/// The answer depends on what the object holds.
#[derive(Debug, PartialEq)]
pub struct NeedsContent;

/// Gives a set of fields its equal in another version, where no webhook converts them.
pub struct Carry<'a> {
    /// `None` for a version that is gone from the CRD.
    pub from: Option<&'a Schema>,
    pub to: &'a Schema,
    pub content: Option<&'a Value>,
    /// An apply owns list items and leaves. An update also owns the maps and lists around them.
    pub applied: bool,
    /// What all entries in the old version own. Stands in for a schema that is gone.
    pub owned_in_version: &'a FieldSet,
    /// What all entries of the object own.
    pub owned: &'a FieldSet,
}

/// One node of the object, in both versions.
#[derive(Clone, Copy)]
struct Node<'a> {
    from: Option<&'a Schema>,
    to: &'a Schema,
    value: Option<&'a Value>,
}

impl<'a> Carry<'a> {
    /// The same ownership in the other version, and the paths that this version lacks.
    pub fn carry(&self, fields: &FieldSet) -> Result<(FieldSet, BTreeSet<String>), NeedsContent> {
        let root = Node {
            from: self.from,
            to: self.to,
            value: self.content,
        };
        let mut dropped = BTreeSet::new();
        Ok((
            self.visit(fields, root, &mut Vec::new(), &mut dropped)?,
            dropped,
        ))
    }

    fn visit(
        &self,
        owned: &FieldSet,
        node: Node<'a>,
        path: &mut Path,
        dropped: &mut BTreeSet<String>,
    ) -> Result<FieldSet, NeedsContent> {
        if owned.member && !owned.has_children() {
            return self.leaf(node, path);
        }
        let mut carried = FieldSet {
            member: owned.member,
            ..FieldSet::default()
        };
        for (step, child) in owned.children() {
            path.push(step.clone());
            match node.to.child(step) {
                None => {
                    dropped.insert(self.display(path));
                }
                Some(to) => {
                    let value = node
                        .value
                        .and_then(|value| step.find(value, node.from.unwrap_or(node.to)));
                    let from = node.from.map(|from| from.child_or_any(step));
                    let below = self.visit(child, Node { from, to, value }, path, dropped)?;
                    if swallows(node.to, step) {
                        carried.member |= !below.is_empty();
                    } else if let Some(step) = self.rekey(step, node.to, value)? {
                        carried.graft(&[step], &below);
                    } else {
                        dropped.insert(self.display(path));
                    }
                }
            }
            path.pop();
        }
        Ok(carried)
    }

    fn display(&self, path: &[Step]) -> String {
        display_path_between(path, self.from.unwrap_or(Schema::any()), self.to)
    }

    fn rekey(
        &self,
        step: &Step,
        list: &Schema,
        item: Option<&Value>,
    ) -> Result<Option<Step>, NeedsContent> {
        let unchanged = match (&list.shape, step) {
            (
                Shape::List {
                    kind: ListKind::Keyed(keys),
                    ..
                },
                _,
            ) => {
                let old = step.key_fields();
                old.len() == keys.len() && keys.iter().all(|key| old.contains_key(key))
            }
            (_, Step::Key(_) | Step::Index(_)) => false,
            _ => true,
        };
        if unchanged {
            return Ok(Some(step.clone()));
        }
        self.content.ok_or(NeedsContent)?;
        Ok(item.and_then(|item| list.item_step(item)))
    }

    /// The owner of an atomic list or map owns all its parts once it is granular.
    fn leaf(&self, node: Node<'a>, path: &[Step]) -> Result<FieldSet, NeedsContent> {
        let may_divide = node.to.is_granular() || node.to.shape == Shape::Any;
        let may_have_been_atomic = match node.from {
            Some(from) => {
                from.is_atomic()
                    || (from.shape == Shape::Any && matches!(node.to.shape, Shape::List { .. }))
            }
            None => {
                node.to.is_granular()
                    && !path.first().is_some_and(|step| step.is_field("metadata"))
                    && !self
                        .owned_in_version
                        .at(path)
                        .is_some_and(FieldSet::has_children)
            }
        };
        if !(may_divide && may_have_been_atomic) {
            return Ok(FieldSet::leaf());
        }
        self.content.ok_or(NeedsContent)?;
        let Some(value) = node.value else {
            return Ok(FieldSet::leaf());
        };
        let mut parts = self.parts(value, node.from, node.to);
        if node.from.is_none() && !self.has_unowned_part(&parts, value, node.to, path) {
            return Ok(FieldSet::leaf());
        }
        parts.member |= path.last().is_some_and(Step::is_item);
        Ok(parts)
    }

    /// Without the old schema, a bare list or map was either atomic, or empty when this manager
    /// wrote it.
    /// In the second case someone else, or a default, accounts for everything in it.
    fn has_unowned_part(
        &self,
        parts: &FieldSet,
        value: &Value,
        schema: &Schema,
        path: &[Step],
    ) -> bool {
        let unowned = self
            .owned
            .at(path)
            .map_or_else(|| parts.clone(), |owned| parts.difference(owned));
        unowned.leaves().iter().any(|part| {
            let is_default = |length| {
                let held = super::locate(value, schema, &part[..length]);
                held.is_some() && held == schema.at(&part[..length]).default.as_ref()
            };
            !(1..=part.len()).any(is_default)
        })
    }

    fn parts(&self, value: &Value, from: Option<&Schema>, to: &Schema) -> FieldSet {
        let mut parts = FieldSet {
            member: !self.applied,
            ..FieldSet::default()
        };
        let mut add = |step: Step, child: &Value, always_member: bool| {
            let old = from.map(|from| from.child(&step));
            if let (Some(new), None | Some(Some(_))) = (to.child(&step), old) {
                let mut below = self.parts(child, old.flatten(), new);
                below.member |= always_member;
                parts.graft(&[step], &below);
            }
        };
        match value {
            _ if to.owns_whole(value) => {}
            Value::Object(fields) => {
                fields
                    .iter()
                    .for_each(|(name, child)| add(Step::field(name), child, !to.declares(name)));
            }
            Value::Array(items) => {
                for item in items {
                    to.item_step(item)
                        .into_iter()
                        .for_each(|step| add(step, item, true));
                }
            }
            _ => {}
        }
        parts.member |= !parts.has_children();
        parts
    }
}

/// Whether ownership of the child at `step` is ownership of all of `parent`.
fn swallows(parent: &Schema, step: &Step) -> bool {
    parent.is_atomic() || (parent.shape == Shape::Any && step.is_item())
}

/// Folds paths inside atomic lists and maps into their root, as the server does on every write.
pub fn collapse(fields: &FieldSet, schema: &Schema) -> FieldSet {
    let mut folded = FieldSet {
        member: fields.member,
        ..FieldSet::default()
    };
    for (step, child) in fields.children() {
        if swallows(schema, step) {
            folded.member = true;
        } else {
            folded
                .children
                .insert(step.clone(), collapse(child, schema.child_or_any(step)));
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{keyed, list, object, set, spec, text};

    fn port() -> Value {
        json!({"name": text(), "port": {"type": "integer"}})
    }

    fn content() -> Value {
        json!({"spec": {"ports": [{"name": "web", "port": 80}]}})
    }

    fn in_spec(fields: Value) -> FieldSet {
        set(json!({"f:spec": fields}))
    }

    fn item(key: &str) -> FieldSet {
        in_spec(json!({"f:ports": {key: {".": {}, "f:name": {}, "f:port": {}}}}))
    }

    fn carry(
        from: Option<&Schema>,
        to: &Schema,
        fields: &FieldSet,
        others: &FieldSet,
    ) -> (FieldSet, Vec<String>) {
        let (content, owned) = (content(), FieldSet::union([fields, others]));
        let carry = Carry {
            from,
            to,
            content: Some(&content),
            applied: true,
            owned_in_version: fields,
            owned: &owned,
        };
        let (carried, dropped) = carry.carry(fields).unwrap();
        (carried, dropped.into_iter().collect())
    }

    #[test]
    fn list_types_are_followed_in_every_direction() {
        let forms = [
            (
                spec(json!({"ports": list(object(port()))})),
                in_spec(json!({"f:ports": {}})),
            ),
            (
                spec(json!({"ports": keyed(&["name"], port())})),
                item(r#"k:{"name":"web"}"#),
            ),
            (
                spec(json!({"ports": keyed(&["port"], port())})),
                item(r#"k:{"port":80}"#),
            ),
        ];
        for (from, before) in &forms {
            for (to, after) in &forms {
                assert_eq!(
                    carry(Some(from), to, before, &FieldSet::default()),
                    (after.clone(), vec![])
                );
                assert_eq!(
                    carry(None, to, before, &FieldSet::default()),
                    (after.clone(), vec![])
                );
            }
        }
    }

    #[test]
    fn paths_that_the_target_lacks_are_dropped_and_named() {
        let to = spec(json!({"ports": keyed(&["name"], json!({"name": text()}))}));
        let (carried, dropped) = carry(
            None,
            &to,
            &item(r#"k:{"name":"web"}"#),
            &FieldSet::default(),
        );
        assert_eq!(
            carried,
            in_spec(json!({"f:ports": {r#"k:{"name":"web"}"#: {".": {}, "f:name": {}}}}))
        );
        assert_eq!(dropped, ["spec.ports[].*"]);
    }

    #[test]
    fn the_creator_of_an_empty_list_gains_no_item() {
        let to = spec(json!({"ports": keyed(&["name"], port())}));
        let (bare, others) = (in_spec(json!({"f:ports": {}})), item(r#"k:{"name":"web"}"#));
        assert_eq!(carry(None, &to, &bare, &others).0, bare);
        assert_eq!(carry(Some(&to), &to, &bare, &others).0, bare);
    }

    #[test]
    fn owning_only_a_dropped_field_gives_no_share_of_an_atomic_list() {
        let to = spec(json!({"ports": list(object(json!({"name": text()})))}));
        let owned = in_spec(json!({"f:ports": {r#"k:{"name":"web"}"#: {"f:port": {}}}}));
        assert!(carry(None, &to, &owned, &FieldSet::default()).0.is_empty());
    }
}
