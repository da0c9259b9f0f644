//! A write that damages entries. They are put back whatever else happens, or the run says that they
//! are not.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;

use crate::prelude::*;

/// Strips an entry from the first real write of `w0000`, and holds up the write that follows.
struct Saboteur {
    _webhook: Webhook,
    writes: Arc<AtomicUsize>,
    is_released: Arc<AtomicBool>,
}

enum Later {
    Allow,
    Deny,
}

impl Saboteur {
    fn of(widgets: &Kind, later: Later) -> Self {
        let (writes, is_released) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let (seen, released) = (writes.clone(), is_released.clone());
        let webhook = Webhook::admission(widgets, "w0000", move |request| {
            if request["dryRun"] == true || request["name"] != "w0000" {
                return Admission::Allow;
            }
            if seen.fetch_add(1, Relaxed) == 0 {
                return Admission::Patch(
                    json!([{"op": "remove", "path": "/metadata/managedFields/0"}]),
                );
            }
            until(|| released.load(Relaxed));
            match later {
                Later::Allow => Admission::Allow,
                Later::Deny => Admission::Deny("no".into()),
            }
        });
        Self {
            _webhook: webhook,
            writes,
            is_released,
        }
    }

    fn await_second_write(&self) {
        until(|| self.writes.load(Relaxed) >= 2);
    }

    /// The delay is the fault, and not a wait for something.
    fn release_after(&self, seconds: u64) {
        sleep(Duration::from_secs(seconds));
        self.is_released.store(true, Relaxed);
    }
}

impl Drop for Saboteur {
    fn drop(&mut self) {
        self.is_released.store(true, Relaxed);
    }
}

fn change_the_crd(widgets: &Kind) {
    widgets.edit_version("v1", |version| version["deprecated"] = json!(true));
}

#[test]
fn a_change_of_the_crd_does_not_cancel_a_slow_patch_that_puts_entries_back() {
    let widgets = due_widgets(2);
    let (essence, saboteur) = (widgets.essence(), Saboteur::of(&widgets, Later::Allow));
    let running = restow(&widgets).spawn(&migration(&widgets, "--concurrency 1"));
    saboteur.await_second_write();

    change_the_crd(&widgets);
    saboteur.release_after(8);

    assert_mentions(
        running.wait().blocked_by("EntriesDamaged"),
        &["w0000", "were put back"],
    );
    assert_eq!(widgets.essence(), essence);
    widgets.assert_held_in("v1", &["w0001"]);
}

#[test]
fn a_first_signal_does_not_cancel_it() {
    let widgets = due_widgets(2);
    let (essence, saboteur) = (widgets.essence(), Saboteur::of(&widgets, Later::Allow));
    let running = restow(&widgets).spawn(&migration(&widgets, "--concurrency 1"));
    saboteur.await_second_write();

    running.process.signal(Signal::INT);
    saboteur.release_after(6);

    assert_mentions(
        running.wait().blocked_by("EntriesDamaged"),
        &["were put back"],
    );
    assert_eq!(widgets.essence(), essence);
}

#[test]
fn a_second_signal_stops_at_once_and_names_the_object() {
    let widgets = due_widgets(1);
    let saboteur = Saboteur::of(&widgets, Later::Allow);
    let running = restow(&widgets).spawn(&migration(&widgets, ""));
    saboteur.await_second_write();

    running.process.signal(Signal::INT);
    until(|| running.process.log().contains("stopping"));
    running.process.signal(Signal::INT);

    assert_mentions(
        running.wait().exits(1).stderr,
        &["entries of default/w0000", "may be missing"],
    );
}

#[test]
fn an_entry_that_is_lost_together_with_the_reply_is_put_back() {
    // With no patience, the write is not tried again.
    for flags in ["", "--patience 0s"] {
        let widgets = due_widgets(1);
        let (essence, saboteur) = (widgets.essence(), Saboteur::of(&widgets, Later::Allow));
        saboteur.release_after(0);
        let turnstile = Turnstile::to(&widgets.plane.api, usize::MAX);
        turnstile.doom_next(&[Fate::LoseReply]);

        restow(&widgets)
            .via(&turnstile.proxy)
            .run(&migration(&widgets, flags))
            .blocked_by("EntriesDamaged");

        assert_eq!(widgets.essence(), essence);
    }
}

#[test]
fn the_operator_remembers_lost_entries_through_a_change_of_the_crd_and_a_restart() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 2);
    let (saboteur, flags) = (
        Saboteur::of(&widgets, Later::Deny),
        format!("{} --concurrency 1", widgets.name),
    );
    let operator = operate(&restow(&widgets), &flags);
    saboteur.await_second_write();
    assert_mentions(
        &widgets.record_when("EntriesDamaged")["blockers"],
        &["w0000", "not back yet"],
    );

    change_the_crd(&widgets);
    saboteur.release_after(0);

    assert_mentions(
        &widgets.record_when("EntriesDamaged")["blockers"],
        &["w0000", "could not be put back"],
    );
    drop((operator, saboteur));
    widgets.serve("v1", false);
    let _operator = operate(&restow(&widgets), &flags);
    let record = widgets.record_when("EntriesDamaged");
    assert_eq!(
        strings(&record["blockers"][0]["objects"]),
        ["default/w0000"]
    );
    widgets.assert_held_in("v1", &["w0001"]);
}

#[test]
fn an_operator_that_is_stopped_while_entries_are_missing_waits_for_them_and_does_not_exit_0() {
    let plane = operator_plane();
    let widgets = due_widgets_on(&plane, 1);
    let saboteur = Saboteur::of(&widgets, Later::Deny);
    let operator = operate(&restow(&widgets), &widgets.name);
    saboteur.await_second_write();

    operator.running.process.signal(Signal::TERM);
    saboteur.release_after(6);

    assert_mentions(
        operator.running.wait().exits(1).stderr,
        &["default/w0000", "could not be put back"],
    );
    assert_mentions(&widgets.record()["blockers"], &["could not be put back"]);
}
