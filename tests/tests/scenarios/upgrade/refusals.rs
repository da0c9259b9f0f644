//! The server refuses a CRD or a dry run, and its reason reaches the user.

use super::Project;
use crate::{operator::guard::guarded_plane, prelude::*};

fn project_on(plane: &Arc<ControlPlane>) -> Project {
    let project = Project::of(plane, Definition::alike().manifest(plane), &["v1"]);
    project.widgets.make_usual("v1", "a");
    project
}

#[test]
fn a_policy_that_refuses_the_crd_is_quoted_from_1_30() {
    let project = project_on(&ControlPlane::shared());
    let (widgets, message) = (&project.widgets, "Ask the platform team for a ticket");
    let named = |kind: &str, spec: Value| {
        let api_version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": widgets.name}, "spec": spec})
    };
    let rule = json!({
        "apiGroups": ["apiextensions.k8s.io"],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["customresourcedefinitions"],
        "resourceNames": [widgets.name],
    });
    let validations = json!([{"expression": "has(object.metadata.labels)", "message": message}]);
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    let binding = json!({"policyName": widgets.name, "validationActions": ["Deny"]});
    widgets
        .plane
        .api
        .put(&named("ValidatingAdmissionPolicy", policy))
        .ok();
    widgets
        .plane
        .api
        .put(&named("ValidatingAdmissionPolicyBinding", binding))
        .ok();
    until(|| {
        !(widgets
            .plane
            .api
            .merge(&(widgets.crd_path() + "?dryRun=All"), &json!({})))
        .is_ok()
    });

    let blocker = project.upgrade_to(&["v1", "v2"], "").blocked_by("Denied");

    assert_mentions(blocker, &[message]);
    assert_mentions(
        project
            .restow
            .run(&checking("-f next.json"))
            .cause("Denied"),
        &[message],
    );
    let ticket = json!({"metadata": {"labels": {"ticket": "1"}}});
    widgets.plane.api.merge(&widgets.crd_path(), &ticket).ok();
    project.upgrade_to(&["v2"], "").done();
}

#[test]
fn a_guard_whose_operator_is_down_names_its_cause_and_cure_from_1_30() {
    let (plane, _) = guarded_plane();
    let project = project_on(&plane);
    let held = json!({"uid": project.widgets.crd()["metadata"]["uid"], "versions": {"v1": "it is stored"}});
    let guard = json!({
        "apiVersion": "restow.dev/v1alpha1",
        "kind": "RemovalGuard",
        "metadata": {"name": "restow"},
        "spec": {"crds": {&project.widgets.name: held}},
    });
    until(|| plane.api.put(&guard).is_ok());
    project.upgrade_to(&["v2"], "--prepare").done();
    crate::operator::guard::await_refusal(&project.widgets, "not removable");

    let blocker = project
        .upgrade_to(&["v2"], "--patience 1s")
        .blocked_by("Denied");

    assert_mentions(&blocker, &["v1 is not removable: it is stored", "operator"]);
    project
        .restow
        .script(commands_in(&blocker["remedy"])[0])
        .ok();
    project.upgrade_to(&["v2"], "").done();
}

#[test]
fn a_new_crd_that_is_never_established_is_told_with_its_reason_and_a_placeholder_is_left_out() {
    let project = project_on(&ControlPlane::shared());
    let gadgets = |short_name: &str, ca_bundle: &str| {
        let mut crd = project.release(&["v1"]);
        crd["metadata"]["name"] = json!(format!("gadgets.{}", project.widgets.group));
        crd["spec"]["names"] =
            json!({"kind": "Gadget", "plural": "gadgets", "shortNames": [short_name]});
        let config = json!({"url": "https://127.0.0.1:1/", "caBundle": ca_bundle});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": config});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        crd
    };
    let mut dead = vec![(gadgets("wg", ""), "already in use")];
    dead.extend((project.widgets.plane.minor() >= 31).then(|| (gadgets("gg", "bm8="), "CABundle")));

    for (crd, reason) in dead {
        let report = project
            .upgrade(&crd, "--patience 1s -o text")
            .exits(1)
            .stdout;

        let words = Vec::from_iter(report.split_whitespace()).join(" ");
        assert_mentions(&words, &[reason, "kubectl delete crd"]);
        assert!(!words.contains("as it was"), "{report}");
        project.restow.script(commands_in(&json!(words))[0]).ok();
    }
    project.upgrade(&gadgets("gg", "Cg=="), "").done();
    project
        .restow
        .script(&format!(
            "kubectl delete crd gadgets.{}",
            project.widgets.group
        ))
        .ok();
}

#[test]
fn a_misspelled_field_is_refused_as_by_kubectl() {
    let project = project_on(&ControlPlane::shared());
    let mut installed = project.release(&["v2"]);
    installed["spec"]["versions"][0]["subresource"] = json!({"status": {}});
    let mut new = installed.clone();
    new["metadata"]["name"] = json!(format!("gadgets.{}", project.widgets.group));
    new["spec"]["names"] = json!({"kind": "Gadget", "plural": "gadgets"});
    let before = project.definition();

    for release in [&new, &installed] {
        let of_upgrade = project.upgrade(release, "").blocked_by("ReleaseRefused");
        let of_check = project
            .restow
            .run(&checking("-f next.json"))
            .blocked_by("ReleaseRefused");

        for blocker in [of_upgrade, of_check] {
            assert_mentions(&blocker["message"], &["spec.versions[0].subresource"]);
        }
    }
    assert_eq!(project.definition(), before);
    project
        .upgrade(&installed, "--accept ReleaseRefused")
        .done();
}

#[test]
fn a_webhook_that_refuses_only_dry_runs_is_not_laid_to_the_object_from_1_28() {
    let project = project_on(&ControlPlane::shared());
    let _webhook = Webhook::admission_through(&project.widgets, "v1", "a", |request| {
        match request["dryRun"] == true {
            true => Admission::Deny("dry-run requests are not supported".to_owned()),
            false => Admission::Allow,
        }
    });

    let blocker = project.upgrade_to(&["v2"], "").blocked_by("Denied");

    assert_mentions(&blocker["message"], &["refuses dry runs"]);
    let condition = commands_in(&blocker["remedy"])[0];
    let patch = format!("webhooks: [{{name: guard.example.com, matchConditions: [{condition}]}}]");
    let name = &project.widgets.name;
    (project.restow.script(&format!(
        "kubectl patch mutatingwebhookconfiguration {name} -p \"{patch}\""
    )))
    .ok();
    until(|| {
        project
            .widgets
            .update("admin v1 dry-run", "a", json!({}))
            .is_ok()
    });
    project.upgrade_to(&["v2"], "").done();
}

#[test]
fn a_webhook_whose_service_is_in_neither_the_cluster_nor_the_input_is_found() {
    let project = project_on(&ControlPlane::shared());
    let name = project.widgets.group.replace('.', "-");
    let mut release = project.release(&["v2", "v1"]);
    let config = json!({"service": {"namespace": "default", "name": name}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": config});
    release["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"ports": [{"port": 443}]},
    });
    project.restow.write("next.json", release);
    project.restow.write("service.json", &service);
    let check = |more: &str| {
        project
            .restow
            .run(&checking(&format!("-f next.json {more}")))
    };

    assert_mentions(
        check("").blocked_by("WebhookFailed"),
        &[&format!("default/{name}")],
    );

    check("--accept WebhookFailed").done();
    check("-f service.json").done();
    project.widgets.plane.api.put(&service).ok();
    check("").done();
}
