//! Makes versions and fields of a CRD refuse writes, and reopens them.
//!
//! The validation that does it lies in `spec.versions`, which is atomic. So the installer's apply
//! takes it away together with what it has closed.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use restow_fields::{Difference, Schema, Step, display_path};
use serde_json::{Value, json};

use super::Definition;
use crate::{
    model::{
        Resource,
        marks::{self, is_field_closure},
    },
    release::{Closure, Upgrade},
};

impl Definition {
    /// What must be closed before `next` takes this CRD's place.
    pub fn closure_before(
        &self,
        next: &Self,
        allow_loss: &BTreeSet<String>,
    ) -> serde_json::Result<Closure> {
        let (now, next) = (&self.crd()?, &next.crd()?);
        Ok(Closure::before(Upgrade { now, next }, allow_loss))
    }

    /// What was closed before, and is not part of this closure, is reopened.
    pub fn closed(&self, closure: &Closure) -> serde_json::Result<Self> {
        let resource = self.crd()?.resource;
        let target = resource.api_version(resource.best_target());
        let mut closed = self.reopened()?;
        closed.edit_schemas(|version, root| {
            if closure.versions.contains(version) && resource.serves(version) {
                let message = format!("{version} is being removed. Use {target}.");
                marks::add_rule(root, "false", marks::BY_UPGRADE, &message);
            }
            for path in closure.fields.get(version).into_iter().flatten() {
                close_field(root, resource.schema(version), path);
            }
        });
        Ok(closed)
    }

    /// A field that the storage version has no place for stays closed. The server would answer a
    /// write of it with 200, and drop the value.
    pub fn reopened(&self) -> serde_json::Result<Self> {
        let resource = self.crd()?.resource;
        let mut reopened = self.clone();
        reopened.edit_schemas(|version, root| {
            marks::remove_rules(root, marks::BY_UPGRADE);
            let staying = dropped_in_storage(&resource, version, root);
            if !staying.contains(Pointer::root()) {
                marks::remove_rules(root, marks::UNTIL_INSTALLED);
            }
            for (pointer, _) in closed_fields(root) {
                if let Some(field) = root.pointer_mut(pointer.as_str())
                    && !staying.contains(&pointer)
                {
                    marks::remove_items(field, "allOf", is_field_closure);
                }
            }
        });
        Ok(reopened)
    }

    /// Each closed version as `v1`, and each closed field of another as `spec.legacy in v2`.
    pub fn closed_parts(&self) -> serde_json::Result<Vec<String>> {
        let (resource, mut parts) = (self.crd()?.resource, Vec::new());
        for version in self.versions() {
            let name = version["name"].as_str().unwrap_or_default();
            let root = &version["schema"]["openAPIV3Schema"];
            let fields = closed_fields(root);
            if marks::has_rule(root, marks::BY_UPGRADE)
                || marks::has_rule(root, marks::UNTIL_INSTALLED)
                || marks::has_rule(root, marks::MOVING)
                || marks::has_rule(root, marks::READ_ONLY)
            {
                parts.push(name.to_owned());
                continue;
            }
            let shown = |path| format!("{} in {name}", display_path(path, resource.schema(name)));
            parts.extend(fields.iter().map(|(_, path)| shown(path)));
        }
        Ok(parts)
    }
}

/// An enum does it, since a rule is refused on a field without a type, and in long lists by its
/// cost. The server's answer lists the members, so the message is one of them.
fn close_field(root: &mut Value, schema: &Schema, path: &[Step]) {
    let (pointer, declared) = nearest_declared(root, path);
    let Some(field) = root.pointer_mut(pointer.as_str()) else {
        return;
    };
    let message = match declared == path {
        true => "this field is being removed, and its value would be lost. Leave it out.",
        false => {
            "this content is getting a schema, and a value could be lost. Write it afterwards."
        }
    };
    // The server allows no `allOf` at the root of a version that has a status subresource.
    if declared.is_empty() {
        return marks::add_rule(field, "false", marks::UNTIL_INSTALLED, message);
    }
    let mut members = schema.defaults_at(declared);
    members.push(json!(format!("{}{message}", marks::UNTIL_INSTALLED)));
    marks::remove_items(field, "allOf", is_field_closure);
    marks::add_item(field, "allOf", json!({"enum": members}));
}

/// The part of the schema for this path, or for the free-form content that holds it.
fn nearest_declared<'p>(root: &Value, path: &'p [Step]) -> (PointerBuf, &'p [Step]) {
    let (mut schema, mut pointer) = (root, PointerBuf::new());
    for (depth, step) in path.iter().enumerate() {
        let keys = match step {
            Step::Field(name) if schema["properties"][name].is_object() => {
                vec!["properties", name]
            }
            Step::Field(_) => vec!["additionalProperties"],
            _ => vec!["items"],
        };
        let below = keys.iter().fold(schema, |schema, key| &schema[key]);
        if !below.is_object() {
            return (pointer, &path[..depth]);
        }
        schema = below;
        keys.into_iter().for_each(|key| pointer.push_back(key));
    }
    (pointer, path)
}

fn dropped_in_storage(resource: &Resource, version: &str, root: &Value) -> BTreeSet<PointerBuf> {
    if resource.webhook.is_some() {
        return BTreeSet::new();
    }
    let [own, storage] = [version, resource.storage()].map(|name| resource.schema(name));
    let gaps = Difference::between(own, storage).gaps.into_iter();
    gaps.filter_map(|gap| Some(nearest_declared(root, &gap.field?).0))
        .collect()
}

/// Where each is in the schema, and in an object.
fn closed_fields(root: &Value) -> Vec<(PointerBuf, Vec<Step>)> {
    let (mut found, mut pending) = (Vec::new(), vec![(root, PointerBuf::new(), Vec::new())]);
    while let Some((schema, pointer, path)) = pending.pop() {
        let fields = schema["properties"].as_object().into_iter().flatten();
        let children = fields
            .map(|(name, _)| (vec!["properties", name], Step::field(name)))
            .chain([
                (vec!["additionalProperties"], Step::field("*")),
                (vec!["items"], Step::Index(0)),
            ]);
        for (keys, step) in children {
            let child = keys.iter().fold(schema, |schema, key| &schema[key]);
            if child.is_object() {
                let pointer = pointer.concat(&PointerBuf::from_tokens(keys));
                pending.push((child, pointer, [&path[..], &[step]].concat()));
            }
        }
        let mut clauses = schema["allOf"].as_array().into_iter().flatten();
        if clauses.any(is_field_closure) {
            found.push((pointer, path));
        }
    }
    found.sort();
    found
}
