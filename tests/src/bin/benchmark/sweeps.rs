//! `restow migrate` on many objects, and on large ones.

use std::time::Instant;

use restow_tests::Request;

use crate::{ROUNDS, baselines, fixtures::Fixture, median, plane, restow};

struct Run {
    seconds: f64,
    requests: usize,
    probes: usize,
    rehearsals: usize,
    peak_memory: f64,
    processor_time: f64,
}

fn migrate(fixture: &Fixture) -> Run {
    let (widgets, restow) = (&fixture.widgets, restow(&fixture.widgets.plane));
    let started = Instant::now();
    let mut running = restow.spawn(&format!(
        "migrate {} --retire v1 --qps 0 --settle 0s",
        widgets.name
    ));
    running.process.wait();
    let seconds = started.elapsed().as_secs_f64();
    let log = running.wait().exits(0).stderr;
    widgets.assert_migrated_to("v2");
    let requests = restow.requests();
    // Rehearsals go through the old version.
    let dry_runs = |version: &str| {
        let is_through = |r: &&Request| r.uri.contains("restow-probe") && r.uri.contains(version);
        requests.iter().filter(is_through).count()
    };
    let (peak_memory, processor_time) = crate::usage(&log);
    Run {
        seconds,
        requests: requests.len(),
        probes: dry_runs("/v2/"),
        rehearsals: dry_runs("/v1/"),
        peak_memory,
        processor_time,
    }
}

/// Gives the median time.
fn print(fixture: &Fixture, runs: &[Run]) -> f64 {
    let (count, seconds) = (
        fixture.seed.len() as f64,
        median(runs.iter().map(|run| run.seconds)),
    );
    println!(
        "  {count} objects: {seconds:.1} s, {:.0} a second, {:.3} requests each, {:.0} probes, \
         {:.0} rehearsals, {:.1} MiB at peak, {:.2} s of processor",
        count / seconds,
        median(runs.iter().map(|run| run.requests as f64)) / count,
        median(runs.iter().map(|run| run.probes as f64)),
        median(runs.iter().map(|run| run.rehearsals as f64)),
        runs.iter().map(|run| run.peak_memory).fold(0.0, f64::max),
        median(runs.iter().map(|run| run.processor_time)),
    );
    seconds
}

fn from_the_seed<T>(fixture: &Fixture, run: fn(&Fixture) -> T) -> T {
    fixture.reset();
    run(fixture)
}

type Baseline = (&'static str, fn(&Fixture) -> f64);
const SERIAL: Baseline = ("serial", baselines::serial);
const CEILING: Baseline = ("ceiling", baselines::ceiling);

/// They take turns, so that a drift in the machine's speed hits all alike.
fn measure(fixture: &Fixture, baselines: &[Baseline]) {
    measure_rounds(ROUNDS, fixture, baselines);
}

fn measure_rounds(rounds: usize, fixture: &Fixture, baselines: &[Baseline]) {
    let (mut times, mut runs) = (vec![Vec::new(); baselines.len()], Vec::new());
    for _ in 0..rounds {
        for (times, (_, baseline)) in times.iter_mut().zip(baselines) {
            times.push(from_the_seed(fixture, *baseline));
        }
        runs.push(from_the_seed(fixture, migrate));
    }
    let seconds = print(fixture, &runs);
    for (baseline, (name, _)) in times.into_iter().map(median).zip(baselines) {
        let rate = fixture.seed.len() as f64 / baseline;
        println!(
            "  {name}: {baseline:.1} s, {rate:.0} a second. restow has {:.2} of that rate",
            baseline / seconds
        );
    }
}

pub fn plain() {
    measure(&Fixture::plain(&plane(), 5000, 0), &[SERIAL, CEILING]);
}

pub fn varied() {
    measure(&Fixture::varied(&plane(), 1000), &[SERIAL, CEILING]);
}

pub fn lists() {
    for items in [3, 30] {
        println!("  {items} items");
        measure(&Fixture::with_lists(&plane(), 1000, items), &[]);
    }
}

pub fn webhook() {
    measure(&Fixture::reshaped(&plane(), 1000), &[SERIAL, CEILING]);
}

pub fn scale() {
    for (count, rounds) in [(10_000, ROUNDS), (100_000, 1)] {
        measure_rounds(rounds, &Fixture::plain(&plane(), count, 0), &[CEILING]);
    }
}

pub fn large() {
    measure(&Fixture::plain(&plane(), 300, 1_000_000), &[]);
}
