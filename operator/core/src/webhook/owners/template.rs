//! An old path as a rule holds it: with the keys of whichever item the rule is applied to.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::jsonptr::index::Index;
use restow_fields::{Path, Site, Step};
use serde_json::Value;

use super::{ObjectPaths, paths::is_variable};

/// An old path whose list keys and map keys are taken from around the site.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    steps: Vec<StepTemplate>,
}

#[derive(Clone, Debug, PartialEq)]
enum StepTemplate {
    Fixed(Step),
    MapKey(Atom),
    Member(Atom),
    Key(Vec<(String, Atom)>),
}

#[derive(Clone, Debug, PartialEq)]
enum Atom {
    Fixed(Value),
    /// Every slot that held the value. Which of them it came from is unknown, so they must all
    /// agree.
    Slots(BTreeSet<Slot>),
}

/// A value around a site, at some depth of its path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    MapKey(usize),
    Item(usize),
    ItemField(usize, String),
}

impl Slot {
    fn depth(&self) -> usize {
        let (Self::MapKey(depth) | Self::Item(depth) | Self::ItemField(depth, _)) = self;
        *depth
    }
}

/// The values around a site that can be keys in the old version.
pub struct Slots(BTreeMap<Slot, Value>);

impl Slots {
    pub fn around(object: &ObjectPaths, site: &Site) -> Self {
        let mut slots = BTreeMap::new();
        let mut item = object.content;
        for (depth, token) in (1..).zip(site.pointer.tokens()) {
            item = match token.to_index().ok().filter(|_| item.is_array()) {
                Some(Index::Num(index)) => &item[index],
                _ => &item[&*token.decoded()],
            };
            if !is_variable(object.target, &site.path[..depth]) {
                continue;
            }
            let step = &site.path[depth - 1];
            if let Step::Field(name) = step {
                slots.insert(Slot::MapKey(depth), Value::from(name.as_str()));
            }
            let fields = item.as_object().into_iter().flatten();
            let scalars = fields.filter(|(_, field)| !field.is_object() && !field.is_array());
            slots.extend(
                scalars.map(|(name, field)| (Slot::ItemField(depth, name.clone()), field.clone())),
            );
            if !item.is_object() || matches!(step, Step::Member(_)) {
                slots.insert(Slot::Item(depth), item.clone());
            }
        }
        Self(slots)
    }
}

impl Atom {
    fn of(value: Value, slots: &BTreeMap<Slot, Value>) -> Self {
        let holders: BTreeSet<_> = slots
            .iter()
            .filter(|(_, held)| **held == value)
            .map(|(slot, _)| slot.clone())
            .collect();
        if holders.is_empty() {
            Self::Fixed(value)
        } else {
            Self::Slots(holders)
        }
    }

    fn fill(&self, slots: &BTreeMap<Slot, Value>) -> Option<Value> {
        match self {
            Self::Fixed(value) => Some(value.clone()),
            Self::Slots(holders) => {
                let first = slots.get(holders.first()?)?;
                holders
                    .iter()
                    .all(|slot| slots.get(slot) == Some(first))
                    .then(|| first.clone())
            }
        }
    }
}

impl Template {
    pub fn of(object: &ObjectPaths, Slots(slots): &Slots, source: &[Step]) -> Self {
        let steps = source.iter().enumerate().map(|(index, step)| match step {
            Step::Field(name) if is_variable(object.old, &source[..=index]) => {
                StepTemplate::MapKey(Atom::of(name.as_str().into(), slots))
            }
            Step::Member(json) => StepTemplate::Member(Atom::of(
                serde_json::from_str(json).unwrap_or_default(),
                slots,
            )),
            Step::Key(_) => StepTemplate::Key(
                step.key_fields()
                    .into_iter()
                    .map(|(name, key)| (name, Atom::of(key, slots)))
                    .collect(),
            ),
            _ => StepTemplate::Fixed(step.clone()),
        });
        Self {
            steps: steps.collect(),
        }
    }

    pub fn fill(&self, Slots(slots): &Slots) -> Option<Path> {
        let fill = |step: &StepTemplate| match step {
            StepTemplate::Fixed(step) => Some(step.clone()),
            StepTemplate::MapKey(atom) => Some(Step::field(atom.fill(slots)?.as_str()?)),
            StepTemplate::Member(atom) => atom.fill(slots).map(Step::member),
            StepTemplate::Key(keys) => keys
                .iter()
                .map(|(name, atom)| Some((name.clone(), atom.fill(slots)?)))
                .collect::<Option<_>>()
                .map(Step::key),
        };
        self.steps.iter().map(fill).collect()
    }

    /// Whether one of its keys comes from the item or map entry at this depth of the site's path.
    pub fn takes_key_from(&self, depth: usize) -> bool {
        let is_from_there = |atom: &Atom| match atom {
            Atom::Fixed(_) => false,
            Atom::Slots(slots) => slots.iter().any(|slot| slot.depth() == depth),
        };
        self.steps.iter().any(|step| match step {
            StepTemplate::Fixed(_) => false,
            StepTemplate::MapKey(atom) | StepTemplate::Member(atom) => is_from_there(atom),
            StepTemplate::Key(keys) => keys.iter().any(|(_, atom)| is_from_there(atom)),
        })
    }
}
