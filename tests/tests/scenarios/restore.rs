//! `restow restore`.

use crate::prelude::*;

pub struct Migrated {
    pub widgets: Arc<Kind>,
    pub restow: Restow,
    /// As etcd held them before the migration.
    originals: Vec<(&'static str, Value)>,
}

/// `a`, `b` and `team/c` have lost a note in spec and in status. `plain` had none.
fn migrated_with_loss() -> Migrated {
    let widgets = Definition::empty()
        .version_with_status(
            "v1",
            json!({"color": text(), "note": text()}),
            json!({"phase": text(), "note": text()}),
        )
        .version(
            "v2",
            json!({"color": text(), "tier": {"type": "string", "default": "low"}}),
        )
        .install();
    widgets.plane.create_namespace("team");
    for name in ["a", "b", "team/c"] {
        widgets
            .apply(
                "alice v1",
                name,
                json!({"spec": {"color": "red", "note": "hunter2"}}),
            )
            .ok();
        widgets
            .update(
                "controller v1 status",
                name,
                json!({"status": {"phase": "Up", "note": "y"}}),
            )
            .ok();
    }
    widgets
        .apply("alice v1", "plain", json!({"spec": {"color": "red"}}))
        .ok();
    let originals = ["a", "b", "team/c", "plain"]
        .map(|name| (name, widgets.stored(name)))
        .into();
    widgets.store_as("v2");
    let restow = restow(&widgets);
    restow
        .run(&migration(
            &widgets,
            "--retire v1 --allow-loss spec.note --allow-loss status.note --backup saved",
        ))
        .done();
    Migrated {
        widgets: Arc::new(widgets),
        restow,
        originals,
    }
}

pub fn ready_to_restore() -> Migrated {
    let migrated = migrated_with_loss();
    migrated.widgets.store_as("v1");
    migrated
}

impl Migrated {
    #[track_caller]
    pub fn restore(&self, flags: &str) -> Outcome {
        self.restow.run(&format!(
            "restore saved --qps 0 --patience 3s -o json {flags}"
        ))
    }

