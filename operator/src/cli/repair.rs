//! `restow repair`.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use restow_core::{
    findings::{FindingGroup, Flag, Invocation},
    model::{Crd, Mode, Options},
    release::{Upgrade, input::Release},
};
use restow_engine::{
    cluster::{Cluster, Failure},
    jobs::repair::{Recovered, Recovery, Repair, Repaired, check_rights},
    migration::StartLimiter,
    references::Search,
    sweep::SweepSettings,
};
use serde_json::json;

use super::{
    CouldNotRun, Exit, Typed,
    args::{Format, RepairArgs, mode},
    connect_to_write, invocation,
    output::{Causes, counted, listed, say, write_json},
    progress::Progress,
    report::{
        Cell, Ending, Found, TextReport, summary,
        text::{Line, section, table},
        unseen, verdict,
    },
    resolve::{explain, installed, resolve},
};

pub async fn repair(typed: &Typed, arguments: RepairArgs) -> Result<Exit, CouldNotRun> {
    let given = (!arguments.release.files.is_empty())
        .then(|| Release::read(&arguments.release.files, false));
    let given = given.transpose()?;
    if let Some(names) = given.as_ref().map(Release::crds_lacked_by_conversions)
        && arguments.drop_webhook
        && !names.is_empty()
    {
        return replace_webhooks(typed, (given.unwrap_or_default(), names), arguments).await;
    }
    let release = given
        .map(|it| arguments.release.unless_empty(it))
        .transpose()?;
    let cluster = connect_to_write(&arguments.common).await?;
    let mut crds = match select(&cluster, &arguments, release.as_ref()).await {
        Err(_) if cluster.check_running().is_err() => return Ok(Exit::Blocked),
        crds => crds?,
    };
    let sweep = SweepSettings {
        mode: mode(arguments.dry_run),
        concurrency: arguments.rewrite.concurrency,
        backup: arguments.backup.clone(),
    };
    let recovery = Recovery {
        cluster: &cluster,
        options: &arguments.rewrite.options(),
        sweep: &sweep,
        progress: &Progress::new(arguments.common.verbose),
    };
    let options_with = |retire: &BTreeSet<String>| Options {
        retire: retire.clone(),
        ..recovery.options.clone()
    };
    let limiter = StartLimiter::new();
    // The webhook comes first, since nothing else can be read while that fails.
    let planned = crds.iter_mut().map(|(crd, retire)| {
        limiter.run(async || {
            let options = &options_with(retire);
            let recovery = Recovery {
                options,
                ..recovery
            };
            let of_webhook = match arguments.drop_webhook {
                true => recovery.drop_webhook(crd).await,
                false => recovery.look_at_webhook(crd).await,
            };
            let mut planned = recovery.plan(&crd.name).await;
            planned.findings.extend(of_webhook);
            planned
        })
    });
    let mut recovered = join_all(planned).await;
    let search = Search {
        groups: crds
            .iter()
            .map(|(crd, _)| crd.resource.group.clone())
            .collect(),
        release: None,
        names_kept: usize::MAX,
        reads_specs: false,
    };
    let Ok(mut references) = cluster.unless_stopped(search.run(&cluster)).await else {
        return Ok(Exit::Blocked);
    };
    for ((crd, retire), planned) in crds.iter().zip(&mut recovered) {
        if let Err(failure) = check_rights(&cluster, &references, crd, retire).await {
            planned.findings.push(failure.finding().into());
        }
    }
    let planned = recovered.iter().flat_map(|planned| &planned.findings);
    let has_rights =
        !references.lacks_rights() && Exit::after(&cluster, planned) != Exit::CouldNotRun;

    if has_rights && sweep.mode == Mode::Write {
        let runs = crds
            .iter()
            .zip(&mut recovered)
            .map(|((crd, retire), recovered)| {
                limiter.run(async || {
                    let options = &options_with(retire);
                    Recovery {
                        options,
                        ..recovery
                    }
                    .run(&crd.name, recovered)
                    .await
                })
            });
        join_all(runs).await;
        // A kind that could not be listed could not be searched either.
        if recovered.iter().any(|each| !each.versions.is_empty())
            && let Ok(anew) = cluster.unless_stopped(search.run(&cluster)).await
        {
            references = anew;
        }
    }
    let repair = Repair::new(
        &cluster,
        &references,
        sweep.mode,
        sweep.backup.as_deref(),
        sweep.concurrency,
    );
    let flags = arguments.rewrite.flags(sweep.backup.as_deref());
    let mut report = RepairReport {
        crds: BTreeMap::new(),
        shared: [references.unsearched(), references.helm.unreadable()].concat(),
        invocation: invocation(typed, &arguments.common.connection, flags),
        mode: sweep.mode,
    };
    let goes_on = has_rights && cluster.check_running().is_ok();
    if goes_on {
        report.shared.extend(repair.finish_earlier_repairs().await);
    }
    for ((crd, retire), mut recovered) in crds.into_iter().zip(recovered) {
        let mut repaired = match goes_on {
            true => repair.run(&crd, options_with(&retire), None).await,
            false => Repaired {
                target_version: crd.resource.best_target().to_owned(),
                ..Repaired::default()
            },
        };
        repaired
            .findings
            .splice(..0, std::mem::take(&mut recovered.findings));
        report.crds.insert(crd.name, (recovered, repaired));
    }
    let findings = report
        .crds
        .values()
        .flat_map(|(_, repaired)| &repaired.findings);
    let mut exit = Exit::after(&cluster, findings.chain(&report.shared));
    if references.lacks_rights() || exit == Exit::CouldNotRun {
        say("error: no rights to search or repair every kind");
        exit = Exit::CouldNotRun;
    }
    match arguments.common.output {
        Format::Text => report.text(exit).print(arguments.common.verbose)?,
        Format::Json => write_json(&report.json())?,
    }
    Ok(exit)
}

