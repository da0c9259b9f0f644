//! What `--encryption-config` claims about keys, against what etcd holds.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use super::{migrate_resources, report_of, secret};
use crate::prelude::*;

const SECRETS: &str = "/registry/secrets/";

fn with_three_secrets(encrypted: Encrypted) -> (Encrypted, Restow) {
    for name in ["a", "b", "c"] {
        encrypted.plane.api.put(&secret(name)).ok();
    }
    let restow = restow_as(&encrypted.plane, encrypted.plane.migrator());
    (encrypted, restow)
}

#[track_caller]
fn rotate(encrypted: &Encrypted, restow: &Restow, flags: &str) -> Outcome {
    restow.write("encryption.yaml", encrypted.configuration());
    migrate_resources(
        restow,
        &format!("--encryption-config encryption.yaml {flags}"),
    )
}

/// As another API server keeps it.
fn put_lease(plane: &ControlPlane, host: &str, minutes_ago: i64) {
    let renewed = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes_ago);
    let labels = json!({
        "apiserver.kubernetes.io/identity": "kube-apiserver",
        "kubernetes.io/hostname": host,
    });
    let name = format!("apiserver-{host}");
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels},
        "spec": {"leaseDurationSeconds": 3600, "renewTime": format!("{renewed:.6}")},
    });
    plane.api.put(&lease).ok();
}

fn rows_under_kms_key(plane: &ControlPlane, key: &str) -> usize {
    let rows = plane.etcd.read("/registry/").into_values();
    rows.filter(|row| row.contains(&KmsPlugin::mark(key)))
        .count()
}

#[test]
fn it_is_not_done_until_the_server_has_loaded_this_very_file_from_1_34() {
    let (encrypted, restow) = with_three_secrets(Encrypted::start(&["secrets"], &["old"]));
    encrypted.write_file_with(&["new", "old"]);

    for flags in [
        "--patience 1s",
        "--patience 1s --vouch-for all",
        "--dry-run",
    ] {
        rotate(&encrypted, &restow, flags).blocked_by("KeyNotInUse");
    }
    assert_eq!(restow.count(Request::is_patch), 0);
    let without_file = restow.run("migrate --resource secrets").ok();
    assert!(!without_file.contains("old key"), "{without_file}");
    assert_eq!(encrypted.rows_under("old", SECRETS).len(), 3);

    let waiting = restow.spawn("migrate --encryption-config encryption.yaml -o json");
    until(|| waiting.process.log().contains("to load the file"));
    encrypted.restart_with(&["new", "old"]);
    assert_eq!(waiting.wait().exits(0).json()["keysConfirmed"], true);
    assert_eq!(encrypted.rows_under("new", SECRETS).len(), 3);
}

#[test]
fn a_server_that_goes_back_to_the_old_key_during_the_sweep_is_noticed_from_1_34() {
    let (encrypted, restow) = with_three_secrets(Encrypted::start(&["secrets"], &["old"]));
    encrypted.restart_with(&["new", "old"]);
    let encrypted = Arc::new(encrypted);
    let weak = Arc::downgrade(&encrypted);
    let go_back = move || weak.upgrade().unwrap().restart_with(&["old", "new"]);
    let proxy = Proxy::before(&encrypted.plane.api, 1, Request::is_rewrite, go_back);

    let outcome = rotate(&encrypted, &restow.via(&proxy), "--patience 1m");

    assert_eq!(encrypted.rows_under("old", SECRETS).len(), 3);
    outcome.blocked_by("KeyNotInUse");
}

