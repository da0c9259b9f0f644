//! The admission policy that refuses to remove a version which is not removable.

use crate::prelude::*;

const GUARD: &str = "/apis/restow.dev/v1alpha1/removalguards/restow";

/// What the server would say to this change of the CRD.
fn dry_run(kind: &Kind, patch: Value) -> Reply {
    kind.plane.api.send(
        "PATCH",
        &format!("{}?dryRun=All", kind.crd_path()),
        "application/json-patch+json",
        &patch,
    )
}

pub fn removal(kind: &Kind) -> Reply {
    dry_run(kind, json!([{"op": "remove", "path": "/spec/versions/0"}]))
}

#[track_caller]
pub fn await_refusal(kind: &Kind, words: &str) {
    let _ = eventually(|| removal(kind), |reply| reply.message().contains(words));
}

/// A new control plane with restow's CRDs and the guard, and its administrator.
pub fn guarded_plane() -> (Arc<ControlPlane>, Restow) {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let administrator = restow_as(&plane, plane.migrator());
    plane.install_own_crds();
    let guard = repository().join("manifests/components/guard/guard.yaml");
    let apply = format!("kubectl apply --server-side -f '{}'", guard.display());
    administrator.script(&apply).ok();
    (plane, administrator)
}

/// Trimmed, so the server itself would let v1 go, while entries still name it.
fn trimmed_widgets(plane: &Arc<ControlPlane>) -> Arc<Kind> {
    let widgets = due_widgets_on(plane, 1);
    migrate(&widgets, "--managed-fields keep").done();
    widgets
}

#[test]
fn it_refuses_only_the_removal_of_a_version_that_is_listed_as_not_removable_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let [held, freed, referenced] = [(); 3].map(|()| trimmed_widgets(&plane));
    super::references::make_child(&referenced);
    let flags = format!("{} {} --references", freed.name, referenced.name);
    let operator = operate(&administrator, &flags);
    held.record_when("NotSelected");
    freed.record_when("Done");
    referenced.record_when("StillReferenced");

    let refusal = eventually(|| removal(&held), |reply| !reply.is_ok());
    assert_mentions(
        refusal.message(),
        &[
            "v1 is not removable",
            &format!("restow check {} --remove v1", held.name),
        ],
    );
    eventually(|| removal(&freed), Reply::is_ok).ok();
    await_refusal(&referenced, "references");
    dry_run(
        &held,
        json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]),
    )
    .ok();
    for (named, is_allowed) in [("v3", false), ("v11", false), ("v3, v1", true), ("", false)] {
        held.annotate("restow.dev/allow-removal", Some(named));
        assert_eq!(removal(&held).is_ok(), is_allowed, "{named}");
    }

    let truth = plane.api.get(GUARD).ok()["spec"].take();
    let is_undone = || plane.api.get(GUARD).body["spec"] == truth;
    let edit = json!({"spec": {"crds": {&held.name: null}}});
    plane.api.merge(GUARD, &edit).ok();
    until(is_undone);
    plane.api.delete(GUARD).ok();
    until(is_undone);

    (administrator.run(&repairing(&referenced, "--retire v1"))).ok();
    eventually(|| removal(&referenced), Reply::is_ok).ok();

    drop(operator);
    removal(&trimmed_widgets(&plane)).ok();
    assert!(!removal(&held).is_ok());
    (administrator.script("kubectl delete crd removalguards.restow.dev")).ok();
    until(|| removal(&held).is_ok());
    plane.restart_api_server();
    removal(&held).ok();
}

/// The server evaluates a policy once for each parameter, and a name stands for one.
#[test]
fn its_one_parameter_holds_what_a_thousand_records_of_the_first_release_say_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let file = repository().join("tests/released/0.1.0/storagemigration.json");
    let mut record: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    plane.etcd.write((0..1000).map(|number| {
        let name = format!("widgets.n{number}.example.com");
        record["metadata"]["name"] = json!(name);
        let key = format!("/registry/restow.dev/storagemigrations/{name}");
        (key, record.to_string())
    }));

    let _operator = operate(&administrator, "");

    let crds = || plane.api.get(GUARD).body["spec"]["crds"].take();
    until(|| crds().as_object().is_some_and(|crds| crds.len() == 1000));
    assert!(crds()["widgets.n7.example.com"]["versions"]["v1"].is_string());
    let bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
    let binding = plane.api.get(&format!("{bindings}/restow-guard")).ok();
    assert_eq!(binding["spec"]["paramRef"]["name"], "restow");
}

