//! An upgrade that is killed, or loses a reply, at each of its writes.

use std::sync::Mutex;

use super::{Project, through_webhook::renamed_project, upgrading};
use crate::prelude::*;

/// Runs the upgrade, and kills it once its `nth` write has landed. Gives whether it came so far.
fn killed_after(project: &Project, nth: usize) -> bool {
    let (writes, is_cut_off) = (Mutex::new(0), Arc::new(AtomicBool::new(false)));
    let cut_off = is_cut_off.clone();
    let proxy = Proxy::to(&project.widgets.plane.api, move |request| {
        let mut writes = writes.lock().unwrap();
        if *writes == nth {
            cut_off.store(true, Relaxed);
            return Fate::Hang;
        }
        *writes += usize::from(request.is_rewrite() || request.is_trim());
        Fate::Forward
    });
    project.restow.connect_to(&proxy.url);
    project.restow.write("next.json", project.release(&["v2"]));
    let mut running = project.restow.spawn(&upgrading("--settle 1s"));
    until(|| is_cut_off.load(Relaxed) || running.process.exit_status().is_some());
    running.process.kill();
    project.restow.connect_to(&project.widgets.plane.api.url);
    is_cut_off.load(Relaxed)
}

#[test]
fn after_a_kill_at_any_write_the_same_command_goes_on() {
    for nth in 1.. {
        let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
        let (crd_owners, revision) = (project.crd_owners(), project.widgets.plane.etcd.revision());
        if !killed_after(&project, nth) {
            assert!(nth > 10, "an upgrade with a trial has ten writes");
            break;
        }

        project.upgrade_to(&["v2"], "").done();

        project.assert_at(&["v2"]);
        project.widgets.assert_no_early_trim_since(revision);
        assert_eq!(project.crd_owners(), crd_owners, "after write {nth}");
        assert_eq!(
            owners_of(&project.widgets.owners("v2", "a"), "/spec/color"),
            ["alice"]
        );
    }
}

#[test]
fn a_trial_that_was_killed_is_taken_back_by_the_next_run() {
    for nth in [1, 2] {
        let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(false)));
        let before = project.definition();
        assert!(killed_after(&project, nth));

        project.upgrade_to(&["v2"], "").blocked_by("WebhookFailed");

        assert_eq!(project.definition(), before);
    }
}

#[test]
fn a_run_after_a_kill_still_waits_for_the_new_storage_version_to_settle() {
    let project = Project::at(Definition::alike(), &["v1"]);
    project.widgets.make_usual("v1", "a");
    project.widgets.backdate();
    assert!(killed_after(&project, 2));

    let _ = project
        .upgrade_to(&["v2"], "--settle 1m --timeout 2s")
        .exits(1);

    project.widgets.assert_held_in("v1", &["a"]);
}

#[test]
fn it_finishes_though_the_reply_to_every_change_of_the_crd_is_lost() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    let (seen, crd_owners) = (Mutex::new(Vec::new()), project.crd_owners());
    let proxy = Proxy::to(&project.widgets.plane.api, move |request| {
        let mut seen = seen.lock().unwrap();
        if !super::is_crd_edit(request) || seen.contains(&request.body) {
            return Fate::Forward;
        }
        seen.push(request.body.clone());
        Fate::LoseReply
    });
    project.restow.connect_to(&proxy.url);

    project.upgrade_to(&["v2"], "").done();

    project.assert_at(&["v2"]);
    assert_eq!(project.crd_owners(), crd_owners);
}
