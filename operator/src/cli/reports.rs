//! The report of `restow migrate`, as text or JSON.

use std::{collections::BTreeMap, io};

use restow_crds::{Report, State};
use serde_json::{Value, json};

use super::{
    Exit,
    args::Format,
    output::{Causes, counted, listed, managers, section, write_json, write_paragraphs, writers},
    text::{Line, Tone, table},
};
use crate::{
    migration::Snapshot,
    plan::{FindingGroup, Invocation, Mode},
};

pub struct Printer<'a> {
    pub invocation: &'a Invocation,
    pub mode: Mode,
}

/// The first line of a command's report. `so_far` says how far it has come.
/// A sentence about the kinds that a search for references could not list. Empty if there is none.
pub fn unseen(found: &[FindingGroup]) -> String {
    let is_unsearched = |group: &&FindingGroup| group.finding.is_about_unsearched_kinds();
    let kinds = Vec::from_iter(
        found
            .iter()
            .filter(is_unsearched)
            .flat_map(|group| &group.objects),
    );
    let hides_helm = |kind: &&String| ["secrets", "configmaps"].contains(&kind.as_str());
    let in_kinds = format!("the owner references in {}", counted(kinds.len(), "kind"));
    match kinds.iter().any(hides_helm) {
        _ if kinds.is_empty() => String::new(),
        true => format!("Helm's records were not seen, and nor were {in_kinds}."),
        false => format!("restow has not seen {in_kinds}."),
    }
}

pub fn verdict(exit: Exit, mode: Mode, so_far: &str) -> Vec<Line> {
    verdict_despite(exit, mode, so_far, "")
}

/// `unseen` is what the verdict does not cover, and what else must be in its line.
pub fn verdict_despite(exit: Exit, mode: Mode, so_far: &str, unseen: &str) -> Vec<Line> {
    let (tone, label) = match (exit, mode) {
        (Exit::Done, Mode::Write) => (Tone::Good, "Done."),
        (Exit::Done, _) => (Tone::Good, "Nothing blocks."),
        (_, Mode::Write) => (Tone::Bad, "Not done."),
        _ => (Tone::Bad, "Blocked."),
    };
    let text = match mode {
        Mode::Write => so_far,
        _ => "This was a dry run. Nothing was changed.",
    };
    let text = [text, unseen].join(" ").trim().to_owned();
    vec![Line::labelled(tone, label, text)]
}

impl Printer<'_> {
    pub fn print(
        &self,
        exit: Exit,
        snapshots: &BTreeMap<String, Snapshot>,
        format: Format,
    ) -> io::Result<()> {
        match format {
            Format::Text => write_paragraphs(&self.text(exit, snapshots)),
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

    fn text(&self, exit: Exit, snapshots: &BTreeMap<String, Snapshot>) -> Vec<Vec<Line>> {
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
        let rows = shown
            .iter()
            .map(|(name, snapshot)| self.row(name, snapshot));
        let mut overview = table(&header, rows);
        match snapshots.len() - shown.len() {
            0 if shown.is_empty() => overview.push(Line::prose("No CRD was selected.")),
            0 => {}
            quiet => overview.push(Line::prose(format!(
                "Nothing is due for {} with one version.",
                counted(quiet, "CRD")
            ))),
        }
        let details = shown.iter().map(|(name, snapshot)| {
            let causes = Causes::of(&snapshot.findings, &self.invocation.wording(name));
            let lines = [causes.lines(), standing(snapshot), self.entries(snapshot)];
            section(Line::heading(name), lines.concat())
        });
        let rewritten: i64 = snapshots.values().map(|each| each.objects.rewritten).sum();
        let mut so_far = format!("{} rewritten.", counted(rewritten as usize, "object"));
        if exit != Exit::Done {
            so_far += " Follow the remedies below, then run the same command again.";
        }
        let head = [verdict(exit, self.mode, &so_far), overview];
        head.into_iter().chain(details).collect()
    }

    fn row(&self, name: &str, snapshot: &Snapshot) -> Vec<String> {
        let removable = snapshot.versions.iter().filter(|version| version.removable);
        let objects = snapshot.objects;
        let rewritten = if self.is_dry_run() {
            objects.remaining - objects.blocked
        } else {
            objects.rewritten
        };
        vec![
            name.to_owned(),
            format!("{:?}", snapshot.state),
            objects.total.to_string(),
            rewritten.to_string(),
            objects.blocked.to_string(),
            listed(removable.map(|version| &version.name)),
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
            Line::prose("These managers had not moved to a newer version. Make sure that they do:"),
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
