//! `restow migrate --resource` and `--encryption-config`.

mod report;

use std::collections::BTreeMap;

use futures::future::{join, join_all};
use restow_core::{
    findings::{Finding, ResourceFinding},
    model::{Mode, Options},
};
use restow_crds::ManagedFields;
use restow_engine::{
    cluster::{Cluster, Failure},
    migration::{
        Job, ProgressReporter, StartLimiter, complete, complete_rounds,
        resources::{
            BuiltInMigration, Confirmation, Rotation, SelectError, Selected,
            encryption_config::{EncryptionConfig, Provider},
            select,
        },
    },
    sweep::SweepSettings,
};

use self::report::{Keys, ResourcesReport, Swept};
use super::{
    CouldNotRun, Exit, Typed,
    args::{Format, MigrateArgs, mode},
    connect_to_write, invocation,
    output::{say, write_json},
    progress::Progress,
    resolve::explain,
};

/// Under KMS v2: one that writes, one that shows nothing left, and one more if the key changes.
const MAX_SWEEPS: usize = 3;

type Migrations = (Vec<Job>, Vec<BuiltInMigration>);

struct Run<'a> {
    cluster: &'a Cluster,
    arguments: &'a MigrateArgs,
    config: Option<&'a EncryptionConfig>,
    selected: &'a Selected,
}

pub async fn migrate(typed: &Typed, arguments: MigrateArgs) -> Result<Exit, CouldNotRun> {
    if arguments.sweep.rewrite.managed_fields == ManagedFields::Keep {
        return Err(
            "--managed-fields keep does not go with --resource: entries in served versions are \
             kept anyway, and a write would erase the others"
                .into(),
        );
    }
    let config = arguments.resources.read_config()?;
    let names = arguments.resources.names(config.as_ref());
    let cluster = connect_to_write(&arguments.common).await?;
    let finished = async {
        let selected = select(&cluster, &names, arguments.ignore_missing).await?;
        let run = Run {
            cluster: &cluster,
            arguments: &arguments,
            config: config.as_ref(),
            selected: &selected,
        };
        let (migrations, mut swept) = (run.prepare().await?, BTreeMap::new());
        let keys = match &config {
            Some(config) => run.rotate(config, migrations, &mut swept).await,
            None => {
                swept = run.sweep(migrations).await;
                Keys::Unknown
            }
        };
        if swept.is_empty() && matches!(keys, Keys::Unconfirmed(_)) {
            let names = selected.crds.iter().chain(selected.built_in.keys());
            swept.extend(names.map(|name| (name.clone(), Swept::default())));
        }
        Ok((swept, keys, selected.skipped))
    };
    let (swept, keys, skipped) = match finished.await {
        Err(_) if cluster.check_running().is_err() => return Ok(Exit::Blocked),
        Err(SelectError::Failed(failure)) => return Err(explain(&cluster, failure)),
        finished => finished?,
    };

    let mut exit = Exit::after(
        &cluster,
        swept.values().flat_map(|each| &each.snapshot.findings),
    );
    if !swept.values().all(Swept::is_clear) || matches!(keys, Keys::Unconfirmed(_)) {
        exit = exit.max(Exit::Blocked);
    }
    if exit == Exit::CouldNotRun {
        say("error: no rights");
    }
    let flags = arguments.sweep.rewrite.flags(arguments.backup.as_deref());
    let report = ResourcesReport {
        swept,
        keys,
        skipped,
        invocation: invocation(typed, &arguments.common.connection, flags),
        mode: mode(arguments.dry_run),
    };
    match arguments.common.output {
        Format::Text => report
            .text(exit, &report.blocker_of_keys())
            .print(arguments.common.verbose)?,
        Format::Json => write_json(&report.json())?,
    }
    Ok(exit)
}

