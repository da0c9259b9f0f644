//! A restore tells someone else's change from restow's own.

use std::fs;

use restow_tests::reshape::rename_in_spec;

use crate::{prelude::*, upgrade::Project};

/// v2 lacks `note`, and fills in `tier`. Behind the webhook it has another name for `color`.
fn definition(has_webhook: bool) -> (Definition, Option<Webhook>) {
    let default = |value: &str| json!({"type": "string", "default": value});
    let both = |mode: Value| {
        let port = json!({"name": text(), "port": integer(), "mode": mode});
        json!({
            "size": integer(),
            "mode": mode,
            "ports": keyed("name", port.clone()),
            "rules": list(object(port)),
            "tags": set(text()),
            "limits": map(text()),
            "config": anything(),
        })
    };
    let old = json!({"color": text(), "note": text()});
    let color = if has_webhook { "colour" } else { "color" };
    let new = json!({color: text(), "tier": default("low")});
    let definition = Definition::empty()
        .version_with_status(
            "v1",
            with(both(text()), old.clone()),
            with(both(text()), old),
        )
        .version_with_status(
            "v2",
            with(both(default("auto")), new),
            with(both(text()), json!({"color": text()})),
        );
    if !has_webhook {
        return (definition, None);
    }
    let webhook = Webhook::conversion(|object, to| {
        rename_in_spec(object, to, "color", "colour");
        Ok(())
    });
    (definition.converted_by(&webhook), Some(webhook))
}

fn values() -> Value {
    let ports = json!([{"name": "a", "port": 1, "mode": "on"}, {"name": "b", "port": 2}]);
    json!({
        "color": "red",
        "size": 3,
        "ports": ports,
        "rules": ports,
        "tags": ["a", "b"],
        "limits": {"cpu": "1", "memory": "2"},
        "config": {"a": 1, "nested": {"b": 2, "c": 3}},
    })
}

fn make(widgets: &Kind, name: &str, has_note: bool) {
    let mut values = values();
    if has_note {
        values["note"] = json!("hunter2");
    }
    let metadata = json!({
        "labels": {"team": "a"},
        "annotations": {"a": "1", "b": "2"},
        "finalizers": ["example.com/a", "example.com/b"],
    });
    let spec = json!({"metadata": metadata, "spec": values});
    widgets.apply("alice v1", name, spec).ok();
    values["color"] = json!("green");
    let status = json!({"status": values});
    widgets.apply("controller v1 status", name, status).ok();
}

/// In v1 alone.
fn project(has_webhook: bool) -> (Project, Option<Webhook>) {
    let (definition, webhook) = definition(has_webhook);
    (Project::at(definition, &["v1"]), webhook)
}

/// To a release that knows of no other version, and so has no webhook.
fn roll_back(project: &Project) {
    let mut release = project.release(&["v1"]);
    release["spec"]["conversion"] = json!({"strategy": "None"});
    project.upgrade(&release, "").done();
}

fn restore(project: &Project) -> Outcome {
    project.restow.run("restore saved --qps 0 -o json")
}

fn essentials(widgets: &Kind, name: &str) -> Value {
    let object = widgets.stored(name);
    json!([
        object["spec"],
        object["status"],
        object["metadata"]["managedFields"]
    ])
}

const LOSS: &str = "--allow-loss spec.note --allow-loss status.note";

/// One object for each removal, named by what it loses.
fn removals() -> Vec<(String, String)> {
    let parts = [
        "size",
        "ports/1",
        "ports/0/port",
        "rules/1",
        "tags/0",
        "limits/cpu",
        "limits",
        "config/a",
        "config/nested/b",
    ];
    let of_values = ["spec", "status"]
        .into_iter()
        .flat_map(|side| parts.map(|part| format!("/{side}/{part}")));
    let of_metadata = ["labels/team", "annotations/a", "finalizers/0"];
    let pointers = of_values.chain(of_metadata.map(|part| format!("/metadata/{part}")));
    let named = pointers.map(|pointer| (pointer[1..].replace('/', "-"), pointer));
    named.collect()
}

fn remove(widgets: &Kind, name: &str, pointer: &str) {
    let side = if pointer.starts_with("/status") {
        "/status"
    } else {
        ""
    };
    let path = format!("{}{side}?fieldManager=bob", widgets.path("v2", name));
    let patch = json!([{"op": "remove", "path": pointer}]);
    let api = &widgets.plane.api;
    api.send("PATCH", &path, "application/json-patch+json", &patch)
        .ok();
}

