//! What the operator may write: arguments, policies and suspension.

use crate::prelude::*;

#[test]
fn it_reports_on_every_crd_and_patches_only_the_selected() {
    let plane = operator_plane();
    let (selected, other, quiet) = (
        due_widgets_on(&plane, 3),
        due_widgets_on(&plane, 3),
        Definition::alike().install_on(&plane),
    );
    let restow = restow(&selected);

    let operator = operate(&restow, &selected.name);

    let (done, waiting) = (
        selected.record_when("Done"),
        other.record_when("NotSelected"),
    );
    operator.wait_for(&quiet, "ready");
    selected.assert_migrated_to("v2");
    assert_eq!(
        restow.count(|request| request.verb == "patch"
            && request.uri.contains(&format!("/apis/{}", other.group))),
        0
    );
    assert_eq!(other.stored_versions(), ["v1", "v2"]);
    assert_eq!(
        (
            strings(&done["removableVersions"]),
            &done["objects"]["rewritten"]
        ),
        (vec!["v1"], &json!(3))
    );
    assert_eq!(done["convertedManagers"].as_array().unwrap().len(), 3);
    assert_eq!(done["conditions"].as_array().unwrap().len(), 1);
    assert_eq!(
        (
            strings(&waiting["removableVersions"]),
            &waiting["objects"]["remaining"]
        ),
        (vec![], &json!(3))
    );
    assert_eq!(quiet.record(), Value::Null);
}

#[test]
fn an_unselected_crd_with_a_webhook_gets_no_dry_run() {
    let plane = operator_plane();
    let webhook = Webhook::conversion(|_, _| Ok(()));
    let widgets = Definition::alike()
        .converted_by(&webhook)
        .install_on(&plane);
    widgets.make_usual("v2", "a");
    widgets.store_as("v2");
    let restow = restow(&widgets);

    let _operator = operate(&restow, "");

    assert_mentions(widgets.record_when("NotSelected"), &["NotChecked"]);
    assert_eq!(restow.count(Request::is_patch), 0);
}

#[test]
fn a_policy_selects_and_kubectl_shows_the_result() {
    let plane = operator_plane();
    let (labelled, unlabelled) = (due_widgets_on(&plane, 2), due_widgets_on(&plane, 2));
    plane
        .api
        .merge(
            &labelled.crd_path(),
            &json!({"metadata": {"labels": {"team": "a"}}}),
        )
        .ok();
    let restow = restow(&labelled);
    let _operator = operate(&restow, "");
    labelled.record_when("NotSelected");

    let crds = json!({"names": ["*.example.com"], "selector": {"matchLabels": {"team": "a"}}});
    plane.put_policy("team-a", json!({"crds": crds})).ok();

    let script = format!(
        "kubectl wait storagemigration/{} --for condition=Ready\nkubectl get restow",
        labelled.name
    );
    assert_mentions(
        restow.script(&script).ok(),
        &["REMOVABLE", r#"["v1"]"#, "NotSelected", "team-a"],
    );
    labelled.assert_migrated_to("v2");
    assert_eq!(unlabelled.stored_in("v1").len(), 2);
    assert_eq!(
        strings(&plane.policy_when("team-a", "Accepted")["matched"]),
        [&labelled.name]
    );
    let events = format!(
        "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={}",
        labelled.name
    );
    eventually(
        || plane.api.get(&events).ok().to_string(),
        |events| events.contains("Removable: v1"),
    );
}

#[test]
fn a_policy_replaces_the_arguments() {
    let plane = operator_plane();
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install_on(&plane);
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"legacy": "x", "color": "red"}}),
        )
        .ok();
    widgets.store_as("v2");
    let crds = json!({"names": [widgets.name]});
    plane
        .put_policy("p", json!({"crds": crds, "retire": ["v1"]}))
        .ok();

    let _operator = operate(
        &restow(&widgets),
        &format!("{} --allow-loss spec.legacy", widgets.name),
    );

    assert_eq!(
        condition(&widgets.record_when("WouldLoseData"), "Stalled")["status"],
        "True"
    );
    widgets.assert_held_in("v1", &["a"]);
    plane
        .put_policy(
            "p",
            json!({"crds": crds, "retire": ["v1"], "allowLoss": ["spec.legacy"], "trim": false}),
        )
        .ok();
    widgets.record_when("Done");
    widgets.assert_held_in("v1", &[]);
}

#[test]
fn a_policy_cannot_be_empty_and_a_broken_one_says_so() {
    let plane = operator_plane();
    let _operator = operate(&restow_as(&plane, plane.migrator()), "");

    for crds in [json!({}), json!({"names": []}), json!({"selector": {}})] {
        assert_eq!(plane.put_policy("empty", json!({"crds": crds})).code, 422);
    }
    plane
        .put_policy("broken", json!({"crds": {"names": ["[a"]}}))
        .ok();

    assert_mentions(plane.policy_when("broken", "InvalidPolicy"), &["[a"]);
}

#[test]
fn a_policy_with_one_broken_name_does_not_hand_its_other_crds_to_the_arguments() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    plane
        .put_policy(
            "hold",
            json!({"crds": {"names": [widgets.name, "gadgets"]}, "suspend": true}),
        )
        .ok();

    let _operator = operate(&restow(&widgets), "--all");

    assert_mentions(
        condition(&widgets.record_when("InvalidPolicy"), "Stalled"),
        &["hold", "gadgets"],
    );
    widgets.assert_held_in("v1", &["w0000"]);
}

#[test]
fn policies_that_disagree_stall_the_crd_and_name_each_other() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let crds = json!({"names": [widgets.name]});
    plane.put_policy("first", json!({"crds": crds})).ok();
    plane
        .put_policy("second", json!({"crds": crds, "managedFields": "prune"}))
        .ok();

    let _operator = operate(&restow(&widgets), "--all");

    assert_mentions(
        condition(&widgets.record_when("PolicyConflict"), "Stalled"),
        &["first", "second"],
    );
    assert_mentions(
        condition(&plane.policy_when("first", "PolicyConflict"), "Ready"),
        &["second"],
    );
    widgets.assert_held_in("v1", &["w0000"]);
    plane.delete_policy("second");
    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
}

#[test]
fn suspend_and_the_annotation_each_stop_a_running_sweep() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 200);
    let policy = |suspend| {
        plane
            .put_policy(
                "p",
                json!({"crds": {"names": [widgets.name]}, "suspend": suspend}),
            )
            .ok()
    };
    policy(false);
    let restow = restow(&widgets);
    let _operator = operate(&restow, "--qps 60");
    let stops: [&dyn Fn(bool); 2] = [&|stop| drop(policy(stop)), &|stop| {
        widgets.annotate("restow.dev/paused", stop.then_some("true"))
    }];

    for stop in stops {
        let before = widgets.stored_in("v2").len();
        until(|| widgets.stored_in("v2").len() > before);
        stop(true);
        widgets.record_when("Suspended");
        let left = widgets.stored_in("v1");
        widgets.await_another_round();
        assert!(!left.is_empty());
        assert_eq!(widgets.stored_in("v1"), left);
        stop(false);
    }

    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_policys_settle_is_a_rollback_window() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    plane
        .put_policy(
            "p",
            json!({"crds": {"names": [widgets.name]}, "settle": "24h"}),
        )
        .ok();

    let _operator = operate(&restow(&widgets), "");

    assert_eq!(
        condition(&widgets.record_when("Settling"), "Reconciling")["status"],
        "True"
    );
    widgets.assert_held_in("v1", &["w0000"]);
}
