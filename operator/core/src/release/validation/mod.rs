//! Judges objects by the validation rules that a new schema has and an old one lacks. No I/O.
//!
//! Types and required fields are part of a [`Schema`](restow_fields::Schema), and are judged there.

mod cel;
mod formats;
mod keywords;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::drop_nulls;
use serde_json::Value;

use self::{cel::CelRules, keywords::Keyword};

const MAX_RULE_CHARS: usize = 200;

/// The path of a value, without list indexes or map keys, and the text of a rule about it.
pub type Rule = (String, String);

/// The rules that an object breaks, and those that could not be evaluated for it.
#[derive(Debug, Default, PartialEq)]
pub struct Judgement {
    pub broken: BTreeSet<Rule>,
    pub not_evaluated: BTreeSet<Rule>,
}

/// What one rule says of one value, other than that it is valid.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Broken,
    NotEvaluated,
}

/// The validation rules that a new schema has and an old one lacks.
pub struct NewRules {
    root: Node,
    schema: Value,
    cel: kube_cel::Validator,
}

/// The new rules at one place of a schema, and the places below it that have any.
#[derive(Default)]
struct Node {
    path: String,
    keywords: Vec<Keyword>,
    cel: Option<CelRules>,
    fields: BTreeMap<String, Node>,
    items: Option<Box<Node>>,
    map_values: Option<Box<Node>>,
}

impl NewRules {
    /// From two `openAPIV3Schema`s. `None` if `new` brings no rule.
    pub fn between(old: &Value, new: &Value) -> Option<Self> {
        Some(Self {
            root: Node::between(old, new, String::new())?,
            schema: new.clone(),
            cel: kube_cel::Validator::new(),
        })
    }

    pub fn judge(&self, object: &Value) -> Judgement {
        let mut judgement = Judgement::default();
        let mut defaulted = kube_cel::apply_defaults(&self.schema, object);
        // To a CEL rule on the server, a field that is null is not there.
        drop_nulls(&mut defaulted);
        self.root.judge(&defaulted, &self.cel, &mut judgement);
        judgement
    }
}

impl Node {
    fn between(old: &Value, new: &Value, path: String) -> Option<Self> {
        if old == new || !new.is_object() {
            return None;
        }
        let below = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        let field = |(name, field): (&String, &Value)| {
            Some((
                name.clone(),
                Self::between(&old["properties"][name], field, below(name))?,
            ))
        };
        let part = |key: &str, path| Self::between(&old[key], &new[key], path).map(Box::new);
        let node = Self {
            keywords: Keyword::new_in(old, new),
            cel: CelRules::new_in(old, new),
            fields: new["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(field)
                .collect(),
            items: part("items", format!("{path}[]")),
            map_values: part("additionalProperties", below("*")),
            path: if path.is_empty() {
                "(root)".to_owned()
            } else {
                path
            },
        };
        let has_parts =
            !node.fields.is_empty() || node.items.is_some() || node.map_values.is_some();
        (has_parts || !node.keywords.is_empty() || node.cel.is_some()).then_some(node)
    }

    fn judge(&self, value: &Value, cel: &kube_cel::Validator, judgement: &mut Judgement) {
        // The server drops a null, or else the schema allows it.
        if value.is_null() {
            return;
        }
        let of_keywords = self
            .keywords
            .iter()
            .filter_map(|keyword| Some((keyword.text.clone(), keyword.fault(value)?)));
        let of_cel = self.cel.iter().flat_map(|rules| rules.faults(value, cel));
        for (text, fault) in of_keywords.chain(of_cel) {
            let rules = match fault {
                Fault::Broken => &mut judgement.broken,
                Fault::NotEvaluated => &mut judgement.not_evaluated,
            };
            let text = Vec::from_iter(text.split_whitespace()).join(" ");
            rules.insert((
                self.path.clone(),
                text.chars().take(MAX_RULE_CHARS).collect(),
            ));
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            if let Some(node) = self.fields.get(name).or(self.map_values.as_deref()) {
                node.judge(field, cel, judgement);
            }
        }
        if let (Some(node), Some(items)) = (&self.items, value.as_array()) {
            items
                .iter()
                .for_each(|item| node.judge(item, cel, judgement));
        }
    }
}
