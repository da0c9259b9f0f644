//! The rules that OpenAPI's keywords state, and Kubernetes' list types.

use std::collections::HashSet;

use jsonschema::{Draft, Validator};
use serde_json::{Map, Value, json};

use super::{Fault, formats};

/// Each rule with the keywords that state it.
const OPEN_API: [&[&str]; 15] = [
    &["enum"],
    &["minimum", "exclusiveMinimum"],
    &["maximum", "exclusiveMaximum"],
    &["multipleOf"],
    &["minLength"],
    &["maxLength"],
    &["pattern"],
    &["minItems"],
    &["maxItems"],
    &["minProperties"],
    &["maxProperties"],
    &["allOf"],
    &["anyOf"],
    &["oneOf"],
    &["not"],
];
const LIST_TYPE: [&str; 2] = ["x-kubernetes-list-type", "x-kubernetes-list-map-keys"];
const EMBEDDED: &str = "x-kubernetes-embedded-resource";

/// One rule of a schema that is no CEL, with the words that a report has for it.
pub struct Keyword {
    /// As the schema has it, such as `maximum: 5`.
    pub text: String,
    test: Test,
}

enum Test {
    JsonSchema(Box<Validator>),
    /// Items differ in these keys, or else as a whole.
    UniqueItems(Option<Vec<String>>),
    Unsupported,
}

impl Keyword {
    pub fn new_in(old: &Value, new: &Value) -> Vec<Self> {
        let stated = |keys: &[&str]| {
            let is_new = !new[keys[0]].is_null() && keys.iter().any(|key| old[key] != new[key]);
            let held = keys
                .iter()
                .filter_map(|key| Some((key.to_string(), new.get(key)?.clone())));
            is_new.then(|| Map::from_iter(held))
        };
        let keyword = |rule: &Map<String, Value>, test| {
            let parts = rule.iter().map(|(key, value)| format!("{key}: {value}"));
            Self {
                text: Vec::from_iter(parts).join(", "),
                test,
            }
        };
        let mut found = Vec::new();
        for rule in OPEN_API.into_iter().filter_map(stated) {
            found.push(keyword(&rule, Test::of(Some(json!(rule)))));
        }
        if let Some(rule) = stated(&["format"])
            && let Some(schema) =
                formats::as_json_schema(new["format"].as_str().unwrap_or_default())
        {
            found.push(keyword(&rule, Test::of(schema.ok())));
        }
        if let Some(rule) = stated(&LIST_TYPE).filter(|_| new[LIST_TYPE[0]] != "atomic") {
            let keys = serde_json::from_value(new[LIST_TYPE[1]].clone()).ok();
            found.push(keyword(&rule, Test::UniqueItems(keys)));
        }
        if let Some(rule) = stated(&[EMBEDDED]).filter(|_| new[EMBEDDED] == true) {
            found.push(keyword(
                &rule,
                Test::of(Some(json!({"required": ["apiVersion", "kind"]}))),
            ));
        }
        found
    }

    pub fn fault(&self, value: &Value) -> Option<Fault> {
        let is_valid = match &self.test {
            Test::JsonSchema(validator) => validator.is_valid(value),
            Test::UniqueItems(keys) => {
                let identity = |item: &Value| match keys {
                    Some(keys) => keys.iter().map(|key| item[key].to_string()).collect(),
                    None => vec![item.to_string()],
                };
                let mut seen: HashSet<Vec<String>> = HashSet::new();
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .all(|item| seen.insert(identity(item)))
            }
            Test::Unsupported => return Some(Fault::NotEvaluated),
        };
        (!is_valid).then_some(Fault::Broken)
    }
}

impl Test {
    /// OpenAPI 3.0 states its bounds as draft 4 of JSON Schema does.
    fn of(schema: Option<Value>) -> Self {
        let options = jsonschema::options()
            .with_draft(Draft::Draft4)
            .should_validate_formats(true);
        let validator = schema.and_then(|schema| options.build(&schema).ok());
        validator.map_or(Self::Unsupported, |validator| {
            Self::JsonSchema(Box::new(validator))
        })
    }
}
