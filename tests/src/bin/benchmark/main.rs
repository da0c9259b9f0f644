//! `cargo benchmark [WORK]...`: times restow on a throwaway control plane. `docs/performance.md`
//! has the method.

mod baselines;
mod checks;
mod fixtures;
mod operator;
mod secrets;
mod sweeps;
mod upgrades;

use std::{env, fs, process::ExitCode, sync::Arc};

use restow_tests::{ControlPlane, Restow, Setup};

const ROUNDS: usize = 3;
const WORKS: [(&str, fn()); 18] = [
    ("upgrade", upgrades::plain),
    ("moves", upgrades::with_moves),
    ("upgrade-varied", upgrades::behind_webhook),
    ("release", upgrades::many_crds),
    ("convert", upgrades::convert),
    ("plain", sweeps::plain),
    ("varied", sweeps::varied),
    ("webhook", sweeps::webhook),
    ("lists", sweeps::lists),
    ("scale", sweeps::scale),
    ("large", sweeps::large),
    ("secrets", secrets::secrets),
    ("search", checks::search),
    ("input", checks::input),
    ("crds", operator::crds),
    ("watched", operator::watched),
    ("guard", operator::guard),
    ("failover", operator::failover),
];

fn plane() -> Arc<ControlPlane> {
    ControlPlane::start(Setup {
        light_audit: true,
        ..Setup::default()
    })
    .unwrap()
}

/// A new user each time, so that the audit log tells the runs apart.
fn restow(plane: &Arc<ControlPlane>) -> Restow {
    Restow::new(&env::current_exe().unwrap(), plane, plane.migrator())
}

/// The most that a process has had resident, in MiB. Linux alone tells it.
fn peak_memory(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim_end_matches("kB")
            .trim()
            .parse()
            .ok()
    });
    kib.unwrap_or(f64::NAN) / 1024.0
}

/// The seconds that a process's main thread, which does restow's work, has run. Linux alone tells
/// it.
fn processor_time(process: u32) -> f64 {
    let times = fs::read_to_string(format!("/proc/{process}/schedstat")).unwrap_or_default();
    times
        .split(' ')
        .next()
        .and_then(|nanoseconds| nanoseconds.parse().ok())
        .unwrap_or(f64::NAN)
        / 1e9
}

/// The peak memory and the processor time, from the last line that a run of restow has logged.
fn usage(log: &str) -> (f64, f64) {
    let (memory, time) = log.lines().last().unwrap().split_once(' ').unwrap();
    (memory.parse().unwrap(), time.parse().unwrap())
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> ExitCode {
    // The benchmark runs itself under the name `restow`, which saves building a second program.
    if env::args().next().is_some_and(|name| name == "restow") {
        let code = restow::main(env::args_os());
        eprintln!(
            "{} {}",
            peak_memory(std::process::id()),
            processor_time(std::process::id())
        );
        return code;
    }
    let (wanted, names) = (
        Vec::from_iter(env::args().skip(1)),
        WORKS.map(|(name, _)| name),
    );
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("error: {unknown:?} is none of {}", names.join(", "));
        return ExitCode::from(2);
    }
    for (name, work) in WORKS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        println!("{name}");
        work();
    }
    ExitCode::SUCCESS
}
