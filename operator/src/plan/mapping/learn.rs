//! Finds the sources of an object's sites, one probe at a time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use json_patch::{PatchOperation, jsonptr::Pointer};
use serde_json::Value;

use super::{
    Answer, ObjectPaths, Probe, Sources,
    paths::{is_metadata, is_variable, pattern},
};
use crate::{
    fields::{Path, Site, SiteKind, Step, Variation, display_path, locate, patch},
    plan::Endpoint,
};

/// A value that feeds nothing would otherwise be tried in every variation.
const SILENT_ANSWERS: usize = 2;
/// Validation can refuse a second change, so a few are tried.
const SECOND_CHANGES: usize = 6;

/// How many of a scalar's variations to try.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    UntilConflict,
    Exhaustive,
}

pub(super) struct Prober<'s, A> {
    object: &'s ObjectPaths<'s>,
    ask: A,
    pub sources: Sources,
    /// For each scalar, the variation that named its sources, or else one that was answered.
    pub variations: BTreeMap<usize, Variation>,
    /// Sites whose sources only a patch shows.
    pub patched: BTreeSet<usize>,
    pub stashes: BTreeSet<Path>,
    /// The answered applies of each site, by variation.
    tried: BTreeMap<usize, Vec<Variation>>,
    /// What each site's patch released. `None` if it got no answer.
    released: BTreeMap<usize, Option<BTreeSet<Path>>>,
    /// What a patch releases when it changes nothing.
    baselines: BTreeMap<Endpoint, BTreeSet<Path>>,
    pub saw_failure: bool,
}

impl<'s, E, A: AsyncFn(Probe) -> Result<Answer, E>> Prober<'s, A> {
    pub fn new(object: &'s ObjectPaths<'s>, ask: A) -> Self {
        let (sources, variations, patched, stashes, tried, released, baselines) =
            Default::default();
        Self {
            object,
            ask,
            sources,
            variations,
            patched,
            stashes,
            tried,
            released,
            baselines,
            saw_failure: false,
        }
    }

    /// Probes the `chosen` sites. If they are a sample, an old path counts as placed once one like
    /// it is.
    pub async fn learn(&mut self, chosen: &[usize]) -> Result<(), E> {
        let sites = &self.object.sites;
        let is_sample = chosen.len() < sites.len();
        let left_to_place = |prober: &Self| {
            if is_sample {
                prober.unplaced_patterns()
            } else {
                prober.unplaced()
            }
        };
        let scalars = || {
            chosen
                .iter()
                .copied()
                .filter(|index| sites[*index].kind == SiteKind::Scalar)
        };
        for index in scalars() {
            if !self.tried.contains_key(&index) {
                self.change(index, Effort::UntilConflict).await?;
            }
        }
        self.set_stashes_aside();

        let mut deepest_first = chosen.to_vec();
        deepest_first.sort_by_key(|index| (Reverse(sites[*index].path.len()), sites[*index].kind));
        for &index in &deepest_first {
            if self.only_a_patch_can_tell(index) {
                let silent_scalar =
                    sites[index].kind == SiteKind::Scalar && self.variations.contains_key(&index);
                let claimable = if silent_scalar {
                    left_to_place(self)
                } else {
                    self.object.needed.clone()
                };
                self.claim(index, &claimable).await?;
            }
        }
        for index in scalars().filter(|index| sites[*index].schema.choices.is_empty()) {
            if !left_to_place(self).is_empty() {
                self.change(index, Effort::Exhaustive).await?;
                self.set_stashes_aside();
            }
        }
        // Siblings can share a source, such as an atomic list, so they all choose from the same
        // paths.
        let level = |index: &usize| (sites[*index].path.len(), sites[*index].kind);
        for siblings in deepest_first.chunk_by(|a, b| level(a) == level(b)) {
            let unplaced = left_to_place(self);
            for &index in siblings.iter().filter(|_| !unplaced.is_empty()) {
                let claimable = match sites[index].kind {
                    SiteKind::Scalar if self.has_sources(index) => continue,
                    SiteKind::Container => unplaced
                        .iter()
                        .filter(|path| self.object.is_container(path))
                        .cloned()
                        .collect(),
                    _ => unplaced.clone(),
                };
                if !claimable.is_empty() {
                    self.claim(index, &claimable).await?;
                }
            }
        }
        Ok(())
    }

