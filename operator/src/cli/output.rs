//! What both commands' reports are made of, and how it gets out safely.

use std::io::{self, ErrorKind, Write};

use comfy_table::{Table, presets::NOTHING};
use restow_crds::{Cause, ManagerEntries};

use crate::plan::Writer;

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

pub fn managers(rows: &[ManagerEntries]) -> String {
    listed(
        rows.iter()
            .map(|row| format!("{} ({}, {})", row.manager, row.version, row.entries)),
    )
}

/// Who has written the old versions, and whether each has moved on since.
pub fn writers(rows: &[Writer]) -> Vec<String> {
    let row = |writer: &Writer| {
        vec![
            writer.manager.clone(),
            writer.version.clone(),
            writer.objects.to_string(),
            writer.last_write.clone().unwrap_or("unknown".to_owned()),
            writer
                .moved_to
                .as_ref()
                .map_or("no".to_owned(), |version| format!("to {version}")),
            listed(&writer.examples),
        ]
    };
    let header = [
        "MANAGER",
        "VERSION",
        "OBJECTS",
        "LAST WRITE",
        "MOVED",
        "EXAMPLES",
    ];
    let lines = table(&header, rows.iter().map(row)).into_iter();
    lines
        .filter(|_| !rows.is_empty())
        .map(|line| format!("  {line}"))
        .collect()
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
