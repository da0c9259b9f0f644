//! The report of `restow migrate`, as text or JSON.

use std::{collections::BTreeMap, io};

use restow_crds::{ManagerEntries, Report, State};
use serde_json::{Value, json};

use super::{
    args::Format,
    output::{cause, listed, managers, table, write_lines, write_out, writers},
};
use crate::{
    migration::Snapshot,
    plan::{FrontEnd, Mode, Wording},
};

pub struct Printer {
    /// What makes a printed command reach the same cluster.
    pub connection_flags: String,
    pub mode: Mode,
}

impl Printer {
    pub fn print(&self, snapshots: &BTreeMap<String, Snapshot>, format: Format) -> io::Result<()> {
        match format {
            Format::Text => write_lines(&self.text(snapshots)),
            Format::Json => {
                let crds: Vec<_> = snapshots
                    .iter()
                    .map(|(name, snapshot)| self.json(name, snapshot))
                    .collect();
                write_out(&format!(
                    "{:#}",
                    json!({"dryRun": self.is_dry_run(), "crds": crds})
                ))
            }
        }
    }

    fn is_dry_run(&self) -> bool {
        self.mode == Mode::DryRun
    }

    fn report(&self, name: &str, snapshot: &Snapshot) -> Report {
        let front_end = FrontEnd::Command {
            connection_flags: &self.connection_flags,
        };
        snapshot.report(&Wording {
            front_end,
            resource: name,
        })
    }

    fn json(&self, name: &str, snapshot: &Snapshot) -> Value {
        let mut crd = json!(self.report(name, snapshot));
        crd["name"] = json!(name);
        crd["notMoved"] = json!(snapshot.not_moved);
        crd["mappings"] = snapshot.moves.0.iter()
            .map(|((manager, version), paths)| {
                json!({"manager": manager, "version": version, "paths": paths})
            })
            .collect();
        crd
    }

    fn text(&self, snapshots: &BTreeMap<String, Snapshot>) -> Vec<String> {
        let is_notable = |snapshot: &Snapshot| {
            snapshots.len() == 1
                || snapshot.state != State::Done
                || snapshot.versions.len() > 1
                || snapshot.objects.rewritten > 0
        };
        let shown: Vec<_> = snapshots
            .iter()
            .filter(|(_, snapshot)| is_notable(snapshot))
            .collect();
        let rewritten = if self.is_dry_run() {
            "DUE"
        } else {
            "REWRITTEN"
        };
        let header = [
            "CRD",
            "STATE",
            "OBJECTS",
            rewritten,
            "BLOCKED",
            "TRIMMED",
            "REMOVABLE",
            "NOT REMOVABLE",
        ];
        let rows = shown
            .iter()
            .map(|(name, snapshot)| self.row(name, &self.report(name, snapshot)));
        let mut lines = if shown.is_empty() {
            Vec::new()
        } else {
            table(&header, rows)
        };
        match snapshots.len() - shown.len() {
            0 if shown.is_empty() => lines.push("No CRD was selected.".to_owned()),
            0 => {}
            quiet => lines.push(format!("Nothing is due for {quiet} CRDs with one version.")),
        }
        for (name, snapshot) in shown {
            let details = self.details(name, snapshot);
            if !details.is_empty() {
                lines.extend([String::new(), name.clone()]);
                lines.extend(details);
            }
        }
        if self.is_dry_run() {
            lines.extend([
                String::new(),
                "This was a dry run. Nothing was changed.".to_owned(),
            ]);
        }
        lines
    }

    fn row(&self, name: &str, report: &Report) -> Vec<String> {
        let others = report
            .versions
            .iter()
            .filter(|version| version.name != report.target_version);
        let (removable, not_removable): (Vec<_>, Vec<_>) =
            others.partition(|version| version.removable);
        let objects = report.objects;
        let rewritten = if self.is_dry_run() {
            objects.remaining - objects.blocked
        } else {
            objects.rewritten
        };
        vec![
            name.to_owned(),
            format!("{:?}", report.state),
            objects.total.to_string(),
            rewritten.to_string(),
            objects.blocked.to_string(),
            if report.trimmed { "yes" } else { "no" }.to_owned(),
            listed(removable.iter().map(|version| &version.name)),
            listed(not_removable.iter().map(|version| &version.name)),
        ]
    }

    fn details(&self, name: &str, snapshot: &Snapshot) -> Vec<String> {
        let report = self.report(name, snapshot);
        let mut lines = Vec::new();
        if !report.converted_managers.is_empty() {
            let verb = if self.is_dry_run() {
                "to replace"
            } else {
                "replaced"
            };
            lines.push(format!(
                "  Stale entries {verb}: {}",
                managers(&report.converted_managers)
            ));
            let is_served = |row: &ManagerEntries| {
                report
                    .versions
                    .iter()
                    .any(|version| version.served && version.name == row.version)
            };
            if report.converted_managers.iter().any(is_served) {
                lines.push("  Any of these managers may still write a served version.".to_owned());
            }
        }
        if !snapshot.not_moved.is_empty() {
            lines.push("  Managers that had not moved to a newer version:".to_owned());
            lines.extend(writers(&snapshot.not_moved));
        }
        for ((manager, version), paths) in snapshot.moves.0.iter().filter(|_| self.is_dry_run()) {
            lines.push(format!(
                "  Ownership of {manager}, {version} → {}:",
                report.target_version
            ));
            for (old, new) in paths {
                let places = if new.is_empty() {
                    "dropped".to_owned()
                } else {
                    listed(new)
                };
                lines.push(format!("    {old} → {places}"));
            }
        }
        lines.extend(
            report
                .blockers
                .iter()
                .flat_map(|blocker| cause("Blocker", blocker)),
        );
        lines.extend(
            report
                .notices
                .iter()
                .flat_map(|notice| cause("Note", notice)),
        );
        lines
    }
}
