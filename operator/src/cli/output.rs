//! What the commands' reports are made of, and how they get out.

use std::io::{self, ErrorKind, Write};

use restow_core::findings::{FindingGroup, Wording};
use restow_crds::{Cause, ManagerEntries};
use restow_fields::printable;
use serde_json::Value;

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

pub fn write_json(report: &Value) -> io::Result<()> {
    write_out(&format!("{report:#}"))
}

/// Such as `1 object` or `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned()));
    if items.is_empty() {
        "-".to_owned()
    } else {
        items.join(", ")
    }
}

pub fn managers(rows: &[ManagerEntries]) -> String {
    listed(
        rows.iter()
            .map(|row| format!("{} ({}, {})", row.manager, row.version, row.entries)),
    )
}

/// Findings as the JSON of a report has them.
pub struct Causes {
    pub blockers: Vec<Cause>,
    pub notices: Vec<Cause>,
}

impl Causes {
    pub fn of(groups: &[FindingGroup], wording: &Wording) -> Self {
        let [blockers, notices] = [true, false].map(|blocks| {
            let chosen = groups.iter().filter(|group| group.blocks() == blocks);
            chosen.map(|group| group.cause(wording)).collect()
        });
        Self { blockers, notices }
    }

    /// Adds them to the JSON object that they are about.
    pub fn added_to(&self, mut report: Value) -> Value {
        report["blockers"] = serde_json::json!(self.blockers);
        report["notices"] = serde_json::json!(self.notices);
        report
    }
}
