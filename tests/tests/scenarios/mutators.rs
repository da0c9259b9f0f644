//! Mutating webhooks and policies that would remove or change a value during a rewrite.

use crate::prelude::*;

fn widgets_on(plane: &Arc<ControlPlane>, count: usize) -> Arc<Kind> {
    let fields = json!({"legacy": text(), "args": list(text())});
    let widgets = Definition::between(fields.clone(), fields).install_on(plane);
    let spec = json!({"legacy": "hunter2", "color": "red", "args": ["a", "b"]});
    widgets.apply("alice v1", "w00", json!({"spec": spec})).ok();
    let names = (1..count).map(|number| format!("w{number:02}"));
    widgets.copy("w00", names, |_, json| json.to_owned());
    widgets.store_as("v2");
    Arc::new(widgets)
}

fn remove_legacy(request: &Value) -> Admission {
    match request["object"]["spec"].get("legacy") {
        Some(_) => Admission::Patch(json!([{"op": "remove", "path": "/spec/legacy"}])),
        None => Admission::Allow,
    }
}

fn on_last(operation: Value) -> impl Fn(&Value) -> Admission {
    move |request| match request["name"].as_str() {
        Some("w29") => Admission::Patch(json!([operation])),
        _ => Admission::Allow,
    }
}

/// A user with the rights that `restow rbac` prints, less those for this API group.
fn with_printed_role(widgets: &Kind, left_out: &str) -> Restow {
    let restow = restow_as(&widgets.plane, widgets.plane.guest());
    let role: Value =
        serde_saphyr::from_str(&restow.run(&format!("rbac {}", widgets.group)).ok()).unwrap();
    let mut rules = role["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["apiGroups"][0] != left_out);
    widgets.plane.grant(&restow.user, &rules);
    restow
}

#[test]
fn a_webhook_that_removes_a_value_blocks_before_the_first_write_until_that_is_accepted() {
    let widgets = widgets_on(&ControlPlane::shared(), 20);
    let _webhook = Webhook::admission(&widgets, "w00", remove_legacy);
    let before = widgets.snapshot();

    for flags in ["--dry-run", "", "--force"] {
        let blocker = migrate(&widgets, flags).blocked_by("WouldLoseData");

        assert_eq!(widgets.snapshot(), before);
        assert_eq!(
            (strings(&blocker["paths"]), &blocker["count"]),
            (vec!["spec.legacy"], &json!(20))
        );
        assert_mentions(
            &blocker,
            &["mutating admission", "--allow-loss 'spec.legacy'"],
        );
    }
    migrate(&widgets, "--allow-loss spec.legacy")
        .exits(0)
        .cause("LossAccepted");
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_change_to_one_object_among_many_is_found_and_an_addition_is_only_a_notice() {
    let widgets = widgets_on(&ControlPlane::shared(), 30);
    let untouched = widgets.stored("w29");
    let changes = [
        (
            json!({"op": "replace", "path": "/spec/color", "value": "blue"}),
            "spec.color",
        ),
        (
            json!({"op": "replace", "path": "/spec/args", "value": ["b", "a"]}),
            "spec.args",
        ),
    ];
    for (operation, path) in changes {
        let _webhook = Webhook::admission(&widgets, "w00", on_last(operation));

        let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");

        widgets.assert_held_in("v1", &["w29"]);
        assert_eq!(
            (widgets.stored("w29"), strings(&blocker["paths"])),
            (untouched.clone(), vec![path])
        );
    }
    let addition = json!({"op": "add", "path": "/spec/args/0", "value": "first"});
    let _webhook = Webhook::admission(&widgets, "w00", on_last(addition));

    let notice = migrate(&widgets, "").exits(0).cause("ChangedByAdmission");

    widgets.assert_migrated_to("v2");
    assert_eq!(strings(&notice["paths"]), ["spec.args[]"]);
}

#[test]
fn status_is_guarded_where_the_kind_has_no_status_subresource() {
    let widgets = Definition::alike()
        .edited(|crd| {
            (0..2).for_each(|index| crd["spec"]["versions"][index]["subresources"] = json!({}))
        })
        .install();
    widgets
        .apply("alice v1", "a", json!({"status": {"phase": "Ready"}}))
        .ok();
    widgets.store_as("v2");
    let _webhook = Webhook::admission(&widgets, "a", |_| {
        Admission::Patch(json!([{"op": "remove", "path": "/status/phase"}]))
    });

    let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["a"]);
    assert_eq!(strings(&blocker["paths"]), ["status.phase"]);
}

#[test]
fn only_a_user_who_may_not_look_at_mutators_pays_a_dry_run_for_each_object() {
    for (left_out, dry_runs) in [("none", 1), ("admissionregistration.k8s.io", 30)] {
        let widgets = widgets_on(&ControlPlane::shared(), 30);
        let restow = with_printed_role(&widgets, left_out);

        restow.run(&migration(&widgets, "--concurrency 1")).done();

        widgets.assert_migrated_to("v2");
        assert_eq!(restow.count(Request::is_dry_run), dry_runs);
        assert_eq!(
            restow.count(|request| request.verb == "get" && request.uri.contains("/widgets/")),
            0
        );
    }
}

#[test]
fn a_webhook_that_restow_cannot_see_shows_itself_in_the_first_dry_run() {
    let widgets = widgets_on(&ControlPlane::shared(), 20);
    let _webhook = Webhook::admission(&widgets, "w00", remove_legacy);
    let proxy = Proxy::answering(&widgets.plane.api, |request, _| {
        let none = || Reply {
            code: 200,
            body: json!({"metadata": {}, "items": []}),
        };
        request
            .uri
            .contains("/mutatingwebhookconfigurations")
            .then(none)
    });
    let before = widgets.snapshot();

    restow(&widgets)
        .via(&proxy)
        .run(&migration(&widgets, ""))
        .blocked_by("WouldLoseData");

    assert_eq!(widgets.snapshot(), before);
}

#[test]
fn a_value_that_is_lost_all_the_same_stops_the_sweep_and_can_still_be_read() {
    let widgets = widgets_on(&ControlPlane::shared(), 5);
    let (keep, installed) = std::sync::mpsc::channel();

    let outcome = migrate_with(
        &widgets,
        "--concurrency 1",
        (3, Request::is_rewrite),
        move |widgets| {
            keep.send(Webhook::admission(widgets, "w00", remove_legacy))
                .unwrap();
        },
    );

    let blocker = outcome.blocked_by("DataLost");
    widgets.assert_held_in("v1", &["w03", "w04"]);
    assert_eq!(
        (strings(&blocker["objects"]), strings(&blocker["paths"])),
        (vec!["default/w02"], vec!["spec.legacy"])
    );
    let earlier = restow(&widgets)
        .script(commands_in(&blocker["remedy"])[0])
        .exits(0)
        .json();
    assert_eq!(earlier["items"][0]["spec"]["legacy"], "hunter2");
    drop(installed);
}

/// v2 defaults a field, so each rewrite moves the generation and needs a second patch.
fn widgets_that_gain_a_default(count: usize) -> Arc<Kind> {
    let old = json!({"legacy": text(), "unused": text()});
    let new = json!({"legacy": text(), "mode": with(text(), json!({"default": "auto"}))});
    let widgets = Definition::between(old, new).install();
    for number in 0..count {
        let content = json!({"spec": {"legacy": "hunter2"}});
        widgets
            .apply("alice v1", &format!("w{number:02}"), content)
            .ok();
    }
    widgets.store_as("v2");
    Arc::new(widgets)
}

#[test]
fn a_new_default_does_not_hide_a_webhook_that_comes_in_mid_sweep() {
    let widgets = widgets_that_gain_a_default(5);
    let (keep, installed) = std::sync::mpsc::channel();

    let outcome = migrate_with(
        &widgets,
        "--retire v1 --concurrency 1",
        (3, Request::is_rewrite),
        move |widgets| {
            keep.send(Webhook::admission(widgets, "w00", remove_legacy))
                .unwrap();
        },
    );

    widgets.assert_held_in("v1", &["w02", "w03", "w04"]);
    let blocker = outcome.blocked_by("DataLost");
    assert_eq!(strings(&blocker["objects"]), ["default/w01"]);
    drop(installed);
}

#[test]
fn a_webhook_that_removes_a_value_only_on_the_second_patch_is_not_given_the_chance() {
    let widgets = widgets_that_gain_a_default(1);
    let _webhook = Webhook::admission(
        &widgets,
        "w00",
        |request| match request["oldObject"]["spec"].get("mode") {
            Some(_) => remove_legacy(request),
            None => Admission::Allow,
        },
    );

    let outcome = migrate(&widgets, "--retire v1").exits(1);

    assert_eq!(widgets.stored("w00")["spec"]["legacy"], "hunter2");
    assert_eq!(
        strings(&outcome.cause("WouldLoseData")["paths"]),
        ["spec.legacy"]
    );
}

#[test]
fn a_value_that_is_lost_together_with_the_reply_is_reported() {
    let widgets = widgets_on(&ControlPlane::shared(), 1);
    let _webhook = Webhook::admission(&widgets, "w00", |request| {
        if request["dryRun"] == true {
            Admission::Allow
        } else {
            remove_legacy(request)
        }
    });
    let turnstile = Turnstile::to(&widgets.plane.api, usize::MAX);
    turnstile.doom_next(&[Fate::LoseReply]);

    let outcome = restow(&widgets)
        .via(&turnstile.proxy)
        .run(&migration(&widgets, ""));

    assert_eq!(
        strings(&outcome.blocked_by("DataLost")["paths"]),
        ["spec.legacy"]
    );
    assert_eq!(
        strings(&widgets.crd()["status"]["storedVersions"]),
        ["v1", "v2"]
    );
}

#[test]
fn what_a_conversion_webhook_moves_is_not_laid_to_a_mutator() {
    let converter = Webhook::conversion(|object, version| {
        let spec = object["spec"].as_object_mut().ok_or("no spec")?;
        if version == "v2"
            && let Some(name) = spec.remove("name")
        {
            spec.insert("ref".into(), name);
        }
        Ok(())
    });
    let old = json!({"name": text(), "ref": text(), "legacy": text()});
    let widgets = Definition::between(old, json!({"ref": text(), "legacy": text()}))
        .converted_by(&converter)
        .install();
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"name": "x", "legacy": "y"}}),
        )
        .ok();
    widgets.store_as("v2");

    let remover = Webhook::admission(&widgets, "a", remove_legacy);
    migrate(&widgets, "--managed-fields keep").blocked_by("WouldLoseData");
    widgets.assert_held_in("v1", &["a"]);
    drop(remover);

    let _idle = Webhook::admission(&widgets, "a", |_| Admission::Allow);
    migrate(&widgets, "--managed-fields keep").done();
    assert_eq!(
        widgets.stored("a")["spec"],
        json!({"ref": "x", "legacy": "y"})
    );
}

