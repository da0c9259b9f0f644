//! The record follows the objects. No scenario here lasts until a rescan, or sets an annotation.

use crate::prelude::*;

fn apply_as(widgets: &Kind, writer: &str, name: &str) {
    (widgets.apply(writer, name, json!({"spec": {"color": "red"}}))).ok();
}

/// The watches that the server has open on the kind.
fn watches(widgets: &Kind) -> u32 {
    let metrics = widgets.plane.api.get("/metrics").ok();
    let group = format!("group={:?}", widgets.group);
    let lines = metrics.as_str().unwrap().lines();
    lines
        .filter(|line| line.starts_with("apiserver_longrunning_requests") && line.contains(&group))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok())
        .sum()
}

#[test]
fn a_write_of_the_old_version_shows_in_the_record_and_the_metrics_until_the_client_moves() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 2);
    let restow = restow(&widgets);
    let operator = operate(&restow, &widgets.name);
    widgets.record_when("Done");
    let removable = || operator.metric("restow_version_removable", &[("crd", &widgets.name)]);

    // restow has converted alice, and has never seen carol.
    for manager in ["alice", "carol"] {
        let is_list = |it: &Request| it.verb == "list" && it.uri.contains(&widgets.group);
        let lists = restow.count(is_list);
        apply_as(&widgets, &format!("{manager} v1"), "w0001");

        let record = widgets.record_when("StillWritten");
        assert_eq!(record["nextStep"], format!("move {manager} off v1"));
        assert_eq!(strings(&record["notices"][0]["objects"]), ["default/w0001"]);
        assert_eq!(removable(), Some(0.0));
        until(|| restow.count(is_list) > lists);

        apply_as(&widgets, &format!("{manager} v2"), "w0001");
        widgets.record_when("Done");
        assert_eq!(removable(), Some(1.0));
    }
    assert_eq!(restow.count(Request::is_rewrite), 2);

    assert_eq!(watches(&widgets), 1);
    widgets.serve("v1", false);
    widgets.record_when("Done");
    until(|| watches(&widgets) == 0);
}

#[test]
fn a_return_is_shown_while_the_kind_cannot_be_listed() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let (hangs, group) = (Arc::new(AtomicBool::new(false)), widgets.group.clone());
    let hanging = hangs.clone();
    let proxy = Proxy::to(&plane.api, move |request| {
        let is_list = request.uri.contains(&group) && request.uri.contains("limit=");
        match is_list && hanging.load(Relaxed) {
            true => Fate::Hang,
            false => Fate::Forward,
        }
    });
    let _operator = operate(&restow(&widgets).via(&proxy), &widgets.name);
    widgets.record_when("Done");
    until(|| watches(&widgets) == 1);
    hangs.store(true, Relaxed);

    for manager in ["alice", "carol"] {
        apply_as(&widgets, &format!("{manager} v1"), "w0000");

        let names = |record: &Value| record["staleManagers"].to_string().contains(manager);
        let record = eventually(|| widgets.record(), names);
        assert_eq!(strings(&record["removableVersions"]), NONE);
    }
}

#[test]
fn of_many_blocked_objects_only_the_corrected_one_is_tried() {
    let plane = operator_plane();
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install_on(&plane);
    apply_as(&widgets, "alice v1", "a");
    widgets.copy("a", (1..60).map(|n| format!("a{n}")), |_, it| it.to_owned());
    widgets.store_as("v2");
    let restow = restow(&widgets);
    let _operator = operate(&restow, &widgets.name);
    assert_eq!(widgets.record_when("StillServed")["progress"], "0/60");
    until(|| watches(&widgets) == 1);
    let seen = restow.requests().len();

    apply_as(&widgets, "alice v2", "a7");

    eventually(|| widgets.record(), |record| record["progress"] == "1/60");
    let requests = restow.requests().split_off(seen);
    let mut about_objects = requests.iter().filter(|it| it.uri.contains("/widgets/"));
    assert!(about_objects.all(|request| request.uri.contains("/a7?")));
    assert_eq!(restow.count(Request::is_rewrite), 1);
}

#[test]
fn a_corrected_value_leaves_the_record_of_a_crd_that_is_only_reported_on() {
    let plane = operator_plane();
    let widgets = Definition::between(json!({"legacy": text()}), json!({})).install_on(&plane);
    let spec = json!({"spec": {"color": "red", "legacy": "x"}});
    widgets.apply("alice v1", "a", spec).ok();
    widgets.store_as("v2");
    let _operator = operate(&restow(&widgets), "");
    assert_mentions(widgets.record_when("NotSelected"), &["WouldLoseData"]);
    until(|| watches(&widgets) == 1);

    apply_as(&widgets, "alice v1", "a");

    let is_corrected = |record: &Value| reasons(&record["blockers"]) == ["StillServed"];
    eventually(|| widgets.record(), is_corrected);
}

#[test]
fn the_record_follows_a_migration_by_the_command() {
    let plane = operator_plane();
    let [due, with_entries, unproven] = [(); 3].map(|()| due_widgets_on(&plane, 1));
    migrate(&with_entries, "--managed-fields keep").done();
    with_entries.serve("v1", false);
    migrate(&unproven, "--no-trim").done();
    unproven.set_stored_versions(&["v2"]);
    unproven.serve("v1", false);
    let operator = operate(&restow(&due), "");
    let is_unproven = |it: &Kind| operator.metric("restow_unproven_trim", &[("crd", &it.name)]);

    for (widgets, before) in [(&due, 0.0), (&with_entries, 0.0), (&unproven, 1.0)] {
        widgets.record_when("NotSelected");
        assert_eq!(is_unproven(widgets), Some(before));

        migrate(widgets, "").done();

        let record = widgets.record_when("Done");
        assert_eq!(strings(&record["removableVersions"]), ["v1"]);
        assert_eq!(is_unproven(widgets), Some(0.0));
    }
}

#[test]
fn a_migration_by_the_command_ends_the_operators_wait_to_settle() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let _operator = operate(&restow(&widgets), &format!("{} --settle 1h", widgets.name));
    widgets.record_when("Settling");

    migrate(&widgets, "").done();

    assert_eq!(removable(&widgets.record_when("Done")), ["v1"]);
}

#[test]
fn a_write_just_after_a_restart_of_the_api_server_is_not_missed() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    plane.install_own_crds();
    let widgets = due_widgets_on(&plane, 1);
    let operator = operate(&restow(&widgets), &widgets.name);
    widgets.record_when("Done");
    until(|| watches(&widgets) == 1);

    operator
        .running
        .process
        .signal(rustix::process::Signal::STOP);
    plane.restart_api_server();
    apply_as(&widgets, "alice v1", "w0000");
    operator
        .running
        .process
        .signal(rustix::process::Signal::CONT);

    widgets.record_when("StillWritten");
}
