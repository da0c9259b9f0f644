//! Stale entries under conversion `None`.

use crate::prelude::*;

#[test]
fn a_cluster_where_apply_is_already_broken_is_repaired() {
    let widgets = due_widgets(2);
    let owners = widgets.owners("v2", "w0000");
    for name in ["w0000", "w0001"] {
        widgets.update("other-migrator v2", name, json!({})).ok();
    }
    widgets.set_stored_versions(&["v2"]);
    widgets.remove("v1").ok();
    assert_eq!(
        widgets
            .apply("alice v2", "w0000", json!({"spec": {"color": "red"}}))
            .code,
        500
    );

    migrate(&widgets, "--settle 1h").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.owners("v2", "w0000"), owners);
    let applied = widgets
        .apply("alice v2", "w0000", json!({"spec": {"color": "red"}}))
        .ok();
    assert_eq!(
        applied["spec"],
        json!({"color": "red", "size": 3, "limits": {"cpu": "1"}})
    );
}

#[test]
fn entries_that_become_one_are_united() {
    let widgets = due_widgets(1);
    widgets
        .update("bob v2", "w0000", json!({"spec": {"replicas": 2}}))
        .ok();
    assert_eq!(widgets.entries("w0000").len(), 4);

    migrate(&widgets, "").done();

    assert_eq!(
        widgets.entries("w0000"),
        [
            "alice Apply v2",
            "bob Update v2",
            "controller Apply v2 status"
        ]
    );
    let owners = widgets.owners("v2", "w0000");
    assert_eq!(
        [
            owners_of(&owners, "/spec/size"),
            owners_of(&owners, "/spec/replicas")
        ],
        [["bob"], ["bob"]]
    );
}

