//! Whole removals of v1 among clients that never stop writing, and a Helm that keeps deploying.

use std::{
    collections::BTreeMap,
    thread::{scope, sleep},
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{Project, staging::SlowAdmission, upgrading};
use crate::{lost_versions::remove_by_hand, prelude::*};

const OBJECTS: [&str; 4] = ["a", "b", "c", "d"];
/// The server sends a write through admission again after each conflict, so among other writers a
/// slow one would hardly ever land.
const QUIET_OBJECT: &str = "quiet";
/// The command is blocked whenever it meets Helm at work on a record that names v1.
const RUNS: usize = 12;
/// Each is a manager, its version and its verb, with its longest pause in milliseconds.
const CLIENTS: [(&str, &str, &str, u64); 6] = [
    ("old-applier", "v1", "apply", 2500),
    ("old-creator", "v1", "create", 2500),
    ("old-controller", "v1", "status", 2500),
    ("slow", "v1", "update", 1500),
    ("new-applier", "v2", "apply", 300),
    ("new-updater", "v2", "update", 300),
];
/// Most deploys leave the Widget as it is, and so succeed while its version is closed.
const WIDGET_TEMPLATE: &str = r#"
apiVersion: {{ .Values.group }}/{{ .Values.version }}
kind: Widget
metadata: {name: of-helm}
spec: {size: {{ div .Release.Revision 3 }}}
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Upgrade,
    PrepareAndInstall,
    Recovery,
}