#[test]
fn an_upgrade_waits_for_the_record_and_gets_past_the_guard_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let project =
        crate::upgrade::Project::of(&plane, Definition::alike().manifest(&plane), &["v2", "v1"]);
    let witness = trimmed_widgets(&plane);
    project.widgets.make_many("v1", 3);
    let _operator = operate(&administrator, "");
    await_refusal(&witness, "v1 is not removable");

    project.upgrade_to(&["v2"], "--patience 1m").done();

    project.assert_at(&["v2"]);
}

#[test]
fn it_holds_a_version_that_is_served_and_not_stored_while_entries_name_it_from_1_30() {
    let (plane, administrator) = guarded_plane();
    // Nothing is due for any of them, and the version to remove comes first.
    let install = |storage: &str| {
        let all = Definition::alike().manifest(&plane);
        let mut crd = crate::upgrade::release_of(&all, &["v2", "v1"]);
        crd["spec"]["versions"].as_array_mut().unwrap().reverse();
        crd["spec"]["versions"][1]["served"] = json!(storage == "served");
        Kind::install(&plane, crd)
    };
    let [early, late, selected, unserved] = ["served", "served", "served", "unserved"].map(install);
    let apply = |kind: &Kind, writer: &str| {
        (kind.apply(writer, "a", json!({"spec": {"color": "red"}}))).ok();
    };
    apply(&early, "alice v2");
    let operator = operate(&administrator, &selected.name);
    await_refusal(&early, "managedFields entries name it");
    for kind in [&late, &selected, &unserved] {
        until(|| {
            operator
                .metric("restow_unproven_trim", &[("crd", &kind.name)])
                .is_some()
        });
        removal(kind).ok();

        apply(kind, "alice v2");

        await_refusal(kind, "v2 is not removable: managedFields entries name it");
    }

    for kind in [&early, &late, &selected] {
        assert_eq!(kind.record_when("Done")["staleManagers"], json!([]));
        assert_eq!(kind.entries("a"), ["alice Apply v2"]);
        apply(kind, "alice v1");
        eventually(|| removal(kind), Reply::is_ok).ok();
    }
    apply(&late, "bob v2");
    await_refusal(&late, "managedFields entries name it");
}

#[test]
fn a_rollback_from_a_version_that_was_never_stored_gets_past_the_guard_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let project =
        crate::upgrade::Project::of(&plane, Definition::alike().manifest(&plane), &["v2", "v1"]);
    let _operator = operate(&administrator, "");
    project.widgets.make_many("v2", 3);
    let removal = json!([{"op": "remove", "path": "/spec/versions/1"}]);
    until(|| {
        dry_run(&project.widgets, removal.clone())
            .message()
            .contains("v2 is not removable")
    });

    project.upgrade_to(&["v1"], "--patience 1m").done();

    project.assert_at(&["v1"]);
}

#[test]
fn it_holds_a_version_that_entries_name_though_no_record_can_be_written_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let widgets = trimmed_widgets(&plane);
    let proxy = Proxy::answering(&plane.api, |request, _| {
        let (code, body) = (403, json!({"kind": "Status"}));
        let is_write = request.verb == "patch" && request.uri.contains("/storagemigrations/");
        is_write.then_some(Reply { code, body })
    });

    let _operator = operate(&administrator.via(&proxy), "");

    await_refusal(
        &widgets,
        "v1 is not removable: managedFields entries name it",
    );
    let record = format!(
        "/apis/restow.dev/v1alpha1/storagemigrations/{}",
        widgets.name
    );
    assert_eq!(plane.api.get(&record).code, 404);
    migrate(&widgets, "").done();
    eventually(|| removal(&widgets), Reply::is_ok).ok();
}
