//! The wait before the first write, and the pin on the CRD's uid and generation.

use crate::prelude::*;

#[test]
fn a_fresh_change_is_waited_out_and_an_old_one_costs_no_wait() {
    let widgets = due_widgets(1);

    let outcome = migrate(&widgets, "--settle 1h --timeout 1s").exits(1);
    assert_mentions(
        &outcome.stderr,
        &[
            "waiting for the CRD's last change to be 1h old",
            "timed out",
        ],
    );
    widgets.assert_held_in("v1", &["w0000"]);

    widgets.backdate();
    migrate(&widgets, "--settle 1h").done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_short_wait_ends() {
    let widgets = due_widgets(1);

    migrate(&widgets, "--settle 1s").done();

    widgets.assert_migrated_to("v2");
}

#[test]
fn the_built_in_migrator_goes_first() {
    let widgets = due_widgets(1);
    let set_migrating = |status: &str| {
        let condition = json!({"type": "StorageMigrating", "status": status});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "status": {"conditions": [condition]}});
        widgets
            .plane
            .api
            .apply(
                &format!("{}/status?fieldManager=migrator", widgets.crd_path()),
                &crd,
            )
            .ok();
    };
    set_migrating("True");

    let running = restow(&widgets).spawn(&migration(&widgets, ""));
    let _ = eventually(
        || running.process.log(),
        |log| log.contains("waiting for the storage version migrator"),
    );
    widgets.assert_held_in("v1", &["w0000"]);
    set_migrating("False");

    running.wait().done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_storage_version_that_flips_and_flips_back_starts_the_sweep_over() {
    let widgets = due_widgets(3);

    migrate_with(
        &widgets,
        "--concurrency 1",
        (3, Request::is_rewrite),
        |widgets| {
            widgets.store_as("v1");
            widgets
                .update("bob v2", "w0000", json!({"spec": {"size": 4}}))
                .ok();
            widgets.store_as("v2");
            assert!(widgets.stored_in("v1").contains(&"w0000".to_owned()));
        },
    )
    .done();

    widgets.assert_migrated_to("v2");
}

#[test]
fn a_crd_that_is_made_again_starts_the_sweep_over() {
    let widgets = due_widgets(2);

    migrate_with(&widgets, "", (1, Request::is_trim), |widgets| {
        widgets.recreate("v1");
        widgets.make_usual("v2", "newcomer");
        widgets.store_as("v2");
    })
    .done();

    assert_eq!(widgets.stored_in("v2"), ["newcomer"]);
    widgets.assert_migrated_to("v2");
}
