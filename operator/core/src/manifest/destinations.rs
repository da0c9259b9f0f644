//! Where a webhook copies the values of each old path to, as live objects show it.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{FieldSet, Path, Schema, Step, is_zero, owned_path};
use serde_json::Value;

use super::leaves::{leaves, path_with};

/// The values of one pattern, by their list indexes.
pub(super) type Instances<'v> = BTreeMap<Vec<Step>, &'v Value>;

/// What one or more objects show of each old pattern.
#[derive(Clone, Debug, Default)]
pub struct Destinations(BTreeMap<Path, Copies>);

#[derive(Clone, Debug, Default)]
pub(super) struct Copies {
    /// The new patterns that may be its copy. With none, its values are reshaped or dropped, or go
    /// where another field says.
    pub candidates: BTreeSet<Path>,
    /// A zero is the same in any unit.
    has_nonzero: bool,
    /// A webhook can split a text at any other.
    separators: BTreeSet<char>,
}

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
        let copies = |(pattern, values): (&Path, &Instances)| {
            let holders = Vec::from_iter(after.keys().filter(|other| holds(other, values)));
            let is_new = |other: &&Path| before.get(*other) != after.get(*other);
            let arrivals = holders.iter().copied().filter(is_new);
            let is_rival =
                |(other, equal): &(&Path, &Instances)| *equal == values && !holds(other, equal);
            let may_be_chance =
                |other: &&Path| values.values().all(|it| is_common(it, schema.at(other)));
            let candidates = if holders.contains(&pattern) {
                [pattern.clone()].into()
            } else if before.iter().filter(is_rival).count() > arrivals.clone().count() {
                // Not all of these equal values are copied, and nothing shows which.
                BTreeSet::new()
            } else if arrivals.clone().any(|other| is_owned(&other)) {
                arrivals.filter(is_owned).cloned().collect()
            } else {
                arrivals
                    .filter(|other| !may_be_chance(other))
                    .cloned()
                    .collect()
            };
            let copies = Copies {
                candidates,
                has_nonzero: values.values().any(|value| !is_zero(value)),
                separators: values
                    .values()
                    .flat_map(|value| separators(value))
                    .collect(),
            };
            (pattern.clone(), copies)
        };
        Self(before.iter().map(copies).collect())
    }

    /// Keeps only the candidates that both bear out.
    pub fn add(&mut self, other: Self) {
        for (pattern, found) in other.0 {
            let known = self.0.entry(pattern).or_insert_with(|| found.clone());
            *known = known.and(&found);
        }
    }

    /// For an old view that is only a guess: a value that is not found then shows nothing.
    pub(super) fn without_gaps(mut self) -> Self {
        self.0.retain(|_, copies| !copies.candidates.is_empty());
        self
    }

    pub(super) fn of_pattern(&self, pattern: &Path) -> impl Iterator<Item = &Path> {
        self.0
            .get(pattern)
            .into_iter()
            .flat_map(|it| &it.candidates)
    }

    /// A key of a map that no object has goes where all the other keys go.
    pub(super) fn get(&self, pattern: &Path, old_schema: &Schema) -> Option<Copies> {
        if let Some(copies) = self.0.get(pattern) {
            return Some(copies.clone());
        }
        let key = (0..pattern.len()).rfind(|end| old_schema.at(&pattern[..*end]).is_map())?;
        let is_sibling = |(other, _): &(&Path, &Copies)| {
            other.len() == pattern.len()
                && (0..other.len()).all(|at| at == key || other[at] == pattern[at])
        };
        let with_own_key = |(other, copies): (&Path, &Copies)| {
            let candidates = copies.candidates.iter().filter_map(|candidate| {
                let at = candidate.iter().rposition(|step| *step == other[key])?;
                let mut own = candidate.clone();
                own[at] = pattern[key].clone();
                Some(own)
            });
            Copies {
                candidates: candidates.collect(),
                ..copies.clone()
            }
        };
        let siblings = self.0.iter().filter(is_sibling).map(with_own_key);
        siblings.reduce(|first, second| first.and(&second))
    }
}

impl Copies {
    pub fn and(&self, other: &Self) -> Self {
        Self {
            candidates: &self.candidates & &other.candidates,
            has_nonzero: self.has_nonzero || other.has_nonzero,
            separators: &self.separators | &other.separators,
        }
    }

    /// Whether the values that were seen to be copied vouch for this one.
    pub fn covers(&self, value: &Value) -> bool {
        (self.has_nonzero || is_zero(value) || value.is_boolean())
            && separators(value).all(|each| self.separators.contains(&each))
    }
}

fn separators(value: &Value) -> impl Iterator<Item = char> {
    let text = value.as_str().unwrap_or_default();
    text.chars()
        .filter(|c| !c.is_alphanumeric() && !"-_".contains(*c))
}

/// A default, or a value that the webhook invents, can equal such a one by chance.
fn is_common(value: &Value, schema: &Schema) -> bool {
    schema.is_switch(value) || value.to_string().trim_matches('"').len() < 2
}
