//! `restow check`, for an overview or for one version.

use crate::prelude::*;

/// A user who may read the kind and its CRD, and nothing else.
pub fn reader(kind: &Kind) -> Restow {
    let user = kind.plane.guest();
    let rule =
        |group: &str| json!({"apiGroups": [group], "resources": ["*"], "verbs": ["get", "list"]});
    kind.plane
        .grant(&user, &[rule("apiextensions.k8s.io"), rule(&kind.group)]);
    restow_as(&kind.plane, user)
}

/// One object with a value in `spec.legacy`, which the webhook drops.
fn lossy_widgets() -> (Kind, Webhook) {
    let webhook = Webhook::conversion(|object, _| {
        object["spec"]
            .as_object_mut()
            .map(|spec| spec.remove("legacy"));
        Ok(())
    });
    let widgets = Definition::between(json!({"legacy": text()}), json!({}))
        .converted_by(&webhook)
        .install();
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"legacy": "hunter2", "color": "red"}}),
        )
        .ok();
    widgets.store_as("v2");
    (widgets, webhook)
}

#[test]
fn the_overview_has_one_line_for_each_crd_that_needs_attention() {
    let plane = ControlPlane::exclusive();
    let (due, at_risk, done) = (
        due_widgets_on(&plane, 2),
        widgets_with_data_at_risk(&plane),
        due_widgets_on(&plane, 1),
    );
    migrate(&done, "").done();
    let (restow, before) = (restow(&due), (due.snapshot(), at_risk.snapshot()));

    let text = restow.run("check").exits(1).stdout;

    let line_with = |start: &str| {
        text.lines()
            .find(|line| line.trim().starts_with(start))
            .expect(&text)
    };
    let command_for = |kind: &Kind| line_with(&format!("restow migrate {}", kind.name));
    assert_mentions(line_with("Verdict"), &["not safe."]);
    assert_mentions(line_with(&due.name), &["v1, v2", " 6 "]);
    assert_mentions(line_with(&at_risk.name), &["1 object"]);
    assert_mentions(&text, &["entries: alice, bob", "Paths: spec.legacy"]);
    assert_mentions(command_for(&at_risk), &["--retire v1"]);
    assert!(
        !text.contains(&done.name) && !text.contains("hunter2"),
        "{text}"
    );
    assert_eq!((due.snapshot(), at_risk.snapshot()), before);
    assert_eq!(restow.count(|request| request.verb == "patch"), 0);

    carry_out(&restow, command_for(&due)).ok();
    due.assert_migrated_to("v2");
    check(&due, "").done();
}

#[test]
fn a_version_is_removable_once_it_is_neither_stored_nor_named() {
    let widgets = due_widgets(2);
    let problems =
        || reasons(&check(&widgets, "--remove v1").exits(1).report()["problems"]).join(" ");
    assert_eq!(problems(), "StillStored StillNamed");

    migrate(&widgets, "--managed-fields keep").done();
    assert_eq!(problems(), "StillNamed");

    migrate(&widgets, "").done();
    let text = check(&widgets, "--remove v1 -o text").ok();
    assert_mentions(
        text,
        &[
            "removable: v1",
            "only read leave no trace",
            "apiserver_request_total",
        ],
    );
    widgets.remove("v1").ok();
    widgets
        .apply("alice v2", "w0000", json!({"spec": {"color": "blue"}}))
        .ok();
    assert_mentions(
        check(&widgets, "--remove v1")
            .exits(0)
            .cause("NoSuchVersion"),
        &["no version v1"],
    );
}

#[test]
fn the_steps_for_the_storage_version_make_it_removable() {
    let widgets = Definition::alike().install();
    widgets.make_usual("v1", "a");

    let report = check(&widgets, "--remove v1").exits(1).report();

    assert_eq!(
        reasons(&report["problems"]),
        ["RetiringTarget", "StillNamed"]
    );
    let restow = restow(&widgets);
    for command in report["steps"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|step| step["command"].as_str())
    {
        restow
            .script(&command.replace("restow migrate ", "restow migrate --settle 2s "))
            .ok();
    }
    widgets.assert_migrated_to("v2");
    check(&widgets, "--remove v1").done();
}

