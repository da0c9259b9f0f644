//! An upgrade with a Conversion: the values, their owners, and what blocks.

use super::{Project, steps};
use crate::prelude::*;

pub const RENAME: &str = "from: spec.colour, to: spec.look.color";
/// It changes a value in place, so the old version cannot be served meanwhile.
pub const IN_PLACE: &str = r#"from: spec.delay, to: spec.delay, value: "self * 1000""#;

/// v1 has `colour`, and v2 has `look.color`.
pub fn renaming(only_v1: Value, only_v2: Value) -> Definition {
    Definition::between(
        with(json!({"colour": text(), "delay": integer()}), only_v1),
        with(
            json!({"look": object(json!({"color": text()})), "delay": integer()}),
            only_v2,
        ),
    )
}

/// With the usual objects `a` and `b`, to which carol has applied a colour and a delay.
pub fn renamed() -> Project {
    let project = Project::at(renaming(json!({}), json!({})), &["v1"]);
    for name in ["a", "b"] {
        project.widgets.make_usual("v1", name);
        let spec = json!({"spec": {"colour": "hunter2", "delay": 2}});
        project.widgets.apply("carol v1", name, spec).ok();
    }
    project
}

impl Project {
    /// Writes `moves.yaml`, and gives the flags that name it beside the release.
    pub fn conversion(&self, versions: [&str; 2], moves: &[&str]) -> &'static str {
        let (name, [from, to]) = (&self.widgets.name, versions);
        let moves = String::from_iter(moves.iter().map(|each| format!("    - {{{each}}}\n")));
        let head = format!(
            "apiVersion: restow.dev/v1alpha1\nkind: Conversion\nmetadata: {{name: {name}}}"
        );
        let spec = format!("spec:\n  from: {from}\n  to: {to}\n  moves:\n{moves}");
        self.restow.write("moves.yaml", format!("{head}\n{spec}"));
        "-f next.json -f moves.yaml"
    }

    #[track_caller]
    pub fn upgrade_with(&self, moves: &[&str], flags: &str) -> Outcome {
        self.upgrade_to(
            &["v2"],
            &format!("{} {flags}", self.conversion(["v1", "v2"], moves)),
        )
    }

    /// Of a project that `renamed` has made.
    #[track_caller]
    pub fn assert_moved(&self, delay: i64) {
        self.assert_at(&["v2"]);
        for name in ["a", "b"] {
            let (stored, owners) = (self.widgets.stored(name), self.widgets.owners("v2", name));
            assert_eq!(
                (&stored["spec"]["look"]["color"], &stored["spec"]["delay"]),
                (&json!("hunter2"), &json!(delay))
            );
            assert!(
                !stored.to_string().contains("colour") && !stored.to_string().contains("restow"),
                "{stored}"
            );
            let paths = [
                "/spec/look/color",
                "/spec/delay",
                "/spec/ports/0/port",
                "/spec/size",
                "/status/phase",
            ];
            let expected = [
                ["carol"],
                ["carol"],
                ["alice"],
                ["bob"],
                ["controller status"],
            ];
            assert_eq!(paths.map(|path| owners_of(&owners, path)), expected);
        }
    }
}

#[test]
fn a_blocked_upgrade_offers_a_draft_and_the_draft_takes_values_and_owners_along() {
    let project = renamed();
    let (widgets, before) = (&project.widgets, project.definition());

    let blocked = project.upgrade_to(&["v2"], "").exits(1).report();

    let draft = blocked["draftConversion"].as_str().unwrap();
    assert_mentions(draft, &[RENAME]);
    assert_mentions(
        project.upgrade_to(&["v2"], "-o text").exits(1).stdout,
        &[draft],
    );
    project.restow.write("moves.yaml", draft);
    let files = "-f next.json -f moves.yaml";
    let due = project.restow.run(&checking(files)).exits(1).report();
    assert!(
        !reasons(&due["problems"]).contains(&"WouldLoseData"),
        "{due}"
    );
    project
        .upgrade_to(&["v2"], &format!("{files} --dry-run"))
        .done();
    assert_eq!(project.definition(), before);

    let report = project.upgrade_to(&["v2"], files).done();

    assert_eq!(steps(&report), ["Move", "Migrate", "Install"]);
    assert!(!report.to_string().contains("restow-move"), "{report}");
    project.assert_moved(2);
    assert_eq!(
        widgets.left_by("carol v2", "a", json!({}))["spec"].get("look"),
        None
    );
    assert_eq!(steps(&project.upgrade_to(&["v2"], files).done()), NONE);
    project.restow.run(&checking(files)).done();
}

