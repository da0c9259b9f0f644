//! What a sweep remembers of the objects that it has probed, besides the rules.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    num::NonZeroUsize,
};

use lru::LruCache;
use restow_fields::{Pattern, SiteKind, digest};
use serde_json::Value;

use super::{ObjectPaths, Sources, paths::SitePattern};

const FEW_VALUES: usize = 6;
const MAX_VALUE_BYTES: usize = 128;
const MAX_PATTERNS: usize = 4096;
pub const MAX_CONFIRMED_FACTS: usize = 200_000;
const MAX_RETRIED_OBJECTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// The first few values of each pattern. A probe borrows them where it cannot make one up.
#[derive(Default)]
pub struct SeenValues(HashMap<SitePattern, Vec<Value>>);

impl SeenValues {
    pub fn add(&mut self, object: &ObjectPaths) {
        if self.0.len() > MAX_PATTERNS {
            self.0.clear();
        }
        let sites = object.sites.iter().zip(&object.patterns);
        for (site, pattern) in sites.filter(|(site, _)| site.kind == SiteKind::Scalar) {
            let seen = self.0.entry(*pattern).or_default();
            let is_long = site.value.as_str().map(str::len) > Some(MAX_VALUE_BYTES);
            if seen.len() < FEW_VALUES && !is_long && !seen.contains(site.value) {
                seen.push(site.value.clone());
            }
        }
    }

    pub fn of(&self, pattern: SitePattern) -> Vec<Value> {
        self.0.get(&pattern).cloned().unwrap_or_default()
    }
}

/// The digests of an object's flags and enums, and of the old paths that have an owner. A site that
/// feeds nothing is taken to do so while none of these is new.
pub type Context = BTreeSet<u64>;

pub fn context_of(object: &ObjectPaths) -> Context {
    let sites = object.sites.iter().zip(&object.patterns);
    let switches = sites.filter(|(site, _)| site.is_switch());
    let owned = object
        .needed
        .iter()
        .map(|path| digest(Pattern::of(path, object.old)));
    switches
        .map(|(site, pattern)| digest((pattern, site.value)))
        .chain(owned)
        .collect()
}

/// What a flip of `switch` can show in this object: each pair of the `moved` values beside it that
/// differ, since a swap of equal ones changes nothing.
pub fn context_of_steering(
    object: &ObjectPaths,
    sources: &Sources,
    switch: usize,
    moved: &[usize],
) -> Context {
    let place = |index: usize| (object.patterns[index], sources[&index].is_empty());
    let mut values = BTreeMap::<_, BTreeSet<u64>>::new();
    for &index in moved {
        let of_place = values.entry(place(index)).or_default();
        of_place.insert(digest(object.sites[index].value));
    }
    let flip = digest((place(switch), object.sites[switch].value));
    let pairs = values.iter().flat_map(|(one, its)| {
        let others = values
            .range(one..)
            .filter(move |(_, theirs)| its.len() > 1 || its != *theirs);
        others.map(move |(other, _)| digest((flip, one, other)))
    });
    pairs.chain([flip]).collect()
}

/// The contexts in which a probe has shown that the sites of a pattern feed nothing.
#[derive(Default)]
pub struct Confirmations {
    by_pattern: HashMap<SitePattern, Confirmed>,
    size: usize,
}

struct Confirmed {
    in_any: Context,
    in_all: Context,
}

impl Confirmations {
    /// Whether each fact, and the absence of each, has been seen in some object.
    pub fn covers(&self, pattern: SitePattern, context: &Context) -> bool {
        self.by_pattern.get(&pattern).is_some_and(|confirmed| {
            context.is_subset(&confirmed.in_any) && confirmed.in_all.is_subset(context)
        })
    }

    pub fn add(&mut self, pattern: SitePattern, context: &Context) {
        if self.size > MAX_CONFIRMED_FACTS {
            *self = Self::default();
        }
        let confirmed = self.by_pattern.entry(pattern).or_insert_with(|| Confirmed {
            in_any: Context::new(),
            in_all: context.clone(),
        });
        let before = confirmed.in_any.len();
        confirmed.in_all.retain(|fact| context.contains(fact));
        confirmed.in_any.extend(context);
        self.size += confirmed.in_any.len() - before;
    }
}

/// The objects whose doubts a probe has just settled. One whose status is written all the time then
/// needs only a quick retry.
pub struct SettledObjects(pub LruCache<u64, ()>);

impl Default for SettledObjects {
    fn default() -> Self {
        Self(LruCache::new(MAX_RETRIED_OBJECTS))
    }
}
