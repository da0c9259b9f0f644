//! `restow run` with many CRDs and with many objects, its guard, and its failovers.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use restow_tests::{
    Definition, Operator, Request, repository,
    schema::{text, with},
    until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{ROUNDS, fixtures::Fixture, median, peak_memory, plane, processor_time, restow};

const CRDS: usize = 1000;
const OBJECTS: usize = 100_000;
const QUIET: Duration = Duration::from_secs(60);

/// About 300 kB.
fn large_schema() -> Value {
    let field = |number| {
        (
            format!("field{number}"),
            with(text(), json!({"description": "x".repeat(150)})),
        )
    };
    Value::from_iter((0..1500).map(field))
}

/// Every tenth CRD has one object and is due. Every twentieth has large schemas as well.
pub fn crds() {
    let plane = plane();
    plane.install_own_crds();
    let kinds = Vec::from_iter((0..CRDS).map(|number| {
        let fields = if number % 20 == 0 {
            large_schema()
        } else {
            json!({})
        };
        let widgets = Definition::between(fields.clone(), fields).install_on(&plane);
        if number % 10 == 0 {
            widgets.make_usual("v1", "a");
            widgets.store_as("v2");
        }
        widgets
    }));
    let (restow, started) = (restow(&plane), Instant::now());
    let operator =
        Operator::of(restow.spawn("run '*.example.com' --qps 0 --settle 0s --listen 127.0.0.1:0"));
    while operator.metric("restow_crd_state", &[("state", "ready")]) < Some(CRDS as f64 + 2.0) {
        assert!(
            started.elapsed() < Duration::from_secs(900),
            "{}",
            operator.log()
        );
        sleep(Duration::from_secs(1));
    }
    let took = started.elapsed().as_secs_f64();
    kinds
        .iter()
        .step_by(10)
        .for_each(|widgets| widgets.assert_migrated_to("v2"));
    sleep(Duration::from_secs(2));
    let (seen, process) = (restow.requests().len(), operator.running.process.id());
    let busy = processor_time(process);
    sleep(QUIET);
    println!(
        "  {CRDS} CRDs: all ready after {took:.0} s and {seen} requests, {:.1} MiB at peak",
        peak_memory(process)
    );
    let others = count_unless_routine(&restow.requests()[seen..]);
    println!(
        "  requests in the next {} s, watches and the Lease aside: {others}",
        QUIET.as_secs()
    );
    println!(
        "  processor: {busy:.1} s until ready, {:.3} s after",
        processor_time(process) - busy
    );
}

/// The seconds until it holds.
fn time_until(mut holds: impl FnMut() -> bool) -> f64 {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(900), "gave up");
        sleep(Duration::from_millis(50));
    }
    started.elapsed().as_secs_f64()
}

/// A large kind whose old version is still served: once with every object migrated, and once with
/// every object blocked until its manager moves.
pub fn watched() {
    for (name, version, only_v1) in [
        ("migrated", "v2", json!({})),
        ("blocked", "v1", json!({"legacy": text()})),
    ] {
        let plane = plane();
        plane.install_own_crds();
        let is_blocked = version == "v1";
        let widgets = Definition::between(only_v1, json!({})).edited(|crd| {
            crd["spec"]["versions"][0]["storage"] = json!(is_blocked);
            crd["spec"]["versions"][1]["storage"] = json!(!is_blocked);
        });
        let widgets = widgets.install_on(&plane);
        let apply = |version: &str, name: &str| {
            let spec = json!({"spec": {"color": "red"}});
            widgets.apply(&format!("alice {version}"), name, spec).ok();
        };
        apply(version, "w0");
        let names = (1..OBJECTS).map(|number| format!("w{number}"));
        widgets.copy("w0", names, |_, json| json.to_owned());
        if is_blocked {
            widgets.store_as("v2");
        }
        let restow = restow(&plane);
        let arguments = format!("run {} --settle 0s --listen 127.0.0.1:0", widgets.name);
        let operator = Operator::of(restow.spawn(&arguments));
        let metric = |name: &str| operator.metric(name, &[("crd", &widgets.name)]);
        let ready = time_until(|| {
            metric("restow_objects") == Some(OBJECTS as f64)
                && operator
                    .metric("restow_crd_state", &[("state", "sweeping")])
                    .is_none()
        });
        sleep(Duration::from_secs(20));
        let seen = restow.requests().len();
        sleep(QUIET / 2);
        let others = count_unless_routine(&restow.requests()[seen..]);
        println!(
            "  {OBJECTS} objects, {name}: listed in {ready:.0} s, then {others} idle requests"
        );

        if is_blocked {
            apply("v2", "w7");
            let tried = time_until(|| {
                restow.requests()[seen..]
                    .iter()
                    .any(|it| it.uri.contains("/w7?"))
            });
            let left = Some(OBJECTS as f64 - 1.0);
            let shown = time_until(|| metric("restow_objects_remaining") == left);
            println!("    a correction is tried in {tried:.1} s, and shown {shown:.1} s later");
        } else {
            apply("v1", "w7");
            let shown = time_until(|| widgets.record()["removableVersions"] == json!([]));
            apply("v2", "w7");
            let cleared = time_until(|| widgets.record()["removableVersions"] == json!(["v1"]));
            println!("    a return is shown in {shown:.1} s, and its end in {cleared:.1} s");
        }
        let peak = peak_memory(operator.running.process.id());
        println!("    {peak:.1} MiB at peak");
    }
}

