//! Maps one object: by the rules where they hold, and by probes that teach new ones where not.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use restow_fields::{Path, SiteKind};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    Answer, Basis, Mapping, MappingError, ObjectPaths, Placement, Probe, Sources,
    knowledge::{Knowledge, Lessons},
    paths::SitePattern,
    prober::Prober,
    rules::{self, PathRule, Prediction},
    stashes::set_stashes_aside,
};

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

impl<'s, E: From<MappingError>, A: AsyncFn(Probe) -> Result<Answer, E>> Mapper<'s, A> {
    pub fn new(
        object: &'s ObjectPaths<'s>,
        ask: A,
        knowledge: &'s RefCell<Knowledge>,
        turn: &'s Mutex<()>,
    ) -> Self {
        Self {
            object,
            prober: Prober::new(object, ask),
            knowledge,
            lessons: Lessons::default(),
            placements: BTreeMap::new(),
            rules: HashMap::new(),
            turn,
            own_turn: None,
        }
    }

    pub async fn run(&mut self) -> Result<Mapping, E> {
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
        let (sources, _) = self.sources();
        Ok(Mapping {
            unanswered,
            ..self.object.mapping(&sources)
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

    pub(super) fn predict(&mut self, index: usize) -> Prediction {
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
}
