//! Clients that write what the release removes, at the worst moment for it.

use std::time::Duration;

use rustix::process::Signal;

use super::{
    Project, renamed_project,
    staging::{SlowAdmission, after, is_removal, is_trim, versions_in},
};
use crate::prelude::*;

fn one_widget(definition: Definition) -> Project {
    let project = Project::at(definition, &["v1"]);
    project.widgets.make_usual("v1", "a");
    project
}

fn size(size: u32) -> Value {
    json!({"spec": {"size": size}})
}

fn is_bridging(request: &Request) -> bool {
    versions_in(request).len() == 2
}

#[track_caller]
fn assert_refused(reply: Reply, words: &[&str]) {
    assert_eq!(reply.code, 422, "{}", reply.body);
    assert_mentions(&reply.body["message"], words);
}

#[test]
fn a_write_that_is_under_way_when_its_version_closes_leaves_no_entry_behind() {
    let project = one_widget(Definition::alike());
    let admission = SlowAdmission::of(&project.widgets, "v1", Duration::from_secs(4));
    let slow = admission.clone();
    let _staged = project.before(is_trim, move |widgets| {
        slow.start_write(widgets, "v1", size(9));
    });

    project.upgrade_to(&["v2"], "").done();

    admission.reply().ok();
    project.assert_at(&["v2"]);
    let owners = project.widgets.owners("v2", "a");
    assert_eq!(project.widgets.stored("a")["spec"]["size"], 9);
    assert_eq!(owners_of(&owners, "/spec/size"), ["slow"]);
}

#[test]
fn a_client_that_writes_to_the_last_holds_up_neither_prepare_nor_a_user_who_accepts_it() {
    for flags in ["--prepare", "--accept StillWritten"] {
        let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
        let is_last_list = after(|request| request.is_rewrite() && request.uri.contains("/v2/"));
        let _staged = project.before(is_last_list, |widgets| {
            let colour = json!({"spec": {"colour": "blue"}});
            widgets.update("controller v1", "a", colour).ok();
        });

        let notice = project
            .upgrade_to(&["v2"], flags)
            .exits(0)
            .cause("StillWritten");

        assert_eq!(strings(&notice["managers"]), ["controller"]);
        project.helm_applies(&project.release(&["v2"])).ok();
        project.assert_at(&["v2"]);
        let owners = project.widgets.owners("v2", "a");
        assert_eq!(owners_of(&owners, "/spec/color"), ["controller"]);
    }
}

#[test]
fn after_prepare_no_write_gets_an_entry_into_the_old_version() {
    let project = one_widget(Definition::alike());
    let (widgets, crd_owners) = (&project.widgets, project.crd_owners());

    let report = project.upgrade_to(&["v2"], "--prepare").done();

    assert_eq!(strings(&report["closed"]), ["v1"]);
    let unchanged = json!({"spec": {"color": widgets.stored("a")["spec"]["color"]}});
    let status = json!({"status": {"phase": "Late"}});
    for reply in [
        widgets.update("controller v1 status", "a", status.clone()),
        widgets.apply("controller v1 status force", "a", status.clone()),
        widgets.update("bob v1", "a", json!({"metadata": {"labels": {"a": "b"}}})),
        widgets.apply("newcomer v1", "a", unchanged),
        widgets.post("bob v1", "b", size(1)),
    ] {
        assert_refused(reply, &["v1 is being removed", &widgets.api_version("v2")]);
    }
    widgets.list("v1").ok();
    widgets.update("controller v2 status", "a", status).ok();
    assert_eq!(project.crd_owners(), crd_owners);
    project.helm_applies(&project.release(&["v2"])).ok();
    project.assert_at(&["v2"]);
    widgets.apply("carol v2", "a", json!({})).ok();
}

#[test]
fn the_report_of_prepare_and_a_check_give_the_command_that_reopens() {
    let project = one_widget(Definition::alike());
    let widgets = &project.widgets;
    let text = project.upgrade_to(&["v2"], "--prepare -o text").ok();
    assert_mentions(text, &["closed to writes", "restow reopen"]);
    let prepared = widgets.crd();

    let notice = project
        .upgrade_to(&["v2"], "--prepare")
        .exits(0)
        .cause("Closed");
    assert_eq!(widgets.crd(), prepared, "a second run changes nothing");
    assert_eq!(
        check(widgets, "").cause("Closed")["remedy"],
        notice["remedy"]
    );
    project
        .restow
        .script(commands_in(&notice["remedy"])[0])
        .ok();

    until(|| widgets.update("bob v1", "a", size(9)).is_ok());
    assert!(!widgets.crd()["spec"].to_string().contains("restow"));
    project.upgrade_to(&["v2"], "").done();
    project.assert_at(&["v2"]);
}

