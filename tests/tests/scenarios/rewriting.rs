//! Every object is stored anew, and nothing else about it changes.

use crate::prelude::*;

#[test]
fn after_removal_applies_conflict_and_prune_as_before() {
    let widgets = due_widgets(3);
    let (essence, owners) = (widgets.essence(), widgets.owners("v2", "w0001"));
    assert_eq!(owners_of(&owners, "/spec/ports/1/port"), ["alice"]);
    assert_eq!(widgets.remove("v1").code, 422);

    let report = migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(
        widgets.essence(),
        essence,
        "values, entry times and generations stay"
    );
    assert_eq!(removable(&report), ["v1"]);
    widgets.remove("v1").ok();
    assert_eq!(widgets.owners("v2", "w0001"), owners);
    let applied = widgets
        .apply(
            "alice v2",
            "w0001",
            json!({"spec": {"ports": [{"name": "web", "port": 80}]}}),
        )
        .ok();
    assert_eq!(
        applied["spec"],
        json!({"ports": [{"name": "web", "port": 80}], "size": 3, "limits": {"cpu": "1"}})
    );
}

#[test]
fn each_object_costs_one_guarded_patch_of_its_metadata() {
    let widgets = due_widgets(130);
    let restow = restow(&widgets);

    restow.run(&migration(&widgets, "")).done();

    widgets.assert_migrated_to("v2");
    let requests = restow.requests();
    let patches: Vec<_> = requests
        .iter()
        .filter(|request| request.is_patch())
        .collect();
    assert!(patches[0].is_dry_run());
    assert_eq!(restow.count(Request::is_rewrite), 130);
    assert!(patches.len() <= 130 + 16);
    for patch in patches {
        let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
        assert_eq!(keys(&patch.body), ["metadata"]);
        assert_eq!(
            keys(&patch.body["metadata"]),
            ["managedFields", "resourceVersion"]
        );
    }
    let lists: Vec<_> = requests
        .iter()
        .filter(|request| request.verb == "list")
        .collect();
    assert!(lists.len() > 2 && lists.iter().all(|list| list.uri.contains("limit=")));
    assert!(
        requests
            .iter()
            .all(|request| request.user_agent.starts_with("restow/"))
    );
}

#[test]
fn a_second_run_writes_nothing_unless_forced() {
    let widgets = due_widgets(2);
    migrate(&widgets, "").done();
    let restow = restow(&widgets);

    restow.run(&migration(&widgets, "")).done();
    assert_eq!(restow.count(|request| request.verb == "patch"), 0);
    restow.run(&migration(&widgets, "--force")).done();
    assert_eq!(restow.count(Request::is_rewrite), 2);
}

#[test]
fn an_object_is_due_whatever_its_entries_say() {
    let widgets = Definition::alike().install();
    widgets.make_usual("v2", "written-through-v2");
    widgets.make_usual("v1", "no-entries");
    widgets
        .update(
            "admin v1",
            "no-entries",
            json!({"metadata": {"managedFields": [{}]}}),
        )
        .ok();
    widgets.store_as("v2");
    assert_eq!(widgets.stored_in("v1").len(), 2);

    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.entries("no-entries"), NONE);
}

#[test]
fn unusual_values_come_through_unchanged() {
    let fields = json!({
        "template": with(anything(), json!({"x-kubernetes-embedded-resource": true})),
        "free": anything(),
        "ratios": set(json!({"type": "number"})),
        "ids": keyed("id", json!({"id": integer(), "on": boolean()})),
    });
    let widgets = Definition::between(fields.clone(), fields).install();
    let spec = json!({
        "template": {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"labels": {"a": "b"}},
            "spec": {"x": [1, {"y": 2}]},
        },
        "free": {
            "größe": {"日本語": "✓", "a.b/c": "<&>\u{2028}"},
            "tiny": 5e-324,
            "third": 0.300_000_000_000_000_04,
        },
        "size": i64::MAX,
        "ratios": [0.1, 1.5e-7, 2.5],
        "ids": [{"id": 9_007_199_254_740_993_i64, "on": true}],
        "ports": [{"name": "é\"<\\>", "port": i64::MIN}],
        "limits": {"ключ": "x"},
    });
    widgets.apply("alice v1", "odd", json!({"spec": spec})).ok();
    widgets.store_as("v2");
    let (essence, owners) = (widgets.essence(), widgets.owners("v2", "odd"));

    migrate(&widgets, "").done();

    widgets.assert_migrated_to("v2");
    // On any write the server rounds a list key in an entry to a float, and still matches it with
    // its item.
    let rounded = json!(essence).to_string().replace(r#"993}""#, r#"992}""#);
    assert_eq!(json!(widgets.essence()).to_string(), rounded);
    assert_eq!(widgets.stored("odd")["spec"], spec);
    widgets.remove("v1").ok();
    assert_eq!(widgets.owners("v2", "odd"), owners);
}

