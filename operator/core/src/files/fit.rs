//! Whether the server would take a converted manifest whole.

use restow_fields::{
    Path, Schema, Step, children, display_path, missing_required, mistyped, pruned,
};
use serde_json::Value;

use crate::{conversion::placeholders_in, release::validation::NewRules};

/// The first value that the schema has no place for, and what is wrong with it.
pub fn misfit(manifest: &Value, schema: &Schema) -> Option<(Path, String)> {
    let manifest = without_placeholders(manifest);
    let shown = |path: &Path| display_path(path, schema);
    if let Some(path) = pruned(&manifest, schema).into_iter().next() {
        // The file is the user's own, so the name of a field in it is no secret.
        let (last, parent) = path.split_last()?;
        let name = if let Step::Field(name) = last {
            name.as_str()
        } else {
            ""
        };
        let whole = format!("{}.{name:.100}", shown(&parent.to_vec()));
        return Some((
            path.clone(),
            format!("has no {}", whole.trim_start_matches('.')),
        ));
    }
    if let Some(path) = mistyped(&manifest, schema).pop_first() {
        return Some((Path::new(), format!("has another type at {path}")));
    }
    let path = unknown_choice(&manifest, schema)?;
    let fault = format!("does not take this value at {}", shown(&path));
    Some((path, fault))
}

fn unknown_choice(value: &Value, schema: &Schema) -> Option<Path> {
    if !(value.is_null() || schema.choices.is_empty() || schema.choices.contains(value)) {
        return Some(Path::new());
    }
    children(value).find_map(|(step, child)| {
        let below = unknown_choice(child, schema.child(&step)?)?;
        Some([vec![step], below].concat())
    })
}

/// Without the directives of a patch, and the variables that are filled in before an apply.
fn without_placeholders(value: &Value) -> Value {
    match value {
        Value::String(text) if placeholders_in(text) > 0 => Value::Null,
        Value::Array(items) => items.iter().map(without_placeholders).collect(),
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| !name.starts_with('$'));
            own.map(|(name, field)| (name, without_placeholders(field)))
                .collect()
        }
        other => other.clone(),
    }
}

pub fn missing(manifest: &Value, schema: &Schema) -> Option<String> {
    let mut paths = missing_required(manifest, schema).into_iter();
    paths.find(|path| !path.starts_with("status"))
}

/// What validation says against a whole object. A placeholder can stand for anything.
pub fn refusal(manifest: &Value, schema: &Schema, rules: Option<&NewRules>) -> Option<String> {
    if let Some(path) = missing(manifest, schema) {
        return Some(format!("requires {path}"));
    }
    let rules = rules.filter(|_| without_placeholders(manifest) == *manifest)?;
    let mut broken = rules.judge(manifest).broken.into_iter();
    let (path, rule) = broken.find(|(path, _)| !path.starts_with("status"))?;
    Some(format!("refuses {path}: {rule}"))
}
