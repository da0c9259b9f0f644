//! `restow repair` of a kind that cannot be listed, since a version went with objects left in it.

use restow_tests::reshape::rename_in_spec;

use crate::{
    prelude::*,
    upgrade::staging::{after, before, is_removal, is_trim, versions_in},
};

pub fn remove_by_hand(widgets: &Kind, storage: &str, versions: &[&str]) -> Value {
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

#[test]
fn an_old_client_cannot_write_the_version_that_has_come_back() {
    let plane = ControlPlane::exclusive();
    let widgets = due_widgets_on(&plane, 1);
    remove_by_hand(&widgets, "v2", &["v1"]);
    let restow = restow(&widgets);
    let _staged = before(&restow, &widgets, is_removal, |widgets| {
        let refusal = widgets.update("bob v1", "w0000", json!({"spec": {"size": 9}}));
        assert_mentions(
            refusal.body,
            &["v1 was removed", &widgets.api_version("v2")],
        );
        assert_eq!(widgets.post("bob v1", "new", json!({})).code, 422);
    });

    restow.run(&repairing(&widgets, "--settle 0s")).done();

    widgets.assert_migrated_to("v2");
    widgets.apply("carol v2", "w0000", json!({})).ok();
}

#[test]
fn no_write_drops_a_value_of_a_lost_version_however_long_the_repair_waits() {
    let drops_legacy = Webhook::conversion(|object, _| {
        object["spec"]
            .as_object_mut()
            .map(|spec| spec.remove("legacy"));
        Ok(())
    });
    for webhook in [None, Some(&drops_legacy)] {
        let plane = ControlPlane::exclusive();
        let definition = Definition::between(json!({"legacy": text()}), json!({}));
        let definition = webhook
            .into_iter()
            .fold(definition, Definition::converted_by);
        let widgets = Arc::new(definition.install_on(&plane));
        let relic = json!({"metadata": {"generateName": "a-"}, "spec": {"legacy": "hunter2"}});
        widgets.apply("alice v1", "a", relic).ok();
        widgets.make_usual("v1", "b");
        widgets.make_usual("v1", "kube-public/a");
        remove_by_hand(&widgets, "v2", &["v1"]);
        let reconcile = |widgets: &Kind, name: &str| {
            widgets.update(
                "controller v2 status",
                name,
                json!({"status": {"phase": "Up"}}),
            )
        };
        let restow = restow(&widgets);
        let is_back = after(|request| versions_in(request).len() == 2);
        let _staged = before(&restow, &widgets, is_back, move |widgets| {
            until(|| widgets.list("v2").is_ok());
            assert_eq!(reconcile(widgets, "a").code, 422);
        });

        let outcome = restow.run(&repairing(&widgets, "--settle 0s --backup saved"));

        assert_eq!(
            reasons(&outcome.report()["blockers"]),
            ["WouldLoseData", "RepairUnfinished", "RepairUnfinished"]
        );
        assert_eq!(reconcile(&widgets, "a").code, 422);
        reconcile(&widgets, "b").ok();
        widgets.assert_held_in("v1", &["a", "kube-public/a"]);
        assert_eq!(widgets.stored("a")["spec"]["legacy"], "hunter2");
        assert_mentions(restow.script("cat saved/*/*/a/*").ok(), &["hunter2"]);

        restow
            .script(commands_in(&outcome.cause("Closed")["remedy"])[0])
            .ok();
        let moved = json!({"spec": {"color": "hunter2"}});
        until(|| widgets.update("alice v2", "a", moved.clone()).is_ok());
        let again = outcome.cause("RepairUnfinished")["remedy"].take();
        assert_mentions(&again, &["--backup 'saved'", "--settle 0s"]);
        restow.script(commands_in(&again)[0]).ok();
        widgets.assert_migrated_to("v2");
    }
}

#[test]
fn a_repair_that_is_cut_off_exposes_nothing_and_goes_on() {
    for moment in [is_trim as fn(&Request) -> bool, Request::is_rewrite] {
        let plane = ControlPlane::exclusive();
        let widgets = Arc::new(widgets_with_data_at_risk(&plane));
        widgets.make_usual("v2", "b");
        let crd = remove_by_hand(&widgets, "v2", &["v1"]);
        let proxy = Proxy::to(&plane.api, move |request| match moment(request) {
            true => Fate::Drop,
            false => Fate::Forward,
        });
        let cut_off = restow(&widgets).via(&proxy);
        let _ = cut_off
            .run(&repairing(&widgets, "--settle 0s --patience 0s"))
            .exits(1);

        assert!(
            !widgets
                .update("bob v2", "a", json!({"spec": {"size": 1}}))
                .is_ok()
        );
        until(|| {
            widgets
                .update("bob v2", "b", json!({"spec": {"size": 1}}))
                .is_ok()
        });
        repair(&widgets, "--allow-loss spec.legacy").done();
        assert_eq!(definition(&widgets), crd);
    }
}

#[test]
fn without_the_right_to_rewrite_the_objects_the_version_stays_away() {
    let plane = ControlPlane::exclusive();
    let widgets = due_widgets_on(&plane, 1);
    let crd = remove_by_hand(&widgets, "v2", &["v1"]);
    let guest = restow_as(&plane, plane.guest());
    let rules = [
        json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}),
        json!({"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["patch"]}),
    ];
    plane.grant(&guest.user, &rules);

    for flags in ["--dry-run", "--settle 0s"] {
        let cause = guest
            .run(&repairing(&widgets, flags))
            .exits(2)
            .cause("Forbidden");

        assert_mentions(cause, &["cannot patch widgets"]);
    }
    assert_eq!(definition(&widgets), crd);
}
