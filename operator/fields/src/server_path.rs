//! Reads the paths and names that the server prints in a conflict.

use serde_json::Value;

use super::{FieldSet, Path, Step};

/// The members of `fields` that the server prints as `text`, such as
/// `.spec.ports[name="web"].port`.
///
/// Field names are printed bare and can hold dots, so the text can only be read against known
/// paths.
pub fn find_printed(fields: &FieldSet, text: &str) -> Vec<Path> {
    let mut found = Vec::new();
    if text.is_empty() && fields.member {
        found.push(Vec::new());
    }
    for (step, child) in fields.children() {
        for mut path in strip_step(step, text)
            .map(|rest| find_printed(child, rest))
            .unwrap_or_default()
        {
            path.insert(0, step.clone());
            found.push(path);
        }
    }
    found
}

fn strip_step<'t>(step: &Step, text: &'t str) -> Option<&'t str> {
    match step {
        Step::Field(name) => text.strip_prefix('.')?.strip_prefix(name.as_str()),
        Step::Index(index) => text.strip_prefix(&format!("[{index}]")),
        Step::Member(json) => {
            strip_value(&serde_json::from_str(json).ok()?, text.strip_prefix("[=")?)?
                .strip_prefix(']')
        }
        Step::Key(_) => {
            let mut rest = text;
            for (index, (name, value)) in step.key_fields().iter().enumerate() {
                rest = rest.strip_prefix(if index == 0 { '[' } else { ',' })?;
                rest = strip_value(value, rest.strip_prefix(name.as_str())?.strip_prefix('=')?)?;
            }
            rest.strip_prefix(']')
        }
    }
}

fn strip_value<'t>(value: &Value, text: &'t str) -> Option<&'t str> {
    if let Value::String(wanted) = value {
        return unquote(text)
            .filter(|(printed, _)| printed == wanted)
            .map(|(_, rest)| rest);
    }
    let (printed, rest) = text.split_at(text.find([',', ']'])?);
    let printed: Value = serde_json::from_str(printed).ok()?;
    // Go prints a large float with an exponent.
    (printed == *value || (printed.is_f64() && printed.as_f64() == value.as_f64())).then_some(rest)
}

/// Reads a string in Go's `%q` form from the start of `text`, and returns it with what follows.
pub fn unquote(text: &str) -> Option<(String, &str)> {
    let mut chars = text.strip_prefix('"')?.chars();
    let mut read = String::new();
    loop {
        let next = match chars.next()? {
            '"' => return Some((read, chars.as_str())),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                'x' => code_point(&mut chars, 2)?,
                'u' => code_point(&mut chars, 4)?,
                'U' => code_point(&mut chars, 8)?,
                literal => literal,
            },
            literal => literal,
        };
        read.push(next);
    }
}

fn code_point(chars: &mut impl Iterator<Item = char>, digits: usize) -> Option<char> {
    char::from_u32(u32::from_str_radix(&chars.take(digits).collect::<String>(), 16).ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{seeded, set};

    fn owned() -> FieldSet {
        set(json!({
            "f:labels": {"f:a.b/c": {}, "f:a": {}},
            "f:ports": {r#"k:{"name":"é\"]\u00a0","port":80}"#: {"f:open": {}}},
            "f:tags": {r#"v:"x""#: {}, "v:1000000": {}},
        }))
    }

    #[test]
    fn each_kind_of_step_is_found() {
        let printed = [
            ".labels.a",
            ".labels.a.b/c",
            r#".ports[name="é\"]\u00a0",port=80].open"#,
            r#".tags[="x"]"#,
            ".tags[=1e+06]",
        ];
        let found: Vec<Path> = printed
            .iter()
            .flat_map(|text| find_printed(&owned(), text))
            .collect();
        assert_eq!(found, owned().members());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_quoted_text_leaves_a_suffix_or_is_refused(text in r#""(\\[xuU]?|[0-9a-f"+]|\PC){0,16}"#) {
            prop_assert!(unquote(&text).is_none_or(|(_, rest)| text.strip_suffix(rest).is_some_and(|read| read.ends_with('"'))));
        }

        #[test]
        fn any_text_names_only_members(text in r#"\.(ports|tags|labels)[\[\]="\\,.aé1xuU]{0,12}"#) {
            prop_assert!(find_printed(&owned(), &text).iter().all(|path| owned().contains(path)));
        }
    }
}