    /// The objects whose spec, status and entries etcd holds as they were.
    pub fn as_before(&self) -> Vec<&str> {
        let stored = self.widgets.snapshot();
        let is_as_before = |(name, original): &&(&str, Value)| {
            let now: Value = stored
                .get(*name)
                .map_or(Value::Null, |json| serde_json::from_str(json).unwrap());
            ["/spec", "/status", "/metadata/managedFields"]
                .iter()
                .all(|part| now.pointer(part) == original.pointer(part))
        };
        self.originals
            .iter()
            .filter(is_as_before)
            .map(|(name, _)| *name)
            .collect()
    }
}

const ALL: [&str; 4] = ["a", "b", "team/c", "plain"];

#[test]
fn it_writes_nothing_while_storage_cannot_hold_the_values_and_then_puts_all_back() {
    let migrated = migrated_with_loss();
    let before = migrated.widgets.snapshot();

    let outcome = migrated.restore("");
    assert!(!outcome.stdout.contains("hunter2"));
    assert_eq!(
        strings(&outcome.blocked_by("WouldLoseData")["paths"]),
        ["spec.note", "status.note"]
    );
    assert_eq!(migrated.widgets.snapshot(), before);

    migrated.widgets.store_as("v1");
    assert_eq!(
        strings(&migrated.restore("--dry-run").done()["restored"]).len(),
        4
    );
    assert_eq!(migrated.widgets.snapshot(), before);
    migrated.restore("").done();

    assert_eq!(migrated.as_before(), ALL);
    assert_eq!(migrated.restore("").done()["unchanged"], 4);
}

#[test]
fn it_restores_what_is_named_and_refuses_a_name_that_it_has_no_backup_of() {
    let migrated = ready_to_restore();

    for flags in ["gadgets", "'*' '!widgets'", "-n nowhere", "--object team/a"] {
        assert_mentions(
            migrated.restore(flags).could_not_run(),
            &["holds no backup"],
        );
    }
    migrated.restore("widgets -n team").done();
    migrated
        .restore("'*.example.com' --object default/a")
        .done();

    assert_eq!(migrated.as_before(), ["a", "team/c"]);
}

#[test]
fn what_others_have_changed_or_deleted_since_is_left_unless_it_is_asked_for() {
    let migrated = migrated_with_loss();
    let widgets = &migrated.widgets;
    widgets
        .update("bob v2", "a", json!({"spec": {"color": "blue"}}))
        .ok();
    widgets
        .update("bob v2", "plain", json!({"spec": {"color": null}}))
        .ok();
    widgets.delete("v2", "b").ok();
    widgets.store_as("v1");

    let outcome = migrated.restore("").exits(1);

    assert_eq!(
        strings(&outcome.cause("ChangedSinceBackup")["objects"]),
        ["default/a", "default/plain"]
    );
    assert_eq!(
        strings(&outcome.cause("DeletedSinceBackup")["objects"]),
        ["default/b"]
    );
    assert_eq!(
        (migrated.as_before(), &widgets.stored("a")["spec"]["color"]),
        (vec!["team/c"], &json!("blue"))
    );
    migrated.restore("--overwrite --recreate").done();
    assert_eq!(migrated.as_before(), ALL);
}

#[test]
fn a_damaged_file_is_named_and_the_others_go_on() {
    let migrated = ready_to_restore();
    let damage = r#"cd saved/*/default
        for f in a/*; do head -c 200 "$f" > cut && mv cut "$f"; done
        cp b/* plain/
        for f in b/*; do (printf '\357\273\277'; cat "$f"; printf '\r\n') > edited && mv edited "$f"; done
        touch b/.tmpAb12 b/notes.txt"#;
    migrated.restow.script(damage).ok();

    let report = migrated.restore("").exits(1).report();

    assert_eq!(reasons(&report["blockers"]), ["BackupDamaged"; 2]);
    assert_mentions(&report["blockers"], &["/default/a/", "/default/plain/"]);
    assert_eq!(migrated.as_before(), ["b", "team/c"]);
    migrated
        .restow
        .script("mv saved/*/default/a saved/*/default/plain .")
        .ok();
    migrated.restore("").done();
}

#[test]
fn a_later_backup_in_the_same_directory_does_not_hide_the_first() {
    let migrated = ready_to_restore();
    migrated
        .restow
        .run(&migration(&migrated.widgets, "--retire v2 --backup saved"))
        .done();

    migrated.restore("").done();

    assert_eq!(migrated.as_before(), ALL);
}

#[test]
fn a_write_by_someone_else_in_the_middle_of_a_restore_is_kept_with_its_owner() {
    for nth in 1..=3 {
        let migrated = ready_to_restore();
        let widgets = migrated.widgets.clone();
        let proxy = Proxy::before(
            &migrated.widgets.plane.api,
            nth,
            Request::is_rewrite,
            move || {
                widgets
                    .update("bob v1", "a", json!({"spec": {"color": "blue"}}))
                    .ok();
            },
        );
        migrated.restow.connect_to(&proxy.url);

        let _ = migrated.restore("--object a").exits(i32::from(nth < 3));

        assert_eq!(migrated.widgets.stored("a")["spec"]["color"], "blue");
        assert!(!migrated.widgets.entries("a").concat().contains("restow"));
        if nth > 1 {
            let owners = migrated.widgets.owners("v1", "a");
            assert_eq!(
                ["/spec/color", "/spec/note"].map(|path| owners_of(&owners, path)),
                [["bob"], ["alice"]]
            );
        }
    }
}

#[test]
fn a_restore_that_was_cut_off_is_finished_by_the_next() {
    for admitted in [1, 2] {
        let migrated = ready_to_restore();
        let turnstile = Turnstile::to(&migrated.widgets.plane.api, admitted);
        migrated.restow.connect_to(&turnstile.proxy.url);
        let mut running = migrated.restow.spawn("restore saved --object a");
        until(|| turnstile.is_holding());
        running.process.kill();
        turnstile.doom_next(&[Fate::Drop]);
        turnstile.open();

        migrated.restore("").done();

        assert_eq!(migrated.as_before(), ALL);
    }
}

#[test]
fn it_puts_back_what_a_repair_saved() {
    let plane = ControlPlane::exclusive();
    let widgets = migrated_widgets(&plane);
    let reference = json!({
        "apiVersion": widgets.api_version("v1"),
        "kind": "Widget",
        "name": "w0000",
        "uid": widgets.stored("w0000")["metadata"]["uid"],
    });
    let metadata =
        json!({"name": "restored", "namespace": "default", "ownerReferences": [reference]});
    let child = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let manifest = format!(
        "apiVersion: {}\nkind: Widget\nmetadata: {{name: w0000}}\n",
        widgets.api_version("v1")
    );
    let record = helm::record("restored", 1, "deployed", &json!({"manifest": manifest}));
    let read = || {
        [&child, &record].map(|object| {
            let mut now = plane.api.get(&Api::path_of(object)).ok();
            now["metadata"]["resourceVersion"].take();
            now
        })
    };
    plane.api.put(&child).ok();
    plane
        .api
        .post("/api/v1/namespaces/default/secrets", &record)
        .ok();
    let (restow, before) = (restow(&widgets), read());
    restow
        .run(&repairing(&widgets, "--retire v1 --backup saved"))
        .done();
    assert!(read().iter().zip(&before).all(|(now, then)| now != then));

    restow.run("restore saved").ok();

    assert_eq!(read(), before);
    for object in [&child, &record] {
        plane.api.delete(&Api::path_of(object)).ok();
    }
}

#[test]
fn a_value_that_a_webhook_dropped_comes_back_after_a_rollback_with_the_old_owners() {
    let (project, _webhook) = crate::upgrade::renamed_project(&Arc::new(AtomicBool::new(true)));
    project
        .widgets
        .update("carol v1", "a", json!({"spec": {"legacy": "x"}}))
        .ok();
    let before = project.widgets.stored("a");
    project
        .upgrade_to(&["v2"], "--allow-loss spec.legacy --backup saved")
        .done();

    project
        .restow
        .run("restore saved -o json")
        .blocked_by("NotServed");
    project.upgrade_to(&["v1"], "").done();
    project.restow.run("restore saved").ok();

    let after = project.widgets.stored("a");
    for part in ["/spec", "/metadata/managedFields"] {
        assert_eq!(after.pointer(part), before.pointer(part));
    }
}

#[test]
fn a_change_of_an_object_that_has_no_entries_is_seen_too() {
    for change in [
        json!({"spec": {"color": "blue"}}),
        json!({"metadata": {"labels": {"a": "b"}}}),
    ] {
        let widgets = due_widgets(1);
        widgets.tamper("w0000", |object| {
            object["metadata"]["managedFields"] = json!([])
        });
        let restow = restow(&widgets);
        restow.run(&migration(&widgets, "--backup saved")).done();
        widgets.update("bob v2", "w0000", change).ok();
        let before = widgets.snapshot();

        restow
            .run("restore saved -o json")
            .blocked_by("ChangedSinceBackup");

        assert_eq!(widgets.snapshot(), before);
    }
}
