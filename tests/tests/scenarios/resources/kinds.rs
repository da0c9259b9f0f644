//! Which resources a name stands for, and what holds an object of a built-in one back.

use super::{migrate_resources, report_of};
use crate::prelude::*;

#[test]
fn names_are_taken_as_kubectl_takes_them() {
    let plane = ControlPlane::shared();
    let restow = restow_as(&plane, plane.migrator());
    let names = "--resource HPA,Deployment.v1.apps --resource events.events.k8s.io,ev,'*.batch'";

    let report = migrate_resources(&restow, &format!("{names} --dry-run"))
        .exits(0)
        .json();

    let swept = report["crds"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|each| each["name"].as_str());
    let expected = [
        "cronjobs.batch",
        "deployments.apps",
        "events",
        "horizontalpodautoscalers.autoscaling",
        "jobs.batch",
    ];
    assert_eq!(Vec::from_iter(swept), expected);
    assert_eq!(restow.count(Request::is_rewrite), 0);
    assert!(
        !restow
            .run("rbac --resource crds.apiextensions.k8s.io")
            .ok()
            .contains("crds")
    );
    for (name, cause) in [
        ("secrts", "no resource"),
        ("'*.aps'", "no resource"),
        ("tokenreviews", "cannot be listed"),
        ("'*'", "wildcard"),
        ("hpa --managed-fields keep", "would erase"),
    ] {
        assert_mentions(
            migrate_resources(&restow, &format!("--resource {name}")).could_not_run(),
            &[cause],
        );
    }
}

#[test]
fn a_crds_resource_gets_its_checks_keeps_served_entries_and_is_not_trimmed() {
    let widgets = widgets_with_data_at_risk(&ControlPlane::shared());
    widgets.make_usual("v1", "b");
    let (restow, entries) = (restow(&widgets), widgets.entries("b"));

    migrate_resources(&restow, &format!("--resource wg.{}", widgets.group))
        .blocked_by("WouldLoseData");
    widgets.assert_held_in("v1", &["a"]);
    migrate_resources(
        &restow,
        &format!("--resource '*.{}' --allow-loss spec.legacy", widgets.group),
    )
    .done();

    widgets.assert_held_in("v1", &[]);
    assert_eq!(widgets.entries("b"), entries);
    for version in ["v1", "v2"] {
        widgets.serve(version, false);
    }
    migrate_resources(&restow, &format!("--resource '*.{}'", widgets.group))
        .blocked_by("NotServed");
}

#[test]
fn an_object_that_a_mutator_would_change_or_a_write_would_delete_is_left() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let restow = restow_as(&plane, plane.migrator());
    let config_map = |name: &str| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": "default"},
            "data": {"a": "b"},
        })
    };
    for name in ["emptied", "filled", "plain"] {
        plane.api.put(&config_map(name)).ok();
    }
    // The server reads JSON from etcd too.
    let mut leaving = config_map("leaving");
    leaving["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    leaving["metadata"]["uid"] = json!("1");
    plane.etcd.write([(
        "/registry/configmaps/default/leaving".to_owned(),
        leaving.to_string(),
    )]);
    let _webhook = Webhook::admitting(
        &plane,
        &config_map("plain"),
        |request| match request["name"].as_str() {
            Some("emptied") => Admission::Patch(json!([{"op": "remove", "path": "/data/a"}])),
            Some("filled") => {
                Admission::Patch(json!([{"op": "add", "path": "/data/c", "value": "d"}]))
            }
            _ => Admission::Allow,
        },
    );
    let before = plane.etcd.read("/registry/configmaps/default/");

    let outcome = migrate_resources(&restow, "--resource cm").exits(1);

    let blockers = outcome.report()["blockers"].take();
    assert_eq!(
        reasons(&blockers),
        ["WouldLoseData", "WouldLoseData", "Terminating"],
        "{blockers}"
    );
    assert_mentions(
        blockers,
        &["default/emptied", "default/filled", "default/leaving"],
    );
    assert_eq!(report_of(&outcome, "configmaps")["objects"]["remaining"], 3);
    assert_eq!(plane.etcd.read("/registry/configmaps/default/"), before);
}

#[test]
fn it_waits_until_the_api_servers_agree_on_an_encoding() {
    let flags = [
        "--runtime-config=internal.apiserver.k8s.io/v1alpha1=true",
        "--feature-gates=StorageVersionAPI=true,APIServerIdentity=true",
    ];
    let plane = ControlPlane::start(Setup {
        flags: &flags,
        ..Setup::default()
    })
    .unwrap();
    let restow = restow_as(&plane, plane.migrator());
    plane.api.put(&super::secret("a")).ok();
    let path = "/apis/internal.apiserver.k8s.io/v1alpha1/storageversions/core.secrets/status";
    let agreed = eventually(|| plane.api.get(path), Reply::is_ok).body["status"].take();
    let other =
        json!({"apiServerID": "other", "encodingVersion": "v2", "decodableVersions": ["v1", "v2"]});
    let disagreed = json!({
        "storageVersions": [agreed["storageVersions"][0], other],
        "commonEncodingVersion": null,
    });
    plane.api.merge(path, &json!({"status": disagreed})).ok();

    migrate_resources(&restow, "--resource secrets --patience 1s").blocked_by("NotSettled");
    assert_eq!(restow.count(Request::is_patch), 0);

    let running = restow.spawn("migrate --resource secrets");
    until(|| {
        running
            .process
            .log()
            .contains("waiting for the API servers")
    });
    plane.api.merge(path, &json!({"status": agreed})).ok();
    running.wait().ok();
    assert_eq!(restow.count(Request::is_rewrite), 1);
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn the_hook_charts_job_has_the_rights_for_its_resources_alone() {
    let (plane, helm) = crate::install::administrator();
    plane.api.put(&super::secret("a")).ok();
    let values = "hook=none,migrateResources={secrets,*.apps,leases.coordination.k8s.io}";
    helm.script(&format!(
        "helm template rotation repository/manifests/hook --set '{values}' | kubectl create -f -"
    ))
    .ok();
    until(|| {
        helm.script(
            "kubectl auth can-i list secrets --as system:serviceaccount:default:rotation-restow",
        )
        .code
            == 0
    });

    let mut job = plane
        .api
        .get("/apis/batch/v1/namespaces/default/jobs/rotation-restow")
        .ok();
    // A shell stands in for the kubelet.
    let arguments = &mut job["spec"]["template"]["spec"]["containers"][0]["args"];
    *arguments = strings(arguments)
        .iter()
        .map(|each| format!("'{each}'"))
        .collect();
    let (restow, running) = crate::install::as_its_pod(&plane, &job);

    assert_mentions(
        running.wait().ok(),
        &["secrets", "leases.coordination.k8s.io"],
    );
    assert_eq!(restow.script("kubectl auth can-i list configmaps").code, 1);
}
