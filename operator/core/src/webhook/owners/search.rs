//! Looks for the place of old paths that no rule and no first probe has placed.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{Path, Pattern, SiteKind, Step, Variation, digest, is_zero};

use super::{
    Answer, Basis, MappingError, ObjectPaths, Placement, Probe,
    mapper::Mapper,
    prober::{Changes, Effort},
};
use crate::model::Endpoint;

/// A field can be dropped for one of its values alone. Each free-form field counts on its own.
fn dropped_key(object: &ObjectPaths, path: &[Step]) -> u64 {
    let is_field =
        |depth: &usize| !path[*depth].is_item() && !object.old.at(&path[..*depth]).is_map();
    let names = (0..path.len()).filter(is_field).map(|depth| &path[depth]);
    let value = object.old_value(path);
    let special = value.filter(|value| is_zero(value) || object.old.at(path).is_switch(value));
    digest((
        Pattern::of(path, object.old),
        Vec::from_iter(names),
        special,
    ))
}

/// The sites to ask, from the most likely to the least.
#[derive(Clone, Copy)]
enum Suspects {
    /// Those at the very paths that are sought.
    SamePath,
    /// The first and last of each pattern, among those that the old version has no copy of.
    Reshaped,
    /// The same among the copies, which can feed a second path.
    Copies,
    /// The items between the first and the last.
    Others,
}

