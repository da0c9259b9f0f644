//! A key rotation: `restow migrate --resource secrets`, the ceiling, and the kubectl pipe.

use std::time::Instant;

use restow_tests::{Api, Encrypted};
use serde_json::json;

use crate::{ROUNDS, baselines::send_patches, median, restow};

const COUNT: usize = 20_000;
const BYTES: usize = 4000;
const PIPE: &str = "kubectl get secrets -A -o json | kubectl replace -f - > /dev/null";

fn path(number: usize) -> String {
    format!("/api/v1/namespaces/default/secrets/s{number:05}")
}

fn populate(api: &Api) {
    let create = |number: usize| {
        let secret = json!({
            "metadata": {"name": format!("s{number:05}")},
            "stringData": {"key": "x".repeat(BYTES)},
        });
        api.post("/api/v1/namespaces/default/secrets", &secret).ok();
    };
    std::thread::scope(|scope| {
        for first in 0..8 {
            scope.spawn(move || (first..COUNT).step_by(8).for_each(create));
        }
    });
}

pub fn secrets() {
    let encrypted = Encrypted::start(&["secrets"], &["key0"]);
    let plane = &encrypted.plane;
    populate(&plane.api);
    let mut rotations = 0;
    // Each contender gets a new key, and must leave no row under the one before.
    let mut timed = |work: &mut dyn FnMut()| {
        let [old, new] = [rotations, rotations + 1].map(|number| format!("key{number}"));
        rotations += 1;
        plane.etcd.compact(plane.etcd.revision());
        encrypted.restart_with(&[&new, &old]);
        restow_tests::until(|| plane.api.get("/readyz").is_ok());
        let started = Instant::now();
        work();
        let seconds = started.elapsed().as_secs_f64();
        assert_eq!(
            encrypted.rows_under(&new, "/registry/secrets/").len(),
            COUNT
        );
        seconds
    };
    let (mut own, mut ceiling, mut pipe) = (Vec::new(), Vec::new(), Vec::new());
    let (mut requests, mut peak_memory) = (0, 0.0_f64);
    for _ in 0..ROUNDS {
        let user = restow(plane);
        own.push(timed(&mut || {
            let mut running = user.spawn("migrate --resource secrets --qps 0");
            running.process.wait();
            let log = running.wait().exits(0).stderr;
            let usage = log
                .lines()
                .last()
                .and_then(|line| line.split(' ').next()?.parse().ok());
            peak_memory = peak_memory.max(usage.unwrap());
        }));
        requests = requests.max(user.requests().len());
        ceiling.push(timed(&mut || {
            let patches = (0..COUNT).map(|number| (path(number), "{}".to_owned()));
            send_patches(plane, patches.collect(), 16, crate::baselines::METADATA);
        }));
        pipe.push(timed(&mut || {
            let mut running = restow(plane).spawn_script(PIPE);
            running.process.wait();
            running.wait().ok();
        }));
    }
    let seconds = median(own);
    println!(
        "  {COUNT} Secrets: {seconds:.1} s, {:.0} a second, {:.3} requests each, {peak_memory:.1} \
         MiB at peak",
        COUNT as f64 / seconds,
        requests as f64 / COUNT as f64,
    );
    for (name, times) in [("ceiling", ceiling), ("kubectl pipe", pipe)] {
        let baseline = median(times);
        println!(
            "  {name}: {baseline:.1} s. restow has {:.2} of that rate",
            baseline / seconds
        );
    }
}