/// Each CRD with the versions to retire.
/// With Conversions for these CRDs, taking a webhook out is an upgrade to the same CRD without one.
async fn replace_webhooks(
    typed: &Typed,
    (mut release, names): (Release, BTreeSet<String>),
    arguments: RepairArgs,
) -> Result<Exit, CouldNotRun> {
    let cluster = connect_to_write(&arguments.common).await?;
    release.crds.clear();
    for name in names {
        let now = match cluster.definition(&name).await {
            Err(Failure::Deleted) => return Err(format!("the cluster has no CRD {name}").into()),
            now => now.map_err(|failure| explain(&cluster, failure))?,
        };
        release.add_without_webhook(&now)?;
    }
    release.link_conversions()?;
    super::upgrade::upgrade_to(typed, (cluster, release), arguments.into()).await
}

async fn select(
    cluster: &Cluster,
    arguments: &RepairArgs,
    release: Option<&Release>,
) -> Result<Vec<(Crd, BTreeSet<String>)>, CouldNotRun> {
    let names = match arguments.select.selection() {
        Some(selection) => resolve(cluster, &selection, arguments.ignore_missing, release).await?,
        None => installed(cluster, release.ok_or("no CRD was selected")?).await?,
    };
    let mut crds = Vec::new();
    for name in names {
        let (crd, _) = match cluster.crd(&name).await {
            Err(Failure::Deleted) => continue,
            read => read.map_err(|failure| explain(cluster, failure))?,
        };
        let mut retire = BTreeSet::from_iter(arguments.retire.iter().cloned());
        if let Some(upcoming) = release.and_then(|release| release.crds.get(&name)) {
            retire.extend(
                Upgrade {
                    now: &crd,
                    next: &upcoming.crd()?,
                }
                .leaving(),
            );
        }
        crds.push((crd, retire));
    }
    Ok(crds)
}

struct RepairReport {
    crds: BTreeMap<String, (Recovered, Repaired)>,
    /// What concerns every CRD.
    shared: Vec<FindingGroup>,
    invocation: Invocation,
    mode: Mode,
}

impl RepairReport {
    fn causes(&self, crd: &str, groups: &[FindingGroup]) -> Causes {
        Causes::of(groups, &self.invocation.wording(crd))
    }

    fn json(&self) -> serde_json::Value {
        let crd = |(name, (recovered, repaired)): (&String, &(Recovered, Repaired))| {
            self.causes(name, &repaired.findings).added_to(json!({
                "name": name,
                "targetVersion": repaired.target_version,
                "lostVersions": recovered.versions,
                "rewritten": recovered.rewritten,
                "dependents": repaired.dependents,
                "helmRevisions": repaired.helm_revisions,
            }))
        };
        self.causes("", &self.shared).added_to(json!({
            "dryRun": self.mode == Mode::DryRun,
            "crds": Vec::from_iter(self.crds.iter().map(crd)),
        }))
    }

    fn text(&self, exit: Exit) -> TextReport<'_> {
        let rows = || {
            self.crds.iter().map(|(name, (recovered, repaired))| {
                let cells = vec![
                    Cell::Text(repaired.target_version.clone()),
                    Cell::Text(listed(&recovered.versions)),
                    Cell::Count(repaired.dependents.len() as i64),
                    Cell::Count(repaired.helm_revisions.len() as i64),
                ];
                (name.as_str(), cells)
            })
        };
        let rewritten: i64 = self
            .crds
            .values()
            .map(|(recovered, _)| recovered.rewritten)
            .sum();
        let references = self
            .crds
            .values()
            .map(|(_, repaired)| repaired.dependents.len() + repaired.helm_revisions.len());
        let so_far = format!(
            "{} rewritten, {} repaired.",
            counted(rewritten as usize, "object"),
            counted(references.sum(), "reference")
        );
        let header = [
            "CRD",
            "TARGET",
            "LOST VERSIONS",
            "DEPENDENTS",
            "HELM REVISIONS",
        ];
        let per_crd = self.crds.iter();
        let per_crd = per_crd.map(|(name, (_, repaired))| (name.as_str(), &repaired.findings));
        let all = per_crd.chain([("", &self.shared)]);
        let details = all.clone().map(|(name, findings)| {
            let heading = Line::heading(if name.is_empty() { "All CRDs" } else { name });
            section(
                heading,
                Found::lines(&self.invocation, Found::all(name, findings)),
            )
        });
        TextReport {
            invocation: &self.invocation,
            in_full: [table(&header, rows().map(Cell::row))]
                .into_iter()
                .chain(details)
                .collect(),
            summary: summary(&header, rows()),
            findings: all
                .flat_map(|(name, findings)| Found::all(name, findings))
                .collect(),
            verdict: verdict(exit, self.mode, &so_far, &unseen(&self.shared)),
            ending: Ending::SameCommand(&|flag| {
                matches!(
                    flag,
                    Flag::AllowLoss(_) | Flag::Retire(_) | Flag::DropWebhook
                )
            }),
        }
    }
}
