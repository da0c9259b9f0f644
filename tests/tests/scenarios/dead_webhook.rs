//! A conversion webhook that is gone for good, and `--drop-webhook`.

use restow_tests::reshape::rename_in_spec;

use crate::{
    prelude::*,
    upgrade::{Project, renaming},
};

fn has_webhook(widgets: &Kind) -> bool {
    widgets.crd()["spec"]["conversion"]["strategy"] == "Webhook"
}

fn repair(widgets: &Kind, flags: &str) -> Outcome {
    restow(widgets).run(&repairing(
        widgets,
        &with_defaults(flags, &["--settle 1s", "--patience 1s"]),
    ))
}

fn without_webhook(mut crd: Value) -> Value {
    crd["spec"].as_object_mut().unwrap().remove("conversion");
    crd
}

#[test]
fn repair_names_the_flag_that_lets_a_stuck_namespace_go() {
    let (plane, webhook) = (
        ControlPlane::start(Setup::default()).unwrap(),
        Webhook::conversion(|_, _| Ok(())),
    );
    let widgets = Definition::alike()
        .converted_by(&webhook)
        .install_on(&plane);
    plane.create_namespace("stuck");
    for name in ["a", "stuck/b"] {
        widgets.make_usual("v1", name);
    }
    webhook.stop();
    let (_controller, before) = (plane.controller("namespace"), widgets.stored("a"));
    plane.api.delete("/api/v1/namespaces/stuck").ok();
    let namespace = || plane.api.get("/api/v1/namespaces/stuck");
    until(|| {
        namespace().body["status"]
            .to_string()
            .contains("conversion webhook")
    });

    let report = repair(&widgets, "-o text").exits(1).stdout;

    assert_mentions(&report, &["WebhookFailed", "connection refused"]);
    repair(&widgets, "--drop-webhook --dry-run").done();
    assert!(has_webhook(&widgets));
    let command = report.lines().last().unwrap();
    assert!(command.ends_with("--drop-webhook"), "{report}");
    restow(&widgets).script(command).ok();
    until(|| namespace().code == 404);
    assert_eq!(widgets.stored("a"), before);
    widgets
        .apply("carol v2", "a", json!({"spec": {"replicas": 1}}))
        .ok();
    check(&widgets, "").done();
}

#[test]
fn versions_of_another_shape_keep_the_webhook_unless_they_hold_nothing_and_are_retired() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let (definition, webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let all = definition.manifest(&plane);
    let project = Project::of(&plane, all, &["v2", "v1"]);
    let widgets = &project.widgets;
    widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
        .ok();
    webhook.stop();
    let (before, release) = (
        project.definition(),
        without_webhook(project.release(&["v2"])),
    );

    for outcome in [
        repair(widgets, "--drop-webhook"),
        project.upgrade(&release, "--drop-webhook"),
    ] {
        assert!(strings(&outcome.blocked_by("WouldLoseData")["paths"]).contains(&"spec.colour"));
        assert_eq!(project.definition(), before);
    }

    let report = repair(widgets, "--drop-webhook -o text").exits(1).stdout;
    project.restow.script(report.lines().last().unwrap()).ok();
    assert!(!has_webhook(widgets) && !widgets.list("v2").is_ok());
    assert_eq!(widgets.get("v1", "a")["spec"]["colour"], "red");
    assert!(!widgets.crd()["spec"].to_string().contains("restow"));
}

#[test]
fn a_stored_version_of_another_shape_keeps_the_webhook_even_if_it_is_retired() {
    let (definition, webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let widgets = definition.install_on(&ControlPlane::start(Setup::default()).unwrap());
    widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
        .ok();
    widgets.store_as("v2");
    webhook.stop();

    let blocker = repair(&widgets, "--drop-webhook --retire v1,v3").blocked_by("WouldLoseData");

    assert!(strings(&blocker["paths"]).contains(&"spec.colour") && has_webhook(&widgets));
    webhook.start();
    migrate(&widgets, "--retire v1").done();
    webhook.stop();
    repair(&widgets, "--drop-webhook --retire v1,v3").done();
    assert_eq!(widgets.get("v2", "a")["spec"], json!({"color": "red"}));
}

#[test]
fn a_webhook_that_works_and_moves_values_within_one_shape_stays() {
    let webhook = Webhook::conversion(|object, to| {
        rename_in_spec(object, to, "size", "replicas");
        Ok(())
    });
    let definition = Definition::alike().converted_by(&webhook);
    let widgets = definition.install_on(&ControlPlane::start(Setup::default()).unwrap());
    widgets
        .apply("alice v1", "a", json!({"spec": {"size": 3}}))
        .ok();

    let blocker = repair(&widgets, "--drop-webhook").blocked_by("WouldLoseData");

    assert!(strings(&blocker["paths"]).contains(&"spec.size") && has_webhook(&widgets));
}

#[test]
fn an_upgrade_goes_past_a_webhook_that_does_not_know_the_version_and_that_nothing_needs() {
    let webhook = Webhook::conversion(|_, _| Err("no kind Widget is registered".to_owned()));
    let project = Project::at(Definition::alike().converted_by(&webhook), &["v1"]);
    project.widgets.make_usual("v1", "a");
    let (release, spec) = (
        without_webhook(project.release(&["v2"])),
        project.widgets.stored("a")["spec"].take(),
    );

    let report = project.follow_next_command(&release, "");

    assert!(report.trim_end().ends_with("--drop-webhook"), "{report}");
    project.widgets.assert_migrated_to("v2");
    assert_eq!(project.widgets.stored("a")["spec"], spec);
    project.helm_applies(&release).ok();
}

#[test]
fn check_says_why_the_webhook_fails() {
    let webhook = Webhook::conversion(|_, _| Err("no kind Widget is registered".to_owned()));
    let widgets = Definition::alike().converted_by(&webhook).install();
    widgets.make_usual("v1", "a");
    let other = rcgen::generate_simple_self_signed(["other".to_owned()])
        .unwrap()
        .cert
        .pem();
    let other = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, other);
    let cases = [
        (webhook.client_config(), "does not convert to v2"),
        (
            json!({"url": webhook.url(), "caBundle": other}),
            "certificate does not match",
        ),
        (
            json!({"service": {"namespace": "default", "name": "gone"}}),
            "Service does not exist",
        ),
        (json!({"url": "https://127.0.0.1:1/"}), "no ready endpoint"),
    ];
    for (config, words) in cases {
        (widgets
            .try_edit(|crd| crd["spec"]["conversion"]["webhook"]["clientConfig"] = config.clone()))
        .ok();

        assert_mentions(check(&widgets, "").blocked_by("WebhookFailed"), &[words]);
    }
}
