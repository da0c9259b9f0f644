//! `restow run` with many CRDs, and its failovers.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use restow_tests::{
    Definition, Operator, Request,
    schema::{text, with},
    until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{ROUNDS, fixtures::Fixture, median, peak_memory, plane, processor_time, restow};

const CRDS: usize = 1000;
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
    let is_routine =
        |request: &Request| request.verb == "watch" || request.uri.contains("/leases/");
    println!(
        "  {CRDS} CRDs: all ready after {took:.0} s and {seen} requests, {:.1} MiB at peak",
        peak_memory(process)
    );
    let others = restow.requests()[seen..]
        .iter()
        .filter(|request| !is_routine(request))
        .count();
    println!(
        "  requests in the next {} s, watches and the Lease aside: {others}",
        QUIET.as_secs()
    );
    println!(
        "  processor: {busy:.1} s until ready, {:.3} s after",
        processor_time(process) - busy
    );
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
