//! The kustomize base and the Helm chart, on the real server. No kubelet runs, so the scenarios
//! start the binary.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    operator::guard::{await_refusal, guarded_plane, removal},
    prelude::*,
};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/restow/deployments/restow";
const KUSTOMIZE: &str = "kubectl apply --server-side -k repository/manifests";
const HELM: &str = "helm upgrade --install restow repository/manifests/chart --namespace restow \
                    --create-namespace";

const OWN_NEEDS: [&str; 5] = [
    "customresourcedefinitions.apiextensions.k8s.io",
    "events.events.k8s.io",
    "mutatingadmissionpolicies.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
    "namespaces",
];

/// An administrator of a new control plane, who has helm.
pub fn administrator() -> (Arc<ControlPlane>, Restow) {
    let tools = tools();
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let administrator = restow_as(&plane, plane.migrator()).with_tools(&tools);
    (plane, administrator)
}

/// A Pod of the workload's template passes a dry run in a namespace that enforces `restricted`.
pub fn assert_restricted(plane: &ControlPlane, workload: &Value) {
    let namespace = format!(
        "/api/v1/namespaces/{}",
        workload["metadata"]["namespace"].as_str().unwrap()
    );
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    plane
        .api
        .merge(&namespace, &json!({"metadata": {"labels": labels}}))
        .ok();
    let pod = json!({"metadata": {"name": "trial"}, "spec": workload["spec"]["template"]["spec"]});
    let create = |pod: &Value| plane.api.post(&format!("{namespace}/pods?dryRun=All"), pod);
    let mut lax = pod.clone();
    assert_eq!(
        lax["spec"]["containers"][0]["securityContext"].take()["readOnlyRootFilesystem"],
        true
    );
    until(|| create(&lax).message().contains("violates PodSecurity"));
    create(&pod).ok();
}

/// Starts the binary with the arguments and the service account of the workload, but on loopback
/// and unsettled.
pub fn as_its_pod(plane: &Arc<ControlPlane>, workload: &Value) -> (Restow, Running) {
    let (pod, namespace) = (
        &workload["spec"]["template"]["spec"],
        workload["metadata"]["namespace"].as_str().unwrap(),
    );
    let restow = restow_as(
        plane,
        plane.service_account(namespace, pod["serviceAccountName"].as_str().unwrap()),
    );
    restow
        .script(&format!(
            "kubectl config set-context --current --namespace {namespace}"
        ))
        .ok();
    let arguments = strings(&pod["containers"][0]["args"])
        .join(" ")
        .replace("[::]:8080", "127.0.0.1:0");
    let running = restow.spawn(&format!("{arguments} --settle 0s"));
    (restow, running)
}

/// Runs the Deployment while `check` does, and ends it as the kubelet would. Gives its log.
fn deployed(plane: &Arc<ControlPlane>, check: impl FnOnce(&Restow, &Operator)) -> String {
    let deployment = plane.api.get(DEPLOYMENT).ok();
    // Probes come to the pod's address, which may be of either family.
    assert_mentions(&deployment, &["--listen=[::]:8080"]);
    let (restow, running) = as_its_pod(plane, &deployment);
    let operator = Operator::of(running).ready();
    check(&restow, &operator);
    operator
        .running
        .process
        .signal(rustix::process::Signal::TERM);
    operator.running.wait().exits(0).stderr
}

/// Returns once RBAC lets the service account do this, or refuses it.
fn await_right(administrator: &Restow, right: &str, is_granted: bool) {
    let ask = format!("kubectl auth can-i {right} --as system:serviceaccount:restow:restow");
    until(|| (administrator.script(&ask).code == 0) == is_granted);
}

/// The built-in kinds and wildcards on which the service account has any right, besides those that
/// every user has.
fn reachable_kinds(administrator: &Restow) -> Vec<String> {
    await_right(administrator, "list customresourcedefinitions", true);
    let kinds_of = |account: &str| {
        let list = format!("kubectl auth can-i --list --no-headers --as {account}");
        let rules = administrator.script(&list).ok();
        let kinds = rules.lines().filter_map(|line| line.split(' ').next());
        BTreeSet::from_iter(kinds.map(str::to_owned))
    };
    let own = kinds_of("system:serviceaccount:restow:restow");
    let more = &own - &kinds_of("system:serviceaccount:restow:other");
    Vec::from_iter(more.into_iter().filter(|kind| !kind.contains("restow.dev")))
}

