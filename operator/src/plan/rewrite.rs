//! The plan for one object.

use std::collections::{BTreeMap, BTreeSet};

use restow_crds::ManagedFields;

use super::{
    Entry, Evidence, Finding, ObjectMetadata, Question, VersionPlan,
    entry::{owned_by, unite},
    loss::Loss,
    mapping::Moves,
    temporary,
};
use crate::fields::{Carry, FieldSet, NeedsContent, Step};

/// An object this large is weighed by a dry run before a rewrite that can make it grow.
const WEIGH_ABOVE: usize = 128 << 10;

/// What the sweep knows of an object that its metadata does not say.
#[derive(Clone, Copy)]
pub struct Due<'a> {
    /// It may be stored in an old version.
    pub restore: bool,
    /// Whether an entry in a served version came back after its turn, and is to be named, not fought.
    pub is_back: &'a dyn Fn(&Entry) -> bool,
}

/// With no rewrite and no findings, nothing is due.
#[derive(Debug, Default)]
pub struct ObjectPlan {
    pub rewrite: Option<Rewrite>,
    /// What holds whether or not there is a rewrite.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default)]
pub struct Rewrite {
    /// The entries that the object must end up with.
    pub entries: Vec<Entry>,
    /// The versions to write through, best first, each with the record of loans that its patch carries.
    pub through: Vec<(String, Option<Entry>)>,
    /// The write goes through a retiring version, which must not get it past the target's validation.
    pub validate_in_target: bool,
    pub needs_dry_run: bool,
    /// The object's size, if the dry run must weigh it.
    pub weight: Option<usize>,
    /// The manager and old version of each entry that is converted or pruned.
    pub converted: Vec<(String, String)>,
    pub moves: Moves,
    /// What holds once the rewrite is done.
    pub notices: Vec<Finding>,
}

pub fn plan_object(
    plan: &VersionPlan,
    object: &ObjectMetadata,
    due: Due,
    evidence: &Evidence,
) -> Result<ObjectPlan, Question> {
    let entries = temporary::permanent_entries(&object.entries);
    let has_own = object.entries.iter().any(Entry::is_own);
    let Sorted {
        stale,
        kept,
        mut findings,
        waits,
    } = sort(plan, &entries, due);
    if !(due.restore || has_own || waits || !stale.is_empty()) {
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    // While an entry names a version that is gone, any write by anyone erases every entry.
    let urgent = has_own
        || stale
            .iter()
            .any(|entry| plan.crd.version(plan.version_of(entry)).is_none());
    let loss = Loss {
        plan,
        entries: &entries,
        evidence,
    };
    if waits && !urgent {
        if plan.crd.webhook.is_none() {
            findings.extend(
                loss.findings(&plan.target)?
                    .into_iter()
                    .filter(|finding| finding.blocks),
            );
        }
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }

    let mut rewrite = Rewrite::default();
    let mut outcomes = match object.deletion_timestamp {
        Some(_) if object.finalizers.is_empty() => vec![Finding::terminating()],
        _ => loss.findings(&plan.target)?,
    };
    if !outcomes.iter().any(|finding| finding.blocks) {
        let converted = convert(
            plan,
            &stale,
            &entries,
            evidence,
            &mut outcomes,
            &mut rewrite.moves,
        )?;
        rewrite.entries = unite(kept.into_iter().cloned().chain(converted));
    }
    let (blockers, notices): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|finding| finding.blocks);
    if !blockers.is_empty() {
        findings.extend(blockers);
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    if let ([], [first, ..]) = (&rewrite.entries[..], &stale[..]) {
        // With no entries at all, the next apply would invent an owner of everything.
        let name = FieldSet::from_iter([[Step::field("metadata"), Step::field("name")]]);
        rewrite.entries.push(in_target(plan, first, name));
    }
    rewrite.notices = notices;
    rewrite.converted = stale
        .iter()
        .map(|entry| (entry.manager.clone(), plan.version_of(entry).to_owned()))
        .collect();
    choose_versions(&mut rewrite, &loss)?;

    let size = |entries: &[Entry]| serde_json::json!(entries).to_string().len();
    if plan.may_grow() || (!plan.restores_all() && size(&rewrite.entries) > size(&object.entries)) {
        rewrite.weight =
            Some(evidence.nearest_view(&plan.target)?.bytes).filter(|bytes| *bytes > WEIGH_ABOVE);
    }
    rewrite.needs_dry_run |= rewrite.weight.is_some() || !plan.retyped().is_empty();
    Ok(ObjectPlan {
        rewrite: Some(rewrite),
        findings,
    })
}

struct Sorted<'e> {
    /// To convert or prune now.
    stale: Vec<&'e Entry>,
    kept: Vec<&'e Entry>,
    findings: Vec<Finding>,
    /// Some entry waits for its version to be retired.
    waits: bool,
}

fn sort<'e>(plan: &VersionPlan, entries: &'e [Entry], due: Due) -> Sorted<'e> {
    let mut sorted = Sorted {
        stale: Vec::new(),
        kept: Vec::new(),
        findings: Vec::new(),
        waits: false,
    };
    for entry in entries {
        let version = plan.version_of(entry);
        let manager = [entry.manager.clone()];
        if plan.options.managed_fields == ManagedFields::Keep || !plan.is_retiring(version) {
        } else if plan.crd.serves(version) && (due.is_back)(entry) {
            sorted
                .findings
                .push(Finding::still_written(plan, version).by(manager));
        } else if plan.must_wait_for(version) {
            sorted
                .findings
                .push(Finding::still_served(plan, version).by(manager));
            sorted.waits = true;
        } else {
            sorted.stale.push(entry);
            continue;
        }
        sorted.kept.push(entry);
    }
    sorted
}

