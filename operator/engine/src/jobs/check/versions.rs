//! What still stands on the versions in question: storage and entries.

use restow_core::{
    findings::{
        Finding, FindingGroup, Reason, ReleaseFinding, RemovalFinding, UpgradeFinding, ValueFinding,
    },
    model::{Managers, Version},
    proof::Writer,
};
use restow_crds::{ManagerEntries, VersionReport};

use super::{Answer, CheckQuestion, CheckedCrd, Depth};

const MANAGERS_NAMED: usize = 20;

pub fn judge(checked: &CheckedCrd, depth: Depth, answer: &mut Answer) {
    let snapshot = &checked.snapshot;
    answer.has_objects = snapshot.objects.total > 0;
    answer.storage_version.clone_from(&snapshot.storage_version);
    answer.stored_versions.clone_from(&snapshot.stored_versions);
    answer.versions.clone_from(&snapshot.versions);
    answer.managers = snapshot
        .entries
        .iter()
        .filter(|row| checked.leaves(&row.version))
        .cloned()
        .collect();

    let retire = &checked.plan.options.retire;
    answer.takes_served_version = retire
        .iter()
        .any(|version| checked.plan.resource.serves(version));
    answer.writers = snapshot
        .writers
        .of_versions(|version| checked.leaves(version));

    let mut findings = Vec::from_iter(
        snapshot
            .versions
            .iter()
            .flat_map(|version| about(checked, depth, version, &answer.writers)),
    );
    findings.extend(checked.plan.unknown_versions());
    let brought_back = checked
        .plan
        .resource
        .versions
        .iter()
        .filter(|version| version.is_brought_back);
    findings.extend(brought_back.map(|version| {
        UpgradeFinding::LostVersionKept {
            version: version.name.clone(),
        }
        .into()
    }));
    let closed_part = |version: &Version| match (
        version.is_closed || version.is_read_only,
        version.has_closed_fields,
    ) {
        (true, _) => Some(version.name.clone()),
        (_, true) => Some(format!("fields of {}", version.name)),
        _ => None,
    };
    let parts = Vec::from_iter(
        checked
            .plan
            .resource
            .versions
            .iter()
            .filter_map(closed_part),
    );
    if !parts.is_empty() {
        findings.push(UpgradeFinding::Closed { parts }.into());
    }
    if matches!(checked.question, CheckQuestion::Release(_)) && checked.next.is_none() {
        findings.push(
            ReleaseFinding::CrdDropped {
                objects: snapshot.objects.total,
            }
            .into(),
        );
    }
    findings
        .into_iter()
        .for_each(|finding| answer.add(finding.into()));
    sort_sweep_findings(checked, answer);
}

fn about(
    checked: &CheckedCrd,
    depth: Depth,
    report: &VersionReport,
    all_writers: &[Writer],
) -> Vec<Finding> {
    let (plan, name) = (&checked.plan, report.name.as_str());
    let version = || name.to_owned();
    let is_storage = name == plan.resource.storage();
    let is_stored_as_old = report.stored && !is_storage;
    let rows: Vec<_> = checked
        .snapshot
        .entries
        .iter()
        .filter(|row| row.version == name)
        .collect();
    let managers: Managers = rows.iter().map(|row| row.manager.clone()).collect();

    let mut findings = Vec::new();
    if !checked.leaves(name) {
        let stays_unserved = !report.served
            && checked
                .next
                .as_ref()
                .is_some_and(|next| !next.resource.serves(name));
        if is_stored_as_old && matches!(checked.question, CheckQuestion::Overview) {
            findings.push(RemovalFinding::StillStored { version: version() }.into());
        } else if stays_unserved && (is_stored_as_old || !rows.is_empty()) {
            findings.push(
                RemovalFinding::UnservedButInUse {
                    version: version(),
                    managers,
                }
                .into(),
            );
        }
        return findings;
    }
    if checked.stays_stored_unserved(name) {
        if !rows.is_empty() {
            findings.push(
                RemovalFinding::UnservedStorageNamed {
                    version: version(),
                    writers: writers(&rows, all_writers),
                    managers,
                }
                .into(),
            );
        }
        return findings;
    }
    if is_storage {
        findings.push(Finding::RetiringStorageVersion { version: version() });
    } else if name == plan.target {
        findings.push(Finding::RetiringTargetVersion { version: version() });
    } else if report.stored {
        findings.push(RemovalFinding::StillStored { version: version() }.into());
    }
    // An overview takes no version away, so one that is still served breaks nothing yet.
    let is_early = matches!(checked.question, CheckQuestion::Overview)
        && depth != Depth::Deep
        && report.served
        && !checked.crd.needs_trim();
    if !rows.is_empty() && is_early {
        findings.push(
            RemovalFinding::ServedAndNamed {
                version: version(),
                managers,
            }
            .into(),
        );
    // The sweep itself reports entries in a version that is gone.
    } else if !rows.is_empty() && report.defined {
        findings.push(
            RemovalFinding::StillNamed {
                version: version(),
                writers: writers(&rows, all_writers),
                managers,
            }
            .into(),
        );
    }
    findings
}

