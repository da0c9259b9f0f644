//! Confirms by probe the rules that an object's two views cannot vouch for.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Answer, MappingError, Probe, Sources,
    contexts::{Context, context_of_steering, context_without_sources},
    mapper::Mapper,
    paths::{Owners, SitePattern, innermost_item},
    prober::Changes,
    rivals::sites_with_rivals,
};
use crate::{fields::SiteKind, plan::Endpoint};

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
        let object = self.object;
        let (mut sources, _) = self.sources();
        let mut doubts = self.doubts(&sources);
        if !self.unconfirmed(&doubts).is_empty() && self.take_turn().await {
            self.place_all().await?;
            (sources, _) = self.sources();
            doubts = self.doubts(&sources);
        }

        let mut groups: BTreeMap<Group, Changes> = BTreeMap::new();
        let mut alone = Vec::new();
        for index in self.unconfirmed(&doubts) {
            let site = &object.sites[index];
            let variation = self.placements[&index].variation;
            match variation.and_then(|variation| variation.apply(site.value, site.schema)) {
                Some(changed) => {
                    let key = Group {
                        endpoint: object.endpoint_for(site),
                        owners: object.owners_of(&sources[&index]),
                        has_moved: self.has_moved(index),
                        moved_enum: (self.has_moved(index) && !site.schema.choices.is_empty())
                            .then_some(object.patterns[index]),
                    };
                    groups.entry(key).or_default().push((index, changed));
                }
                None => alone.push(index),
            }
        }
        for changes in groups.into_values() {
            if !self.conflicts_as_expected(&changes).await? {
                // The other half of a swap is in another group.
                alone = doubts.keys().copied().collect();
                break;
            }
        }

        let mut asked = BTreeSet::new();
        for index in alone {
            if asked.insert((object.patterns[index], &doubts[&index])) && !self.was_asked(index) {
                self.ask(index).await?;
            }
        }
        let has_asked = !asked.is_empty();
        if self.prober.has_probed() {
            let confirmed = doubts
                .into_iter()
                .map(|(index, context)| (object.patterns[index], context));
            self.lessons
                .confirmed
                .extend(BTreeSet::from_iter(confirmed));
        }
        Ok(has_asked)
    }

    fn unconfirmed(&self, doubts: &BTreeMap<usize, Context>) -> Vec<usize> {
        let confirmations = &self.knowledge.borrow().confirmations;
        let is_open = |(index, context): &(&usize, &Context)| {
            !self.was_asked(**index)
                && !confirmations.covers(self.object.patterns[**index], context)
        };
        doubts
            .iter()
            .filter(is_open)
            .map(|(index, _)| *index)
            .collect()
    }

    async fn conflicts_as_expected(&mut self, changes: &Changes) -> Result<bool, E> {
        let sources = changes
            .iter()
            .flat_map(|(index, _)| &self.placements[index].sources);
        let owned = sources.filter(|path| self.object.owned.contains(path));
        let expected = BTreeSet::from_iter(owned.cloned());
        Ok(self.prober.apply(changes).await? == Some(expected))
    }

    /// The sites whose owners could be wrong with no sign in the views, each with its context.
    fn doubts(&self, sources: &Sources) -> BTreeMap<usize, Context> {
        let object = self.object;
        let facts = LazyCell::new(|| self.knowledge.borrow().values.facts_by_item(object));
        let without_sources = LazyCell::new(|| context_without_sources(object));
        let mut doubts = BTreeMap::new();
        for (index, care) in sites_with_rivals(object, &self.placements, sources) {
            let path = &object.sites[index].path;
            let around = (0..=path.len()).filter_map(|length| facts.get(&path[..length]));
            let facts = around.flatten().copied().collect();
            doubts.insert(index, Context { facts, care });
        }
        let without_source = self
            .placements
            .iter()
            .filter(|(_, placement)| placement.sources.is_empty() && placement.variation.is_some());
        let more = without_source.map(|(index, _)| (*index, without_sources.clone()));
        for (index, context) in more.chain(self.steering_switches(sources)) {
            let known = doubts.entry(index).or_insert_with(|| context.clone());
            known.facts.extend(context.facts);
        }
        doubts
    }

    fn has_moved(&self, index: usize) -> bool {
        self.placements[&index].has_moved(&self.object.sites[index])
    }

    /// The flags and enums beside which the webhook moves values of other managers.
    fn steering_switches(&self, sources: &Sources) -> Vec<(usize, Context)> {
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
        let mut found = Vec::new();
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
                found.push((index, context_of_steering(object, sources, index, &near)));
            }
        }
        found
    }
}
