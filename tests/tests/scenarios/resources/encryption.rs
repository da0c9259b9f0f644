//! Key rotations on a server with an EncryptionConfiguration.

use std::sync::Mutex;

use super::{migrate_resources, report_of, secret};
use crate::prelude::*;

const SECRETS: &str = "/registry/secrets/";

fn with_secrets(resources: &[&str], count: usize) -> (Encrypted, Restow) {
    let encrypted = Encrypted::start(resources, &["old"]);
    for number in 0..count {
        let immutable = json!({"immutable": number % 2 == 0});
        encrypted
            .plane
            .api
            .put(&with(secret(&format!("s{number:02}")), immutable))
            .ok();
    }
    let restow = restow_as(&encrypted.plane, encrypted.plane.migrator());
    (encrypted, restow)
}

/// Without what any write changes.
fn all_secrets(plane: &ControlPlane) -> Value {
    let mut items = plane.api.get("/api/v1/secrets").ok()["items"].take();
    for item in items.as_array_mut().unwrap() {
        item["metadata"]["resourceVersion"].take();
    }
    items
}

#[test]
fn the_commands_of_the_guide_leave_no_row_under_the_old_key_from_1_34() {
    let (encrypted, restow) = with_secrets(&["secrets", "gadgets.example.com"], 30);
    let (plane, commands) = (&encrypted.plane, documented("rotate-a-key.md", "sh"));
    encrypted.restart_with(&["new", "old"]);
    plane.api.put(&secret("fresh")).ok();
    restow.write("encryption.yaml", encrypted.configuration());
    let before = all_secrets(plane);
    assert_eq!(encrypted.rows_under("old", SECRETS).len(), 30);

    let first = restow.script(&commands[0]).exits(0);
    let second = restow.script(&commands[0]).exits(0);

    assert_mentions(
        &first.stdout,
        &[
            "secrets   Done   31       30       1        0",
            "gadgets.example.com",
        ],
    );
    assert_mentions(
        &second.stdout,
        &["secrets   Done   31       0        31       0"],
    );
    let printed = format!("{first:?}");
    assert!(!printed.contains("hunter2") && !printed.contains(&Encrypted::key("new")));
    assert_eq!(encrypted.rows_under("new", SECRETS).len(), 31);
    encrypted.restart_with(&["new"]);
    restow.script(&commands[1..].concat()).ok();
    assert_eq!(all_secrets(plane), before);
}

#[test]
fn objects_whose_key_is_gone_are_named_and_the_others_go_on() {
    let (encrypted, restow) = with_secrets(&["secrets"], 2);
    encrypted.restart_with(&["middle", "old"]);
    for name in ["a", "s00a", "z"] {
        encrypted.plane.api.put(&secret(name)).ok();
    }
    encrypted.restart_with(&["new", "middle"]);

    let blocker = migrate_resources(&restow, "--resource secrets").blocked_by("Undecryptable");

    assert_eq!(strings(&blocker["objects"]), ["default/s00", "default/s01"]);
    assert_eq!(
        encrypted.rows_under("new", SECRETS),
        ["default/a", "default/s00a", "default/z"]
    );
    encrypted.restart_with(&["new", "old"]);
    migrate_resources(&restow, "--resource secrets").done();
    assert_eq!(encrypted.rows_under("new", SECRETS).len(), 5);
}

#[test]
fn what_cannot_be_written_is_named_and_without_a_mutator_no_secrets_data_reaches_restow() {
    let (encrypted, _) = with_secrets(&["secrets"], 4);
    let plane = &encrypted.plane;
    encrypted.restart_with(&["new", "old"]);
    let whole_replies = Arc::new(Mutex::new(Vec::new()));
    let seen = whole_replies.clone();
    let proxy = Proxy::answering(&plane.api, move |request, headers| {
        let is_metadata = headers
            .iter()
            .any(|(name, value)| *name == "accept" && value.contains("PartialObjectMetadata"));
        if request.uri.contains("/secrets") && !is_metadata {
            seen.lock().unwrap().push(request.uri.clone());
        }
        let message = r#"admission webhook "a" denied the request: the password hunter2 is weak"#;
        let body = json!({"message": message});
        (request.uri.contains("/secrets/s01")).then_some(Reply { code: 400, body })
    });
    let restow = restow_as(plane, plane.guest()).via(&proxy);
    let role: Value = serde_saphyr::from_str(&restow.run("rbac --resource Secret").ok()).unwrap();
    plane.grant(&restow.user, role["rules"].as_array().unwrap());

    let outcome = migrate_resources(&restow, "--resource secret").exits(1);

    assert_eq!(
        strings(&outcome.cause("Denied")["objects"]),
        ["default/s01"]
    );
    assert_eq!(encrypted.rows_under("old", SECRETS), ["default/s01"]);
    assert_eq!(*whole_replies.lock().unwrap(), NONE);
    assert!(!format!("{outcome:?}").contains("hunter2"));
    assert_mentions(
        migrate_resources(&restow, "--resource cm").could_not_run(),
        &["cannot list configmaps"],
    );
}

