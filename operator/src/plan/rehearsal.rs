//! Finds the values that a conversion webhook would lose, by dry runs through the old version.

use std::collections::BTreeSet;

use json_patch::PatchOperation;
use serde_json::Value;

use super::{Endpoint, Finding, Version};
use crate::fields::{
    Change, ChangeKind, Path, Step, ValuePath, Variation, changes, patch, same_meaning,
};

#[derive(Debug)]
pub enum Rehearsal {
    Loses(BTreeSet<ValuePath>),
    /// The server would not take the object through the old version.
    Refused(Finding),
}

/// `dry_run` sends a JSON patch, and gives the object as it would then read, or the reason why it
/// was refused.
pub async fn rehearse<E>(
    content: &Value,
    version: &Version,
    dry_run: impl AsyncFn(Vec<PatchOperation>, Endpoint) -> Result<Result<Value, Finding>, E>,
) -> Result<Rehearsal, E> {
    let schema = &version.schema;
    let after = match dry_run(Vec::new(), Endpoint::Main).await? {
        Ok(after) => after,
        Err(refusal) => return Ok(Rehearsal::Refused(refusal)),
    };
    let all = changes(content, &after, schema);
    // Webhooks stamp and stash in metadata as a matter of course.
    let is_stamp =
        |change: &&Change| change.kind != ChangeKind::Vanished && change.is_in_metadata();
    let is_respelled = |change: &&Change| {
        let values = content
            .pointer(change.pointer.as_str())
            .zip(after.pointer(change.pointer.as_str()));
        values.is_some_and(|(old, new)| same_meaning(old, new, schema.at(&change.path)))
    };
    let suspects: Vec<_> = all
        .iter()
        .filter(|change| {
            matches!(change.kind, ChangeKind::Vanished | ChangeKind::Altered)
                && !is_stamp(change)
                && !is_respelled(change)
        })
        .collect();
    let mut lost = BTreeSet::new();
    for endpoint in [Endpoint::Main, Endpoint::Status] {
        let is_written_here = |change: &&&Change| version.endpoint_for(&change.path) == endpoint;
        let suspects: Vec<_> = suspects.iter().filter(is_written_here).collect();
        if suspects.is_empty() {
            continue;
        }
        // What differs between two equal dry runs says nothing about a value.
        let baseline = dry_run(Vec::new(), endpoint)
            .await?
            .unwrap_or_else(|_| after.clone());
        let unsteady = changes(&after, &baseline, schema);
        let noise: BTreeSet<&str> = all
            .iter()
            .filter(is_stamp)
            .chain(&unsteady)
            .map(|change| change.pointer.as_str())
            .collect();
        let has_effect = async |operation: PatchOperation| {
            let reply = dry_run(vec![operation], endpoint).await?.ok();
            Ok(reply.map(|reply| {
                changes(&baseline, &reply, schema)
                    .iter()
                    .any(|c| !noise.contains(c.pointer.as_str()))
            }))
        };
        for change in suspects {
            if change.kind == ChangeKind::Vanished {
                let paths = without_effect(content, version, change, &has_effect).await?;
                lost.extend(
                    paths
                        .iter()
                        .map(|path| ValuePath::new(path, schema, schema)),
                );
            } else if !noise.contains(change.pointer.as_str()) {
                lost.insert(ValuePath::new(&change.path, schema, schema));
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
    has_effect: impl AsyncFn(PatchOperation) -> Result<Option<bool>, E>,
) -> Result<Vec<Path>, E> {
    let (mut open, mut lost) = (
        vec![(vanished.path.clone(), vanished.pointer.clone())],
        Vec::new(),
    );
    while let Some((path, pointer)) = open.pop() {
        let (value, schema) = (
            content.pointer(pointer.as_str()).unwrap_or(&Value::Null),
            version.schema.at(&path),
        );
        let removal = has_effect(patch::remove(&pointer)).await?;
        // Removing a default brings it back.
        let mut effect = removal.filter(|effect| *effect || !schema.is_default(value));
        // A webhook may keep only the fact that a field is set, so another value must make a
        // difference too.
        let variations = if effect == Some(false) {
            Vec::new()
        } else {
            Variation::all(value, schema)
        };
        for (_, varied) in variations {
            let answer = has_effect(patch::replace(&pointer, varied)).await?;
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
        open.extend(parts.map(|(step, token, _)| {
            (
                [&path[..], &[step]].concat(),
                pointer.with_trailing_token(token),
            )
        }));
    }
    Ok(lost)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, convert::Infallible};

    use futures::executor::block_on;
    use serde_json::json;

    use super::*;
    use crate::testing::version_plan;

    #[test]
    fn a_stamp_on_every_write_does_not_hide_a_loss() {
        let (plan, writes) = (
            version_plan(&["v1 storage"], |_| json!({"lost": {"type": "string"}})),
            Cell::new(0),
        );
        let content = json!({"spec": {"moved": "a", "lost": "b", "stamp": 0}});
        let server = async |operations: Vec<PatchOperation>, _| {
            writes.set(writes.get() + 1);
            let moved = operations
                .first()
                .is_none_or(|operation| operation.path() != "/spec/moved");
            Ok::<_, Infallible>(Ok(json!({"spec": {"new": moved, "stamp": writes.get()}})))
        };
        let Ok(Rehearsal::Loses(paths)) =
            block_on(rehearse(&content, &plan.resource.versions[0], server))
        else {
            panic!()
        };
        assert_eq!(
            Vec::from_iter(paths.into_iter().map(ValuePath::into_shown)),
            ["spec.lost"]
        );
    }
}