/// What the guard adds to the update of a CRD of 600 kB, and how soon it follows a write.
pub fn guard() {
    const UPDATES: u32 = 50;
    let plane = plane();
    plane.install_own_crds();
    let restow = restow(&plane);
    let guard = repository().join("manifests/components/guard/guard.yaml");
    let install = format!("kubectl apply --server-side -f '{}'", guard.display());
    restow.script(&install).ok();
    let widgets = Definition::between(large_schema(), large_schema()).install_on(&plane);
    widgets.make_usual("v1", "a");
    widgets.store_as("v2");
    let arguments = format!("run {} --settle 0s --listen 127.0.0.1:0", widgets.name);
    let _operator = Operator::of(restow.spawn(&arguments));
    widgets.record_when("Done");
    let is_allowed = || {
        let path = format!("{}?dryRun=All", widgets.crd_path());
        let removal = json!([{"op": "remove", "path": "/spec/versions/0"}]);
        let reply = (plane.api).send("PATCH", &path, "application/json-patch+json", &removal);
        reply.is_ok()
    };
    let apply = |writer| widgets.apply(writer, "a", json!({"spec": {"color": "red"}}));
    // The server takes a while to load a new policy.
    apply("alice v1").ok();
    until(|| !is_allowed());
    apply("alice v2").ok();
    let opened = time_until(is_allowed);
    apply("alice v1").ok();
    let closed = time_until(|| !is_allowed());
    println!("  refuses {closed:.1} s after a return, and allows {opened:.1} s after the move");

    let records = "/registry/restow.dev/storagemigrations";
    let record = plane.etcd.read(&format!("{records}/{}", widgets.name))[""].clone();
    for count in [10, CRDS] {
        plane.etcd.write((1..count).map(|number| {
            let name = format!("widgets.n{number}.example.com");
            (
                format!("{records}/{name}"),
                record.replace(&widgets.name, &name),
            )
        }));
        until(|| {
            let guard = plane
                .api
                .get("/apis/restow.dev/v1alpha1/removalguards/restow");
            guard.body["spec"]["crds"].as_object().map(|it| it.len()) == Some(count)
        });
        let rounds = (0..UPDATES).map(|_| time_until(|| !is_allowed()) * 1000.0);
        println!("  {count} records: {:.0} ms for a refusal", median(rounds));
    }
}

fn count_unless_routine(requests: &[Request]) -> usize {
    let is_routine =
        |request: &&Request| request.verb == "watch" || request.uri.contains("/leases/");
    requests.len() - requests.iter().filter(is_routine).count()
}

/// From the signal to the other replica's first rewrite.
fn failover_after(signal: Signal) -> f64 {
    let plane = plane();
    plane.install_own_crds();
    let fixture = Fixture::plain(&plane, 1000, 0);
    let (first, second) = (restow(&plane), restow(&plane));
    let arguments = format!(
        "run {} --settle 0s --listen 127.0.0.1:0",
        fixture.widgets.name
    );
    let leader = Operator::of(first.spawn(&arguments));
    until(|| first.count(Request::is_rewrite) > 0);
    let _standby = Operator::of(second.spawn(&arguments)).ready();
    sleep(Duration::from_millis(rand::random_range(500..2500)));
    let signalled = jiff::Timestamp::now();
    leader.running.process.signal(signal);
    fixture.widgets.record_when("Done");
    fixture.widgets.assert_migrated_to("v2");
    let at_work = second
        .requests()
        .into_iter()
        .filter(Request::is_rewrite)
        .map(|request| request.time)
        .min();
    at_work.unwrap().duration_since(signalled).as_secs_f64()
}

pub fn failover() {
    for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGTERM", Signal::TERM)] {
        let rounds = [(); ROUNDS].map(|()| failover_after(signal));
        println!(
            "  after {name}: {:.1} s, at most {:.1} s",
            median(rounds),
            rounds.into_iter().fold(0.0, f64::max)
        );
    }
}
