//! Finds the values that a conversion webhook would lose, by dry runs through the old version.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Finding, Version};
use crate::fields::{Change, ChangeKind, Path, Step, Variation, changes, display_path, pointer_to};

#[derive(Debug)]
pub enum Rehearsal {
    Loses(BTreeSet<String>),
    /// The server would not take the object through the old version.
    Refused(Finding),
}

/// `dry_run` sends JSON patch operations, to `/status` if told so, and gives the object as it would then read,
/// or the reason why it was refused.
pub async fn rehearse<E>(
    content: &Value,
    version: &Version,
    dry_run: impl AsyncFn(Vec<Value>, bool) -> Result<Result<Value, Finding>, E>,
) -> Result<Rehearsal, E> {
    let schema = &version.schema;
    let after = match dry_run(Vec::new(), false).await? {
        Ok(after) => after,
        Err(refusal) => return Ok(Rehearsal::Refused(refusal)),
    };
    let all = changes(content, &after, schema);
    // Webhooks stamp and stash in metadata as a matter of course.
    let is_stamp = |change: &&Change| {
        change.kind != ChangeKind::Vanished && change.pointer.starts_with("/metadata/")
    };
    let is_respelled = |change: &&Change| {
        let values = content
            .pointer(&change.pointer)
            .zip(after.pointer(&change.pointer));
        values.is_some_and(|(old, new)| {
            same_meaning(old, new, !schema.at(&change.path).choices.is_empty())
        })
    };
    let suspects: Vec<_> = all
        .iter()
        .filter(|change| {
            change.kind != ChangeKind::Added && !is_stamp(change) && !is_respelled(change)
        })
        .collect();
    let mut lost = BTreeSet::new();
    for in_status in [false, true] {
        let on_this_side = |change: &&&Change| {
            in_status == (version.has_status_subresource && change.path[0].is_field("status"))
        };
        let suspects: Vec<_> = suspects.iter().filter(on_this_side).collect();
        if suspects.is_empty() {
            continue;
        }
        // What differs between two equal dry runs says nothing about a value.
        let baseline = dry_run(Vec::new(), in_status)
            .await?
            .unwrap_or_else(|_| after.clone());
        let unsteady = changes(&after, &baseline, schema);
        let noise: BTreeSet<&str> = all
            .iter()
            .filter(is_stamp)
            .chain(&unsteady)
            .map(|change| change.pointer.as_str())
            .collect();
        let has_effect = async |operation: Value| {
            let reply = dry_run(vec![operation], in_status).await?.ok();
            Ok(reply.map(|reply| {
                changes(&baseline, &reply, schema)
                    .iter()
                    .any(|c| !noise.contains(c.pointer.as_str()))
            }))
        };
        for change in suspects {
            if change.kind == ChangeKind::Vanished {
                let paths = without_effect(content, version, change, &has_effect).await?;
                lost.extend(paths.iter().map(|path| display_path(path, schema)));
            } else if !noise.contains(change.pointer.as_str()) {
                lost.insert(display_path(&change.path, schema));
            }
        }
    }
    Ok(Rehearsal::Loses(lost))
}