#[test]
fn one_managers_spec_status_and_scale_entries_stay_apart_from_1_29() {
    let scale =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let widgets = Definition::alike()
        .edited(|crd| {
            (0..2).for_each(|index| {
                crd["spec"]["versions"][index]["subresources"]["scale"] = scale.clone()
            })
        })
        .install();
    widgets
        .apply(
            "alice v1",
            "a",
            json!({"spec": {"color": "red", "replicas": 1}}),
        )
        .ok();
    widgets
        .apply(
            "alice v1 status",
            "a",
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();
    widgets
        .update("alice v1 scale", "a", json!({"spec": {"replicas": 4}}))
        .ok();
    assert_eq!(
        widgets.entries("a"),
        [
            "alice Apply v1",
            "alice Apply v1 status",
            "alice Update v1 scale"
        ]
    );
    widgets.store_as("v2");

    migrate(&widgets, "").done();

    widgets.remove("v1").ok();
    assert_eq!(
        widgets.entries("a"),
        [
            "alice Apply v2",
            "alice Apply v2 status",
            "alice Update v2 scale"
        ]
    );
    assert_eq!(
        widgets.left_by("alice v2", "a", json!({})),
        json!({"spec": {"replicas": 4}, "status": {"phase": "Ready"}})
    );
    let left = widgets.left_by("alice v2 status", "a", json!({"status": {"replicas": 1}}));
    assert_eq!(
        left,
        json!({"spec": {"color": "red", "replicas": 4}, "status": {"replicas": 1}})
    );
    assert_eq!(
        owners_of(&widgets.owners("v2", "a"), "/spec/replicas"),
        ["alice scale"]
    );
}

#[test]
fn ownership_follows_changes_of_list_type() {
    let rule = json!({"name": text(), "path": text(), "weight": integer()});
    let (atomic, by_name, by_path) = (
        list(object(rule.clone())),
        keyed("name", rule.clone()),
        keyed("path", rule),
    );
    let widgets = Definition::between(
        json!({"divided": atomic, "joined": by_name, "rekeyed": by_name, "tags": list(text())}),
        json!({"divided": by_name, "joined": atomic, "rekeyed": by_path, "tags": set(text())}),
    )
    .install();
    let rule = |name: &str| json!({"name": name, "path": format!("/{name}"), "weight": 1});
    let spec = json!({
        "divided": [rule("a"), rule("b")],
        "joined": [rule("a")],
        "rekeyed": [rule("a")],
        "tags": ["x", "y"],
    });
    widgets.apply("alice v1", "a", json!({"spec": spec})).ok();
    widgets
        .apply(
            "bob v1",
            "a",
            json!({"spec": {"joined": [rule("b")], "rekeyed": [rule("b")]}}),
        )
        .ok();
    widgets.store_as("v2");

    migrate(&widgets, "").done();

    widgets.remove("v1").ok();
    let owners = widgets.owners("v2", "a");
    assert_eq!(owners_of(&owners, "/spec/divided/1/weight"), ["alice"]);
    assert_eq!(
        owners_of(&owners, "/spec/joined/0/weight"),
        ["alice", "bob"]
    );
    assert_eq!(owners_of(&owners, "/spec/rekeyed/1/weight"), ["bob"]);
    let left = widgets.left_by(
        "alice v2",
        "a",
        json!({"spec": {"divided": [rule("b")], "tags": ["y"]}}),
    );
    let spec = json!({
        "divided": [rule("b")],
        "joined": [rule("a"), rule("b")],
        "rekeyed": [rule("b")],
        "tags": ["y"],
    });
    assert_eq!(left["spec"], spec);
}

#[test]
fn a_new_default_costs_no_entry_and_restow_owns_nothing() {
    let tier = with(text(), json!({"default": "basic"}));
    let widgets = Definition::between(json!({}), json!({"tier": tier})).install();
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");

    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(
        widgets.entries("a"),
        [
            "alice Apply v2",
            "bob Update v2",
            "controller Apply v2 status"
        ]
    );
    assert_eq!(widgets.stored("a")["spec"]["tier"], "basic");
    widgets
        .apply("carol v2", "a", json!({"spec": {"tier": "premium"}}))
        .ok();
}

fn widgets_with_a_default_inside_an_atomic_list() -> Arc<Kind> {
    let rules = |more| json!({"rules": list(object(with(json!({"name": text()}), more)))});
    let weight = with(integer(), json!({"default": 1}));
    let widgets = Definition::between(rules(json!({})), rules(json!({"weight": weight}))).install();
    widgets
        .apply("alice v1", "a", json!({"spec": {"rules": [{"name": "x"}]}}))
        .ok();
    widgets.store_as("v2");
    Arc::new(widgets)
}

#[test]
fn a_new_default_inside_an_atomic_list_leaves_the_list_with_its_owner() {
    let widgets = widgets_with_a_default_inside_an_atomic_list();

    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(
        owners_of(&widgets.owners("v2", "a"), "/spec/rules/0/name"),
        ["alice"]
    );
}

#[test]
fn a_kill_between_the_two_patches_of_a_default_costs_no_owner() {
    let widgets = widgets_with_a_default_inside_an_atomic_list();
    let rewrites = Arc::new(AtomicUsize::new(0));
    let seen = rewrites.clone();
    let proxy = Proxy::to(&widgets.plane.api, move |request| {
        match request.is_rewrite() {
            true if seen.fetch_add(1, Relaxed) > 0 => Fate::Hang,
            _ => Fate::Forward,
        }
    });
    let killed = restow(&widgets).via(&proxy).spawn(&migration(&widgets, ""));
    until(|| rewrites.load(Relaxed) == 2);
    drop(killed);
    assert!(
        widgets
            .entries("a")
            .iter()
            .all(|entry| entry.starts_with("restow"))
    );

    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(
        owners_of(&widgets.owners("v2", "a"), "/spec/rules/0/name"),
        ["alice"]
    );
}

#[test]
fn prune_drops_stale_entries_and_invents_no_owner() {
    let widgets = due_widgets(2);
    widgets
        .apply("carol v2", "w0001", json!({"spec": {"replicas": 1}}))
        .ok();

    migrate(&widgets, "--managed-fields prune").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.entries("w0001"), ["carol Apply v2"]);
    let entries = &widgets.stored("w0000")["metadata"]["managedFields"];
    assert_eq!(
        (entries[0]["fieldsV1"].clone(), entries.get(1)),
        (json!({"f:metadata": {"f:name": {}}}), None)
    );
    widgets
        .apply("dave v2", "w0000", json!({"spec": {"color": "blue"}}))
        .ok();
    assert!(
        !widgets
            .entries("w0000")
            .iter()
            .any(|entry| entry.starts_with("before-first-apply"))
    );
}

#[test]
fn keep_trims_and_says_that_the_version_is_not_removable() {
    let widgets = due_widgets(1);
    let entries = widgets.entries("w0000");

    let report = migrate(&widgets, "--managed-fields keep").done();

    assert_eq!(
        (widgets.stored_in("v2").len(), widgets.stored_versions()),
        (1, vec!["v2".into()])
    );
    assert_eq!(widgets.entries("w0000"), entries);
    assert_eq!(removable(&report), NONE);
}

#[test]
fn status_can_be_written_before_and_after_without_a_watch_cache() {
    let plane = ControlPlane::start(Setup {
        flags: &["--watch-cache=false"],
        ..Setup::default()
    })
    .unwrap();
    let widgets = due_widgets_on(&plane, 2);
    widgets
        .apply(
            "controller v2 status",
            "w0000",
            json!({"status": {"phase": "Before"}}),
        )
        .ok();

    migrate(&widgets, "").done();

    widgets.remove("v1").ok();
    for name in ["w0000", "w0001"] {
        widgets
            .apply(
                "controller v2 status",
                name,
                json!({"status": {"phase": "After"}}),
            )
            .ok();
        widgets
            .update("scaler v2 status", name, json!({"status": {"replicas": 1}}))
            .ok();
        assert_eq!(widgets.entries(name).len(), 4);
    }
    widgets.assert_migrated_to("v2");
}
