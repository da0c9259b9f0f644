//! A move among clients that never stop, with restow killed at random moments.

use std::{
    collections::BTreeMap,
    thread::{scope, sleep},
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use rustix::process::Signal;

use super::{
    Project,
    moves::{IN_PLACE, renaming},
    upgrading,
};
use crate::prelude::*;

const OBJECTS: [&str; 4] = ["a", "b", "c", "d"];
const MOVE: &str = "from: spec.notes, to: spec.about.notes";
const DELAY: i64 = 2;
/// Each is a manager, its version and its verb.
const CLIENTS: [(&str, &str, &str); 5] = [
    ("old-applier", "v1", "apply"),
    ("old-updater", "v1", "update"),
    ("old-creator", "v1", "create"),
    ("new-applier", "v2", "apply"),
    ("new-updater", "v2", "update"),
];

/// The last value that got a 2xx, by object and manager.
type Acknowledged = BTreeMap<(String, &'static str), String>;

fn keep_writing(
    widgets: &Kind,
    (manager, version, verb): (&'static str, &str, &str),
    mut random: StdRng,
    is_over: &AtomicBool,
) -> Acknowledged {
    let (mut acknowledged, writer) = (Acknowledged::new(), format!("{manager} {version}"));
    for count in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let (mut name, value) = (
            OBJECTS[random.random_range(0..OBJECTS.len())].to_owned(),
            format!("n{count}"),
        );
        let notes = json!({"notes": {manager: value}});
        let mut content =
            json!({"spec": if version == "v1" { notes } else { json!({"about": notes}) }});
        let reply = match verb {
            "apply" => widgets.apply(&writer, &name, content),
            "update" => widgets.update(&writer, &name, content),
            _ => {
                (name, content["spec"]["delay"]) = (format!("made-{count}"), json!(DELAY));
                widgets.post(&writer, &name, content)
            }
        };
        acknowledged.extend(reply.is_ok().then_some(((name, manager), value)));
        sleep(Duration::from_millis(random.random_range(0..300)));
    }
    acknowledged
}

/// Whenever the old version answers, it shows its own shape, whole.
fn keep_reading(widgets: &Kind, is_over: &AtomicBool) {
    while !is_over.load(Relaxed) {
        let reply = widgets.plane.api.get(&widgets.path("v1", "a"));
        let spec = &reply.body["spec"];
        let is_whole =
            spec["notes"]["first"] == "kept" && spec["delay"] == DELAY && spec["about"].is_null();
        assert!(is_whole || !reply.is_ok(), "{spec}");
        sleep(Duration::from_millis(50));
    }
}

fn round(plane: &Arc<ControlPlane>, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let notes = || json!({"notes": map(text())});
    let definition = renaming(notes(), json!({"about": object(notes())}));
    let project = Project::of(plane, definition.manifest(plane), &["v1"]);
    let (widgets, restow) = (&*project.widgets, &project.restow);
    for name in OBJECTS {
        widgets.make_usual("v1", name);
        let spec = json!({"spec": {"notes": {"first": "kept"}, "delay": DELAY}});
        widgets.apply("first v1", name, spec).ok();
    }
    let (moves, delay) = match seed % 2 {
        0 => (&[MOVE][..], DELAY),
        _ => (&[MOVE, IN_PLACE][..], DELAY * 1000),
    };
    restow.write("next.json", project.release(&["v2"]));
    let flags = format!(
        "{} --settle 1s --qps 50 --concurrency 2",
        project.conversion(["v1", "v2"], moves)
    );
    let command = upgrading(&flags).replace("--qps 0", "");
    let kills = Vec::from_iter(
        (0..random.random_range(1..4))
            .map(|_| (random.random_range(200..4500), random.random_bool(0.25))),
    );

    let is_over = &AtomicBool::new(false);
    let acknowledged = scope(|threads| {
        let clients = CLIENTS.map(|client| {
            let random = StdRng::seed_from_u64(random.random());
            threads.spawn(move || keep_writing(widgets, client, random, is_over))
        });
        threads.spawn(|| keep_reading(widgets, is_over));
        let upgrade = threads.spawn(|| {
            for &(milliseconds, reopens) in &kills {
                let mut running = restow.spawn(&command);
                sleep(Duration::from_millis(milliseconds));
                if running.process.exit_status().is_none() {
                    running.process.signal(Signal::KILL);
                }
                let _ = running.wait();
                if reopens {
                    let _ = restow.run(&format!("reopen {}", widgets.name));
                }
            }
            restow.run(&command).done();
        });
        let upgraded = upgrade.join();
        is_over.store(true, Relaxed);
        let acknowledged = clients
            .into_iter()
            .flat_map(|client| client.join().unwrap());
        upgraded
            .map(|()| Acknowledged::from_iter(acknowledged))
            .unwrap()
    });

    project.assert_at(&["v2"]);
    let first = OBJECTS.map(|name| ((name.to_owned(), "first"), "kept".to_owned()));
    for ((name, manager), value) in acknowledged.into_iter().chain(first) {
        let (spec, path) = (
            widgets.stored(&name)["spec"].take(),
            format!("/spec/about/notes/{manager}"),
        );
        assert_eq!(
            (&spec["about"]["notes"][manager], &spec["delay"]),
            (&json!(value), &json!(delay)),
            "{name}"
        );
        let stranger = json!({"spec": {"about": {"notes": {manager: "other"}}}});
        let refusal = widgets.apply("stranger v2 dry-run", &name, stranger);
        let causes = refusal.body["details"]["causes"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        assert!(
            causes.len() == 1 && causes[0].to_string().contains(manager),
            "{name} {path}: {refusal:?}"
        );
    }
    println!("{seed}: done after {kills:?}");
}

#[test]
fn a_move_among_live_clients_and_kills_loses_no_write_and_no_owner() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    seeds(0..2).for_each(|seed| round(&plane, seed));
}