/// A value that vanished may only have moved. It is lost if what is stored does not depend on it.
async fn without_effect<E>(
    content: &Value,
    version: &Version,
    vanished: &Change,
    has_effect: impl AsyncFn(Value) -> Result<Option<bool>, E>,
) -> Result<Vec<Path>, E> {
    let (mut open, mut lost) = (
        vec![(vanished.path.clone(), vanished.pointer.clone())],
        Vec::new(),
    );
    while let Some((path, pointer)) = open.pop() {
        let (value, schema) = (
            content.pointer(&pointer).unwrap_or(&Value::Null),
            version.schema.at(&path),
        );
        let removal = has_effect(json!({"op": "remove", "path": pointer})).await?;
        // Removing a default brings it back.
        let mut effect = removal.filter(|effect| *effect || !schema.is_default(value));
        // A webhook may keep only the fact that a field is set, so another value must make a difference too.
        let variations = if effect == Some(false) {
            Vec::new()
        } else {
            Variation::all(value, schema)
        };
        for (_, varied) in variations {
            let answer =
                has_effect(json!({"op": "replace", "path": pointer, "value": varied})).await?;
            effect = answer.or(effect);
            if answer == Some(true) {
                break;
            }
        }
        let fields = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, field)| (Step::field(name), name.clone(), field));
        let items = value.as_array().into_iter().flatten().enumerate();
        let parts: Vec<_> = fields
            .chain(items.map(|(index, item)| (Step::Index(index), index.to_string(), item)))
            .collect();
        if effect == Some(false) || (effect.is_none() && parts.is_empty()) {
            lost.push(path);
            continue;
        }
        let parts = parts.into_iter().filter(|(_, _, part)| !part.is_null());
        open.extend(
            parts.map(|(step, token, _)| {
                ([&path[..], &[step]].concat(), pointer_to(&pointer, &token))
            }),
        );
    }
    Ok(lost)
}

/// Go's types print durations, times and quantities in one canonical way, whatever was written.
fn same_meaning(old: &Value, new: &Value, is_enum: bool) -> bool {
    fn equal<T: PartialEq>(old: &str, new: &str, parse: impl Fn(&str) -> Option<T>) -> bool {
        parse(old).is_some_and(|old| Some(old) == parse(new))
    }
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let (old, new) = (text(old), text(new));
    let has_unit = [&old, &new]
        .iter()
        .any(|text| text.ends_with(char::is_alphabetic));
    old == new
        || (is_enum && old.eq_ignore_ascii_case(&new))
        || equal(&old, &new, |text| humantime::parse_duration(text).ok())
        || equal(&old, &new, |text| text.parse::<jiff::Timestamp>().ok())
        || (has_unit && equal(&old, &new, thousandths))
}

/// A Kubernetes quantity, in thousandths.
fn thousandths(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |units: &[&str]| {
        units
            .iter()
            .position(|known| *known == unit)
            .map(|power| power as i32)
    };
    let decimal = power(&["m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000f64.powi(power));
    let binary =
        power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1000.0 * 1024f64.powi(power));
    Some(number.parse::<f64>().ok()? * decimal.or(binary)?)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, convert::Infallible};

    use futures::executor::block_on;

    use super::*;
    use crate::testing::version_plan;

    #[test]
    fn a_canonical_spelling_is_no_loss() {
        let same = |old: &str, new: &str| same_meaning(&json!(old), &json!(new), false);
        assert!(same("90s", "1m30s") && same("0.5", "500m") && same("1024Mi", "1Gi"));
        assert!(same("2025-01-01T01:00:00+01:00", "2025-01-01T00:00:00Z"));
        assert!(
            !same("1500ms", "1s")
                && !same("Fast", "Quick")
                && !same("1.10", "1.1")
                && !same("Ab", "ab")
        );
    }

    #[test]
    fn a_stamp_on_every_write_does_not_hide_a_loss() {
        let (plan, writes) = (version_plan(&["v1 storage"], |_| json!({})), Cell::new(0));
        let content = json!({"spec": {"moved": "a", "lost": "b", "stamp": 0}});
        let server = async |operations: Vec<Value>, _| {
            writes.set(writes.get() + 1);
            let moved = operations
                .first()
                .is_none_or(|operation| operation["path"] != "/spec/moved");
            Ok::<_, Infallible>(Ok(json!({"spec": {"new": moved, "stamp": writes.get()}})))
        };
        let Ok(Rehearsal::Loses(paths)) =
            block_on(rehearse(&content, &plan.crd.versions[0], server))
        else {
            panic!()
        };
        assert_eq!(Vec::from_iter(paths), ["spec.lost"]);
    }
}
