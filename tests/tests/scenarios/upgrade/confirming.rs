//! "Done" and "as it was" are said only of a cluster that is so.

use rustix::process::Signal;

use super::{
    Project, release_of,
    staging::{Moment, after, is_removal, is_trim, refer_to},
    through_webhook::renaming,
    upgrading,
};
use crate::prelude::*;

fn searchable(plane: &Arc<ControlPlane>) -> Project {
    let project = Project::of(plane, Definition::alike().manifest(plane), &["v1"]);
    project.widgets.make_usual("v1", "a");
    project.restow.write("next.json", project.release(&["v2"]));
    project
}

fn with_search(flags: &str) -> String {
    upgrading(&format!("--settle 1s {flags}")).replace("--shallow", "")
}

#[track_caller]
fn assert_no_reference_to_v1(widgets: &Kind) {
    let name = widgets.group.replace('.', "-");
    let path = format!("/api/v1/namespaces/default/configmaps/{name}");
    let child = widgets.plane.api.get(&path).ok();
    assert_eq!(
        child["metadata"]["ownerReferences"][0]["apiVersion"],
        widgets.api_version("v2")
    );
    let record = format!("sh.helm.release.v1.{name}.v1");
    let show = format!(
        "kubectl get secret {record} -o jsonpath={{.data.release}} | base64 -d | base64 -d | gunzip"
    );
    assert_mentions(
        restow(widgets).script(&show).ok(),
        &[&widgets.api_version("v2")],
    );
}

#[test]
fn references_that_appear_after_the_plan_block_the_install_or_are_repaired() {
    let plane = ControlPlane::exclusive();
    let is_closing = |request: &Request| request.uri.contains("watch=true");

    let project = searchable(&plane);
    let _staged = project.before(is_trim, |widgets| drop(refer_to(widgets, "v1")));
    let report = project.restow.run(&with_search("")).exits(1).report();
    assert_eq!(
        reasons(&report["blockers"]),
        ["StillReferenced", "InHelmRelease"]
    );
    assert_eq!(strings(&report["servedVersions"]), ["v1", "v2"]);

    // After the step that repairs them, too.
    let project = searchable(&plane);
    let _staged = project.before(is_closing, |widgets| drop(refer_to(widgets, "v1")));
    project.restow.run(&with_search("--repair")).done();
    project.assert_at(&["v2"]);
    assert_no_reference_to_v1(&project.widgets);
}

#[test]
fn a_helm_record_that_is_written_just_before_the_removal_gets_its_version_back() {
    let plane = ControlPlane::exclusive();
    let project = searchable(&plane);
    let _staged = project.before(is_removal, |widgets| drop(refer_to(widgets, "v1")));

    let outcome = project.restow.run(&with_search("--repair")).exits(1);

    assert_eq!(reasons(&outcome.json()["blockers"]), ["InHelmRelease"]);
    until(|| project.widgets.update("bob v1", "a", json!({})).is_ok());
    project.restow.run(&with_search("--repair")).done();
    assert_no_reference_to_v1(&project.widgets);
}

#[test]
fn references_are_repaired_though_the_installer_has_removed_their_version() {
    let plane = ControlPlane::exclusive();
    let project = searchable(&plane);
    refer_to(&project.widgets, "v1");
    let _ = project.signalled(Signal::KILL, after(is_trim), "--repair");
    project.helm_applies(&project.release(&["v2"])).ok();

    project.restow.run(&with_search("--repair")).done();

    assert_no_reference_to_v1(&project.widgets);
}

fn printed_rules(project: &Project, flags: &str) -> Vec<Value> {
    let role = project
        .restow
        .run(&format!("rbac {} {flags}", project.widgets.group))
        .ok();
    let role: Value = serde_saphyr::from_str(&role).unwrap();
    role["rules"].as_array().unwrap().clone()
}

fn guest_of(project: &Project, rules: &[Value]) -> Restow {
    let plane = &project.widgets.plane;
    let guest = restow_as(plane, plane.guest());
    plane.grant(&guest.user, rules);
    guest.write("next.json", project.release(&["v2"]));
    guest
}

#[test]
fn without_the_right_to_repair_a_reference_nothing_is_changed() {
    let plane = ControlPlane::exclusive();
    let project = searchable(&plane);
    refer_to(&project.widgets, "v1");
    let mut rules = printed_rules(&project, "--upgrade --references");
    rules.push(json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "patch"]}));
    let (guest, before) = (guest_of(&project, &rules), project.widgets.crd());

    for flags in ["--repair --dry-run", "--repair"] {
        let cause = guest.run(&with_search(flags)).exits(2).cause("Forbidden");

        assert_mentions(cause, &["secrets"]);
    }
    assert_eq!(project.widgets.crd(), before);
}

