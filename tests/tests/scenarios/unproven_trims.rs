//! A clean `storedVersions` that someone other than restow wrote is no proof.

use crate::prelude::*;

/// `a` holds `spec.note`, which v2 lacks. Both objects are still stored as v1.
fn trimmed_by_hand() -> Kind {
    let widgets = Definition::between(json!({"note": text()}), json!({})).install();
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"note": "hunter2", "color": "red"}}),
        )
        .ok();
    widgets
        .apply("alice v1", "b", json!({"spec": {"color": "red"}}))
        .ok();
    widgets.store_as("v2");
    widgets.set_stored_versions(&["v2"]);
    widgets
}

/// One object that is stored as v1 and has entries in v2 only, so that nothing but etcd shows it.
fn left_behind_on(plane: &Arc<ControlPlane>) -> Arc<Kind> {
    let widgets = Definition::alike().install_on(plane);
    widgets.make_usual("v2", "a");
    widgets.store_as("v2");
    Arc::new(widgets)
}

#[test]
fn a_value_that_a_trim_by_hand_left_behind_is_not_erased_even_with_force() {
    let widgets = trimmed_by_hand();

    for is_served in [true, false] {
        widgets.serve("v1", is_served);
        for flags in ["--retire v1", "--retire v1 --force"] {
            let outcome = migrate(&widgets, flags).exits(1);

            assert_eq!(widgets.stored("a")["spec"]["note"], "hunter2");
            assert_eq!(widgets.stored_in("v1"), ["a"]);
            assert_eq!(
                strings(&outcome.cause("WouldLoseData")["paths"]),
                ["spec.note"]
            );
            assert_eq!(removable(&outcome.report()), NONE);
        }
    }
    migrate(&widgets, "--allow-loss spec.note").done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_value_that_a_webhook_drops_is_found_after_a_trim_by_hand() {
    let webhook = Webhook::conversion(|_, _| Ok(()));
    let widgets = Definition::between(json!({"note": text()}), json!({}))
        .converted_by(&webhook)
        .install();
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"note": "x", "color": "red"}}),
        )
        .ok();
    widgets.store_as("v2");
    widgets.set_stored_versions(&["v2"]);

    for is_served in [true, false] {
        widgets.serve("v1", is_served);

        migrate(&widgets, "--retire v1").blocked_by("WouldLoseData");

        assert_eq!(widgets.stored("a")["spec"]["note"], "x");
    }
}

#[test]
fn check_wants_proof_and_one_migration_records_it() {
    let widgets = left_behind_on(&ControlPlane::shared());
    widgets.start_builtin_migration();
    widgets.fail_builtin_migration("v2");
    let restow = restow(&widgets);
    restow.write("next.json", widgets.released(&["v2"]));

    let outcome = restow.run(&checking("-f next.json")).exits(1);
    assert_eq!(
        strings(&outcome.cause("UnprovenTrim")["managers"]),
        ["migration-runner-controller"]
    );
    assert_eq!(removable(&outcome.report()), NONE);
    check(&widgets, "").blocked_by("UnprovenTrim");
    check(&widgets, "--remove v1").blocked_by("UnprovenTrim");

    carry_out(&restow, "restow migrate -f next.json").ok();

    widgets.assert_migrated_to("v2");
    assert_eq!(
        removable(&restow.run(&checking("-f next.json")).done()),
        ["v1"]
    );
    carry_out(&restow, "restow migrate -f next.json").ok();
    assert_eq!(
        [
            restow.count(Request::is_rewrite),
            restow.count(Request::is_trim)
        ],
        [1, 1]
    );
}

#[test]
fn a_later_trim_by_someone_else_takes_the_proof_away() {
    let widgets = Definition::alike()
        .version("v3", Definition::usual_spec())
        .install();
    widgets.make_usual("v3", "a");
    widgets.store_as("v2");
    migrate(&widgets, "").done();

    widgets.store_as("v3");
    check(&widgets, "--remove v1").done();
    widgets.set_stored_versions(&["v3"]);

    check(&widgets, "--remove v2").blocked_by("UnprovenTrim");
    migrate(&widgets, "").done();
    widgets.assert_migrated_to("v3");
}

#[test]
fn a_trim_by_hand_is_still_in_doubt_after_storage_has_moved_again() {
    let old = with(Definition::usual_spec(), json!({"note": text()}));
    let versions = Definition::empty()
        .version("v1", old)
        .version("v2", Definition::usual_spec());
    let widgets = versions.version("v3", Definition::usual_spec()).install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"note": "x"}}))
        .ok();
    widgets.store_as("v2");
    widgets.set_stored_versions(&["v2"]);
    widgets.serve("v1", false);
    widgets.store_as("v3");

    migrate(&widgets, "").blocked_by("WouldLoseData");

    assert_eq!(widgets.stored("a")["spec"]["note"], "x");
}

