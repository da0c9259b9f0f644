use restow_fields::testing::{list, object, text};
use serde_json::{Value, json};

use super::*;
use crate::{
    findings::Reason,
    model::{Coverage, View},
    testing::{entry, paths_of, version_plan},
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
    let entries =
        Vec::from_iter((0..10).map(|n| entry(&format!("m{n} Update v1"), &["metadata.labels"])));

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
