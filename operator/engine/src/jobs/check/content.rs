//! Holds each object's values against the schemas of the release.

use std::{cell::RefCell, collections::BTreeSet};

use restow_core::{
    findings::{Finding, FindingGroups, PathList, ReleaseFinding, ValueFinding, Weight},
    model::{Mode, ObjectMetadata, Version, View},
    release::{Comparison, Upgrade},
};
use restow_fields::ValuePath;

use super::{Answer, Check, CheckedCrd, RefusedDefaults, rules::Validation};
use crate::assess::{AssessedObject, Assessor};

type Paths = BTreeSet<String>;

#[derive(Default)]
struct Findings {
    found: FindingGroups,
    /// About a version through which nobody writes the object.
    out_of_use: FindingGroups,
    not_checked: FindingGroups,
    refused_defaults: RefusedDefaults,
}

pub async fn judge(
    check: &Check<'_>,
    checked: &CheckedCrd<'_>,
    upgrade: Upgrade<'_>,
    validation: &Validation<'_>,
    answer: &mut Answer,
) {
    // A kind that cannot be listed is reported already.
    if !answer.has_objects {
        return;
    }
    let (plan, all) = (&checked.plan, upgrade.comparisons(checked.way()));
    let assessor = Assessor::new(check.cluster, plan, Mode::Observe);
    let (findings, allow_loss) = (RefCell::new(Findings::default()), &plan.options.allow_loss);
    for version in &upgrade.now.resource.versions {
        let comparisons = Vec::from_iter(all.iter().filter(|each| each.from.name == version.name));
        let rules = validation.versions.iter();
        let rules = Vec::from_iter(rules.filter(|each| each.read_through.name == version.name));
        let judge = async |AssessedObject {
                               object, evidence, ..
                           }: &AssessedObject<'_>| {
            let (name, view) = (object.name(), &evidence.views[&version.name]);
            let (mut found, mut out_of_use, mut not_checked) = (Vec::new(), Vec::new(), Vec::new());
            for comparison in &comparisons {
                let is_stored = plan.possibly_stored().any(|stored| stored == version.name);
                let list = match is_stored || is_written(upgrade, comparison.to, object) {
                    true => &mut found,
                    false => &mut out_of_use,
                };
                list.extend(about(comparison, view, allow_loss));
            }
            for rules in &rules {
                let ruling = validation.rule(rules, &view.content, &object.entries).await;
                if !is_written(upgrade, rules.version, object) {
                    out_of_use.extend(ruling.broken);
                    continue;
                }
                found.extend(ruling.broken);
                not_checked.extend(ruling.not_evaluated);
                if rules.version.storage && !ruling.refused_defaults.is_empty() {
                    let refused = &mut findings.borrow_mut().refused_defaults;
                    refused.insert(name.clone(), ruling.refused_defaults);
                }
            }
            found.extend(out_of_use.extract_if(.., |finding| !finding.blocks()));
            let findings = &mut *findings.borrow_mut();
            findings.found.add(Some(&name), &found);
            findings.out_of_use.add(Some(&name), &out_of_use);
            findings.not_checked.add(Some(&name), &not_checked);
        };
        if !upgrade.now.resource.can_read(&version.name) {
            let finding = unreadable(version, &comparisons, allow_loss);
            answer.not_checked.extend(finding.map(Into::into));
        } else if !(comparisons.is_empty() && rules.is_empty()) {
            let unread = assessor
                .read_all((&[&version.name], check.concurrency), judge)
                .await;
            answer.not_checked.extend(unread);
        }
    }
    if upgrade.stores_through_webhook() && checked.bridge.is_none() {
        let storage = upgrade.next.resource.storage().to_owned();
        let finding = Finding::from(ReleaseFinding::ReleaseConvertsByWebhook { storage });
        answer.not_checked.push(finding.into());
    }
    let findings = findings.take();
    let out_of_use = findings.out_of_use.list().into_iter();
    let out_of_use = out_of_use.map(|group| group.with_weight(Weight::NobodyAtRisk));
    findings
        .found
        .list()
        .into_iter()
        .chain(out_of_use)
        .for_each(|group| answer.add(group));
    answer.not_checked.extend(findings.not_checked.list());
    answer.refused_defaults = findings.refused_defaults;
}

/// Whether, under the release, the object is stored in this version or has a client that writes it.
fn is_written(upgrade: Upgrade, version: &Version, object: &ObjectMetadata) -> bool {
    let next = &upgrade.next.resource;
    let mut named = object
        .entries
        .iter()
        .map(|entry| next.version_in(&entry.api_version));
    version.storage || version.name == next.best_target() || named.any(|it| it == version.name)
}

pub fn about(comparison: &Comparison, view: &View, allow_loss: &Paths) -> Vec<Finding> {
    let version = || comparison.to.name.clone();
    let (accepted, lost) = ValuePath::partition(comparison.lost(&view.content), allow_loss);
    let defaults = comparison
        .dropped_defaults(&view.content)
        .into_iter()
        .map(ValuePath::into_shown);
    let findings = [
        PathList::unless_empty(defaults).map(|paths| {
            Finding::Value(ValueFinding::DefaultsDropped {
                version: comparison.from.name.clone(),
                paths,
            })
        }),
        PathList::unless_empty(lost).map(|paths| {
            Finding::Release(ReleaseFinding::ReleaseDropsValues {
                version: version(),
                paths,
            })
        }),
        PathList::unless_empty(accepted)
            .map(|paths| Finding::Value(ValueFinding::LossAccepted { paths })),
        PathList::unless_empty(comparison.missing(&view.content)).map(|paths| {
            ReleaseFinding::ReleaseRequiresFields {
                version: version(),
                paths,
            }
            .into()
        }),
        PathList::unless_empty(comparison.mistyped(&view.content)).map(|paths| {
            ReleaseFinding::ReleaseRetypesValues {
                version: version(),
                paths,
            }
            .into()
        }),
        comparison.is_too_large(view).then_some(Finding::TooLarge),
    ];
    findings.into_iter().flatten().collect()
}

fn unreadable(
    unserved: &Version,
    comparisons: &[&Comparison],
    allow_loss: &Paths,
) -> Option<Finding> {
    let gaps = comparisons
        .iter()
        .flat_map(|each| each.gaps())
        .map(ValuePath::from_pattern);
    let (_, gaps) = ValuePath::partition(gaps, allow_loss);
    let paths = PathList::unless_empty(gaps)?;
    Some(
        ReleaseFinding::ReleaseDropsUnreadable {
            unserved: unserved.name.clone(),
            paths,
        }
        .into(),
    )
}
