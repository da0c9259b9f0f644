//! Holds each object's values against the schemas of the release.

use std::collections::BTreeSet;

use super::{Answer, Check, CheckedCrd};
use crate::{
    assess::{Pager, list_blocker},
    cluster::{Detail, Failure, Objects},
    plan::{Comparison, Finding, Reason, Upgrade, Version, View, allow_flags},
    sweep::Causes,
};

type Paths = BTreeSet<String>;

pub async fn judge(
    check: &Check<'_>,
    case: &CheckedCrd<'_>,
    upgrade: Upgrade<'_>,
    answer: &mut Answer,
) {
    // A kind that cannot be listed is reported already.
    if case.snapshot.report.objects.total == 0 {
        return;
    }
    let (comparisons, mut found, mut unchecked) =
        (upgrade.comparisons(), Causes::default(), Causes::default());
    for version in &upgrade.now.versions {
        let comparisons: Vec<_> = comparisons
            .iter()
            .filter(|each| each.from.name == version.name)
            .collect();
        if !version.served {
            let gaps = &Paths::from_iter(comparisons.iter().flat_map(|each| each.gaps()))
                - &check.allow_loss;
            unchecked.add(
                None,
                &Vec::from_iter((!gaps.is_empty()).then(|| unreadable(&version.name, gaps))),
            );
        } else if !comparisons.is_empty()
            && let Err(failure) =
                compare(check, case, &comparisons, &mut found, &mut unchecked).await
        {
            unchecked.add(None, [&list_blocker(&case.plan, &failure, None)]);
        }
    }
    found.add(None, &endangered_entries(case, upgrade));
    if upgrade.stores_through_webhook() {
        unchecked.add(None, [&unrehearsed(upgrade)]);
    }
    answer.problems.extend(found.list(true));
    answer.notices.extend(found.list(false));
    answer.not_checked.extend(unchecked.list(true));
}

/// All the comparisons are from one version.
async fn compare(
    check: &Check<'_>,
    case: &CheckedCrd<'_>,
    comparisons: &[&Comparison<'_>],
    found: &mut Causes,
    unchecked: &mut Causes,
) -> Result<(), Failure> {
    let (plan, version) = (&case.plan, comparisons[0].from.name.as_str());
    let objects = Objects {
        cluster: check.cluster.clone(),
        crd: &plan.crd,
    };
    let mut pager = Pager::new(objects.clone(), plan, vec![version], String::new());
    while let Some(page) = pager.next().await? {
        for (name, json) in &page.items {
            // The pager turns to another version where the webhook fails.
            let view = match page.view == Some(version) {
                true => View::parse(json.get().as_bytes()).map_err(Failure::from),
                false => objects
                    .get(version, name, Detail::Content)
                    .await
                    .and_then(|json| Ok(View::parse(&json)?)),
            };
            match view {
                Ok(view) => found.add(Some(name), &findings(comparisons, &view, &check.allow_loss)),
                Err(Failure::Deleted) => {}
                Err(failure) => unchecked.add(Some(name), [&failure.blocker(plan, version)]),
            }
        }
    }
    Ok(())
}

fn findings(comparisons: &[&Comparison], view: &View, allow_loss: &Paths) -> Vec<Finding> {
    let mut findings = Vec::new();
    for comparison in comparisons {
        let (to, dropped) = (&comparison.to.name, comparison.lost(&view.content));
        let (accepted, lost) = (&dropped & allow_loss, &dropped - allow_loss);
        let remedy = format!(
            "Move the values first, or accept the loss with `{}`.",
            allow_flags(&lost)
        );
        let message =
            format!("The release's {to} has no place for these values, so they would be dropped.");
        findings.push(Finding::blocker(Reason::WouldLoseData, message, remedy).at(lost));
        findings.push(Finding::loss_accepted(accepted));
        let message = format!(
            "The release's {to} requires fields that these objects lack, so writes to them can fail."
        );
        let remedy = "Set the fields first, or give them a default in the release.";
        findings.push(
            Finding::blocker(Reason::MissingRequired, message, remedy)
                .at(comparison.missing(&view.content)),
        );
        let message = format!(
            "The release's {to} gives these values another type, so applies would fail and other writes erase entries."
        );
        let remedy = "Keep the type, convert it with a webhook, or remove the values first.";
        findings.push(
            Finding::blocker(Reason::WouldLoseOwners, message, remedy)
                .at(comparison.mistyped(&view.content)),
        );
    }
    findings.retain(|finding| !finding.paths.is_empty());
    findings
}

/// Only a notice, since the entries cannot be converted before the release is there.
fn endangered_entries(case: &CheckedCrd, upgrade: Upgrade) -> Vec<Finding> {
    let notice = |version: &Version| {
        let (name, paths) = (&version.name, upgrade.defaults_unknown_to(&version.name));
        let rows = case
            .snapshot
            .entries
            .iter()
            .filter(|row| row.version == *name);
        let message = format!(
            "The release defaults these fields, which {name} lacks. A write through another version then erases the \
             entries of an object that has one in {name}."
        );
        let remedy = format!(
            "Run `restow migrate {}` right after the upgrade, before clients move.",
            upgrade.now.name
        );
        Finding::notice(Reason::WouldLoseOwners, message, remedy)
            .at(paths)
            .by(rows.map(|row| row.manager.clone()))
    };
    let notices = upgrade.next.versions.iter().map(notice);
    notices
        .filter(|notice| !notice.paths.is_empty() && !notice.managers.is_empty())
        .collect()
}

fn unreadable(version: &str, gaps: Paths) -> Finding {
    let message = format!(
        "The release drops these paths, and their values cannot be read while {version} is unserved."
    );
    let remedy = format!(
        "Serve {version} again, or accept the loss with `{}`.",
        allow_flags(&gaps)
    );
    Finding::blocker(Reason::NotChecked, message, remedy).at(gaps)
}

fn unrehearsed(Upgrade { now, next }: Upgrade) -> Finding {
    let storage = next.storage();
    Finding::blocker(
        Reason::NotChecked,
        format!(
            "After the release a webhook converts objects to {storage}. What it drops shows only then."
        ),
        format!(
            "Back the objects up, and run `restow check {}` right after the upgrade.",
            now.name
        ),
    )
}