#[test]
fn owners_follow_their_values_through_every_sort_of_move() {
    let acls =
        |name: &str, operation: Value| list(object(json!({"host": text(), name: operation})));
    let old = json!({
        "acls": acls("operation", text()),
        "env": map(text()),
        "hosts": keyed("name", json!({"name": text(), "port": integer()})),
        "tags": list(text()),
        "pause": boolean(),
        "legacy": text(),
        "image": text(),
    });
    let new = json!({
        "acls": acls("operations", list(text())),
        "env": keyed("name", json!({"name": text(), "value": text()})),
        "hosts": keyed("id", json!({"id": text(), "port": integer()})),
        "tags": set(text()),
        "state": text(),
        "image": object(json!({"name": text(), "tag": text()})),
    });
    let definition = Definition::empty()
        .version_with_status("v1", old, json!({"phase": text()}))
        .version_with_status("v2", new, json!({"stage": text()}));
    let project = Project::at(definition, &["v1"]);
    let widgets = &project.widgets;
    let of_alice = json!({"acls": [{"host": "h", "operation": "Read"}], "env": {"A": "1"}, "hosts": [{"name": "a", "port": 1}], "tags": ["x"], "legacy": "x"});
    let of_bob = json!({"env": {"B": "1"}, "hosts": [{"name": "b", "port": 2}], "pause": true});
    widgets
        .apply("alice v1", "a", json!({"spec": of_alice}))
        .ok();
    widgets.apply("bob v1", "a", json!({"spec": of_bob})).ok();
    widgets
        .update("carol v1", "a", json!({"spec": {"image": "app:1"}}))
        .ok();
    widgets
        .update(
            "controller v1 status",
            "a",
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();
    widgets
        .post("dave v1", "unowned", json!({"spec": {"image": "app:2"}}))
        .ok();
    widgets
        .update(
            "dave v1",
            "unowned",
            json!({"metadata": {"managedFields": [{}]}}),
        )
        .ok();
    let moves = [
        r#"from: "spec.acls[].operation", to: "spec.acls[].operations", value: "[self]""#,
        r#"from: spec.env, to: spec.env, value: "self.map(k, {'name': k, 'value': self[k]})""#,
        r#"from: "spec.hosts[].name", to: "spec.hosts[].id""#,
        r#"from: spec.pause, to: spec.state, value: "self ? 'paused' : null""#,
        r#"from: spec.image, to: spec.image.name, value: "self.split(':')[0]""#,
        r#"from: spec.image, to: spec.image.tag, value: "self.split(':')[1]""#,
        "from: spec.legacy, drop: true",
        "from: status.phase, to: status.stage",
    ];

    project.upgrade_with(&moves, "").done();

    project.assert_at(&["v2"]);
    let of_bob = json!({"env": [{"name": "B", "value": "1"}], "hosts": [{"id": "b", "port": 2}], "state": "paused", "image": {"name": "app", "tag": "1"}});
    let owners = widgets.owners("v2", "a");
    for (manager, paths) in [
        (
            "alice",
            &[
                "/spec/acls/0/operations/0",
                "/spec/env/0/value",
                "/spec/hosts/0/port",
            ][..],
        ),
        (
            "bob",
            &["/spec/env/1/value", "/spec/hosts/1/port", "/spec/state"],
        ),
        ("carol", &["/spec/image/name", "/spec/image/tag"]),
        ("controller status", &["/status/stage"]),
    ] {
        paths
            .iter()
            .for_each(|path| assert_eq!(owners_of(&owners, path), [manager], "{path}"));
    }
    assert_eq!(widgets.left_by("alice v2", "a", json!({}))["spec"], of_bob);
    assert_eq!(widgets.stored("unowned")["spec"]["image"]["tag"], "2");
    assert_eq!(widgets.entries("unowned"), NONE);
}

#[test]
fn every_check_runs_on_the_moved_object_before_anything_changes() {
    let short = with(text(), json!({"maxLength": 3}));
    let definition = renaming(
        json!({"legacy": text(), "tint": text()}),
        json!({"code": short}),
    );
    let project = Project::at(definition, &["v1"]);
    let spec = json!({"spec": {"colour": "hunter2", "tint": "blue", "legacy": "hunter2"}});
    project.widgets.apply("alice v1", "a", spec).ok();
    let (before, stored) = (project.definition(), project.widgets.stored("a"));
    let both = [RENAME, "from: spec.tint, drop: true"];

    for (last, reason, words) in [
        (
            "from: spec.size, to: spec.replicas",
            "WouldLoseData",
            "spec.legacy",
        ),
        (
            "from: spec.legacy, to: spec.look.color, value: self + 'x'",
            "MoveFailed",
            "holds another value",
        ),
        (
            "from: spec.legacy, to: spec.size, value: int(self)",
            "MoveFailed",
            "moves.yaml:10",
        ),
        (
            "from: spec.legacy, to: spec.size",
            "WouldLoseOwners",
            "spec.size",
        ),
        ("from: spec.legacy, to: spec.code", "Invalid", "spec.code"),
    ] {
        let outcome = project.upgrade_with(&[both[0], both[1], last], "");

        assert!(!outcome.stdout.contains("hunter2"), "{outcome:?}");
        assert_mentions(outcome.blocked_by(reason), &[words, "default/a"]);
    }
    let error = project
        .upgrade_with(&["from: spec.colourr, to: spec.code"], "")
        .could_not_run();
    assert_mentions(error, &["moves.yaml:8", "nearest path is spec.colour"]);
    assert_eq!(
        (project.definition(), project.widgets.stored("a")),
        (before, stored)
    );

    let accepted = project
        .upgrade_with(&both, "--allow-loss spec.legacy")
        .exits(0);

    assert_mentions(accepted.cause("LossAccepted"), &["spec.legacy"]);
    assert_eq!(
        project.widgets.stored("a")["spec"],
        json!({"look": {"color": "hunter2"}})
    );
}

#[test]
fn values_move_within_one_version_and_only_once() {
    let definition = Definition::empty()
        .version("v1", json!({"colour": text(), "tag": text()}))
        .version("v2", json!({"color": text(), "tag": list(text())}));
    let project = Project::at(definition, &["v1"]);
    let (widgets, mut release) = (&project.widgets, project.release(&["v2"]));
    release["spec"]["versions"][0]["name"] = json!("v1");
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"colour": "red", "tag": "x"}}),
        )
        .ok();
    let moves = [
        "from: spec.colour, to: spec.color",
        r#"from: spec.tag, to: spec.tag, value: "[self]""#,
    ];
    let files = project.conversion(["v1", "v1"], &moves);

    project.upgrade(&release, files).done();

    assert_eq!(steps(&project.upgrade(&release, files).done()), NONE);
    widgets.assert_migrated_to("v1");
    assert_eq!(
        widgets.stored("a")["spec"],
        json!({"color": "red", "tag": ["x"]})
    );
    let owners = widgets.owners("v1", "a");
    assert_eq!(
        ["/spec/color", "/spec/tag/0"].map(|it| owners_of(&owners, it)),
        [["alice"]; 2]
    );
    project.helm_applies(&release).ok();
}

