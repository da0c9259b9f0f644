//! The pre-upgrade Job, adopted by another project's chart.

use crate::{
    install::{administrator, as_its_pod, assert_restricted},
    prelude::*,
};

const JOB: &str = "/apis/batch/v1/namespaces/default/jobs/project-restow";

/// Runs `helm upgrade` of a chart that holds this CRD, and plays the kubelet for its hook.
fn upgrade(
    plane: &Arc<ControlPlane>,
    helm: &Restow,
    crd: &Value,
    while_it_runs: impl FnOnce(&Restow),
) {
    helm.write("project/templates/crd.yaml", crd);
    let upgrade = helm.spawn_script("helm upgrade --install --force-conflicts project ./project");
    let (job, _) = eventually(
        || (plane.api.get(JOB), upgrade.process.log()),
        |(reply, _)| reply.is_ok(),
    );
    assert_restricted(plane, &job.body);
    let (restow, running) = as_its_pod(plane, &job.body);
    running.wait().ok();
    while_it_runs(&restow);
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let now = "2026-01-01T00:00:00Z";
    let status =
        json!({"conditions": conditions, "succeeded": 1, "startTime": now, "completionTime": now});
    plane
        .api
        .merge(&format!("{JOB}/status"), &json!({"status": status}))
        .ok();
    upgrade.wait().ok();
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_chart_with_the_hook_installs_and_then_drops_a_version() {
    let (plane, helm) = administrator();
    let definition = Definition::between(json!({"legacy": text()}), json!({}));
    let widgets = definition.install_on(&plane);
    let (first, last) = (widgets.released(&["v2", "v1"]), widgets.released(&["v2"]));
    helm.script(&format!("kubectl delete crd {}", widgets.name))
        .ok();
    let dependency = json!({
        "name": "restow-hook",
        "version": "*",
        "repository": "file://../repository/manifests/hook",
    });
    let chart = json!({
        "apiVersion": "v2",
        "name": "project",
        "version": "1.0.0",
        "dependencies": [dependency],
    });
    helm.write("project/Chart.yaml", chart);
    helm.write(
        "project/values.yaml",
        json!({"restow-hook": {"crds": [widgets.name], "retire": ["v1"]}}),
    );
    helm.script("helm dependency build ./project").ok();

    upgrade(&plane, &helm, &first, |_| {
        assert_eq!(plane.api.get(&widgets.crd_path()).code, 404)
    });
    until(|| widgets.is_handled_by(&plane.api));
    widgets.make_many("v1", 2);
    widgets.store_as("v2");
    let owners = widgets.owners("v2", "w0000");
    upgrade(&plane, &helm, &last, |job| {
        let may = |right: &str| job.script(&format!("kubectl auth can-i {right}")).code == 0;
        let rights = [
            &format!("patch {}", widgets.name),
            "get secrets",
            "list crd",
            "patch crd --subresource status",
        ];
        assert_eq!(rights.map(may), [true, false, false, false]);
    });

    widgets.assert_migrated_to("v2");
    assert_eq!(
        widgets.crd()["spec"]["versions"].as_array().unwrap().len(),
        1
    );
    assert_eq!(widgets.owners("v2", "w0000"), owners);
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn as_an_argo_cd_hook_its_rights_come_in_an_earlier_wave() {
    let tools = tools();
    let plane = ControlPlane::shared();
    let helm = restow_as(&plane, plane.guest()).with_tools(&tools);

    let yaml = helm
        .script("helm template repository/manifests/hook --set 'hook=argocd,crds={a.example.com}'")
        .ok();

    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    let wave = |object: &Value| {
        let annotations = &object["metadata"]["annotations"];
        assert_eq!(annotations["argocd.argoproj.io/hook"], "PreSync");
        annotations["argocd.argoproj.io/sync-wave"]
            .as_str()
            .unwrap()
            .parse::<i32>()
            .unwrap()
    };
    let (jobs, rights): (Vec<_>, Vec<_>) =
        objects.iter().partition(|object| object["kind"] == "Job");
    assert!(
        rights.len() == 3
            && rights
                .into_iter()
                .all(|object| wave(object) < wave(jobs[0]))
    );
}
