//! Entries in a version that an older Kubernetes served.

use super::migrate_resources;
use crate::prelude::*;

fn apply(plane: &ControlPlane, manager: &str, manifest: &Value) -> Reply {
    plane.api.apply(
        &format!("{}?fieldManager={manager}", Api::path_of(manifest)),
        manifest,
    )
}

fn autoscaler(version: &str, name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": format!("autoscaling/{version}"),
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name, "namespace": "default"},
        "spec": with(json!({
            "scaleTargetRef": {"kind": "Deployment", "name": "web", "apiVersion": "apps/v1"},
        }), spec),
    })
}

#[test]
#[ignore = "needs conda's Kubernetes 1.25"]
fn their_owners_get_their_say_back_and_entries_in_served_versions_stay() {
    let plane = ControlPlane::start(Setup {
        kubernetes: Some("1.25"),
        ..Setup::default()
    })
    .unwrap();
    apply(
        &plane,
        "alice",
        &autoscaler("v2beta2", "old", json!({"maxReplicas": 3})),
    )
    .ok();
    apply(
        &plane,
        "bob",
        &autoscaler(
            "v1",
            "served",
            json!({"maxReplicas": 3, "targetCPUUtilizationPercentage": 50}),
        ),
    )
    .ok();
    // v1 has this field under another name.
    let level = |version: &str, shares: &str, count: u32| {
        json!({
            "apiVersion": format!("flowcontrol.apiserver.k8s.io/{version}"),
            "kind": "PriorityLevelConfiguration",
            "metadata": {"name": "batch"},
            "spec": {"type": "Limited", "limited": {shares: count, "limitResponse": {"type": "Reject"}}},
        })
    };
    apply(
        &plane,
        "carol",
        &level("v1beta2", "assuredConcurrencyShares", 5),
    )
    .ok();
    plane.upgrade_api_server();
    let restow = restow_as(&plane, plane.migrator());
    let conflicts = |manifest: &Value| {
        apply(&plane, "stranger&dryRun=All", manifest)
            .message()
            .to_owned()
    };
    let larger = autoscaler("v2", "old", json!({"maxReplicas": 4}));
    let served = Api::path_of(&autoscaler("v1", "served", json!({})));
    let entries_of_served = || plane.api.get(&served).ok()["metadata"]["managedFields"].take();
    let before = entries_of_served();
    assert!(!conflicts(&larger).contains("alice"));

    let outcome = migrate_resources(&restow, "--resource hpa,prioritylevelconfigurations").exits(0);

    assert_mentions(
        conflicts(&larger),
        &["conflict with \"alice\"", ".spec.maxReplicas"],
    );
    assert_eq!(entries_of_served(), before);
    let mut queued = level("v1", "nominalConcurrencyShares", 5);
    queued["spec"]["limited"]["limitResponse"]["type"] = json!("Queue");
    assert_mentions(conflicts(&queued), &["conflict with \"carol\""]);
    let levels = super::report_of(
        &outcome,
        "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
    );
    assert_mentions(
        &levels["notices"],
        &["PathsDropped", "carol", "spec.limited."],
    );
}