    /// The target paths whose probes got no answer and could have named an owner.
    pub fn unanswered(&self) -> BTreeSet<String> {
        let object = self.object;
        let value_unplaced = self
            .unplaced()
            .iter()
            .any(|path| !object.is_container(path));
        let matters = |index: usize| {
            let site = &object.sites[index];
            let unknown = match site.kind {
                SiteKind::Scalar => !self.variations.contains_key(&index),
                SiteKind::Bare => {
                    site.path.last().is_some_and(Step::is_item) && site.unit() == site.path
                }
                SiteKind::Item | SiteKind::Container => false,
            };
            (value_unplaced && site.kind != SiteKind::Container)
                || (unknown && !object.owned_in_target.contains(site.unit()))
        };
        let refused = self
            .released
            .iter()
            .filter(|(index, released)| released.is_none() && matters(**index));
        refused
            .map(|(index, _)| display_path(&object.sites[*index].path, object.target))
            .collect()
    }

    pub fn unplaced(&self) -> BTreeSet<Path> {
        &self.object.unplaced(&self.sources) - &self.stashes
    }

    /// The unplaced paths that no placed path is like.
    pub fn unplaced_patterns(&self) -> BTreeSet<Path> {
        let pattern_of = |path: &Path| pattern(self.object.old, path);
        let placed: BTreeSet<_> = self.sources.values().flatten().map(pattern_of).collect();
        let mut unplaced = self.unplaced();
        unplaced.retain(|path| !placed.contains(&pattern_of(path)));
        unplaced
    }

    fn has_sources(&self, index: usize) -> bool {
        self.sources
            .get(&index)
            .is_some_and(|sources| !sources.is_empty())
    }

    /// Applies variations of a scalar, and notes the old paths that they conflict on.
    async fn change(&mut self, index: usize, effort: Effort) -> Result<(), E> {
        let exhaustive = effort == Effort::Exhaustive;
        let site = &self.object.sites[index];
        let mut answered = self.tried.remove(&index).unwrap_or_default();
        let silent_limit = if exhaustive || !site.schema.choices.is_empty() {
            usize::MAX
        } else {
            SILENT_ANSWERS
        };
        for (variation, changed) in Variation::all(site.value, site.schema) {
            // Only a string can be merged from several sources, of which one change may miss some.
            let settled =
                self.has_sources(index) && !(exhaustive && matches!(variation, Variation::Run(_)));
            if answered.contains(&variation) || settled || answered.len() >= silent_limit {
                continue;
            }
            let paths = match (self.ask)(self.object.apply_probe(&[(site, changed)])).await? {
                Answer::Conflicts(conflicts) => self.object.conflicting(&conflicts),
                _ => None,
            };
            let Some(paths) = paths else {
                self.saw_failure = true;
                continue;
            };
            answered.push(variation);
            if !self.has_sources(index) {
                self.variations.insert(index, variation);
            }
            let counts = |path: &Path| !is_metadata(path) || self.object.needed.contains(path);
            self.sources
                .entry(index)
                .or_default()
                .extend(paths.into_iter().filter(counts));
        }
        self.tried.insert(index, answered);
        Ok(())
    }

