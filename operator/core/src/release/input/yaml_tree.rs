//! Where each key and value of a YAML or JSON document is in its text.

use std::ops::Range;

use restow_fields::Step;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

const MAX_DEPTH: usize = 128;

/// One value. Its anchor and its tag lie before its range.
pub struct YamlNode {
    pub range: Range<usize>,
    pub style: Style,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// An alias too.
    Scalar,
    Block,
    Flow,
}

/// A field of a map, or an item of a list.
pub struct Slot {
    pub step: Step,
    /// Of its key or its dash.
    pub start: usize,
    pub key_end: usize,
    pub value: YamlNode,
}

impl YamlNode {
    /// Reads the first document. `None` if it does not parse, or has a key that is no scalar.
    pub fn parse(text: &str) -> Option<Self> {
        let parsed = Parser::new_from_str(text).map_while(Result::ok);
        let mut events = parsed.filter_map(|(event, span)| Some((event, span.byte_range()?)));
        let mut from = 0;
        loop {
            match events.next()? {
                (Event::DocumentStart(true, _), marker) => from = marker.end,
                (event, span) if is_value(&event) => {
                    return Self::read(text, (event, span), &mut events, from, 0);
                }
                _ => {}
            }
        }
    }

    /// The value begins somewhere after `from`.
    fn read<'t>(
        text: &str,
        (event, span): (Event<'t>, Range<usize>),
        events: &mut impl Iterator<Item = (Event<'t>, Range<usize>)>,
        from: usize,
        depth: usize,
    ) -> Option<Self> {
        let start = next_token(text, from);
        let scalar = |range| {
            Some(Self {
                range,
                style: Style::Scalar,
                slots: Vec::new(),
            })
        };
        let (style, is_map) = match event {
            Event::MappingStart(style, ..) if depth < MAX_DEPTH => (style, true),
            Event::SequenceStart(style, ..) if depth < MAX_DEPTH => (style, false),
            Event::Scalar(value, ScalarStyle::Plain, ..)
                if value.is_empty() || (value == "~" && !text[start..].starts_with('~')) =>
            {
                return scalar(from..from);
            }
            Event::Scalar(..) | Event::Alias(_) => {
                return scalar(start..start + text.get(start..span.end)?.trim_end().len());
            }
            _ => return None,
        };
        let is_flow = style == StructureStyle::Flow;
        if is_flow && !text[start..].starts_with(['{', '[']) {
            return None;
        }
        let (mut slots, mut end) = (Vec::new(), start + usize::from(is_flow));
        let is_end = |event: &Event| matches!(event, Event::MappingEnd | Event::SequenceEnd);
        loop {
            let mut first = events.find(|(event, _)| is_value(event) || is_end(event))?;
            let mut slot_start = next_token(text, end);
            if is_flow && text[slot_start..].starts_with(',') {
                slot_start = next_token(text, slot_start + 1);
            }
            if is_end(&first.0) {
                let (end, style) = if is_flow {
                    (slot_start + 1, Style::Flow)
                } else {
                    (end, Style::Block)
                };
                return text.get(start..end).map(|_| Self {
                    range: start..end,
                    style,
                    slots,
                });
            }
            let (step, key_end, from) = match &first.0 {
                Event::Scalar(key, ..) if is_map && !text[slot_start..].starts_with("? ") => {
                    let key_end = slot_start + text.get(slot_start..first.1.end)?.trim_end().len();
                    let (step, colon) = (Step::field(key), next_token(text, key_end));
                    first = events.find(|(event, _)| is_value(event))?;
                    (
                        step,
                        key_end,
                        if text[colon..].starts_with(':') {
                            colon + 1
                        } else {
                            key_end
                        },
                    )
                }
                _ if is_map => return None,
                _ if is_flow => (Step::Index(slots.len()), slot_start, slot_start),
                _ if text[slot_start..].starts_with('-') => {
                    (Step::Index(slots.len()), slot_start + 1, slot_start + 1)
                }
                _ => return None,
            };
            let value = Self::read(text, first, events, from, depth + 1)?;
            end = value.range.end;
            slots.push(Slot {
                step,
                start: slot_start,
                key_end,
                value,
            });
        }
    }

    /// Of two equal keys the last counts.
    pub fn slot(&self, path: &[Step]) -> Option<&Slot> {
        let (last, parents) = path.split_last()?;
        let slots = &self.at(parents)?.slots;
        match last {
            Step::Index(index) => slots.get(*index).filter(|slot| slot.step == *last),
            _ => slots.iter().rfind(|slot| slot.step == *last),
        }
    }

    pub fn at(&self, path: &[Step]) -> Option<&Self> {
        match path {
            [] => Some(self),
            _ => self.slot(path).map(|slot| &slot.value),
        }
    }
}

fn is_value(event: &Event) -> bool {
    matches!(
        event,
        Event::Scalar(..) | Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..)
    )
}

/// Skips spaces, comments, anchors and tags.
fn next_token(text: &str, from: usize) -> usize {
    let mut rest = text[from..].trim_ascii_start();
    loop {
        let skipped = match rest.chars().next() {
            Some('#') => rest.find('\n'),
            Some('&' | '!') => rest.find(|c: char| c.is_ascii_whitespace()),
            _ => return text.len() - rest.len(),
        };
        rest = rest[skipped.unwrap_or(rest.len())..].trim_ascii_start();
    }
}
