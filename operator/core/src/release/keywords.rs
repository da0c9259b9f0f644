//! Edits of the keywords of an OpenAPI schema, at every depth.

use serde_json::{Map, Value};

/// Shows `edit` the schema itself, and then that of each field, item and map value below it.
pub fn edit_keywords(schema: &mut Value, edit: &impl Fn(&mut Map<String, Value>)) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    edit(keywords);
    for (key, part) in keywords {
        match (key.as_str(), part) {
            ("properties", Value::Object(fields)) => {
                (fields.values_mut()).for_each(|field| edit_keywords(field, edit))
            }
            ("items" | "additionalProperties", part) => edit_keywords(part, edit),
            _ => {}
        }
    }
}

pub fn remove_keyword(schema: &mut Value, name: &str) {
    edit_keywords(schema, &|keywords| drop(keywords.remove(name)));
}