#[test]
fn servers_that_it_cannot_see_are_named_until_the_user_vouches_for_them_from_1_34() {
    let (encrypted, _) = with_three_secrets(Encrypted::start(&["secrets"], &["old"]));
    let plane = &encrypted.plane;
    encrypted.restart_with(&["new", "old"]);
    for (host, minutes_ago) in [("running", 0), ("down", 20), ("gone", 61)] {
        put_lease(plane, host, minutes_ago);
    }
    let restow = restow_as(plane, plane.guest());
    restow.write("encryption.yaml", encrypted.configuration());
    let grant = |flags: &str| {
        let role: Value =
            serde_saphyr::from_str(&restow.run(&format!("rbac {flags}")).ok()).unwrap();
        let mut rules = role["rules"].as_array().unwrap().clone();
        rules.sort_by_key(|rule| rule["resources"][0] == "leases");
        plane.grant(&restow.user, &rules);
    };

    grant("--resource secrets");
    let blind = rotate(&encrypted, &restow, "").blocked_by("ServersUnseen");
    assert_eq!(commands_in(&blind["remedy"]), ["--vouch-for 'all'"]);
    grant("--encryption-config encryption.yaml");
    let blocker = rotate(&encrypted, &restow, "--vouch-for down").blocked_by("ServersUnseen");
    assert_mentions(&blocker["message"], &["servers down, running have"]);
    assert_eq!(encrypted.rows_under("old", SECRETS).len(), 3);

    let flags = format!("{} -o text", commands_in(&blocker["remedy"])[0]);
    assert_mentions(rotate(&encrypted, &restow, &flags).ok(), &["your word"]);
    assert_eq!(encrypted.rows_under("new", SECRETS).len(), 3);
}

/// Gives each connection to the next of the servers.
fn load_balancer(servers: [&Api; 2]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let addresses = servers.map(|api| api.url.replace("https://", ""));
    let pipe = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        })
    };
    thread::spawn(move || {
        for (client, address) in listener.incoming().flatten().zip(addresses.iter().cycle()) {
            let server = TcpStream::connect(address).unwrap();
            pipe(client.try_clone().unwrap(), server.try_clone().unwrap());
            pipe(server, client);
        }
    });
    url
}

#[test]
fn a_server_without_the_file_is_found_behind_a_load_balancer_from_1_34() {
    let encrypted = Encrypted::start(&["secrets"], &["new"]);
    let plane = &encrypted.plane;
    let without_file = LateServer::beside(plane);
    // On one host, both servers have the same Lease.
    put_lease(plane, "second", 0);
    let restow = restow_as(plane, plane.migrator());
    restow.connect_to(&load_balancer([&plane.api, without_file.api()]));

    let blocker = rotate(&encrypted, &restow, "--dry-run").blocked_by("KeyNotInUse");

    assert_mentions(&blocker["message"], &["It has none"]);
}

#[test]
#[ignore = "needs conda's Kubernetes 1.25"]
fn an_older_server_needs_the_users_word_which_its_writes_can_belie() {
    let setup = Setup {
        kubernetes: Some("1.25"),
        ..Setup::default()
    };
    let started = Encrypted::with_provider(&["secrets"], Encrypted::provider(&["old"]), setup);
    let (encrypted, restow) = with_three_secrets(started);
    encrypted.restart_with(&["middle", "old"]);
    encrypted.write_file_with(&["new", "middle", "old"]);

    rotate(&encrypted, &restow, "").blocked_by("ServersUnseen");
    rotate(&encrypted, &restow, "--vouch-for all").blocked_by("KeyNotInUse");

    encrypted.restart_with(&["new", "middle", "old"]);
    rotate(&encrypted, &restow, "--vouch-for all").done();
    assert_eq!(encrypted.rows_under("new", SECRETS).len(), 3);
}