#[test]
fn a_cluster_scoped_kind_migrates() {
    let widgets = Definition::alike().cluster_scoped().install();
    widgets.make_many("v1", 2);
    widgets.store_as("v2");

    migrate(&widgets, "").done();

    assert_eq!(widgets.stored_in("v2"), ["w0000", "w0001"]);
    widgets.assert_migrated_to("v2");
}

#[test]
fn a_kind_without_objects_is_trimmed() {
    let widgets = Definition::alike().install();
    widgets.store_as("v2");

    migrate(&widgets, "").done();

    assert_eq!(widgets.stored_versions(), ["v2"]);
}

#[test]
fn objects_of_three_versions_in_several_namespaces_end_in_one() {
    let widgets = Definition::alike()
        .version("v3", Definition::usual_spec())
        .install();
    widgets.plane.create_namespace("other");
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");
    widgets.make_usual("v2", "other/a");
    widgets
        .update("carol v1", "other/a", json!({"spec": {"replicas": 1}}))
        .ok();
    widgets.store_as("v3");
    let essence = widgets.essence();

    let report = migrate(&widgets, "").done();

    widgets.assert_migrated_to("v3");
    assert_eq!(widgets.essence(), essence);
    assert_eq!(removable(&report), ["v1", "v2"]);
}

#[test]
fn the_storage_version_need_not_be_served() {
    let widgets = Definition::alike()
        .version("v3", Definition::usual_spec())
        .install();
    widgets.make_usual("v1", "a");
    widgets.serve("v3", false);
    widgets.store_as("v3");

    migrate(&widgets, "").done();

    assert_eq!(widgets.stored_in("v3"), ["a"]);
    assert_eq!(
        widgets.entries("a"),
        [
            "alice Apply v2",
            "bob Update v2",
            "controller Apply v2 status"
        ]
    );
    assert_eq!(widgets.stored_versions(), ["v3"]);
}

#[test]
fn a_rollback_leaves_entries_in_the_newer_version_until_it_is_retired() {
    let widgets = Definition::alike().install();
    widgets.store_as("v2");
    widgets.make_usual("v2", "a");
    widgets.store_as("v1");
    let entries = widgets.entries("a");

    let report = migrate(&widgets, "").done();

    assert_eq!(
        (widgets.stored_in("v1"), widgets.stored_versions()),
        (vec!["a".into()], vec!["v1".into()])
    );
    assert_eq!(widgets.entries("a"), entries);
    assert_eq!(removable(&report), NONE);
    assert_eq!(removable(&migrate(&widgets, "--retire v2").done()), ["v2"]);
    widgets.assert_migrated_to("v1");
}

#[test]
fn a_write_between_the_read_and_the_patch_is_kept() {
    let widgets = due_widgets(1);

    migrate_with(&widgets, "", (1, Request::is_rewrite), |widgets| {
        widgets
            .apply(
                "carol v1 force",
                "w0000",
                json!({"spec": {"color": "blue"}}),
            )
            .ok();
    })
    .done();

    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.stored("w0000")["spec"]["color"], "blue");
    assert_eq!(
        owners_of(&widgets.owners("v2", "w0000"), "/spec/color"),
        ["carol"]
    );
}

#[test]
fn writers_that_race_with_the_sweep_lose_nothing() {
    let widgets = due_widgets(40);
    let names = Vec::from_iter(widgets.snapshot().into_keys());

    std::thread::scope(|scope| {
        for writer in ["one", "two"] {
            let (widgets, names) = (&widgets, &names);
            scope.spawn(move || {
                for name in names.iter().rev() {
                    widgets
                        .apply(
                            &format!("{writer} v2"),
                            name,
                            json!({"spec": {"limits": {writer: name}}}),
                        )
                        .ok();
                }
            });
        }
        migrate(&widgets, "--qps 100").done();
    });

    widgets.assert_migrated_to("v2");
    for name in &names {
        assert_eq!(
            widgets.stored(name)["spec"]["limits"],
            json!({"cpu": "1", "one": name, "two": name})
        );
        assert_eq!(widgets.entries(name).len(), 5);
    }
}

#[test]
fn an_object_deleted_during_the_sweep_is_no_blocker() {
    let widgets = due_widgets(2);

    migrate_with(&widgets, "", (1, Request::is_rewrite), |widgets| {
        drop(widgets.delete("v2", "w0001").ok())
    })
    .done();

    assert_eq!(widgets.stored_in("v2"), ["w0000"]);
    widgets.assert_migrated_to("v2");
}
