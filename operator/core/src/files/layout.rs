//! The lines around the parts of a document: indentation, comments and line ends.

use std::ops::Range;

use restow_fields::Step;

use crate::release::input::yaml_tree::{Slot, Style, YamlNode};

/// A document's text, and how its author lays things out.
pub struct Layout<'t> {
    pub text: &'t str,
    pub newline: &'static str,
    /// By how much a map is indented below its key.
    pub step: &'t str,
    /// The same for the dashes of a list.
    pub list_step: &'t str,
    pub is_json: bool,
}

impl<'t> Layout<'t> {
    pub fn of(text: &'t str, root: &YamlNode) -> Self {
        let first_line = text.split_inclusive('\n').next().unwrap_or_default();
        let first_key = root.slots.first().map(|slot| &text[slot.start..]);
        let mut layout = Self {
            text,
            newline: if first_line.ends_with("\r\n") {
                "\r\n"
            } else {
                "\n"
            },
            step: "  ",
            list_step: "  ",
            is_json: root.style == Style::Flow
                && first_key.is_some_and(|key| key.starts_with(['"', '{'])),
        };
        layout.step = layout.first_step(root, false).unwrap_or(layout.step);
        layout.list_step = layout.first_step(root, true).unwrap_or(layout.step);
        layout
    }

    fn first_step(&self, node: &YamlNode, of_list: bool) -> Option<&'t str> {
        node.slots.iter().find_map(|slot| {
            let first = slot.value.slots.first()?;
            let is_example = matches!(slot.step, Step::Field(_))
                && first.step.is_item() == of_list
                && self.starts_line(slot.start)
                && self.starts_line(first.start);
            let step = self
                .before(first.start)
                .strip_prefix(self.before(slot.start));
            step.filter(|_| is_example)
                .or_else(|| self.first_step(&slot.value, of_list))
        })
    }

    /// What its line has before this offset.
    pub fn before(&self, offset: usize) -> &'t str {
        let above = &self.text[..offset];
        &above[above.rfind('\n').map_or(0, |end| end + 1)..]
    }

    pub fn starts_line(&self, offset: usize) -> bool {
        self.before(offset).trim_ascii_start().is_empty()
    }

    pub fn indent_of_line(&self, offset: usize) -> &'t str {
        let before = self.before(offset);
        &before[..before.len() - before.trim_ascii_start().len()]
    }

    /// The spaces up to this offset's column.
    pub fn column(&self, offset: usize) -> String {
        " ".repeat(self.before(offset).chars().count())
    }

    pub fn line_end(&self, offset: usize) -> usize {
        let rest = self.text[offset..].lines().next().unwrap_or_default();
        offset + rest.len()
    }

    /// The whole lines between those of the two offsets, without the last line end.
    pub fn lines_between(&self, upper: usize, lower: usize) -> Option<Range<usize>> {
        let start = upper + self.text[upper..lower].find('\n')? + 1;
        let lines = self.text[start..lower - self.before(lower).len()].strip_suffix('\n')?;
        Some(start..start + lines.trim_end_matches('\r').len())
    }

    /// Where the comments right above a slot begin, or else the slot itself.
    pub fn start_with_comments(&self, slot: &Slot, lowest: usize) -> usize {
        let (mut start, column) = (slot.start, self.before(slot.start).len());
        while self.starts_line(start) {
            let Some(end_above) = (start - self.before(start).len()).checked_sub(1) else {
                break;
            };
            let line = self.before(end_above);
            let comment = end_above - line.trim_ascii_start().len();
            if comment < lowest
                || !self.text[comment..].starts_with('#')
                || self.before(comment).len() > column
            {
                break;
            }
            start = comment;
        }
        start
    }

    /// The comment on the line of a slot's key or value, with the space before it.
    pub fn side_comment(&self, slot: &Slot) -> &'t str {
        let rest = match slot.value.style {
            Style::Block => {
                &self.text[slot.key_end..self.line_end(slot.key_end).min(slot.value.range.start)]
            }
            _ => &self.text[slot.value.range.end..self.line_end(slot.value.range.end)],
        };
        let comment = rest
            .find('#')
            .map(|mark| &rest[rest[..mark].trim_ascii_end().len()..]);
        comment
            .filter(|_| {
                rest.trim_start_matches([' ', '\t', ':', ','])
                    .starts_with('#')
            })
            .unwrap_or_default()
    }
}

/// The text with another indentation in each line but the first.
pub fn reindented(text: &str, old: &str, new: &str) -> String {
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().unwrap_or_default().to_owned();
    lines.fold(first, |all, line| match line.strip_prefix(old) {
        Some(rest) if !line.starts_with(['\r', '\n']) => all + new + rest,
        _ => all + line,
    })
}
