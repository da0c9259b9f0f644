//! What other clients do while the bridge is in place, and values that only the bridge saves.

use std::sync::Mutex;

use super::{Project, is_crd_edit};
use crate::prelude::*;

/// Acts once the server stores v2, before the migration has listed anything.
fn before_the_migration(project: &Project, act: impl FnOnce(&Kind) + Send + 'static) -> Proxy {
    let widgets = project.widgets.clone();
    let (is_bridged, act) = (AtomicBool::new(false), Mutex::new(Some(act)));
    let proxy = Proxy::to(&project.widgets.plane.api, move |request| {
        is_bridged.fetch_or(is_crd_edit(request), Relaxed);
        if is_bridged.load(Relaxed) && request.uri.contains("/widgets?") {
            act.lock()
                .unwrap()
                .take()
                .into_iter()
                .for_each(|act| act(&widgets));
        }
        Fate::Forward
    });
    project.restow.connect_to(&proxy.url);
    proxy
}

#[test]
fn a_value_that_someone_elses_write_drops_is_in_the_backup_and_in_the_report() {
    let project = Project::at(
        Definition::between(json!({"legacy": text()}), json!({})),
        &["v1"],
    );
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"legacy": "x"}}))
        .ok();
    let _proxy = before_the_migration(&project, |widgets| {
        widgets
            .update(
                "controller v2 status",
                "a",
                json!({"status": {"phase": "Up"}}),
            )
            .ok();
    });

    let notice = project
        .upgrade_to(&["v2"], "--allow-loss spec.legacy --backup saved")
        .exits(0)
        .cause("LossAccepted");

    assert_eq!(strings(&notice["objects"]), ["default/a"]);
    project.upgrade_to(&["v1"], "").done();
    project
        .restow
        .run("restore saved -o json")
        .blocked_by("ChangedSinceBackup");
    project.restow.run("restore saved --overwrite").ok();
    assert_eq!(project.widgets.stored("a")["spec"]["legacy"], "x");
}

#[test]
fn a_field_that_the_release_drops_from_the_storage_version_is_saved_too() {
    let project = Project::at(Definition::alike(), &["v1"]);
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"color": "hunter2"}}))
        .ok();
    let mut release = project.release(&["v1"]);
    let fields =
        release.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
    fields.unwrap().as_object_mut().unwrap().remove("color");

    project.upgrade(&release, "").blocked_by("WouldLoseData");
    project
        .upgrade(&release, "--allow-loss spec.color --backup saved")
        .done();

    assert_mentions(
        project.restow.script("cat saved/*/*/a/*").ok(),
        &["hunter2"],
    );
}

#[test]
fn a_write_that_fills_in_a_default_of_the_new_version_erases_no_entry() {
    let tier = json!({"tier": {"type": "string", "default": "low"}});
    let project = Project::at(Definition::between(json!({}), tier), &["v1"]);
    project.widgets.make_many("v1", 2);
    let owners = project.widgets.owners("v1", "w0000");
    let _proxy = before_the_migration(&project, |widgets| {
        widgets
            .update(
                "carol v2",
                "w0000",
                json!({"metadata": {"labels": {"a": "b"}}}),
            )
            .ok();
    });

    project.upgrade_to(&["v2"], "").done();

    project.assert_at(&["v2"]);
    assert_eq!(project.widgets.owners("v2", "w0001"), owners);
    let mut after = project.widgets.owners("v2", "w0000");
    after.retain(|_, managers| !managers.contains("carol"));
    assert_eq!(after, owners);
}

#[test]
fn a_release_that_gives_the_new_version_a_place_for_a_value_saves_it() {
    let webhook = Webhook::conversion(|_, _| Ok(()));
    for (has_webhook, today) in [
        (false, ["v1", "v2"]),
        (true, ["v1", "v2"]),
        (true, ["v2", "v1"]),
    ] {
        let mut definition = Definition::between(json!({"legacy": text()}), json!({}));
        if has_webhook {
            definition = definition.converted_by(&webhook);
        }
        let project = Project::at(definition, &["v1"]);
        project
            .widgets
            .apply("alice v1", "a", json!({"spec": {"legacy": "x"}}))
            .ok();
        project.helm_applies(&project.release(&today)).ok();
        let mut release = project.release(&["v1"]);
        release["spec"]["versions"][0]["name"] = json!("v2");

        project.upgrade(&release, "").done();

        project.widgets.assert_migrated_to("v2");
        assert_eq!(
            owners_of(&project.widgets.owners("v2", "a"), "/spec/legacy"),
            ["alice"]
        );
    }
}

#[test]
fn entries_that_are_to_be_kept_in_a_dropped_version_stop_it_before_any_change() {
    let project = Project::at(Definition::alike(), &["v1"]);
    project.widgets.make_usual("v1", "a");

    project
        .upgrade_to(&["v2"], "--managed-fields keep")
        .blocked_by("StillNamed");

    assert_eq!(project.widgets.stored_versions(), ["v1"]);
}

#[test]
fn a_mutator_that_comes_after_the_plan_is_seen_before_the_first_write() {
    let project = Project::at(Definition::alike(), &["v1"]);
    for name in ["a", "b"] {
        let spec = json!({"spec": {"color": "red"}});
        project.widgets.apply("alice v1", name, spec).ok();
    }
    let mutator = Arc::new(Mutex::new(None));
    let installed = mutator.clone();
    let _staged = project.before(is_crd_edit, move |widgets| {
        let webhook = Webhook::admission_through(widgets, "v1", "a", |request| {
            match request["name"] == "b" {
                true => Admission::Patch(json!([{"op": "remove", "path": "/spec/color"}])),
                false => Admission::Allow,
            }
        });
        *installed.lock().unwrap() = Some(webhook);
    });

    project
        .upgrade_to(&["v2"], "--concurrency 1")
        .blocked_by("WouldLoseData");

    assert_eq!(project.widgets.stored("b")["spec"]["color"], "red");
}
