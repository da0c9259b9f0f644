//! `restow migrate --resource`.

use std::collections::BTreeMap;

use futures::future::{join, join_all};
use restow_crds::{ManagedFields, State};
use serde_json::json;

use super::{
    CouldNotRun, Exit,
    args::{Format, MigrateArgs, mode},
    connect_to_write, invocation,
    output::{Causes, counted, listed, say, section, write_json, write_paragraphs},
    progress::Progress,
    reports::{Printer, verdict},
    resolve::explain,
    text::{Line, table},
};
use crate::{
    cluster::{Cluster, Failure},
    completion::{Audience, complete, complete_rounds},
    migration::{Job, Snapshot, StartLimiter},
    plan::{Invocation, Mode, Options, Reason},
    resources::{BuiltInMigration, SelectError, Selected, SkipReason, select},
    sweep::SweepSettings,
};

pub async fn migrate(program: &'static str, arguments: MigrateArgs) -> Result<Exit, CouldNotRun> {
    if arguments.sweep.rewrite.managed_fields == ManagedFields::Keep {
        return Err(
            "--managed-fields keep does not go with --resource: entries in served versions are \
             kept anyway, and a write would erase the others"
                .into(),
        );
    }
    let names = arguments.resources.names(arguments.ignore_missing)?;
    let cluster = connect_to_write(&arguments.common).await?;
    let prepared = async {
        let selected = select(&cluster, &names).await?;
        Ok((
            prepare(&cluster, &selected, &arguments).await?,
            selected.skipped,
        ))
    };
    let ((jobs, built_in), skipped) = match prepared.await {
        Err(_) if cluster.check_running().is_err() => return Ok(Exit::Blocked),
        Err(SelectError::Failed(failure)) => return Err(explain(&cluster, failure)),
        prepared => prepared?,
    };

    let (progress, limiter) = (Progress::new(), StartLimiter::new());
    let of_crds = jobs.into_iter().map(async |job| {
        let name = job.crd.clone();
        let result = limiter
            .run(async || complete(&cluster, job, &*progress.follow(&name)).await)
            .await;
        (name, result)
    });
    let of_built_in = built_in.into_iter().map(async |mut migration| {
        let (name, mode) = (migration.plan.resource.name(), mode(arguments.dry_run));
        let result = limiter
            .run(async || {
                complete_rounds(&cluster, &mut migration, mode, &*progress.follow(&name)).await
            })
            .await;
        (name, result)
    });
    let (of_crds, of_built_in) = join(join_all(of_crds), join_all(of_built_in)).await;
    let swept = of_crds
        .into_iter()
        .chain(of_built_in)
        .filter_map(|(name, result)| Some((name, Swept::of(result)?)));
    let swept = BTreeMap::from_iter(swept);

    let mut exit = Exit::after(
        &cluster,
        swept.values().flat_map(|each| &each.snapshot.findings),
    );
    if swept
        .values()
        .any(|each| !matches!(each.snapshot.state, State::Done | State::Due))
    {
        exit = exit.max(Exit::Blocked);
    }
    if exit == Exit::CouldNotRun {
        say("error: no rights");
    }
    let flags = arguments.sweep.rewrite.flags(arguments.backup.as_deref());
    let report = Report {
        swept,
        skipped,
        invocation: invocation(program, &arguments.common.connection, flags),
        mode: mode(arguments.dry_run),
    };
    match arguments.common.output {
        Format::Text => write_paragraphs(&report.text(exit))?,
        Format::Json => write_json(&report.json())?,
    }
    Ok(exit)
}

/// Checks the rights for every resource before anything is written to any.
async fn prepare(
    cluster: &Cluster,
    selected: &Selected,
    arguments: &MigrateArgs,
) -> Result<(Vec<Job>, Vec<BuiltInMigration>), Failure> {
    let options = Options {
        force: true,
        no_trim: true,
        keeps_served_entries: true,
        ..arguments.sweep.options()
    };
    let sweep = SweepSettings {
        mode: mode(arguments.dry_run),
        concurrency: arguments.sweep.rewrite.concurrency,
        backup: arguments.backup.clone(),
    };
    let mut jobs = Vec::new();
    for name in &selected.crds {
        match cluster.crd(name).await {
            Err(Failure::Deleted) => continue,
            crd => cluster.may_sweep(&crd?.0.resource).await?,
        }
        jobs.push(Job {
            crd: name.clone(),
            options: options.clone(),
            sweep: sweep.clone(),
        });
    }
    let mut by_api_version = Vec::from_iter(selected.built_in.values());
    by_api_version.sort_by_key(|served| &served.api_versions[0]);
    let mut built_in = Vec::new();
    for together in by_api_version.chunk_by(|a, b| a.api_versions[0] == b.api_versions[0]) {
        // Only objects with an entry in a removed version need it, and those are then blocked.
        let open_api = cluster
            .first_contact()
            .open_api(&together[0].api_versions[0])
            .await
            .ok();
        for served in together {
            let options = Options {
                retire: Default::default(),
                ..options.clone()
            };
            let migration = BuiltInMigration::new(
                served,
                open_api.as_ref(),
                options,
                sweep.clone(),
                selected.storage_versions.clone(),
            );
            cluster.may_sweep(&migration.plan.resource).await?;
            built_in.push(migration);
        }
    }
    Ok((jobs, built_in))
}

