//! Admission rules and clients that name a version which goes.

use std::{thread, time::Duration};

use crate::prelude::*;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

fn remove_v1(widgets: &Kind, flags: &str) -> Outcome {
    restow(widgets).run(&searching(&format!("{} --remove v1 {flags}", widgets.name)))
}

fn rule(widgets: &Kind, versions: &[&str]) -> Value {
    json!({
        "apiGroups": [widgets.group],
        "apiVersions": versions,
        "operations": ["UPDATE"],
        "resources": ["widgets"],
    })
}

#[test]
fn a_policy_that_would_stop_applying_is_a_problem_until_the_printed_edit_is_made_from_1_30() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let object = |kind, spec| {
        json!({
            "apiVersion": ADMISSION,
            "kind": kind,
            "metadata": {"name": widgets.group},
            "spec": spec,
        })
    };
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule(&widgets, &["v1"])]},
        "validations": [{"expression": "false"}],
    });
    plane
        .api
        .put(&object("ValidatingAdmissionPolicy", policy))
        .ok();
    assert_eq!(
        reasons(&remove_v1(&widgets, "").done()["notices"]),
        ["InAdmissionRule"]
    );
    let binding = json!({"policyName": widgets.group, "validationActions": ["Deny"]});
    plane
        .api
        .put(&object("ValidatingAdmissionPolicyBinding", binding))
        .ok();
    let applies = || {
        !widgets
            .update("admin v2 dry-run", "w0000", json!({}))
            .is_ok()
    };
    until(applies);

    let problem = remove_v1(&widgets, "").blocked_by("InAdmissionRule");

    assert_mentions(
        &problem["objects"],
        &["ValidatingAdmissionPolicy", &widgets.group],
    );
    assert_mentions(
        remove_v1(&widgets, "--accept InAdmissionRule")
            .exits(0)
            .cause("InAdmissionRule"),
        &["Accepted"],
    );
    widgets.remove("v1").ok();
    until(|| !applies());
    let restow = restow(&widgets);
    restow
        .run(&searching(&widgets.name))
        .blocked_by("InAdmissionRule");
    let printed = restow
        .run(&repairing(&widgets, ""))
        .exits(0)
        .cause("InAdmissionRule");
    restow.script(commands_in(&printed["remedy"])[0]).ok();
    until(applies);
    restow.run(&searching(&widgets.name)).done();
}

#[test]
fn a_webhook_that_the_release_updates_is_no_problem() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let configuration = |versions: &[&str]| {
        let webhook = json!({
            "name": "a.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1:1/"},
            "rules": [rule(&widgets, versions)],
        });
        json!({
            "apiVersion": ADMISSION,
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": widgets.group},
            "webhooks": [webhook],
        })
    };
    plane.api.put(&configuration(&["v1"])).ok();
    let restow = restow(&widgets);
    restow.write("crd.json", widgets.released(&["v2"]));
    restow.write("webhook.json", configuration(&["v2"]));

    restow
        .run(&searching("-f crd.json"))
        .blocked_by("InAdmissionRule");
    restow.run(&searching("-f crd.json -f webhook.json")).done();
}

#[test]
fn an_open_watch_is_a_notice_and_a_problem_once_it_is_observed() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    assert_eq!(
        remove_v1(&widgets, "--observe 1s").done()["notices"],
        json!([])
    );
    let client = restow(&widgets);
    let watch = client.spawn_script(&format!(
        "exec kubectl get --watch widgets.v1.{}",
        widgets.group
    ));

    let notice = eventually(
        || remove_v1(&widgets, "").done()["notices"][0].take(),
        Value::is_object,
    );

    assert_mentions(notice, &["StillUsed", "one API server"]);
    remove_v1(&widgets, "--observe 1s").blocked_by("StillUsed");
    drop(watch);
    until(|| remove_v1(&widgets, "--observe 1s").code == 0);
}

#[test]
fn requests_during_the_observation_are_a_problem() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let is_polling = AtomicBool::new(true);

    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            while is_polling.load(Relaxed) {
                widgets.get("v1", "w0000");
                thread::sleep(Duration::from_millis(100));
            }
        });
        let outcome = remove_v1(&widgets, "--observe 1s");
        is_polling.store(false, Relaxed);
        outcome
    });

    assert_mentions(
        &outcome.blocked_by("StillUsed")["message"],
        &["Open watches: 0"],
    );
}

#[test]
fn a_manager_that_has_moved_is_told_from_one_that_has_not() {
    let widgets = Definition::alike().install();
    for name in ["a", "b"] {
        widgets
            .apply("moved v1", name, json!({"spec": {"color": "red"}}))
            .ok();
    }
    widgets
        .update("stays v1", "b", json!({"spec": {"size": 1}}))
        .ok();
    widgets.store_as("v2");
    widgets
        .apply("moved v2", "a", json!({"spec": {"color": "blue"}}))
        .ok();
    let told = |rows: &Value| {
        Vec::from_iter(
            rows.as_array()
                .unwrap()
                .iter()
                .map(|row| json!([row["manager"], row["examples"], row["movedTo"]])),
        )
    };
    let stays = json!(["stays", ["default/b"], null]);

    let report = check(&widgets, "--remove v1").exits(1).report();

    assert_eq!(
        told(&report["writers"]),
        [json!(["moved", ["default/b"], "v2"]), stays.clone()]
    );
    assert_mentions(
        check(&widgets, "--remove v1 -o text").stdout,
        &["MOVED", "to v2"],
    );
    assert_eq!(
        told(&migrate(&widgets, "--retire v1").done()["notMoved"]),
        [stays]
    );
}

#[test]
fn what_is_stored_cannot_be_accepted() {
    let widgets = due_widgets(1);

    assert_mentions(
        check(&widgets, "--remove v1 --accept StillStored").could_not_run(),
        &["stored objects"],
    );
    check(&widgets, "--remove v1 --accept NotChecked,Invalid").blocked_by("StillStored");
}

#[test]
fn a_version_in_the_spec_of_another_custom_resource_is_a_notice() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let widgets = migrated_widgets(&plane);
    let others = Definition::empty()
        .version("v1", json!({"to": list(anything())}))
        .install_on(&plane);
    let references = [
        (
            "whole",
            json!({"apiVersion": widgets.api_version("v1"), "kind": "Widget"}),
        ),
        (
            "in-parts",
            json!({"group": widgets.group, "version": "v1", "kind": "Widget"}),
        ),
        (
            "moved",
            json!({"apiVersion": widgets.api_version("v2"), "kind": "Widget"}),
        ),
    ];
    for (name, reference) in references {
        others
            .apply("alice v1", name, json!({"spec": {"to": [reference]}}))
            .ok();
    }

    let outcome = restow(&widgets).run(&searching(&format!("{} --remove v1", widgets.name)));

    let named = ["in-parts", "whole"].map(|name| format!("{} default/{name}", others.name));
    assert_eq!(
        strings(&outcome.exits(0).cause("InOtherSpec")["objects"]),
        named
    );
}
