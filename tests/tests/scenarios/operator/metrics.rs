//! What the operator serves over HTTP.

use std::collections::BTreeSet;

use crate::prelude::*;

#[test]
fn metrics_show_a_good_and_a_blocked_migration_and_go_with_the_crd() {
    let plane = operator_plane();
    let (good, blocked) = (due_widgets_on(&plane, 3), widgets_with_data_at_risk(&plane));

    let referenced = due_widgets_on(&plane, 1);
    let child = super::references::make_child(&referenced);

    let operator = operate(&restow(&good), "--all --references");

    referenced.record_when("StillReferenced");
    operator.wait_for(&good, "ready");
    operator.wait_for(&blocked, "stalled");
    let values = |name, more: &[_]| {
        [&good.name, &blocked.name]
            .map(|crd| operator.metric(name, &[&[("crd", crd.as_str())], more].concat()))
    };
    assert_eq!(
        values("restow_stored_versions", &[]),
        [Some(1.0), Some(2.0)]
    );
    assert_eq!(
        values("restow_version_removable", &[("version", "v1")]),
        [Some(1.0), Some(0.0)]
    );
    assert_eq!(
        values("restow_objects_remaining", &[]),
        [Some(0.0), Some(1.0)]
    );
    assert_eq!(
        values(
            "restow_stale_entries",
            &[("manager", "alice"), ("standing", "deprecated")]
        ),
        [None, Some(1.0)]
    );
    assert_eq!(
        values("restow_blockers", &[("reason", "WouldLoseData")]),
        [None, Some(1.0)]
    );
    assert_eq!(
        values("restow_last_success_timestamp_seconds", &[]).map(|time| time.is_some()),
        [true, false]
    );
    assert_eq!(
        operator.metric("restow_writes_total", &[("result", "ok")]),
        Some(4.0)
    );
    assert_eq!(
        values("restow_action_required", &[("reason", "WouldLoseData")]),
        [None, Some(1.0)]
    );

    let metrics = operator.metrics();
    let exported: BTreeSet<_> = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    let page = page("runbook.md");
    let listed: BTreeSet<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    assert_eq!(
        exported,
        listed
            .into_iter()
            .filter(|name| name.starts_with("restow_"))
            .collect()
    );

    plane.api.delete(&Api::path_of(&child)).ok();
    plane.api.delete(&good.crd_path()).ok();
    until(|| !operator.metrics().contains(&good.name) && good.record().is_null());
}

#[test]
fn manager_names_are_capped_and_stay_text() {
    let plane = operator_plane();
    let widgets = Definition::alike().install_on(&plane);
    for number in 0..30 {
        widgets
            .apply(
                &format!("a%22%5C%7D{number} v1"),
                "a",
                json!({"spec": {"color": "red"}}),
            )
            .ok();
    }
    widgets.store_as("v2");

    let operator = operate(&restow(&widgets), "");

    operator.wait_for(&widgets, "waiting");
    let metrics = operator.metrics();
    assert_eq!(
        metrics
            .lines()
            .filter(|line| line.starts_with("restow_stale_entries{"))
            .count(),
        11
    );
    assert_mentions(&metrics, &[r#"manager="a\"\\}0""#]);
    assert_eq!(operator.metric("restow_stale_entries", &[]), Some(30.0));
}

#[test]
fn it_is_alive_but_not_ready_while_it_cannot_list() {
    let plane = operator_plane();

    let operator = Operator::of(restow_as(&plane, plane.guest()).spawn(&operation("")));

    until(|| operator.log().contains("a watch failed"));
    assert_eq!(
        [
            operator.http.get("/healthz").code,
            operator.http.get("/readyz").code
        ],
        [200, 503]
    );
}
