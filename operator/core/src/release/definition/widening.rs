//! Gives one version's schema the fields that only another has.

use json_patch::jsonptr::{Pointer, PointerBuf};
use restow_fields::BORROWED;
use serde_json::Value;

use crate::release::keywords::remove_keyword;

const ROOT: &Pointer = Pointer::from_static("/schema/openAPIV3Schema");

/// Takes two items of `spec.versions`, and gives the pointers to what it has added to the first.
/// The added fields are optional and have no default, so no object reads differently. Nor have they
/// CEL rules, which the server judges by the lists around them, and could refuse here.
pub fn widen(version: &mut Value, other: &Value) -> Vec<String> {
    let mut added = Vec::new();
    if let (Some(schema), Some(wider)) = (
        version.pointer_mut(ROOT.as_str()),
        other.pointer(ROOT.as_str()),
    ) {
        widen_schema(schema, wider, ROOT.to_buf(), &mut added);
    }
    added
}

fn widen_schema(schema: &mut Value, wider: &Value, pointer: PointerBuf, added: &mut Vec<String>) {
    if !schema.is_object() || schema["type"] != wider["type"] {
        return;
    }
    for part in ["items", "additionalProperties"] {
        if let Some(below) = schema.get_mut(part).filter(|below| below.is_object()) {
            widen_schema(
                below,
                &wider[part],
                pointer.with_trailing_token(part),
                added,
            );
        }
    }
    let holds_any_field = schema.get("additionalProperties").is_some()
        || schema["x-kubernetes-preserve-unknown-fields"] == true;
    for (name, field) in wider["properties"].as_object().into_iter().flatten() {
        let is_own_metadata = pointer == ROOT && name == "metadata";
        let below = pointer
            .with_trailing_token("properties")
            .with_trailing_token(name);
        match schema
            .get_mut("properties")
            .and_then(|fields| fields.get_mut(name))
        {
            _ if is_own_metadata => {}
            Some(held) => widen_schema(held, field, below, added),
            None if holds_any_field => {}
            None => {
                let mut field = field.clone();
                if let Some(keywords) = field.as_object_mut() {
                    keywords.remove("default");
                }
                remove_keyword(&mut field, "x-kubernetes-validations");
                schema["properties"][name] = field;
                added.push(below.to_string());
            }
        }
    }
}

/// Widens, and marks the added fields as borrowed. Their values are kept in the other version.
pub fn lend(version: &mut Value, other: &Value) {
    for pointer in widen(version, other) {
        if let Some(Value::Object(field)) = version.pointer_mut(&pointer) {
            field.insert("title".to_owned(), BORROWED.into());
        }
    }
}

/// Takes out what [`widen`] has added.
pub fn narrow(version: &mut Value, added: &[String]) {
    for pointer in added
        .iter()
        .filter_map(|pointer| Pointer::parse(pointer).ok())
    {
        if let Some((fields, name)) = pointer.split_back()
            && let Some(Value::Object(fields)) = version.pointer_mut(fields.as_str())
        {
            fields.remove(name.decoded().as_ref());
        }
    }
}
