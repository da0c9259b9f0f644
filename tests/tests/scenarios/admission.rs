//! Validation, admission webhooks and policies that refuse or change a rewrite.

use crate::prelude::*;

/// The indexes of the entries that have a subresource.
fn with_subresource(request: &Value) -> Vec<usize> {
    let entries = request["object"]["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate();
    entries
        .filter(|(_, entry)| entry.get("subresource").is_some())
        .map(|(index, _)| index)
        .collect()
}

/// Only `z`, which comes last, has a status entry.
fn widgets_with_one_status_entry() -> Kind {
    let widgets = Definition::alike().install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"color": "red"}}))
        .ok();
    widgets.make_usual("v1", "z");
    widgets.store_as("v2");
    widgets
}

#[test]
fn a_webhook_that_refuses_the_subresource_key_is_named() {
    let widgets = widgets_with_one_status_entry();
    let _webhook = Webhook::admission(
        &widgets,
        "a",
        |request| match with_subresource(request)[..] {
            [] => Admission::Allow,
            _ => Admission::Deny("unknown field subresource in a red widget".into()),
        },
    );
    let untouched = widgets.stored("z");

    let blocker = migrate(&widgets, "").blocked_by("Denied");

    widgets.assert_held_in("v1", &["z"]);
    assert_eq!(widgets.stored("z"), untouched);
    assert_mentions(&blocker, &["guard.example.com", "default/z"]);
    assert_mentions(
        &blocker["message"],
        &["unknown field subresource in a * widget"],
    );
    let command = commands_in(&blocker["remedy"])[0];
    assert_mentions(
        restow(&widgets).script(command).stderr,
        &["in a red widget"],
    );
}

#[test]
fn a_webhook_that_strips_the_subresource_key_costs_no_entry() {
    let widgets = widgets_with_one_status_entry();
    let _webhook = Webhook::admission(&widgets, "a", |request| {
        let strip = |index| {
            json!({
                "op": "remove",
                "path": format!("/metadata/managedFields/{index}/subresource"),
            })
        };
        Admission::Patch(with_subresource(request).into_iter().map(strip).collect())
    });
    let untouched = widgets.stored("z");

    let blocker = migrate(&widgets, "--concurrency 1").blocked_by("WouldLoseOwners");

    widgets.assert_held_in("v1", &["z"]);
    assert_eq!(widgets.stored("z"), untouched);
    assert_mentions(&blocker["remedy"], &["strips", "subresource"]);
}

#[test]
fn what_an_admission_webhook_changes_is_reported() {
    let widgets = due_widgets(3);
    let _webhook = Webhook::admission(&widgets, "w0000", |request| {
        match request["name"].as_str() {
            Some("w0001") => {
                Admission::Patch(json!([{"op": "add", "path": "/spec/replicas", "value": 7}]))
            }
            _ => Admission::Allow,
        }
    });

    let notice = migrate(&widgets, "").exits(0).cause("ChangedByAdmission");

    widgets.assert_migrated_to("v2");
    assert_eq!(strings(&notice["objects"]), ["default/w0001"]);
}

#[test]
fn what_the_target_refuses_is_quoted_and_does_not_go_in_another_way() {
    let rule =
        json!({"x-kubernetes-validations": [{"rule": "self == oldSelf && self.size() < 5"}]});
    let widgets = Definition::between(
        json!({"code": text()}),
        json!({"code": with(text(), with(rule, json!({"maxLength": 99})))}),
    )
    .install();
    widgets.make_many("v1", 2);
    widgets
        .apply("carol v1", "w0000", json!({"spec": {"code": "hunter2"}}))
        .ok();
    widgets.store_as("v2");

    for flags in ["", "--managed-fields keep"] {
        let blocker = migrate(&widgets, flags).blocked_by("Invalid");

        widgets.assert_held_in("v1", &["w0000"]);
        assert_mentions(&blocker["message"], &["spec.code", "self.size() < 5"]);
        assert!(!blocker.to_string().contains("hunter2"));
    }
}

#[test]
fn no_value_or_map_key_gets_out_through_a_rule() {
    let ruled = |rule| {
        with(
            text(),
            json!({"maxLength": 99, "x-kubernetes-validations": [rule]}),
        )
    };
    let small_map = |values| with(map(values), json!({"maxProperties": 9}));
    let computed = json!({"rule": "self == oldSelf && self == 'x'", "messageExpression": "self"});
    let failing =
        json!({"rule": "self == oldSelf && duration(self) > duration('0s') && {'a': true}[self]"});
    let required = with(
        object(json!({"need": text()})),
        json!({"required": ["need"]}),
    );
    let old = json!({"a": map(text()), "b": text(), "c": map(object(json!({"need": text()})))});
    let new = json!({"a": small_map(ruled(computed)), "b": ruled(failing), "c": map(required)});
    let widgets = Definition::between(old, new).install();
    widgets
        .apply(
            "alice v1",
            "computed",
            json!({"spec": {"a": {"hunter1": "hunter2"}}}),
        )
        .ok();
    widgets
        .apply("alice v1", "failing", json!({"spec": {"b": "hunter3"}}))
        .ok();
    widgets
        .apply(
            "alice v1",
            "keyed",
            json!({"spec": {"c": {"hunter.4": {}}}}),
        )
        .ok();
    widgets.store_as("v2");

    let output = migrate(&widgets, "").exits(1).stdout;

    assert_mentions(
        &output,
        &["spec.a.*", "self == 'x'", "spec.b", "duration(self)"],
    );
    assert!(!output.contains("hunter"), "{output}");
}

#[test]
fn a_policy_that_refuses_is_named_and_can_exempt_restow_from_1_30() {
    let widgets = due_widgets(1);
    let api_version = "admissionregistration.k8s.io/v1";
    let rule = json!({
        "apiGroups": [widgets.group],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["*"],
    });
    let mut policy = json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "frozen"},
    "spec": {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false"}],
    }});
    widgets.plane.api.put(&policy).ok();
    let binding = json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "frozen"},
        "spec": {"policyName": "frozen", "validationActions": ["Deny"]}});
    widgets.plane.api.put(&binding).ok();
    until(|| {
        !widgets
            .update("admin v2 dry-run", "w0000", json!({}))
            .is_ok()
    });
    let restow = restow(&widgets);

    assert_mentions(
        &restow.run(&migration(&widgets, "")).blocked_by("Denied")["message"],
        &["policy", "frozen"],
    );
    widgets.assert_held_in("v1", &["w0000"]);

    let expression = format!("request.userInfo.username != '{}'", restow.user.name);
    policy["spec"]["matchConditions"] = json!([{"name": "not-restow", "expression": expression}]);
    widgets.plane.api.put(&policy).ok();
    until(|| restow.run(&migration(&widgets, "")).code == 0);
    widgets.assert_migrated_to("v2");
}
