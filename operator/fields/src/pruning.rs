//! What the server drops from an object to make it fit a schema.

use serde_json::Value;

use super::{
    Path, Schema,
    schema::Shape,
    values::{children, is_value, is_well_typed, with_defaults},
};

/// The paths of the values in `content` that do not survive `schema`.
pub fn pruned(content: &Value, schema: &Schema) -> Vec<Path> {
    let mut found = Vec::new();
    visit(content, schema, &mut Vec::new(), &mut found);
    found
}

/// `value` as the server makes it fit `schema` before validation: pruned, and then defaulted.
pub fn coerced(mut value: Value, schema: &Schema) -> Value {
    prune(&mut value, schema);
    with_defaults(value, schema)
}

/// `value` without the fields that `schema` has no place for. Nulls stay, and no default is added.
pub fn without_unknown(value: &Value, schema: &Schema) -> Value {
    match value {
        Value::Object(fields) if !schema.preserves_unknown || !schema.declared().is_empty() => {
            fields
                .iter()
                .filter_map(|(name, field)| {
                    Some((name, without_unknown(field, schema.field(name)?)))
                })
                .collect()
        }
        Value::Array(items) => {
            let below = schema.items().unwrap_or(Schema::any());
            items
                .iter()
                .map(|item| without_unknown(item, below))
                .collect()
        }
        _ => value.clone(),
    }
}

fn prune(value: &mut Value, schema: &Schema) {
    match value {
        _ if schema.shape == Shape::Any => {}
        Value::Object(fields) => fields.retain(|name, field| {
            let Some(below) = schema.field(name) else {
                return schema.preserves_unknown;
            };
            prune(field, below);
            if field.is_null() && !below.is_nullable && below.shape != Shape::Any {
                *field = below.default.clone().unwrap_or_default();
                return !field.is_null();
            }
            true
        }),
        Value::Array(items) => {
            let below = schema.items().unwrap_or(Schema::undescribed());
            items.iter_mut().for_each(|item| prune(item, below));
        }
        _ => {}
    }
}

fn visit(value: &Value, schema: &Schema, path: &mut Path, found: &mut Vec<Path>) {
    if schema.shape == Shape::Any {
        return;
    }
    for (step, child) in children(value) {
        let below = schema.child(&step);
        let is_replaced = child.is_null() && below.is_some_and(Schema::replaces_null);
        if !is_value(child) && !is_replaced {
            continue;
        }
        let is_item = step.is_item();
        path.push(step);
        match below {
            _ if is_replaced => found.push(path.clone()),

            Some(below) if below.is_dropped_if_mistyped && !is_well_typed(child, below) => {
                found.push(path.clone());
            }
            Some(below) => visit(child, below, path, found),
            None if schema.preserves_unknown => {}
            // Only fields are pruned. A list where none is expected keeps its items.
            None if is_item => visit(child, Schema::undescribed(), path, found),
            None => found.push(path.clone()),
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        display_path,
        testing::{anything, list, object, spec, text},
    };

    fn lost(fields: Value, values: Value) -> Vec<String> {
        let schema = spec(fields);
        let paths = pruned(&json!({"spec": values}), &schema);
        paths
            .iter()
            .map(|path| display_path(path, &schema))
            .collect()
    }

    #[test]
    fn fields_are_pruned_in_lists_and_maps_and_an_empty_list_is_no_value() {
        let item = object(json!({"kept": text()}));
        let fields = json!({
            "rules": list(item.clone()),
            "byName": {"type": "object", "additionalProperties": item},
        });
        let values = json!({"rules": [{"gone": ""}], "byName": {"a": {"gone": 0}}, "none": []});

        assert_eq!(lost(fields, values), ["spec.byName.*.*", "spec.rules[].*"]);
    }

    #[test]
    fn pruning_resumes_at_a_declared_field_of_a_free_form_node() {
        let mut free = anything();
        free["properties"] = json!({"known": object(json!({}))});
        let values = json!({"free": {"other": {"a": 1}, "known": {"a": 1}}});

        assert_eq!(lost(json!({"free": free}), values), ["spec.free.known.*"]);
    }

    #[test]
    fn additional_properties_without_a_schema_keep_scalars_and_lists_but_no_fields() {
        let mut open = anything();
        open["additionalProperties"] = json!(true);
        let values = json!({"open": {"a": 1, "b": [1, [2]], "c": [{"d": 1}], "e": {"f": 1}}});

        assert_eq!(
            lost(json!({"open": open}), values),
            ["spec.open.*[].*", "spec.open.*.*"]
        );
    }

    #[test]
    fn an_embedded_resource_keeps_only_well_formed_object_metadata() {
        let mut embedded = anything();
        embedded["x-kubernetes-embedded-resource"] = json!(true);
        let metadata = json!({
            "name": "kept",
            "annotations": {"kept": "yes"},
            "labels": {"version": 1},
            "ownerReferences": [{"uid": "1", "note": "x"}],
            "team": "x",
        });
        let values = json!({"template": {"kind": "Pod", "metadata": metadata, "spec": {"a": 1}}});

        assert_eq!(
            lost(json!({"template": embedded}), values),
            ["labels", "ownerReferences[].*", "*"]
                .map(|end| format!("spec.template.metadata.{end}"))
        );
    }
}
