//! What an ordinary write does once the release is installed.

use super::{Project, renamed_project};
use crate::prelude::*;

fn check_release(project: &Project, release: &Value) -> Outcome {
    project.restow.write("next.json", release);
    project.restow.run(&checking("-f next.json"))
}

#[test]
fn a_release_that_takes_the_webhook_from_two_shapes_is_blocked_while_it_serves_both() {
    for is_migrated in [false, true] {
        let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
        if is_migrated {
            project.upgrade_to(&["v1", "v2"], "--retire v1").done();
        }
        let mut release = project.release(&["v1", "v2"]);
        release["spec"]["conversion"] = json!({"strategy": "None"});
        let before = project.definition();

        check_release(&project, &release).blocked_by("LossyWrites");
        project.upgrade(&release, "").blocked_by("LossyWrites");

        assert_eq!(project.definition(), before);
        if is_migrated {
            project.upgrade(&release, "--accept LossyWrites").done();
            let found = check(&project.widgets, "").cause("LossyWrites");
            assert_eq!(strings(&found["paths"]), ["spec.color"]);
        } else {
            release["spec"]["versions"][0]["served"] = json!(false);
            project.upgrade(&release, "").done();
        }
        assert_eq!(project.widgets.stored("a")["spec"]["color"], "red");
    }
}

/// v2 is stored, and alice's entry in `a` names v1. The release gives v2 these fields.
fn gaining(fields: Value) -> (Project, Value) {
    let both = json!({"backup": object(json!({"daily": boolean()}))});
    let project = Project::at(Definition::between(both.clone(), both), &["v1", "v2"]);
    let spec = json!({"spec": {"color": "red"}});
    project.widgets.apply("alice v1", "a", spec).ok();
    let mut release = project.release(&["v1", "v2"]);
    let schema = &mut release["spec"]["versions"][1]["schema"]["openAPIV3Schema"];
    restow_tests::reshape::merge(&mut schema["properties"]["spec"]["properties"], &fields);
    (project, release)
}

fn defaulted() -> Value {
    json!({"tier": with(text(), json!({"default": "basic"}))})
}

fn owners_after_a_label(widgets: &Kind) -> Vec<String> {
    until(|| widgets.get("v2", "a")["spec"]["tier"] == "basic");
    let label = json!({"metadata": {"labels": {"team": "a"}}});
    widgets.update("bob v2", "a", label).ok();
    widgets.entries("a")
}

#[test]
fn a_default_that_an_entrys_version_lacks_blocks_until_that_version_is_retired() {
    let (project, release) = gaining(defaulted());

    check_release(&project, &release).blocked_by("WouldLoseOwners");
    let blocker = project.upgrade(&release, "").blocked_by("WouldLoseOwners");

    project
        .upgrade(&release, commands_in(&blocker["remedy"])[0])
        .done();
    assert_mentions(owners_after_a_label(&project.widgets).concat(), &["alice"]);
    check(&project.widgets, "").done();
}

#[test]
fn so_does_one_that_a_newer_version_lacks_and_a_label_shows_the_risk() {
    let project = Project::at(Definition::alike(), &["v2", "v1"]);
    let (widgets, mut release) = (&project.widgets, project.release(&["v2", "v1"]));
    widgets.make_usual("v2", "a");
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    restow_tests::reshape::merge(release.pointer_mut(fields).unwrap(), &defaulted());
    let keeps_alice = || {
        let label = json!({"metadata": {"labels": {"team": "a"}}});
        let written = widgets.update("carol v1 dry-run", "a", label).ok();
        written["metadata"]["managedFields"]
            .to_string()
            .contains("alice")
    };

    project.upgrade(&release, "").blocked_by("WouldLoseOwners");
    project.helm_applies(&release).ok();
    until(|| !keeps_alice());
    let problem = check(widgets, "").blocked_by("WouldLoseOwners");

    carry_out(&project.restow, commands_in(&problem["remedy"])[0]).ok();
    assert!(keeps_alice());
    check(widgets, "").done();
}

#[test]
fn once_that_risk_is_accepted_a_check_fails_for_as_long_as_it_lasts() {
    let (project, release) = gaining(defaulted());
    project.upgrade(&release, "--accept WouldLoseOwners").done();
    until(|| project.widgets.get("v2", "a")["spec"]["tier"] == "basic");

    let problem = check(&project.widgets, "").blocked_by("WouldLoseOwners");

    carry_out(&project.restow, commands_in(&problem["remedy"])[0]).ok();
    check(&project.widgets, "").done();
    assert_mentions(owners_after_a_label(&project.widgets).concat(), &["alice"]);
}

#[test]
fn a_default_below_a_field_that_no_object_has_blocks_nothing() {
    let (project, release) = gaining(json!({"backup": object(defaulted())}));

    check_release(&project, &release).done();
    project.upgrade(&release, "").done();
}

#[test]
fn a_crd_that_prunes_nothing_gets_a_release_with_a_default_once_no_value_is_at_stake() {
    let project = Project::at(Definition::between(json!({}), defaulted()), &["v1"]);
    let widgets = &project.widgets;
    widgets.make_usual("v1", "a");
    widgets.preserve_unknown_fields();
    widgets.tamper("a", |object| object["spec"]["unknown"] = json!(1));
    until(|| widgets.get("v1", "a")["spec"]["unknown"] == 1);

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["paths"]), ["spec.unknown"]);
    assert_eq!(widgets.crd()["spec"]["preserveUnknownFields"], true);
    project
        .upgrade_to(&["v2"], "--allow-loss spec.unknown")
        .done();
    widgets.assert_migrated_to("v2");
    assert_ne!(widgets.crd()["spec"]["preserveUnknownFields"], true);
}
