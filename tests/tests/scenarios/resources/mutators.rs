//! Mutating admission that changes the objects of a built-in resource.

use std::{collections::BTreeMap, sync::Mutex};

use super::{migrate_resources, secret};
use crate::prelude::*;

/// `hunter2`, as a Secret has it.
const ENCODED: &str = "aHVudGVyMg==";

fn config_map(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": "default", "annotations": {"copy": "hunter2"}},
        "data": {"password": "hunter2"},
    })
}

fn blocked_objects(outcome: &Outcome) -> Vec<String> {
    let blockers = outcome.report()["blockers"].take();
    let all = blockers.as_array().unwrap().iter();
    let mut names = Vec::from_iter(all.flat_map(|it| strings(&it["objects"])));
    names.sort();
    Vec::from_iter(names.iter().map(|name| name.replace("default/", "")))
}

#[track_caller]
fn assert_discreet(outcome: &Outcome) {
    let printed = format!("{outcome:?}");
    let shown = ["hunter2", ENCODED, "password"].map(|data| printed.contains(data));
    assert_eq!(shown, [false; 3], "{printed}");
}

#[test]
fn any_change_of_data_blocks_and_none_is_printed_or_saved() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let restow = restow_as(&plane, plane.migrator());
    let set = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    let remove = |path: &str| json!([{"op": "remove", "path": path}]);
    // Both spellings are valid base64 too.
    let changes = BTreeMap::from([
        ("added", set("/data/more", json!(ENCODED))),
        ("changed", set("/data/password", json!("b3RoZXI="))),
        ("emptied", remove("/data")),
        ("frozen", set("/immutable", json!(true))),
        ("reannotated", set("/metadata/annotations/copy", json!("x"))),
        ("removed", remove("/data/password")),
        ("respelled", set("/data/wait", json!("0001m30s"))),
        ("unannotated", remove("/metadata/annotations")),
    ]);
    for (plural, object) in [
        ("secrets", secret as fn(&str) -> Value),
        ("configmaps", config_map),
    ] {
        for name in changes.keys().chain(&["stamped", "weak"]) {
            let mut object = object(name);
            object["data"]["wait"] = json!("090s");
            plane.api.put(&object).ok();
        }
        let (all, stamps) = (changes.clone(), AtomicUsize::new(0));
        let _webhook = Webhook::admitting(&plane, &object("added"), move |request| {
            let stamp = json!(stamps.fetch_add(1, Relaxed).to_string());
            match request["name"].as_str().unwrap() {
                "weak" => Admission::Deny("hunter2 is weak".to_owned()),
                "stamped" => Admission::Patch(set("/metadata/annotations/stamp", stamp)),
                name => (all.get(name).cloned()).map_or(Admission::Allow, Admission::Patch),
            }
        });
        let stamped = Api::path_of(&object("stamped"));
        plane.api.merge(&stamped, &json!({})).ok();
        let stored = || {
            let mut rows = plane.etcd.read(&format!("/registry/{plural}/default/"));
            rows.remove("stamped");
            rows
        };
        let before = stored();

        for flags in ["", "--dry-run", "--backup saved"] {
            let outcome = migrate_resources(&restow, &format!("--resource {plural} {flags}"));

            assert_eq!(stored(), before);
            let expected = Vec::from_iter(changes.keys().copied().chain(["weak"]));
            assert_eq!(blocked_objects(&outcome), expected, "{plural} {flags}");
            assert_discreet(&outcome.exits(1));
        }
        let saved = restow.script(&format!("ls saved/{plural}/default")).ok();
        assert_eq!(saved, "stamped\n");
    }
}

#[test]
fn a_mutating_policy_that_changes_a_secret_blocks_from_1_34() {
    let flags = [
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        "--feature-gates=MutatingAdmissionPolicy=true",
    ];
    let setup = Setup {
        flags: &flags,
        ..Setup::default()
    };
    let plane = ControlPlane::start(setup).unwrap();
    let restow = restow_as(&plane, plane.migrator());
    plane.api.put(&secret("a")).ok();
    restow.script(POLICY).ok();
    let tried = format!("{}?dryRun=All", Api::path_of(&secret("a")));
    until(|| plane.api.merge(&tried, &json!({})).ok()["data"].is_null());
    let before = plane.etcd.read("/registry/secrets/");

    let outcome = migrate_resources(&restow, "--resource secrets");

    assert_eq!(plane.etcd.read("/registry/secrets/"), before);
    assert_discreet(&outcome);
    outcome.blocked_by("WouldLoseData");
}

const POLICY: &str = r#"
kubectl create -f - <<END
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: empty}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}
  mutations:
    - {patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "remove", path: "/data"}]'}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: empty}
spec: {policyName: empty}
END
"#;

#[test]
fn a_change_that_no_dry_run_showed_stops_the_run_and_the_old_data_can_be_read() {
    for appears_late in [false, true] {
        let plane = ControlPlane::start(Setup::default()).unwrap();
        plane.api.put(&secret("a")).ok();
        // As on any cluster, the Secret's own revision is soon compacted.
        plane.create_namespace("later");
        plane.etcd.compact(plane.etcd.revision());
        let (webhook, weak) = (Arc::new(Mutex::new(None)), Arc::downgrade(&plane));
        let kept = webhook.clone();
        let install = move || {
            let empty = |request: &Value| match request["dryRun"] == true {
                true => Admission::Allow,
                false => Admission::Patch(json!([{"op": "remove", "path": "/data"}])),
            };
            let plane = weak.upgrade().unwrap();
            *kept.lock().unwrap() = Some(Webhook::admitting(&plane, &secret("a"), empty));
        };
        let moment: fn(&Request) -> bool = match appears_late {
            true => Request::is_rewrite,
            false => |_| true,
        };
        let proxy = Proxy::before(&plane.api, 1, moment, install);
        let restow = restow_as(&plane, plane.migrator()).via(&proxy);

        let outcome = migrate_resources(&restow, "--resource secrets");

        assert_discreet(&outcome);
        let remedy = outcome.blocked_by("DataLost")["remedy"].take();
        assert_mentions(restow.script(commands_in(&remedy)[0]).ok(), &[ENCODED]);
    }
}
