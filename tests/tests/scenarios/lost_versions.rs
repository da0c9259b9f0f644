//! `restow repair` of a kind that cannot be listed, since a version went with objects left in it.

use restow_tests::reshape::rename_in_spec;

use crate::prelude::*;

fn remove_by_hand(widgets: &Kind, storage: &str, versions: &[&str]) -> Value {
    widgets.store_as(storage);
    widgets.set_stored_versions(&[storage]);
    for version in versions {
        widgets.remove(version).ok();
    }
    assert!(!widgets.list(storage).is_ok());
    definition(widgets)
}

/// The CRD's spec, and who owns it.
fn definition(widgets: &Kind) -> Value {
    let mut crd = widgets.crd();
    let entries = crd["metadata"]["managedFields"].as_array_mut().unwrap();
    entries.retain(|entry| entry["subresource"] != "status");
    json!([
        crd["spec"],
        crd["metadata"]["managedFields"],
        crd["metadata"]["annotations"]
    ])
}

#[track_caller]
fn repair(widgets: &Kind, flags: &str) -> Outcome {
    restow(widgets).run(&repairing(widgets, &format!("--settle 0s {flags}")))
}

#[test]
fn objects_in_two_lost_versions_end_up_whole_and_the_crd_as_it_was() {
    let plane = ControlPlane::exclusive();
    let widgets = Definition::alike()
        .version("v3", Definition::usual_spec())
        .install_on(&plane);
    widgets.make_many("v1", 15);
    widgets.store_as("v2");
    widgets.make_usual("v2", "x");
    let (objects, owners) = (widgets.essence(), widgets.owners("v1", "w0000"));
    let crd = remove_by_hand(&widgets, "v3", &["v1", "v2"]);

    assert_eq!(
        strings(&repair(&widgets, "--dry-run").done()["lostVersions"]),
        ["v1"]
    );
    assert_eq!(definition(&widgets), crd);
    let report = repair(&widgets, "").done();

    assert_eq!(strings(&report["lostVersions"]), ["v1", "v2"]);
    widgets.assert_migrated_to("v3");
    until(|| widgets.list("v1").code == 404);
    assert_eq!(
        (widgets.essence(), widgets.owners("v3", "w0000")),
        (objects, owners)
    );
    assert_eq!(definition(&widgets), crd);
}

#[test]
fn a_value_that_would_be_lost_keeps_the_version_back_until_the_loss_is_accepted() {
    let plane = ControlPlane::exclusive();
    let widgets = widgets_with_data_at_risk(&plane);
    widgets.make_usual("v2", "b");
    let crd = remove_by_hand(&widgets, "v2", &["v1"]);

    let blocker = repair(&widgets, "").blocked_by("WouldLoseData");

    assert_eq!(strings(&blocker["paths"]), ["spec.legacy"]);
    widgets.assert_held_in("v1", &["a"]);
    assert_eq!(widgets.stored("a")["spec"]["legacy"], "hunter2");
    widgets.list("v2").ok();
    let steps = check(&widgets, "").exits(1).report()["steps"].take();
    assert_mentions(&steps[0]["command"], &["restow repair"]);
    repair(&widgets, "--allow-loss spec.legacy").done();
    widgets.assert_migrated_to("v2");
    assert_eq!(definition(&widgets), crd);
}

#[test]
fn behind_a_webhook_the_version_comes_back_only_if_the_webhook_converts_it() {
    let (plane, knows_v1) = (ControlPlane::exclusive(), Arc::new(AtomicBool::new(true)));
    let knows = knows_v1.clone();
    let webhook = Webhook::conversion(move |object, to| {
        if !knows.load(Relaxed) {
            return Err("v1 is unknown".to_owned());
        }
        rename_in_spec(object, to, "colour", "color");
        rename_in_spec(object, to, "listeners", "ports");
        Ok(())
    });
    let ports = keyed("name", json!({"name": text(), "port": integer()}));
    let labels = with(map(text()), json!({"x-kubernetes-map-type": "atomic"}));
    let widgets = Definition::empty()
        .version(
            "v1",
            json!({"colour": text(), "listeners": ports, "kept": ports, "selector": labels}),
        )
        .version(
            "v2",
            json!({"color": text(), "ports": ports, "kept": ports, "selector": labels}),
        )
        .converted_by(&webhook)
        .install_on(&plane);
    let item = |name| json!([{"name": name, "port": 80}]);
    let alice =
        json!({"colour": "red", "listeners": item("a"), "kept": item("a"), "selector": {"x": "y"}});
    widgets.apply("alice v1", "a", json!({"spec": alice})).ok();
    widgets
        .apply(
            "bob v1",
            "a",
            json!({"spec": {"listeners": item("b"), "kept": item("b")}}),
        )
        .ok();
    let owners = widgets.owners("v2", "a");
    let crd = remove_by_hand(&widgets, "v2", &["v1"]);

    knows_v1.store(false, Relaxed);
    assert_mentions(
        repair(&widgets, "").blocked_by("ListFailed"),
        &["webhook still converts v1"],
    );
    assert_eq!(
        (definition(&widgets), widgets.stored_versions()),
        (crd.clone(), vec!["v2".into()])
    );

    knows_v1.store(true, Relaxed);
    repair(&widgets, "").done();
    widgets.assert_migrated_to("v2");
    assert_eq!(
        (widgets.owners("v2", "a"), definition(&widgets)),
        (owners, crd)
    );
}
