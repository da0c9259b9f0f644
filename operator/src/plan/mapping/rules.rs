//! What one object's probes say about objects of the same shape, with other values and list keys.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    ObjectPaths, Sources,
    learn::Prober,
    paths::{is_variable, pattern},
};
use crate::fields::{Path, Site, SiteKind, Step, Variation, locate};

pub(super) type SitePattern = (Path, SiteKind);

pub(super) fn site_pattern(object: &ObjectPaths, site: &Site) -> SitePattern {
    (pattern(object.target, &site.path), site.kind)
}

#[derive(Debug)]
pub(super) struct PathRules {
    rules: BTreeMap<SitePattern, PathRule>,
    /// Patterns of the old paths that have no place.
    dropped: BTreeSet<Path>,
    pub stashes: BTreeSet<Path>,
}

#[derive(Debug, Default)]
struct PathRule {
    sources: Vec<Template>,
    /// How a spot check changes such a site. `None` where an apply does not show the sources.
    variation: Option<Variation>,
    patched: bool,
    /// Learned from a single item, for a source that does not say which item it means.
    lone: bool,
}

/// An old path whose list keys and map keys are taken from around the site.
#[derive(Debug)]
struct Template {
    steps: Vec<StepTemplate>,
    /// The source held the very value of the site, so it must in other objects too.
    is_copy: bool,
}

#[derive(Debug, PartialEq)]
enum StepTemplate {
    Fixed(Step),
    MapKey(Atom),
    Member(Atom),
    Key(Vec<(String, Atom)>),
}

#[derive(Debug, PartialEq)]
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

fn slots(object: &ObjectPaths, site: &Site) -> BTreeMap<Slot, Value> {
    let mut slots = BTreeMap::new();
    for depth in
        (1..=site.path.len()).filter(|depth| is_variable(object.target, &site.path[..*depth]))
    {
        if let Step::Field(name) = &site.path[depth - 1] {
            slots.insert(Slot::MapKey(depth), Value::from(name.as_str()));
        }
        let Some(item) = locate(object.content, object.target, &site.path[..depth]) else {
            continue;
        };
        let fields = item
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, field)| !field.is_object() && !field.is_array());
        slots.extend(
            fields.map(|(name, field)| (Slot::ItemField(depth, name.clone()), field.clone())),
        );
        if !item.is_object() || matches!(site.path[depth - 1], Step::Member(_)) {
            slots.insert(Slot::Item(depth), item.clone());
        }
    }
    slots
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
    fn of(object: &ObjectPaths, site: &Site, source: &[Step]) -> Self {
        let slots = slots(object, site);
        let steps = source.iter().enumerate().map(|(index, step)| match step {
            Step::Field(name) if is_variable(object.old, &source[..=index]) => {
                StepTemplate::MapKey(Atom::of(name.as_str().into(), &slots))
            }
            Step::Member(json) => StepTemplate::Member(Atom::of(
                serde_json::from_str(json).unwrap_or_default(),
                &slots,
            )),
            Step::Key(_) => StepTemplate::Key(
                step.key_fields()
                    .into_iter()
                    .map(|(name, key)| (name, Atom::of(key, &slots)))
                    .collect(),
            ),
            _ => StepTemplate::Fixed(step.clone()),
        });
        Self {
            steps: steps.collect(),
            is_copy: holds_same(object, site, source) == Some(true),
        }
    }

    fn fill(&self, slots: &BTreeMap<Slot, Value>) -> Option<Path> {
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

    fn names_an_item(&self) -> bool {
        self.steps.iter().any(|step| match step {
            StepTemplate::Fixed(_) => false,
            StepTemplate::MapKey(atom) | StepTemplate::Member(atom) => {
                matches!(atom, Atom::Slots(_))
            }
            StepTemplate::Key(keys) => keys.iter().any(|(_, atom)| matches!(atom, Atom::Slots(_))),
        })
    }
}

/// `None` if the old version cannot be read.
fn holds_same(object: &ObjectPaths, site: &Site, source: &[Step]) -> Option<bool> {
    Some(
        site.kind == SiteKind::Scalar
            && locate(object.old_content?, object.old, source) == Some(site.value),
    )
}

/// The indexes of the sites of each pattern.
pub(super) fn instances(object: &ObjectPaths) -> BTreeMap<SitePattern, Vec<usize>> {
    let mut instances: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, site) in object.sites.iter().enumerate() {
        instances
            .entry(site_pattern(object, site))
            .or_default()
            .push(index);
    }
    instances
}

impl PathRules {
    /// `None` if no rules by pattern reproduce what the probes found.
    pub fn of<A>(
        object: &ObjectPaths,
        prober: &Prober<A>,
        dropped: &BTreeSet<Path>,
    ) -> Option<Self> {
        let mut rules = BTreeMap::new();
        for (site_pattern, indexes) in instances(object) {
            let mut rule = PathRule::default();
            for index in &indexes {
                let sources = prober.sources.get(index).into_iter().flatten();
                if rule.sources.is_empty() {
                    rule.variation = prober.variations.get(index).copied().or(rule.variation);
                }
                rule.patched |= prober.patched.contains(index);
                for source in sources {
                    let template = Template::of(object, &object.sites[*index], source);
                    rule.lone |= indexes.len() == 1
                        && !template.names_an_item()
                        && !object.old.at(source).is_atomic();
                    match rule
                        .sources
                        .iter_mut()
                        .find(|known| known.steps == template.steps)
                    {
                        Some(known) => known.is_copy &= template.is_copy,
                        None => rule.sources.push(template),
                    }
                }
            }
            rules.insert(site_pattern, rule);
        }
        let dropped = dropped
            .iter()
            .map(|path| pattern(object.old, path))
            .collect();
        let learned = Self {
            rules,
            dropped,
            stashes: prober.stashes.clone(),
        };
        let predicted = learned.apply(object)?;
        prober
            .sources
            .iter()
            .all(|(index, found)| predicted.get(index) == Some(found))
            .then_some(learned)
    }

    /// `None` if the object does not bear the rules out.
    pub fn apply(&self, object: &ObjectPaths) -> Option<Sources> {
        let mut sources = Sources::new();
        for (site_pattern, indexes) in instances(object) {
            let rule = self
                .rules
                .get(&site_pattern)
                .filter(|rule| !rule.lone || indexes.len() == 1)?;
            for index in indexes {
                let (site, found) = (&object.sites[index], sources.entry(index).or_default());
                let slots = if rule.sources.is_empty() {
                    BTreeMap::new()
                } else {
                    slots(object, site)
                };
                for template in &rule.sources {
                    let source = template.fill(&slots)?;
                    if object.owned.contains(&source) {
                        if template.is_copy && holds_same(object, site, &source) == Some(false) {
                            return None;
                        }
                        found.insert(source);
                    }
                }
            }
        }
        let is_known = |path: &Path| {
            self.stashes.contains(path) || self.dropped.contains(&pattern(object.old, path))
        };
        object
            .unplaced(&sources)
            .iter()
            .all(is_known)
            .then_some(sources)
    }

    pub fn variation(&self, site_pattern: &SitePattern) -> Option<Variation> {
        self.rules
            .get(site_pattern)
            .filter(|rule| !rule.patched)?
            .variation
    }
}
