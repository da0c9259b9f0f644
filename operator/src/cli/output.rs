//! The final report, as text or JSON.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Write},
};

use comfy_table::{Table, presets::NOTHING};
use restow_crds::{Cause, ManagerEntries, Report, State};
use serde_json::{Value, json};

use super::args::Format;
use crate::sweep::Snapshot;

const NAMES_SHOWN: usize = 10;

/// Text from a cluster must not move the cursor, start a line or reorder what is around it.
fn printable(text: &str) -> String {
    let escape = |c: char| {
        if "\"'\\".contains(c) {
            c.to_string()
        } else {
            c.escape_debug().to_string()
        }
    };
    text.chars().map(escape).collect()
}

/// One line on standard error.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn write_out(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}").or_else(|error| {
        if error.kind() == ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(error)
        }
    })
}

pub fn write_lines(lines: &[String]) -> io::Result<()> {
    write_out(
        &lines
            .iter()
            .map(|line| printable(line))
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

pub fn print(
    snapshots: &BTreeMap<String, Snapshot>,
    format: Format,
    dry_run: bool,
) -> io::Result<()> {
    match format {
        Format::Text => write_lines(&text(snapshots, dry_run)),
        Format::Json => {
            let crds: Vec<_> = snapshots
                .iter()
                .map(|(name, snapshot)| crd_json(name, snapshot))
                .collect();
            write_out(&format!("{:#}", json!({"dryRun": dry_run, "crds": crds})))
        }
    }
}

pub fn crd_json(name: &str, snapshot: &Snapshot) -> Value {
    let mut crd = json!(snapshot.report);
    let mappings = snapshot.moves.0.iter();
    crd["name"] = json!(name);
    crd["mappings"] = mappings
        .map(|((manager, version), paths)| json!({"manager": manager, "version": version, "paths": paths}))
        .collect();
    crd
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter()
            .map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))),
    );
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt().lines().map(str::to_owned).collect()
}

pub fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items
        .into_iter()
        .map(|item| item.as_ref().to_owned())
        .collect();
    if items.is_empty() {
        "-".to_owned()
    } else {
        items.join(", ")
    }
}

fn text(snapshots: &BTreeMap<String, Snapshot>, dry_run: bool) -> Vec<String> {
    let is_notable = |report: &Report| {
        snapshots.len() == 1
            || report.state != State::Done
            || report.versions.len() > 1
            || report.objects.rewritten > 0
    };
    let shown: Vec<_> = snapshots
        .iter()
        .filter(|(_, snapshot)| is_notable(&snapshot.report))
        .collect();
    let header = [
        "CRD",
        "STATE",
        "OBJECTS",
        if dry_run { "DUE" } else { "REWRITTEN" },
        "BLOCKED",
        "TRIMMED",
        "REMOVABLE",
        "NOT REMOVABLE",
    ];
    let rows = shown.iter().map(|(name, Snapshot { report, .. })| {
        let others = report
            .versions
            .iter()
            .filter(|version| version.name != report.target_version);
        let versions = |removable| {
            listed(
                others
                    .clone()
                    .filter(|v| v.removable == removable)
                    .map(|v| &v.name),
            )
        };
        let objects = report.objects;
        let rewritten = if dry_run {
            objects.remaining - objects.blocked
        } else {
            objects.rewritten
        };
        let counts = [objects.total, rewritten, objects.blocked].map(|count| count.to_string());
        let trimmed = if report.trimmed { "yes" } else { "no" };
        let head = [name.to_string(), format!("{:?}", report.state)];
        head.into_iter()
            .chain(counts)
            .chain([trimmed.to_owned(), versions(true), versions(false)])
            .collect()
    });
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
        let details = details(snapshot, dry_run);
        if !details.is_empty() {
            lines.extend([String::new(), name.clone()]);
            lines.extend(details);
        }
    }
    if dry_run {
        lines.extend([
            String::new(),
            "This was a dry run. Nothing was changed.".to_owned(),
        ]);
    }
    lines
}

pub fn managers(rows: &[ManagerEntries]) -> String {
    listed(
        rows.iter()
            .map(|row| format!("{} ({}, {})", row.manager, row.version, row.entries)),
    )
}

fn details(snapshot: &Snapshot, dry_run: bool) -> Vec<String> {
    let (report, mut lines) = (&snapshot.report, Vec::new());
    if !report.converted_managers.is_empty() {
        let verb = if dry_run {
            "Stale entries to replace"
        } else {
            "Stale entries replaced"
        };
        lines.push(format!(
            "  {verb}: {}",
            managers(&report.converted_managers)
        ));
        let is_served = |row: &ManagerEntries| {
            report
                .versions
                .iter()
                .any(|v| v.served && v.name == row.version)
        };
        if report.converted_managers.iter().any(is_served) {
            lines.push("  Any of these managers may still write a served version.".to_owned());
        }
    }
    for ((manager, version), paths) in snapshot.moves.0.iter().filter(|_| dry_run) {
        lines.push(format!(
            "  Ownership of {manager}, {version} → {}:",
            report.target_version
        ));
        let places = |new| {
            Some(listed(new))
                .filter(|places| places != "-")
                .unwrap_or("dropped".to_owned())
        };
        lines.extend(
            paths
                .iter()
                .map(|(old, new)| format!("    {old} → {}", places(new))),
        );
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

pub fn cause(kind: &str, cause: &Cause) -> Vec<String> {
    let shown = &cause.objects[..cause.objects.len().min(NAMES_SHOWN)];
    let more = Some(cause.count - shown.len() as i64)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    let facts = [
        (
            "Objects",
            shown
                .iter()
                .cloned()
                .chain(more)
                .collect::<Vec<_>>()
                .join(", "),
        ),
        ("Paths", cause.paths.join(", ")),
        ("Managers", cause.managers.join(", ")),
        ("Remedy", cause.remedy.clone()),
    ];
    let facts = facts
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| format!("    {label}: {text}"));
    [format!("  {kind} {}: {}", cause.reason, cause.message)]
        .into_iter()
        .chain(facts)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_cluster_stays_text() {
        assert_eq!(
            printable("a\x1b[2J\n\u{202e}\"é→"),
            "a\\u{1b}[2J\\n\\u{202e}\"é→"
        );
    }
}
