//! Part of an object, as a manager would apply it.

use serde_json::{Map, Value};

use super::{FieldSet, Schema, Step};

/// The values at the paths of `fields`, with the keys of the list items around them.
pub fn extract(content: &Value, schema: &Schema, fields: &FieldSet) -> Value {
    if fields.member {
        return content.clone();
    }
    let part = |step: &Step, value| {
        Some(extract(
            value,
            schema.child_or_any(step),
            fields.children.get(step)?,
        ))
    };
    if let Value::Array(items) = content {
        let item_part = |item| {
            let step = schema.item_step(item)?;
            let mut part = part(&step, item)?;
            for name in step.key_fields().keys() {
                part[name] = schema.key_value(item, name)?.clone();
            }
            Some(part)
        };
        return items.iter().filter_map(item_part).collect();
    }
    let held = content.as_object().into_iter().flatten();
    let parts =
        held.filter_map(|(name, value)| Some((name.clone(), part(&Step::field(name), value)?)));
    Value::Object(Map::from_iter(parts))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{keyed, list, set, spec, text};

    #[test]
    fn an_item_comes_with_its_keys_and_an_atomic_list_whole() {
        let item = json!({"name": text(), "args": list(text()), "note": text()});
        let schema = spec(json!({"steps": keyed(&["name"], item), "other": text()}));
        let step = |name| json!({"name": name, "args": ["x", "y"], "note": "n"});
        let content = json!({"spec": {"steps": [step("a"), step("b")], "other": "o"}});
        let fields = set(json!({"f:spec": {"f:steps": {r#"k:{"name":"b"}"#: {"f:args": {}}}}}));

        assert_eq!(
            extract(&content, &schema, &fields),
            json!({"spec": {"steps": [{"name": "b", "args": ["x", "y"]}]}})
        );
    }
}
