//! What a webhook can branch on when it places a value, and under which of that a rule has held.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{ObjectPaths, Sources, paths::SitePattern};
use crate::fields::{Pattern, Site, SiteKind, Step, digest, is_zero};

/// A text or number with more values than this is data. With fewer it may be an undeclared enum.
const FEW_VALUES: usize = 6;
const MAX_VALUE_BYTES: usize = 128;
const MAX_STEERED: usize = 32;
const MAX_PATTERNS: usize = 4096;
const MAX_CONFIRMED_FACTS: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fact {
    /// The digest of a path and of its value, which is one of a few.
    Choice(u64),
    /// The digest of anything else, such as a path that is set.
    Other(u64),
}

/// The facts around one site.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Context {
    pub facts: BTreeSet<Fact>,
    pub care: Care,
}

/// What must have been seen for a rule to be trusted in a context.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Care {
    /// Each fact, and the absence of each, in some object.
    EachFact,
    /// That, and all the choices in one object.
    Combination,
}

/// The first few values of each pattern.
#[derive(Default)]
pub struct SeenValues(HashMap<SitePattern, FewValues>);

#[derive(Default)]
struct FewValues {
    first: Vec<Value>,
    has_more: bool,
}

impl SeenValues {
    pub fn add(&mut self, object: &ObjectPaths) {
        if self.0.len() > MAX_PATTERNS {
            self.0.clear();
        }
        for (site, pattern) in object.sites.iter().zip(&object.patterns) {
            if let Some(value) = own_value(site) {
                self.add_value(*pattern, value);
            }
        }
        for (pattern, value) in labels_and_annotations(object) {
            self.add_value(pattern, value.clone());
        }
    }

    fn add_value(&mut self, pattern: SitePattern, value: Value) {
        let seen = self.0.entry(pattern).or_default();
        if !seen.has_more && !seen.first.contains(&value) {
            let is_long = value
                .as_str()
                .is_some_and(|text| text.len() > MAX_VALUE_BYTES);
            seen.has_more = is_long || seen.first.len() == FEW_VALUES;
            seen.first.extend((!seen.has_more).then_some(value));
        }
    }

    fn fact(&self, pattern: SitePattern, value: Option<Value>, is_switch: bool) -> Fact {
        let few = self
            .0
            .get(&pattern)
            .filter(|seen| !seen.has_more)
            .map(|seen| seen.first.len());
        let value = value.filter(|value| few.is_some() || is_switch || is_zero(value));
        let fact = if is_switch || few > Some(1) {
            Fact::Choice
        } else {
            Fact::Other
        };
        fact(digest((pattern, value)))
    }

    pub fn of(&self, pattern: SitePattern) -> Vec<Value> {
        let seen = self.0.get(&pattern);
        seen.map(|seen| seen.first.clone()).unwrap_or_default()
    }

    /// The facts of an object, by the list item that they are in. The others are under the empty
    /// path.
    pub fn facts_by_item<'o>(&self, object: &'o ObjectPaths) -> BTreeMap<&'o [Step], Vec<Fact>> {
        let mut facts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (site, pattern) in object.sites.iter().zip(&object.patterns) {
            let fact = self.fact(*pattern, own_value(site), site.is_switch());
            let item = site
                .path
                .iter()
                .rposition(Step::is_item)
                .map_or(0, |last| last + 1);
            facts.entry(&site.path[..item]).or_default().push(fact);
        }
        for (pattern, value) in labels_and_annotations(object) {
            facts
                .entry(&[])
                .or_default()
                .push(self.fact(pattern, Some(value.clone()), false));
        }
        facts
    }
}

