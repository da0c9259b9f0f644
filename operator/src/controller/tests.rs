//! From policies to an instruction, and from a round to conditions and a retry.

use std::time::Duration;

use restow_core::{
    findings::{EntryFinding, Finding, Reason, Restoration},
    model::{ClientRisk, CrdHead, Options, selection::Selection},
    testing::{OPERATOR, crd},
};
use restow_engine::{migration::Snapshot, testing::snapshot_after};
use serde_json::{Value, json};

use super::{
    policies::{Instruction, Policy, PolicyOptions, Settings, instruction},
    retry::{MAX_PASSING_RETRY, MAX_RETRY, retry_limit},
    summary::{CrdState, Observed, Summary},
};

/// The arguments select every CRD.
fn instruction_with(specs: &[Value], annotations: Value) -> Instruction {
    let settings = Settings {
        selection: Some(Selection::default()),
        options: Options::default(),
        concurrency: 1,
        rescan: Duration::MAX,
        leader_election: false,
        references: false,
    };
    let read = |(number, spec): (usize, &Value)| {
        let policy = json!({"metadata": {"name": format!("p{number}")}, "spec": spec});
        Policy::read(&serde_json::from_value(policy).unwrap(), &settings)
    };
    let policies: Vec<_> = specs.iter().enumerate().map(read).collect();
    let metadata = serde_json::from_value(json!({"name": "things.g", "annotations": annotations}));
    instruction(
        &CrdHead {
            metadata: metadata.unwrap(),
            ..CrdHead::default()
        },
        &policies,
        &settings,
    )
}

fn policy(key: &str, value: Value) -> Value {
    json!({"crds": {"names": ["*.g"]}, key: value})
}

fn stalled_by(instruction: Instruction) -> Reason {
    match instruction {
        Instruction::Stalled(finding) => finding.reason(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_matching_policy_replaces_the_arguments_and_policies_must_agree() {
    let retires = policy("retire", json!(["v1"]));
    let elsewhere = json!({"crds": {"names": ["*.other"]}, "trim": false});
    let retiring = Options {
        retire: ["v1".to_owned()].into(),
        ..Options::default()
    };
    let with = |specs: &[Value]| instruction_with(specs, json!({}));

    assert_eq!(
        with(&[elsewhere]),
        Instruction::Migrate(PolicyOptions::default())
    );
    assert_eq!(
        with(&[retires.clone(), retires.clone()]),
        Instruction::Migrate(PolicyOptions {
            options: retiring,
            ..PolicyOptions::default()
        })
    );
    assert_eq!(
        stalled_by(with(&[retires, policy("trim", json!(false))])),
        Reason::PolicyConflict
    );
}

#[test]
fn only_the_policies_of_the_highest_priority_count() {
    let with = |specs: &[Value]| instruction_with(specs, json!({}));
    let ranked = |priority: Value, key: &str, value: Value| {
        let mut spec = policy(key, value);
        spec["priority"] = priority;
        spec
    };
    let lower = [
        policy("trim", json!(false)),
        policy("suspend", json!(true)),
        ranked(json!(-1), "settle", json!("soon")),
    ];
    let below = |higher: &[Value]| with(&[&lower, higher].concat());
    let (plain, pruning) = (
        ranked(json!(1), "trim", json!(true)),
        ranked(json!(1), "managedFields", json!("prune")),
    );

    assert_eq!(
        below(std::slice::from_ref(&plain)),
        Instruction::Migrate(PolicyOptions::default())
    );
    assert_eq!(
        stalled_by(below(&[plain.clone(), pruning])),
        Reason::PolicyConflict
    );
    assert_eq!(
        stalled_by(below(&[plain, ranked(json!("top"), "trim", json!(true))])),
        Reason::InvalidPolicy
    );
}

#[test]
fn a_broken_exclusion_stalls_what_the_rest_of_its_policy_selects() {
    for exclusion in ["!things", "![a", "!things.g/v1"] {
        let spec = json!({"crds": {"names": ["*.g", exclusion]}});

        let instruction = instruction_with(&[spec], json!({}));

        assert_eq!(stalled_by(instruction), Reason::InvalidPolicy);
    }
}

#[test]
fn a_policy_that_cannot_be_read_does_not_hand_its_crds_to_the_arguments() {
    for broken in [
        policy("managedFields", json!(7)),
        policy("settle", json!("soon")),
    ] {
        assert_eq!(
            stalled_by(instruction_with(&[broken], json!({}))),
            Reason::InvalidPolicy
        );
    }
}

#[test]
fn a_policy_or_the_annotation_suspends() {
    let is_suspended = |specs: &[Value], paused: &str| {
        matches!(
            instruction_with(specs, json!({"restow.dev/paused": paused})),
            Instruction::Suspended(..)
        )
    };

    assert!(is_suspended(&[policy("suspend", json!(true))], "false") && is_suspended(&[], "yes"));
    assert!(!is_suspended(&[], "false"));
}

fn blocked_by(findings: Vec<Finding>) -> Snapshot {
    snapshot_after(
        crd(&["v1 stored", "v2 storage"], |_| json!({})),
        "v1",
        findings,
    )
}

fn still_served() -> Finding {
    Finding::Entry(EntryFinding::StillServed {
        version: "v1".into(),
        risk: ClientRisk::ConversionWebhook,
        managers: Default::default(),
    })
}

#[test]
fn who_must_act_decides_the_state_and_the_conditions() {
    let summed_up = |findings| {
        let summary = Summary::of(
            &Observed {
                snapshot: blocked_by(findings),
                ..Observed::default()
            },
            &Instruction::Migrate(PolicyOptions::default()),
            &OPERATOR,
        );
        let conditions = summary
            .conditions(&[], None)
            .into_iter()
            .map(|condition| condition.type_);
        (
            summary.state,
            summary.reason,
            Vec::from_iter(conditions).join(" "),
        )
    };

    assert_eq!(
        summed_up(vec![still_served()]),
        (
            CrdState::Waiting,
            "StillServed".into(),
            "Ready Stalled".into()
        )
    );
    assert_eq!(
        summed_up(vec![still_served(), Finding::Contended]),
        (
            CrdState::Retrying,
            "Contended".into(),
            "Ready Reconciling".into()
        )
    );
    assert_eq!(
        summed_up(vec![still_served(), Finding::Contended, Finding::TooLarge]),
        (CrdState::Stalled, "TooLarge".into(), "Ready Stalled".into())
    );
}

#[test]
fn what_can_pass_is_retried_soon_and_damage_never() {
    let limit = |findings| {
        retry_limit(
            &blocked_by(findings),
            &Instruction::Migrate(PolicyOptions::default()),
        )
    };
    let damage = Finding::Entry(EntryFinding::EntriesDamaged {
        restoration: Restoration::Done,
        managers: Default::default(),
    });

    assert_eq!(
        limit(vec![Finding::Contended, Finding::TooLarge]),
        Some(MAX_PASSING_RETRY)
    );
    assert_eq!(limit(vec![Finding::TooLarge]), Some(MAX_RETRY));
    assert_eq!(limit(vec![still_served()]), None);
    assert_eq!(limit(vec![Finding::Contended, damage]), None);
}
