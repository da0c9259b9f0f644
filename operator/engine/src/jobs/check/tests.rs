//! From a CRD and what a sweep showed, to a verdict and its steps.

use restow_core::{
    findings::{Finding, Reason},
    model::UnprovenTrim,
    testing::crd,
};
use serde_json::json;

use super::*;
use crate::testing::snapshot_after;

/// Asks about the removal of v1, where one object has an entry in this version.
fn remove_v1(crd: Crd, entry_version: &str, findings: Vec<Finding>) -> Answer {
    let versions = BTreeSet::from(["v1".to_owned()]);
    let mut checked = CheckedCrd::new(
        CheckQuestion::Remove(&versions),
        crd.clone(),
        None,
        BTreeSet::new(),
    );
    checked.snapshot = snapshot_after(crd, entry_version, findings);
    let mut answer = Answer::default();
    versions::judge(&checked, Depth::Shallow, &mut answer);
    answer.steps = steps::steps(&checked, &answer);
    answer
}

fn with_versions(versions: &[&str]) -> Crd {
    crd(versions, |_| json!({}))
}

fn problems(answer: &Answer) -> Vec<Reason> {
    answer
        .problems
        .iter()
        .map(|group| group.finding.reason())
        .collect()
}

fn commands(answer: &Answer) -> Vec<&str> {
    answer
        .steps
        .iter()
        .filter_map(|step| step.command.as_deref())
        .collect()
}

#[test]
fn a_version_is_safe_to_remove_only_once_it_is_neither_stored_nor_named() {
    let answer = |versions: &[&str], entry| remove_v1(with_versions(versions), entry, Vec::new());

    assert_eq!(
        problems(&answer(&["v1 stored", "v2 storage"], "v2")),
        [Reason::StillStored]
    );
    assert_eq!(
        problems(&answer(&["v1", "v2 storage"], "v1")),
        [Reason::StillNamed]
    );
    let clean = answer(&["v1", "v2 storage"], "v2");
    assert_eq!((clean.verdict(), clean.steps.len()), (Verdict::Safe, 0));
}

#[test]
fn someone_elses_trim_is_a_problem_whose_step_is_a_migration() {
    let mut crd = with_versions(&["v1", "v2 storage"]);
    crd.stored.unproven = Some(UnprovenTrim {
        managers: ["flux".to_owned()].into(),
        time: None,
    });

    let answer = remove_v1(crd, "v2", Vec::new());

    assert_eq!(problems(&answer), [Reason::UnprovenTrim]);
    assert_eq!(commands(&answer), ["restow migrate things.g --retire v1"]);
    assert!(answer.versions.iter().all(|version| !version.removable));
}

#[test]
fn the_storage_version_must_move_before_the_migration() {
    let answer = remove_v1(with_versions(&["v1 storage", "v2"]), "v2", Vec::new());

    assert_eq!(problems(&answer), [Reason::RetiringTarget]);
    let [switch, migrate] = commands(&answer)[..] else {
        panic!("{answer:?}")
    };
    assert!(
        switch.starts_with("kubectl patch crd things.g") && migrate.starts_with("restow migrate")
    );
}

#[test]
fn what_a_migration_would_meet_is_kept_apart_from_why_it_is_not_safe() {
    let answer = remove_v1(
        with_versions(&["v1 stored", "v2 storage"]),
        "v2",
        vec![Finding::TooLarge],
    );

    assert_eq!(problems(&answer), [Reason::StillStored]);
    assert_eq!(answer.blockers[0].objects, ["a"]);
}

#[test]
fn without_a_whole_list_nothing_is_safe() {
    let versions = BTreeSet::from(["v1".to_owned()]);
    let crd = with_versions(&["v1", "v2 storage"]);
    let mut answer = Answer::default();

    versions::judge(
        &CheckedCrd::new(CheckQuestion::Remove(&versions), crd, None, BTreeSet::new()),
        Depth::Shallow,
        &mut answer,
    );

    assert_eq!(answer.verdict(), Verdict::Unknown);
}