#[test]
fn a_version_of_the_old_shape_that_the_release_keeps_must_be_retired() {
    let project = renamed();
    let files = project.conversion(["v1", "v2"], &[RENAME]);

    let report = project.follow_next_command(&project.release(&["v1", "v2"]), files);

    assert_mentions(report, &["goes on serving v1", "--retire"]);
    project.widgets.assert_migrated_to("v2");
    assert_eq!(
        project.widgets.stored("a")["spec"]["look"]["color"],
        "hunter2"
    );
}

#[test]
fn after_prepare_the_new_version_takes_writes_and_the_installer_applies_the_release() {
    let project = renamed();

    project.upgrade_with(&[RENAME], "--prepare").done();

    assert_eq!(project.widgets.list("v1").code, 404);
    project
        .widgets
        .update("bob v2", "a", json!({"spec": {"size": 4}}))
        .ok();
    project.upgrade_with(&[RENAME], "--prepare").done();
    project.helm_applies(&project.release(&["v2"])).ok();
    project.assert_moved(2);
}

#[test]
fn a_conversion_ends_the_outage_of_a_webhook_that_reshapes() {
    for command in ["upgrade", "repair"] {
        let webhook = Webhook::conversion(|object, to| {
            reshape::rename_in_spec(object, to, "colour", "tint");
            Ok(())
        });
        let definition = Definition::between(json!({"colour": text()}), json!({"tint": text()}));
        let project = Project::at(definition.converted_by(&webhook), &["v2", "v1"]);
        let widgets = &project.widgets;
        let of = |field: &str| json!({"spec": {field: "red"}});
        widgets.apply("alice v1", "old-in-old", of("colour")).ok();
        widgets.apply("alice v2", "new-in-old", of("tint")).ok();
        project.helm_applies(&project.release(&["v1", "v2"])).ok();
        widgets.store_as("v2");
        widgets.apply("alice v1", "old-in-new", of("colour")).ok();
        drop(webhook);
        let files = project.conversion(["v1", "v2"], &["from: spec.colour, to: spec.tint"]);
        let mut release = project.release(&["v2"]);
        release["spec"]["conversion"] = json!({"strategy": "None"});

        match command {
            "upgrade" => project
                .upgrade(&release, &format!("{files} --drop-webhook"))
                .done(),
            _ => project
                .restow
                .run(&repairing(
                    widgets,
                    "-f moves.yaml --drop-webhook --settle 1s",
                ))
                .done(),
        };

        widgets.assert_migrated_to("v2");
        assert_eq!(widgets.crd()["spec"]["conversion"]["strategy"], "None");
        assert_eq!(widgets.list("v1").code, 404);
        for name in ["old-in-old", "new-in-old", "old-in-new"] {
            assert_eq!(
                widgets.stored(name)["spec"],
                json!({"tint": "red"}),
                "{command}"
            );
            assert_eq!(
                owners_of(&widgets.owners("v2", name), "/spec/tint"),
                ["alice"],
                "{name}"
            );
        }
    }
}