#[test]
fn a_crd_whose_entries_were_cleared_is_in_doubt_once() {
    let widgets = left_behind_on(&ControlPlane::shared());
    let clear = json!({"metadata": {"managedFields": [{}]}});
    widgets.plane.api.merge(&widgets.crd_path(), &clear).ok();
    widgets.set_stored_versions(&["v2"]);

    check(&widgets, "--remove v1").blocked_by("UnprovenTrim");
    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    check(&widgets, "--remove v1").done();
    // The CRD's installer meets no new owner.
    let path = format!("{}?fieldManager=installer", widgets.crd_path());
    widgets
        .plane
        .api
        .apply(&path, &widgets.released(&["v2"]))
        .ok();
}

#[test]
fn without_the_trim_no_proof_is_recorded() {
    let widgets = left_behind_on(&ControlPlane::shared());
    widgets.set_stored_versions(&["v2"]);

    for flags in ["--dry-run", "--no-trim"] {
        let outcome = migrate(&widgets, flags).exits(0);

        assert_eq!(removable(&outcome.report()), NONE);
        check(&widgets, "--remove v1").blocked_by("UnprovenTrim");
    }
}

#[test]
fn a_trim_by_the_builtin_migrator_in_the_middle_of_a_sweep_does_not_cost_the_proof() {
    let widgets = due_widgets(3);

    migrate_with(
        &widgets,
        "--concurrency 1",
        (2, Request::is_rewrite),
        |widgets| {
            widgets.start_builtin_migration();
            widgets.fail_builtin_migration("v2");
        },
    )
    .done();

    widgets.assert_migrated_to("v2");
    check(&widgets, "--remove v1").done();
}

#[test]
fn a_cluster_that_was_trimmed_rightly_goes_through_a_repair_with_no_blocker() {
    let rules = |more| list(object(with(json!({"name": text()}), more)));
    let tier = with(text(), json!({"default": "basic"}));
    let old = json!({"note": text(), "tier": tier, "rules": rules(json!({"weight": integer()}))});
    let widgets = Definition::between(old, json!({"rules": rules(json!({}))})).install();
    let with_rules = json!({"spec": {"note": "gone", "rules": [{"name": "a"}]}});
    for name in ["moved", "written-since"] {
        widgets.apply("alice v1", name, with_rules.clone()).ok();
    }
    widgets
        .apply("alice v1", "stale", json!({"spec": {"color": "red"}}))
        .ok();
    widgets.store_as("v2");
    widgets
        .apply(
            "alice v2",
            "moved",
            json!({"spec": {"rules": [{"name": "a"}]}}),
        )
        .ok();
    for name in ["stale", "written-since"] {
        widgets.update("other-migrator v2", name, json!({})).ok();
    }
    widgets.set_stored_versions(&["v2"]);
    widgets.serve("v1", false);
    // Entries are dated to the second.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    widgets
        .update(
            "controller v2 status",
            "written-since",
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();
    let specs =
        || ["moved", "stale", "written-since"].map(|name| widgets.stored(name)["spec"].take());
    let before = specs();

    let blocker = migrate(&widgets, "").blocked_by("WouldLoseData");
    assert_eq!(
        strings(&blocker["objects"]),
        ["default/moved", "default/stale"]
    );
    carry_out(&restow(&widgets), commands_in(&blocker["remedy"])[0]).ok();

    let report = check(&widgets, "--remove v1").done();
    widgets.assert_migrated_to("v2");
    assert_eq!((specs(), removable(&report)), (before, vec!["v1"]));
}

#[test]
fn the_operator_reports_a_trim_by_hand_and_proves_it_once_it_may() {
    let plane = operator_plane();
    let widgets = left_behind_on(&plane);
    widgets.set_stored_versions(&["v2"]);
    let restow = restow(&widgets);
    let _operator = operate(&restow, "");

    let record = widgets.record_when("NotSelected");
    assert_eq!(
        (
            reasons(&record["notices"]),
            strings(&record["removableVersions"])
        ),
        (vec!["UnprovenTrim"], vec![])
    );
    plane
        .put_policy("p", json!({"crds": {"names": [widgets.name]}}))
        .ok();

    assert_eq!(
        strings(&widgets.record_when("Done")["removableVersions"]),
        ["v1"]
    );
    widgets.assert_migrated_to("v2");
    widgets.await_another_round();
    assert_eq!(restow.count(Request::is_rewrite), 1);
}
