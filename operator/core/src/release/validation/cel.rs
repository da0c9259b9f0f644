//! The rules of `x-kubernetes-validations`.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use kube_cel::{CompiledSchema, ErrorKind, ValidationError, Validator};
use serde_json::{Value, json};

use super::Fault;

const KEY: &str = "x-kubernetes-validations";

/// The CEL rules that a schema adds, compiled once for all objects.
pub struct CelRules {
    texts: Vec<String>,
    /// The schema of the value, with these rules and no others. `None` if the library gave up.
    compiled: Option<CompiledSchema>,
}

fn texts(schema: &Value) -> impl Iterator<Item = &str> {
    let rules = schema[KEY].as_array().into_iter().flatten();
    rules.filter_map(|rule| rule["rule"].as_str())
}

impl CelRules {
    pub fn new_in(old: &Value, new: &Value) -> Option<Self> {
        let is_new = |text: &&str| texts(old).all(|known| known != *text);
        let texts = Vec::from_iter(texts(new).filter(is_new).map(str::to_owned));
        if texts.is_empty() {
            return None;
        }
        let mut schema = new.clone();
        remove_rules(&mut schema);
        // Without their messages, which can be computed from values.
        schema[KEY] = texts.iter().map(|text| json!({"rule": text})).collect();
        let compiled = catch_unwind(|| kube_cel::compile_schema(&schema)).ok();
        Some(Self { texts, compiled })
    }

    /// For an update that leaves the value as it is.
    pub fn faults(&self, value: &Value, validator: &Validator) -> Vec<(String, Fault)> {
        let mut faults = self.evaluate(value, validator);
        // The library takes the size of a text in bytes, and the server in characters. So its
        // answer counts only if it is the same with one byte for each character.
        let counts_sizes = |text: &String| text.contains("size");
        if self.texts.iter().any(counts_sizes) && !value.to_string().is_ascii() {
            let in_ascii = self.evaluate(&one_byte_a_character(value), validator);
            for text in self.texts.iter().filter(|text| counts_sizes(text)) {
                if faults.get(text) != in_ascii.get(text) {
                    faults.insert(text.clone(), Fault::NotEvaluated);
                }
            }
        }
        faults
            .into_iter()
            .map(|(text, fault)| (format!("rule: {text}"), fault))
            .collect()
    }

    fn evaluate(&self, value: &Value, validator: &Validator) -> BTreeMap<String, Fault> {
        let evaluate = |compiled| {
            catch_unwind(AssertUnwindSafe(|| {
                validator.validate_compiled(compiled, value, Some(value))
            }))
            .ok()
        };
        match self.compiled.as_ref().and_then(evaluate) {
            Some(result) => result.err().into_iter().flatten().map(fault).collect(),
            None => self
                .texts
                .iter()
                .map(|text| (text.clone(), Fault::NotEvaluated))
                .collect(),
        }
    }
}

fn one_byte_a_character(value: &Value) -> Value {
    let ascii = |text: &str| text.replace(|c: char| !c.is_ascii(), "x");
    match value {
        Value::String(text) => ascii(text).into(),
        Value::Array(items) => items.iter().map(one_byte_a_character).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (ascii(key), one_byte_a_character(field)))
            .collect(),
        other => other.clone(),
    }
}

/// The server, too, refuses an object that lacks a field which a rule reads. Any other error may be
/// the library's alone.
fn fault(error: ValidationError) -> (String, Fault) {
    let lacks_field =
        error.kind == ErrorKind::EvaluationError && error.message.contains("No such key");
    let is_broken = error.kind == ErrorKind::ValidationFailure || lacks_field;
    (
        error.rule,
        if is_broken {
            Fault::Broken
        } else {
            Fault::NotEvaluated
        },
    )
}

fn remove_rules(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.remove(KEY);
    for (key, part) in keywords {
        match (key.as_str(), part) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(remove_rules),
            ("items" | "additionalProperties", part) => remove_rules(part),
            _ => {}
        }
    }
}