#[test]
fn the_verdict_says_that_helms_records_were_not_seen() {
    let plane = ControlPlane::exclusive();
    let project = searchable(&plane);
    let guest = guest_of(&project, &printed_rules(&project, "--upgrade"));

    let commands =
        ["--dry-run", "--prepare", ""].map(|flags| with_search(&format!("{flags} -o text")));
    for command in commands
        .into_iter()
        .chain([format!("check {}", project.widgets.name)])
    {
        let text = guest.run(&command).ok();

        assert_mentions(
            text.rsplit("\n\n").next().unwrap().replace("\n  ", " "),
            &["Helm's records were not seen"],
        );
    }
}

#[test]
fn the_mark_of_a_trial_is_not_believed_once_an_installer_has_applied_the_crd() {
    let (definition, _webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let plane = ControlPlane::shared();
    let with_webhook = definition.manifest(&plane);
    let mut without = with_webhook.clone();
    without["spec"]["conversion"] = json!({"strategy": "None"});
    let mut project = Project::of(&plane, without.clone(), &["v1"]);
    project.all = with_webhook;
    let widgets = &project.widgets;
    widgets
        .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
        .ok();
    let is_probe = |request: &Request| request.uri.contains("restow-probe");
    let _ = project.signalled(Signal::KILL, is_probe, "");
    let rollback = json!({"spec": {
        "versions": release_of(&without, &["v1"])["spec"]["versions"],
        "conversion": {"strategy": "None", "webhook": null},
    }});
    plane
        .api
        .merge(&(widgets.crd_path() + "?fieldManager=helm"), &rollback)
        .ok();
    let path = widgets.crd_path() + "?fieldManager=helm&force=true";
    plane.api.apply(&path, &project.release(&["v2", "v1"])).ok();
    let before = widgets.crd();
    assert!(before["metadata"]["annotations"]["restow.dev/trial"].is_string());
    let mut refused = project.release(&["v2"]);
    refused["spec"]["scope"] = json!("Cluster");

    let text = project.upgrade(&refused, "-o text").exits(1).stdout;

    assert_mentions(text, &["Everything is as it was"]);
    assert_eq!(widgets.crd(), before);
}

#[test]
fn a_trial_that_the_first_release_left_is_taken_back() {
    let (definition, _webhook) = renaming(Arc::new(AtomicBool::new(false)));
    let plane = ControlPlane::shared();
    let mut all = definition.manifest(&plane);
    let (release, on_trial) = (release_of(&all, &["v2"]), release_of(&all, &["v2", "v1"]));
    all["spec"].as_object_mut().unwrap().remove("conversion");
    let project = Project::of(&plane, all, &["v1"]);
    project.widgets.apply("alice v1", "a", json!({})).ok();
    let before = project.widgets.crd();
    let mark = json!({
        "version": "v2",
        "addsVersion": true,
        "servesVersion": true,
        "addsFields": [],
        "addsWebhook": true,
        "addsAnnotations": [],
    });
    let metadata = json!({"annotations": {"restow.dev/trial": mark.to_string()}});
    let owners = json!({"metadata": {"managedFields": before["metadata"]["managedFields"]}});
    for patch in [
        json!({"metadata": metadata, "spec": on_trial["spec"]}),
        owners,
    ] {
        plane.api.merge(&project.widgets.crd_path(), &patch).ok();
    }

    project.upgrade(&release, "").blocked_by("WebhookFailed");

    assert_eq!(project.widgets.crd()["spec"], before["spec"]);
}

#[test]
fn a_crd_that_someone_else_creates_first_or_that_is_never_served_is_not_done() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let plane = project.widgets.plane.clone();
    let all = Definition::alike().manifest(&plane);
    let old = release_of(&all, &["v1"]);
    let is_creation = |request: &Request| {
        request.verb == "post" && request.uri.contains("definitions") && !request.is_dry_run()
    };
    let _staged = project.before(is_creation, move |widgets| {
        drop(widgets.plane.api.put(&old).ok())
    });

    let outcome = project.upgrade(&release_of(&all, &["v2"]), "");

    assert_mentions(
        outcome.blocked_by("CrdReverted"),
        &["created the CRD first"],
    );
    let other = Kind::existing(&plane, &all);

    let mut namesake = release_of(&all, &["v1"]);
    namesake["metadata"]["name"] = json!(format!("gadgets.{}", other.group));
    namesake["spec"]["names"] = json!({"kind": "Widget", "plural": "gadgets"});
    let mut remedy = Value::Null;
    for _run in 0..2 {
        let blocker = project
            .upgrade(&namesake, "--patience 1s")
            .blocked_by("NotInstalled");
        assert_mentions(&blocker, &["already in use"]);
        remedy = blocker["remedy"].clone();
    }
    project.restow.script(commands_in(&remedy)[0]).ok();
    namesake["spec"]["names"]["kind"] = json!("Gadget");
    project.upgrade(&namesake, "").done();
    drop(Kind::existing(&plane, &namesake));
}

