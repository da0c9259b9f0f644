//! A policy's `retireDeprecatedAfter`.

use super::guard::{await_refusal, guarded_plane};
use crate::prelude::*;

fn deprecate_v1(widgets: &Kind) {
    let release = |crd: &mut Value| {
        let versions = &mut crd["spec"]["versions"];
        (versions[0]["deprecated"], versions[0]["storage"]) = (json!(true), json!(false));
        versions[1]["storage"] = json!(true);
    };
    widgets.try_edit(release).ok();
}

fn hands_off(widgets: &Kind, period: &str) {
    let spec = json!({"crds": {"names": [widgets.name]}, "retireDeprecatedAfter": period});
    widgets.plane.put_policy("default", spec).ok();
}

fn alice_applies(widgets: &Kind, version: &str) {
    let spec = json!({"spec": {"color": "red"}});
    widgets.apply(&format!("alice {version}"), "a", spec).ok();
}

fn bob_sets(widgets: &Kind, version: &str, spec: Value) {
    (widgets.update(&format!("bob {version}"), "a", json!({"spec": spec}))).ok();
}

fn unwritten_since(widgets: &Kind) -> jiff::Timestamp {
    let time = widgets.record()["deprecatedVersions"][0]["unwrittenSince"].take();
    serde_json::from_value(time).unwrap_or_default()
}

/// Returns once a wait of this many seconds since the last write has ended twice over.
fn outlast(widgets: &Kind, seconds: i64) {
    let end = unwritten_since(widgets) + jiff::SignedDuration::from_secs(2 * seconds);
    until(|| jiff::Timestamp::now() > end);
}

#[test]
fn one_policy_takes_a_version_from_its_deprecation_to_its_removal_from_1_30() {
    let (plane, administrator) = guarded_plane();
    let webhook = Webhook::conversion(|_, _| Ok(()));
    let definition = Definition::alike().converted_by(&webhook);
    let widgets = definition.edited(|crd| crd["spec"]["group"] = json!("example.com"));
    let widgets = widgets.install_on(&plane);
    alice_applies(&widgets, "v1");
    bob_sets(&widgets, "v1", json!({"size": 1}));
    let owners = widgets.owners("v1", "a");
    let policy = documented("operator.md", "yaml").remove(1);
    administrator.write("policy.yaml", policy.replace("14d", "2s"));
    administrator.script("kubectl apply -f policy.yaml").ok();
    let _operator = operate(&administrator, "");

    // A release deprecates v1. Its clients go on applying what they always have.
    deprecate_v1(&widgets);
    let waiting = widgets.record_when("StillServed");
    assert_mentions(&waiting["nextStep"], &["leave v1 unwritten until"]);
    assert!(condition(&waiting, "Stalled").is_null());
    let end = unwritten_since(&widgets) + jiff::SignedDuration::from_secs(5);
    until(|| {
        alice_applies(&widgets, "v1");
        jiff::Timestamp::now() > end
    });
    assert_eq!(widgets.entries("a"), ["alice Apply v1", "bob Update v1"]);

    // They move, and bob's entry stays behind.
    alice_applies(&widgets, "v2");
    assert_eq!(widgets.record_when("Done")["nextStep"], "v1 can be removed");
    widgets.assert_migrated_to("v2");
    assert_eq!(widgets.owners("v2", "a"), owners);

    // One comes back.
    alice_applies(&widgets, "v1");
    await_refusal(
        &widgets,
        "v1 is not removable: managedFields entries name it",
    );
    let table = administrator.script("kubectl get storagemigrations").ok();
    assert_mentions(table, &["StillWritten", "PROGRESS", "move alice off v1"]);
    outlast(&widgets, 2);
    assert_eq!(widgets.entries("a"), ["alice Apply v1", "bob Update v2"]);
    await_refusal(&widgets, "v1 is not removable");

    // It moves again.
    alice_applies(&widgets, "v2");
    eventually(|| widgets.remove("v1"), Reply::is_ok).ok();
    widgets.assert_migrated_to("v2");
    alice_applies(&widgets, "v2");
    assert_eq!(widgets.owners("v2", "a"), owners);
}

#[test]
fn a_manager_that_comes_back_is_left_alone_through_restarts_and_releases_until_it_moves() {
    let plane = operator_plane();
    let widgets = Definition::alike().install_on(&plane);
    alice_applies(&widgets, "v1");
    bob_sets(&widgets, "v1", json!({"size": 1}));
    deprecate_v1(&widgets);
    hands_off(&widgets, "1h");
    let restow = restow(&widgets);
    let operator = operate(&restow, "");

    // Storage need not wait where no client can be harmed. The entries do.
    assert_eq!(widgets.record_when("StillServed")["trimmed"], true);
    assert_eq!(widgets.entries("a"), ["alice Apply v1", "bob Update v1"]);
    hands_off(&widgets, "1s");
    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");

    drop(operator);
    bob_sets(&widgets, "v1", json!({"size": 2}));
    let _operator = operate(&restow, "--rescan 1s");
    widgets.record_when("StillWritten");
    widgets.serve("v1", true);
    widgets.record_when("StillWritten");
    outlast(&widgets, 1);
    assert_eq!(widgets.entries("a"), ["alice Apply v2", "bob Update v1"]);

    bob_sets(&widgets, "v2", json!({"replicas": 1}));
    widgets.record_when("Done");
    assert_eq!(widgets.entries("a"), ["alice Apply v2", "bob Update v2"]);
}

#[test]
fn nothing_is_retired_while_the_operator_cannot_see_the_writes() {
    let plane = operator_plane();
    let widgets = Definition::alike().install_on(&plane);
    alice_applies(&widgets, "v1");
    deprecate_v1(&widgets);
    hands_off(&widgets, "1s");
    let guest = restow_as(&plane, plane.guest());
    let rule = |groups: &[&str], verbs: &[&str]| {
        let all = ["*"];
        json!({"apiGroups": groups, "resources": all, "verbs": verbs})
    };
    let mut rules = vec![
        rule(
            &["restow.dev", "apiextensions.k8s.io", "events.k8s.io"],
            &["*"],
        ),
        rule(&[&widgets.group], &["get", "list", "patch"]),
    ];
    plane.grant(&guest.user, &rules);
    let _operator = operate(&guest, "");
    let says = |cause: &str| {
        let record = || widgets.record_when("NotChecked");
        eventually(record, |it| {
            condition(it, "Stalled").to_string().contains(cause)
        })
    };

    assert_mentions(says("cannot be watched"), &["Add the verb `watch`"]);
    rules.push(rule(&[&widgets.group], &["watch"]));
    plane.grant(&guest.user, &rules);
    says("metrics cannot be read");
    outlast(&widgets, 1);
    assert_eq!(widgets.entries("a"), ["alice Apply v1"]);

    rules.insert(
        0,
        json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}),
    );
    plane.grant(&guest.user, &rules);
    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
}
