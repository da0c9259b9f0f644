//! `restow upgrade`.

use restow_core::{
    findings::{Invocation, shell_quoted},
    model::{Mode, Options},
    release::input::Release,
};
use restow_engine::{
    cluster::{Cluster, Failure},
    jobs::{
        check::{Depth, ScratchCrds, check_sources},
        upgrade::{CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep},
    },
    migration::Snapshot,
    sweep::SweepSettings,
    write::backup,
};
use serde_json::{Value, json};

use super::{
    CouldNotRun, Exit, Typed,
    args::{Format, UpgradeArgs, mode},
    connect_to_write, invocation,
    migration_report::{Printer, not_moved},
    output::{Causes, counted, listed, say, write_json},
    progress::Progress,
    report::{
        Cell, Ending, Found, TextReport, as_text, drafts, summary,
        text::{Line, section},
        unseen, verdict,
    },
    resolve::explain,
};

pub async fn upgrade(typed: &Typed, arguments: UpgradeArgs) -> Result<Exit, CouldNotRun> {
    let mut release = arguments.release.read_whole()?;
    release.is_for_installer = arguments.prepare;
    let cluster = connect_to_write(&arguments.common).await?;
    upgrade_to(typed, (cluster, release), arguments).await
}

pub async fn upgrade_to(
    typed: &Typed,
    (cluster, release): (Cluster, Release),
    arguments: UpgradeArgs,
) -> Result<Exit, CouldNotRun> {
    // This finds out at once whether the server can be reached.
    if let Some(name) = release.crds.keys().next() {
        match cluster.first_contact().crd_head(name).await {
            Ok(_) | Err(Failure::Deleted) => {}
            Err(Failure::Stopped) => return Ok(Exit::Blocked),
            Err(failure) => return Err(explain(&cluster, failure)),
        }
    }
    check_sources(&cluster, &release).await?;
    if let Some(root) = arguments.backup.as_ref().filter(|_| !arguments.dry_run) {
        backup::prepare(root).map_err(|error| {
            format!(
                "cannot write a backup in {}: {}",
                root.display(),
                error.kind()
            )
        })?;
    }
    let job = UpgradeJob {
        cluster: &cluster,
        release: &release,
        options: Options {
            retire: arguments.retire.iter().cloned().collect(),
            force: arguments.force,
            ..arguments.rewrite.options()
        },
        sweep: SweepSettings {
            mode: mode(arguments.dry_run),
            concurrency: arguments.rewrite.concurrency,
            backup: arguments.backup.clone(),
        },
        prepares_only: arguments.prepare,
        repairs: arguments.repair,
        drops_webhooks: arguments.drop_webhook,
        scratch: &ScratchCrds::default(),
        admission: &cluster.admission_scope().await,
        depth: match (arguments.shallow, arguments.repair) {
            (true, _) => Depth::Shallow,
            (_, true) => Depth::ForRepair,
            _ => Depth::AsRightsAllow,
        },
        accepted: &arguments.accept,
        progress: &Progress::new(arguments.common.verbose),
    };
    let outcome = job.run().await;

    let findings = outcome.crds.iter().flat_map(CrdUpgrade::all_findings);
    let mut exit = Exit::after(&cluster, findings.chain(&outcome.findings));
    if outcome.is_done {
        // A signal during the last step has not stopped it.
        exit = Exit::Done;
    } else if !arguments.dry_run {
        exit = exit.max(Exit::Blocked);
    }
    if exit == Exit::CouldNotRun {
        say("error: no rights. The command rbac, with --upgrade, prints those that it needs");
    }
    let sweep_flags = arguments.rewrite.flags(arguments.backup.as_deref());
    let report = UpgradeReport {
        outcome,
        exit,
        mode: job.sweep.mode,
        prepares_only: arguments.prepare,
        is_shallow: arguments.shallow,
        release_paths: &release.paths,
        invocation: &Invocation {
            is_about_release: true,
            ..invocation(typed, &arguments.common.connection, sweep_flags)
        },
    };
    match arguments.common.output {
        Format::Text => report.text().print(arguments.common.verbose)?,
        Format::Json => write_json(&report.json())?,
    }
    Ok(exit)
}

struct UpgradeReport<'a> {
    outcome: UpgradeOutcome,
    exit: Exit,
    mode: Mode,
    prepares_only: bool,
    is_shallow: bool,
    release_paths: &'a [String],
    invocation: &'a Invocation,
}