#[test]
fn dry_runs_find_what_a_webhook_would_drop() {
    let (widgets, _webhook) = lossy_widgets();
    let (restow, before) = (restow(&widgets), widgets.snapshot());

    let blocker = restow
        .run(&checking(&format!("{} --remove v1", widgets.name)))
        .blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["paths"]), ["spec.legacy"]);
    assert_eq!(
        (widgets.snapshot(), restow.count(Request::is_rewrite)),
        (before, 0)
    );
}

#[test]
fn what_read_only_rights_cannot_check_is_listed() {
    let (widgets, _webhook) = lossy_widgets();
    let restow = reader(&widgets);

    let report = restow.run(&checking(&widgets.name)).exits(1).report();

    assert_eq!(reasons(&report["notChecked"]), ["NotChecked"]);
    assert_eq!(restow.count(Request::is_patch), 0);
    assert_mentions(
        restow.run(&format!("check {}", widgets.name)).stdout,
        &["not checked"],
    );
}

#[test]
fn a_kind_that_may_not_be_listed_never_counts_as_safe() {
    let (widgets, other) = (due_widgets(1), Definition::alike().install());
    migrate(&widgets, "").done();

    let report = reader(&other)
        .run(&checking(&format!("{} --remove v1", widgets.name)))
        .exits(2)
        .report();

    assert_eq!(
        (report["verdict"].as_str(), reasons(&report["notChecked"])),
        (Some("Unknown"), vec!["Forbidden"])
    );
}

#[test]
fn wait_polls_until_the_answer_is_safe_or_the_time_is_up() {
    let widgets = due_widgets(1);
    check(&widgets, "--remove v1 --wait 1s").blocked_by("StillStored");

    let waiting = restow(&widgets).spawn(&checking(&format!(
        "{} --remove v1 --wait 1m",
        widgets.name
    )));
    until(|| {
        waiting
            .process
            .log()
            .contains("waiting until the answer is safe")
    });
    migrate(&widgets, "").done();

    assert_eq!(waiting.wait().done()["verdict"], "Safe");
}

#[test]
fn wait_does_not_end_on_an_answer_that_has_gone_stale() {
    let (early, late) = (due_widgets(1), due_widgets(1));
    migrate(&early, "").done();
    let waiting = restow(&early).spawn(&checking(&format!(
        "{} {} --remove v1 --wait 4s",
        early.name, late.name
    )));
    until(|| {
        waiting
            .process
            .log()
            .contains("waiting until the answer is safe")
    });

    early
        .apply("alice v1", "w0000", json!({"spec": {"color": "blue"}}))
        .ok();
    migrate(&late, "").done();

    assert_mentions(waiting.wait().exits(1).stdout, &["StillNamed"]);
}

#[test]
fn names_are_taken_as_kubectl_takes_them() {
    let plane = ControlPlane::exclusive();
    let widgets = due_widgets_on(&plane, 1);
    let restow = restow(&widgets);

    for name in [
        "widgets",
        "Widget",
        "WG",
        &format!("widget.{}", widgets.group),
    ] {
        assert_eq!(
            restow.run(&checking(name)).exits(1).report()["name"],
            widgets.name
        );
    }
    let other = Definition::alike().install_on(&plane);
    assert_mentions(
        restow.run("check wg").could_not_run(),
        &["ambiguous", &widgets.name, &other.name],
    );
}

#[test]
fn it_works_as_a_kubectl_plugin_with_completions() {
    let widgets = due_widgets(1);
    let restow = restow(&widgets);
    restow
        .script("ln -s restow bin/kubectl-restow; ln -s restow bin/kubectl_complete-restow")
        .ok();

    restow
        .script(&format!("kubectl restow {}", migration(&widgets, "")))
        .done();

    widgets.assert_migrated_to("v2");
    assert_mentions(
        restow.script("kubectl restow check --help").ok(),
        &["Usage: kubectl restow check"],
    );
    let bash = "source <(restow completions bash); COMP_WORDS=(restow check --rem); COMP_CWORD=2; \
                _restow restow --rem check; echo $COMPREPLY";
    assert_eq!(
        restow.script(&format!("bash -c '{bash}'")).ok(),
        "--remove\n"
    );
}

#[test]
fn kubectl_completes_the_plugins_flags_from_1_26() {
    let plane = ControlPlane::shared();
    let restow = restow_as(&plane, plane.guest());
    restow
        .script("ln -s restow bin/kubectl-restow; ln -s restow bin/kubectl_complete-restow")
        .ok();

    assert_mentions(
        restow.script("kubectl __complete restow check --rem").ok(),
        &["--remove\n"],
    );
}
