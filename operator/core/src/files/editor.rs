//! Writes a changed document with all the text that can stay. Each part that has a place in the old
//! text is copied from there, with its comments.

use std::{cell::RefCell, collections::HashSet, ops::Range};

use restow_fields::{Path, Schema, Step, locate};
use serde_json::{Value, json};

use super::layout::{Layout, reindented};
use crate::{
    conversion::Traced,
    release::input::{
        yaml_options,
        yaml_tree::{Slot, Style, YamlNode},
    },
};

pub fn edited(text: &str, (root, before): (&YamlNode, &Value), after: &Traced) -> String {
    let mut editor = Editor {
        layout: Layout::of(text, root),
        root,
        before,
        homes: HashSet::new(),
        survivors: HashSet::new(),
        commented: RefCell::default(),
    };
    editor.note_homes(after);
    let region = editor.region(root, 0);
    let new = match root.style {
        Style::Block => editor.block(after, &editor.layout.column(root.range.start)),
        _ => editor.inline(
            after,
            Some(editor.layout.indent_of_line(region.start)),
            false,
        ),
    };
    [&text[..region.start], &new, &text[region.end..]].concat()
}

struct Editor<'t> {
    layout: Layout<'t>,
    root: &'t YamlNode,
    before: &'t Value,
    /// The old paths whose comments go with some part of the new document.
    homes: HashSet<Path>,
    /// The old paths at or below which some value is kept.
    survivors: HashSet<Path>,
    /// The slots whose comments have been written, by their start.
    commented: RefCell<HashSet<usize>>,
}

/// The slot that a part has come from.
#[derive(Clone, Copy)]
struct Home<'t> {
    slot: &'t Slot,
    is_in_block: bool,
    /// Where its comments can begin at the earliest.
    lowest: usize,
}

impl<'t> Editor<'t> {
    fn note_homes(&mut self, part: &Traced) {
        self.homes
            .extend(part.origin.iter().chain(&part.replaces).cloned());
        for path in part.provenance() {
            self.survivors
                .extend((1..=path.len()).map(|end| path[..end].to_vec()));
        }
        part.children
            .iter()
            .for_each(|(_, child)| self.note_homes(child));
    }

