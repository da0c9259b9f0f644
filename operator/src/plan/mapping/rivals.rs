//! Sites whose sources could be mistaken for one another.
//!
//! A value that is equal in both views shows where it comes from, unless another manager owns an
//! equal one: its *rival*. Some other field may have made the webhook swap the two.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    ObjectPaths, Placement, Sources,
    contexts::Care,
    paths::{Owners, is_variable},
};
use crate::fields::{Path, Pattern, Site, SiteKind, Step, digest};

/// A group of values that look the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lookalikes<'o> {
    among: Among<'o>,
    /// The digest of the value, or only of its type where the old version shows no copy of it.
    look: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Among<'o> {
    /// The fields of this parent.
    Siblings(&'o [Step]),
    /// All that the webhook moves within spec, or within status.
    Moved(&'o Step),
}

/// A value in such a group. The items of one list have one pattern, and are told apart by key.
type Member = (Pattern, Owners);

/// Each with the care that its rule needs. `sources` are the owned ones of the `placements`.
pub fn sites_with_rivals(
    object: &ObjectPaths,
    placements: &BTreeMap<usize, Placement>,
    sources: &Sources,
) -> BTreeMap<usize, Care> {
    let holds_value = |(index, placement): &(&usize, &Placement)| {
        matches!(
            object.sites[**index].kind,
            SiteKind::Scalar | SiteKind::Bare
        ) && !placement.sources.is_empty()
    };
    let placed = Vec::from_iter(placements.iter().filter(holds_value));
    let member = |index: &usize| (object.patterns[*index].0, object.owners_of(&sources[index]));

    let mut groups: BTreeMap<Lookalikes, BTreeSet<Member>> = BTreeMap::new();
    let mut feeders: BTreeMap<&Path, BTreeSet<Pattern>> = BTreeMap::new();
    for (index, placement) in &placed {
        for group in groups_of(object, &object.sites[**index], placement) {
            groups.entry(group).or_default().insert(member(index));
        }
        for source in sources[index]
            .iter()
            .filter(|_| placement.variation.is_some())
        {
            feeders
                .entry(source)
                .or_default()
                .insert(object.patterns[**index].0);
        }
    }
    // An old value that seems to have no place may be the one that a moved site holds.
    let unplaced = object.unplaced(sources);
    for path in &unplaced {
        if let Some(value) = object.old_value(path) {
            let group = Lookalikes {
                among: Among::Moved(&path[0]),
                look: digest(value),
            };
            let member = (Pattern::of(path, object.old), object.owners_of([path]));
            groups.entry(group).or_default().insert(member);
        }
    }

    let care = |(index, placement): (&usize, &Placement)| {
        let (pattern, owners) = member(index);
        let is_rival = |other: &Member| other.0 != pattern && other.1 != owners;
        let own_groups = groups_of(object, &object.sites[*index], placement);
        let with_rivals = own_groups.filter(|group| groups[group].iter().any(is_rival));
        let for_rivals = with_rivals.map(|group| match group.among {
            Among::Siblings(_) => Care::EachFact,
            Among::Moved(_) => Care::Combination,
        });
        // What is merged or split in one object need not be so in the next.
        let is_merged = |source: &Path| object.owners_of([source]) != owners;
        let is_split = |source: &Path| {
            !object.is_atomic(source) && feeders.get(source).is_some_and(|all| all.len() > 1)
        };
        let is_shared = sources[index]
            .iter()
            .any(|source| is_merged(source) || is_split(source));
        Some((
            *index,
            for_rivals
                .chain(is_shared.then_some(Care::Combination))
                .max()?,
        ))
    };
    placed.into_iter().filter_map(care).collect()
}

fn groups_of<'o>(
    object: &ObjectPaths,
    site: &'o Site,
    placement: &Placement,
) -> impl Iterator<Item = Lookalikes<'o>> + use<'o> {
    let is_copy = |source: &Path| object.is_copy(site, source);
    let look = if site.kind == SiteKind::Bare || placement.sources.iter().any(is_copy) {
        digest(site.value)
    } else {
        digest(std::mem::discriminant::<Value>(site.value))
    };
    let unit = site.unit();
    let siblings =
        (!is_variable(object.target, unit)).then(|| Among::Siblings(&unit[..unit.len() - 1]));
    let moved = placement.has_moved(site).then(|| Among::Moved(&unit[0]));
    siblings
        .into_iter()
        .chain(moved)
        .map(move |among| Lookalikes { among, look })
}