impl UpgradeReport<'_> {
    fn causes(&self, crd: &CrdUpgrade) -> Causes {
        let findings = Vec::from_iter(crd.all_findings().cloned());
        Causes::of(&findings, &self.invocation.wording(&crd.name))
    }

    fn shared_causes(&self) -> Causes {
        Causes::of(&self.outcome.findings, &self.invocation.wording(""))
    }

    fn json(&self) -> Value {
        let crd = |crd: &CrdUpgrade| {
            let steps = crd.steps.iter().enumerate().map(|(index, step)| {
                json!({"step": step.name(), "text": step.to_string(), "done": index < crd.done})
            });
            let migration = crd.migration.clone().unwrap_or_default();
            let mut report = json!(crd.versions_now);
            report["name"] = json!(crd.name);
            report["steps"] = steps.collect();
            report["objects"] = json!(migration.objects);
            report["convertedManagers"] = json!(migration.converted_managers);
            report["draftConversion"] = json!(as_text(&crd.draft));
            report["notMoved"] = json!(migration.not_moved);
            self.causes(crd).added_to(report)
        };
        self.shared_causes().added_to(json!({
            "dryRun": self.mode != Mode::Write,
            "crds": Vec::from_iter(self.outcome.crds.iter().map(crd)),
        }))
    }

    fn text(&self) -> TextReport<'_> {
        let UpgradeOutcome { crds, findings, .. } = &self.outcome;
        let (mut shown, quiet): (Vec<_>, Vec<_>) = crds
            .iter()
            .partition(|crd| !crd.steps.is_empty() || crd.all_findings().next().is_some());
        shown.sort_by_key(|crd| !crd.is_blocked());
        let mut in_full = Vec::from_iter(shown.iter().map(|crd| self.about(crd)));
        let shared = Found::lines(self.invocation, Found::all("", findings));
        in_full.push(section(Line::heading("All CRDs"), shared));
        if !quiet.is_empty() {
            let quiet = counted(quiet.len(), "CRD");
            in_full.push(vec![Line::prose(format!("Nothing is due for {quiet}."))]);
        }
        let steps = if self.mode == Mode::Write {
            "DONE"
        } else {
            "TO DO"
        };
        let header = ["CRD", "STORES", "SERVES", "REWRITTEN", steps];
        let rows = crds.iter().map(|crd| (crd.name.as_str(), self.row(crd)));
        let migrations = crds.iter().filter_map(|crd| crd.migration.as_ref());
        let of_crds = crds
            .iter()
            .flat_map(|crd| Found::all(&crd.name, crd.all_findings()));
        TextReport {
            invocation: self.invocation,
            in_full,
            summary: [summary(&header, rows), not_moved(migrations)].concat(),
            findings: of_crds.chain(Found::all("", findings)).collect(),
            verdict: [
                drafts(crds.iter().map(|crd| &crd.draft)),
                self.about_manifests(),
                verdict(self.exit, self.mode, self.so_far(), &self.caveats()),
            ]
            .concat(),
            ending: Ending::SameCommand(&|_| true),
        }
    }

    /// Git still has what the upgrade has taken out of the cluster.
    fn about_manifests(&self) -> Vec<Line> {
        let mut steps = self.outcome.crds.iter().flat_map(|crd| &crd.steps);
        let outdates =
            |step: &UpgradeStep| step.retires() || matches!(step, UpgradeStep::Move { .. });
        if self.exit != Exit::Done || self.mode != Mode::Write || !steps.any(outdates) {
            return Vec::new();
        }
        let files = self
            .release_paths
            .iter()
            .map(|path| format!(" -f {}", shell_quoted(path)));
        let command = format!("restow convert{} PATH", String::from_iter(files));
        vec![
            Line::prose("Convert the manifests in Git before they are applied again:"),
            Line::verbatim(self.invocation.command(&command)).indented(),
        ]
    }

    fn row(&self, crd: &CrdUpgrade) -> Vec<Cell> {
        let versions_now = crd.versions_now.iter();
        let shown = if self.mode == Mode::Write {
            crd.done
        } else {
            crd.steps.len()
        };
        vec![
            Cell::Text(listed(versions_now.clone().map(|it| &it.storage_version))),
            Cell::Text(listed(versions_now.flat_map(|it| &it.served_versions))),
            Cell::Count(crd.migration.iter().map(|it| it.objects.rewritten).sum()),
            Cell::Text(listed(crd.steps.iter().take(shown).map(UpgradeStep::name))),
        ]
    }

    /// What the search for references has not seen, and what is left closed.
    fn caveats(&self) -> String {
        let UpgradeOutcome { crds, findings, .. } = &self.outcome;
        if self.exit != Exit::Done {
            return String::new();
        }
        let mut steps = crds.iter().flat_map(|crd| &crd.steps);
        let mut caveats = match self.is_shallow && steps.any(UpgradeStep::retires) {
            true => "Helm's records and owner references were not seen, because of --shallow."
                .to_owned(),
            false => unseen(findings),
        };
        if self.outcome.is_done && crds.iter().any(CrdUpgrade::is_closed) {
            caveats += " What the release removes is closed to writes.";
        }
        caveats.trim_start().to_owned()
    }

    fn so_far(&self) -> &'static str {
        let has_changed = self.outcome.crds.iter().any(CrdUpgrade::has_changed);
        match self.exit {
            Exit::Done if self.prepares_only => {
                "The cluster is ready for the release. Install it now."
            }
            Exit::Done => "The cluster has the release's CRDs.",
            _ if !self.outcome.is_blocked() => {
                "It was stopped. Run the same command again to go on."
            }
            _ if has_changed => "The steps that are done stay done.",
            _ => "Everything is as it was.",
        }
    }

    fn about(&self, crd: &CrdUpgrade) -> Vec<Line> {
        let steps = crd.steps.iter().enumerate().map(|(index, step)| {
            let state = if index < crd.done { "Done" } else { "To do" };
            Line::prose(format!("{state}: {step}"))
        });
        let versions_now = crd.versions_now.iter().map(|versions_now| {
            Line::prose(format!(
                "Now it stores {} and serves {}. status.storedVersions names {}.",
                versions_now.storage_version,
                listed(&versions_now.served_versions),
                listed(&versions_now.stored_versions)
            ))
        });
        let has_listed = |snapshot: &&Snapshot| snapshot.is_complete || snapshot.objects.total > 0;
        let migration = crd
            .migration
            .iter()
            .filter(has_listed)
            .flat_map(|snapshot| {
                let counts = format!(
                    "Objects rewritten: {} of {}.",
                    snapshot.objects.rewritten, snapshot.objects.total
                );
                let printer = Printer {
                    invocation: self.invocation,
                    mode: self.mode,
                };
                [vec![Line::prose(counts)], printer.entries(snapshot)].concat()
            });
        let causes = Found::lines(self.invocation, Found::all(&crd.name, crd.all_findings()));
        let lines = steps.chain(versions_now).chain(migration).chain(causes);
        section(Line::heading(&crd.name), lines.collect())
    }
}
