//! The pre-upgrade Job, adopted by another project's chart.

use crate::{
    install::{administrator, as_its_pod, assert_restricted},
    prelude::*,
    upgrade::{moves::renaming, release_of},
};

const JOB: &str = "/apis/batch/v1/namespaces/default/jobs/project-restow";

/// Puts the Job's ConfigMaps in a folder, and points its arguments there.
fn with_volumes_mounted(plane: &ControlPlane, mut job: Value) -> Value {
    let (folder, pod) = (plane.scratch(), &mut job["spec"]["template"]["spec"]);
    for source in pod["volumes"][0]["projected"]["sources"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let path = format!(
            "/api/v1/namespaces/default/configmaps/{}",
            source["configMap"]["name"].as_str().unwrap()
        );
        for (name, text) in plane.api.get(&path).ok()["data"].as_object().unwrap() {
            std::fs::write(folder.join(name), text.as_str().unwrap()).unwrap();
        }
    }
    let container = &mut pod["containers"][0];
    if let Some(mount) = container["volumeMounts"][0]["mountPath"].as_str() {
        let arguments = container["args"]
            .to_string()
            .replace(mount, folder.to_str().unwrap());
        container["args"] = serde_json::from_str(&arguments).unwrap();
    }
    job
}

/// Runs `helm upgrade` of a chart that holds this CRD, and plays the kubelet for its hook.
fn upgrade(
    plane: &Arc<ControlPlane>,
    (helm, program): (&Restow, &str),
    crd: &Value,
    while_it_runs: impl FnOnce(&Restow),
) {
    helm.write("project/templates/crd.yaml", crd);
    let upgrade = helm.spawn_script(&format!("{program} project ./project"));
    run_the_job(plane, &upgrade, while_it_runs);
    upgrade.wait().ok();
}