/// Keeps its one version, and loses fields of each sort.
fn losing_fields() -> (Project, Value) {
    let free_form = json!({"x-kubernetes-preserve-unknown-fields": true});
    let before = json!({
        "note": text(),
        "tier": {"type": "string", "default": "low"},
        "anything": free_form,
        "extra": with(json!({"type": "object"}), free_form),
        "rules": keyed("name", json!({"name": text(), "weight": integer()})),
    });
    let next = json!({
        "extra": object(json!({"known": text()})),
        "rules": keyed("name", json!({"name": text()})),
    });
    let usual = |more| with(Definition::usual_spec(), more);
    let project = one_widget(Definition::empty().version("v1", usual(before)));
    let next = Definition::empty().version_with_status("v1", usual(next), json!({"phase": text()}));
    let mut release = project.release(&["v1"]);
    release["spec"]["versions"] = next.manifest(&project.widgets.plane)["spec"]["versions"].take();
    (project, release)
}

#[test]
fn a_field_that_is_set_while_another_crd_migrates_blocks_the_install() {
    let (project, (other, release)) = (one_widget(Definition::alike()), losing_fields());
    let (gadgets, before) = (other.widgets.clone(), other.definition());
    let _staged = project.before(is_trim, move |_| {
        let note = json!({"spec": {"note": "hunter2"}});
        gadgets.apply("carol v1", "late", note).ok();
    });

    let outcome = project.upgrade(&json!([project.release(&["v2"]), release]), "");

    assert_mentions(outcome.exits(1).json(), &["WouldLoseData", "default/late"]);
    assert_eq!(other.widgets.get("v1", "late")["spec"]["note"], "hunter2");
    assert_eq!(other.definition(), before);
    until(|| project.widgets.update("bob v1", "a", size(9)).is_ok());
}

#[test]
fn the_fields_that_a_release_drops_refuse_values_until_it_is_installed() {
    let (project, release) = losing_fields();
    let _staged = project.before(
        |request| is_removal(request) && !request.body.to_string().contains("\"note\""),
        |widgets| {
            let words = ["until the release is installed"];
            for spec in [
                json!({"note": "x"}),
                json!({"tier": "high"}),
                json!({"anything": [1]}),
                json!({"extra": {"unknown": 1}}),
                json!({"rules": [{"name": "a", "weight": 1}]}),
            ] {
                assert_refused(
                    widgets.post("carol v1", "late", json!({"spec": spec})),
                    &words,
                );
            }
            let status = json!({"status": {"replicas": 7}});
            assert_refused(widgets.update("controller v1 status", "a", status), &words);
            let fine = json!({"spec": {"color": "red", "rules": [{"name": "a"}]}});
            widgets.post("carol v1", "fine", fine).ok();
        },
    );
    let status = json!({"status": {"replicas": null}});
    project
        .widgets
        .update("controller v1 status", "a", status)
        .ok();

    project.upgrade(&release, "").done();

    assert!(!project.widgets.crd()["spec"].to_string().contains("restow"));
}

fn with_legacy_in_v1() -> Project {
    one_widget(Definition::between(json!({"legacy": text()}), json!({})))
}

#[test]
fn a_bridge_that_is_left_behind_refuses_the_value_that_it_would_drop() {
    let project = with_legacy_in_v1();
    let widgets = &project.widgets;

    let stopped = project
        .signalled(Signal::INT, Request::is_rewrite, "")
        .wait();

    assert_eq!(
        strings(&stopped.exits(1).report()["closed"]),
        ["spec.legacy in v1"]
    );
    project.restow.run(&format!("reopen {}", widgets.name)).ok();
    let legacy = json!({"spec": {"legacy": "x"}});
    assert_refused(widgets.post("bob v1", "b", legacy), &["spec.legacy"]);
    widgets.post("bob v1", "b", size(1)).ok();
    project.upgrade_to(&["v2"], "").done();
    project.assert_at(&["v2"]);
}

#[test]
fn a_value_that_comes_after_the_plan_keeps_storage_where_it_is() {
    let project = with_legacy_in_v1();
    let before = project.definition();
    let _staged = project.before(super::is_crd_edit, |widgets| {
        let legacy = json!({"spec": {"legacy": "x"}});
        widgets.apply("carol v1", "late", legacy).ok();
    });

    let text = project.upgrade_to(&["v2"], "-o text").exits(1).stdout;

    assert_mentions(
        text,
        &["Everything is as it was", "WouldLoseData", "default/late"],
    );
    assert_eq!(project.definition(), before);
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
}

#[test]
fn a_field_that_only_the_bridge_gave_the_old_version_is_no_loss() {
    let tier = json!({"tier": {"type": "string", "default": "low"}});
    let project = one_widget(Definition::between(json!({}), tier));

    for flags in ["--prepare", "--prepare", ""] {
        let report = project.upgrade_to(&["v1", "v2"], flags).done();

        assert_eq!(strings(&report["closed"]), NONE);
    }
    project.assert_at(&["v1", "v2"]);
}

