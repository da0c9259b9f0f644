//! A value as a CEL rule sees it on the server.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_cel::cel::{self, Context, Program};
use serde_json::Value;

/// In this order, so that no escape is escaped again.
const ESCAPES: [(&str, &str); 4] = [
    ("__", "__underscores__"),
    (".", "__dot__"),
    ("-", "__dash__"),
    ("/", "__slash__"),
];
const RESERVED: &str = "true false null in as break const continue else for function if import let \
                        loop package namespace return var void while";

pub fn to_cel(value: &Value, schema: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64().filter(|_| schema["type"] != "number") {
            Some(integer) => cel::Value::Int(integer),
            None => cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => formatted(text, &schema["format"]).unwrap_or(text.as_str().into()),
        Value::Array(items) => {
            Vec::from_iter(items.iter().map(|item| to_cel(item, &schema["items"]))).into()
        }
        Value::Object(fields) => {
            let mut entries = HashMap::new();
            for (name, field) in fields {
                let declared = &schema["properties"][name];
                if declared.is_null() {
                    entries.insert(name.clone(), to_cel(field, &schema["additionalProperties"]));
                // To a rule, a field that is null is not there.
                } else if !field.is_null() {
                    let field = to_cel(field, declared);
                    entries.extend(identifiers(name).map(|name| (name, field.clone())));
                }
            }
            entries.into()
        }
    }
}

/// A reserved word can be written with its escape, and in newer servers without it.
fn identifiers(name: &str) -> impl Iterator<Item = String> {
    let escape = |name: String, (from, to): &(&str, &str)| name.replace(from, to);
    let is_reserved = RESERVED.split(' ').any(|word| word == name);
    let reserved = is_reserved.then(|| format!("__{name}__"));
    reserved
        .into_iter()
        .chain([ESCAPES.iter().fold(name.to_owned(), escape)])
}

fn formatted(text: &str, format: &Value) -> Option<cel::Value> {
    match format.as_str()? {
        "date-time" => text.parse().ok().map(cel::Value::Timestamp),
        "date" => (format!("{text}T00:00:00Z").parse().ok()).map(cel::Value::Timestamp),
        "byte" => BASE64_STANDARD.decode(text).ok().map(Into::into),
        "duration" => {
            let mut context = Context::default();
            context.add_variable_from_value("text", text);
            Program::compile("duration(text)")
                .ok()?
                .execute(&context)
                .ok()
        }
        _ => None,
    }
}
