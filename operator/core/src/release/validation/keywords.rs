//! The rules that OpenAPI's keywords state, and Kubernetes' list types.

use std::collections::HashSet;

use jsonschema::{Draft, Validator};
use serde_json::{Map, Value, json};

use super::{
    Fault,
    formats::{self, Bound},
};

/// Each rule with the keywords that state it.
const OPEN_API: [&[&str]; 16] = [
    &["enum"],
    &["minimum", "exclusiveMinimum"],
    &["maximum", "exclusiveMaximum"],
    &["multipleOf"],
    &["minLength"],
    &["maxLength"],
    &["pattern"],
    &["format"],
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
    pub is_new: bool,
    test: Test,
}

enum Test {
    /// restow cannot state every rule exactly, so it has one schema for each [`Bound`].
    JsonSchema(Box<[Validator; 2]>),
    /// A null is no member of any, even where it is allowed.
    Enum(Vec<Value>),
    /// Items differ in these keys, or else as a whole.
    UniqueItems(Option<Vec<String>>),
    Unsupported,
}

impl Keyword {
    pub fn all_in(old: &Value, new: &Value) -> Vec<Self> {
        let keyword = |keys: &[&str], test: &dyn Fn(Value) -> Test| {
            new.get(keys[0])?;
            let held = keys
                .iter()
                .filter_map(|key| Some((key.to_string(), new.get(key)?.clone())));
            let rule = Map::from_iter(held);
            let parts = rule.iter().map(|(key, value)| format!("{key}: {value}"));
            Some(Self {
                text: Vec::from_iter(parts).join(", "),
                is_new: keys.iter().any(|key| old[key] != new[key]),
                test: test(rule.into()),
            })
        };
        let unique = |_| Test::UniqueItems(serde_json::from_value(new[LIST_TYPE[1]].clone()).ok());
        let typed = |_| Test::of(json!({"required": ["apiVersion", "kind"]}));
        let of_open_api = OPEN_API.into_iter().map(|keys| keyword(keys, &Test::of));
        let of_kubernetes = [
            keyword(&LIST_TYPE, &unique).filter(|_| new[LIST_TYPE[0]] != "atomic"),
            keyword(&[EMBEDDED], &typed).filter(|_| new[EMBEDDED] == true),
        ];
        of_open_api.chain(of_kubernetes).flatten().collect()
    }

    pub fn fault(&self, value: &Value) -> Option<Fault> {
        let is_valid = match &self.test {
            Test::Enum(members) => {
                let is_same = |member: &Value| {
                    member == value || (member.is_number() && member.as_f64() == value.as_f64())
                };
                !value.is_null() && members.iter().any(is_same)
            }
            _ if value.is_null() => true,
            Test::JsonSchema(bounds) => match bounds.each_ref().map(|it| it.is_valid(value)) {
                [true, _] => true,
                [false, true] => return Some(Fault::NotEvaluated),
                [false, false] => false,
            },
            Test::UniqueItems(keys) => {
                let identity = |item: &Value| match keys {
                    Some(keys) => keys.iter().map(|key| item[key].to_string()).collect(),
                    None => vec![item.to_string()],
                };
                let mut seen: HashSet<Vec<String>> = HashSet::new();
                let mut items = value.as_array().into_iter().flatten();
                items.all(|item| seen.insert(identity(item)))
            }
            Test::Unsupported => return Some(Fault::NotEvaluated),
        };
        (!is_valid).then_some(Fault::Broken)
    }
}

impl Test {
    /// OpenAPI 3.0 states its bounds as draft 4 of JSON Schema does.
    fn of(rule: Value) -> Self {
        if let Some(members) = rule["enum"].as_array() {
            return Self::Enum(members.clone());
        }
        let options = jsonschema::options()
            .with_draft(Draft::Draft4)
            .should_validate_formats(true);
        match [Bound::Strict, Bound::Lenient]
            .map(|bound| options.build(&bounded(&rule, bound)).ok())
        {
            [Some(strict), Some(lenient)] => Self::JsonSchema(Box::new([strict, lenient])),
            _ => Self::Unsupported,
        }
    }
}

/// The schema with each keyword that only the server can judge exactly, at any depth, in the place
/// of one that errs to this side.
fn bounded(schema: &Value, bound: Bound) -> Value {
    let Some(keywords) = schema.as_object() else {
        return schema.clone();
    };
    let each = |list: &Value, bound| {
        let all = list.as_array().into_iter().flatten();
        Vec::from_iter(all.map(|schema| bounded(schema, bound)))
    };
    let clause = |(key, value): (&String, &Value)| match key.as_str() {
        "format" => formats::as_json_schema(value.as_str().unwrap_or_default(), bound),
        // The server allows for rounding.
        "multipleOf" if bound == Bound::Lenient && !value.is_i64() => json!({}),
        "allOf" | "anyOf" => json!({key: each(value, bound)}),
        "not" => json!({key: bounded(value, bound.opposite())}),
        "oneOf" => {
            let (own, others) = (each(value, bound), each(value, bound.opposite()));
            let alone = own.into_iter().enumerate().map(|(index, schema)| {
                let others = others
                    .iter()
                    .enumerate()
                    .filter(|(other, _)| *other != index);
                let none = others.map(|(_, other)| json!({"not": other}));
                json!({"allOf": Vec::from_iter(none.chain([schema]))})
            });
            json!({"anyOf": Vec::from_iter(alone)})
        }
        "items" => json!({key: bounded(value, bound)}),
        "properties" => {
            let fields = value.as_object().into_iter().flatten();
            json!({key: Map::from_iter(fields.map(|(name, it)| (name.clone(), bounded(it, bound))))})
        }
        "minimum" | "maximum" => {
            let exclusive = format!("exclusiveM{}", &key[1..]);
            let is_exclusive = schema[&exclusive] == true;
            json!({key: value, exclusive: is_exclusive})
        }
        "exclusiveMinimum" | "exclusiveMaximum" => json!({}),
        _ => json!({key: value}),
    };
    json!({"allOf": Vec::from_iter(keywords.iter().map(clause).chain([json!({})]))})
}