    /// A webhook that stashes a value in an annotation makes that annotation conflict, which is no
    /// ownership of the value. An annotation that became a field is.
    fn set_stashes_aside(&mut self) {
        let object = self.object;
        let annotations: BTreeSet<Path> = self
            .sources
            .values()
            .flatten()
            .filter(|path| is_metadata(path))
            .cloned()
            .collect();
        for annotation in annotations {
            let feeders: Vec<_> = self
                .sources
                .iter()
                .filter(|(_, sources)| sources.contains(&annotation))
                .collect();
            let held = object
                .old_content
                .and_then(|content| locate(content, object.old, &annotation));
            let is_copy = |index: usize| held == Some(object.sites[index].value);
            let holds_json = held
                .and_then(Value::as_str)
                .is_some_and(|text| text.starts_with('{'));
            let is_stash = feeders.iter().any(|(index, sources)| {
                (holds_json && !is_copy(**index))
                    || sources.iter().any(|source| !is_metadata(source))
            });
            let units: BTreeSet<_> = feeders
                .iter()
                .map(|(index, _)| object.sites[**index].unit())
                .collect();
            if is_stash {
                self.stashes.insert(annotation.clone());
            }
            // Unread, one that several fields feed may be a stash or a split. It stays unplaced.
            if self.stashes.contains(&annotation) || (held.is_none() && units.len() > 1) {
                self.sources
                    .values_mut()
                    .for_each(|sources| sources.retain(|source| *source != annotation));
            }
        }
    }

    fn only_a_patch_can_tell(&self, index: usize) -> bool {
        let sites = &self.object.sites;
        let site = &sites[index];
        let is_silent = |index: usize| self.tried.contains_key(&index) && !self.has_sources(index);
        match site.kind {
            SiteKind::Bare => true,
            // Changing what the old version uses as a key removes one item and adds another,
            // without conflict.
            SiteKind::Scalar => {
                let is_old_key = || {
                    self.object
                        .owned
                        .members()
                        .iter()
                        .any(|path| self.names(path, site.value))
                };
                !self.variations.contains_key(&index) || (is_silent(index) && is_old_key())
            }
            SiteKind::Item => {
                let below = sites
                    .iter()
                    .enumerate()
                    .skip(index + 1)
                    .take_while(|(_, b)| b.path.starts_with(&site.path));
                site.unit() == site.path
                    && below
                        .filter(|(_, b)| b.kind == SiteKind::Scalar)
                        .all(|(i, _)| is_silent(i))
            }
            SiteKind::Container => false,
        }
    }

    /// Whether an old path is a key field, set member or map key with this value.
    fn names(&self, path: &[Step], value: &Value) -> bool {
        match path {
            [.., item, Step::Field(name)] if item.key_fields().get(name) == Some(value) => true,
            [.., Step::Field(name)] => value == name && is_variable(self.object.old, path),
            [.., member] => *member == Step::member(value.clone()),
            [] => false,
        }
    }

    /// Makes sources of the `claimable` paths that a patch of this site releases.
    async fn claim(&mut self, index: usize, claimable: &BTreeSet<Path>) -> Result<(), E> {
        let site = &self.object.sites[index];
        if !self.released.contains_key(&index) {
            let released = self.release(site).await?;
            self.released.insert(index, released);
        }
        let Some(Some(released)) = self.released.get(&index) else {
            return Ok(());
        };
        let keys: BTreeSet<Path> = released
            .iter()
            .filter(|path| self.names(path, site.value))
            .cloned()
            .collect();
        let claimed = match site.kind {
            SiteKind::Scalar if !keys.is_empty() => keys,
            _ => {
                let is_outermost_item = |path: &&Path| {
                    let is_item = |length: usize| {
                        is_variable(self.object.old, &path[..length])
                            && released.contains(&path[..length])
                    };
                    site.path.last().is_some_and(Step::is_item)
                        && is_item(path.len())
                        && !(1..path.len()).any(is_item)
                };
                let fits = |path: &&Path| {
                    claimable.contains(*path) && (!is_metadata(path) || site.kind != SiteKind::Item)
                };
                let claimed = released
                    .iter()
                    .filter(|path| fits(path) || is_outermost_item(path));
                claimed
                    .filter(|path| !self.stashes.contains(*path))
                    .cloned()
                    .collect()
            }
        };
        if !claimed.is_empty() {
            self.patched.insert(index);
        }
        self.sources.entry(index).or_default().extend(claimed);
        Ok(())
    }

