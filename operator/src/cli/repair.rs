//! `restow repair`.

use std::collections::{BTreeMap, BTreeSet};

use restow_crds::Cause;
use serde_json::json;

use super::{
    CouldNotRun, Exit,
    args::{Format, RepairArgs},
    output::{cause, say, table, write_lines, write_out},
    resolve::{connect, explain, installed, resolve},
    stop_after, stop_on_signal,
};
use crate::{
    cluster::{Cluster, Failure},
    plan::{Crd, FindingGroup, FrontEnd, Mode, Reason, Upgrade, Wording},
    references::Search,
    release::Release,
    repair::{Repair, Repaired},
};

pub async fn repair(arguments: RepairArgs) -> Result<Exit, CouldNotRun> {
    let release = arguments.release.read()?;
    let stop = stop_on_signal(say)?;
    let cluster = connect(&arguments.connection, Box::new(|_, _, _| ()))
        .await?
        .until(stop.clone());
    stop_after(arguments.timeout, &stop);
    let crds = match select(&cluster, &arguments, release.as_ref()).await {
        Err(_) if stop.is_cancelled() => return Ok(Exit::Blocked),
        crds => crds?,
    };
    let search = Search {
        groups: crds
            .iter()
            .map(|(crd, _)| crd.resource.group.clone())
            .collect(),
        release: None,
        names_kept: usize::MAX,
    };
    let Ok(references) = cluster.unless_stopped(search.run(&cluster)).await else {
        return Ok(Exit::Blocked);
    };

    let mode = if arguments.dry_run {
        Mode::DryRun
    } else {
        Mode::Write
    };
    let repair = Repair::new(
        &cluster,
        &references,
        mode,
        arguments.backup.as_deref(),
        arguments.concurrency,
    );
    let mut report = Report {
        crds: BTreeMap::new(),
        shared: [
            references.unsearched(),
            references.helm.unreadable(),
            repair.finish_earlier_repairs().await,
        ]
        .concat(),
        connection_flags: arguments.connection.flags(),
        mode,
    };
    for (crd, retire) in crds {
        report
            .crds
            .insert(crd.name.clone(), repair.run(&crd, retire).await);
    }
    report.print(arguments.output)?;

    let findings = || {
        report
            .crds
            .values()
            .flat_map(|repaired| &repaired.findings)
            .chain(&report.shared)
    };
    if references.lacks_rights()
        || findings().any(|group| group.finding.reason() == Reason::Forbidden)
    {
        say("error: no rights to search or repair every kind");
        Ok(Exit::CouldNotRun)
    } else if stop.is_cancelled() || findings().any(|group| group.finding.blocks()) {
        Ok(Exit::Blocked)
    } else {
        Ok(Exit::Done)
    }
}

/// Each CRD with the versions to retire.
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

struct Report {
    crds: BTreeMap<String, Repaired>,
    /// What concerns every CRD.
    shared: Vec<FindingGroup>,
    connection_flags: String,
    mode: Mode,
}

impl Report {
    /// The blockers, and the notices.
    fn causes(&self, crd: &str, groups: &[FindingGroup]) -> [Vec<Cause>; 2] {
        let front_end = FrontEnd::Command {
            connection_flags: &self.connection_flags,
        };
        let wording = Wording {
            front_end,
            resource: crd,
        };
        [true, false].map(|blocks| {
            let chosen = groups
                .iter()
                .filter(|group| group.finding.blocks() == blocks);
            chosen.map(|group| group.cause(&wording)).collect()
        })
    }

    fn print(&self, format: Format) -> std::io::Result<()> {
        if format == Format::Text {
            return write_lines(&self.text());
        }
        let crd = |(name, repaired): (&String, &Repaired)| {
            let [blockers, notices] = self.causes(name, &repaired.findings);
            json!({
                "name": name,
                "targetVersion": repaired.target_version,
                "dependents": repaired.dependents,
                "helmRevisions": repaired.helm_revisions,
                "blockers": blockers,
                "notices": notices,
            })
        };
        let [blockers, notices] = self.causes("", &self.shared);
        let report = json!({
            "dryRun": self.mode == Mode::DryRun,
            "crds": Vec::from_iter(self.crds.iter().map(crd)),
            "blockers": blockers,
            "notices": notices,
        });
        write_out(&format!("{report:#}"))
    }

    fn text(&self) -> Vec<String> {
        let row = |(name, repaired): (&String, &Repaired)| {
            let counts =
                [&repaired.dependents, &repaired.helm_revisions].map(|all| all.len().to_string());
            [[name.clone(), repaired.target_version.clone()], counts].concat()
        };
        let mut lines = table(
            &["CRD", "TARGET", "DEPENDENTS", "HELM REVISIONS"],
            self.crds.iter().map(row),
        );
        let per_crd = self
            .crds
            .iter()
            .map(|(name, repaired)| (name.as_str(), &repaired.findings));
        for (name, findings) in per_crd.chain([("All CRDs", &self.shared)]) {
            let [blockers, notices] = self.causes(name, findings);
            if !findings.is_empty() {
                lines.extend([String::new(), name.to_owned()]);
            }
            lines.extend(
                blockers
                    .iter()
                    .flat_map(|blocker| cause("Blocker", blocker)),
            );
            lines.extend(notices.iter().flat_map(|notice| cause("Note", notice)));
        }
        if self.mode == Mode::DryRun {
            lines.extend([
                String::new(),
                "This was a dry run. Nothing was changed.".to_owned(),
            ]);
        }
        lines
    }
}
