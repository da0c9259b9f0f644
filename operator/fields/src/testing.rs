//! Builders for unit tests.

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{FieldSet, Schema};

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn set(fields_v1: Value) -> FieldSet {
    serde_json::from_value(fields_v1).unwrap()
}

pub fn text() -> Value {
    json!({"type": "string"})
}

pub fn anything() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

pub fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub fn keyed(keys: &[&str], properties: Value) -> Value {
    json!({
        "type": "array",
        "items": object(properties),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": keys,
    })
}

/// The schema of a resource whose spec has these properties.
pub fn spec(properties: Value) -> Schema {
    Schema::root(serde_json::from_value(object(json!({"spec": object(properties)}))).unwrap())
}
