//! restow's own resources, when they are swept, edited or broken.

use crate::prelude::*;

pub fn record_path(widgets: &Kind) -> String {
    format!(
        "/apis/restow.dev/v1alpha1/storagemigrations/{}",
        widgets.name
    )
}

pub fn edit_status(widgets: &Kind, status: Value) {
    let path = format!("{}/status?fieldManager=meddler", record_path(widgets));
    widgets
        .plane
        .api
        .merge(&path, &json!({"status": status}))
        .ok();
}

/// The schema would refuse what is written here.
fn corrupt(plane: &ControlPlane, plural: &str, name: &str, edit: impl Fn(&mut Value)) {
    let key = format!("/registry/restow.dev/{plural}/{name}");
    let mut object: Value = serde_json::from_str(&plane.etcd.read(&key)[""]).unwrap();
    edit(&mut object);
    plane.etcd.write([(key, object.to_string())]);
}

fn condition_types(record: &Value) -> Vec<&str> {
    let conditions = record["conditions"].as_array().unwrap().iter();
    conditions
        .filter_map(|condition| condition["type"].as_str())
        .collect()
}

#[test]
fn a_sweep_of_restows_own_kinds_changes_nothing_in_them() {
    let plane = operator_plane();
    let widgets = widgets_with_data_at_risk(&plane);
    let mut policy = json!({"crds": {"names": [widgets.name]}, "retire": ["v1"]});
    plane.put_policy("p", policy.clone()).ok();
    let restow = restow(&widgets);
    let _operator = operate(&restow, "");
    widgets.record_when("WouldLoseData");
    plane.policy_when("p", "Accepted");
    let before = plane.etcd.read("/registry/restow.dev/");

    for flags in ["", "--force"] {
        restow
            .run(&format!("migrate '*.restow.dev' --settle 0s {flags}"))
            .ok();
    }

    assert_eq!(plane.etcd.read("/registry/restow.dev/"), before);
    policy["allowLoss"] = json!(["spec.legacy"]);
    plane.put_policy("p", policy).ok();
    assert_eq!(condition_types(&widgets.record_when("Done")), ["Ready"]);
}

#[test]
fn a_record_that_is_edited_to_say_something_false_is_put_right() {
    let plane = operator_plane();
    let widgets = widgets_with_data_at_risk(&plane);
    let _operator = operate(&restow(&widgets), &format!("{} --retire v1", widgets.name));
    let truth = widgets.record_when("WouldLoseData");
    let mut forged = truth["conditions"][0].clone();
    forged["type"] = json!("Forged");
    let edits = [
        json!({"removableVersions": ["v1"], "blockers": [], "state": "Done"}),
        json!({"conditions": [forged], "lastSuccessTime": "2026-01-01T00:00:00Z"}),
    ];

    for edit in edits {
        edit_status(&widgets, edit);

        eventually(|| widgets.record(), |record| *record == truth);
    }
    plane.api.delete(&record_path(&widgets)).ok();
    widgets.record_when("WouldLoseData");
}

#[test]
fn a_record_is_put_right_during_a_long_wait_too() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let _operator = operate(&restow(&widgets), &format!("{} --settle 1h", widgets.name));
    let truth = widgets.record_when("Settling");

    edit_status(&widgets, json!({"removableVersions": ["v1"]}));

    eventually(|| widgets.record(), |record| *record == truth);
}

#[test]
fn a_record_that_cannot_be_read_stops_no_other_crd_and_is_put_right() {
    let plane = operator_plane();
    let broken = due_widgets_on(&plane, 1);
    let first = operate(&restow(&broken), "--all");
    broken.record_when("Done");
    let break_it = || {
        corrupt(&plane, "storagemigrations", &broken.name, |record| {
            record["status"]["objects"]["total"] = json!("many");
        });
    };
    let is_right = |record: &Value| record["objects"]["total"] == 1 && record["state"] == "Done";

    break_it();
    eventually(|| broken.record(), is_right);

    drop(first);
    break_it();
    let other = due_widgets_on(&plane, 1);
    let _second = operate(&restow(&broken), "--all");
    other.record_when("Done");
    other.assert_migrated_to("v2");
    eventually(|| broken.record(), is_right);
}

#[test]
fn an_edited_checkpoint_is_no_proof() {
    let plane = operator_plane();
    let widgets = widgets_with_data_at_risk(&plane);
    widgets.serve("v1", false);
    widgets.tamper("a", |object| {
        object["metadata"]["managedFields"] = Value::Null
    });
    let operator = operate(&restow(&widgets), &widgets.name);
    widgets.record_when("WouldLoseData");
    drop(operator);

    edit_status(
        &widgets,
        json!({"checkpoint": {"held": []}, "conditions": []}),
    );
    let _operator = operate(&restow(&widgets), &widgets.name);

    let record = eventually(
        || widgets.record(),
        |record| !condition(record, "Ready").is_null(),
    );
    widgets.assert_held_in("v1", &["a"]);
    assert_eq!(condition(&record, "Ready")["reason"], "WouldLoseData");
}

#[test]
fn a_policy_that_cannot_be_read_stalls_its_own_crds_and_no_other() {
    let plane = operator_plane();
    let (held, other) = (due_widgets_on(&plane, 1), due_widgets_on(&plane, 1));
    plane
        .put_policy("p", json!({"crds": {"names": [held.name]}}))
        .ok();
    corrupt(&plane, "migrationpolicies", "p", |policy| {
        policy["spec"]["managedFields"] = json!("of-a-later-release");
    });

    let _operator = operate(&restow(&held), "--all");

    other.record_when("Done");
    held.record_when("InvalidPolicy");
    held.assert_held_in("v1", &["w0000"]);
}

#[test]
fn a_crd_whose_schema_cannot_be_read_is_stalled_and_stops_no_other() {
    let plane = operator_plane();
    let deep = (0..80).fold(text(), |inner, _| object(json!({"a": inner})));
    let [broken, other] = [(); 2].map(|()| due_widgets_on(&plane, 1));
    let pointer = "/spec/versions/0/schema/openAPIV3Schema/properties/deep";
    let patch = json!([{"op": "add", "path": pointer, "value": deep}]);
    assert!(
        plane
            .api
            .send(
                "PATCH",
                &broken.crd_path(),
                "application/json-patch+json",
                &patch
            )
            .is_ok()
    );
    let restow = restow(&other);

    let outcome = restow.run(&migration(&other, &broken.name)).exits(1);

    other.assert_migrated_to("v2");
    assert_mentions(outcome.stdout, &["cannot read the CRD's schema"]);
    let _operator = operate(&restow, "--all");
    let record = eventually(
        || broken.record(),
        |record| !condition(record, "Stalled").is_null(),
    );
    assert_eq!(reasons(&record["blockers"]), ["Malformed"]);
    assert_eq!(broken.stored_in("v1"), ["w0000"]);
}
