//! Maps one object: by the rules where they hold, and by probes that teach new ones where not.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    Answer, Basis, Mapping, ObjectPaths, Placement, Probe, Sources,
    contexts::{Confirmations, Context, SeenValues},
    paths::SitePattern,
    prober::{Effort, Prober},
    rules::{self, PathRule, PathRules, Prediction},
    search::DroppedPaths,
    stashes::set_stashes_aside,
};
use crate::{
    fields::{Path, SiteKind},
    plan::Entry,
};

pub enum MappingError {
    /// The webhook fails on the unchanged object too.
    UnreliableWebhook,
    /// The object has changed during the probes.
    Stale,
}

/// What has been learned about the entries of one old version.
#[derive(Default)]
pub struct Learner {
    knowledge: RefCell<Knowledge>,
    /// Held by the object that is learning new paths, so that the others need not learn them too.
    turn: Mutex<()>,
}

#[derive(Default)]
pub(super) struct Knowledge {
    rules: PathRules,
    pub dropped: DroppedPaths,
    pub confirmations: Confirmations,
    pub values: SeenValues,
}

/// What one object teaches. It is shared once it is clear that the answers were about that object.
#[derive(Default)]
pub(super) struct Lessons {
    rules: Vec<(SitePattern, PathRule)>,
    pub dropped: Vec<u64>,
    pub confirmed: Vec<(SitePattern, Context)>,
}

pub(super) struct Mapper<'s, A> {
    pub object: &'s ObjectPaths<'s>,
    pub prober: Prober<'s, A>,
    pub knowledge: &'s RefCell<Knowledge>,
    pub lessons: Lessons,
    /// By the index of the site.
    pub placements: BTreeMap<usize, Placement>,
    /// The shared rules of the object's patterns, and its own lessons.
    rules: HashMap<SitePattern, Vec<PathRule>>,
    turn: &'s Mutex<()>,
    own_turn: Option<MutexGuard<'s, ()>>,
}

impl Learner {
    /// `read_if_changed` gives the object's entries and content, if someone has written it since.
    pub async fn map<E: From<MappingError>>(
        &self,
        object: &ObjectPaths<'_>,
        ask: impl AsyncFn(Probe) -> Result<Answer, E>,
        read_if_changed: impl AsyncFn() -> Result<Option<(Vec<Entry>, Value)>, E>,
    ) -> Result<Mapping, E> {
        if object.needed.is_empty() {
            return Ok(object.mapping(&Sources::new(), &BTreeSet::new()));
        }
        self.knowledge.borrow_mut().values.add(object);
        let mut mapper = Mapper {
            object,
            prober: Prober::new(object, ask),
            knowledge: &self.knowledge,
            lessons: Lessons::default(),
            placements: BTreeMap::new(),
            rules: HashMap::new(),
            turn: &self.turn,
            own_turn: None,
        };
        let mapping = mapper.run().await;
        let is_probed = mapper.prober.has_probed();
        let mut knowledge = self.knowledge.borrow_mut();
        let rules = mapper.lessons.rules.iter();
        for (pattern, rule) in rules.filter(|(_, rule)| rule.is_certain()) {
            knowledge.rules.add(*pattern, rule.clone());
        }
        drop(knowledge);
        let mapping = mapping?;
        if !is_probed {
            return Ok(mapping);
        }

        let changed = read_if_changed().await?;
        let is_like = |(entries, content): &(Vec<Entry>, Value)| object.is_like(entries, content);
        if changed.as_ref().is_none_or(is_like) {
            self.knowledge.borrow_mut().add(mapper.lessons);
        }
        match changed {
            Some(_) => Err(MappingError::Stale.into()),
            None => Ok(mapping),
        }
    }
}

impl Knowledge {
    fn add(&mut self, lessons: Lessons) {
        for (pattern, rule) in lessons.rules {
            self.rules.add(pattern, rule);
        }
        self.dropped.add(lessons.dropped);
        for (pattern, context) in lessons.confirmed {
            self.confirmations.add(pattern, context);
        }
    }
}

