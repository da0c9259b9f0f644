//! Each remedy of an upgrade is followed to the letter, from the state in which it was printed, and
//! the upgrade then ends. The scenarios of the other subjects do the same for theirs.

use super::{Project, staging::refer_to};
use crate::prelude::*;

fn project([old, new]: [Value; 2], spec: Value) -> Project {
    let project = Project::at(Definition::between(old, new), &["v1"]);
    (project
        .widgets
        .apply("alice v1", "a", json!({"spec": spec})))
    .ok();
    project
}

#[test]
fn an_object_that_the_release_cannot_take_passes_once_it_is_changed_as_told() {
    let part = |schema: Value| json!({"part": schema});
    let both = || object(json!({"a": text(), "b": text()}));
    let needing_b = with(both(), json!({"required": ["b"]}));
    let bounded = with(integer(), json!({"maximum": 5}));
    // The reason, both schemas, what the remedy says, and the spec before and after it is followed.
    let cases = [
        (
            "WouldLoseData",
            [part(text()), json!({})],
            "take them out",
            [part(json!("x")), json!({})],
        ),
        (
            "WouldLoseOwners",
            [part(text()), part(integer())],
            "take them out",
            [part(json!("x")), json!({})],
        ),
        (
            "Invalid",
            [part(integer()), part(bounded)],
            "Correct the objects",
            [part(json!(9)), part(json!(5))],
        ),
        (
            "MissingRequired",
            [part(both()), part(needing_b)],
            "Set the fields",
            [part(json!({"a": "x"})), part(json!({"a": "x", "b": "y"}))],
        ),
    ];
    for (reason, schemas, words, [before, after]) in cases {
        let project = project(schemas, with(before, json!({"color": "red"})));
        let report = project.upgrade_to(&["v2"], "").exits(1).report();
        assert_eq!(reasons(&report["blockers"]), [reason]);
        assert_mentions(&report["blockers"][0]["remedy"], &[words]);

        let manifest = json!({"spec": with(after, json!({"color": "red"}))});
        project
            .widgets
            .apply("alice v1", "a", manifest.clone())
            .ok();

        project.upgrade_to(&["v2"], "").done();
        project.widgets.apply("alice v2", "a", manifest).ok();
        check(&project.widgets, "").done();
    }
}

#[test]
fn a_value_that_only_the_release_takes_is_set_once_its_version_is_served() {
    let part = |schema: Value| json!({"part": schema});
    let needing_b = with(
        object(json!({"a": text(), "b": text()})),
        json!({"required": ["b"]}),
    );
    let cases = [
        (
            "Invalid",
            [part(choice(&["old"])), part(choice(&["new"]))],
            [json!("old"), json!("new")],
        ),
        (
            "MissingRequired",
            [part(object(json!({"a": text()}))), part(needing_b)],
            [json!({"a": "x"}), json!({"a": "x", "b": "y"})],
        ),
    ];
    for (reason, schemas, [old, new]) in cases {
        let project = project(schemas, part(old));
        let blocker = project.upgrade_to(&["v2"], "").blocked_by(reason);
        let flag = commands_in(&blocker["remedy"])[0];

        // A server that refuses the unchanged object holds the upgrade at the bridge.
        let _ = project.upgrade_to(&["v2"], flag);
        (project
            .widgets
            .apply("alice v2", "a", json!({"spec": part(new)})))
        .ok();

        project.upgrade_to(&["v2"], flag).done();
        project.assert_at(&["v2"]);
    }
}

#[test]
fn references_ask_for_the_upgrade_with_repair_and_for_no_command_that_points_back() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let project = Project::of(&plane, Definition::alike().manifest(&plane), &["v1"]);
    project.widgets.make_usual("v1", "a");
    refer_to(&project.widgets, "v1");
    project.restow.write("next.json", project.release(&["v2"]));
    let of_check = project
        .restow
        .run(&searching("-f next.json -o text"))
        .exits(1)
        .stdout;

    let of_upgrade = project
        .restow
        .run("upgrade -f next.json --settle 1s")
        .exits(1)
        .stdout;

    for report in [&of_check, &of_upgrade] {
        assert_mentions(report, &["InHelmRelease", "StillReferenced", "`--repair`"]);
        assert!(!report.contains("restow repair"), "{report}");
    }
    project
        .restow
        .script(of_upgrade.lines().last().unwrap())
        .ok();
    project.assert_at(&["v2"]);
    project.restow.run(&searching("")).ok();
}

#[test]
fn a_field_of_a_helm_record_that_the_server_has_never_stored_needs_no_second_command() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let all = Definition::between(json!({"legacy": text()}), json!({})).manifest(&plane);
    let project = Project::of(&plane, all, &["v1", "v2"]);
    let content = json!({"spec": {"legacy": "x", "color": "red"}});
    project.widgets.post("helm v1", "a", content.clone()).ok();
    let manifest = format!("---\n{:#}\n", project.widgets.manifest("v1", "a", content));
    let record = helm::record("app", 1, "deployed", &json!({"manifest": manifest}));
    plane.api.put(&record).ok();

    project.upgrade_to(&["v2"], "--repair").done();

    project.restow.run(&searching("")).ok();
}

#[test]
fn clients_of_a_version_that_stays_served_leave_the_check_green() {
    for is_deprecated in [false, true] {
        let deprecating =
            |crd: &mut Value| crd["spec"]["versions"][0]["deprecated"] = json!(is_deprecated);
        let project = Project::at(Definition::alike().edited(deprecating), &["v1"]);
        project.widgets.make_usual("v1", "a");
        project.upgrade_to(&["v1", "v2"], "").done();

        project.widgets.make_usual("v1", "a");

        let notice = check(&project.widgets, "").exits(0).cause("StillNamed");
        assert!(strings(&notice["managers"]).contains(&"alice"));
        check(&project.widgets, "--remove v1").blocked_by("StillNamed");
    }
}