#[test]
fn a_mutating_policy_is_found_too_from_1_34() {
    let flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let plane = ControlPlane::start(Setup {
        flags: &flags,
        ..Setup::default()
    })
    .unwrap();
    let widgets = widgets_on(&plane, 30);
    let put = |kind: &str, spec: Value| {
        let api_version = "admissionregistration.k8s.io/v1beta1";
        plane
            .api
            .put(&json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": "tidy"},
                "spec": spec,
            }))
            .ok();
    };
    let rule = json!({
        "apiGroups": [widgets.group],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["widgets"],
        "resourceNames": ["w29"],
    });
    let removal = r#"[JSONPatch{op: "remove", path: "/spec/legacy"}]"#;
    put(
        "MutatingAdmissionPolicy",
        json!({
            "matchConstraints": {"resourceRules": [rule]},
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": removal}}],
        }),
    );
    put(
        "MutatingAdmissionPolicyBinding",
        json!({"policyName": "tidy"}),
    );
    until(|| {
        let reply = widgets.update("admin v2 dry-run", "w29", json!({}));
        reply.is_ok() && reply.body["spec"]["legacy"].is_null()
    });

    migrate(&widgets, "").blocked_by("WouldLoseData");

    widgets.assert_held_in("v1", &["w29"]);
    assert_eq!(widgets.stored("w29")["spec"]["legacy"], "hunter2");
}

#[test]
fn a_label_that_a_mutator_would_remove_or_change_is_a_value_too() {
    for change in [
        json!({"op": "remove"}),
        json!({"op": "replace", "value": "b"}),
    ] {
        let widgets = Definition::alike().install();
        let labelled = json!({"metadata": {"labels": {"team": "a", "other": "a"}}});
        widgets.apply("alice v1", "a", labelled).ok();
        widgets.store_as("v2");
        let patch = json!([with(change, json!({"path": "/metadata/labels/team"}))]);
        let _webhook = Webhook::admission(&widgets, "a", move |_| Admission::Patch(patch.clone()));

        let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");

        assert_eq!(strings(&blocker["paths"]), ["metadata.labels.team"]);
        assert_eq!(widgets.stored("a")["metadata"]["labels"]["team"], "a");
    }
}
