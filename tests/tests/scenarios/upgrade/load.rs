//! Which objects an upgrade sends as dry runs before it changes anything.

use super::Project;
use crate::prelude::*;

fn many_widgets(plane: &Arc<ControlPlane>) -> Project {
    let project = Project::of(plane, Definition::alike().manifest(plane), &["v1"]);
    project.widgets.make_many("v1", 100);
    project
}

#[test]
fn with_nothing_that_treats_objects_differently_few_get_a_dry_run() {
    let plane = ControlPlane::exclusive();
    let project = many_widgets(&plane);

    project.upgrade_to(&["v2"], "--concurrency 2").done();

    project.assert_at(&["v2"]);
    assert!(project.restow.count(Request::is_patch) <= 100 + 4);
}

#[test]
fn the_plan_finds_the_one_object_that_a_policy_refuses_or_whose_namespace_is_gone_from_1_30() {
    for reason in ["Denied", "NamespaceGone"] {
        let plane = ControlPlane::exclusive();
        let project = many_widgets(&plane);
        let (widgets, before) = (&project.widgets, project.definition());
        plane.create_namespace("last");
        widgets.make_usual("v1", "last/a");
        let rule = json!({"apiGroups": [widgets.group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["*"]});
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "object.metadata.name != 'w0099'"}],
        });
        let binding = json!({"policyName": "one", "validationActions": ["Deny"]});
        let refused = if reason == "Denied" {
            for (kind, spec) in [("Policy", policy), ("PolicyBinding", binding)] {
                let (version, kind) = (
                    "admissionregistration.k8s.io/v1",
                    format!("ValidatingAdmission{kind}"),
                );
                let path = format!("/apis/{version}/{}s", kind.to_lowercase())
                    .replace("policys", "policies");
                let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "one"}, "spec": spec});
                plane.api.post(&path, &object).ok();
            }
            "default/w0099"
        } else {
            plane.etcd.erase("/registry/namespaces/last");
            "last/a"
        };
        until(|| {
            !widgets
                .update("admin v1 dry-run", refused, json!({}))
                .is_ok()
        });

        let blocker = project
            .upgrade_to(&["v2"], "--concurrency 2")
            .blocked_by(reason);

        assert_eq!(blocker["objects"], json!([refused]));
        assert_eq!(project.definition(), before);
    }
}