#[test]
fn a_crd_that_is_being_deleted_is_not_done() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    project.widgets.apply("alice v1", "a", held).ok();
    let _staged = project.before(after(is_removal), |widgets| {
        widgets.plane.api.delete(&widgets.crd_path()).ok();
    });

    // First between the edit and its confirmation, and then before the plan.
    for _run in 0..2 {
        project.upgrade_to(&["v2"], "").blocked_by("NotInstalled");
    }
}

#[test]
fn where_one_of_two_crds_is_reverted_neither_is_installed() {
    let is_closing: Moment = |request| request.uri.contains("watch=true");
    for moment in [is_closing, is_removal] {
        let [first, second] = [(); 2].map(|()| Project::at(Definition::alike(), &["v1"]));
        let (reverted, wanted) = (second.widgets.clone(), second.release(&["v2", "v1"]));
        let name = reverted.group.clone();
        let is_of_second = move |request: &Request| moment(request) && request.uri.contains(&name);
        let _staged = first.before(is_of_second, move |_| {
            let path = reverted.crd_path() + "?fieldManager=argocd-controller&force=true";
            reverted.plane.api.apply(&path, &wanted).ok();
        });
        let release = json!([first.release(&["v2"]), second.release(&["v2"])]);

        let report = first.upgrade(&release, "").exits(1).json();

        assert_mentions(report, &["CrdReverted", "argocd-controller"]);
        for project in [&first, &second] {
            until(|| project.widgets.post("bob v1", "a", json!({})).is_ok());
            assert!(!project.widgets.crd()["spec"].to_string().contains("restow"));
        }
        first.upgrade(&release, "").done();
        first.assert_at(&["v2"]);
    }
}

#[test]
fn a_field_of_a_release_that_was_put_back_keeps_its_values_safe() {
    let old = || Definition::empty().version("v1", Definition::usual_spec());
    let project = Project::at(old(), &["v1"]);
    let (widgets, mut release) = (&project.widgets, project.release(&["v1"]));
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    release.pointer_mut(fields).unwrap()["fresh"] = text();
    let mut namesake = project.release(&["v1"]);
    namesake["metadata"]["name"] = json!(format!("gadgets.{}", widgets.group));
    namesake["spec"]["names"] = json!({"kind": "Widget", "plural": "gadgets"});
    let _ = project
        .upgrade(&json!([release, namesake]), "--patience 1s")
        .exits(1);
    widgets.plane.api.delete(&Api::path_of(&namesake)).ok();
    widgets
        .apply("alice v1", "a", json!({"spec": {"fresh": "x"}}))
        .ok();

    project.upgrade_to(&["v1"], "").blocked_by("WouldLoseData");
}

#[test]
fn a_trial_keeps_its_webhook_for_a_client_of_a_version_that_the_crd_had_before() {
    let (definition, _webhook) = renaming(Arc::new(AtomicBool::new(true)));
    let plane = ControlPlane::shared();
    let mut all = definition.manifest(&plane);
    let release = release_of(&all, &["v2"]);
    all["spec"].as_object_mut().unwrap().remove("conversion");
    all["spec"]["versions"][1]["served"] = json!(false);
    let project = Project::of(&plane, all, &["v2", "v1"]);
    project
        .widgets
        .apply("alice v1", "relic", json!({"spec": {"legacy": "x"}}))
        .ok();
    let red = || json!({"spec": {"color": "red"}});
    let is_probe = |request: &Request| request.uri.contains("restow-probe");
    let _staged = project.before(is_probe, move |widgets| {
        drop(widgets.apply("carol v2", "early", red()).ok())
    });

    let _ = project.upgrade(&release, "").exits(1).cause("StillNamed");

    until(|| project.widgets.apply("carol v2", "early", red()).is_ok());
}
