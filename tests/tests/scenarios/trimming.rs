//! The last list, and the trim.

use crate::prelude::*;

fn alice_comes_back(widgets: &Kind) {
    widgets
        .apply("alice v1", "w0000", json!({"spec": {"color": "blue"}}))
        .ok();
}

#[test]
fn a_manager_that_is_back_makes_the_version_not_removable() {
    let widgets = due_widgets(2);

    let outcome = migrate_with(
        &widgets,
        "--concurrency 1",
        (2, Request::is_rewrite),
        alice_comes_back,
    )
    .exits(0);

    assert_eq!(widgets.stored_versions(), ["v2"]);
    assert_eq!(widgets.entries("w0000")[0], "alice Apply v1");
    assert_eq!(
        strings(&outcome.cause("StillWritten")["managers"]),
        ["alice"]
    );
    assert_eq!(removable(&outcome.report()), NONE);
}

#[test]
fn a_manager_that_is_back_in_a_retired_version_holds_the_trim() {
    let widgets = due_widgets(2);

    let outcome = migrate_with(
        &widgets,
        "--concurrency 1 --retire v1",
        (2, Request::is_rewrite),
        alice_comes_back,
    );

    assert_eq!(
        strings(&outcome.blocked_by("StillWritten")["managers"]),
        ["alice"]
    );
    assert_eq!(widgets.stored_versions(), ["v1", "v2"]);
}

#[test]
fn a_change_of_the_crd_just_before_the_trim_refuses_it() {
    let widgets = due_widgets(1);

    migrate_with(&widgets, "", (1, Request::is_trim), |widgets| {
        widgets.store_as("v1");
        widgets.make_usual("v2", "late");
        widgets.store_as("v2");
    })
    .done();

    widgets.assert_migrated_to("v2");
}

#[test]
fn no_trim_does_all_but_the_trim() {
    let widgets = due_widgets(1);

    let report = migrate(&widgets, "--no-trim").done();

    widgets.assert_held_in("v1", &[]);
    assert_eq!(removable(&report), NONE);
}
