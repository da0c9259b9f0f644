//! The plan for one object.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use restow_crds::ManagedFields;

use super::{
    Entry, Evidence, Finding, ObjectMetadata, PathList, Question, Severity, VersionPlan,
    entry::{owned_by, unite},
    loss::Loss,
    mapping::Moves,
    temporary,
};
use crate::fields::{Carry, FieldSet, NeedsContent, Step};

/// An object this large gets a dry run before a rewrite that can make it grow.
const CHECK_SIZE_ABOVE: usize = 128 << 10;

/// What the sweep knows of an object that its metadata does not say.
#[derive(Debug, PartialEq)]
pub struct Due {
    /// If so, it needs a rewrite whatever its entries say.
    pub may_be_stored_as_old: bool,
    pub returned: Returned,
}

/// The managers whose entries in a served version came back after they were converted. They are
/// named, and not fought.
#[derive(Debug, PartialEq)]
pub enum Returned {
    Nobody,
    These(Rc<ManagerVersions>),
    Everyone,
}

/// Pairs of a manager and a version.
pub type ManagerVersions = BTreeSet<(String, String)>;

impl Returned {
    fn includes(&self, manager: &str, version: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::These(pairs) => pairs.contains(&(manager.to_owned(), version.to_owned())),
            Self::Everyone => true,
        }
    }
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
    /// The ways to make it, best first.
    pub attempts: Vec<Attempt>,
    /// The write goes through a retiring version, which must not get it past the target's
    /// validation.
    pub validate_in_target: bool,
    pub needs_dry_run: bool,
    /// The object's size, if the dry run must show that it still fits in etcd.
    pub size_to_check: Option<usize>,
    /// The manager and old version of each entry that is converted or pruned.
    pub converted: Vec<(String, String)>,
    pub moves: Moves,
    /// What holds once the rewrite is done.
    pub notices: Vec<Finding>,
}

/// One way to make a rewrite.
#[derive(Debug)]
pub struct Attempt {
    /// The version to write through.
    pub through: String,
    /// The entries to send, temporary ones included.
    pub entries: Vec<Entry>,
}

