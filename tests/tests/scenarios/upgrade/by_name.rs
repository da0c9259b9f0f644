//! Upgrades of CRDs that have no conversion webhook.

use super::{Project, is_crd_edit, release_of, steps, upgrading};
use crate::prelude::*;

fn three_versions() -> Definition {
    Definition::alike().version(
        "v3",
        with(Definition::usual_spec(), json!({"shape": text()})),
    )
}

fn with_legacy_in_v1() -> Project {
    let legacy = object(json!({"a": text(), "b": text()}));
    let project = Project::at(
        Definition::between(json!({"legacy": legacy}), json!({})),
        &["v1"],
    );
    project.widgets.make_usual("v1", "plain");
    let relic = json!({"spec": {"color": "red", "legacy": {"a": "hunter2"}}});
    project.widgets.apply("alice v1", "relic", relic).ok();
    project
}

#[test]
fn a_swap_a_skipped_release_and_a_rollback_keep_every_value_and_owner() {
    let project = Project::at(three_versions(), &["v1"]);
    let widgets = &project.widgets;
    widgets.make_many("v1", 12);
    let before = (
        widgets.essence(),
        widgets.owners("v1", "w0000"),
        project.crd_owners(),
    );

    for versions in [&["v3"][..], &["v2"], &["v3", "v1"], &["v2", "v3"]] {
        let report = project.upgrade_to(versions, "").done();

        assert_eq!(steps(&report), ["Store", "Migrate", "Install"]);
        project.assert_at(versions);
        let storage = versions[versions.len() - 1];
        let owners = widgets.owners(storage, "w0000");
        assert_eq!((widgets.essence(), owners, project.crd_owners()), before);
    }
    project.helm_applies(&project.release(&["v2", "v3"])).ok();
}

#[test]
fn a_kind_without_objects_is_swapped_and_a_second_run_writes_nothing() {
    let project = Project::at(Definition::alike(), &["v1"]);

    project.upgrade_to(&["v2"], "").done();

    project.assert_at(&["v2"]);
    let crd = project.widgets.crd();
    assert_eq!(steps(&project.upgrade_to(&["v2"], "").done()), NONE);
    assert_eq!(project.widgets.crd(), crd);
}

#[test]
fn a_value_that_would_be_lost_stops_it_before_any_change() {
    let project = with_legacy_in_v1();
    let before = (project.widgets.crd(), project.widgets.snapshot());

    let outcome = project.upgrade_to(&["v2"], "");

    assert!(!outcome.stdout.contains("hunter2"));
    let blocker = outcome.blocked_by("WouldLoseData");
    assert_eq!(
        (strings(&blocker["objects"]), strings(&blocker["paths"])),
        (vec!["default/relic"], vec!["spec.legacy"])
    );
    assert_eq!((project.widgets.crd(), project.widgets.snapshot()), before);

    project
        .upgrade_to(&["v2"], "--allow-loss 'spec.legacy.**' --backup saved")
        .done();
    project.assert_at(&["v2"]);
    assert_mentions(
        project.restow.script("cat saved/*/*/relic/*").ok(),
        &["hunter2"],
    );
}

#[test]
fn a_rollback_saves_a_value_that_todays_storage_version_lacks_and_a_step_forward_does_not() {
    let definition = Definition::between(json!({"legacy": text()}), json!({}))
        .version("v3", Definition::usual_spec());
    let project = Project::at(definition, &["v1"]);
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"legacy": "x"}}))
        .ok();
    project.helm_applies(&project.release(&["v1", "v2"])).ok();

    project.upgrade_to(&["v3"], "").blocked_by("WouldLoseData");
    project.upgrade_to(&["v1"], "").done();

    project.assert_at(&["v1"]);
    assert_eq!(project.widgets.stored("a")["spec"]["legacy"], "x");
}

#[test]
fn a_dry_run_shows_the_steps_and_changes_nothing() {
    let project = Project::at(Definition::alike(), &["v1"]);
    project.widgets.make_usual("v1", "a");
    let before = (project.widgets.crd(), project.widgets.snapshot());

    let text = project.upgrade_to(&["v2"], "--dry-run -o text").ok();

    assert!(
        text.rsplit("\n\n")
            .next()
            .unwrap()
            .starts_with("Nothing blocks."),
        "{text}"
    );
    assert_mentions(
        text,
        &[
            "To do: Make v2 the storage version",
            "To do: Retire v1",
            "To do: Install",
        ],
    );
    assert_eq!((project.widgets.crd(), project.widgets.snapshot()), before);
}

