//! `restow migrate`.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures::future::join_all;
use restow_crds::State;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    CouldNotRun, Exit,
    args::{CONCURRENCY, MigrateArgs},
    output::{self, say},
    progress::Progress,
    resolve::{connect, explain, installed, resolve},
    stop_on_signal,
};
use crate::{
    cluster::{Cluster, Failure, backoff},
    plan::{Options, Reason, Upgrade},
    release::Release,
    sweep::{Job, Mode, RoundScope, Snapshot, StartLimiter, Sweep},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(8);

pub async fn migrate(arguments: MigrateArgs) -> Result<Exit, CouldNotRun> {
    let release = arguments.release.read()?;
    let stop = stop_on_signal()?;
    let cluster = connect(&arguments.connection, Box::new(|_, _, _| ())).await?;
    if let Some(timeout) = arguments.timeout {
        let stop = stop.clone();
        tokio::spawn(async move {
            sleep(timeout).await;
            say(&format!(
                "timed out after {}",
                humantime::format_duration(timeout)
            ));
            stop.cancel();
        });
    }
    let jobs = match prepare(&cluster.until(stop.clone()), &arguments, release.as_ref()).await {
        Err(_) if stop.is_cancelled() => return Ok(Exit::Blocked),
        jobs => jobs?,
    };

    let (progress, gate) = (Progress::new(), StartLimiter::new());
    let sweeps = jobs.into_iter().map(async |job| {
        (
            job.crd.clone(),
            gate.pass(async || finish(&cluster, job, &stop, &progress).await)
                .await,
        )
    });
    let (mut snapshots, mut exit) = (BTreeMap::new(), Exit::Done);
    for (crd, result) in join_all(sweeps).await {
        exit = exit.max(match &result {
            Ok(snapshot) if snapshot.has_blocker(Reason::Forbidden) => {
                say(&format!("error: {crd}: no rights"));
                Exit::CouldNotRun
            }
            Ok(snapshot) if matches!(snapshot.report.state, State::Done | State::Due) => Exit::Done,
            Ok(_) | Err(Failure::Stopped) => Exit::Blocked,
            Err(_) => Exit::CouldNotRun,
        });
        match result {
            Ok(snapshot) => drop(snapshots.insert(crd, snapshot)),
            Err(Failure::Stopped) => say(&format!("{crd}: not started")),
            Err(failure) => say(&format!("error: {crd}: {}", explain(&cluster, failure))),
        }
    }
    let reports = snapshots.values_mut().map(|snapshot| &mut snapshot.report);
    arguments
        .connection
        .aim(reports.flat_map(|report| report.blockers.iter_mut().chain(&mut report.notices)));
    output::print(&snapshots, arguments.output, arguments.dry_run)?;
    Ok(exit)
}

/// Checks the rights for every CRD before anything is written to any.
async fn prepare(
    cluster: &Cluster,
    arguments: &MigrateArgs,
    release: Option<&Release>,
) -> Result<Vec<Job>, CouldNotRun> {
    let names = match arguments.select.selection() {
        Some(selection) => resolve(cluster, &selection, arguments.ignore_missing, release).await?,
        None => installed(cluster, release.ok_or("no CRD was selected")?).await?,
    };
    let mut jobs = Vec::new();
    for name in names {
        let mut options = Options {
            force: arguments.force,
            ..arguments.sweep.options()
        };
        let (crd, _) = cluster
            .crd(&name)
            .await
            .map_err(|failure| explain(cluster, failure))?;
        if let Some(release) = release {
            let Some(upcoming) = release.crds.get(&name) else {
                continue;
            };
            options.retire.extend(
                Upgrade {
                    now: &crd,
                    next: &upcoming.crd,
                }
                .leaving(),
            );
            if options.retire.is_empty() && !names_a_removed_version(cluster, &name).await? {
                continue;
            }
        }
        let explained = |failure| explain(cluster, failure);
        cluster.may_sweep(&crd).await.map_err(explained)?;
        if !(crd.is_trimmed() || options.no_trim || arguments.dry_run) {
            cluster.may_trim(&crd).await.map_err(explained)?;
        }
        jobs.push(Job {
            crd: name,
            options,
            mode: if arguments.dry_run {
                Mode::DryRun
            } else {
                Mode::Write
            },
            concurrency: arguments.sweep.concurrency,
            backup: arguments.backup.clone(),
        });
    }
    if release.is_some() && jobs.is_empty() {
        say("The release takes no version away from this cluster's CRDs.");
    }
    Ok(jobs)
}

async fn names_a_removed_version(cluster: &Cluster, crd: &str) -> Result<bool, CouldNotRun> {
    let job = Job {
        crd: crd.to_owned(),
        options: Options::default(),
        mode: Mode::Observe,
        concurrency: CONCURRENCY,
        backup: None,
    };
    let snapshot = Sweep::new(job, None)
        .round(cluster, RoundScope::Rescan, cluster.stop(), &drop)
        .await;
    Ok(snapshot
        .map_err(|failure| explain(cluster, failure))?
        .breakage()
        .any(|cause| Reason::RemovedVersion.is_of(cause)))
}

/// Runs rounds until nothing is left that could pass by itself.
async fn finish(
    cluster: &Cluster,
    job: Job,
    stop: &CancellationToken,
    progress: &Progress,
) -> Result<Snapshot, Failure> {
    let (line, writes) = (
        RefCell::new(progress.line(&job.crd)),
        job.mode == Mode::Write,
    );
    let show = |snapshot: Snapshot| line.borrow_mut().show(&snapshot);
    let mut sweep = Sweep::new(job, None);
    let mut snapshot = sweep.round(cluster, RoundScope::Retry, stop, &show).await?;
    let mut pauses = backoff::doubling(FIRST_PAUSE, MAX_PAUSE);
    while writes
        && snapshot.report.state == State::Blocked
        && snapshot.has_passing_blocker
        && ![
            Reason::EntriesDamaged,
            Reason::BackupFailed,
            Reason::Forbidden,
        ]
        .iter()
        .any(|halt| snapshot.has_blocker(*halt))
        && sweep.time_without_progress() < cluster.patience()
        && let Some(pause) = pauses.next()
        && stop.run_until_cancelled(sleep(pause)).await.is_some()
    {
        snapshot = match sweep.round(cluster, RoundScope::Retry, stop, &show).await {
            Err(Failure::Stopped) => break,
            next => next?,
        };
    }
    Ok(snapshot)
}
