//! Values that a conversion webhook loses.

use restow_tests::reshape::Conversion;

use crate::{prelude::*, webhook_ownership::reshaped};

fn widgets_with(specs: Value) -> (Kind, Webhook) {
    let (widgets, webhook) = reshaped(&Conversion::everything());
    for (name, spec) in specs.as_object().unwrap() {
        widgets
            .apply(
                "alice v1",
                name,
                json!({"spec": with(json!({"id": "x"}), spec.clone())}),
            )
            .ok();
    }
    widgets.store_as("v2");
    (widgets, webhook)
}

pub fn lost_paths(report: &Value) -> Vec<&str> {
    report["blockers"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|cause| strings(&cause["paths"]))
        .collect()
}

#[test]
fn each_object_is_judged_on_its_own_and_a_moved_value_is_no_loss() {
    let (widgets, _webhook) = widgets_with(json!({
        "collapsed": {"tier": "bronze"},
        "dropped": {"legacy": "hunter2"},
        "without-sibling": {"secure": false, "cert": "c"},
        "zero": {"retries": 0},
        "a-kept-member": {"tier": "silver"},
        "moved": {"names": ["a", "b"]},
        "respelled": {"timeout": "2m"},
        "with-sibling": {"secure": true, "cert": "c"},
    }));
    let before = widgets.snapshot();

    let outcome = migrate(&widgets, "--retire v1").exits(1);

    widgets.assert_held_in("v1", &["collapsed", "dropped", "without-sibling", "zero"]);
    assert_eq!(widgets.snapshot()["dropped"], before["dropped"]);
    assert_eq!(
        lost_paths(&outcome.report()),
        ["spec.cert", "spec.legacy", "spec.retries", "spec.tier"]
    );
    assert!(!outcome.stdout.contains("hunter2"));
    assert_eq!(
        widgets.stored("moved")["spec"]["refs"],
        json!([{"name": "a"}, {"name": "b"}])
    );
}

#[test]
fn a_loss_in_status_is_found() {
    let (widgets, _webhook) = reshaped(&Conversion::everything());
    widgets
        .apply("alice v1", "a", json!({"spec": {"id": "x"}}))
        .ok();
    widgets
        .update(
            "controller v1 status",
            "a",
            json!({"status": {"legacy": "x", "colour": "red"}}),
        )
        .ok();
    widgets.store_as("v2");

    assert_eq!(
        lost_paths(&migrate(&widgets, "--retire v1").exits(1).report()),
        ["status.legacy"]
    );

    widgets.assert_held_in("v1", &["a"]);
}

#[test]
fn an_accepted_loss_drops_its_path_and_says_so() {
    let (widgets, _webhook) = widgets_with(json!({"a": {"legacy": "x", "colour": "red"}}));

    let notice = migrate(&widgets, "--retire v1 --allow-loss spec.legacy")
        .exits(0)
        .cause("PathsDropped");

    widgets.assert_migrated_to("v2");
    assert_eq!(strings(&notice["paths"]), ["spec.legacy"]);
    assert_eq!(
        Vec::from_iter(widgets.owners("v2", "a").into_keys()),
        ["/spec/color", "/spec/id"]
    );
}

/// On the way up alone: `hosts` to its first item, `proxy` to the fact that it is set, and `delay`
/// to a number.
fn fold(object: &mut Value, to: &str) -> Result<(), String> {
    let Some(spec) = object["spec"].as_object_mut().filter(|_| to == "v2") else {
        return Ok(());
    };
    if let Some(hosts) = spec.remove("hosts") {
        spec.insert("host".into(), hosts[0].clone());
    }
    if spec.remove("proxy").is_some() {
        spec.insert("proxied".into(), json!(true));
    }
    if let Some(delay) = spec.remove("delay") {
        let seconds = delay
            .as_str()
            .and_then(|delay| delay.strip_suffix('s')?.parse::<i64>().ok());
        spec.insert(
            "seconds".into(),
            json!(seconds.ok_or("cannot parse the delay")?),
        );
    }
    Ok(())
}

#[test]
fn a_value_that_moves_only_in_part_is_lost() {
    let (webhook, new) = (
        Webhook::conversion(fold),
        json!({"host": text(), "proxied": boolean(), "seconds": integer()}),
    );
    let old = with(
        json!({"hosts": list(text()), "proxy": text(), "delay": text()}),
        new.clone(),
    );
    let widgets = Definition::between(old, new)
        .converted_by(&webhook)
        .install();
    widgets
        .apply(
            "alice v1",
            "many",
            json!({"spec": {"hosts": ["a", "b", "c"]}}),
        )
        .ok();
    widgets
        .apply(
            "alice v1",
            "proxied",
            json!({"spec": {"proxy": "http://proxy"}}),
        )
        .ok();
    widgets
        .apply(
            "alice v1",
            "whole",
            json!({"spec": {"hosts": ["a"], "delay": "5s"}}),
        )
        .ok();
    widgets.store_as("v2");

    let report = migrate(&widgets, "--retire v1").exits(1).report();

    widgets.assert_held_in("v1", &["many", "proxied"]);
    assert_eq!(lost_paths(&report), ["spec.hosts[]", "spec.proxy"]);
    assert_eq!(
        widgets.stored("whole")["spec"],
        json!({"host": "a", "seconds": 5})
    );
}

#[test]
fn a_repair_finds_a_loss_whatever_older_version_the_entries_name() {
    for is_removed in [false, true] {
        let (webhook, old) = (
            Webhook::conversion(|_, _| Ok(())),
            json!({"color": text(), "legacy": text()}),
        );
        let versions = Definition::empty()
            .version("v2", old.clone())
            .version("v1", old);
        let widgets = versions
            .version("v3", json!({"color": text()}))
            .converted_by(&webhook)
            .install();
        widgets
            .apply("alice v1", "kept", json!({"spec": {"color": "red"}}))
            .ok();
        widgets
            .apply(
                "alice v1",
                "lossy",
                json!({"spec": {"color": "red", "legacy": "x"}}),
            )
            .ok();
        widgets.store_as("v3");
        widgets.serve("v1", false);
        widgets.serve("v2", false);
        if is_removed {
            widgets.remove("v1").ok();
        }

        assert_eq!(
            lost_paths(
                &restow(&widgets)
                    .run(&repairing(&widgets, "--settle 0s"))
                    .exits(1)
                    .report()
            ),
            ["spec.legacy"]
        );

        widgets.assert_held_in("v2", &["lossy"]);
    }
}
