//! Confirms by probe the rules that an object's two views cannot vouch for.
//!
//! A webhook can branch on anything in an object, so each object in which it could swap owners
//! gets probes of its own.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use restow_fields::{SiteKind, digest};

use super::{
    Answer, MappingError, Placement, Probe, Sources,
    contexts::{Context, context_of, context_of_steering},
    mapper::Mapper,
    paths::{Owners, SitePattern, innermost_item},
    prober::Changes,
    rivals::sites_with_rivals,
};
use crate::model::Endpoint;

/// The sites that one probe confirms. A switch could hide its effect if it were changed together
/// with the values that it steers, which are moved ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    endpoint: Endpoint,
    owners: Owners,
    has_moved: bool,
    moved_enum: Option<SitePattern>,
}

impl<E: From<MappingError>, A: AsyncFn(Probe) -> Result<Answer, E>> Mapper<'_, A> {
    /// Gives whether any site had to be asked about on its own.
    pub(super) async fn probe_doubts(&mut self) -> Result<bool, E> {
        if !self.newly_without_sources().is_empty() && self.take_turn().await {
            self.place_all().await?;
        }
        let (object, (sources, _)) = (self.object, self.sources());
        let without_sources = self.newly_without_sources();
        let rivals = sites_with_rivals(object, &self.placements, &sources);
        let needing_probes = rivals.iter().filter(|(_, needs_probe)| **needs_probe);
        let mut doubts = BTreeSet::from_iter(needing_probes.map(|(index, _)| *index));
        let steering = self.steering_switches(&sources);
        doubts.extend(steering.keys());
        let revision = self.revision_of(&doubts);
        if self.knowledge.borrow().settled.0.contains(&revision) {
            doubts.clear();
        }
        doubts.extend(&without_sources);
        doubts.retain(|index| !self.was_asked(*index));
        // Where a rule did not fit, its rivals' rules may not either.
        if rivals.keys().any(|index| self.was_asked(*index)) {
            doubts.extend(rivals.keys().filter(|index| !self.was_asked(**index)));
        }

        let (groups, mut alone) = self.group(&doubts, &sources);
        for changes in groups {
            if !self.conflicts_as_expected(&changes).await? {
                // The other half of a swap is in another group.
                alone = doubts.iter().chain(rivals.keys()).copied().collect();
                break;
            }
        }
        for index in &alone {
            if !self.was_asked(*index) {
                self.ask(*index).await?;
            }
        }
        if alone.is_empty() && !doubts.is_empty() {
            self.knowledge.borrow_mut().settled.0.put(revision, ());
            self.lessons
                .steering
                .extend(steering.into_values().flatten());
        }
        let confirmed = without_sources.iter().map(|index| object.patterns[*index]);
        self.lessons.without_sources.extend(confirmed);
        Ok(!alone.is_empty())
    }

    /// The changes for each probe, and the sites that no single change confirms.
    fn group(
        &self,
        doubts: &BTreeSet<usize>,
        sources: &Sources,
    ) -> (Vec<Changes>, BTreeSet<usize>) {
        let object = self.object;
        let (mut groups, mut alone) = (BTreeMap::<Group, Changes>::new(), BTreeSet::new());
        for &index in doubts {
            let site = &object.sites[index];
            let variation = self.placements[&index].variation;
            let Some(changed) = variation.and_then(|it| it.apply(site.value, site.schema)) else {
                alone.insert(index);
                continue;
            };
            let key = Group {
                endpoint: object.endpoint_for(site),
                owners: object.owners_of(&sources[&index]),
                has_moved: self.has_moved(index),
                moved_enum: (self.has_moved(index) && !site.schema.choices.is_empty())
                    .then_some(object.patterns[index]),
            };
            groups.entry(key).or_default().push((index, changed));
        }
        (groups.into_values().collect(), alone)
    }

    /// It stays the same while only other values in the object's status change.
    fn revision_of(&self, doubts: &BTreeSet<usize>) -> u64 {
        let metadata = &self.object.content["metadata"];
        let site = |index: &usize| {
            let site = &self.object.sites[*index];
            (&site.path, site.value, &self.placements[index].sources)
        };
        digest((
            ["uid", "generation", "labels", "annotations"].map(|key| &metadata[key]),
            Vec::from_iter(doubts.iter().map(site)),
        ))
    }

    /// The sites that a rule gives no source, in a context where no probe has borne that out.
    fn newly_without_sources(&self) -> BTreeSet<usize> {
        let object = self.object;
        let context = LazyCell::new(|| context_of(object));
        let confirmations = &self.knowledge.borrow().confirmations;
        let is_open = |(index, placement): &(&usize, &Placement)| {
            placement.sources.is_empty()
                && placement.variation.is_some()
                && !confirmations.covers(object.patterns[**index], &context)
        };
        let open = self.placements.iter().filter(is_open);
        open.map(|(index, _)| *index).collect()
    }

    async fn conflicts_as_expected(&mut self, changes: &Changes) -> Result<bool, E> {
        let sources = changes
            .iter()
            .flat_map(|(index, _)| &self.placements[index].sources);
        let owned = sources.filter(|path| self.object.owned.contains(path));
        let expected = BTreeSet::from_iter(owned.cloned());
        Ok(self.prober.apply(changes).await? == Some(expected))
    }

    fn has_moved(&self, index: usize) -> bool {
        self.placements[&index].has_moved(&self.object.sites[index])
    }

    /// The flags and enums beside which the webhook moves values of other managers, each with the
    /// facts that no probe has borne out yet.
    fn steering_switches(&self, sources: &Sources) -> BTreeMap<usize, Context> {
        let (object, sites) = (self.object, &self.object.sites);
        let scalars = || {
            sources
                .keys()
                .copied()
                .filter(|index| sites[*index].kind == SiteKind::Scalar)
        };
        // Where the old version is unserved, a moved value that has no owner shows no source.
        let may_have_moved = |index: &usize| self.has_moved(*index) || !self.has_sources(*index);
        let moved = Vec::from_iter(scalars().filter(may_have_moved));
        let mut found = BTreeMap::new();
        for index in scalars().filter(|index| sites[*index].is_switch()) {
            let path = &sites[index].path;
            let reach = innermost_item(object.target, path).len().max(1);
            let is_near =
                |other: &usize| *other != index && sites[*other].path.starts_with(&path[..reach]);
            let near = Vec::from_iter(moved.iter().copied().filter(is_near));
            let owners = object.owners_of(&sources[&index]);
            let is_of_others = |other: &usize| {
                !sources[other].is_empty() && object.owners_of(&sources[other]) != owners
            };
            if near.len() > 1 && near.iter().any(is_of_others) {
                let mut facts = context_of_steering(object, sources, index, &near);
                facts.retain(|fact| !self.knowledge.borrow().steering.contains(fact));
                found.extend((!facts.is_empty()).then_some((index, facts)));
            }
        }
        found
    }
}