fn writers(rows: &[&ManagerEntries], writers: &[Writer]) -> Vec<String> {
    let describe = |row: &&ManagerEntries| {
        let last_change = row.last_change.as_deref().unwrap_or("unknown");
        let writer = writers
            .iter()
            .find(|writer| writer.manager == row.manager && writer.version == row.version);
        let moved_to = writer.and_then(|writer| writer.moved_to.as_ref());
        let since = moved_to
            .map(|version| format!(", has written {version} since"))
            .unwrap_or_default();
        format!(
            "{} ({}, last change {last_change}{since})",
            row.manager, row.entries
        )
    };
    let more = (rows.len() > MANAGERS_NAMED).then(|| "and more".to_owned());
    rows.iter()
        .take(MANAGERS_NAMED)
        .map(describe)
        .chain(more)
        .collect()
}

/// Sorts what the sweep found by what it means for the question.
fn sort_sweep_findings(checked: &CheckedCrd, answer: &mut Answer) {
    let snapshot = &checked.snapshot;
    let is_overview = matches!(checked.question, CheckQuestion::Overview);
    let is_removed = |row: &ManagerEntries| checked.plan.resource.version(&row.version).is_none();
    let asks_about_removed = answer.managers.iter().any(is_removed);
    let mut in_doubt = checked.plan.stored.in_doubt(&checked.plan.resource);
    let asks_about_unproven = is_overview || in_doubt.any(|version| checked.leaves(version));
    let is_problem = |group: &FindingGroup| match group.finding.reason() {
        Reason::UnprovenTrim => asks_about_unproven,
        Reason::ListFailed | Reason::NotMoved => true,
        Reason::RemovedVersion if asks_about_removed => true,
        reason => is_overview && reason.is_breakage(),
    };
    let hides_objects = |group: &FindingGroup| {
        !snapshot.is_counted && (group.count == 0 || group.finding.reason() == Reason::Malformed)
    };
    for group in snapshot.blockers().cloned() {
        if is_problem(&group) {
            answer.problems.push(group);
        } else if hides_objects(&group) {
            answer.not_checked.push(group);
        } else {
            answer.blockers.push(group);
        }
    }
    let (problems, notices): (Vec<_>, Vec<_>) = snapshot.notices().cloned().partition(is_problem);
    answer.problems.extend(problems);
    for group in notices {
        // Where the versions are removable as they are, no migration is needed, and so no dry run.
        if group.finding == Finding::Value(ValueFinding::NeedsDryRun) && !answer.problems.is_empty()
        {
            answer.not_checked.push(group);
        } else {
            answer.notices.push(group);
        }
    }
    if !snapshot.is_counted && answer.not_checked.is_empty() {
        answer.not_checked.push(Finding::NotAllListed.into());
    }
}
