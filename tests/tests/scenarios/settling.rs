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
fn the_first_write_comes_only_once_the_change_is_old_enough() {
    let widgets = due_widgets(1);
    let (restow, not_after_the_change) = (restow(&widgets), jiff::Timestamp::now());
    widgets.serve("v1", false);

    restow.run(&migration(&widgets, "--settle 3s")).done();

    widgets.assert_migrated_to("v2");
    let first_write = restow
        .requests()
        .into_iter()
        .find(Request::is_rewrite)
        .unwrap();
    assert!(
        first_write
            .time
            .duration_since(not_after_the_change)
            .as_secs()
            >= 3
    );
}

#[test]
fn the_built_in_migrator_goes_first() {
    let widgets = due_widgets(1);
    widgets.start_builtin_migration();

    let running = restow(&widgets).spawn(&migration(&widgets, "--patience 1m"));
    until(|| {
        running
            .process
            .log()
            .contains("waiting for the storage version migrator")
    });
    widgets.assert_held_in("v1", &["w0000"]);
    widgets.fail_builtin_migration("v2");

    running.wait().done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_condition_that_the_built_in_migrator_leaves_behind_ends_the_run_after_the_patience() {
    let (before_the_sweep, before_the_trim) = (due_widgets(1), due_widgets(1));
    before_the_sweep.start_builtin_migration();

    let outcomes = [
        migrate(&before_the_sweep, "--patience 2s"),
        migrate_with(
            &before_the_trim,
            "--patience 2s",
            (1, Request::is_rewrite),
            Kind::start_builtin_migration,
        ),
    ];

    for outcome in outcomes {
        assert_mentions(
            outcome.blocked_by("NotSettled"),
            &["StorageMigrating is still True"],
        );
    }
    before_the_sweep.assert_held_in("v1", &["w0000"]);
    before_the_trim.assert_held_in("v1", &[]);
}

#[test]
fn the_operator_stays_stalled_by_that_condition_until_it_goes() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    widgets.start_builtin_migration();
    let restow = restow(&widgets);
    let _operator = operate(&restow, &format!("{} --patience 1s", widgets.name));
    assert_eq!(
        condition(&widgets.record_when("NotSettled"), "Stalled")["status"],
        "True"
    );
    let seen = restow.requests().len();

    widgets.await_another_round();

    let is_settling = |request: &Request| request.body["status"]["state"] == "Settling";
    assert!(!restow.requests()[seen..].iter().any(is_settling));
    widgets.fail_builtin_migration("v2");
    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_crd_that_never_stops_changing_ends_the_run() {
    let widgets = due_widgets(1);
    let mut running = restow(&widgets).spawn(&migration(&widgets, "--settle 1s --patience 1s"));

    until(|| {
        widgets.try_edit(|_| ()).ok();
        running.process.exit_status().is_some()
    });

    assert_mentions(running.wait().blocked_by("NotSettled"), &["keeps changing"]);
    assert_eq!(widgets.stored_versions(), ["v1", "v2"]);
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

#[test]
fn a_sweep_beside_the_wait_misses_no_write_that_lands_at_its_very_end() {
    let widgets = due_widgets(520);
    let (restow, started) = (restow(&widgets), std::time::Instant::now());
    let mut late = widgets.snapshot();
    late.retain(|key, _| key.ends_with("w0001") || key.ends_with("w0002"));
    widgets.delete("v1", "w0002").ok();
    let is_last_moment = move |request: &Request| {
        request.uri.contains("/widgets?") && started.elapsed().as_secs() > 50
    };
    // An update and a create, as a server stores them that began them before the switch.
    let _staged =
        crate::upgrade::staging::before(&restow, &widgets, is_last_moment, move |widgets| {
            assert_eq!(widgets.stored_in("v1"), NONE);
            widgets.restore(&late);
            until(|| widgets.list("v2").body["items"].as_array().map(Vec::len) == Some(520));
        });

    let mut running = restow.spawn(&migration(&widgets, "--settle 60s"));
    running.process.wait();

    let report = running.wait().done();
    widgets.assert_migrated_to("v2");
    assert_eq!(restow.count(Request::is_rewrite), 519 + 2);
    assert_eq!(report["objects"]["rewritten"], 520);
}