/// What is installed, less what tells one installer from another.
fn installed(administrator: &Restow) -> BTreeMap<String, Value> {
    let kinds =
        "crd,clusterrole,clusterrolebinding,role,rolebinding,serviceaccount,service,deployment";
    let list = administrator
        .script(&format!("kubectl get {kinds} --namespace restow -o json"))
        .exits(0)
        .json();
    let described = |mut object: Value| {
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        for varying in [
            "/metadata",
            "/status",
            "/spec/clusterIP",
            "/spec/clusterIPs",
        ] {
            object.pointer_mut(varying).map(Value::take);
        }
        let pod = object.pointer_mut("/spec/template/metadata");
        pod.and_then(|metadata| metadata.as_object_mut()?.remove("annotations"));
        (name, object)
    };
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .map(described)
        .filter(|(name, _)| name.contains("restow"))
        .collect()
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn kustomize_and_helm_install_the_same_and_uninstall_cleanly() {
    let (plane, administrator) = administrator();
    let options = format!(
        "--set guard.enabled={},references.enabled=true,policies.p.crds.names={{a.b}}",
        plane.minor() >= 30
    );
    let [by_helm, by_helm3] = ["helm ", "helm3 "].map(|helm| {
        let run = |script: &str| administrator.script(&script.replace("helm ", helm)).ok();
        run(HELM);
        let plain = installed(&administrator);
        assert_restricted(&plane, &plane.api.get(DEPLOYMENT).ok());
        run("kubectl apply --server-side --force-conflicts -k repository/crds/yaml");
        run(&format!("{HELM} {options}; kubectl get migrationpolicy p"));
        run("helm uninstall restow --namespace restow; kubectl delete -k repository/crds/yaml");
        eventually(|| installed(&administrator), BTreeMap::is_empty);
        plain
    });

    administrator.script(KUSTOMIZE).ok();

    assert_eq!((by_helm.len(), &by_helm), (11, &by_helm3));
    assert_eq!(installed(&administrator), by_helm);
    assert_restricted(&plane, &plane.api.get(DEPLOYMENT).ok());
}

#[test]
fn the_default_install_reports_what_is_due_says_how_to_grant_it_and_leaves_nothing_stuck() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let (administrator, widgets) = (
        restow_as(&plane, plane.migrator()),
        due_widgets_on(&plane, 3),
    );
    let (gadgets, not_due) = (
        due_widgets_on(&plane, 1),
        Definition::alike().install_on(&plane),
    );
    let (manifests, before) = (repository().join("manifests"), widgets.essence());
    administrator
        .script(&format!(
            "kubectl apply --server-side -k '{}'",
            manifests.display()
        ))
        .ok();

    assert_eq!(reachable_kinds(&administrator), OWN_NEEDS);

    let log = deployed(&plane, |restow, operator| {
        for kind in [&widgets, &gadgets] {
            let record = kind.record_when("Forbidden");
            assert_eq!(strings(&record["storedVersions"]), ["v1", "v2"]);
            assert!(record["progress"].is_null() && condition(&record, "Stalled").is_null());
            operator.wait_for(kind, "waiting");
            assert_eq!(
                operator.metric("restow_objects", &[("crd", &kind.name)]),
                None
            );
            let remedy = &condition(&record, "Ready")["message"];
            administrator.script(commands_in(remedy)[0]).ok();
            kind.record_when("NotSelected");
        }
        operator.wait_for(&not_due, "waiting");
        assert_eq!(not_due.record(), Value::Null);
        assert_eq!(restow.count(Request::is_patch), 0);
        let policy = json!({"crds": {"names": [widgets.name, gadgets.name]}});
        plane.put_policy("widgets", policy).ok();
        widgets.record_when("Done");
        gadgets.record_when("Done");
    });

    widgets.assert_migrated_to("v2");
    let mut warnings = log.lines().filter(|line| line.contains("WARN"));
    assert!(warnings.all(|line| line.contains("Forbidden")), "{log}");
    await_right(&administrator, &format!("list {}", not_due.name), false);
    for verb in ["create", "update", "delete"] {
        await_right(&administrator, &format!("{verb} {}", widgets.name), false);
    }
    administrator
        .script(&documented("operator.md", "sh")[1])
        .ok();
    // No controller runs here to finish a namespace.
    administrator
        .script(&format!(
            "kubectl delete --wait=false -k '{}'",
            manifests.display()
        ))
        .ok();
    until(|| installed(&administrator).is_empty());
    assert_eq!(
        (widgets.essence(), &widgets.crd()["metadata"]["finalizers"]),
        (before, &Value::Null)
    );
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_role_for_named_groups_migrates_them_and_reports_the_rest() {
    let (plane, administrator) = administrator();
    let webhook = Webhook::conversion(|_, _| Ok(()));
    let [by_value, by_command] = [(); 2].map(|()| {
        let widgets = Definition::alike()
            .converted_by(&webhook)
            .install_on(&plane);
        widgets.make_many("v1", 2);
        widgets.store_as("v2");
        widgets
    });
    let policy = |kind: &Kind| json!({"crds": {"names": [kind.name]}, "retire": ["v1"]});
    let values =
        json!({"rbac": {"groups": [by_value.group]}, "policies": {"widgets": policy(&by_value)}});
    administrator.write("values.json", values);
    administrator
        .script(&format!("{HELM} --values values.json"))
        .ok();

    deployed(&plane, |_, _| {
        by_value.record_when("Done");
        by_command.record_when("Forbidden");
    });

    by_value.assert_migrated_to("v2");
    await_right(&administrator, "get secrets", false);

    administrator
        .script(&format!(
            "restow rbac {} | kubectl replace -f -",
            by_command.group
        ))
        .ok();
    await_right(&administrator, &format!("patch {}", by_command.name), true);
    plane.put_policy("widgets", policy(&by_command)).ok();
    deployed(&plane, |_, _| drop(by_command.record_when("Done")));
    by_command.assert_migrated_to("v2");
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn an_upgrade_takes_the_wildcard_away_and_groups_are_named_as_the_docs_say() {
    let (plane, administrator) = administrator();
    let run = |script: &str| administrator.script(script).ok();
    let only_the_group_is_left = || {
        await_right(&administrator, "get secrets", false);
        let mut kinds = reachable_kinds(&administrator);
        kinds.retain(|kind| !kind.ends_with(".toolkit.fluxcd.io") && !kind.ends_with("/status"));
        assert_eq!(kinds, OWN_NEEDS);
    };
    for helm in ["helm ", "helm3 "] {
        let install = HELM.replace("helm ", helm);
        run(&format!("{install} --set rbac.allKinds=true"));
        await_right(&administrator, "get secrets", true);
        let pods = plane.api.get(DEPLOYMENT).ok()["spec"]["template"].take();
        run(&format!("{install} --reset-values"));
        only_the_group_is_left();
        run(&format!(
            "{install} --set 'rbac.groups={{helm.toolkit.fluxcd.io}}'"
        ));
        assert_ne!(plane.api.get(DEPLOYMENT).ok()["spec"]["template"], pods);
        run(&format!("{helm} uninstall restow --namespace restow"));
    }
    run("kubectl delete -k repository/crds/yaml; cp -R repository/manifests repository/crds .");

    let wide =
        json!({"resources": ["../manifests"], "components": ["../manifests/components/all-kinds"]});
    administrator.write("wide/kustomization.yaml", wide);
    run("kubectl apply --server-side -k wide");
    await_right(&administrator, "get secrets", true);
    run(KUSTOMIZE);
    only_the_group_is_left();
    administrator.write(
        "overlay/kustomization.yaml",
        &documented("operator.md", "yaml")[0],
    );
    run(&documented("operator.md", "sh")[0]);
    only_the_group_is_left();
    assert_mentions(
        reachable_kinds(&administrator).join(" "),
        &["*.helm.toolkit.fluxcd.io", "/status"],
    );
}

#[test]
fn the_guard_holds_what_the_operator_may_not_see_until_it_may_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let widgets = migrated_widgets(&plane);
    let manifests = repository().join("manifests");
    let install = "kubectl apply --server-side --force-conflicts -k";
    administrator
        .script(&format!("{install} '{}'", manifests.display()))
        .ok();

    deployed(&plane, |_, _| {
        await_refusal(&widgets, "may not list the objects");
        assert_eq!(widgets.record(), Value::Null);
        let grant = format!("restow rbac {} | kubectl replace -f -", widgets.group);
        administrator.script(&grant).ok();
        until(|| removal(&widgets).is_ok());
    });
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn the_read_only_role_reports_and_the_options_are_accepted() {
    let (plane, administrator) = administrator();
    let widgets = widgets_with_data_at_risk(&plane);
    let mut components = vec!["read-only", "all-kinds", "references"];
    components.extend(if plane.minor() >= 30 {
        &["guard", "low-priority"][..]
    } else {
        &[]
    });
    let components = Vec::from_iter(
        components
            .iter()
            .map(|name| format!("../repository/manifests/components/{name}")),
    );
    let overlay = json!({"resources": ["../repository/manifests"], "components": components});
    administrator.write("overlay/kustomization.yaml", overlay);
    administrator
        .script("kubectl apply --server-side -k overlay")
        .ok();

    deployed(&plane, |_, operator| {
        assert_eq!(
            reasons(&widgets.record_when("NotSelected")["blockers"]),
            ["WouldLoseData", "StillServed"]
        );
        assert_eq!(
            operator.metric("restow_stale_entries", &[("manager", "alice")]),
            Some(1.0)
        );
        let owner = migrated_widgets(&plane);
        super::operator::make_child(&owner);
        owner.await_another_round();
        owner.record_when("StillReferenced");
        let guard = "/apis/restow.dev/v1alpha1/removalguards/restow";
        until(|| plane.minor() < 30 || plane.api.get(guard).body.to_string().contains(&owner.name));
    });

    await_right(&administrator, &format!("patch {}", widgets.name), false);
    let by_kustomize = installed(&administrator);
    let options = format!(
        "rbac.readOnly=true,rbac.allKinds=true,references.enabled=true,guard.enabled={0},\
         lowPriority.enabled={0}",
        plane.minor() >= 30
    );
    let template = format!(
        "helm template restow repository/manifests/chart --namespace restow --set {options}"
    );
    administrator
        .script(&format!("{template} | kubectl apply --server-side -f -"))
        .ok();
    assert_eq!(installed(&administrator), by_kustomize);
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn the_chart_renders_its_monitoring_and_refuses_unknown_values() {
    let tools = tools();
    let plane = ControlPlane::shared();
    let helm = restow_as(&plane, plane.guest()).with_tools(&tools);
    let template = |values: &str| {
        helm.script(&format!(
            "helm template repository/manifests/chart --set {values}"
        ))
    };

    let yaml =
        template("serviceMonitor.enabled=true,dashboard.enabled=true,prometheusRule.enabled=true")
            .ok();

    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    let find = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    let original =
        |name: &str| std::fs::read_to_string(repository().join("dashboards").join(name)).unwrap();
    assert_eq!(
        find("PrometheusRule")["spec"],
        serde_saphyr::from_str::<Value>(&original("alerts.yaml")).unwrap()
    );
    assert_eq!(
        find("ConfigMap")["data"]["restow.json"],
        original("restow.json")
    );
    assert_eq!(
        find("ServiceMonitor")["spec"]["endpoints"][0]["port"],
        find("Service")["spec"]["ports"][0]["name"]
    );
    for (address, listen) in [("::", "[::]"), ("0.0.0.0", "0.0.0.0")] {
        let yaml = template(&format!("listenAddress={address}")).ok();
        assert_mentions(yaml, &[&format!("--listen={listen}:8080")]);
    }
    assert_mentions(
        template("rbac.group=a").exits(1).stderr,
        &["schema", "group"],
    );
}

#[test]
fn the_workflows_name_only_runner_images_that_are_supported() {
    for file in ["ci.yaml", "release.yaml"] {
        let path = repository().join(".github/workflows").join(file);
        let text = std::fs::read_to_string(path).unwrap();

        let mut images = text.split("ubuntu-").skip(1).peekable();

        assert!(
            images.peek().is_some() && images.all(|rest| rest >= "24.04"),
            "{file}"
        );
    }
}
