//! What still stands on the versions in question: storage, entries and manifests.

use std::collections::{BTreeMap, BTreeSet};

use restow_crds::{Cause, ManagerEntries, Report, VersionReport};

use super::{Answer, CheckQuestion, CheckedCrd};
use crate::{
    plan::{Finding, Reason},
    release::Release,
};

const MANAGERS_NAMED: usize = 20;

pub fn judge(case: &CheckedCrd, answer: &mut Answer) {
    let Report {
        storage_version,
        stored_versions,
        versions,
        objects,
        ..
    } = &case.snapshot.report;
    (answer.storage_version, answer.stored_versions) =
        (storage_version.clone(), stored_versions.clone());
    answer.versions = versions.clone();
    answer.managers = case
        .snapshot
        .entries
        .iter()
        .filter(|row| case.leaves(&row.version))
        .cloned()
        .collect();
    let findings = versions
        .iter()
        .flat_map(|version| about(case, version))
        .chain(case.plan.unknown_versions());
    let vanishes = matches!(case.ask, CheckQuestion::Release(_)) && case.next.is_none();
    for finding in findings.chain(vanishes.then(|| crd_dropped(objects.total))) {
        if finding.blocks {
            &mut answer.problems
        } else {
            &mut answer.notices
        }
        .push(finding.into());
    }
    sort_causes(case, answer);
}

fn about(case: &CheckedCrd, version: &VersionReport) -> Vec<Finding> {
    let (plan, name) = (&case.plan, version.name.as_str());
    let (is_storage, is_overview) = (
        name == plan.crd.storage(),
        matches!(case.ask, CheckQuestion::Overview),
    );
    let rows: Vec<_> = case
        .snapshot
        .entries
        .iter()
        .filter(|row| row.version == name)
        .collect();
    let managers = || rows.iter().map(|row| row.manager.clone());
    let mut findings = Vec::new();
    if !case.leaves(name) {
        let stays_unserved = !version.served && case.next.is_some_and(|next| !next.serves(name));
        if is_overview && version.stored && !is_storage {
            findings.push(still_stored(name));
        } else if stays_unserved && ((version.stored && !is_storage) || !rows.is_empty()) {
            let message =
                format!("{name} is unserved already, and still stored or named by entries.");
            let remedy = format!(
                "Run `restow migrate {}` before a release drops it.",
                plan.crd.name
            );
            findings.push(Finding::notice(Reason::StillStored, message, remedy).by(managers()));
        }
        return findings;
    }
    if case.hides(name) {
        let remedy = format!(
            "Keep {name} served, or have the release store another version. Entries cannot be converted while {name} \
             is the target version."
        );
        return Vec::from_iter((!rows.is_empty()).then(|| Finding {
            remedy,
            ..still_named(name, &rows).by(managers())
        }));
    }
    if is_storage || name == plan.target {
        findings.push(Finding::retiring_target(name, is_storage));
    } else if version.stored {
        findings.push(still_stored(name));
    }
    // The sweep itself reports entries in a version that is gone.
    if !rows.is_empty() && version.defined {
        findings.push(still_named(name, &rows).by(managers()));
    }
    findings
}

fn still_stored(version: &str) -> Finding {
    let message = format!("status.storedVersions names {version}, so objects may be stored in it.");
    Finding::blocker(Reason::StillStored, message, "")
}

fn still_named(version: &str, rows: &[&ManagerEntries]) -> Finding {
    let manager = |row: &&ManagerEntries| {
        format!(
            "{} ({}, last change {})",
            row.manager,
            row.entries,
            row.last_change.as_deref().unwrap_or("unknown")
        )
    };
    let more = (rows.len() > MANAGERS_NAMED).then(|| "and more".to_owned());
    let managers =
        Vec::from_iter(rows.iter().take(MANAGERS_NAMED).map(manager).chain(more)).join(", ");
    Finding::blocker(
        Reason::StillNamed,
        format!("Entries name {version}: {managers}."),
        format!(
            "Move these managers off {version}. A write that changes nothing leaves its time as it was."
        ),
    )
}

fn crd_dropped(objects: i64) -> Finding {
    let message =
        format!("The release lacks this CRD. If it is deleted, its objects go with it: {objects}.");
    let remedy = "Keep the CRD, or move its objects elsewhere and delete them. Helm prints a chart's crds folder only \
                  with --include-crds.";
    Finding {
        blocks: objects > 0,
        ..Finding::blocker(Reason::CrdDropped, message, remedy)
    }
}

/// Sorts what the sweep found by what it means for the question.
fn sort_causes(case: &CheckedCrd, answer: &mut Answer) {
    let (snapshot, is_overview) = (&case.snapshot, matches!(case.ask, CheckQuestion::Overview));
    let is = |cause: &Cause, reasons: &[Reason]| reasons.iter().any(|reason| reason.is_of(cause));
    let names_removed = answer
        .managers
        .iter()
        .any(|row| case.plan.crd.version(&row.version).is_none());
    let is_problem = |cause: &Cause| {
        Reason::ListFailed.is_of(cause)
            || (is_overview && is(cause, &Reason::BREAKAGE))
            || (names_removed && Reason::RemovedVersion.is_of(cause))
    };
    let hides_objects = |cause: &Cause| {
        !snapshot.is_counted && (cause.count == 0 || Reason::Malformed.is_of(cause))
    };
    for cause in snapshot.report.blockers.iter().cloned() {
        match cause {
            _ if is_problem(&cause) => answer.problems.push(cause),
            _ if hides_objects(&cause) => answer.not_checked.push(cause),
            _ => answer.blockers.push(cause),
        }
    }
    answer.problems.extend(
        snapshot
            .report
            .notices
            .iter()
            .filter(|cause| is_problem(cause))
            .cloned(),
    );
    for cause in snapshot
        .report
        .notices
        .iter()
        .filter(|cause| !is_problem(cause))
        .cloned()
    {
        // Where the versions are removable as they are, no migration is needed, and so no dry run.
        let matters = Reason::NotChecked.is_of(&cause) && !answer.problems.is_empty();
        if matters {
            &mut answer.not_checked
        } else {
            &mut answer.notices
        }
        .push(cause);
    }
    if !snapshot.is_counted && answer.not_checked.is_empty() {
        let message = "Not every object could be listed, so entries may name any version.";
        answer
            .not_checked
            .push(Finding::notice(Reason::NotChecked, message, "").into());
    }
}

/// Objects in the release that its own CRD would refuse.
pub fn used_in_input(release: &Release, name: &str) -> Vec<Cause> {
    let Some(crd) = release.crds.get(name).map(|upcoming| &upcoming.crd) else {
        return Vec::new();
    };
    let mut by_version: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for (manifest, place) in release
        .manifests
        .iter()
        .filter(|(manifest, _)| manifest.kind == crd.kind)
    {
        let version = crd.version_in(&manifest.api_version);
        if version != manifest.api_version && !crd.serves(version) {
            by_version
                .entry(version)
                .or_default()
                .insert(format!("{} ({place})", manifest.name));
        }
    }
    let cause = |(version, objects): (&str, BTreeSet<String>)| {
        let message =
            format!("Objects in the input use {version}, which the release does not serve.");
        Finding::blocker(
            Reason::UsedInInput,
            message,
            "Move these manifests to a version that it serves.",
        )
        .into_cause(objects.len() as i64, Vec::from_iter(objects))
    };
    by_version.into_iter().map(cause).collect()
}