    async fn release(&mut self, site: &Site<'_>) -> Result<Option<BTreeSet<Path>>, E> {
        let endpoint = self.object.endpoint_for(site);
        if !self.baselines.contains_key(&endpoint)
            && let Some(baseline) = self.patch(None, endpoint).await?
        {
            self.baselines.insert(endpoint, baseline);
        }
        let mut answer = None;
        for operation in operations(site) {
            if let Some(released) = self.patch(Some(operation), endpoint).await? {
                let released = match self.baselines.get(&endpoint) {
                    Some(baseline) => &released - baseline,
                    None => released,
                };
                // A removed scalar may be missed where a changed one was not, as when zero is
                // omitted.
                if !released.is_empty() || site.kind != SiteKind::Scalar {
                    return Ok(Some(released));
                }
                answer = Some(released);
            }
        }
        Ok(answer)
    }

    /// The old paths that a patch releases. `None` if it got no answer.
    async fn patch(
        &mut self,
        operation: Option<PatchOperation>,
        endpoint: Endpoint,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        match self
            .send(Vec::from_iter(operation.clone()), endpoint)
            .await?
        {
            Answer::Entries(entries) => return Ok(Some(self.object.released(&entries))),
            Answer::Invalid => return Ok(None),
            Answer::Unchanged => {
                if let Some(released) = self.patch_with_second_change(operation).await? {
                    return Ok(Some(released));
                }
            }
            Answer::Conflicts(_) | Answer::Unconvertible => {}
        }
        self.saw_failure = true;
        Ok(None)
    }

    /// Tells a patch of `/status` that moved no path from one whose conversion failed. It is sent
    /// together with a change that makes the prober an owner, which shows in any reply that counts.
    async fn patch_with_second_change(
        &self,
        operation: Option<PatchOperation>,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        let is_untouched = |site: &&Site| {
            operation
                .as_ref()
                .is_none_or(|operation| !site.pointer.starts_with(operation.path()))
        };
        let is_status_scalar = |site: &&Site| {
            site.kind == SiteKind::Scalar && self.object.endpoint_for(site) == Endpoint::Status
        };
        let others = self
            .object
            .sites
            .iter()
            .filter(is_status_scalar)
            .filter(is_untouched);
        let second_changes = others.flat_map(|site| {
            let variations = Variation::all(site.value, site.schema).into_iter().take(2);
            variations.map(|(_, changed)| patch::replace(&site.pointer, changed))
        });
        for second in second_changes.take(SECOND_CHANGES) {
            let Answer::Entries(alone) = self.send(vec![second.clone()], Endpoint::Status).await?
            else {
                continue;
            };
            // It comes first, since a removal shifts the indexes of a list.
            let both = [second].into_iter().chain(operation.clone()).collect();
            if let Answer::Entries(together) = self.send(both, Endpoint::Status).await? {
                return Ok(Some(
                    &self.object.released(&together) - &self.object.released(&alone),
                ));
            }
        }
        Ok(None)
    }

    async fn send(&self, operations: Vec<PatchOperation>, endpoint: Endpoint) -> Result<Answer, E> {
        (self.ask)(self.object.patch_probe(operations, endpoint)).await
    }
}

/// Patches that take a site away, in the order to try them. Where validation forbids removing an
/// item, changing its key takes it away as well.
fn operations(site: &Site) -> Vec<PatchOperation> {
    let replace = |pointer: &Pointer, value: &Value, schema| -> Vec<_> {
        let variations = Variation::all(value, schema).into_iter().take(3);
        variations
            .map(|(_, changed)| patch::replace(pointer, changed))
            .collect()
    };
    let mut operations = replace(&site.pointer, site.value, site.schema);
    let position = if site.kind == SiteKind::Scalar {
        operations.len().min(1)
    } else {
        0
    };
    operations.insert(position, patch::remove(&site.pointer));
    for (name, key) in site.path.last().map(Step::key_fields).unwrap_or_default() {
        operations.extend(replace(
            &site.pointer.with_trailing_token(&name),
            &key,
            site.schema.child_or_any(&Step::Field(name)),
        ));
    }
    operations
}
