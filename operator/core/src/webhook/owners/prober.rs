//! Probes by apply: a changed value conflicts on the old paths that it feeds.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{Path, Variation, is_metadata};
use serde_json::Value;

use super::{Answer, Basis, ObjectPaths, Placement, Probe};
use crate::model::Endpoint;

/// A value that feeds nothing would otherwise be tried in every variation.
const SILENT_ANSWERS: usize = 2;
const MAX_COMBINATIONS: usize = 24;
const CONTROL_PROBES: usize = 3;

/// How many of a scalar's variations to try.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    UntilConflict,
    Exhaustive,
}

/// New values for sites, by index.
pub type Changes = Vec<(usize, Value)>;

/// Sends the probes about one object, and none of them twice. `None` stands for no answer.
pub struct Prober<'s, A> {
    pub(super) object: &'s ObjectPaths<'s>,
    pub(super) ask: A,
    conflicts: BTreeMap<(usize, Variation), Option<BTreeSet<Path>>>,
    /// What an apply conflicts on when it changes nothing.
    noise: Option<BTreeSet<Path>>,
    pub(super) released: BTreeMap<usize, Option<BTreeSet<Path>>>,
    /// What a patch releases when it changes nothing.
    pub(super) baselines: BTreeMap<Endpoint, BTreeSet<Path>>,
    pub(super) saw_failure: bool,
    has_applied: bool,
}

impl<'s, E, A: AsyncFn(Probe) -> Result<Answer, E>> Prober<'s, A> {
    pub fn new(object: &'s ObjectPaths<'s>, ask: A) -> Self {
        Self {
            object,
            ask,
            conflicts: BTreeMap::new(),
            noise: None,
            released: BTreeMap::new(),
            baselines: BTreeMap::new(),
            saw_failure: false,
            has_applied: false,
        }
    }

    pub fn has_probed(&self) -> bool {
        self.has_applied || !self.released.is_empty()
    }

    /// Whether the webhook fails on the unchanged object too, so that its refusals say nothing
    /// about the values in them.
    pub async fn is_unreliable(&mut self) -> Result<bool, E> {
        for _ in (0..CONTROL_PROBES).filter(|_| self.saw_failure) {
            let answer = (self.ask)(self.object.apply_probe(&[])).await?;
            if !matches!(answer, Answer::Conflicts(_)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Applies variations of one scalar.
    pub async fn change(&mut self, index: usize, effort: Effort) -> Result<Placement, E> {
        let site = &self.object.sites[index];
        let mut placement = Placement::new(BTreeSet::new(), Basis::NoAnswer);
        let mut answers = 0;
        for (variation, changed) in Variation::all(site.value, site.schema) {
            let is_worth_trying = match (placement.sources.is_empty(), effort) {
                (true, Effort::UntilConflict) => answers < SILENT_ANSWERS || site.is_switch(),
                (true, Effort::Exhaustive) => true,
                (false, Effort::UntilConflict) => false,
                // A string can be merged from several sources, of which one change may miss some.
                (false, Effort::Exhaustive) => matches!(variation, Variation::Run(_)),
            };
            if !is_worth_trying {
                continue;
            }
            if !self.conflicts.contains_key(&(index, variation)) {
                let answer = self.apply(&vec![(index, changed)]).await?;
                self.conflicts.insert((index, variation), answer);
            }
            let Some(paths) = &self.conflicts[&(index, variation)] else {
                continue;
            };
            if answers == 0 || (placement.sources.is_empty() && !paths.is_empty()) {
                placement.variation = Some(variation);
            } else if !paths.is_subset(&placement.sources) {
                placement.variation = None;
            }
            answers += 1;
            placement.basis = Basis::Conflicts;
            placement.sources.extend(paths.iter().cloned());
        }
        Ok(placement)
    }

    /// For values that are valid only together. Tries combinations of the `alternatives` of several
    /// sites, those that change fewest first. Gives the sources of each site that one has changed.
    pub async fn change_together(
        &mut self,
        alternatives: &[(usize, Vec<Value>)],
    ) -> Result<BTreeMap<usize, BTreeSet<Path>>, E> {
        let mut found = BTreeMap::new();
        for changes in combinations(alternatives) {
            // With a site whose sources are known, a conflict would say nothing of the others.
            if changes.iter().any(|(index, _)| found.contains_key(index)) {
                continue;
            }
            if let Some(paths) = self
                .apply(&changes)
                .await?
                .filter(|paths| !paths.is_empty())
            {
                found.extend(changes.iter().map(|(index, _)| (*index, paths.clone())));
            }
        }
        Ok(found)
    }

    /// The old paths that an apply of these changes conflicts on.
    pub async fn apply(&mut self, changes: &Changes) -> Result<Option<BTreeSet<Path>>, E> {
        let object = self.object;
        let Some(paths) = self.send_apply(changes).await? else {
            return Ok(None);
        };
        let is_explained = |path: &Path| {
            let mut sites = changes.iter().map(|(index, _)| &object.sites[*index]);
            sites.any(|site| site.path.starts_with(path) || object.is_copy(site, path))
        };
        // A field that the webhook stamps conflicts with any apply.
        if self.noise.is_none()
            && paths.len() > changes.len().min(1)
            && !paths.iter().all(is_explained)
        {
            self.noise = self.send_apply(&Vec::new()).await?;
        }
        Ok(Some(match &self.noise {
            Some(noise) => &paths - noise,
            None => paths,
        }))
    }

    async fn send_apply(&mut self, changes: &Changes) -> Result<Option<BTreeSet<Path>>, E> {
        let object = self.object;
        let with_site = |(index, value): &(usize, Value)| (&object.sites[*index], value.clone());
        let probe = object.apply_probe(&Vec::from_iter(changes.iter().map(with_site)));
        self.has_applied = true;
        let mut paths = match (self.ask)(probe).await? {
            Answer::Conflicts(conflicts) => object.conflicting(&conflicts),
            _ => None,
        };
        match &mut paths {
            Some(paths) => paths.retain(|path| !is_metadata(path) || object.needed.contains(path)),
            None => self.saw_failure = true,
        }
        Ok(paths)
    }
}

/// Changes of two sites or more, since each has been tried alone.
fn combinations(alternatives: &[(usize, Vec<Value>)]) -> Vec<Changes> {
    let mut all = vec![Changes::new()];
    for (index, values) in alternatives {
        let extend = |changes: &Changes| {
            let with = |value: &Value| [&changes[..], &[(*index, value.clone())]].concat();
            Vec::from_iter(values.iter().map(with))
        };
        all.extend(Vec::from_iter(all.iter().flat_map(extend)));
        all.sort_by_key(Vec::len);
        all.truncate(MAX_COMBINATIONS * 4);
    }
    all.retain(|changes| changes.len() > 1);
    all.truncate(MAX_COMBINATIONS);
    all
}
