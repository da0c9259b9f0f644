//! Sites whose sources could be mistaken for one another.
//!
//! A value that is equal in both views shows where it comes from, unless an equal one has other
//! owners or none: its *rival*. Some other field may have made the webhook swap the two.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{Path, Pattern, Site, SiteKind, Step, digest};
use serde_json::Value;

use super::{ObjectPaths, Placement, Sources, paths::Owners};

/// The values in spec, or in status, that look the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lookalikes<'o> {
    section: &'o Step,
    /// The digest of the value, or only of its type where the old version shows no copy of it.
    look: u64,
}

/// A value in such a group. The items of one list have one pattern, and are told apart by key.
type Member = (Pattern, Owners);

/// Each with whether it needs a probe. In a group of rivals, those of the first owners need none:
/// once the others are confirmed, nothing is left to swap them with. `sources` are the owned ones
/// of the `placements`.
pub fn sites_with_rivals(
    object: &ObjectPaths,
    placements: &BTreeMap<usize, Placement>,
    sources: &Sources,
) -> BTreeMap<usize, bool> {
    let holds_value = |(index, _): &(&usize, &Placement)| {
        matches!(
            object.sites[**index].kind,
            SiteKind::Scalar | SiteKind::Bare
        )
    };
    let placed = Vec::from_iter(placements.iter().filter(holds_value));
    let member = |index: &usize| (object.patterns[*index].0, object.owners_of(&sources[index]));

    let mut groups: BTreeMap<Lookalikes, BTreeSet<Member>> = BTreeMap::new();
    let mut feeders: BTreeMap<&Path, BTreeSet<Pattern>> = BTreeMap::new();
    for (index, placement) in &placed {
        let group = group_of(object, &object.sites[**index], placement);
        groups.entry(group).or_default().insert(member(index));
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
    // An old value that seems to have no place may be the one that a site holds.
    let unplaced = object.unplaced(sources);
    for path in &unplaced {
        if let Some(value) = object.old_value(path) {
            let group = Lookalikes {
                section: &path[0],
                look: digest(value),
            };
            // It has no site that could be probed, so it counts as the first.
            let member = (Pattern::of(path, object.old), Owners::new());
            groups.entry(group).or_default().insert(member);
        }
    }

    let doubt = |(index, placement): (&usize, &Placement)| {
        let (pattern, owners) = member(index);
        let lookalikes = &groups[&group_of(object, &object.sites[*index], placement)];
        let rivals = lookalikes.iter();
        let rivals = rivals.filter(|other| other.0 != pattern && other.1 != owners);
        // What is merged or split in one object need not be so in the next.
        let is_merged = |source: &Path| object.owners_of([source]) != owners;
        let is_split = |source: &Path| {
            !object.is_atomic(source) && feeders.get(source).is_some_and(|all| all.len() > 1)
        };
        let mut own = sources[index].iter();
        if own.any(|source| is_merged(source) || is_split(source)) {
            return Some((*index, true));
        }
        let first = rivals.map(|other| &other.1).min()?;
        Some((*index, *first < owners))
    };
    placed.into_iter().filter_map(doubt).collect()
}

fn group_of<'o>(object: &ObjectPaths, site: &'o Site, placement: &Placement) -> Lookalikes<'o> {
    let is_copy = |source: &Path| object.is_copy(site, source);
    let is_reshaped = site.kind != SiteKind::Bare
        && !placement.sources.is_empty()
        && !placement.sources.iter().any(is_copy);
    Lookalikes {
        section: &site.path[0],
        look: match is_reshaped {
            true => digest(std::mem::discriminant::<Value>(site.value)),
            false => digest(site.value),
        },
    }
}
