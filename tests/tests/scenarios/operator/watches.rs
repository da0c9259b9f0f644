//! The operator's watches of CRDs and of its own resources, when they fail or lag. A warning in
//! its log must mean that something is wrong.

use std::sync::{Mutex, mpsc};

use super::records::{edit_status, record_path};
use crate::prelude::*;

const INSTALL_HINT: &str = "are restow's CRDs installed?";

fn is_watch_of(plural: &str, request: &Request) -> bool {
    request.uri.contains(&format!("/{plural}?")) && request.uri.contains("watch=true")
}

fn watch_event(kind: &str, object: Value) -> Reply {
    let body = json!({"type": kind, "object": object});
    Reply { code: 200, body }
}

fn warnings(operator: &Operator) -> Vec<String> {
    let log = operator.log();
    let warnings = log.lines().filter(|line| line.contains("WARN"));
    warnings.map(str::to_owned).collect()
}

#[test]
fn a_watch_that_the_server_puts_off_or_expires_starts_again_without_a_warning() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let status = |code, message| json!({"kind": "Status", "code": code, "message": message});
    let not_yet = Reply {
        code: 429,
        body: status(429, "storage is (re)initializing"),
    };
    let expired = watch_event("ERROR", status(410, "too old resource version: 1 (2)"));
    let answers = Arc::new(Mutex::new([not_yet, expired].into_iter()));
    let to_give = answers.clone();
    let proxy = Proxy::answering(&plane.api, move |request, _| {
        is_watch_of("migrationpolicies", request).then(|| to_give.lock().unwrap().next())?
    });
    let operator = operate(&restow(&widgets).via(&proxy), "");
    until(|| answers.lock().unwrap().len() == 0);

    let policy = json!({"crds": {"names": [widgets.name]}});
    plane.put_policy("p", policy).ok();

    widgets.record_when("Done");
    widgets.assert_migrated_to("v2");
    assert_eq!(warnings(&operator), NONE);
}

#[test]
fn a_failed_watch_asks_for_restows_crds_only_if_they_are_missing() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let first_warning_about_records = |restow: Restow| {
        let operator = Operator::of(restow.spawn(&operation("")));
        let mentions_records = |line: &String| line.contains("StorageMigration");
        let find = || warnings(&operator).into_iter().find(mentions_records);
        eventually(find, Option::is_some).unwrap()
    };

    let missing = first_warning_about_records(restow_as(&plane, plane.migrator()));
    plane.install_own_crds();
    let forbidden = first_warning_about_records(restow_as(&plane, plane.guest()));

    assert_mentions(missing, &[INSTALL_HINT]);
    assert_mentions(&forbidden, &["a watch failed", "forbidden"]);
    assert!(!forbidden.contains(INSTALL_HINT), "{forbidden}");
}

#[test]
fn its_own_earlier_write_that_the_watch_shows_late_is_not_taken_for_an_edit() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let (show, shown) = mpsc::channel();
    let (shown, reads) = (Mutex::new(shown), Arc::new(AtomicUsize::new(0)));
    let counted = reads.clone();
    let proxy = Proxy::answering(&plane.api, move |request, _| {
        if request.verb == "get" && request.uri.contains("/storagemigrations/") {
            counted.fetch_add(1, Relaxed);
        }
        is_watch_of("storagemigrations", request).then(|| shown.lock().unwrap().recv().ok())?
    });
    let operator = operate(&restow(&widgets).via(&proxy), "");
    widgets.record_when("NotSelected");
    let earlier = plane.api.get(&record_path(&widgets)).ok();
    let policy = json!({"crds": {"names": [widgets.name]}});
    plane.put_policy("p", policy).ok();
    widgets.record_when("Done");

    show.send(watch_event("MODIFIED", earlier)).unwrap();
    until(|| reads.load(Relaxed) > 0 || !warnings(&operator).is_empty());

    // The watch catches up. Once a real edit is undone, the late event has been judged too.
    drop(show);
    edit_status(&widgets, json!({"progress": "9/9"}));
    eventually(|| widgets.record(), |record| record["progress"] == "1/1");
    let warnings = warnings(&operator);
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_mentions(&warnings[0], &["the StorageMigration was edited"]);
}
