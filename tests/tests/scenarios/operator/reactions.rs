//! When the operator looks again, and what it writes then.

use std::time::Duration;

use rustix::process::Signal;

use crate::prelude::*;

fn alice_applies(widgets: &Kind, version: &str) -> Reply {
    widgets.apply(
        &format!("alice {version}"),
        "w0000",
        json!({"spec": {"color": "blue"}}),
    )
}

#[test]
fn removing_a_version_that_an_entry_names_is_repaired_at_once() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let _operator = operate(&restow(&widgets), "--all");
    widgets.record_when("Done");
    alice_applies(&widgets, "v1").ok();

    widgets.remove("v1").ok();

    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
    alice_applies(&widgets, "v2").ok();
}

#[test]
fn ready_is_withdrawn_before_anything_else_when_the_crd_changes() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let restow = restow(&widgets);
    let _operator = operate(&restow, &widgets.name);
    let generation = widgets.record_when("Done")["crdGeneration"].take();

    widgets.store_as("v1");

    widgets.record_when("Done");
    let requests = restow.requests();
    let is_newer =
        |request: &Request| request.body["status"]["crdGeneration"].as_i64() > generation.as_i64();
    let first = requests.iter().position(is_newer).unwrap();
    let status = &requests[first].body["status"];
    assert_eq!(
        (
            &condition(status, "Ready")["status"],
            &status["removableVersions"]
        ),
        (&json!("False"), &json!([]))
    );
    assert_eq!(
        requests[..first]
            .iter()
            .filter(|request| request.is_rewrite())
            .count(),
        1
    );
}

#[test]
fn only_blocked_objects_are_retried_and_then_nothing_is_written() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 5);
    let refuses = Arc::new(AtomicBool::new(true));
    let refusing = refuses.clone();
    let _webhook = Webhook::admission(&widgets, "w0000", move |request| {
        if request["name"] == "w0003" && refusing.load(Relaxed) {
            Admission::Deny("no".into())
        } else {
            Admission::Allow
        }
    });
    let restow = restow(&widgets);
    let operator = operate(&restow, &format!("{} --rescan 3s", widgets.name));
    assert_eq!(
        strings(&widgets.record_when("Denied")["blockers"][0]["objects"]),
        ["default/w0003"]
    );
    let seen = restow.requests().len();

    until(|| restow.requests()[seen..].iter().any(Request::is_patch));
    refuses.store(false, Relaxed);

    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
    assert!(
        restow.requests()[seen..]
            .iter()
            .filter(|r| r.is_patch())
            .all(|r| r.uri.contains("/w0003?"))
    );
    operator.wait_for(&widgets, "ready");
    // All that one rescan does lies between its list and the next one's.
    let is_rescan =
        |request: &Request| request.verb == "list" && request.uri.contains(&widgets.group);
    let await_rescan = || {
        let seen = restow.count(is_rescan);
        until(|| restow.count(is_rescan) > seen);
    };
    await_rescan();
    let seen = restow.requests().len();
    await_rescan();
    await_rescan();
    let verbs = Vec::from_iter(restow.requests().drain(seen..).map(|request| request.verb));
    assert!(
        verbs
            .iter()
            .all(|verb| ["get", "list", "watch"].contains(&verb.as_str())),
        "{verbs:?}"
    );
}

#[test]
fn a_manager_that_returns_is_named_and_not_fought_until_someone_asks() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let _operator = operate(&restow(&widgets), &format!("{} --rescan 1s", widgets.name));
    widgets.record_when("Done");

    alice_applies(&widgets, "v1").ok();

    let record = widgets.record_when("StillWritten");
    assert_mentions(condition(&record, "Ready"), &["alice"]);
    assert_eq!(strings(&record["removableVersions"]), NONE);
    assert!(
        widgets
            .entries("w0000")
            .contains(&"alice Apply v1".to_owned())
    );
    widgets.annotate("restow.dev/requested-at", Some("now"));
    assert_eq!(widgets.record_when("Done")["lastHandledRequest"], "now");
    widgets.assert_migrated_to("v2");
}

#[test]
fn crds_whose_webhook_hangs_delay_no_other() {
    let plane = operator_plane();
    let hangs = Arc::new(AtomicBool::new(false));
    let hanging = hangs.clone();
    let webhook = Webhook::conversion(move |_, _| {
        while hanging.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    });
    let broken = [(); 5].map(|()| {
        let widgets = Definition::alike()
            .converted_by(&webhook)
            .install_on(&plane);
        widgets.make_usual("v1", "a");
        widgets.store_as("v2");
        widgets
    });
    let healthy = due_widgets_on(&plane, 2);
    hangs.store(true, Relaxed);

    let _operator = operate(&restow(&healthy), "'*.example.com' --retire v1");

    healthy.record_when("Done");
    broken
        .iter()
        .for_each(|widgets| widgets.assert_held_in("v1", &["a"]));
    hangs.store(false, Relaxed);
    for widgets in &broken {
        widgets.record_when("Done");
        widgets.assert_migrated_to("v2");
    }
}

#[test]
fn sigterm_lets_the_rewrite_under_way_finish_with_its_second_patch() {
    let plane = operator_plane();
    let tier = with(text(), json!({"default": "basic"}));
    let widgets = Definition::between(json!({}), json!({"tier": tier})).install_on(&plane);
    widgets.make_many("v1", 3);
    widgets.store_as("v2");
    let turnstile = Turnstile::to(&plane.api, 0);
    let flags = format!("{} --concurrency 1", widgets.name);
    let operator = operate(&restow(&widgets).via(&turnstile.proxy), &flags);
    until(|| turnstile.is_holding());

    operator.running.process.signal(Signal::TERM);
    until(|| operator.log().contains("stopping"));
    turnstile.open();

    let log = operator.running.wait().exits(0).stderr;
    assert!(
        log.lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{log}"
    );
    widgets.assert_held_in("v1", &["w0001", "w0002"]);
    assert_eq!(
        widgets.entries("w0000"),
        [
            "alice Apply v2",
            "bob Update v2",
            "controller Apply v2 status"
        ]
    );
}
