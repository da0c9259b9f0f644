//! Judges objects by what a new schema's validation asks and an old one's does not. No I/O.
//!
//! These are restow's own rules, for when the server cannot be asked through a [`ScratchCrd`]. Where
//! they are not sure to agree with the server, they say so. Types and required fields are part of a
//! [`Schema`], and are judged there.

mod cel;
mod cel_values;
mod formats;
mod keywords;
mod old_defaults;
mod scratch;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{RawSchema, Schema, coerced};
use serde::Deserialize;
use serde_json::Value;

use self::{cel::CelRules, keywords::Keyword};
use super::{keywords::remove_keyword, united_root};

pub use self::{
    old_defaults::OldDefaults,
    scratch::{ScratchCrd, ScratchVersion},
};

const MAX_RULE_CHARS: usize = 200;
/// By itself, none of these can make the server refuse the value that it stands at.
const HARMLESS: &str = "properties items additionalProperties default nullable title example \
                        externalDocs x-kubernetes-map-type x-kubernetes-preserve-unknown-fields";

/// The path of a value, without list indexes or map keys, and the text of a rule about it.
pub type Rule = (String, String);

/// The rules that an object breaks, and those that could not be evaluated for it.
#[derive(Debug, Default, PartialEq)]
pub struct Judgement {
    pub broken: BTreeSet<Rule>,
    pub not_evaluated: BTreeSet<Rule>,
    /// The object has a value whose validation changes. If not, nobody need be asked about it.
    pub is_affected: bool,
}

/// What one rule says of one value, other than that it is valid.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Broken,
    NotEvaluated,
}

/// What differs between the validation of two schemas.
pub struct NewRules {
    root: Node,
    /// The new one.
    schema: Schema,
    /// The `openAPIV3Schema`s, without descriptions.
    pub old: Value,
    pub new: Value,
}

/// A place at or below which the schemas differ. It has the old rules there too, since a new
/// default or a pruned field can make a value break those.
struct Node {
    path: String,
    /// Its own keywords differ, and not only those below it.
    has_changed: bool,
    refuses_null: bool,
    required: Vec<String>,
    keywords: Vec<Keyword>,
    cel: CelRules,
    fields: BTreeMap<String, Node>,
    items: Option<Box<Node>>,
    map_values: Option<Box<Node>>,
}

impl NewRules {
    /// From two `openAPIV3Schema`s. `None` if they are the same.
    pub fn between(old: &Value, new: &Value) -> Option<Self> {
        let [old, new] = [old, new].map(|schema| {
            let mut schema = schema.clone();
            remove_keyword(&mut schema, "description");
            schema
        });
        Some(Self {
            root: Node::between(&old, &new, String::new())?,
            schema: Schema::root(RawSchema::deserialize(&new).ok()?),
            old,
            new,
        })
    }

    /// Every rule of a schema, for values that can have come from anywhere.
    pub fn all_of(schema: &Value) -> Option<Self> {
        Self::between(&united_root(&[schema]), schema)
    }

    /// The object as the new schema's validation would see it.
    pub fn coerced(&self, object: &Value) -> Value {
        coerced(object.clone(), &self.schema)
    }

    pub fn judge(&self, object: &Value) -> Judgement {
        let mut judgement = Judgement::default();
        self.root
            .judge(object, &self.coerced(object), &mut judgement);
        judgement
    }
}

impl Node {
    fn between(old: &Value, new: &Value, path: String) -> Option<Self> {
        if old == new || !new.is_object() {
            return None;
        }
        let below = |name: &str| match path.as_str() {
            "" => name.to_owned(),
            path => format!("{path}.{name}"),
        };
        let field = |(name, field): (&String, &Value)| {
            let node = Self::between(&old["properties"][name], field, below(name))?;
            Some((name.clone(), node))
        };
        let part = |key: &str, path| Self::between(&old[key], &new[key], path).map(Box::new);
        let is_new_rule = |(key, value): (&String, &Value)| {
            old[key] != *value && value != "atomic" && HARMLESS.split(' ').all(|it| it != key)
        };
        Some(Self {
            has_changed: new.as_object().into_iter().flatten().any(is_new_rule),
            refuses_null: old["nullable"] == true && new["nullable"] != true,
            required: Vec::deserialize(&new["required"]).unwrap_or_default(),
            keywords: Keyword::all_in(old, new),
            cel: CelRules::of(old, new),
            fields: (new["properties"].as_object().into_iter().flatten())
                .filter_map(field)
                .collect(),
            items: part("items", format!("{path}[]")),
            map_values: part("additionalProperties", below("*")),
            path,
        })
    }

    /// `before` is the value as it is today.
    fn judge(&self, before: &Value, value: &Value, judgement: &mut Judgement) {
        // A new default, which the server has validated with its CRD.
        if before.is_null() && !value.is_null() {
            return;
        }
        let has_rules = !(self.keywords.is_empty() && self.cel.is_empty());
        let is_coerced = has_rules && before != value;
        judgement.is_affected |= self.has_changed || is_coerced;
        let mut faults = self.faults(value, true);
        if is_coerced {
            // What an old rule refuses today is not the release's doing.
            let known = self.faults(before, false);
            let is_news =
                |fault: &(String, Fault)| fault.1 != Fault::Broken || !known.contains(fault);
            faults.extend(self.faults(value, false).into_iter().filter(is_news));
        }
        if value.is_null() && self.refuses_null {
            faults.push(("may not be null".to_owned(), Fault::Broken));
        }
        for (text, fault) in faults {
            judgement.add(&self.path, &text, fault);
        }
        for name in &self.required {
            // The server drops the null, and then misses the field.
            if let Some(field) = self.fields.get(name)
                && before.get(name).is_some_and(Value::is_null)
                && value.get(name).is_none()
            {
                judgement.add(
                    &field.path,
                    "is required, and may not be null",
                    Fault::Broken,
                );
            }
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            if let Some(node) = self.fields.get(name).or(self.map_values.as_deref()) {
                node.judge(&before[name], field, judgement);
            }
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            if let Some(node) = &self.items {
                node.judge(&before[index], item, judgement);
            }
        }
    }

    /// By the rules that are new, or else by the others.
    fn faults(&self, value: &Value, are_new: bool) -> Vec<(String, Fault)> {
        let keywords = self
            .keywords
            .iter()
            .filter(|keyword| keyword.is_new == are_new);
        keywords
            .filter_map(|keyword| Some((keyword.text.clone(), keyword.fault(value)?)))
            .chain(self.cel.faults(value, are_new))
            .collect()
    }
}

impl Judgement {
    fn add(&mut self, path: &str, text: &str, fault: Fault) {
        let rules = match fault {
            Fault::Broken => &mut self.broken,
            Fault::NotEvaluated => &mut self.not_evaluated,
        };
        let path = if path.is_empty() { "(root)" } else { path };
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        rules.insert((path.to_owned(), text.chars().take(MAX_RULE_CHARS).collect()));
        self.is_affected = true;
    }
}
