//! The schemas of the fields that the server gives every resource, whatever its own schema says of
//! them.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use super::{RawSchema, Schema, Shape};

type Fields = BTreeMap<String, Schema>;

/// An object's own metadata is the same in every version, so nothing in it is ever pruned.
pub(super) static OF_ROOT: LazyLock<Fields> = LazyLock::new(|| {
    let mut metadata = object_meta();
    metadata.preserve_everywhere();
    with_type_meta(metadata.into())
});

/// The server reads an embedded resource's metadata into its own type, and keeps what fits.
pub(super) static OF_EMBEDDED: LazyLock<Fields> = LazyLock::new(|| {
    let mut metadata = Schema::from(object_meta());
    if let Shape::Object { fields, .. } = &mut metadata.shape {
        fields
            .values_mut()
            .for_each(|field| field.is_dropped_if_mistyped = true);
    }
    with_type_meta(metadata)
});

fn with_type_meta(metadata: Schema) -> Fields {
    let text = Schema {
        is_dropped_if_mistyped: true,
        ..parse(json!({"type": "string"})).into()
    };
    Fields::from([
        ("apiVersion".to_owned(), text.clone()),
        ("kind".to_owned(), text),
        ("metadata".to_owned(), metadata),
    ])
}

fn object_meta() -> RawSchema {
    let [text, integer, flag] = ["string", "integer", "boolean"].map(|name| json!({"type": name}));
    let texts = json!({"type": "object", "additionalProperties": text});
    let owner = json!({"type": "object", "x-kubernetes-map-type": "atomic", "properties": {
        "apiVersion": text,
        "kind": text,
        "name": text,
        "uid": text,
        "controller": flag,
        "blockOwnerDeletion": flag,
    }});
    let entry = json!({"type": "object", "properties": {
        "manager": text,
        "operation": text,
        "apiVersion": text,
        "subresource": text,
        "time": text,
        "fieldsType": text,
        "fieldsV1": {"x-kubernetes-preserve-unknown-fields": true},
    }});
    parse(json!({"type": "object", "properties": {
        "name": text,
        "generateName": text,
        "namespace": text,
        "selfLink": text,
        "uid": text,
        "resourceVersion": text,
        "generation": integer,
        "creationTimestamp": text,
        "deletionTimestamp": text,
        "deletionGracePeriodSeconds": integer,
        "labels": texts,
        "annotations": texts,
        "finalizers": {"type": "array", "x-kubernetes-list-type": "set", "items": text},
        "ownerReferences": {
            "type": "array",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["uid"],
            "items": owner,
        },
        "managedFields": {"type": "array", "items": entry},
    }}))
}

fn parse(schema: Value) -> RawSchema {
    serde_json::from_value(schema).expect("a constant schema")
}