#[test]
fn a_name_in_the_file_counts_only_as_the_server_takes_it_from_1_34() {
    let (encrypted, restow) = with_three_secrets(Encrypted::start(&["secret"], &["new"]));
    let widgets = Definition::alike().install_on(&encrypted.plane);
    let group = &widgets.group;
    assert_eq!(encrypted.rows_under("new", SECRETS), NONE);

    for flags in ["", "--ignore-missing"] {
        let error = rotate(&encrypted, &restow, flags).could_not_run();
        assert_mentions(error, &[r#"names "secret""#, r#"Write "secrets""#]);
    }
    let with_name = |name: &str, flags: &str| {
        let text = encrypted.configuration();
        restow.write(
            "other.yaml",
            text.replace("- secret\n", &format!("- '{name}'\n")),
        );
        migrate_resources(
            &restow,
            &format!("--encryption-config other.yaml --dry-run {flags}"),
        )
    };
    for (name, hint) in [
        ("cm", r#"Write "configmaps""#),
        ("Secrets", r#"Write "secrets""#),
        ("deployments", r#"Write "deployments.apps""#),
        ("deployments.v1.apps", r#"Write "deployments.apps""#),
        (&format!("widget.{group}"), "Write \"widgets."),
        (&format!("widgts.{group}"), "--ignore-missing"),
        ("secrts", "--ignore-missing"),
        ("secrets.v1", "--ignore-missing"),
        ("secrets.k8s.io", "--ignore-missing"),
        ("*.app", "--ignore-missing"),
    ] {
        assert_mentions(with_name(name, "").could_not_run(), &[name, hint]);
    }
    assert_eq!(
        with_name("secrts", "--ignore-missing").code,
        1,
        "it is another file"
    );
    assert_mentions(
        with_name("secrets ", "").could_not_run(),
        &["name 1 in item 1"],
    );
}

#[test]
fn under_kms_v2_it_waits_until_the_server_uses_the_plugins_new_key_from_1_34() {
    let plugin = KmsPlugin::start("old");
    let started = Encrypted::with_provider(&["secrets"], plugin.provider("v2"), Setup::default());
    let (encrypted, restow) = with_three_secrets(started);
    assert_eq!(rows_under_kms_key(&encrypted.plane, "old"), 3);

    // The server hears of a key that it cannot use yet, and keeps to the old one.
    plugin.announce("new");
    let outcome = rotate(&encrypted, &restow, "");
    assert_eq!(rows_under_kms_key(&encrypted.plane, "old"), 3);
    outcome.blocked_by("KeyNotInUse");

    for key in ["new", "newer"] {
        plugin.rotate_to(key);

        let report = rotate(&encrypted, &restow, "").done();

        assert_eq!(rows_under_kms_key(&encrypted.plane, key), 3);
        assert_eq!(report["objects"]["rewritten"], 3);
    }
}

#[test]
fn under_kms_v1_every_object_is_really_written_and_stays_as_it_was_from_1_34() {
    let plugin = KmsPlugin::start("old");
    let setup = Setup {
        flags: &["--feature-gates=KMSv1=true"],
        ..Setup::default()
    };
    let resources = ["secrets", "gadgets.example.com"];
    let started = Encrypted::with_provider(&resources, plugin.provider("v1"), setup);
    let (encrypted, restow) = with_three_secrets(started);
    let plane = &encrypted.plane;
    restow.script(GADGET).ok();
    let entries = |name: &str, entries: Value| {
        let patch = json!({"metadata": {"managedFields": entries}});
        plane.api.merge(&Api::path_of(&secret(name)), &patch).ok()
    };
    entries("a", json!([{}]));
    let everything = || {
        let get = "kubectl get secrets,gadgets -o yaml --show-managed-fields";
        restow
            .script(&format!("{get} | grep -v resourceVersion"))
            .ok()
    };
    let before = everything();
    // As a run that is killed between its two patches leaves it.
    let mut left =
        plane.api.get(&Api::path_of(&secret("b"))).ok()["metadata"]["managedFields"].take();
    left.as_array_mut().unwrap().push(json!({
        "manager": "restow-defaults",
        "operation": "Apply",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:restow.dev/loans": {}}},
    }));
    entries("b", left);
    plugin.rotate_to("new");

    rotate(&encrypted, &restow, "--dry-run").done();
    assert_eq!(rows_under_kms_key(plane, "old"), 4);
    let outcome = rotate(&encrypted, &restow, "").exits(0);

    assert_eq!(rows_under_kms_key(plane, "new"), 4);
    assert_eq!(report_of(&outcome, "secrets")["objects"]["rewritten"], 3);
    assert_eq!(everything(), before);
}

const GADGET: &str = r#"
kubectl create -f - <<END
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  names: {kind: Gadget, plural: gadgets}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
END
kubectl wait crd/gadgets.example.com --for condition=Established
kubectl create -f - <<END
{"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "a", "labels": {"a": "b"}}}
END
"#;
