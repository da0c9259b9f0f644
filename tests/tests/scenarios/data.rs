//! Values that the storage version has no field for, under conversion `None`.

use crate::prelude::*;

/// v2 lacks `spec.legacy`, `spec.rules[].weight` and `status.note`. Each object but `safe` holds
/// one of them.
fn shrinking_widgets() -> Kind {
    let rules = |more| list(object(with(json!({"name": text()}), more)));
    let old =
        json!({"color": text(), "legacy": text(), "rules": rules(json!({"weight": integer()}))});
    let widgets = Definition::empty()
        .version_with_status("v1", old, json!({"note": text()}))
        .version("v2", json!({"color": text(), "rules": rules(json!({}))}))
        .install();
    widgets
        .apply("alice v1", "safe", json!({"spec": {"color": "red"}}))
        .ok();
    widgets
        .apply(
            "alice v1",
            "in-spec",
            json!({"spec": {"color": "red", "legacy": "hunter2"}}),
        )
        .ok();
    widgets
        .apply(
            "alice v1",
            "in-list",
            json!({"spec": {"rules": [{"name": "a", "weight": 0}]}}),
        )
        .ok();
    widgets
        .apply("alice v1", "in-status", json!({"spec": {"color": "red"}}))
        .ok();
    widgets
        .update(
            "controller v1 status",
            "in-status",
            json!({"status": {"note": "hunter2"}}),
        )
        .ok();
    widgets.store_as("v2");
    widgets
}

fn losses(report: &Value) -> Vec<(&str, &str)> {
    let blockers = report["blockers"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|cause| cause["reason"] == "WouldLoseData");
    let mut losses = Vec::from_iter(
        blockers.map(|cause| (strings(&cause["objects"])[0], strings(&cause["paths"])[0])),
    );
    losses.sort();
    losses
}

const LOSSES: [(&str, &str); 3] = [
    ("default/in-list", "spec.rules[].weight"),
    ("default/in-spec", "spec.legacy"),
    ("default/in-status", "status.note"),
];

#[test]
fn an_object_that_would_lose_a_value_is_left_untouched() {
    let widgets = shrinking_widgets();
    let before = widgets.snapshot();

    let outcome = migrate(&widgets, "--retire v1").exits(1);

    widgets.assert_held_in("v1", &["in-list", "in-spec", "in-status"]);
    assert_eq!(widgets.snapshot()["in-spec"], before["in-spec"]);
    assert_eq!(losses(&outcome.report()), LOSSES);
    assert_mentions(
        outcome.cause("WouldLoseData"),
        &["Any other write", "--allow-loss"],
    );
    assert!(!format!("{outcome:?}").contains("hunter2"));
}

#[test]
fn allow_loss_accepts_one_path() {
    let widgets = shrinking_widgets();

    let outcome = migrate(
        &widgets,
        "--retire v1 --allow-loss 'spec.rules[].weight' --allow-loss spec.legacy",
    )
    .exits(1);

    widgets.assert_held_in("v1", &["in-status"]);
    assert_eq!(
        widgets.stored("in-list")["spec"],
        json!({"rules": [{"name": "a"}]})
    );
    assert_eq!(
        strings(&outcome.cause("PathsDropped")["paths"]),
        ["spec.legacy"]
    );
    migrate(&widgets, "--retire v1 --allow-loss status.note").done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_value_without_an_owner_is_not_lost_either() {
    let widgets = shrinking_widgets();
    widgets.tamper("in-spec", |object| {
        object["metadata"]["managedFields"] = Value::Null
    });

    migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

    assert_eq!(widgets.stored("in-spec")["spec"]["legacy"], "hunter2");
}