#[test]
fn what_the_server_would_refuse_stops_it_before_any_change() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let widgets = &project.widgets;
    widgets.make_usual("v1", "a");
    let (before, spec) = (
        widgets.crd(),
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec",
    );
    let edited = |pointer: &str, key: &str, value: Value| {
        let mut release = project.release(&["v2"]);
        release.pointer_mut(pointer).unwrap()[key] = value;
        release
    };
    let color = format!("{spec}/properties/color");

    for (release, reason) in [
        (edited("/spec", "scope", json!("Cluster")), "ReleaseRefused"),
        (edited(&color, "default", json!(5)), "ReleaseRefused"),
        (edited(&color, "enum", json!(["blue"])), "Invalid"),
        (edited(&color, "type", json!("integer")), "WouldLoseOwners"),
        (
            edited(spec, "required", json!(["replicas"])),
            "MissingRequired",
        ),
    ] {
        project.upgrade(&release, "").blocked_by(reason);
    }
    widgets.tamper("a", |object| {
        object["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z")
    });
    let remedy = project.upgrade_to(&["v2"], "").blocked_by("Terminating")["remedy"].take();

    assert_eq!(widgets.crd(), before);
    project.restow.script(commands_in(&remedy)[0]).ok();
    project.upgrade_to(&["v2"], "").done();
}

#[test]
fn one_blocked_crd_keeps_all_as_they_are_and_several_settle_together() {
    let (fine, lossy) = (
        Project::at(Definition::alike(), &["v1"]),
        with_legacy_in_v1(),
    );
    fine.widgets.make_usual("v1", "a");
    let release = json!([fine.release(&["v2"]), lossy.release(&["v2"])]);
    let before = fine.widgets.crd();

    let _ = fine.upgrade(&release, "").exits(1);
    assert_eq!(fine.widgets.crd(), before);

    fine.upgrade(&release, "--allow-loss spec.legacy --settle 2s")
        .done();

    let requests = fine.restow.requests();
    let first_rewrite = requests.iter().position(Request::is_rewrite).unwrap();
    for project in [&fine, &lossy] {
        project.assert_at(&["v2"]);
        let mut edits = requests[..first_rewrite]
            .iter()
            .filter(|request| is_crd_edit(request));
        let moved = edits
            .find(|edit| edit.uri.contains(&project.widgets.name))
            .unwrap();
        assert!(
            requests[first_rewrite]
                .time
                .duration_since(moved.time)
                .as_secs_f64()
                > 1.9
        );
    }
}

#[test]
fn a_version_that_the_release_still_serves_keeps_its_entries_where_its_clients_could_break() {
    let project = Project::at(
        Definition::between(json!({"legacy": text()}), json!({})),
        &["v1"],
    );
    project.widgets.make_usual("v1", "a");
    let entries = project.widgets.entries("a");

    let notice = project
        .upgrade_to(&["v1", "v2"], "")
        .exits(0)
        .cause("StillServed");

    assert_eq!(
        (
            project.widgets.stored_in("v2"),
            project.widgets.stored_versions()
        ),
        (vec!["a".into()], vec!["v2".into()])
    );
    assert_eq!(project.widgets.entries("a"), entries);
    project
        .restow
        .script(commands_in(&notice["remedy"])[0])
        .ok();
    project.assert_at(&["v1", "v2"]);
}

