//! Where a webhook copies the values of each old path to, as live objects show it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::leaves::{leaves, path_with};
use crate::fields::{FieldSet, Path, Schema, Step, owned_path};

/// The values of one pattern, by their list indexes.
pub(super) type Instances<'v> = BTreeMap<Vec<Step>, &'v Value>;

/// From an old pattern to the new ones that may be its copy. With none, its values are reshaped or
/// dropped, or go where another field says.
#[derive(Debug, Default)]
pub struct Destinations(pub(super) BTreeMap<Path, BTreeSet<Path>>);

pub(super) fn by_pattern(object: &Value) -> BTreeMap<Path, Instances<'_>> {
    let mut all = BTreeMap::<_, Instances>::new();
    for leaf in leaves(object) {
        let instances = all.entry(leaf.pattern()).or_default();
        instances.insert(leaf.indexes(), leaf.value);
    }
    all
}

impl Destinations {
    /// From one object, as it reads through both versions. `owned` are the paths of `new` that the
    /// clients in question own, which tells equal values apart.
    pub fn of(old: &Value, new: &Value, schema: &Schema, owned: &FieldSet) -> Self {
        let (before, after) = (by_pattern(old), by_pattern(new));
        let holds = |pattern: &Path, wanted: &Instances| {
            let held = after.get(pattern);
            held.is_some_and(|held| wanted.iter().all(|(at, value)| held.get(at) == Some(value)))
        };
        let is_owned = |pattern: &&Path| {
            let mut instances = after[*pattern].keys();
            instances.any(|at| owned.contains(&owned_path(new, schema, &path_with(pattern, at))))
        };
        let destinations = |(pattern, values): (&Path, &Instances)| {
            let holders = Vec::from_iter(after.keys().filter(|other| holds(other, values)));
            let is_new = |other: &&Path| before.get(*other) != after.get(*other);
            let arrivals = holders.iter().copied().filter(is_new);
            let rivals = before
                .iter()
                .filter(|(other, equal)| *equal == values && !holds(other, equal));
            let found = if holders.contains(&pattern) {
                [pattern.clone()].into()
            } else if rivals.count() > arrivals.clone().count() {
                // Not all of these equal values are copied, and nothing shows which.
                BTreeSet::new()
            } else if arrivals.clone().any(|other| is_owned(&other)) {
                arrivals.filter(is_owned).cloned().collect()
            } else {
                let may_be_chance = |other: &&Path| {
                    let is_common = |value: &&Value| is_common(value, schema.at(other));
                    values.values().all(is_common)
                };
                arrivals
                    .filter(|other| !may_be_chance(other))
                    .cloned()
                    .collect()
            };
            (pattern.clone(), found)
        };
        Self(before.iter().map(destinations).collect())
    }

    /// Keeps only what both bear out.
    pub fn add(&mut self, other: Self) {
        for (pattern, found) in other.0 {
            let known = self.0.entry(pattern).or_insert_with(|| found.clone());
            known.retain(|destination| found.contains(destination));
        }
    }
}

/// A default, or a value that the webhook invents, can equal such a one by chance.
fn is_common(value: &Value, schema: &Schema) -> bool {
    schema.is_switch(value) || value.to_string().trim_matches('"').len() < 2
}
