//! The steps that conversions are made of.

use serde_json::{Value, json};

use super::Fields;

/// Holds what the other version has no field for.
const STASH: &str = "example.com/stash";

type Done = Result<(), String>;

/// Removes the value at a dotted path, and a parent that this empties.
pub(super) fn take(fields: &mut Fields, path: &str) -> Option<Value> {
    let Some((parent, name)) = path.split_once('.') else {
        return fields.remove(path);
    };
    let inner = fields.get_mut(parent)?.as_object_mut()?;
    let value = inner.remove(name);
    if inner.is_empty() {
        fields.remove(parent);
    }
    value
}

pub(super) fn put(fields: &mut Fields, path: &str, value: Value) {
    match path.split_once('.') {
        Some((parent, name)) => fields.entry(parent).or_insert(json!({}))[name] = value,
        None => drop(fields.insert(path.to_owned(), value)),
    }
}

/// Moves a value and converts it. `None` means that it cannot be parsed.
pub(super) fn carry(
    fields: &mut Fields,
    from: &str,
    to: &str,
    convert: impl Fn(&Value) -> Option<Value>,
) -> Done {
    if let Some(value) = take(fields, from) {
        put(
            fields,
            to,
            convert(&value).ok_or_else(|| format!("cannot parse {from}: {value}"))?,
        );
    }
    Ok(())
}

pub(super) fn rename(fields: &mut Fields, pairs: &[(&str, &str)]) -> Done {
    pairs
        .iter()
        .try_for_each(|(from, to)| carry(fields, from, to, |value| Some(value.clone())))
}

pub(super) fn respell(value: &Value, pairs: &[(&str, &str)]) -> Option<Value> {
    pairs
        .iter()
        .find(|(from, _)| value == from)
        .map(|(_, to)| json!(to))
}

pub(super) fn each(list: &Value, convert: impl Fn(&Value) -> Value) -> Option<Value> {
    Some(list.as_array()?.iter().map(convert).collect())
}

pub(super) fn seconds(duration: &Value) -> Option<Value> {
    let (number, unit) = duration
        .as_str()?
        .split_at_checked(duration.as_str()?.len().checked_sub(1)?)?;
    Some(json!(
        number.parse::<i64>().ok()?
            * [("s", 1), ("m", 60)]
                .iter()
                .find(|(name, _)| *name == unit)?
                .1
    ))
}

pub(super) fn split(fields: &mut Fields, whole: &str, parts: [&str; 2]) -> Done {
    let Some(value) = take(fields, whole) else {
        return Ok(());
    };
    let halves = value
        .as_str()
        .and_then(|text| text.split_once(':'))
        .ok_or(format!("cannot parse {whole}: {value}"))?;
    for (name, half) in parts
        .into_iter()
        .zip([halves.0, halves.1])
        .filter(|(_, half)| !half.is_empty())
    {
        put(fields, name, json!(half));
    }
    Ok(())
}

pub(super) fn join(fields: &mut Fields, parts: [&str; 2], whole: &str) -> Done {
    let halves =
        parts.map(|name| take(fields, name).and_then(|half| half.as_str().map(str::to_owned)));
    if halves.iter().any(Option::is_some) {
        put(
            fields,
            whole,
            json!(halves.map(Option::unwrap_or_default).join(":")),
        );
    }
    Ok(())
}

pub(super) fn stash(fields: &mut Fields, annotations: &mut Fields, name: &str) -> Done {
    annotations.extend(
        take(fields, name).map(|value| (STASH.to_owned(), json!(json!({name: value}).to_string()))),
    );
    Ok(())
}

pub(super) fn unstash(fields: &mut Fields, annotations: &mut Fields, name: &str) -> Done {
    let Some(text) = annotations.get(STASH).and_then(Value::as_str) else {
        return Ok(());
    };
    let mut stashed: Fields = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if let Some(value) = stashed.remove(name) {
        put(fields, name, value);
        annotations.remove(STASH);
    }
    Ok(())
}

/// Converts the object to version `to`, for a field of spec that has these names in v1 and v2.
pub fn rename_in_spec(object: &mut Value, to: &str, in_v1: &str, in_v2: &str) {
    let (from, to) = if to == "v2" {
        (in_v1, in_v2)
    } else {
        (in_v2, in_v1)
    };
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut)
        && let Some(value) = take(spec, from)
    {
        put(spec, to, value);
    }
}