fn in_target(plan: &VersionPlan, entry: &Entry, fields: FieldSet) -> Entry {
    Entry {
        api_version: plan.crd.api_version(&plan.target),
        ..entry.with_fields(fields)
    }
}

fn convert(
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
    let (owned, mut converted) = (owned_by(all), Vec::new());
    for (version, entries) in by_version {
        let from = plan.crd.version(version).map(|version| &version.schema);
        let mapping = from
            .and(plan.crd.webhook.as_ref())
            .map(|_| evidence.mapping(version))
            .transpose()?;
        if let Some(unanswered) = mapping
            .map(|mapping| &mapping.unanswered)
            .filter(|paths| !paths.is_empty())
        {
            let managers = entries.iter().map(|entry| entry.manager.clone());
            findings.push(Finding::unmapped(version, unanswered.clone()).by(managers));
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
                    let view = match plan.crd.webhook {
                        Some(_) => evidence.view(&plan.target),
                        None => evidence.nearest_view(if plan.crd.serves(version) {
                            version
                        } else {
                            &plan.target
                        }),
                    };
                    let carry = Carry {
                        from,
                        to: plan.crd.schema(&plan.target),
                        content: view.as_ref().ok().map(|view| &view.content),
                        applied: entry.is_apply(),
                        owned_in_version: &owned_in_version,
                        owned: &owned,
                    };
                    carry
                        .carry(&entry.fields)
                        .map_err(|NeedsContent| Question::View(plan.target.clone()))?
                }
            };
            if !dropped.is_empty() {
                findings.push(
                    Finding::paths_dropped(version, &plan.target, dropped)
                        .by([entry.manager.clone()]),
                );
            }
            converted.push(in_target(plan, entry, fields));
        }
    }
    Ok(converted)
}

