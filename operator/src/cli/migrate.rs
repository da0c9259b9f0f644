//! `restow migrate`.

use std::collections::BTreeMap;

use futures::future::join_all;
use restow_core::{
    findings::Reason,
    model::{Mode, Options},
    release::{Upgrade, input::Release},
};
use restow_crds::State;
use restow_engine::{
    cluster::{Cluster, Failure},
    migration::{Job, Migration, ProgressReporter, StartLimiter, complete},
    sweep::SweepSettings,
};

use super::{
    CouldNotRun, Exit, Typed,
    args::{CONCURRENCY, MigrateArgs, mode},
    connect_to_write, invocation,
    migration_report::Printer,
    output::say,
    progress::Progress,
    resolve::{explain, installed, resolve},
};

pub async fn migrate(typed: &Typed, arguments: MigrateArgs) -> Result<Exit, CouldNotRun> {
    let release = arguments.release.read()?;
    let cluster = connect_to_write(&arguments.common).await?;
    let jobs = match prepare(&cluster, &arguments, release.as_ref()).await {
        Err(_) if cluster.check_running().is_err() => return Ok(Exit::Blocked),
        jobs => jobs?,
    };

    let (progress, limiter) = (Progress::new(arguments.common.verbose), StartLimiter::new());
    let sweeps = jobs.into_iter().map(async |job| {
        let crd = job.crd.clone();
        let migration = async || complete(&cluster, job, &*progress.follow(&crd)).await;
        let result = limiter.run(migration).await;
        (crd, result)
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
    let mut flags = arguments.sweep.rewrite.flags(arguments.backup.as_deref());
    flags += if arguments.sweep.no_trim {
        " --no-trim"
    } else {
        ""
    };
    let printer = Printer {
        invocation: &invocation(typed, &arguments.common.connection, flags),
        mode: mode(arguments.dry_run),
    };
    printer.print(exit, &snapshots, &arguments)?;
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
                mode: mode(arguments.dry_run),
                concurrency: arguments.sweep.rewrite.concurrency,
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
