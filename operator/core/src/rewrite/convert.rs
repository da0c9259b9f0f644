//! An object's stale entries, as they would be in the target version.

use std::collections::BTreeMap;

use restow_crds::ManagedFields;
use restow_fields::{Carry, FieldSet, NeedsContent};

use crate::{
    findings::{EntryFinding, Finding, PathList, ResourceFinding},
    model::{Entry, MOVE_VERSION, Origin, VersionPlan, entry::owned_by},
    rewrite::{Evidence, Question},
    webhook::owners::Moves,
};

pub fn in_target(plan: &VersionPlan, entry: &Entry, fields: FieldSet) -> Entry {
    Entry {
        api_version: plan.resource.api_version(&plan.target),
        ..entry.with_fields(fields)
    }
}

pub fn convert(
    plan: &VersionPlan,
    stale: &[&Entry],
    all: &[Entry],
    evidence: &Evidence,
    findings: &mut Vec<Finding>,
    moves: &mut Moves,
) -> Result<Vec<Entry>, Question> {
    let mut by_version: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
    for entry in stale
        .iter()
        .filter(|_| plan.options.managed_fields == ManagedFields::Convert)
    {
        by_version
            .entry(plan.version_of(entry))
            .or_default()
            .push(entry);
    }
    if matches!(
        plan.resource.origin,
        Origin::BuiltIn {
            has_schema: false,
            ..
        }
    ) && !by_version.is_empty()
    {
        findings.push(ResourceFinding::NoSchema.into());
        return Ok(Vec::new());
    }
    let (owned, mut converted) = (owned_by(all), Vec::new());
    for (version, entries) in by_version {
        let from = plan
            .resource
            .version(version)
            .map(|version| &version.schema);
        let mapping = from
            .and(plan.resource.webhook.as_ref())
            .map(|_| evidence.mapping(version))
            .transpose()?;
        if let Some(unanswered) = mapping
            .map(|mapping| &mapping.unanswered)
            .filter(|paths| !paths.is_empty())
        {
            let managers = entries.iter().map(|entry| entry.manager.clone());
            findings.push(
                EntryFinding::UnmappedOwnership {
                    version: version.to_owned(),
                    paths: unanswered.iter().cloned().collect(),
                    managers: managers.collect(),
                }
                .into(),
            );
            continue;
        }
        let owned_in_version = owned_by(entries.iter().copied());
        for entry in entries {
            let (fields, dropped) = match mapping.and_then(|mapping| mapping.of(entry)) {
                Some(mapped) => {
                    moves.add(&entry.manager, version, &mapped.moves);
                    (mapped.fields.clone(), mapped.dropped.clone())
                }
                None if mapping.is_some() => return Err(Question::Mapping(version.to_owned())),
                None => {
                    // Under a webhook, another version's content is laid out differently.
                    let view = match plan.resource.webhook {
                        Some(_) => evidence.view(&plan.target),
                        None => evidence.nearest_view(if plan.resource.serves(version) {
                            version
                        } else {
                            &plan.target
                        }),
                    };
                    let carry = Carry {
                        from,
                        to: plan.resource.schema(&plan.target),
                        content: match plan.resource.is_built_in() {
                            // What only values could place is dropped, and reported.
                            true => Some(&serde_json::Value::Null),
                            false => view.as_ref().ok().map(|view| &view.content),
                        },
                        applied: entry.is_apply(),
                        owned_in_version: &owned_in_version,
                        owned: &owned,
                    };
                    carry
                        .carry(&entry.fields)
                        .map_err(|NeedsContent| Question::View(plan.target.clone()))?
                }
            };
            // An entry of a move names each value in both its places.
            let dropped = dropped.into_iter().filter(|_| version != MOVE_VERSION);
            if let Some(paths) = PathList::unless_empty(dropped) {
                findings.push(
                    EntryFinding::PathsDropped {
                        version: version.to_owned(),
                        target: plan.target.clone(),
                        paths,
                        managers: [entry.manager.clone()].into(),
                    }
                    .into(),
                );
            }
            converted.push(in_target(plan, entry, fields));
        }
    }
    Ok(converted)
}