#[test]
fn a_signal_or_a_hangup_while_the_version_is_closed_reopens_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let project = one_widget(Definition::alike());
        let (is_trimmed, is_closed) = (after(is_trim), after(is_bridging));
        let is_after_closing = move |request: &Request| is_trimmed(request) && is_closed(request);

        let stopped = project.signalled(signal, is_after_closing, "").wait();

        assert_eq!(
            strings(&stopped.exits(1).report()["servedVersions"]),
            ["v1", "v2"]
        );
        assert!(!project.widgets.crd()["spec"].to_string().contains("restow"));
        until(|| project.widgets.update("bob v1", "a", size(9)).is_ok());
    }
}

#[test]
fn a_write_that_is_under_way_when_a_trial_ends_keeps_the_version() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    let legacy = json!({"spec": {"legacy": "x"}});
    project.widgets.apply("alice v1", "relic", legacy).ok();
    let admission = SlowAdmission::of(&project.widgets, "v1", Duration::from_secs(4));
    let slow = admission.clone();
    let is_probe = |request: &Request| request.uri.contains("restow-probe");
    let _staged = project.before(is_probe, move |widgets| {
        slow.start_write(widgets, "v2", size(9));
    });

    let text = project.upgrade_to(&["v2"], "-o text").exits(1).stdout;

    admission.reply().ok();
    assert!(
        text.contains("v2 stays served") && !text.contains("as it was"),
        "{text}"
    );
    until(|| project.widgets.apply("carol v2", "a", json!({})).is_ok());
}

#[test]
fn a_write_that_is_under_way_when_someone_else_unserves_its_version_is_waited_for() {
    let project = Project::at(Definition::alike(), &["v1", "v2"]);
    project.widgets.make_usual("v2", "a");
    let admission = SlowAdmission::of(&project.widgets, "v1", Duration::from_secs(3));
    admission.start_write(&project.widgets, "v1", size(9));
    let mut unserved = project.release(&["v1", "v2"]);
    unserved["spec"]["versions"][0]["served"] = json!(false);
    project.helm_applies(&unserved).ok();
    let without_its_entry = project.release(&["v2"]);

    project.upgrade(&without_its_entry, "--settle 4s").done();

    admission.reply().ok();
    project.assert_at(&["v2"]);
}

#[test]
fn a_kind_that_had_no_schema_is_closed_as_a_whole_until_it_has_one() {
    for prunes_nothing in [false, true] {
        let free_form = |crd: &mut Value| {
            let root = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = root;
        };
        let typed = || Definition::empty().version("v1", Definition::usual_spec());
        let project = one_widget(if prunes_nothing {
            typed()
        } else {
            typed().edited(free_form)
        });
        let (widgets, mut release) = (&project.widgets, project.release(&["v1"]));
        release["spec"]["versions"] = typed().manifest(&widgets.plane)["spec"]["versions"].take();
        release["spec"]["preserveUnknownFields"] = json!(false);
        if prunes_nothing {
            widgets.preserve_unknown_fields();
        }

        project.upgrade(&release, "--prepare").done();

        let unknown = json!({"spec": {"unknown": 1}});
        assert_refused(
            widgets.update("bob v1", "a", unknown),
            &["getting a schema"],
        );
        project.upgrade(&release, "").done();
        until(|| widgets.update("bob v1", "a", size(9)).is_ok());
    }
}

#[test]
fn behind_a_webhook_prepare_closes_what_a_release_takes_from_a_version_that_stays() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    let widgets = &project.widgets;
    widgets
        .update("bob v1", "a", json!({"spec": {"size": null}}))
        .ok();
    project.upgrade_to(&["v1", "v2"], "--retire v1").done();
    let [mut without_size, mut without_webhook] = [(); 2].map(|()| project.release(&["v1", "v2"]));
    let fields = "/spec/versions/1/schema/openAPIV3Schema/properties/spec/properties";
    without_size
        .pointer_mut(fields)
        .unwrap()
        .as_object_mut()
        .unwrap()
        .remove("size");
    without_webhook["spec"]["conversion"] = json!({"strategy": "None"});

    for (release, words) in [(without_size, "fields of v1"), (without_webhook, ": v1.")] {
        project
            .upgrade(&release, "--prepare --accept LossyWrites")
            .done();

        assert_refused(
            widgets.update("bob v1", "a", size(9)),
            &["Closed by restow"],
        );
        assert_mentions(check(widgets, "").cause("Closed"), &[words]);
    }
}

#[test]
fn behind_a_webhook_the_way_back_from_prepare_is_one_command() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    project.upgrade_to(&["v2"], "--prepare").done();

    project.upgrade_to(&["v1"], "--dry-run").done();
    project.upgrade_to(&["v1"], "").done();

    project.assert_at(&["v1"]);
}