pub fn plan_object(
    plan: &VersionPlan,
    object: &ObjectMetadata,
    due: &Due,
    evidence: &Evidence,
) -> Result<ObjectPlan, Question> {
    let entries = temporary::permanent_entries(&object.entries);
    let has_temporary = temporary::has_temporary(&object.entries);
    let Sorted {
        stale,
        kept,
        mut findings,
        waits,
    } = sort(plan, &entries, due);
    if !(due.may_be_stored_as_old || has_temporary || waits || !stale.is_empty()) {
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    if plan.resource.has_unreadable_schema {
        findings.push(Finding::UnreadableSchema);
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    // While an entry names a version that is gone, any write by anyone erases every entry.
    let urgent = has_temporary
        || stale
            .iter()
            .any(|entry| plan.resource.version(plan.version_of(entry)).is_none());
    let loss = Loss {
        plan,
        object,
        entries: &entries,
        evidence,
    };
    if waits && !urgent {
        if plan.resource.webhook.is_none() {
            findings.extend(
                loss.findings(&plan.target)?
                    .into_iter()
                    .filter(|finding| finding.blocks()),
            );
        }
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }

    let mut rewrite = Rewrite::default();
    let mut outcomes = match object.deletion_timestamp {
        Some(_) if object.finalizers.is_empty() => vec![Finding::Terminating],
        _ => loss.findings(&plan.target)?,
    };
    if !outcomes.iter().any(|finding| finding.blocks()) {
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
        outcomes.into_iter().partition(|finding| finding.blocks());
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
    choose_attempts(&mut rewrite, &loss)?;

    let size = |entries: &[Entry]| serde_json::json!(entries).to_string().len();
    if plan.may_grow() || size(&rewrite.entries) > size(&object.entries) {
        rewrite.size_to_check = Some(evidence.nearest_view(&plan.target)?.bytes)
            .filter(|bytes| *bytes > CHECK_SIZE_ABOVE);
    }
    rewrite.needs_dry_run |= rewrite.size_to_check.is_some() || !plan.retyped().is_empty();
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

fn sort<'e>(plan: &VersionPlan, entries: &'e [Entry], due: &Due) -> Sorted<'e> {
    let mut sorted = Sorted {
        stale: Vec::new(),
        kept: Vec::new(),
        findings: Vec::new(),
        waits: false,
    };
    for entry in entries {
        let version = plan.version_of(entry);
        let managers = [entry.manager.clone()].into();
        if plan.options.managed_fields == ManagedFields::Keep || !plan.is_retiring(version) {
        } else if plan.resource.serves(version) && due.returned.includes(&entry.manager, version) {
            let is_retired = plan.options.retire.contains(version);
            sorted.findings.push(Finding::StillWritten {
                version: version.to_owned(),
                target: plan.target.clone(),
                severity: if is_retired {
                    Severity::Blocker
                } else {
                    Severity::Notice
                },
                managers,
            });
        } else if let Some(risk) = plan.risk_to_clients_of(version) {
            sorted.findings.push(Finding::StillServed {
                version: version.to_owned(),
                risk,
                managers,
            });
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
        api_version: plan.resource.api_version(&plan.target),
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
            findings.push(Finding::UnmappedOwnership {
                version: version.to_owned(),
                paths: unanswered.iter().cloned().collect(),
                managers: managers.collect(),
            });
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
            if let Some(paths) = PathList::unless_empty(dropped) {
                findings.push(Finding::PathsDropped {
                    version: version.to_owned(),
                    target: plan.target.clone(),
                    paths,
                    managers: [entry.manager.clone()].into(),
                });
            }
            converted.push(in_target(plan, entry, fields));
        }
    }
    Ok(converted)
}

/// The server converts the object to every entry's version on a write, and erases all entries if
/// that fails.
/// A write through the one version that all entries are in needs no conversion.
fn choose_attempts(rewrite: &mut Rewrite, loss: &Loss) -> Result<(), Question> {
    let Loss { plan, evidence, .. } = loss;
    let (resource, target) = (&plan.resource, plan.target.as_str());
    let named: BTreeSet<&str> = rewrite
        .entries
        .iter()
        .map(|entry| plan.version_of(entry))
        .collect();
    let mut versions = vec![target];
    for version in named.iter().copied().filter(|version| *version != target) {
        rewrite.needs_dry_run = true;
        let usable = resource.serves(version) && (resource.webhook.is_none() || named.len() == 1);
        if usable
            && !loss
                .findings(version)?
                .iter()
                .any(|finding| finding.blocks())
        {
            versions.insert(if named.len() == 1 { 0 } else { versions.len() }, version);
            rewrite.validate_in_target |= plan.is_retiring(version);
        }
    }
    rewrite.needs_dry_run |= temporary::has_no_room(&rewrite.entries);
    for version in versions {
        let gains_defaults = |stored: &&str| {
            plan.difference(stored, version)
                .is_some_and(|d| d.gains_defaults)
        };
        let view = match resource.webhook {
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
                resource.schema(version),
                resource.api_version(version),
            )
        });
        let with_room = temporary::with_room(&rewrite.entries);
        for entries in [Some(rewrite.entries.clone()), with_room]
            .into_iter()
            .flatten()
        {
            let entries = entries.into_iter().chain(record.clone()).collect();
            rewrite.attempts.push(Attempt {
                through: version.to_owned(),
                entries,
            });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        plan::{Coverage, Reason, View},
        testing::{entry, list, object, paths_of, text, version_plan},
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
            &Due {
                may_be_stored_as_old: plan.coverage() == Coverage::AllObjects,
                returned: Returned::Nobody,
            },
            &evidence,
        )
    }

    fn blockers(plan: ObjectPlan) -> Vec<(Reason, Vec<String>)> {
        assert!(plan.rewrite.is_none());
        plan.findings
            .into_iter()
            .map(|finding| (finding.reason(), paths_of(&finding)))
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
        assert_eq!(paths_of(&rewrite.notices[0]), ["spec.old"]);
    }

    #[test]
    fn ten_update_entries_get_a_dry_run_and_an_attempt_that_leaves_room_for_restow() {
        let plan = version_plan(&["v1 stored", "v2 storage"], |_| json!({}));
        let entries = Vec::from_iter(
            (0..10).map(|n| entry(&format!("m{n} Update v1"), &["metadata.labels"])),
        );

        let rewrite = plan_for(&plan, entries, &[]).unwrap().rewrite.unwrap();

        let has_room = |attempt: &Attempt| !temporary::has_no_room(&attempt.entries);
        assert_eq!(
            Vec::from_iter(rewrite.attempts.iter().map(has_room)),
            [false, true]
        );
        assert!(rewrite.needs_dry_run);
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
        assert_eq!(plan.findings[0].reason(), Reason::StillServed);
        assert_eq!(
            plan.rewrite.unwrap().entries,
            [
                entry("a Apply v1", &["spec.a"]),
                entry("b Apply v2", &["spec.a"])
            ]
        );
    }
}
