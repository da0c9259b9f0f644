//! Confirms by probe the rules that an object's two views cannot vouch for.
//!
//! A value that is equal in both views shows where it comes from, unless another manager owns an
//! equal one: its *rival*. A flag or an enum may have made the webhook swap the two. A change of
//! that flag then conflicts with the owners of both.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Answer, MappingError, Probe, Sources,
    contexts::{Care, Context, context_of_steering, context_without_sources},
    mapper::Mapper,
    paths::{Owners, innermost_item, is_variable},
    prober::Changes,
};
use crate::{
    fields::{Path, Pattern, SiteKind, Step, digest},
    plan::Endpoint,
};

/// The values that could be taken for one another.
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

        let mut groups: BTreeMap<(Endpoint, Owners, bool), Changes> = BTreeMap::new();
        let mut alone = Vec::new();
        for index in self.unconfirmed(&doubts) {
            let site = &object.sites[index];
            let variation = self.placements[&index].variation;
            match variation.and_then(|variation| variation.apply(site.value, site.schema)) {
                Some(changed) => {
                    // Changed together with the values that it steers, a flag could hide its effect.
                    let owners = object.owners_of(&sources[&index]);
                    let key = (object.endpoint_for(site), owners, self.has_moved(index));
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
        for (index, care) in self.sites_with_rivals(sources) {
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
        let (path, sources) = (
            &self.object.sites[index].path,
            &self.placements[&index].sources,
        );
        !sources.is_empty() && !sources.iter().any(|source| path.starts_with(source))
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
        let moved = Vec::from_iter(scalars().filter(|index| self.has_moved(*index)));
        let mut found = Vec::new();
        for index in scalars().filter(|index| sites[*index].is_switch()) {
            let path = &sites[index].path;
            let reach = innermost_item(object.target, path).len().max(1);
            let is_near =
                |other: &usize| *other != index && sites[*other].path.starts_with(&path[..reach]);
            let near = Vec::from_iter(moved.iter().copied().filter(is_near));
            let owners = object.owners_of(&sources[&index]);
            if near.len() > 1
                && near
                    .iter()
                    .any(|other| object.owners_of(&sources[other]) != owners)
            {
                found.push((index, context_of_steering(object, index, &near)));
            }
        }
        found
    }

    fn sites_with_rivals(&self, sources: &Sources) -> BTreeMap<usize, Care> {
        let object = self.object;
        let mut lookalikes: BTreeMap<Lookalikes, BTreeSet<(Pattern, Owners)>> = BTreeMap::new();
        let (mut memberships, mut found) = (Vec::new(), BTreeMap::new());
        for (index, placement) in &self.placements {
            let site = &object.sites[*index];
            if placement.sources.is_empty()
                || !matches!(site.kind, SiteKind::Scalar | SiteKind::Bare)
            {
                continue;
            }
            let member = (object.patterns[*index].0, object.owners_of(&sources[index]));
            let is_copy = |source: &Path| object.is_copy(site, source);
            let look = if site.kind == SiteKind::Bare || placement.sources.iter().any(is_copy) {
                digest(site.value)
            } else {
                digest(std::mem::discriminant(site.value))
            };
            let unit = site.unit();
            let has_moved = self.has_moved(*index);
            let is_field = !is_variable(object.target, unit);
            let siblings = is_field.then(|| Among::Siblings(&unit[..unit.len() - 1]));
            for among in siblings
                .into_iter()
                .chain(has_moved.then(|| Among::Moved(&unit[0])))
            {
                memberships.push((*index, Lookalikes { among, look }, member.clone()));
            }
            // Merged from the fields of several managers, it may not be so in every object.
            let mut owners = sources[index].iter().map(|path| object.owners_of([path]));
            if owners.any(|of_one| of_one != member.1) {
                found.insert(*index, Care::Combination);
            }
        }
        for (_, key, member) in &memberships {
            lookalikes.entry(*key).or_default().insert(member.clone());
        }
        for (index, key, (pattern, owners)) in memberships {
            let is_rival = |other: &(Pattern, Owners)| other.0 != pattern && other.1 != owners;
            if lookalikes[&key].iter().any(is_rival) {
                let care = match key.among {
                    Among::Siblings(_) => Care::EachFact,
                    Among::Moved(_) => Care::Combination,
                };
                let known = found.entry(index).or_insert(care);
                *known = care.max(*known);
            }
        }
        found
    }
}