/// Most of them are no sites, since they stand for themselves.
fn labels_and_annotations<'o>(
    object: &'o ObjectPaths,
) -> impl Iterator<Item = (SitePattern, &'o Value)> {
    ["labels", "annotations"].into_iter().flat_map(move |map| {
        let entries = object.content["metadata"][map]
            .as_object()
            .into_iter()
            .flatten();
        entries.map(move |(key, value)| {
            let pattern = Pattern::of(&["metadata", map, key].map(Step::field), object.target);
            ((pattern, SiteKind::Scalar), value)
        })
    })
}

/// That of a scalar, or the keys of an item.
fn own_value(site: &Site) -> Option<Value> {
    match (site.kind, site.path.last()) {
        (SiteKind::Scalar, _) => Some(site.value.clone()),
        (_, Some(Step::Key(keys))) => Some(Value::from(keys.as_str())),
        _ => None,
    }
}

/// A site that feeds nothing is taken to do so while no flag or enum has a new value, and no new
/// old
/// path has an owner.
pub fn context_without_sources(object: &ObjectPaths) -> Context {
    let sites = object.sites.iter().zip(&object.patterns);
    let switches = sites.filter(|(site, _)| site.is_switch());
    let owned = object
        .needed
        .iter()
        .map(|path| digest(Pattern::of(path, object.old)));
    let facts = switches
        .map(|(site, pattern)| digest((pattern, site.value)))
        .chain(owned);
    Context {
        facts: facts.map(Fact::Other).collect(),
        care: Care::EachFact,
    }
}

/// A switch that swaps two of the `moved` sites shows that only while they differ, and only
/// for those that have an owner.
pub fn context_of_steering(
    object: &ObjectPaths,
    sources: &Sources,
    switch: usize,
    moved: &[usize],
) -> Context {
    let look = |index: &usize| {
        let has_owner = !sources[index].is_empty();
        (
            (object.patterns[*index], has_owner),
            object.sites[*index].value,
        )
    };
    let moved = Vec::from_iter(moved.iter().take(MAX_STEERED).map(look));
    let mut facts = BTreeSet::from([digest(look(&switch))]);
    for (index, (pattern, value)) in moved.iter().enumerate() {
        let others = moved[..index].iter().filter(|(_, other)| other != value);
        facts.extend(others.map(|(other, _)| digest((pattern, other))));
    }
    Context {
        facts: facts.into_iter().map(Fact::Other).collect(),
        care: Care::EachFact,
    }
}

/// The contexts in which a probe has borne out the rules of each pattern.
#[derive(Default)]
pub struct Confirmations {
    by_pattern: HashMap<SitePattern, Confirmed>,
    size: usize,
}

struct Confirmed {
    seen: BTreeSet<Fact>,
    combinations: BTreeSet<u64>,
    in_all: BTreeSet<Fact>,
}

impl Confirmations {
    pub fn covers(&self, pattern: SitePattern, context: &Context) -> bool {
        self.by_pattern.get(&pattern).is_some_and(|confirmed| {
            context.facts.is_subset(&confirmed.seen)
                && confirmed.in_all.is_subset(&context.facts)
                && (context.care == Care::EachFact
                    || confirmed
                        .combinations
                        .contains(&combination(&context.facts)))
        })
    }

    pub fn add(&mut self, pattern: SitePattern, Context { facts, .. }: Context) {
        if self.size > MAX_CONFIRMED_FACTS {
            *self = Self::default();
        }
        let confirmed = self.by_pattern.entry(pattern).or_insert_with(|| Confirmed {
            seen: BTreeSet::new(),
            combinations: BTreeSet::new(),
            in_all: facts.clone(),
        });
        let before = confirmed.seen.len();
        confirmed.in_all.retain(|fact| facts.contains(fact));
        self.size += usize::from(confirmed.combinations.insert(combination(&facts)));
        confirmed.seen.extend(facts);
        self.size += confirmed.seen.len() - before;
    }
}

fn combination(facts: &BTreeSet<Fact>) -> u64 {
    let choices = facts.iter().filter(|fact| matches!(fact, Fact::Choice(_)));
    digest(Vec::from_iter(choices))
}
