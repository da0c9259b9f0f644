//! Quotes the rules in a 422. The server prints values and map keys beside them, so names and rules
//! are taken from the schema, and the server's own words only where their form is known.

use std::collections::BTreeSet;

use kube::core::response::StatusCause;
use restow_fields::{Path, Schema, Step, display_path};
use serde::de::IgnoredAny;

/// A map key can be of any length, and each dot in it is one more reading to try.
const MAX_FIELD: usize = 1000;

/// The path and the text of each rule that refused an object.
pub fn broken_rules(causes: &[StatusCause], schema: &Schema) -> BTreeSet<(String, String)> {
    // The server adds one cause without a field to say that it skipped other rules.
    let causes = causes
        .iter()
        .filter(|cause| !cause.message.contains("validation rules were not checked"));
    causes.map(|cause| quote(cause, schema)).collect()
}

fn quote(cause: &StatusCause, schema: &Schema) -> (String, String) {
    let (path, _) = resolve(&format!(".{:.MAX_FIELD$}", cause.field), schema);
    let place = if path.is_empty() {
        "(root)".to_owned()
    } else {
        display_path(&path, schema)
    };
    (place, rule(&cause.message, &path, schema))
}

/// As much of a printed field, such as `.a[0].key[key]`, as the schema explains, and whether that
/// is all of it.
fn resolve(field: &str, schema: &Schema) -> (Path, bool) {
    let ends = field
        .match_indices(['.', '['])
        .map(|(end, _)| end)
        .filter(|end| *end > 0);
    // A name or key can hold dots and brackets itself.
    let mut readings = ends.chain([field.len()]).filter_map(|end| {
        let (head, rest) = field.split_at(end);
        let step = match head.strip_prefix('.').filter(|name| schema.declares(name)) {
            Some(name) => Step::field(name),
            None if schema.is_map() && !head.is_empty() => Step::field("*"),
            None if schema.items().is_some()
                && head.starts_with('[')
                && head.rfind('[') == Some(0) =>
            {
                Step::Index(0)
            }
            None => return None,
        };
        let (below, is_whole) = resolve(rest, schema.child_or_any(&step));
        Some(([vec![step], below].concat(), is_whole))
    });
    let first = readings.next().unwrap_or((Vec::new(), field.is_empty()));
    if first.1 {
        first
    } else {
        readings.find(|(_, is_whole)| *is_whole).unwrap_or(first)
    }
}

/// A message reads `Kind`, `Kind: detail` or `Kind: value: detail`.
fn rule(message: &str, path: &[Step], schema: &Schema) -> String {
    let Some((kind, rest)) = message.split_once(": ") else {
        return message.to_owned();
    };
    // A rule can report on a field below it.
    let rules: Vec<_> = (0..=path.len())
        .rev()
        .flat_map(|length| &schema.at(&path[..length]).rules)
        .collect();
    let names = |text: &String| message.ends_with(&format!(": {}", text.trim()));
    if let Some(failed) = rules
        .iter()
        .find(|rule| names(rule.message.as_ref().unwrap_or(&rule.rule)))
    {
        let explanation = failed
            .message
            .as_ref()
            .map(|message| format!(" ({})", message.trim()));
        return format!(
            "failed rule: {}{}",
            failed.rule.trim(),
            explanation.unwrap_or_default()
        );
    }
    let computed = rules
        .iter()
        .filter(|rule| rule.message_expression.is_some());
    let computed = Vec::from_iter(computed.map(|rule| rule.rule.trim())).join(" or ");
    match requirement(kind, rest) {
        Some(requirement) => requirement.to_owned(),
        None if computed.is_empty() => kind.to_owned(),
        None => format!("failed a rule, perhaps: {computed}"),
    }
}

/// What an OpenAPI check asks for.
fn requirement<'m>(kind: &str, rest: &'m str) -> Option<&'m str> {
    match kind {
        "Unsupported value" => rest.rfind("supported values: ").map(|start| &rest[start..]),
        "Too long" | "Too many" => rest.rsplit(": ").next(),
        _ => {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            values.next()?.ok()?;
            let (_, requirement) = rest[values.byte_offset()..].split_once(" in body ")?;
            requirement
                .split(": \"")
                .next()
                .filter(|text| text.starts_with("should ") || text.starts_with("must "))
        }
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::{list, object, spec, text};
    use serde_json::{Value, json};

    use super::*;

    fn quoted(field: &str, message: &str) -> (String, String) {
        let ruled = |rule: Value| json!({"type": "string", "x-kubernetes-validations": [rule]});
        let map = |values: Value| json!({"type": "object", "additionalProperties": values});
        let schema = spec(json!({
            "a": ruled(json!({"rule": "self.size() < 3\n"})),
            "b": ruled(json!({"rule": "int(self) > 0", "message": "not positive"})),
            "c": map(ruled(json!({"rule": "self == 'x'", "messageExpression": "self"}))),
            "d": list(map(object(json!({"need": text()})))),
        }));
        quote(
            &StatusCause {
                field: field.into(),
                message: message.into(),
                reason: String::new(),
            },
            &schema,
        )
    }

    #[test]
    fn values_are_left_out() {
        let cases = [
            (
                "spec.a",
                r#"Invalid value: "hunter2: x": failed rule: self.size() < 3"#,
                "failed rule: self.size() < 3",
            ),
            (
                "spec.a",
                r#"Unsupported value: "hunter2": supported values: "a""#,
                r#"supported values: "a""#,
            ),
            (
                "spec.a",
                r#"Invalid value: "hunter2": a in body must be of type ip: "hunter2""#,
                "must be of type ip",
            ),
            (
                "spec.a",
                r#"Duplicate value: map[string]interface {}{"name":"hunter2"}"#,
                "Duplicate value",
            ),
            (
                "spec.a",
                "Too long: may not be more than 3 bytes",
                "may not be more than 3 bytes",
            ),
            ("spec.a", "Required value", "Required value"),
            (
                "spec.a",
                r#"Invalid value: "string": hunter2, in an unknown form"#,
                "Invalid value",
            ),
            (
                "spec.b",
                r#"Invalid value: "string": cannot parse hunter2 evaluating rule: not positive"#,
                "failed rule: int(self) > 0 (not positive)",
            ),
            (
                "spec.c[key]",
                r#"Invalid value: "string": hunter2"#,
                "failed a rule, perhaps: self == 'x'",
            ),
        ];
        for (field, message, rule) in cases {
            assert_eq!(quoted(field, message).1, rule);
        }
    }

    #[test]
    fn map_keys_are_left_out() {
        let cases = [
            ("spec.d[12][hunter2].need", "spec.d[].*.need"),
            ("spec.d[0].hunter2.example.com.need", "spec.d[].*.need"),
            ("spec.c[hunter2].x]", "spec.c.*"),
            ("spec.unknown.hunter2", "spec"),
            ("<nil>", "(root)"),
        ];
        for (field, path) in cases {
            assert_eq!(quoted(field, "Required value").0, path);
        }
    }
}
