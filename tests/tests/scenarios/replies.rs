//! Answers of 200 and 404 that do not mean what they seem to.

use crate::prelude::*;

#[test]
fn an_object_in_a_deleted_namespace_is_not_taken_for_deleted() {
    let widgets = Definition::alike().install();
    widgets.plane.create_namespace("doomed");
    widgets.make_usual("v1", "doomed/a");
    widgets.make_usual("v1", "b");
    widgets.store_as("v2");
    widgets.plane.etcd.erase("/registry/namespaces/doomed");
    until(|| {
        widgets
            .update("admin v2 dry-run", "doomed/a", json!({}))
            .code
            == 404
    });

    let blocker = migrate(&widgets, "").blocked_by("NamespaceGone");

    widgets.assert_held_in("v1", &["doomed/a"]);
    assert_mentions(blocker, &["doomed/a", "Create the namespace again"]);
    widgets.plane.create_namespace("doomed");
    migrate(&widgets, "").done();
    widgets.assert_migrated_to("v2");
}

#[test]
fn an_object_that_a_write_would_delete_is_left_alone() {
    let widgets = due_widgets(3);
    widgets
        .update(
            "holder v1",
            "w0000",
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        )
        .ok();
    widgets.delete("v1", "w0000").ok();
    widgets.tamper("w0001", |object| {
        object["metadata"]["deletionTimestamp"] = json!("2025-01-01T00:00:00Z")
    });

    migrate(&widgets, "").blocked_by("Terminating");

    widgets.assert_held_in("v1", &["w0001"]);
    assert_eq!(widgets.stored_in("v2"), ["w0000", "w0002"]);
}

#[test]
fn a_field_that_changed_type_costs_no_entry() {
    let widgets =
        Definition::between(json!({"weight": text()}), json!({"weight": integer()})).install();
    widgets.make_many("v1", 20);
    widgets
        .apply("carol v1", "w0019", json!({"spec": {"weight": "heavy"}}))
        .ok();
    widgets.store_as("v2");
    let untouched = widgets.stored("w0019");

    let report = migrate(&widgets, "").exits(1).report();

    widgets.assert_held_in("v1", &["w0019"]);
    assert_eq!(widgets.stored("w0019"), untouched);
    assert_eq!(strings(&report["blockers"][0]["paths"]), ["spec.weight"]);
}

#[test]
fn an_object_that_would_outgrow_etcd_is_held() {
    let long_default = with(text(), json!({"default": "x".repeat(20_000)}));
    let widgets = Definition::between(json!({}), json!({"padding": long_default})).install();
    let mut limits = json!({"big": "x".repeat((3 << 19) - 40_000)});
    (0..1000).for_each(|key| limits[format!("key{key:04}")] = json!(""));
    widgets
        .apply("alice v1", "big", json!({"spec": {"limits": limits}}))
        .ok();
    widgets.store_as("v2");

    migrate(&widgets, "").blocked_by("TooLarge");

    widgets.assert_held_in("v1", &["big"]);
    assert_eq!(widgets.entries("big"), ["alice Apply v1"]);
}

#[test]
fn entries_that_come_back_wrong_are_put_back_and_the_sweep_stops() {
    let widgets = due_widgets(5);
    let (essence, has_struck) = (widgets.essence(), AtomicBool::new(false));
    let _webhook = Webhook::admission(&widgets, "w0000", move |request| {
        match request["dryRun"] == false
            && request["name"] == "w0001"
            && !has_struck.swap(true, Relaxed)
        {
            true => {
                Admission::Patch(json!([{"op": "remove", "path": "/metadata/managedFields/0"}]))
            }
            false => Admission::Allow,
        }
    });

    let blocker = migrate(&widgets, "--concurrency 1").blocked_by("EntriesDamaged");

    assert_eq!(widgets.essence(), essence);
    widgets.assert_held_in("v1", &["w0002", "w0003", "w0004"]);
    assert_mentions(blocker, &["w0001", "put back"]);
}

#[test]
fn an_object_that_restow_cannot_read_is_one_named_blocker() {
    let widgets = Definition::between(
        json!({"free": anything(), "legacy": text()}),
        json!({"free": anything()}),
    )
    .install();
    widgets.make_many("v1", 3);
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    assert!(
        widgets
            .apply("carol v1", "w0001", json!({"spec": {"free": deep}}))
            .is_ok()
    );
    widgets.store_as("v2");

    let blocker = migrate(&widgets, "--retire v1").blocked_by("Malformed");

    widgets.assert_held_in("v1", &["w0001"]);
    assert_eq!(strings(&blocker["objects"]), ["default/w0001"]);
    restow(&widgets)
        .script(commands_in(&blocker["remedy"])[0])
        .ok();
    assert!(widgets.delete("v2", "w0001").is_ok());
    migrate(&widgets, "--retire v1").done();
}

#[test]
fn an_answer_that_restow_does_not_know_is_quoted_without_values() {
    let widgets = due_widgets(1);
    let proxy = Proxy::answering(&widgets.plane.api, |request, _| {
        let body = json!({"message": "the quota plugin has no room for red"});
        request.is_patch().then_some(Reply { code: 500, body })
    });

    let outcome = restow(&widgets)
        .via(&proxy)
        .run(&migration(&widgets, "--patience 1s"));

    let blocker = outcome.blocked_by("RequestFailed");
    assert_mentions(
        &blocker["message"],
        &["500", "the quota plugin has no room for *"],
    );
    restow(&widgets)
        .script(commands_in(&blocker["remedy"])[0])
        .ok();
    migrate(&widgets, "").done();
}

#[test]
fn a_deleted_object_of_a_kind_called_namespaces_is_not_taken_for_a_gone_namespace() {
    let widgets = Definition::alike()
        .edited(|crd| crd["spec"]["names"]["plural"] = json!("namespaces"))
        .install();
    widgets.make_many("v1", 3);
    widgets.store_as("v2");
    let widgets = Arc::new(widgets);

    for (flags, deleted) in [
        ("--concurrency 1 --dry-run", "w0002"),
        ("--concurrency 1", "w0001"),
    ] {
        let delete = move |widgets: &Kind| drop(widgets.delete("v2", deleted).ok());

        migrate_with(&widgets, flags, (1, Request::is_patch), delete).done();
    }

    widgets.assert_migrated_to("v2");
}

#[test]
fn a_full_etcd_is_named_and_stops_the_sweep() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let widgets = due_widgets_on(&plane, 40);
    let restow = restow(&widgets);
    plane.etcd.set_out_of_space(true);

    let blocker = restow
        .run(&migration(&widgets, "--concurrency 2"))
        .blocked_by("EtcdFull");

    assert_mentions(blocker, &["etcd is out of space", "NOSPACE"]);
    assert!(restow.count(Request::is_rewrite) <= 2);
    assert_eq!(widgets.stored_in("v1").len(), 40);
    plane.etcd.set_out_of_space(false);
    migrate(&widgets, "").done();
    widgets.assert_migrated_to("v2");
}