impl<E: From<MappingError>, A: AsyncFn(Probe) -> Result<Answer, E>> Mapper<'_, A> {
    pub(super) async fn search(&mut self) -> Result<(), E> {
        if !self.sought().is_empty() && self.take_turn().await {
            self.place_all().await?;
        }
        for suspects in [
            Suspects::SamePath,
            Suspects::Reshaped,
            Suspects::Copies,
            Suspects::Others,
        ] {
            let sought = self.sought();
            if sought.is_empty() {
                break;
            }
            let chosen = self.choose(suspects, &sought).await?;
            self.ask_thoroughly(&chosen).await?;
            self.place_by_name();
            self.place_all().await?;
        }
        Ok(())
    }

    pub(super) fn learn_dropped_paths(&mut self) {
        let keys = self
            .sought()
            .into_iter()
            .map(|path| dropped_key(self.object, &path));
        self.lessons.dropped.extend(keys);
    }

    fn sought(&self) -> BTreeSet<Path> {
        let (object, knowledge) = (self.object, self.knowledge.borrow());
        let mut unplaced = self.unplaced();
        unplaced.retain(|path| {
            // An entry can name a path that holds nothing.
            let is_held = object.old_content.is_none() || object.old_value(path).is_some();
            is_held && !knowledge.dropped.0.contains(&dropped_key(object, path))
        });
        unplaced
    }

    async fn choose(
        &mut self,
        suspects: Suspects,
        sought: &BTreeSet<Path>,
    ) -> Result<Vec<usize>, E> {
        let object = self.object;
        let all = 0..object.sites.len();
        let (copies, reshaped): (Vec<_>, Vec<_>) = {
            let sources = self.sources_by_unit();
            let is_copy = |index: &usize| {
                let site = &object.sites[*index];
                let is_part = site.unit() != site.path && site.kind != SiteKind::Scalar;
                sources
                    .get(site.unit())
                    .into_iter()
                    .flatten()
                    .any(|source| match &object.old_content {
                        _ if is_part => object.is_atomic(source),
                        Some(_) => object.is_copy(site, source),
                        None => site.path.starts_with(source),
                    })
            };
            all.clone().partition(is_copy)
        };
        Ok(match suspects {
            Suspects::SamePath => all
                .filter(|index| sought.contains(&object.sites[*index].path))
                .collect(),
            Suspects::Reshaped => first_and_last(object, reshaped),
            Suspects::Copies => {
                let mut sample = first_and_last(object, copies);
                sample.retain(|index| object.sites[*index].kind == SiteKind::Scalar);
                self.those_that_may_feed(sample, sought).await?
            }
            Suspects::Others => {
                let pattern_of = |path: &Path| dropped_key(object, path);
                let placed =
                    BTreeSet::from_iter(self.sources().0.values().flatten().map(pattern_of));
                let is_in_a_list =
                    |path: &Path| placed.contains(&pattern_of(path)) || object.is_atomic(path);
                if sought.iter().any(is_in_a_list) {
                    reshaped
                } else {
                    Vec::new()
                }
            }
        })
    }

    pub(super) fn sources_by_unit(&self) -> BTreeMap<&[Step], BTreeSet<&Path>> {
        let mut by_unit: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (index, placement) in &self.placements {
            let unit = self.object.sites[*index].unit();
            by_unit.entry(unit).or_default().extend(&placement.sources);
        }
        by_unit
    }

    /// Changes many scalars at once, and halves each group that conflicts on a sought path or gets
    /// no answer.
    async fn those_that_may_feed(
        &mut self,
        scalars: Vec<usize>,
        sought: &BTreeSet<Path>,
    ) -> Result<Vec<usize>, E> {
        let object = self.object;
        let mut by_endpoint: BTreeMap<Endpoint, Changes> = BTreeMap::new();
        let mut found = Vec::new();
        for index in scalars {
            let site = &object.sites[index];
            let variation = match self.placements.get(&index) {
                Some(placement) => placement.variation,
                None => Variation::all(site.value, site.schema)
                    .first()
                    .map(|(first, _)| *first),
            };
            // A switch, or an old key, can undo the effect of another change.
            let changed = variation
                .filter(|_| !site.is_switch())
                .and_then(|variation| variation.apply(site.value, site.schema));
            match changed {
                Some(changed) => by_endpoint
                    .entry(object.endpoint_for(site))
                    .or_default()
                    .push((index, changed)),
                None => found.push(index),
            }
        }
        let mut groups = Vec::from_iter(by_endpoint.into_values());
        while let Some(mut group) = groups.pop() {
            if group.len() <= 1 {
                found.extend(group.first().map(|(index, _)| *index));
            } else if self
                .prober
                .apply(&group)
                .await?
                .is_none_or(|paths| !paths.is_disjoint(sought))
            {
                groups.push(group.split_off(group.len() / 2));
                groups.push(group);
            }
        }
        Ok(found)
    }

    /// Tries every variation of the chosen scalars, and then takes away what has shown no source.
    async fn ask_thoroughly(&mut self, chosen: &[usize]) -> Result<(), E> {
        let (object, sites) = (self.object, &self.object.sites);
        let is_scalar = |index: &usize| sites[*index].kind == SiteKind::Scalar;
        for index in chosen.iter().copied().filter(is_scalar) {
            if !self.was_asked(index) {
                self.ask(index).await?;
            }
        }
        for index in chosen.iter().copied().filter(is_scalar) {
            if !self.sought().is_empty() {
                let found = self.prober.change(index, Effort::Exhaustive).await?;
                self.add_sources(index, found);
            }
        }
        // Siblings can share a source, such as an atomic list, so they choose from the same paths.
        let level = |index: &usize| {
            (
                std::cmp::Reverse(sites[*index].path.len()),
                sites[*index].kind,
            )
        };
        let mut deepest_first = chosen.to_vec();
        deepest_first.sort_by_key(level);
        for siblings in deepest_first.chunk_by(|a, b| level(a) == level(b)) {
            let mut sought = self.sought();
            if sites[siblings[0]].kind == SiteKind::Container {
                sought.retain(|path| object.is_container(path));
            }
            for &index in siblings.iter().filter(|_| !sought.is_empty()) {
                if is_scalar(&index) && self.has_sources(index) {
                    continue;
                }
                match self.prober.remove(index, &sought).await? {
                    Some(sources) => {
                        self.add_sources(index, Placement::new(sources, Basis::Inference))
                    }
                    None if sites[index].kind == SiteKind::Item => {
                        let unanswered = Placement::new(BTreeSet::new(), Basis::NoAnswer);
                        self.placements.entry(index).or_insert(unanswered);
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn add_sources(&mut self, index: usize, mut found: Placement) {
        let known = self
            .placements
            .get(&index)
            .filter(|_| self.was_asked(index));
        let known = known.map(|known| known.sources.clone()).unwrap_or_default();
        if !found.sources.is_subset(&known) {
            found.variation = found.variation.filter(|_| known.is_subset(&found.sources));
            found.sources.extend(known);
            self.learn(index, found);
        }
    }
}

fn first_and_last(object: &ObjectPaths, indexes: Vec<usize>) -> Vec<usize> {
    let mut ends = BTreeMap::new();
    for index in indexes {
        ends.entry(object.patterns[index]).or_insert([index; 2])[1] = index;
    }
    Vec::from_iter(BTreeSet::from_iter(ends.into_values().flatten()))
}
