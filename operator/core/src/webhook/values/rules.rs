//! Where the values of each old path arrive, learned once for a kind and checked on every object.

use std::{cell::RefCell, collections::BTreeSet, num::NonZeroUsize};

use lru::LruCache;
use restow_fields::{Leaf, Pattern, digest, is_zero};

use super::Arrivals;

const MAX_PATHS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_RULES_A_PATH: usize = 4;
const MAX_DESTINATIONS: usize = 32;

/// For one old version and one new one.
pub struct ValueRules(RefCell<LruCache<u64, Vec<ValueRule>>>);

/// A path has several if a sibling decides where its value goes.
#[derive(Debug, PartialEq)]
enum ValueRule {
    /// Every path that held the value. Some may have done so by chance, so all of them must, until
    /// an object tells them apart.
    ArrivesAt(BTreeSet<Pattern>),
    /// The value is the old schema's default. It is not stored, and no other comes back for it.
    DefaultGoes,
}

/// What the rules make of an object's moved values. The rest have arrived.
#[derive(Default)]
pub(super) struct Followed<'l> {
    pub missing: Vec<&'l Leaf>,
    pub dropped_defaults: Vec<&'l Leaf>,
}

impl Default for ValueRules {
    fn default() -> Self {
        Self(RefCell::new(LruCache::new(MAX_PATHS)))
    }
}

/// Webhooks treat each flag value and enum member in a way of its own, and leave zero values out.
fn rule_key(leaf: &Leaf) -> u64 {
    let is_special = leaf.is_switch || leaf.is_default || is_zero(&leaf.value);
    digest((leaf.pattern, is_special.then_some(&leaf.value)))
}

impl ValueRules {
    /// No arrival vouches for two old values: one of them could be dropped, and equal by chance.
    pub(super) fn follow<'l>(&self, moved: &'l [Leaf], arrivals: &Arrivals) -> Followed<'l> {
        let mut all_rules = self.0.borrow_mut();
        let mut followed = Followed::default();
        let mut options = Vec::new();
        for leaf in moved {
            let rules = all_rules
                .get(&rule_key(leaf))
                .map_or(&[][..], Vec::as_slice);
            let places = rules.iter().filter_map(|rule| rule.places(leaf, arrivals));
            let may_go = !leaf.is_replaced && rules.contains(&ValueRule::DefaultGoes);
            options.push((leaf, Vec::from_iter(places.flatten()), may_go));
        }
        // Values with the least choice pick first, and those that may go pick last.
        options.sort_by_key(|(leaf, places, _)| (leaf.is_default, places.len()));
        let mut taken = BTreeSet::new();
        for (leaf, places, may_go) in options {
            if places.into_iter().any(|place| taken.insert(place)) {
                continue;
            }
            if may_go {
                followed.dropped_defaults.push(leaf);
            } else {
                followed.missing.push(leaf);
            }
        }
        followed
    }

    pub(super) fn learn_that_default_goes(&self, leaf: &Leaf) {
        let mut all_rules = self.0.borrow_mut();
        add(
            all_rules.get_or_insert_mut(rule_key(leaf), Vec::new),
            ValueRule::DefaultGoes,
        );
    }

    /// From a value that has proved to be kept.
    pub(super) fn learn(&self, leaf: &Leaf, arrivals: &Arrivals) {
        let holders = arrivals
            .beside(leaf)
            .filter(|(_, arrival)| arrival.holds(&leaf.value));
        let found = BTreeSet::from_iter(holders.map(|(_, arrival)| arrival.pattern));
        let mut all_rules = self.0.borrow_mut();
        let rules = all_rules.get_or_insert_mut(rule_key(leaf), Vec::new);

        for rule in rules.iter_mut() {
            if let ValueRule::ArrivesAt(known) = rule
                && !known.is_disjoint(&found)
            {
                known.retain(|pattern| found.contains(pattern));
                return;
            }
        }
        if (1..=MAX_DESTINATIONS).contains(&found.len()) {
            add(rules, ValueRule::ArrivesAt(found));
        }
    }
}

fn add(rules: &mut Vec<ValueRule>, rule: ValueRule) {
    if !rules.contains(&rule) {
        rules.insert(0, rule);
        rules.truncate(MAX_RULES_A_PATH);
    }
}

impl ValueRule {
    /// The arrivals that hold the value, if the object bears the rule out.
    fn places(&self, leaf: &Leaf, arrivals: &Arrivals) -> Option<Vec<usize>> {
        let Self::ArrivesAt(patterns) = self else {
            return None;
        };
        let place = |pattern: &Pattern| {
            let is_there = |(_, arrival): &(_, &Leaf)| {
                arrival.pattern == *pattern && arrival.holds(&leaf.value)
            };
            Some(arrivals.beside(leaf).find(is_there)?.0)
        };
        patterns.iter().map(place).collect()
    }
}