#[test]
fn no_removal_by_someone_else_is_undone_and_no_default_is_taken_for_a_change() {
    for (has_webhook, loses) in [(false, false), (false, true), (true, false), (true, true)] {
        let (project, _webhook) = project(has_webhook);
        let (widgets, removals) = (&project.widgets, removals());
        make(widgets, "untouched", loses);
        for (name, _) in &removals {
            make(widgets, name, loses);
        }
        let original = essentials(widgets, "untouched");
        let flags = format!("--backup saved {}", if loses { LOSS } else { "" });
        project.upgrade_to(&["v2"], &flags).done();
        for (name, pointer) in &removals {
            remove(widgets, name, pointer);
        }
        roll_back(&project);
        let mut before = widgets.snapshot();

        let outcome = restore(&project).exits(1);

        let case = format!("webhook: {has_webhook}, loss: {loses}");
        let changed = outcome.cause("ChangedSinceBackup")["objects"].take();
        let changed = strings(&changed).into_iter().map(|name| &name[8..]);
        let expected = removals.iter().map(|(name, _)| name.as_str());
        assert_same(Vec::from_iter(changed), Vec::from_iter(expected), &case);
        assert_eq!(essentials(widgets, "untouched"), original, "{case}");
        before.insert("untouched".into(), widgets.snapshot()["untouched"].clone());
        assert_eq!(widgets.snapshot(), before, "{case}");
    }
}

#[test]
fn no_removal_is_undone_while_both_versions_are_served_with_or_without_a_note_of_the_loss() {
    for (has_webhook, has_note) in [(false, true), (true, true), (false, false)] {
        let (definition, _webhook) = definition(has_webhook);
        let (widgets, removals) = (definition.install(), removals());
        make(&widgets, "untouched", true);
        for (name, _) in &removals {
            make(&widgets, name, true);
        }
        let (restow, original) = (restow(&widgets), essentials(&widgets, "untouched"));
        widgets.store_as("v2");
        let flags = format!("--retire v1 --backup saved {LOSS}");
        restow.run(&migration(&widgets, &flags)).done();
        for (name, pointer) in &removals {
            remove(&widgets, name, pointer);
        }
        widgets.store_as("v1");
        if !has_note {
            restow.script("rm -rf saved/*/_allow-loss").ok();
        }

        let outcome = restow.run("restore saved --qps 0 -o json").exits(1);

        let case = format!("webhook: {has_webhook}, note: {has_note}");
        assert_eq!(
            outcome.report()["restored"],
            json!(["default/untouched"]),
            "{case}"
        );
        assert_eq!(outcome.cause("ChangedSinceBackup")["count"], removals.len());
        assert_eq!(essentials(&widgets, "untouched"), original, "{case}");
    }
}

#[test]
fn a_second_write_within_the_second_of_the_first_is_a_change() {
    let widgets = definition(false).0.install();
    let changes = [
        ("added", "/mode", json!("auto")),
        ("altered", "/size", json!(4)),
        ("key", "/config/new", json!(1)),
        ("member", "/tags", json!(["a", "b", "c"])),
        ("emptied", "/tags", json!([])),
        ("longer", "/rules/2", json!({"name": "c"})),
        ("shorter", "/rules", json!([])),
    ];
    for (name, ..) in &changes {
        make(&widgets, name, false);
    }
    let (restow, then) = (restow(&widgets), widgets.snapshot());
    widgets.store_as("v2");
    let flags = "--retire v1 --backup saved";
    restow.run(&migration(&widgets, flags)).done();
    for (name, pointer, value) in changes {
        let mut object: Value = serde_json::from_str(&then[name]).unwrap();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match object["spec"].pointer_mut(parent).unwrap() {
            Value::Array(items) => items.push(value),
            fields => fields[key] = value,
        }
        let kept = ["labels", "annotations", "finalizers"];
        let metadata = Value::from_iter(kept.map(|key| (key, object["metadata"][key].take())));
        let content = json!({"metadata": metadata, "spec": object["spec"]});
        widgets.apply("alice v2", name, content).ok();
        widgets.tamper(name, |now| {
            let time = &object["metadata"]["managedFields"][0]["time"];
            let entries = now["metadata"]["managedFields"].as_array_mut().unwrap();
            let of_alice = entries.iter_mut().filter(|it| it["manager"] == "alice");
            of_alice.for_each(|entry| entry["time"] = time.clone());
        });
    }
    widgets.store_as("v1");
    let before = widgets.snapshot();

    let blocker = (restow.run("restore saved -o json")).blocked_by("ChangedSinceBackup");

    assert_eq!(blocker["count"], then.len(), "{blocker}");
    assert_eq!(widgets.snapshot(), before);
}