#[test]
fn a_backup_is_restored_after_a_move_and_after_the_way_back() {
    let project = renamed();
    let widgets = &project.widgets;
    let restore = |flags: &str| {
        project
            .restow
            .run(&format!("restore saved -o json {flags}"))
    };
    let original = (
        widgets.stored("a")["spec"].take(),
        widgets.owners("v1", "a"),
    );
    project
        .upgrade_with(&[RENAME, IN_PLACE], "--backup saved")
        .done();
    assert_eq!(restore("").done()["unchanged"], 2);
    widgets.delete("v2", "b").ok();

    assert_eq!(
        restore("--recreate").done()["restored"],
        json!(["default/b"])
    );

    project.assert_moved(2000);
    project.upgrade_to(&["v1"], "--allow-loss spec.look").done();
    restore("--object default/a").done();
    assert_eq!(
        (
            widgets.stored("a")["spec"].take(),
            widgets.owners("v1", "a")
        ),
        original
    );
}

#[test]
fn the_values_of_two_appliers_that_become_one_list_are_named() {
    let files = || json!({"files": list(text())});
    let project = Project::at(
        renaming(with(files(), json!({"file": text()})), files()),
        &["v1"],
    );
    for (manager, name, spec) in [
        ("alice v1", "shared", json!({"files": ["a"]})),
        ("bob v1", "shared", json!({"file": "b"})),
        ("alice v1", "own", json!({"files": ["a"], "file": "b"})),
        ("bob v1", "own", json!({"delay": 1})),
    ] {
        project
            .widgets
            .apply(manager, name, json!({"spec": spec}))
            .ok();
    }

    let moves = ["from: spec.file, to: spec.files, ifSet: append"];
    let text = project.upgrade_with(&moves, "-o text").exits(0).stdout;

    assert_mentions(
        &text,
        &["OwnersJoined", "Objects: default/shared\n", "spec.files"],
    );
    let owners = project.widgets.owners("v2", "shared");
    assert_eq!(owners_of(&owners, "/spec/files/0"), ["alice", "bob"]);
}
