//! Clients that still write the old version.

use crate::prelude::*;

#[test]
fn entries_wait_while_a_served_version_has_a_field_that_the_target_lacks() {
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install();
    widgets.make_usual("v1", "old-client");
    widgets.make_usual("v2", "new-client");
    widgets.store_as("v2");
    let untouched = widgets.stored("old-client");

    let blocker = migrate(&widgets, "").blocked_by("StillServed");

    widgets.assert_held_in("v1", &["old-client"]);
    assert_eq!(widgets.stored("old-client"), untouched);
    assert_eq!(
        strings(&blocker["managers"]),
        ["alice", "bob", "controller"]
    );
    assert_mentions(&blocker["remedy"], &["must stop writing v1", "--retire v1"]);
    widgets
        .apply(
            "alice v1 dry-run",
            "old-client",
            json!({"spec": {"legacy": "x"}}),
        )
        .ok();
    migrate(&widgets, "--managed-fields prune").blocked_by("StillServed");

    migrate(&widgets, "--retire v1").done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn an_unserved_version_is_retired_already() {
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install();
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");
    widgets.serve("v1", false);

    migrate(&widgets, ANY_LOSS).done();

    widgets.assert_migrated_to("v2");
}

#[test]
fn an_old_client_goes_on_working_where_the_target_has_all_its_fields() {
    let widgets = due_widgets(1);

    migrate(&widgets, "").done();

    let applied = widgets
        .apply("alice v1", "w0000", json!({"spec": {"color": "blue"}}))
        .ok();
    assert_eq!(
        applied["spec"],
        json!({"color": "blue", "size": 3, "limits": {"cpu": "1"}})
    );
    assert_eq!(
        widgets.entries("w0000"),
        [
            "alice Apply v1",
            "bob Update v2",
            "controller Apply v2 status"
        ]
    );
}

#[test]
fn a_rollback_keeps_the_entries_of_a_newer_version_with_more_fields() {
    let tier = with(text(), json!({"default": "basic"}));
    let widgets = Definition::between(json!({}), json!({"tier": tier})).install();
    widgets.store_as("v2");
    widgets.make_usual("v2", "a");
    widgets
        .apply(
            "alice v2",
            "b",
            json!({"spec": {"color": "red", "tier": "gold"}}),
        )
        .ok();
    widgets.store_as("v1");
    let entries = widgets.entries("a");

    let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["paths"]), ["spec.tier"]);
    assert_eq!(strings(&blocker["objects"]), ["default/b"]);
    // What only held the default needs no permission.
    assert_eq!(widgets.stored_in("v1"), ["a"]);
    assert_eq!(widgets.entries("a"), entries);

    migrate(&widgets, "--allow-loss spec.tier").done();

    assert_eq!(widgets.stored_in("v1"), ["a", "b"]);
}