#[test]
fn a_backup_that_does_not_say_which_loss_was_allowed_is_restored_after_a_rollback() {
    let definition = Definition::empty()
        .version_with_status(
            "v1",
            json!({"a": text(), "note": text()}),
            json!({"note": text()}),
        )
        .version("v2", json!({"a": text()}));
    let project = Project::at(definition, &["v1"]);
    let widgets = &project.widgets;
    let spec = json!({"spec": {"a": "1", "note": "x"}});
    widgets.apply("alice v1", "a", spec).ok();
    let status = json!({"status": {"note": "y"}});
    widgets.update("controller v1 status", "a", status).ok();
    let original = essentials(widgets, "a");
    let flags = format!("--backup saved {LOSS}");
    project.upgrade_to(&["v2"], &flags).done();
    roll_back(&project);
    project.restow.script("rm -rf saved/*/_allow-loss").ok();

    restore(&project).done();

    assert_eq!(essentials(widgets, "a"), original);
}

#[test]
fn a_note_that_cannot_be_read_holds_the_objects_that_lost_a_value() {
    let (project, _) = project(false);
    make(&project.widgets, "a", true);
    let flags = format!("--backup saved {LOSS}");
    project.upgrade_to(&["v2"], &flags).done();
    roll_back(&project);
    let notes = format!("saved/{}/_allow-loss", project.widgets.name);
    for note in fs::read_dir(project.restow.folder.join(notes)).unwrap() {
        fs::write(note.unwrap().path(), "").unwrap();
    }

    restore(&project).blocked_by("ChangedSinceBackup");
}

#[test]
fn a_second_restore_finds_nothing_to_do_after_an_upgrade_that_was_run_twice() {
    for (has_webhook, keeps_v2) in [(false, false), (true, false), (false, true), (true, true)] {
        let (project, _webhook) = project(has_webhook);
        let widgets = &project.widgets;
        make(widgets, "a", true);
        let original = essentials(widgets, "a");
        let flags = format!("--backup saved {LOSS}");
        let proxy = Proxy::answering(&widgets.plane.api, |request, _| {
            let (code, body) = (403, json!({"kind": "Status"}));
            request.is_rewrite().then_some(Reply { code, body })
        });
        project.restow.connect_to(&proxy.url);
        let _ = project.upgrade_to(&["v2"], &flags).exits(1);
        project.restow.connect_to(&widgets.plane.api.url);
        project.upgrade_to(&["v2"], &flags).done();
        project.restow.script("ls saved/*/default/a/*.v2.json").ok();
        match keeps_v2 {
            true => drop(project.upgrade_to(&["v2", "v1"], "--retire v2").done()),
            false => roll_back(&project),
        }

        let case = format!("webhook: {has_webhook}, v2: {keeps_v2}");
        assert_eq!(
            restore(&project).done()["restored"],
            json!(["default/a"]),
            "{case}"
        );
        assert_eq!(restore(&project).done()["unchanged"], 1, "{case}");
        assert_eq!(essentials(widgets, "a"), original, "{case}");
    }
}

#[test]
fn an_owner_in_another_version_keeps_its_field_through_a_write_in_the_middle_of_a_restore() {
    let (definition, _webhook) = definition(true);
    let widgets = Arc::new(definition.install());
    (widgets.apply("alice v1", "a", json!({"spec": {"size": 1}}))).ok();
    (widgets.apply("carol v2", "a", json!({"spec": {"colour": "red"}}))).ok();
    let restow = restow(&widgets);
    (restow.run(&migration(&widgets, "--force --backup saved"))).done();
    (widgets.update("bob v1", "a", json!({"spec": {"color": "blue"}}))).ok();
    let other = widgets.clone();
    let proxy = Proxy::before(&widgets.plane.api, 2, Request::is_rewrite, move || {
        (other.update("bob v1", "a", json!({"spec": {"size": 2}}))).ok();
    });

    restow.via(&proxy).run("restore saved --overwrite").ok();

    let (spec, owners) = (&widgets.stored("a")["spec"], widgets.owners("v1", "a"));
    assert_eq!((&spec["color"], &spec["size"]), (&json!("red"), &json!(2)));
    assert_eq!(
        ["/spec/color", "/spec/size"].map(|path| owners_of(&owners, path)),
        [["carol"], ["bob"]]
    );
}