#[test]
fn with_a_backup_secrets_are_compared_and_can_be_restored() {
    let (encrypted, restow) = with_secrets(&["secrets"], 2);
    let plane = &encrypted.plane;
    let _webhook = Webhook::admitting(plane, &secret("s00"), |request| {
        match request["name"].as_str() {
            Some("s01") => Admission::Patch(json!([{"op": "remove", "path": "/data/password"}])),
            _ => Admission::Allow,
        }
    });
    let before = all_secrets(plane);

    let blocker =
        migrate_resources(&restow, "--resource secrets --backup saved").blocked_by("WouldLoseData");

    assert_eq!(
        (strings(&blocker["objects"]), all_secrets(plane)),
        (vec!["default/s01"], before.clone())
    );
    plane.api.delete(&Api::path_of(&secret("s00"))).ok();
    restow.run("restore saved --recreate").ok();
    assert_eq!(all_secrets(plane)[0]["data"], before[0]["data"]);
}

#[test]
fn a_wildcard_writes_objects_of_every_kind_and_changes_none() {
    let encrypted = Encrypted::start(&["*.*"], &["old"]);
    let (plane, restow) = (
        &encrypted.plane,
        restow_as(&encrypted.plane, encrypted.plane.migrator()),
    );
    restow.script(MANY_KINDS).ok();
    let widgets = due_widgets_by_api(plane);
    encrypted.restart_with(&["new", "old"]);
    let everything = || {
        let kinds = "$(kubectl api-resources --verbs list,patch -o name | grep -v -e leases -e \
                     flowcontrol | paste -sd, -)";
        let mut all = restow
            .script(&format!(
                "kubectl get {kinds} -A -o json --show-managed-fields"
            ))
            .exits(0)
            .json();
        let items = all["items"].as_array_mut().unwrap().iter_mut();
        Vec::from_iter(items.map(|item| {
            item["metadata"]["resourceVersion"].take();
            item.to_string()
        }))
    };
    let before = everything();

    let outcome = migrate_resources(&restow, "--resource '*.*'").exits(0);

    assert_same(everything(), before, "the objects");
    assert_eq!(encrypted.rows_under("old", "/registry/"), NONE);
    assert_eq!(report_of(&outcome, "events")["objects"]["rewritten"], 2);
    assert_eq!(
        restow.count(|request| request.verb == "patch"
            && request.uri.contains("/events/")
            && !request.is_dry_run()),
        2
    );
    assert_mentions(
        &outcome.json()["skipped"],
        &[
            "tokenreviews.authentication.k8s.io",
            "metrics.example.com/v1",
        ],
    );
    assert_eq!(widgets.stored_versions(), ["v1", "v2"]);
}

/// Nothing here can read etcd's rows as JSON.
fn due_widgets_by_api(plane: &Arc<ControlPlane>) -> Kind {
    let widgets = Definition::alike().install_on(plane);
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");
    widgets
}

/// Also a Pod and a namespace that are being deleted, and an extension server that is down.
const MANY_KINDS: &str = r#"
kubectl create serviceaccount default
kubectl create deployment web --image web
kubectl scale deployment web --replicas 2
kubectl expose deployment web --port 80
kubectl autoscale deployment web --max 3
kubectl create configmap settings --from-literal a=b
kubectl create secret generic token --from-literal a=b
kubectl create job once --image once
kubectl create cronjob often --image often --schedule '* * * * *'
kubectl create ingress web --rule 'example.com/=web:80'
kubectl create poddisruptionbudget web --selector app=web --min-available 1
kubectl create quota few --hard secrets=9
kubectl create role reader --verb get --resource pods
kubectl run leaving --image leaving --overrides '{"spec": {"nodeName": "node"}}'
kubectl delete pod leaving --wait=false --grace-period 3600
kubectl create namespace leaving
kubectl delete namespace leaving --wait=false
kubectl apply --server-side -f - <<END
apiVersion: v1
kind: Node
metadata: {name: node}
END
kubectl create -f - <<END
apiVersion: v1
kind: Event
metadata: {name: core}
involvedObject: {kind: Pod, name: leaving, namespace: default}
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: new}
regarding: {kind: Pod, name: leaving, namespace: default}
eventTime: "2026-01-01T00:00:00.000000Z"
reportingController: example.com/test
reportingInstance: test
action: Test
reason: Test
type: Normal
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.metrics.example.com}
spec:
  group: metrics.example.com
  version: v1
  groupPriorityMinimum: 1
  versionPriority: 1
  service: {namespace: default, name: gone}
END
"#;