impl<E: From<MappingError>, A: AsyncFn(Probe) -> Result<Answer, E>> Mapper<'_, A> {
    async fn run(&mut self) -> Result<Mapping, E> {
        self.place_all().await?;
        self.search().await?;
        if self.probe_doubts().await? {
            self.place_all().await?;
            self.search().await?;
        }
        let has_gaps = !self.unplaced().is_empty() || self.unanswered().next().is_some();
        if has_gaps && self.prober.is_unreliable().await? {
            return Err(MappingError::UnreliableWebhook.into());
        }
        let unanswered = self.eliminate();
        if unanswered.is_empty() {
            self.learn_dropped_paths();
        }
        let (sources, stashes) = self.sources();
        Ok(Mapping {
            unanswered,
            ..self.object.mapping(&sources, &stashes)
        })
    }

    /// The owned sources of each site, and the annotations that are only stashes.
    pub(super) fn sources(&self) -> (Sources, BTreeSet<Path>) {
        let owned = |(index, placement): (&usize, &Placement)| {
            let sources = placement.sources.iter();
            let owned = sources.filter(|path| self.object.owned.contains(path));
            (*index, owned.cloned().collect())
        };
        let mut sources = self.placements.iter().map(owned).collect();
        let stashes = set_stashes_aside(self.object, &mut sources);
        (sources, stashes)
    }

    /// The old paths that need a place and have none.
    pub(super) fn unplaced(&self) -> BTreeSet<Path> {
        let (sources, stashes) = self.sources();
        &self.object.unplaced(&sources) - &stashes
    }

    pub(super) fn unanswered(&self) -> impl Iterator<Item = usize> {
        let placements = self.placements.iter();
        placements
            .filter(|(_, placement)| placement.basis == Basis::NoAnswer)
            .map(|(index, _)| *index)
    }

    pub(super) fn has_sources(&self, index: usize) -> bool {
        let placement = self.placements.get(&index);
        placement.is_some_and(|placement| !placement.sources.is_empty())
    }

    pub(super) fn was_asked(&self, index: usize) -> bool {
        let placement = self.placements.get(&index);
        placement.is_some_and(|placement| placement.basis != Basis::Rule)
    }

    /// Waits until no other object is learning. Gives whether the rules may have changed.
    pub(super) async fn take_turn(&mut self) -> bool {
        if self.own_turn.is_some() {
            return false;
        }
        self.own_turn = Some(self.turn.lock().await);
        self.rules.clear();
        true
    }

    fn rules_of(&mut self, index: usize) -> &mut Vec<PathRule> {
        let pattern = self.object.patterns[index];
        self.rules.entry(pattern).or_insert_with(|| {
            let mut rules = self.knowledge.borrow_mut().rules.get(&pattern);
            let own = self.lessons.rules.iter().filter(|(of, _)| *of == pattern);
            own.for_each(|(_, rule)| rules::add(&mut rules, rule.clone()));
            rules
        })
    }

    fn predict(&mut self, index: usize) -> Prediction {
        rules::predict(self.object, index, self.rules_of(index))
    }

    /// Notes what a probe or a conclusion says of a site, and makes a rule of it.
    pub(super) fn learn(&mut self, index: usize, placement: Placement) {
        let object = self.object;
        let rules = self.rules_of(index);
        if let Some(rule) = PathRule::of(object, index, &placement, rules) {
            rules::add(rules, rule.clone());
            self.lessons.rules.push((object.patterns[index], rule));
        }
        self.placements.insert(index, placement);
    }

    /// Applies the rules to every site that has not been asked about, and asks where none fits.
    pub(super) async fn place_all(&mut self) -> Result<(), E> {
        let object = self.object;
        let sites = &object.sites;
        // One value of an atomic list shows where all of it comes from, if that is atomic too.
        let mut whole_units = BTreeMap::new();
        let is_scalar = |index: &usize| sites[*index].kind == SiteKind::Scalar;
        let (scalars, others): (Vec<_>, Vec<_>) = (0..sites.len()).partition(is_scalar);
        for index in scalars.into_iter().chain(others) {
            let site = &sites[index];
            let has_other_sources = whole_units.get(site.unit()).copied();
            if has_other_sources == Some(false) {
                continue;
            }
            if !self.was_asked(index) {
                let holds_value = matches!(site.kind, SiteKind::Scalar | SiteKind::Bare);
                self.place(index, holds_value && has_other_sources.is_none())
                    .await?;
            }
            let sources = self.placements.get(&index).map(|placed| &placed.sources);
            let atomic = sources
                .into_iter()
                .flatten()
                .find(|path| object.is_atomic(path));
            if let Some(source) = atomic.filter(|_| site.unit() != site.path) {
                let length = |value: Option<&Value>| value.and_then(Value::as_array).map(Vec::len);
                let differs =
                    length(object.old_value(source)) != length(object.in_target(site.unit()));
                whole_units.entry(site.unit()).or_insert(differs);
            }
        }
        Ok(())
    }

    async fn place(&mut self, index: usize, needs_answer: bool) -> Result<(), E> {
        let mut prediction = self.predict(index);
        if needs_answer && matches!(prediction, Prediction::Unknown) && self.take_turn().await {
            prediction = self.predict(index);
        }
        match prediction {
            Prediction::Placed(placement) => drop(self.placements.insert(index, placement)),
            _ if needs_answer => self.ask(index).await?,
            _ => drop(self.placements.remove(&index)),
        }
        Ok(())
    }

    /// Probes one site, in ever more roundabout ways.
    pub(super) async fn ask(&mut self, index: usize) -> Result<(), E> {
        let (object, site) = (self.object, &self.object.sites[index]);
        let mut placement = match site.kind {
            SiteKind::Scalar => self.change_or_borrow(index).await?,
            _ => Placement::new(BTreeSet::new(), Basis::NoAnswer),
        };
        if placement.sources.is_empty()
            && site.kind == SiteKind::Scalar
            && let Some(sources) = self.change_with_siblings(index, placement.basis).await?
        {
            placement = Placement::new(sources, Basis::Conflicts);
        }
        // Changing what the old version uses as a key removes one item and adds another, with no
        // conflict.
        let is_old_key = || {
            let owned = object.owned.members();
            owned.iter().any(|path| object.names(path, site.value))
        };
        let claimable = match placement.basis {
            Basis::NoAnswer => Some(object.needed.clone()),
            _ => (placement.sources.is_empty() && is_old_key()).then(BTreeSet::new),
        };
        if let Some(claimable) = claimable
            && let Some(sources) = self.prober.remove(index, &claimable).await?
            && (!sources.is_empty() || placement.basis == Basis::NoAnswer)
        {
            placement = Placement::new(sources, Basis::Inference);
        }
        self.learn(index, placement);
        Ok(())
    }

    /// A webhook that refuses every value made up for a site may take one that another object has.
    async fn change_or_borrow(&mut self, index: usize) -> Result<Placement, E> {
        let placement = self.prober.change(index, Effort::UntilConflict).await?;
        if placement.basis == Basis::NoAnswer && !self.object.sites[index].is_switch() {
            for value in self.alternatives(index) {
                if let Some(sources) = self.prober.apply(&vec![(index, value)]).await? {
                    return Ok(Placement::new(sources, Basis::Conflicts));
                }
            }
        }
        Ok(placement)
    }

    /// Other valid values for a site: the members of its enum, or those of other objects.
    fn alternatives(&self, index: usize) -> Vec<Value> {
        let site = &self.object.sites[index];
        let mut values = match (site.value, &site.schema.choices[..]) {
            (Value::Bool(flag), _) => vec![Value::Bool(!flag)],
            (_, []) => self
                .knowledge
                .borrow()
                .values
                .of(self.object.patterns[index]),
            (_, choices) => choices.to_vec(),
        };
        values.retain(|value| value != site.value);
        values
    }

    /// Changes a site that shows no source together with the siblings that show none either.
    async fn change_with_siblings(
        &mut self,
        index: usize,
        basis: Basis,
    ) -> Result<Option<BTreeSet<Path>>, E> {
        let sites = &self.object.sites;
        let may_be_paired = |index: usize, basis| {
            basis == Basis::NoAnswer || !sites[index].schema.choices.is_empty()
        };
        if !may_be_paired(index, basis) {
            return Ok(None);
        }
        let parent = |index: usize| sites[index].pointer.parent();
        let is_sibling = |other: &usize| {
            *other != index
                && sites[*other].kind == SiteKind::Scalar
                && parent(*other) == parent(index)
        };
        let mut group = vec![(index, self.alternatives(index))];
        for sibling in (0..sites.len()).filter(is_sibling) {
            let changes_alone = match self.predict(sibling) {
                Prediction::Placed(placed) => {
                    !placed.sources.is_empty() && placed.variation.is_some()
                }
                Prediction::Unknown | Prediction::Ambiguous => false,
            };
            if changes_alone || !may_be_paired(sibling, basis) {
                continue;
            }
            let alone = self.prober.change(sibling, Effort::UntilConflict).await?;
            if alone.sources.is_empty() && may_be_paired(sibling, alone.basis) {
                group.push((sibling, self.alternatives(sibling)));
            }
        }
        let mut found = self.prober.change_together(&group).await?;
        let own = found.remove(&index);
        for (sibling, sources) in found {
            self.learn(sibling, Placement::new(sources, Basis::Conflicts));
        }
        Ok(own)
    }
}
