//! The lines of a report, and how they fit a terminal.

use comfy_table::{ColumnConstraint, ContentArrangement, Table, Width, presets::NOTHING};
use console::{Style, Term, measure_text_width};
use restow_fields::printable;

/// For output that goes to no terminal, and the most that prose takes on one.
const COLUMNS: usize = 100;
const MIN_COLUMNS: usize = 40;
const INDENT: &str = "  ";

/// One line of a report before it is wrapped. Its text is safe for a terminal.
#[derive(Clone, Debug, Default)]
pub struct Line {
    depth: usize,
    /// Comes before the text, in colour.
    label: String,
    tone: Tone,
    text: String,
    is_wrapped: bool,
}

/// Whether a label is good or bad news, which gives it its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Doubtful,
    Bad,
}

impl Line {
    pub fn prose(text: impl AsRef<str>) -> Self {
        Self {
            is_wrapped: true,
            ..Self::verbatim(text)
        }
    }

    /// Stays one line, so that it can be pasted.
    pub fn verbatim(text: impl AsRef<str>) -> Self {
        Self {
            text: printable(text.as_ref()),
            ..Self::default()
        }
    }

    pub fn labelled(tone: Tone, label: impl AsRef<str>, text: impl AsRef<str>) -> Self {
        Self {
            label: printable(label.as_ref()),
            tone,
            ..Self::prose(text)
        }
    }

    pub fn heading(text: impl AsRef<str>) -> Self {
        Self::labelled(Tone::Plain, text, "")
    }

    pub fn indented(self) -> Self {
        Self {
            depth: self.depth + 1,
            ..self
        }
    }

    fn render(&self, columns: usize) -> String {
        let indent = INDENT.repeat(self.depth);
        let whole = format!("{} {}", self.label, self.text);
        if !self.is_wrapped {
            return format!("{indent}{}", self.text);
        }
        let mut lines = wrap(whole.trim(), columns.saturating_sub(indent.len()));
        if let Some(rest) = lines[0]
            .strip_prefix(&self.label)
            .filter(|_| !self.label.is_empty())
        {
            lines[0] = format!("{}{rest}", self.tone.style().apply_to(&self.label));
        }
        format!("{indent}{}", lines.join(&format!("\n{indent}{INDENT}")))
    }
}

impl Tone {
    /// The library leaves it out under `NO_COLOR`, and where the output is no terminal.
    fn style(self) -> Style {
        let bold = Style::new().bold();
        match self {
            Self::Plain => bold,
            Self::Good => bold.green(),
            Self::Doubtful => bold.yellow(),
            Self::Bad => bold.red(),
        }
    }
}

/// An empty line parts the paragraphs.
pub fn render(paragraphs: &[Vec<Line>]) -> String {
    let columns = columns().min(COLUMNS);
    let paragraph = |lines: &Vec<Line>| {
        Vec::from_iter(lines.iter().map(|line| line.render(columns))).join("\n")
    };
    let filled = paragraphs.iter().filter(|lines| !lines.is_empty());
    Vec::from_iter(filled.map(paragraph)).join("\n\n")
}

pub fn height(paragraphs: &[Vec<Line>]) -> usize {
    render(paragraphs).lines().count()
}

fn columns() -> usize {
    let size = Term::stdout().size_checked();
    size.map_or(COLUMNS, |(_, columns)| {
        usize::from(columns).max(MIN_COLUMNS)
    })
}

/// Leaves room for the indent of the lines after the first. A command between backticks is
/// not broken.
fn wrap(text: &str, columns: usize) -> Vec<String> {
    let (mut in_backticks, mut in_command, mut previous) = (false, false, ' ');
    let words = text.split(|c| {
        in_backticks ^= c == '`';
        // Flags alone are added to a command by hand.
        in_command = in_backticks
            && if previous == '`' {
                c != '-'
            } else {
                in_command
            };
        previous = c;
        c == ' ' && !in_command
    });
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        let room = columns.saturating_sub(if lines.len() > 1 { INDENT.len() } else { 0 });
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + 1 + measure_text_width(word) <= room => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

/// Empty if there are no rows. It has room to be indented twice.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<Line> {
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(
            (columns() - 2 * INDENT.len())
                .try_into()
                .unwrap_or(u16::MAX),
        )
        .set_header(header);
    let printable_row = |row: Vec<String>| Vec::from_iter(row.iter().map(|cell| printable(cell)));
    let rows = Vec::from_iter(rows.into_iter().map(printable_row));
    if rows.is_empty() {
        return Vec::new();
    }
    // A name is never broken, even if the table then is too wide.
    for (index, column) in table.column_iter_mut().enumerate() {
        let words = rows.iter().flat_map(|row| row[index].split(' '));
        let longest = words.chain([header[index]]).map(measure_text_width).max();
        let width = u16::try_from(longest.unwrap_or_default() + 2).unwrap_or(u16::MAX);
        column
            .set_padding((0, 2))
            .set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(width)));
    }
    table.add_rows(rows);
    table.trim_fmt().lines().map(Line::verbatim).collect()
}

/// Empty if there are no lines.
pub fn section(heading: Line, lines: Vec<Line>) -> Vec<Line> {
    let heading = (!lines.is_empty()).then_some(heading);
    let lines = lines.into_iter().map(Line::indented);
    heading.into_iter().chain(lines).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_in_a_table_stays_whole() {
        let name = "long.".repeat(24);

        let lines = table(&["CRD", "PATHS"], [vec![name.clone(), "a, b ".repeat(30)]]);

        assert!(render(&[lines]).contains(&name));
    }

    #[test]
    fn prose_is_wrapped_and_a_command_in_it_is_not() {
        let line = Line::prose("Then run `restow migrate widgets --retire v1`, and wait for it.");

        assert_eq!(
            line.indented().render(20),
            "  Then run\n    `restow migrate widgets --retire v1`,\n    and wait for it."
        );
    }
}
