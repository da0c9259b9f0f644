//! What else names a version, in the record.

use restow_tests::helm::record;

use crate::prelude::*;

/// A ConfigMap whose owner reference names v1.
pub fn make_child(widgets: &Kind) -> Value {
    let owner = json!({
        "apiVersion": widgets.api_version("v1"),
        "kind": "Widget",
        "name": "w0000",
        "uid": widgets.stored("w0000")["metadata"]["uid"],
    });
    let metadata =
        json!({"name": widgets.group, "namespace": "default", "ownerReferences": [owner]});
    let child = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    widgets.plane.api.put(&child).ok();
    child
}

fn make_release(widgets: &Kind) -> Value {
    let manifest = widgets.manifest("v1", "lamp", json!({})).to_string();
    let secret = record(
        &widgets.group,
        1,
        "deployed",
        &json!({"manifest": manifest}),
    );
    widgets.plane.api.put(&secret).ok();
    secret
}

fn make_webhook(widgets: &Kind) -> Value {
    let webhook = json!({
        "name": "check.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": widgets.plane.api.url},
        "rules": [{
            "apiGroups": [widgets.group],
            "apiVersions": ["v1"],
            "operations": ["DELETE"],
            "resources": ["widgets"],
        }],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": widgets.group},
        "webhooks": [webhook],
    });
    widgets.plane.api.put(&configuration).ok();
    configuration
}

#[test]
fn references_hold_a_version_once_they_are_searched_for_and_until_the_last_is_gone() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let sources = [
        ("StillReferenced", make_child(&widgets)),
        ("InHelmRelease", make_release(&widgets)),
        ("InAdmissionRule", make_webhook(&widgets)),
    ];
    let restow = restow(&widgets);
    let operator = operate(&restow, &widgets.name);
    widgets.record_when("Done");
    assert_eq!(restow.count(|request| request.uri.contains("/secrets")), 0);
    drop(operator);

    let operator = operate(&restow, "--references");

    for (gone, (reason, object)) in sources.iter().enumerate() {
        let record = widgets.record_when(reason);
        let left = Vec::from_iter(sources[gone..].iter().map(|(reason, _)| *reason));
        assert_eq!(reasons(&record["references"]), left);
        assert_eq!(removable(&record), NONE);
        let labels = [
            ("crd", &*widgets.name),
            ("version", "v1"),
            ("reason", reason),
        ];
        assert_eq!(operator.metric("restow_references", &labels), Some(1.0));
        assert!(!record.to_string().contains("--retire"), "{record}");

        plane.api.delete(&Api::path_of(object)).ok();
    }
    assert_eq!(removable(&widgets.record_when("Done")), ["v1"]);
}

#[test]
fn a_version_becomes_removable_only_by_a_search_that_follows_its_last_entry() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let restow = restow(&widgets);
    let _operator = operate(&restow, "--references");
    widgets.record_when("NotSelected");
    until(|| restow.count(|request| request.uri.starts_with("/metrics")) > 0);
    let child = make_child(&widgets);

    migrate(&widgets, "").done();

    widgets.record_when("StillReferenced");
    let says_removable = |it: &Request| it.body["status"]["removableVersions"] == json!(["v1"]);
    assert_eq!(restow.count(says_removable), 0);
    plane.api.delete(&Api::path_of(&child)).ok();
}

#[test]
fn a_search_without_its_rights_holds_the_version() {
    let plane = operator_plane();
    let widgets = migrated_widgets(&plane);
    let guest = restow_as(&plane, plane.guest());
    let groups = ["restow.dev", "apiextensions.k8s.io", &widgets.group];
    let rule = json!({"apiGroups": groups, "resources": ["*"], "verbs": ["*"]});
    plane.grant(&guest.user, &[rule]);

    let _operator = operate(&guest, "--references");

    let record = widgets.record_when("NotChecked");
    assert_eq!(removable(&record), NONE);
    assert_mentions(condition(&record, "Stalled"), &["restow-references"]);
}
