//! `restow migrate`.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures::future::join_all;
use restow_crds::State;
use tokio::time::sleep;

use super::{
    CouldNotRun, Exit,
    args::{CONCURRENCY, MigrateArgs},
    output::say,
    progress::Progress,
    reports::Printer,
    resolve::{connect, explain, installed, resolve},
    stop_after, stop_on_signal,
};
use crate::{
    cluster::{Cluster, Failure, backoff},
    migration::{Job, Migration, Snapshot, StartLimiter},
    plan::{Mode, Options, Reason, RoundScope, Severity, Upgrade},
    release::Release,
    sweep::SweepSettings,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(8);

pub async fn migrate(arguments: MigrateArgs) -> Result<Exit, CouldNotRun> {
    let release = arguments.release.read()?;
    let stop = stop_on_signal(say)?;
    let cluster = connect(&arguments.connection, Box::new(|_, _, _| ()))
        .await?
        .until(stop.clone());
    stop_after(arguments.timeout, &stop);
    let jobs = match prepare(&cluster, &arguments, release.as_ref()).await {
        Err(_) if stop.is_cancelled() => return Ok(Exit::Blocked),
        jobs => jobs?,
    };

    let (progress, limiter) = (Progress::new(), StartLimiter::new());
    let sweeps = jobs.into_iter().map(async |job| {
        let crd = job.crd.clone();
        (
            crd,
            limiter
                .run(async || finish(&cluster, job, &progress).await)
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
            Ok(snapshot) if matches!(snapshot.state, State::Done | State::Due) => Exit::Done,
            Ok(_) | Err(Failure::Stopped) => Exit::Blocked,
            Err(_) => Exit::CouldNotRun,
        });
        match result {
            Ok(snapshot) => drop(snapshots.insert(crd, snapshot)),
            Err(Failure::Stopped) => say(&format!("{crd}: not started")),
            Err(failure) => say(&format!("error: {crd}: {}", explain(&cluster, failure))),
        }
    }
    let printer = Printer {
        connection_flags: arguments.connection.flags(),
        mode: arguments.mode(),
    };
    printer.print(&snapshots, arguments.output)?;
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
        let (crd, _) = match cluster.crd(&name).await {
            // It was there a moment ago, and has no objects now.
            Err(Failure::Deleted) => continue,
            read => read.map_err(|failure| explain(cluster, failure))?,
        };
        if let Some(release) = release {
            let Some(upcoming) = release.crds.get(&name) else {
                continue;
            };
            options.retire.extend(
                Upgrade {
                    now: &crd,
                    next: &upcoming.crd()?,
                }
                .leaving(),
            );
            if options.retire.is_empty() && !names_a_removed_version(cluster, &name).await? {
                continue;
            }
        }
        let explained = |failure| explain(cluster, failure);
        cluster.may_sweep(&crd.resource).await.map_err(explained)?;
        if crd.needs_trim() && !options.no_trim && !arguments.dry_run {
            cluster.may_trim(&crd).await.map_err(explained)?;
        }
        jobs.push(Job {
            crd: name,
            options,
            sweep: SweepSettings {
                mode: arguments.mode(),
                concurrency: arguments.sweep.concurrency,
                backup: arguments.backup.clone(),
            },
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
        sweep: SweepSettings {
            mode: Mode::Observe,
            concurrency: CONCURRENCY,
            backup: None,
        },
    };
    let snapshot = Migration::once(job, cluster)
        .await
        .map_err(|failure| explain(cluster, failure))?;
    Ok(snapshot
        .breakage()
        .any(|group| group.finding.reason() == Reason::RemovedVersion))
}

/// Runs rounds until nothing is left that could pass by itself.
async fn finish(cluster: &Cluster, job: Job, progress: &Progress) -> Result<Snapshot, Failure> {
    let line = RefCell::new(progress.line(&job.crd));
    let show = |snapshot: Snapshot| line.borrow_mut().show(&snapshot);
    let writes = job.sweep.mode == Mode::Write;
    let mut migration = Migration::new(job, None);
    let mut snapshot = migration.round(cluster, RoundScope::Retry, &show).await?;
    for pause in backoff::doubling(FIRST_PAUSE, MAX_PAUSE) {
        let has_patience = migration.time_without_progress() < cluster.patience();
        if !(writes && has_patience && is_worth_retrying(&snapshot)) {
            break;
        }
        let next_round = async {
            cluster.unless_stopped(sleep(pause)).await?;
            migration.round(cluster, RoundScope::Retry, &show).await
        };
        snapshot = match next_round.await {
            Err(Failure::Stopped) => break,
            next => next?,
        };
    }
    Ok(snapshot)
}

fn is_worth_retrying(snapshot: &Snapshot) -> bool {
    let mut severities = snapshot.blockers().map(|group| group.finding.severity());
    snapshot.state == State::Blocked
        && snapshot.may_clear_by_itself
        && severities.all(|severity| severity == Severity::Blocker)
}
