//! Plain `kubectl apply`, which keeps its manifest in an annotation.

use restow_tests::reshape::Conversion;

use crate::{
    prelude::*,
    upgrade::{Project, release_of, renaming, upgrading},
};

fn kubectl_applies(project: &Project, version: &str, spec: Value) {
    let manifest = project
        .widgets
        .manifest(version, "a", json!({"spec": spec}));
    project.restow.write("a.json", manifest);
    project
        .restow
        .script("rm -rf .kube; kubectl apply -f a.json")
        .ok();
}

#[test]
fn after_an_upgrade_an_apply_removes_a_renamed_field_and_keeps_everyone_elses() {
    let (definition, _webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let project = Project::at(definition, &["v1"]);
    let widgets = &project.widgets;
    kubectl_applies(&project, "v1", json!({"colour": "red"}));
    widgets
        .update("bob v1", "a", json!({"spec": {"size": 3}}))
        .ok();
    let managers = |version| Vec::from_iter(widgets.owners(version, "a").into_values());
    let before = managers("v1");

    let report = project.upgrade_to(&["v2"], "").done();

    assert_eq!(reasons(&report["notices"]), NONE);
    assert_eq!(managers("v2"), before);
    assert!(!widgets.entries("a").concat().contains("restow"));
    kubectl_applies(&project, "v2", json!({}));
    assert_eq!(widgets.stored("a")["spec"], json!({"size": 3}));
}

#[test]
fn whatever_the_webhook_does_the_annotation_holds_the_objects_new_shape_and_can_be_restored() {
    for (section, change) in Conversion::everything().changes {
        if section != restow_tests::reshape::Section::Spec {
            continue;
        }
        let conversion = Conversion::of(&[change.name]);
        let webhook = conversion.webhook();
        let project = Project::at(conversion.definition(&webhook), &["v2", "v1"]);
        let (widgets, mut spec) = (&project.widgets, json!({}));
        for piece in (change.sample)(1) {
            restow_tests::reshape::merge(&mut spec, &piece);
        }
        kubectl_applies(&project, "v1", spec);
        let annotation = |version| {
            let name = "kubectl.kubernetes.io/last-applied-configuration";
            let text = widgets.get(version, "a")["metadata"]["annotations"][name].take();
            serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap()
        };
        let old = annotation("v1");
        widgets.store_as("v2");

        let flags = "--retire v1 --backup saved --allow-loss 'spec.**'";
        let report = project.restow.run(&migration(widgets, flags)).done();

        assert!(
            !reasons(&report["notices"]).contains(&"LastAppliedKept"),
            "{}: {report}",
            change.name
        );
        // Without the fields that it names, only what the webhook or a default adds may stay.
        let mut owned = widgets.owners("v2", "a");
        owned.retain(|pointer, managers| pointer.starts_with("/spec/") && !managers.is_empty());
        for pointer in owned.keys() {
            assert!(
                annotation("v2").pointer(pointer).is_some(),
                "{}: {pointer}",
                change.name
            );
        }
        if change.name.contains("rename") {
            project.restow.run("restore saved -o json").ok();
            assert_eq!(annotation("v1"), old);
        }
    }
}

#[test]
fn a_crd_that_plain_kubectl_installed_can_be_taken_over_by_a_server_side_apply() {
    for flags in ["--prepare", ""] {
        let plane = ControlPlane::shared();
        let all = Definition::alike()
            .version("v3", Definition::usual_spec())
            .manifest(&plane);
        let restow = restow_as(&plane, plane.migrator());
        let release = |versions: &[&str]| {
            let mut crd = release_of(&all, versions);
            crd["metadata"]["labels"] = json!({"release": versions.concat()});
            // The server leaves this out.
            crd["spec"]["versions"][0]["deprecated"] = json!(false);
            restow.write("next.json", crd);
        };
        release(&["v1"]);
        restow.script("kubectl apply -f next.json").ok();
        let widgets = Kind::existing(&plane, &all);
        widgets.make_usual("v1", "a");
        release(&["v2"]);

        restow
            .run(&upgrading(&format!("--settle 1s {flags}")))
            .done();

        release(&["v3", "v2"]);
        restow
            .script("kubectl apply --server-side -f next.json")
            .ok();
        widgets.assert_migrated_to("v2");
    }
}
