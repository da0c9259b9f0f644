//! A table in which the CRDs that have the same outcome share a row.

use std::collections::BTreeMap;

use restow_core::proof::Writer;

use super::text::{Line, table};
use crate::cli::output::listed;

const MAX_ROWS: usize = 8;

/// CRDs share a row if all their texts are equal, and their counts are then added up.
pub enum Cell {
    Text(String),
    Count(i64),
}

impl Cell {
    pub fn row((name, cells): (&str, Vec<Self>)) -> Vec<String> {
        let cells = cells.into_iter().map(|cell| match cell {
            Self::Text(text) => text,
            Self::Count(count) => count.to_string(),
        });
        [name.to_owned()].into_iter().chain(cells).collect()
    }
}

/// Each row begins with the name of its CRD.
pub fn summary<'a>(
    header: &[&str],
    rows: impl IntoIterator<Item = (&'a str, Vec<Cell>)>,
) -> Vec<Line> {
    let rows = Vec::from_iter(rows);
    let has_room = rows.len() <= MAX_ROWS;
    let mut shared = BTreeMap::<Vec<String>, (Vec<&str>, Vec<Cell>)>::new();
    for (name, cells) in rows {
        let texts = cells.iter().filter_map(|cell| match cell {
            Cell::Text(text) => Some(text.clone()),
            Cell::Count(_) => None,
        });
        let key = has_room.then(|| name.to_owned()).into_iter().chain(texts);
        let (names, sums) = shared.entry(key.collect()).or_default();
        names.push(name);
        if sums.is_empty() {
            *sums = cells;
            continue;
        }
        for pair in sums.iter_mut().zip(cells) {
            if let (Cell::Count(sum), Cell::Count(count)) = pair {
                *sum += count;
            }
        }
    }
    let mut shared = Vec::from_iter(shared.into_values());
    shared.sort_by_key(|(names, _)| std::cmp::Reverse(names.len()));
    let others = shared.split_off(shared.len().min(MAX_ROWS));
    let noun = match header[0] {
        "CRD" => "CRD".to_owned(),
        other => other.to_lowercase(),
    };
    let row = |(names, cells): (Vec<&str>, Vec<Cell>)| match names[..] {
        [only] => Cell::row((only, cells)),
        _ => Cell::row((&format!("{} {}s", names.len(), noun), cells)),
    };
    let mut lines = table(header, shared.into_iter().map(row));
    let more: usize = others.iter().map(|(names, _)| names.len()).sum();
    lines.extend((more > 0).then(|| Line::prose(format!("With other outcomes: {more} {noun}s."))));
    lines
}

/// Who has written the old versions, and whether each has moved on since.
pub fn writers(rows: &[Writer]) -> Vec<Line> {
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
    table(&header, rows.iter().map(row))
}
