//! Moves among other writers, and after a kill or a refusal.

use std::time::Duration;

use rustix::process::Signal;

use super::{
    Project, is_crd_edit,
    moves::{IN_PLACE, RENAME, renamed},
    staging::{SlowAdmission, after},
};
use crate::prelude::*;

fn is_move(request: &Request) -> bool {
    request.is_rewrite() && request.uri.contains("/restow-move/")
}

/// Matches the write with this number, to an object or to the CRD.
fn nth_write(number: usize) -> impl Fn(&Request) -> bool + Send + Sync {
    let count = AtomicUsize::new(1);
    move |request| {
        (request.is_rewrite() || request.is_trim()) && count.fetch_add(1, Relaxed) == number
    }
}

#[test]
fn while_values_move_the_old_version_shows_its_own_shape_and_refuses_writes() {
    let project = renamed();
    let before = project.widgets.get("v1", "a")["spec"].take();
    let _staged = project.before(after(is_move), move |widgets| {
        until(|| widgets.stored("a")["spec"]["look"].is_object());
        assert_eq!(widgets.get("v1", "a")["spec"], before);
        let refusal = widgets.update("bob v1", "a", json!({"spec": {"colour": "blue"}}));
        assert_mentions(refusal.message(), &["while it moves values"]);
        assert_eq!(widgets.post("bob v1", "c", json!({})).code, 422);
        assert_eq!(migrate(widgets, "").blocked_by("NotMoved")["count"], 0);
    });

    project.upgrade_with(&[RENAME], "--concurrency 1").done();

    project.assert_moved(2);
}

#[test]
fn an_object_that_is_being_moved_does_not_block_the_repair_of_another_project() {
    let project = renamed();
    let _staged = project.before(after(is_move), |widgets| {
        until(|| widgets.stored("a").to_string().contains("restow-repair"));
        let other = Project::at(Definition::alike(), &["v1"]);
        other.widgets.make_usual("v1", "a");
        other.upgrade_to(&["v2"], "--repair").done();
        other.assert_at(&["v2"]);
    });

    project.upgrade_with(&[RENAME], "--concurrency 1").done();

    project.assert_moved(2);
}

#[test]
fn no_value_changes_in_place_while_the_old_version_is_served() {
    let project = renamed();
    let _staged = project.before(is_move, |widgets| assert_eq!(widgets.list("v1").code, 404));

    project.upgrade_with(&[RENAME, IN_PLACE], "").done();

    project.assert_moved(2000);
}

#[test]
fn a_write_that_is_under_way_when_the_kind_closes_is_carried_over() {
    let project = renamed();
    let admission = SlowAdmission::of(&project.widgets, "v1", Duration::from_secs(4));
    let slow = admission.clone();
    let _staged = project.before(is_crd_edit, move |widgets| {
        slow.start_write(widgets, "v1", json!({"spec": {"colour": "late"}}));
    });

    project.upgrade_with(&[RENAME], "").done();

    admission.reply().ok();
    assert_eq!(project.widgets.stored("a")["spec"]["look"]["color"], "late");
    assert_eq!(
        owners_of(&project.widgets.owners("v2", "a"), "/spec/look/color"),
        ["slow"]
    );
}

fn goes_on_after_a_kill(moves: &[&str], delay: i64, writes: &[usize]) {
    for &number in writes {
        let project = renamed();
        let flags = format!(
            "{} --concurrency 1",
            project.conversion(["v1", "v2"], moves)
        );

        project.signalled(Signal::KILL, nth_write(number), &flags);

        project.upgrade_with(moves, "").done();
        project.assert_moved(delay);
    }
}

#[test]
fn after_a_kill_while_values_are_added_the_same_command_goes_on() {
    goes_on_after_a_kill(&[RENAME], 2, &[1, 3, 5, 7, 9]);
}

#[test]
fn after_a_kill_no_value_is_changed_in_place_twice() {
    goes_on_after_a_kill(&[RENAME, IN_PLACE], 2000, &[3, 5, 7, 9]);
}

#[test]
fn a_conversion_that_comes_to_change_values_in_place_does_not_skip_what_was_only_added() {
    let project = renamed();
    let flags = format!(
        "{} --concurrency 1",
        project.conversion(["v1", "v2"], &[RENAME])
    );
    project.signalled(Signal::KILL, is_move, &flags);

    project.upgrade_with(&[RENAME, IN_PLACE], "").done();

    project.assert_moved(2000);
}

#[test]
fn after_a_kill_reopen_lets_old_clients_write_and_their_writes_move_later() {
    let project = renamed();
    let widgets = &project.widgets;
    let flags = format!(
        "{} --concurrency 1",
        project.conversion(["v1", "v2"], &[RENAME])
    );
    project.signalled(Signal::KILL, is_move, &flags);

    project.restow.run(&format!("reopen {}", widgets.name)).ok();

    let spec = json!({"spec": {"colour": "blue"}});
    until(|| widgets.apply("dave v1 force", "a", spec.clone()).is_ok());
    project.upgrade_with(&[RENAME], "").done();
    project.assert_at(&["v2"]);
    assert_eq!(widgets.stored("a")["spec"]["look"]["color"], "blue");
    assert_eq!(
        owners_of(&widgets.owners("v2", "a"), "/spec/look/color"),
        ["dave"]
    );
}

#[test]
fn moves_that_admission_refuses_are_taken_back() {
    for moves in [&[RENAME][..], &[RENAME, IN_PLACE]] {
        let project = renamed();
        let widgets = &project.widgets;
        let state = |name| {
            (
                widgets.stored(name)["spec"].take(),
                widgets.owners("v1", name),
            )
        };
        let before = (project.definition(), state("a"), state("b"));
        let _webhook = Webhook::admission_through(widgets, "v1", "a", |request| {
            match request["name"] == "b" && request["object"]["spec"]["look"].is_object() {
                true => Admission::Deny("no look".into()),
                false => Admission::Allow,
            }
        });

        let blocker = project.upgrade_with(moves, "").blocked_by("Denied");

        assert_eq!(blocker["objects"], json!(["default/b"]));
        assert_eq!((project.definition(), state("a"), state("b")), before);
        project.assert_at(&["v1"]);
    }
}