impl Run<'_> {
    /// Sweeps between two looks at the API servers.
    async fn rotate(
        &self,
        config: &EncryptionConfig,
        migrations: Migrations,
        swept: &mut BTreeMap<String, Swept>,
    ) -> Keys {
        let rotation = Rotation {
            config,
            vouched: &self.arguments.vouch_for,
            settle: self.arguments.sweep.rewrite.settle,
        };
        match self
            .sweep_until_confirmed(&rotation, migrations, swept)
            .await
        {
            Ok(vouched) => {
                let is_plain = |name: &&String| *config.provider_of(name) == Provider::Identity;
                let plain = swept.keys().filter(is_plain).cloned().collect();
                Keys::AsConfigured { vouched, plain }
            }
            Err(_) if self.cluster.check_running().is_err() => Keys::Unconfirmed(None),
            Err(blocker) => Keys::Unconfirmed(Some(blocker)),
        }
    }

    /// Gives the servers for which there is only the user's word.
    async fn sweep_until_confirmed(
        &self,
        rotation: &Rotation<'_>,
        migrations: Migrations,
        swept: &mut BTreeMap<String, Swept>,
    ) -> Result<Vec<String>, Finding> {
        let (cluster, mode) = (self.cluster, mode(self.arguments.dry_run));
        let mut before = rotation.await_servers(cluster, mode, &say).await?;
        *swept = self.sweep(migrations).await;
        for sweeps in 1.. {
            if mode != Mode::Write || !swept.values().all(Swept::is_clear) {
                break;
            }
            if (swept.iter()).any(|(name, each)| self.has_kms_v1(name) && each.current > 0) {
                return Err(ResourceFinding::NotWrittenAnew.into());
            }
            let written = swept.iter().filter(|(_, each)| each.written() > 0);
            let written = Vec::from_iter(written.map(|(name, _)| name.as_str()));
            before = match rotation.confirm(cluster, &before, &written).await? {
                Confirmation::Confirmed => break,
                Confirmation::SweepAgain(now) if sweeps < MAX_SWEEPS => now,
                Confirmation::SweepAgain(_) => return Err(ResourceFinding::KmsKeyNotSeen.into()),
            };
            let migrations = self.prepare().await.map_err(|it| it.finding())?;
            for (name, later) in self.sweep(migrations).await {
                let earlier = swept.remove(&name).unwrap_or_default();
                swept.insert(name, later.after(earlier));
            }
        }
        Ok(before.unseen)
    }

    /// Its rows do not say which of the plugin's keys they have, so the server takes all for
    /// current.
    fn has_kms_v1(&self, resource: &str) -> bool {
        let provider = self.config.map(|config| config.provider_of(resource));
        matches!(provider, Some(Provider::KmsV1(_)))
    }

    async fn sweep(&self, (jobs, built_in): Migrations) -> BTreeMap<String, Swept> {
        let (cluster, mode) = (self.cluster, mode(self.arguments.dry_run));
        let (progress, limiter) = (
            Progress::new(self.arguments.common.verbose),
            StartLimiter::new(),
        );
        let of_crds = jobs.into_iter().map(async |job| {
            let name = job.crd.clone();
            let result = limiter
                .run(async || complete(cluster, job, &*progress.follow(&name)).await)
                .await;
            (name, result)
        });
        let of_built_in = built_in.into_iter().map(async |mut migration| {
            let name = migration.plan.resource.name();
            let result = limiter
                .run(async || {
                    complete_rounds(cluster, &mut migration, mode, &*progress.follow(&name)).await
                })
                .await;
            (name, result)
        });
        let (of_crds, of_built_in) = join(join_all(of_crds), join_all(of_built_in)).await;
        let all = of_crds.into_iter().chain(of_built_in);
        all.filter_map(|(name, result)| Some((name, Swept::of(result)?)))
            .collect()
    }

    /// Checks the rights for every resource before anything is written to any.
    async fn prepare(&self) -> Result<Migrations, Failure> {
        let (cluster, selected, arguments) = (self.cluster, self.selected, self.arguments);
        let options = |resource: &str| Options {
            writes_current: self.has_kms_v1(resource),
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
                options: options(name),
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
                    ..options(&served.name())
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
}
