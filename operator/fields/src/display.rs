//! Paths as users see them: `spec.rules[].weight`, or `spec.limits.*.max` below a map.
//!
//! List keys, set members and every key that no schema declares are data, which can be secret, so
//! they never appear. The keys of an object's own labels and annotations do.

use std::collections::BTreeSet;

use super::{Schema, Step};

/// The path of a value that can be lost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValuePath {
    shown: String,
    /// With free-form keys written out. It is never printed, but a user who knows a key can accept
    /// the loss of that one alone.
    with_keys: String,
}

impl ValuePath {
    /// `from` is the schema that holds the value, and `to` the one that it is on its way to.
    pub fn new(path: &[Step], from: &Schema, to: &Schema) -> Self {
        Self {
            shown: display_path_between(path, from, to),
            with_keys: join(path, |depth, _| !from.at(&path[..depth]).is_map()),
        }
    }

    /// From a path that has no key in it.
    pub fn from_pattern(shown: String) -> Self {
        Self {
            with_keys: shown.clone(),
            shown,
        }
    }

    /// The paths that the user accepts to lose, and the others, both as they are shown.
    pub fn partition(
        paths: impl IntoIterator<Item = Self>,
        accepted: &BTreeSet<String>,
    ) -> (BTreeSet<String>, BTreeSet<String>) {
        let (mut allowed, mut lost) = (BTreeSet::new(), BTreeSet::new());
        for path in paths {
            if accepted.iter().any(|given| path.is_named_by(given)) {
                allowed.insert(path.shown);
            } else {
                lost.insert(path.shown);
            }
        }
        (allowed, lost)
    }

    /// `spec.legacy.**` names that path and all below it.
    fn is_named_by(&self, given: &str) -> bool {
        let names = |path: &String| match given.strip_suffix(".**") {
            Some(parent) => path
                .strip_prefix(parent)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '['])),
            None => path == given,
        };
        names(&self.shown) || names(&self.with_keys) || names(&printable(&self.shown))
    }

    pub fn into_shown(self) -> String {
        self.shown
    }
}

/// Text from a cluster must not move the cursor, start a line or reorder what is around it.
pub fn printable(text: &str) -> String {
    // Quotes need no escape here, and a combining mark gets one only at the start of a part.
    let parts = text.split_inclusive(['"', '\'', '\\']);
    let escaped = parts.map(|part| {
        let plain = part.trim_end_matches(['"', '\'', '\\']);
        format!("{}{}", plain.escape_debug(), &part[plain.len()..])
    });
    escaped.collect()
}

pub fn display_path(path: &[Step], schema: &Schema) -> String {
    display_path_between(path, schema, schema)
}

/// Names the fields that either schema declares.
pub fn display_path_between(path: &[Step], from: &Schema, to: &Schema) -> String {
    join(path, |depth, name| {
        let declares = |schema: &Schema| schema.at(&path[..depth]).declares(name);
        // Where no schema says so, the fields of spec and status are still the kind's own words.
        let is_own_word = || match &path[..depth] {
            [] => true,
            [parent] => {
                (parent.is_field("spec") || parent.is_field("status"))
                    && [from, to]
                        .iter()
                        .all(|root| !root.child_or_any(parent).is_map())
            }
            _ => false,
        };
        declares(from) || declares(to) || (from.is_incomplete && is_own_word())
    })
}

fn join(path: &[Step], is_named: impl Fn(usize, &str) -> bool) -> String {
    let in_metadata = path.first().is_some_and(|step| step.is_field("metadata"));
    let mut text = String::new();
    for (depth, step) in path.iter().enumerate() {
        let Step::Field(name) = step else {
            text.push_str("[]");
            continue;
        };
        if depth > 0 {
            text.push('.');
        }
        text.push_str(if in_metadata || is_named(depth, name) {
            name
        } else {
            "*"
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{anything, object, spec, text};

    fn secret_path() -> ValuePath {
        let from = spec(json!({"config": anything()}));
        let to = spec(json!({"config": object(json!({"known": object(json!({"a": text()}))}))}));
        ValuePath::new(
            &["spec", "config", "known", "hunter2"].map(Step::field),
            &from,
            &to,
        )
    }

    #[test]
    fn text_from_a_cluster_stays_text_and_a_path_is_accepted_as_it_is_printed() {
        let text = "a\x1b[2J\n\u{202e}\"e\u{301}→\\";
        let path = ValuePath::from_pattern(text.to_owned());

        assert_eq!(printable(text), "a\\u{1b}[2J\\n\\u{202e}\"e\u{301}→\\");
        assert!(path.is_named_by(&printable(text)));
    }

    #[test]
    fn a_key_that_no_schema_declares_is_not_shown() {
        assert_eq!(secret_path().into_shown(), "spec.config.known.*");
    }

    #[test]
    fn without_a_schema_only_the_fields_of_spec_and_status_are_shown() {
        let shown = |path: [&str; 2]| {
            display_path_between(&path.map(Step::field), Schema::any(), &spec(json!({})))
        };

        assert_eq!(shown(["spec", "note"]), "spec.note");
        assert_eq!(shown(["data", "hunter2"]), "data.*");
    }

    #[test]
    fn a_loss_is_accepted_as_shown_or_with_its_key() {
        let is_accepted = |given: &str| {
            ValuePath::partition([secret_path()], &[given.to_owned()].into())
                .1
                .is_empty()
        };

        assert!(is_accepted("spec.config.known.*") && is_accepted("spec.config.known.hunter2"));
        assert!(!is_accepted("spec.config.known.other") && !is_accepted("spec.config"));
        assert!(is_accepted("spec.config.**") && is_accepted("spec.config.known.hunter2.**"));
        assert!(!is_accepted("spec.conf.**") && !is_accepted("spec.config.other.**"));
    }
}