fn run_the_job(plane: &Arc<ControlPlane>, helm: &Running, while_it_runs: impl FnOnce(&Restow)) {
    let (job, _) = eventually(
        || (plane.api.get(JOB), helm.process.log()),
        |(reply, _)| reply.is_ok(),
    );
    assert_restricted(plane, &job.body);
    let (restow, running) = as_its_pod(plane, &with_volumes_mounted(plane, job.body));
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

    upgrade(
        &plane,
        (&helm, "helm upgrade --install --force-conflicts"),
        &first,
        |_| assert_eq!(plane.api.get(&widgets.crd_path()).code, 404),
    );
    until(|| widgets.is_handled_by(&plane.api));
    widgets.make_many("v1", 2);
    widgets.store_as("v2");
    let owners = widgets.owners("v2", "w0000");
    upgrade(
        &plane,
        (&helm, "helm upgrade --install --force-conflicts"),
        &last,
        |job| {
            let may = |right: &str| job.script(&format!("kubectl auth can-i {right}")).code == 0;
            let rights = [
                &format!("patch {}", widgets.name),
                "get secrets",
                "list crd",
                "patch crd --subresource status",
            ];
            assert_eq!(rights.map(may), [true, false, false, false]);
        },
    );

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

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn set_up_as_the_guide_says_it_prepares_for_the_charts_own_crds_and_for_a_rollback() {
    for program in ["helm", "helm3"] {
        let (plane, helm) = administrator();
        let all = Definition::alike().manifest(&plane);
        helm.write(
            "project/Chart.yaml",
            "apiVersion: v2\nname: project\nversion: 1.0.0\n",
        );
        helm.write("project/templates/NOTES.txt", "");
        let commands = &documented("gitops.md", "sh")[0];
        helm.script(&format!(
            "CHART=project RESTOW=repository IMAGE=restow\n{commands}"
        ))
        .ok();
        let command =
            format!("{program} upgrade --install --set-string restow-hook.podLabels.mesh=off");

        upgrade(
            &plane,
            (&helm, &command),
            &release_of(&all, &["v1"]),
            |_| (),
        );
        let widgets = Kind::existing(&plane, &all);
        widgets.make_many("v1", 2);
        let before = widgets.essence();
        upgrade(
            &plane,
            (&helm, &command),
            &release_of(&all, &["v2"]),
            |job| {
                assert_eq!(
                    plane.api.get(JOB).ok()["spec"]["template"]["metadata"]["labels"]["mesh"],
                    "off"
                );
                assert_eq!(
                    job.script("kubectl auth can-i patch crd/other.example.com")
                        .code,
                    1
                );
            },
        );

        widgets.assert_migrated_to("v2");
        assert_eq!(
            widgets.crd()["spec"]["versions"].as_array().unwrap().len(),
            1
        );
        assert_eq!(widgets.essence(), before);

        let rollback = helm.spawn_script(&format!("{program} rollback project 1"));
        run_the_job(&plane, &rollback, |_| ());
        rollback.wait().ok();
        widgets.assert_migrated_to("v1");
        assert_eq!(widgets.essence(), before);
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn with_a_conversion_among_its_manifests_it_moves_the_values() {
    for program in ["helm", "helm3"] {
        let (plane, helm) = administrator();
        let all = renaming(json!({}), json!({})).manifest(&plane);
        helm.write(
            "project/Chart.yaml",
            "apiVersion: v2\nname: project\nversion: 1.0.0\n",
        );
        helm.write("project/templates/NOTES.txt", "");
        let commands = &documented("gitops.md", "sh")[0];
        helm.script(&format!(
            "CHART=project RESTOW=repository IMAGE=restow\n{commands}"
        ))
        .ok();
        let command = format!("{program} upgrade --install");
        upgrade(
            &plane,
            (&helm, &command),
            &release_of(&all, &["v1"]),
            |_| (),
        );
        let widgets = Kind::existing(&plane, &all);
        widgets
            .apply("alice v1", "a", json!({"spec": {"colour": "red"}}))
            .ok();
        let conversion = documented("move-values.md", "yaml").remove(0);
        helm.write(
            "project/conversion.yaml",
            conversion.replace("widgets.example.com", &widgets.name),
        );
        helm.script("rm $(grep -l restow-hook.prepare project/templates/*)")
            .ok();
        helm.write(
            "project/templates/restow.yaml",
            &documented("gitops.md", "gotemplate")[0],
        );

        upgrade(
            &plane,
            (&helm, &command),
            &release_of(&all, &["v2"]),
            |_| (),
        );

        widgets.assert_migrated_to("v2");
        assert_eq!(
            widgets.stored("a")["spec"],
            json!({"look": {"color": "red"}})
        );
        assert_eq!(
            owners_of(&widgets.owners("v2", "a"), "/spec/look/color"),
            ["alice"]
        );
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn as_a_plain_job_it_is_run_again_after_a_blocked_run_and_takes_annotations() {
    let plane = ControlPlane::shared();
    let helm = restow_as(&plane, plane.migrator()).with_tools(&tools());
    let crd = release_of(&Definition::alike().manifest(&plane), &["v2"]);
    let yaml = serde_saphyr::to_string(&crd).unwrap();
    helm.write(
        "crds.yaml",
        format!("# A comment.\n---\n{yaml}--- # Another.\nkind: Namespace\n"),
    );
    let recipe = documented("gitops.md", "sh").pop().unwrap();
    let recipe = recipe.replace(" > ", " --set-string podAnnotations.inject=false > ");

    helm.script(&format!(
        "RESTOW=repository IMAGE=restow NAMESPACE=default\nmkdir -p widgets/migration\n{recipe}"
    ))
    .ok();

    let objects = helm
        .script(
            "kubectl create --dry-run=server -o json -f widgets/migration | sed -n '/\"kind\": \
             \"Job\"/,$p'",
        )
        .ok();
    assert_mentions(
        objects,
        &[
            r#""restartPolicy": "OnFailure""#,
            r#""backoffLimit": 2147483647"#,
            r#""inject": "false""#,
        ],
    );
}
