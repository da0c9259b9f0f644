//! What installed a CRD, and what has added to it, find it as they expect it after an upgrade.

use super::{Project, release_of, through_webhook::renaming, upgrading};
use crate::prelude::*;

#[test]
fn an_injected_certificate_stays_with_its_owner() {
    let (definition, webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let plane = ControlPlane::shared();
    let mut all = definition.manifest(&plane);
    all["spec"]["conversion"]["webhook"]["clientConfig"] = json!({"url": webhook.url()});
    let project = Project::of(&plane, all, &["v1"]);
    let injected = json!({
        "metadata": {"labels": {"team": "a"}},
        "spec": {"conversion": {"webhook": {"clientConfig": webhook.client_config()}}},
    });
    plane
        .api
        .merge(
            &(project.widgets.crd_path() + "?fieldManager=cainjector"),
            &injected,
        )
        .ok();
    project
        .widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
        .ok();
    let crd_owners = project.crd_owners();

    project.upgrade_to(&["v2", "v3"], "").done();

    project.assert_at(&["v2", "v3"]);
    assert_eq!(project.crd_owners(), crd_owners);
    assert_eq!(project.widgets.get("v2", "a")["spec"]["color"], "red");
    assert_eq!(project.widgets.crd()["metadata"]["labels"]["team"], "a");
}

#[test]
fn prepare_reports_that_the_server_would_refuse_a_placeholder_for_the_certificate_from_1_31() {
    let (definition, _webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let project = Project::at(definition, &["v1"]);
    let mut release = project.release(&["v1", "v2"]);
    let config = "/spec/conversion/webhook/clientConfig";
    release.pointer_mut(config).unwrap()["caBundle"] = json!("Cg==");
    assert_eq!(project.helm_applies(&release).code, 422);

    let blocker = project
        .upgrade(&release, "--prepare")
        .blocked_by("ReleaseRefused");

    assert_mentions(&blocker["remedy"], &["placeholder"]);
    project.upgrade(&release, "").done();
}

/// The real Helm upgrades a chart that holds the CRD, after restow has run with these flags.
fn helm_upgrades_after(program: &str, flags: &str) {
    let plane = ControlPlane::shared();
    let all = Definition::alike()
        .version("v3", Definition::usual_spec())
        .manifest(&plane);
    let added = release_of(&Definition::alike().manifest(&plane), &["v1"]);
    let restow = restow_as(&plane, plane.migrator()).with_tools(&tools());
    restow.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    let name = format!("release-{}", plane.next_number());
    let deploy = || {
        restow
            .script(&format!("{program} upgrade --install {name} ./chart"))
            .ok()
    };
    restow.write("chart/templates/crd.yaml", release_of(&all, &["v1"]));
    deploy();
    let widgets = Kind::existing(&plane, &all);
    widgets.make_usual("v1", "a");
    let before = widgets.essence();

    restow.write("chart/templates/crd.yaml", release_of(&all, &["v2"]));
    restow.write("chart/templates/added.yaml", &added);
    let upgrade = upgrading(&format!("-f - --settle 1s {flags}"));
    restow
        .script(&format!(
            "{program} template {name} ./chart | restow {upgrade}"
        ))
        .done();

    let versions = || widgets.crd()["spec"]["versions"].as_array().unwrap().len();
    assert_eq!(versions(), if flags == "--prepare" { 2 } else { 1 });
    deploy();
    assert_eq!(versions(), 1);
    restow.write("chart/templates/crd.yaml", release_of(&all, &["v3", "v2"]));
    deploy();
    widgets.assert_migrated_to("v2");
    assert_eq!((versions(), widgets.essence()), (2, before));
    drop(Kind::existing(&plane, &added));
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn helm_installs_the_release_after_prepare_and_takes_over_after_a_whole_upgrade() {
    for program in ["helm", "helm3"] {
        helm_upgrades_after(program, "--prepare");
        helm_upgrades_after(program, "");
    }
}

#[test]
fn the_release_replaces_what_an_earlier_installer_set_and_keeps_what_it_does_not_mention() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let earlier = json!({"metadata": {"annotations": {"version": "2", "team": "a"}}});
    project
        .widgets
        .plane
        .api
        .merge(
            &(project.widgets.crd_path() + "?fieldManager=deployer"),
            &earlier,
        )
        .ok();
    let mut release = project.release(&["v1"]);
    release["metadata"]["annotations"] = json!({"version": "3"});

    project.upgrade(&release, "").done();

    assert_eq!(
        project.widgets.crd()["metadata"]["annotations"],
        json!({"version": "3", "team": "a"})
    );
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn the_helm_release_that_holds_the_crd_is_repaired_first_and_no_restore_undoes_that() {
    let plane = ControlPlane::exclusive();
    let all = Definition::alike().manifest(&plane);
    let restow = restow_as(&plane, plane.migrator()).with_tools(&tools());
    restow.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    restow.write("chart/templates/crd.yaml", release_of(&all, &["v1"]));
    let deploy = || restow.script("helm3 upgrade --install holder ./chart").ok();
    deploy();
    let widgets = Kind::existing(&plane, &all);
    let widget = |version| widgets.manifest(version, "a", json!({"spec": {"color": "red"}}));
    restow.write("chart/templates/widget.yaml", widget("v1"));
    deploy();
    restow.write("next.json", release_of(&all, &["v2"]));

    restow
        .run(&upgrading("").replace("--shallow", ""))
        .blocked_by("InHelmRelease");
    restow
        .run(&upgrading("--repair --backup saved --settle 1s"))
        .done();
    restow
        .run("restore saved secrets -o json")
        .blocked_by("NotServed");

    restow.write("chart/templates/crd.yaml", release_of(&all, &["v2"]));
    restow.write("chart/templates/widget.yaml", widget("v2"));
    deploy();
    restow
        .script("kubectl delete secrets -l owner=helm,name=holder")
        .ok();
}