/// The server converts the object to every entry's version on a write, and erases all entries if that fails.
/// A write through the one version that all entries are in needs no conversion.
fn choose_versions(rewrite: &mut Rewrite, loss: &Loss) -> Result<(), Question> {
    let Loss { plan, evidence, .. } = loss;
    let (crd, target) = (&plan.crd, plan.target.as_str());
    let named: BTreeSet<&str> = rewrite
        .entries
        .iter()
        .map(|entry| plan.version_of(entry))
        .collect();
    let mut versions = vec![target];
    for version in named.iter().copied().filter(|version| *version != target) {
        rewrite.needs_dry_run = true;
        let usable = crd.serves(version) && (crd.webhook.is_none() || named.len() == 1);
        if usable && !loss.findings(version)?.iter().any(|finding| finding.blocks) {
            versions.insert(if named.len() == 1 { 0 } else { versions.len() }, version);
            rewrite.validate_in_target |= plan.is_retiring(version);
        }
    }
    for version in versions {
        let gains_defaults = |stored: &&str| {
            plan.difference(stored, version)
                .is_some_and(|d| d.gains_defaults)
        };
        let view = match crd.webhook {
            Some(_) => Some(evidence.view(version)?),
            None if loss.possible_stored_versions().iter().any(gains_defaults) => {
                Some(evidence.nearest_view(version)?)
            }
            None => None,
        };
        let record = view.and_then(|view| {
            temporary::record(
                &rewrite.entries,
                &view.content,
                crd.schema(version),
                crd.api_version(version),
            )
        });
        rewrite.through.push((version.to_owned(), record));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        plan::{Reason, View},
        testing::{entry, list, object, text, version_plan},
    };

    fn plan_for(
        plan: &VersionPlan,
        entries: Vec<Entry>,
        views: &[(&str, Value)],
    ) -> Result<ObjectPlan, Question> {
        let mut object = ObjectMetadata::default();
        object.entries = entries;
        let views = views.iter().map(|(name, content)| {
            (
                name.to_string(),
                View {
                    content: content.clone(),
                    bytes: 1,
                },
            )
        });
        let evidence = Evidence {
            views: views.collect(),
            ..Evidence::default()
        };
        plan_object(
            plan,
            &object,
            Due {
                restore: plan.restores_all(),
                is_back: &|_| false,
            },
            &evidence,
        )
    }

    fn blockers(plan: ObjectPlan) -> Vec<(Reason, Vec<String>)> {
        assert!(plan.rewrite.is_none());
        plan.findings
            .into_iter()
            .map(|finding| (finding.reason, Vec::from_iter(finding.paths)))
            .collect()
    }

    fn v1_has_more(version: &str) -> Value {
        let mut fields = json!({"a": text(), "rules": list(object(json!({})))});
        if version == "v1" {
            fields["old"] = text();
            fields["rules"]["items"]["properties"]["weight"] = text();
        }
        fields
    }

    #[test]
    fn a_trimmed_crd_leaves_only_stale_entries_due() {
        let plan = version_plan(&["v2 storage"], v1_has_more);
        assert!(
            plan_for(&plan, vec![entry("a Apply v2", &["spec.a"])], &[])
                .unwrap()
                .rewrite
                .is_none()
        );
        let rewrite = plan_for(
            &plan,
            vec![entry("a Apply v1", &["spec.a", "spec.old"])],
            &[],
        )
        .unwrap()
        .rewrite
        .unwrap();
        assert_eq!(rewrite.entries, [entry("a Apply v2", &["spec.a"])]);
        assert_eq!(Vec::from_iter(&rewrite.notices[0].paths), ["spec.old"]);
    }

    #[test]
    fn content_is_asked_for_and_then_judged() {
        let plan = version_plan(&["v1 stored retire", "v2 storage"], v1_has_more);
        assert_eq!(
            plan_for(&plan, vec![], &[]).unwrap_err(),
            Question::View("v1".into())
        );
        let plan = plan_for(&plan, vec![], &[("v1", json!({"spec": {"old": "x"}}))]).unwrap();
        assert_eq!(
            blockers(plan),
            [(Reason::WouldLoseData, vec!["spec.old".into()])]
        );
    }

    #[test]
    fn for_an_unserved_version_entries_are_the_evidence() {
        let plan = version_plan(&["v1 stored unserved", "v2 storage"], v1_has_more);
        let lost = |entries| blockers(plan_for(&plan, entries, &[]).unwrap()).remove(0).1;
        assert_eq!(lost(vec![entry("a Apply v1", &["spec.old"])]), ["spec.old"]);
        assert_eq!(
            lost(vec![entry("a Apply v1", &["spec.rules"])]),
            ["spec.rules[].weight"]
        );
        assert_eq!(lost(vec![]), ["spec.old", "spec.rules[].weight"]);
        let safe = vec![
            entry("a Apply v1", &["spec.a"]),
            entry("b Apply v2", &["spec.rules"]),
        ];
        assert!(plan_for(&plan, safe, &[]).unwrap().rewrite.is_some());
    }

    #[test]
    fn an_entry_in_a_removed_version_does_not_wait_for_one_in_a_served_version() {
        let plan = version_plan(&["v1", "v2 storage"], v1_has_more);
        let entries = vec![
            entry("a Apply v1", &["spec.a"]),
            entry("b Apply v1alpha1", &["spec.a"]),
        ];
        let plan = plan_for(&plan, entries, &[("v1", json!({}))]).unwrap();
        assert_eq!(plan.findings[0].reason, Reason::StillServed);
        assert_eq!(
            plan.rewrite.unwrap().entries,
            [
                entry("a Apply v1", &["spec.a"]),
                entry("b Apply v2", &["spec.a"])
            ]
        );
    }
}
