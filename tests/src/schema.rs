//! Short ways to write a structural schema.

use serde_json::{Value, json};

pub fn text() -> Value {
    json!({"type": "string"})
}

pub fn integer() -> Value {
    json!({"type": "integer"})
}

pub fn boolean() -> Value {
    json!({"type": "boolean"})
}

pub fn choice(members: &[&str]) -> Value {
    json!({"type": "string", "enum": members})
}

pub fn anything() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

pub fn map(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

pub fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub fn set(items: Value) -> Value {
    with(list(items), json!({"x-kubernetes-list-type": "set"}))
}

pub fn keyed(key: &str, properties: Value) -> Value {
    let items = with(object(properties), json!({"required": [key]}));
    with(
        list(items),
        json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}),
    )
}

/// A JSON object with more keys.
pub fn with(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().expect("an object") {
        base[key] = value.clone();
    }
    base
}
