//! Keeps the comments that have no place of their own after a move, as when their values have become
//! one string.

use std::ops::Range;

use restow_fields::{Path, Step};

use super::layout::Layout;
use crate::{
    conversion::Traced,
    release::input::yaml_tree::{Style, YamlNode},
};

/// Each comment that the `edited` text lacks goes above the line that has its value now.
pub fn with_lost_comments(old: (&str, &YamlNode), after: &Traced, mut edited: String) -> String {
    let Some(tree) = old
        .0
        .contains('#')
        .then(|| YamlNode::parse(&edited))
        .flatten()
    else {
        return edited;
    };
    let (layout, mut kept) = (Layout::of(&edited, &tree), comments((&edited, &tree)));
    let mut lines = Vec::new();
    for (path, comment) in comments(old) {
        if let Some(index) = kept.iter().position(|(_, it)| *it == comment) {
            kept.swap_remove(index);
        } else if let Some(slot) = place_of(&path, after).and_then(|new| tree.slot(&new)) {
            let (indent, newline) = (layout.indent_of_line(slot.start), layout.newline);
            let line_start = slot.start - layout.before(slot.start).len();
            lines.push((line_start, format!("{indent}{comment}{newline}")));
        }
    }
    lines.sort_by_key(|(start, _)| *start);
    for (start, line) in lines.into_iter().rev() {
        edited.insert_str(start, &line);
    }
    edited
}

/// The new path of the first part that stands for the old path or for something below it.
fn place_of(old: &[Step], part: &Traced) -> Option<Path> {
    let mut origins = part.provenance().chain(&part.replaces);
    if origins.any(|it| it.starts_with(old)) {
        return Some(Path::new());
    }
    let mut children = part.children.iter().enumerate();
    children.find_map(|(index, (step, child))| {
        let step = if step.is_item() {
            Step::Index(index)
        } else {
            step.clone()
        };
        Some([vec![step], place_of(old, child)?].concat())
    })
}

/// Each with the path of the key or value on its line, or else of the next one.
fn comments<'t>((text, root): (&'t str, &YamlNode)) -> Vec<(Path, &'t str)> {
    let mut tokens = Vec::new();
    note_tokens(root, &Path::new(), &mut tokens);
    let mut found = Vec::new();
    for ((earlier, left), (later, right)) in tokens.iter().zip(tokens.iter().skip(1)) {
        let gap = text.get(left.end..right.start).unwrap_or_default();
        for (number, line) in gap.lines().enumerate() {
            let path = if number == 0 { earlier } else { later };
            found.extend(
                line.find('#')
                    .map(|mark| (path.clone(), line[mark..].trim_end())),
            );
        }
    }
    let last = tokens.pop().and_then(|(path, range)| {
        let rest = text[range.end..].lines().next()?;
        Some((path, rest[rest.find('#')?..].trim_end()))
    });
    found.extend(last);
    found
}

fn note_tokens(node: &YamlNode, path: &Path, tokens: &mut Vec<(Path, Range<usize>)>) {
    if node.style == Style::Scalar {
        tokens.push((path.clone(), node.range.clone()));
    }
    for slot in &node.slots {
        let path = [&path[..], std::slice::from_ref(&slot.step)].concat();
        tokens.push((path.clone(), slot.start..slot.key_end));
        note_tokens(&slot.value, &path, tokens);
    }
}