struct Swept {
    /// Counts as rewritten only what the server wrote.
    snapshot: Snapshot,
    current: i64,
}

impl Swept {
    /// `None` for a CRD that was deleted meanwhile, with its objects.
    fn of(result: Result<Snapshot, Failure>) -> Option<Self> {
        let mut snapshot = match result {
            Ok(snapshot) => snapshot,
            Err(Failure::Deleted) => return None,
            Err(Failure::Stopped) => Snapshot {
                state: State::Stopped,
                ..Snapshot::default()
            },
            Err(failure) => Snapshot {
                state: State::Blocked,
                findings: vec![failure.finding().into()],
                ..Snapshot::default()
            },
        };
        let told = snapshot
            .findings
            .extract_if(.., |group| group.finding.reason() == Reason::AlreadyCurrent);
        let current = told.map(|group| group.count).sum();
        snapshot.objects.rewritten -= current;
        // A trim is no part of this.
        snapshot
            .findings
            .retain(|group| group.finding.reason() != Reason::UnprovenTrim);
        Some(Self { snapshot, current })
    }
}

struct Report {
    swept: BTreeMap<String, Swept>,
    skipped: BTreeMap<String, SkipReason>,
    invocation: Invocation,
    mode: Mode,
}

impl Report {
    fn printer(&self) -> Printer<'_> {
        Printer {
            invocation: &self.invocation,
            mode: self.mode,
        }
    }

    fn json(&self) -> serde_json::Value {
        let resource = |(name, swept): (&String, &Swept)| {
            let mut report = self.printer().json(name, &swept.snapshot);
            report["objects"]["current"] = json!(swept.current);
            report
        };
        let skipped = self
            .skipped
            .iter()
            .map(|(name, reason)| json!({"name": name, "reason": reason}));
        json!({
            "dryRun": self.mode == Mode::DryRun,
            "crds": Vec::from_iter(self.swept.iter().map(resource)),
            "skipped": Vec::from_iter(skipped),
        })
    }

    fn text(&self, exit: Exit) -> Vec<Vec<Line>> {
        let so_far = match exit {
            Exit::Done => {
                "No object of these resources is left in an old encoding or under an old key."
            }
            _ => "Keep the old key. Follow the remedies below, then run the same command again.",
        };
        let (shown, empty): (Vec<_>, Vec<_>) = self.swept.iter().partition(|(_, each)| {
            let Snapshot { objects, state, .. } = &each.snapshot;
            objects.total > 0 || !matches!(state, State::Done | State::Due)
        });
        let row = |(name, Swept { snapshot, current }): &(&String, &Swept)| {
            let objects = snapshot.objects;
            let counts = [
                objects.total,
                objects.rewritten,
                *current,
                objects.remaining,
            ];
            let counts = counts.map(|count| count.to_string());
            [
                vec![name.to_string(), format!("{:?}", snapshot.state)],
                counts.into(),
            ]
            .concat()
        };
        let mut overview = table(
            &["RESOURCE", "STATE", "OBJECTS", "WRITTEN", "CURRENT", "LEFT"],
            shown.iter().map(row),
        );
        if !empty.is_empty() {
            overview.push(Line::prose(format!(
                "{} had no objects.",
                counted(empty.len(), "resource")
            )));
        }
        let details = shown.iter().map(|(name, Swept { snapshot, .. })| {
            let causes = Causes::of(&snapshot.findings, &self.invocation.wording(name));
            section(
                Line::heading(name),
                [causes.lines(), self.printer().entries(snapshot)].concat(),
            )
        });
        let head = [verdict(exit, self.mode, so_far), overview];
        head.into_iter()
            .chain(details)
            .chain([self.skipped_lines()])
            .collect()
    }

    fn skipped_lines(&self) -> Vec<Line> {
        let reasons = [
            (SkipReason::NotStored, "They cannot be listed and patched"),
            (
                SkipReason::Aggregated,
                "Extension servers store them, with keys of their own",
            ),
            (
                SkipReason::NotServed,
                "The server does not serve them, so any objects that etcd has of them are left",
            ),
        ];
        let lines = reasons.into_iter().filter_map(|(reason, why)| {
            let names = Vec::from_iter(
                self.skipped
                    .iter()
                    .filter(|(_, each)| **each == reason)
                    .map(|(name, _)| name),
            );
            (!names.is_empty()).then(|| Line::prose(format!("{why}: {}", listed(names))))
        });
        section(Line::heading("Skipped"), lines.collect())
    }
}