#[test]
fn a_client_that_still_writes_the_old_version_keeps_it_in_the_crd() {
    for nth in [1, 3] {
        let project = Project::at(Definition::alike(), &["v1"]);
        project.widgets.make_many("v1", 2);
        let widgets = project.widgets.clone();
        let come_back = move || {
            drop(
                widgets
                    .update("bob v1", "w0000", json!({"spec": {"size": 9}}))
                    .ok(),
            )
        };
        // In the middle of the sweep, or after it and just before v1 stops being served.
        let proxy = match nth {
            1 => Proxy::before(
                &project.widgets.plane.api,
                2,
                Request::is_rewrite,
                come_back,
            ),
            _ => Proxy::before(&project.widgets.plane.api, nth, is_crd_edit, come_back),
        };
        project.restow.connect_to(&proxy.url);

        let outcome = project.upgrade_to(&["v2"], "--concurrency 1");

        if nth == 1 {
            assert_eq!(strings(&outcome.report()["servedVersions"]), ["v1", "v2"]);
            assert_eq!(
                strings(&outcome.blocked_by("StillWritten")["managers"]),
                ["bob"]
            );
            assert!(project.widgets.list("v1").is_ok());
            project.upgrade_to(&["v2"], "").done();
        } else {
            outcome.done();
        }
        project.assert_at(&["v2"]);
        assert_eq!(project.widgets.stored("w0000")["spec"]["size"], 9);
        let requests = project.restow.requests();
        let removal = requests.iter().rposition(is_crd_edit).unwrap();
        assert!(!requests[removal..].iter().any(Request::is_rewrite));
    }
}

#[test]
fn a_crd_that_is_new_in_the_release_is_created_and_other_manifests_are_not() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let plane = &project.widgets.plane;
    let mut new = release_of(&Definition::alike().manifest(plane), &["v1"]);
    let path = Api::path_of(&new);
    let object = project.widgets.manifest("v1", "never", json!({}));

    let _ = project
        .upgrade(&json!([project.release(&["v2"]), new, object]), "")
        .exits(1);
    assert_eq!(plane.api.get(&path).code, 404);
    let object = project.widgets.manifest("v2", "never", json!({}));
    project
        .upgrade(&json!([project.release(&["v2"]), new, object]), "")
        .done();

    assert_eq!(project.widgets.snapshot().len(), 0);
    assert!(!plane.api.get(&path).ok().to_string().contains("restow"));
    new["spec"]["versions"][0]["deprecated"] = json!(true);
    plane
        .api
        .apply(&format!("{path}?fieldManager=helm"), &new)
        .ok();
    plane.api.delete(&path).ok();
}

#[test]
fn references_stop_it_until_it_may_repair_them() {
    let plane = ControlPlane::exclusive();
    let project = Project::of(&plane, Definition::alike().manifest(&plane), &["v1"]);
    let owner = project.widgets.apply("alice v1", "a", json!({})).ok();
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": "Widget",
        "name": "a",
        "uid": owner["metadata"]["uid"],
    });
    let metadata =
        json!({"name": "upgraded", "namespace": "default", "ownerReferences": [reference]});
    let child = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    plane.api.put(&child).ok();
    project.restow.write("next.json", project.release(&["v2"]));

    project
        .restow
        .run(&upgrading("").replace("--shallow", ""))
        .blocked_by("StillReferenced");
    assert_eq!(project.widgets.stored_versions(), ["v1"]);
    let steps = project
        .restow
        .run(&searching("-f next.json"))
        .exits(1)
        .report()["steps"]
        .take();
    carry_out(&project.restow, steps[1]["command"].as_str().unwrap()).ok();

    project.assert_at(&["v2"]);
    let path = Api::path_of(&child);
    let child = plane.api.get(&path).ok();
    plane.api.delete(&path).ok();
    assert_eq!(
        child["metadata"]["ownerReferences"][0]["apiVersion"],
        project.widgets.api_version("v2")
    );
}

#[test]
fn the_printed_rights_are_enough_and_the_operators_are_not() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let (widgets, plane) = (&project.widgets, &project.widgets.plane);
    widgets.make_usual("v1", "a");
    let upgrade_with = |flags: &str| {
        let restow = restow_as(plane, plane.guest());
        let role: Value =
            serde_saphyr::from_str(&restow.run(&format!("rbac {} {flags}", widgets.group)).ok())
                .unwrap();
        plane.grant(&restow.user, role["rules"].as_array().unwrap());
        restow.write("next.json", project.release(&["v2"]));
        restow.run(&upgrading("--settle 1s").replace("--shallow", ""))
    };

    let _ = upgrade_with("").exits(2);
    assert_eq!(widgets.stored_versions(), ["v1"]);
    upgrade_with("--upgrade").done();

    project.assert_at(&["v2"]);
}
