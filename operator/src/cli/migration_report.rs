//! The report of `restow migrate`, as text or JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use restow_core::{
    findings::{Flag, Invocation},
    model::Mode,
};
use restow_crds::{Report, State};
use restow_engine::migration::Snapshot;
use serde_json::{Value, json};

use super::{
    Exit,
    args::{Format, MigrateArgs},
    output::{counted, listed, managers, write_json},
    report::{
        Cell, Ending, Found, TextReport, some_of, summary,
        text::{Line, section, table},
        verdict, writers,
    },
};

/// Words the result of migrations, for the commands that make them.
pub struct Printer<'a> {
    pub invocation: &'a Invocation,
    pub mode: Mode,
}

impl Printer<'_> {
    pub fn print(
        &self,
        exit: Exit,
        snapshots: &BTreeMap<String, Snapshot>,
        arguments: &MigrateArgs,
    ) -> io::Result<()> {
        let takes = |flag: &Flag| match flag {
            Flag::Retire(_) => !arguments.select.all,
            _ => matches!(flag, Flag::AllowLoss(_)),
        };
        match arguments.common.output {
            Format::Text => self
                .text(exit, snapshots, &takes)
                .print(arguments.common.verbose),
            Format::Json => {
                let crds = snapshots
                    .iter()
                    .map(|(name, snapshot)| self.json(name, snapshot));
                write_json(&json!({"dryRun": self.is_dry_run(), "crds": Vec::from_iter(crds)}))
            }
        }
    }

    fn is_dry_run(&self) -> bool {
        self.mode == Mode::DryRun
    }

    fn report(&self, name: &str, snapshot: &Snapshot) -> Report {
        snapshot.report(&self.invocation.wording(name))
    }

    pub fn json(&self, name: &str, snapshot: &Snapshot) -> Value {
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

    fn text<'t>(
        &'t self,
        exit: Exit,
        snapshots: &'t BTreeMap<String, Snapshot>,
        takes: &'t dyn Fn(&Flag) -> bool,
    ) -> TextReport<'t> {
        let is_notable = |snapshot: &Snapshot| {
            snapshots.len() == 1
                || snapshot.state != State::Done
                || snapshot.versions.len() > 1
                || snapshot.objects.rewritten > 0
        };
        let shown = Vec::from_iter(
            snapshots
                .iter()
                .filter(|(_, snapshot)| is_notable(snapshot)),
        );
        let rewritten = if self.is_dry_run() {
            "DUE"
        } else {
            "REWRITTEN"
        };
        let header = ["CRD", "STATE", "OBJECTS", rewritten, "BLOCKED", "REMOVABLE"];
        let rows = || {
            shown
                .iter()
                .map(|(name, snapshot)| (name.as_str(), self.row(snapshot)))
        };
        let mut overview = table(&header, rows().map(Cell::row));
        match snapshots.len() - shown.len() {
            0 if shown.is_empty() => overview.push(Line::prose("No CRD was selected.")),
            0 => {}
            quiet => overview.push(Line::prose(format!(
                "Nothing is due for {} with one version.",
                counted(quiet, "CRD")
            ))),
        }
        let details = shown.iter().map(|(name, snapshot)| {
            let causes = Found::lines(self.invocation, Found::all(name, &snapshot.findings));
            let lines = [causes, standing(snapshot), self.entries(snapshot)];
            section(Line::heading(name), lines.concat())
        });
        let rewritten: i64 = snapshots.values().map(|each| each.objects.rewritten).sum();
        let so_far = format!("{} rewritten.", counted(rewritten as usize, "object"));
        let findings = snapshots.iter();
        TextReport {
            invocation: self.invocation,
            in_full: [overview].into_iter().chain(details).collect(),
            summary: [summary(&header, rows()), not_moved(snapshots.values())].concat(),
            findings: findings
                .flat_map(|(name, it)| Found::all(name, &it.findings))
                .collect(),
            verdict: verdict(exit, self.mode, &so_far, ""),
            ending: Ending::SameCommand(takes),
        }
    }

    fn row(&self, snapshot: &Snapshot) -> Vec<Cell> {
        let removable = snapshot.versions.iter().filter(|version| version.removable);
        let objects = snapshot.objects;
        let rewritten = if self.is_dry_run() {
            objects.remaining - objects.blocked
        } else {
            objects.rewritten
        };
        vec![
            Cell::Text(format!("{:?}", snapshot.state)),
            Cell::Count(objects.total),
            Cell::Count(rewritten),
            Cell::Count(objects.blocked),
            Cell::Text(listed(removable.map(|version| &version.name))),
        ]
    }

    /// What became of the stale entries.
    pub fn entries(&self, snapshot: &Snapshot) -> Vec<Line> {
        let mut lines = Vec::new();
        if !snapshot.converted_managers.is_empty() {
            let verb = if self.is_dry_run() {
                "to replace"
            } else {
                "replaced"
            };
            lines.push(Line::prose(format!(
                "Stale managedFields entries {verb}: {}",
                managers(&snapshot.converted_managers)
            )));
        }
        lines.extend(section(
            Line::prose("These managers had not moved to a newer version:"),
            writers(&snapshot.not_moved),
        ));
        for ((manager, version), paths) in snapshot.moves.0.iter().filter(|_| self.is_dry_run()) {
            let target = &snapshot.target_version;
            let heading = Line::prose(format!("Ownership of {manager}, {version} → {target}:"));
            let moves = paths.iter().map(|(old, new)| match new.is_empty() {
                true => Line::prose(format!("{old} → dropped")),
                false => Line::prose(format!("{old} → {}", listed(new))),
            });
            lines.extend(section(heading, moves.collect()));
        }
        lines
    }
}

/// The few managers that must be told, of any number of CRDs.
pub fn not_moved<'s>(snapshots: impl Iterator<Item = &'s Snapshot>) -> Vec<Line> {
    let writers = snapshots.flat_map(|snapshot| &snapshot.not_moved);
    let managers = BTreeSet::from_iter(writers.map(|writer| writer.manager.clone()));
    let sentence = format!(
        "These managers had not moved to a newer version: {}",
        some_of(managers.iter().cloned(), managers.len())
    );
    Vec::from_iter((!managers.is_empty()).then(|| Line::prose(sentence)))
}

/// What a migration that has not come to its end has left.
fn standing(snapshot: &Snapshot) -> Vec<Line> {
    let others = snapshot.versions.iter();
    let held = Vec::from_iter(
        others.filter(|version| !version.removable && version.name != snapshot.target_version),
    );
    let sentence = format!(
        "Not removable: {}. status.storedVersions names {}.",
        listed(held.iter().map(|version| &version.name)),
        listed(&snapshot.stored_versions)
    );
    Vec::from_iter((!held.is_empty()).then(|| Line::prose(sentence)))
}
