//! What a sweep knows about the entries of one old version, and what one object adds to that.

use std::collections::{BTreeSet, HashSet};

use super::{
    ObjectPaths,
    contexts::{Confirmations, MAX_CONFIRMED_FACTS, SeenValues, SettledObjects, context_of},
    paths::SitePattern,
    rules::{PathRule, PathRules},
};

#[derive(Default)]
pub(super) struct Knowledge {
    pub rules: PathRules,
    pub dropped: DroppedPaths,
    pub confirmations: Confirmations,
    /// The facts under which a probe has shown a flag or enum to steer no more than its rule says.
    pub steering: HashSet<u64>,
    pub settled: SettledObjects,
    pub values: SeenValues,
}

/// What one object teaches. It is shared once it is clear that the answers were about that object.
#[derive(Default)]
pub(super) struct Lessons {
    pub rules: Vec<(SitePattern, PathRule)>,
    pub dropped: Vec<u64>,
    /// Their sites were probed, and feed nothing.
    pub without_sources: BTreeSet<SitePattern>,
    pub steering: Vec<u64>,
}

impl Lessons {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
            && self.dropped.is_empty()
            && self.without_sources.is_empty()
            && self.steering.is_empty()
    }
}

impl Knowledge {
    pub fn add_certain(&mut self, lessons: &Lessons) {
        for (pattern, rule) in lessons.rules.iter().filter(|(_, rule)| rule.is_certain()) {
            self.rules.add(*pattern, rule.clone());
        }
    }

    pub fn add(&mut self, object: &ObjectPaths, lessons: Lessons) {
        for (pattern, rule) in lessons.rules {
            self.rules.add(pattern, rule);
        }
        self.dropped.add(lessons.dropped);
        if self.steering.len() > MAX_CONFIRMED_FACTS {
            self.steering.clear();
        }
        self.steering.extend(lessons.steering);
        let context = context_of(object);
        for pattern in lessons.without_sources {
            self.confirmations.add(pattern, &context);
        }
    }
}

const MAX_DROPPED: usize = 16_384;

/// The old paths for which a whole search has found no place.
#[derive(Default)]
pub struct DroppedPaths(pub HashSet<u64>);

impl DroppedPaths {
    pub fn add(&mut self, keys: Vec<u64>) {
        if self.0.len() > MAX_DROPPED {
            self.0.clear();
        }
        self.0.extend(keys);
    }
}