    fn home_at(&self, path: &[Step]) -> Option<Home<'t>> {
        let (slot, above) = (self.root.slot(path)?, &path[..path.len() - 1]);
        let parent = self.root.at(above)?;
        let earlier = &parent.slots[..parent.slots.partition_point(|it| it.start < slot.start)];
        let lowest = earlier.last().map(|it| it.value.range.end);
        let lowest = lowest
            .or(self.root.slot(above).map(|it| it.key_end))
            .unwrap_or_default();
        Some(Home {
            slot,
            is_in_block: parent.style == Style::Block,
            lowest,
        })
    }

    fn home(&self, part: &Traced) -> Option<Home<'t>> {
        self.home_at(part.replaces.as_ref().or(part.origin.as_ref())?)
    }

    /// The old text of the part itself, if that has this style.
    fn source(&self, part: &Traced, style: Style) -> Option<&'t YamlNode> {
        self.root
            .at(part.origin.as_ref()?)
            .filter(|node| node.style == style)
    }

    fn is_unchanged(&self, part: &Traced) -> bool {
        let old = part
            .origin
            .as_ref()
            .and_then(|path| locate(self.before, Schema::any(), path));
        old.is_some_and(|old| *old == part.value())
    }

    /// A block reaches from its first comment to the end of its last line.
    fn region(&self, node: &YamlNode, lowest: usize) -> Range<usize> {
        match node.slots.first().filter(|_| node.style == Style::Block) {
            Some(first) => {
                self.layout.start_with_comments(first, lowest)..self.layout.line_end(node.range.end)
            }
            None => node.range.clone(),
        }
    }

    fn is_block(&self, part: &Traced) -> bool {
        let keeps_alias = self.source(part, Style::Scalar).is_some() && self.is_unchanged(part);
        let replaced = part.replaces.as_ref().and_then(|path| self.root.at(path));
        let was_flow = self.source(part, Style::Flow).is_some()
            || (part.origin.is_none() && replaced.is_some_and(|it| it.style == Style::Flow));
        !(part.children.is_empty() || keeps_alias || was_flow)
    }

    /// Its first line lacks the indentation, which the others have.
    fn block(&self, part: &Traced, indent: &str) -> String {
        let Layout { text, newline, .. } = self.layout;
        let source = self.source(part, Style::Block);
        let old_indent = source
            .map(|node| self.layout.column(node.range.start))
            .unwrap_or_default();
        let own = part.origin.as_ref().and_then(|path| self.root.slot(path));
        if let Some(node) = source.filter(|_| self.is_unchanged(part)) {
            let region = self.region(node, own.map_or(0, |slot| slot.key_end));
            return reindented(&text[region], &old_indent, indent);
        }
        // Whole lines, each with its old offset.
        let mut pieces = Vec::new();
        for (position, step, child) in self.in_order(part, source) {
            pieces.push((
                position,
                format!("{indent}{}", self.block_slot(step, child, indent)),
            ));
        }
        for (range, is_whole_lines) in source
            .map(|node| self.left_in_place(part, node))
            .unwrap_or_default()
        {
            let lines = match is_whole_lines {
                true => reindented(&format!("\n{}", &text[range.clone()]), &old_indent, indent)
                    .split_off(1),
                false => format!(
                    "{indent}{}",
                    reindented(&text[range.clone()], &old_indent, indent)
                ),
            };
            pieces.push((range.start, lines));
        }
        pieces.sort_by_key(|(position, _)| *position);
        // The empty lines around a field that has left would pile up.
        let is_blank = |piece: &(usize, String)| piece.1.trim_ascii().is_empty();
        pieces.dedup_by(|later, earlier| is_blank(later) && is_blank(earlier));
        pieces.pop_if(|last| is_blank(last));
        let lines = Vec::from_iter(pieces.into_iter().map(|(_, lines)| lines));
        lines.join(newline).trim_ascii_start().to_owned()
    }

    /// A field that is new to a map stands where its values stood, or else at the end. A field that
    /// comes from a merge key is left to that.
    fn in_order<'p>(
        &self,
        part: &'p Traced,
        source: Option<&YamlNode>,
    ) -> Vec<(usize, &'p Step, &'p Traced)> {
        let is_inside = |offset: &usize| source.is_none_or(|node| node.range.contains(offset));
        let start_of = |path: &Path| Some(self.root.slot(path)?.start).filter(is_inside);
        let (mut ordered, mut latest) = (Vec::new(), 0);
        for (step, child) in &part.children {
            let in_place = part
                .origin
                .as_ref()
                .map(|path| [&path[..], std::slice::from_ref(step)].concat());
            let in_place = in_place.filter(|path| child.origin.as_ref() == Some(path));
            let own = child
                .replaces
                .iter()
                .chain(&child.origin)
                .find_map(start_of);
            if step.is_item() {
                latest = own.unwrap_or(latest).max(latest);
                ordered.push((latest, step, child));
            } else if !(source.is_some()
                && in_place.is_some()
                && own.is_none()
                && self.is_unchanged(child))
            {
                // A value in an alias has no text of its own.
                let nearest = |path: &Path| {
                    (1..=path.len())
                        .rev()
                        .find_map(|end| start_of(&path[..end].to_vec()))
                };
                let of_values = || {
                    child
                        .provenance_of_leaves()
                        .iter()
                        .filter_map(nearest)
                        .min()
                };
                ordered.push((own.or_else(of_values).unwrap_or(usize::MAX), step, child));
            }
        }
        ordered.sort_by_key(|(position, ..)| *position);
        ordered
    }

    /// The text of a block that goes with no part: the lines between its slots, its merge keys, and
    /// the comments of a parent whose values have all left. Each says whether it has its indentation.
    fn left_in_place(&self, part: &Traced, node: &YamlNode) -> Vec<(Range<usize>, bool)> {
        let (layout, mut left) = (&self.layout, Vec::new());
        let parent = part.origin.clone().unwrap_or_default();
        let mut lowest = self.root.slot(&parent).map_or(0, |slot| slot.key_end);
        for (index, slot) in node.slots.iter().enumerate() {
            let path = [&parent[..], std::slice::from_ref(&slot.step)].concat();
            let start = layout.start_with_comments(slot, lowest);
            left.extend(
                layout
                    .lines_between(lowest, start)
                    .filter(|_| index > 0)
                    .map(|it| (it, true)),
            );
            let is_overridden = self
                .root
                .slot(&path)
                .is_some_and(|last| last.start != slot.start);
            let stays = part.children.iter().any(|(step, _)| *step == slot.step);
            if locate(self.before, Schema::any(), &path).is_none() || (is_overridden && stays) {
                left.push((start..layout.line_end(slot.value.range.end), false));
            } else if !self.homes.contains(&path) && self.survivors.contains(&path) {
                let above = layout.text[start..slot.start].trim_ascii_end();
                left.extend((!above.is_empty()).then_some((start..start + above.len(), false)));
                let beside = layout.side_comment(slot).trim_ascii_start();
                let end = layout.line_end(if slot.value.style == Style::Block {
                    slot.key_end
                } else {
                    slot.value.range.end
                });
                left.extend((!beside.is_empty()).then_some((end - beside.len()..end, false)));
            }
            lowest = slot.value.range.end;
        }
        left
    }

    fn block_slot(&self, step: &Step, part: &Traced, indent: &str) -> String {
        let Layout { text, newline, .. } = self.layout;
        let home = self.home(part);
        let key = match step {
            Step::Field(name) => self.key(name, home),
            _ => "-".to_owned(),
        };
        let is_block = self.is_block(part);
        let home = home.filter(|it| self.commented.borrow_mut().insert(it.slot.start));
        let mut comments = String::new();
        if let Some(Home {
            slot,
            is_in_block: true,
            lowest,
        }) = home
        {
            let (old_indent, old) = (self.layout.column(slot.start), &slot.value);
            let shifted = |range: Range<usize>| reindented(&text[range], &old_indent, indent);
            let start = self.layout.start_with_comments(slot, lowest);
            comments = shifted(start..slot.start);
            if old_indent.is_empty() && !comments.is_empty() {
                comments += indent;
            }
            let is_same_sort = |first: &Slot| first.step.is_item() == part.shell.is_array();
            let has_same_form = slot.step.is_item() == step.is_item()
                && (!old.range.is_empty() || part.shell.is_null())
                && is_block == (old.style == Style::Block)
                && (!is_block || old.slots.first().is_some_and(is_same_sort));
            if has_same_form {
                let region = self.region(old, slot.key_end);
                let inner = format!(
                    "{indent}{}",
                    self.layout
                        .column(old.range.start)
                        .get(old_indent.len()..)
                        .unwrap_or_default()
                );
                let mut lead = shifted(slot.key_end..region.start);
                if lead.ends_with('\n') {
                    lead += indent;
                }
                let value = if is_block {
                    self.block(part, &inner)
                } else {
                    self.inline(part, Some(indent), false)
                };
                let rest = &text[region.end..self.layout.line_end(region.end)];
                return format!("{comments}{key}{lead}{value}{rest}");
            }
        }
        let beside = home.map_or("", |it| self.layout.side_comment(it.slot));
        let colon = if step.is_item() { "" } else { ":" };
        let inner = match () {
            () if step.is_item() => format!("{indent}  "),
            () if part.shell.is_array() => format!("{indent}{}", self.layout.list_step),
            () => format!("{indent}{}", self.layout.step),
        };
        match is_block {
            false => format!(
                "{comments}{key}{colon} {}{beside}",
                self.inline(part, Some(indent), false)
            ),
            true if step.is_item() && beside.is_empty() => {
                format!("{comments}- {}", self.block(part, &inner))
            }
            true => format!(
                "{comments}{key}{colon}{beside}{newline}{inner}{}",
                self.block(part, &inner)
            ),
        }
    }

    /// `indent` is that of the line on which it begins. Without one it takes a single line.
    fn inline(&self, part: &Traced, indent: Option<&str>, is_in_flow: bool) -> String {
        let (text, own) = (
            self.layout.text,
            part.origin.as_ref().and_then(|it| self.home_at(it)),
        );
        let source = self
            .source(part, Style::Flow)
            .or(self.source(part, Style::Scalar));
        let old_indent = match (own, source) {
            (Some(home), _) if home.is_in_block => self.layout.column(home.slot.start),
            (_, node) => self
                .layout
                .indent_of_line(node.map_or(0, |it| it.range.start))
                .to_owned(),
        };
        let shifted = |range: Range<usize>| {
            reindented(&text[range], &old_indent, indent.unwrap_or(&old_indent))
        };
        let fits = |node: &&YamlNode| {
            let old = &text[node.range.clone()];
            let leaves_block =
                is_in_flow && node.style == Style::Scalar && own.is_some_and(|it| it.is_in_block);
            !(leaves_block && (old.is_empty() || old.contains(['\n', ',', '[', ']', '{', '}'])))
        };
        match source.filter(fits) {
            Some(node) if self.is_unchanged(part) => shifted(node.range.clone()),
            Some(node) if !node.slots.is_empty() && !part.children.is_empty() => {
                let first = node.slots[0].start;
                let inner = self.layout.starts_line(first).then(|| {
                    let below = self
                        .layout
                        .before(first)
                        .strip_prefix(&old_indent)
                        .unwrap_or(self.layout.step);
                    format!("{}{below}", indent.unwrap_or(&old_indent))
                });
                let shifted = |range: Range<usize>| match shifted(range) {
                    gap if gap.ends_with('\n') => gap + indent.unwrap_or_default(),
                    gap => gap,
                };
                let after = |index: usize| {
                    node.slots
                        .get(index + 1)
                        .map(|next| shifted(node.slots[index].value.range.end..next.start))
                };
                let usual = match (&inner, after(0)) {
                    (Some(inner), _) => format!(",{}{inner}", self.layout.newline),
                    (None, Some(gap)) if !gap.contains('#') => gap,
                    (None, _) => ", ".to_owned(),
                };
                let mut all = shifted(node.range.start..first);
                let mut slots = self.in_order(part, Some(node)).into_iter().peekable();
                while let Some((position, step, child)) = slots.next() {
                    all += &self.flow_slot(step, child, inner.as_deref());
                    if slots.peek().is_some() {
                        let own = node.slots.iter().position(|slot| slot.start == position);
                        all += &own.and_then(after).unwrap_or_else(|| usual.clone());
                    }
                }
                all + &shifted(node.slots[node.slots.len() - 1].value.range.end..node.range.end)
            }
            _ if part.children.is_empty() => {
                let like = self
                    .home(part)
                    .map(|home| &text[home.slot.value.range.clone()]);
                self.scalar(&part.shell, like)
            }
            _ => self.new_flow(part, indent.filter(|_| is_in_flow)),
        }
    }

    fn new_flow(&self, part: &Traced, indent: Option<&str>) -> String {
        let Layout { newline, step, .. } = self.layout;
        let inner = indent.map(|indent| format!("{indent}{step}"));
        let slots = self.in_order(part, None).into_iter();
        let slots = Vec::from_iter(
            slots.map(|(_, step, child)| self.flow_slot(step, child, inner.as_deref())),
        );
        let (open, close) = if part.shell.is_array() {
            ('[', ']')
        } else {
            ('{', '}')
        };
        match indent.zip(inner) {
            Some((indent, inner)) => {
                let lines = slots.join(&format!(",{newline}{inner}"));
                format!("{open}{newline}{inner}{lines}{newline}{indent}{close}")
            }
            None => format!("{open}{}{close}", slots.join(", ")),
        }
    }

    fn flow_slot(&self, step: &Step, part: &Traced, indent: Option<&str>) -> String {
        let (value, home) = (self.inline(part, indent, true), self.home(part));
        let Step::Field(name) = step else {
            return match home.filter(|it| !it.is_in_block && it.slot.step.is_item()) {
                Some(Home { slot, .. }) => format!(
                    "{}{value}",
                    &self.layout.text[slot.start..slot.value.range.start]
                ),
                None => value,
            };
        };
        let old = home.filter(|it| {
            !it.is_in_block && !it.slot.step.is_item() && !it.slot.value.range.is_empty()
        });
        let colon = old.map_or(": ", |Home { slot, .. }| {
            &self.layout.text[slot.key_end..slot.value.range.start]
        });
        format!("{}{colon}{value}", self.key(name, home))
    }

    fn key(&self, name: &str, home: Option<Home>) -> String {
        let old =
            home.map(|Home { slot, .. }| (&slot.step, &self.layout.text[slot.start..slot.key_end]));
        match old {
            Some((step, text)) if step.is_field(name) => text.to_owned(),
            _ => self.scalar(&json!(name), old.map(|(_, text)| text)),
        }
    }

    /// Quoted `like` the text whose place it takes.
    fn scalar(&self, value: &Value, like: Option<&str>) -> String {
        let Some(text) = value.as_str().filter(|_| !self.layout.is_json) else {
            return value.to_string();
        };
        let is_plain = || {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_./-".contains(c))
                && !text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '.')
                && serde_saphyr::from_str_with_options::<Value>(text, yaml_options())
                    .is_ok_and(|it| it == *value)
        };
        match like.and_then(|like| like.chars().next()) {
            Some('\'') if !text.contains(char::is_control) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            Some('"') => value.to_string(),
            _ if is_plain() => text.to_owned(),
            _ => value.to_string(),
        }
    }
}
