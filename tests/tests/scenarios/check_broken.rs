//! Clusters that are broken already. `check` and the operator name the cause, and the remedy that
//! they print works.

use crate::prelude::*;

/// The cause, once `check` and an operator that only reports both give it.
fn recognised(widgets: &Kind, reason: &str) -> Value {
    let restow = restow(widgets);
    let _operator = operate(&restow, "--patience 1s");
    let record = widgets.record_when(reason);
    let problem = check(widgets, "").blocked_by(reason);
    let reported = [&record["blockers"], &record["notices"]]
        .into_iter()
        .flat_map(|causes| causes.as_array().unwrap());
    assert!(
        reported
            .into_iter()
            .any(|cause| cause["remedy"] == problem["remedy"]),
        "{problem} in {record}"
    );
    assert_eq!(restow.count(Request::is_patch), 0);
    problem
}

#[test]
fn entries_that_name_a_removed_version() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let owners = widgets.owners("v2", "w0000");
    migrate(&widgets, "--managed-fields keep").done();
    widgets.remove("v1").ok();
    assert_eq!(
        widgets.apply("alice v2 dry-run", "w0000", json!({})).code,
        500
    );

    let problem = recognised(&widgets, "RemovedVersion");

    carry_out(&restow(&widgets), commands_in(&problem["remedy"])[0]).ok();
    assert_eq!(widgets.owners("v2", "w0000"), owners);
    check(&widgets, "").done();
}

#[test]
fn a_kind_that_cannot_be_listed_after_a_trim_by_hand() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 2);
    let before = widgets.essence();
    widgets.set_stored_versions(&["v2"]);
    widgets.remove("v1").ok();
    assert!(!widgets.list("v2").is_ok());

    let problem = recognised(&widgets, "ListFailed");

    carry_out(&restow(&widgets), commands_in(&problem["remedy"])[0]).ok();
    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.essence(), before);
    check(&widgets, "").done();
}

fn lose_the_webhooks_service(widgets: &Kind) {
    let service = json!({"service": {"namespace": "default", "name": "gone"}});
    widgets
        .try_edit(|crd| crd["spec"]["conversion"]["webhook"]["clientConfig"] = service.clone())
        .ok();
}

#[test]
fn a_conversion_webhook_whose_service_is_gone_and_comes_back() {
    let (plane, webhook) = (operator_plane(), Webhook::conversion(|_, _| Ok(())));
    let widgets = Definition::alike()
        .converted_by(&webhook)
        .install_on(&plane);
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");
    lose_the_webhooks_service(&widgets);

    let problem = recognised(&widgets, "WebhookFailed");

    assert_mentions(&problem, &["default/gone", "Install its controller"]);
    widgets
        .try_edit(|crd| {
            crd["spec"]["conversion"]["webhook"]["clientConfig"] = webhook.client_config()
        })
        .ok();
    migrate(&widgets, "--retire v1").done();
    widgets.assert_migrated_to("v2");
    check(&widgets, "").done();
}

#[test]
fn a_conversion_webhook_that_is_gone_and_no_longer_needed() {
    let (plane, webhook) = (operator_plane(), Webhook::conversion(|_, _| Ok(())));
    let widgets = Definition::alike()
        .converted_by(&webhook)
        .install_on(&plane);
    widgets.make_usual("v1", "a");
    lose_the_webhooks_service(&widgets);
    assert!(!widgets.list("v2").is_ok());

    let problem = recognised(&widgets, "WebhookFailed");

    check(&widgets, "--remove v2").done();
    carry_out(&restow(&widgets), commands_in(&problem["remedy"])[0]).ok();
    until(|| widgets.list("v2").is_ok());
    check(&widgets, "").done();
}

#[test]
fn objects_left_in_a_deleted_namespace() {
    let plane = operator_plane();
    let widgets = Definition::alike().install_on(&plane);
    plane.create_namespace("doomed");
    widgets.make_usual("v1", "doomed/a");
    widgets.store_as("v2");
    plane.etcd.erase("/registry/namespaces/doomed");
    until(|| {
        widgets
            .update("admin v2 dry-run", "doomed/a", json!({}))
            .code
            == 404
    });

    let problem = recognised(&widgets, "NamespaceGone");

    assert_mentions(&problem, &["doomed/a", "Create the namespace again"]);
    plane.create_namespace("doomed");
    migrate(&widgets, "").done();
    widgets.assert_migrated_to("v2");
    check(&widgets, "").done();
}

#[test]
fn a_stored_value_of_another_type_than_the_schema_declares_is_named() {
    let widgets = Definition::empty()
        .version("v1", json!({"level": integer()}))
        .install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"level": 4}}))
        .ok();
    widgets.edit_version("v1", |version| {
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["level"] = text()
    });
    let apply = |writer| widgets.apply(writer, "a", json!({"spec": {"level": "4"}}));
    assert_eq!(apply("alice v1").code, 500);

    let problem = check(&widgets, "").blocked_by("Invalid");

    assert_eq!(
        [strings(&problem["objects"]), strings(&problem["paths"])],
        [["default/a"], ["spec.level"]]
    );
    let edit = commands_in(&problem["remedy"])[1];
    let restow = restow(&widgets);
    restow.write("quote.sed", r#"s/level: 4/level: "4"/"#);
    restow
        .script(&format!("KUBE_EDITOR='sed -i -f quote.sed' {edit}"))
        .ok();
    apply("alice v1 force").ok();
    check(&widgets, "").done();
}