/// The last value that got a 2xx, by object and JSON pointer, with its manager.
type Acknowledged = BTreeMap<(String, String), (Value, &'static str)>;

fn keep_writing(
    widgets: &Kind,
    (manager, version, verb, longest_pause): (&'static str, &str, &str, u64),
    mut random: StdRng,
    is_over: &AtomicBool,
) -> Acknowledged {
    let (mut acknowledged, writer) = (Acknowledged::new(), format!("{manager} {version}"));
    for count in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let (mut name, value) = (
            OBJECTS[random.random_range(0..OBJECTS.len())].to_owned(),
            json!(format!("n{count}")),
        );
        let (mut pointer, content) = (
            format!("/spec/limits/{manager}"),
            json!({"spec": {"limits": {manager: value}}}),
        );
        let reply = match verb {
            "apply" => widgets.apply(&writer, &name, content),
            "update" => {
                if manager == "slow" {
                    name = QUIET_OBJECT.to_owned();
                }
                widgets.update(&writer, &name, content)
            }
            "create" => {
                name = format!("made-{count}");
                widgets.post(&writer, &name, content)
            }
            _ => {
                pointer = "/status/phase".to_owned();
                widgets.update(
                    &format!("{writer} status"),
                    &name,
                    json!({"status": {"phase": value}}),
                )
            }
        };
        if reply.is_ok() {
            acknowledged.insert((name, pointer), (value, manager));
        }
        sleep(Duration::from_millis(random.random_range(0..longest_pause)));
    }
    acknowledged
}

fn run_until_done(restow: &Restow, command: &str) -> usize {
    for run in 1..=RUNS {
        let outcome = restow.run(command);
        if outcome.code == 0 {
            return run;
        }
        let report = outcome.exits(1).json();
        let is_passing =
            |cause: &Value| cause["reason"] == "InHelmRelease" || cause["reason"] == "Contended";
        let blockers = [&report["blockers"], &report["crds"][0]["blockers"]];
        let mut blockers = blockers.into_iter().flat_map(|all| all.as_array().unwrap());
        assert!(run < RUNS && blockers.all(is_passing), "{report}");
    }
    RUNS
}

fn round(plane: &Arc<ControlPlane>, way: Way, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let versions: &[&str] = if way == Way::Recovery {
        &["v2", "v1"]
    } else {
        &["v1"]
    };
    let project = Project::of(plane, Definition::alike().manifest(plane), versions);
    let (widgets, restow) = (&*project.widgets, &project.restow);
    OBJECTS
        .iter()
        .for_each(|name| widgets.make_usual("v1", name));
    widgets.make_usual("v1", QUIET_OBJECT);
    let delay = Duration::from_millis(random.random_range(500..2500));
    let _admission = SlowAdmission::of(widgets, "v1", delay);

    let helm = restow_as(plane, plane.migrator()).with_tools(&tools());
    helm.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    helm.write("chart/templates/widget.yaml", WIDGET_TEMPLATE);
    let program = ["helm", "helm3"][random.random_range(0..2)];
    let release = widgets.group.replace('.', "-");
    let deploy = |version: &str| {
        let values = format!("--set group={},version={version}", widgets.group);
        helm.script(&format!(
            "{program} upgrade --install {release} ./chart {values}"
        ))
    };
    deploy("v1").ok();
    restow.write("next.json", project.release(&["v2"]));
    if way == Way::Recovery {
        remove_by_hand(widgets, "v2", &["v1"]);
    }

    let is_over = &AtomicBool::new(false);
    let (runs, acknowledged) = scope(|threads| {
        let clients = CLIENTS.map(|client| {
            let random = StdRng::seed_from_u64(random.random());
            threads.spawn(move || keep_writing(widgets, client, random, is_over))
        });
        threads.spawn(|| {
            while !is_over.load(Relaxed) {
                // Nothing can keep a chart from naming v1 once restow has exited before the
                // install.
                let is_moved = way != Way::Upgrade && widgets.list("v2").is_ok();
                let _ = deploy(if is_moved { "v2" } else { "v1" });
                sleep(Duration::from_millis(2500));
            }
        });
        let command = threads.spawn(|| match way {
            Way::Upgrade => run_until_done(
                restow,
                &upgrading("--repair --accept StillWritten --settle 1s"),
            ),
            Way::PrepareAndInstall => {
                let runs = run_until_done(restow, &upgrading("--prepare --repair --settle 1s"));
                sleep(delay);
                project.helm_applies(&project.release(&["v2"])).ok();
                runs
            }
            Way::Recovery => run_until_done(restow, &repairing(widgets, "--settle 1s")),
        });
        let runs = command.join();
        is_over.store(true, Relaxed);
        let acknowledged = clients
            .into_iter()
            .flat_map(|client| client.join().unwrap());
        (runs.unwrap(), Acknowledged::from_iter(acknowledged))
    });

    widgets.assert_migrated_to("v2");
    let spec = widgets.crd()["spec"].to_string();
    assert!(
        !spec.contains("\"name\":\"v1\"") && !spec.contains("restow"),
        "{spec}"
    );
    for ((name, pointer), (value, manager)) in &acknowledged {
        assert_eq!(
            widgets.stored(name).pointer(pointer),
            Some(value),
            "{name} {pointer}"
        );
        let mut owners = widgets.entries(name).into_iter();
        assert!(
            owners.any(|entry| entry.starts_with(manager)),
            "{name} has lost {manager}"
        );
    }
    for name in widgets.stored_in("v2") {
        widgets.apply("stranger v2 dry-run", &name, json!({})).ok();
    }
    deploy("v2").ok();
    helm.script(&format!("{program} uninstall {release}")).ok();
    let configurations = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    plane
        .api
        .delete(&format!("{configurations}/{}", widgets.name))
        .ok();
    println!(
        "{way:?} {seed}: done in run {runs}, {} values checked",
        acknowledged.len()
    );
}

fn soak(way: Way) {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    seeds(0..1).for_each(|seed| round(&plane, way, seed));
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn an_upgrade_among_live_clients_loses_no_write() {
    soak(Way::Upgrade);
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn prepare_and_an_installer_among_live_clients_lose_no_write() {
    soak(Way::PrepareAndInstall);
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_recovery_among_live_clients_loses_no_write() {
    soak(Way::Recovery);
}
