//! What a sweep learns about the entries of one old version, and when an object may teach it.

use std::{cell::RefCell, collections::BTreeSet};

use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    Answer, Mapping, ObjectPaths, Probe, Sources,
    contexts::{Confirmations, SeenValues, SettledObjects, context_of},
    mapper::Mapper,
    paths::SitePattern,
    rules::{PathRule, PathRules},
    search::DroppedPaths,
};
use crate::model::Entry;

pub enum MappingError {
    /// The webhook fails on the unchanged object too.
    UnreliableWebhook,
    /// The object has changed during the probes.
    Stale,
}

#[derive(Default)]
pub struct Learner {
    knowledge: RefCell<Knowledge>,
    /// Held by the object that is learning new paths, so that the others need not learn them too.
    turn: Mutex<()>,
}

#[derive(Default)]
pub(super) struct Knowledge {
    pub rules: PathRules,
    pub dropped: DroppedPaths,
    pub confirmations: Confirmations,
    pub settled: SettledObjects,
    pub values: SeenValues,
}

/// What one object teaches. It is shared once it is clear that the answers were about that object.
#[derive(Default)]
pub(super) struct Lessons {
    pub rules: Vec<(SitePattern, PathRule)>,
    pub dropped: Vec<u64>,
    /// Their sites were probed, and feed nothing.
    pub without_sources: BTreeSet<SitePattern>,
}

impl Lessons {
    fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.dropped.is_empty() && self.without_sources.is_empty()
    }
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
            return Ok(object.mapping(&Sources::new()));
        }
        self.knowledge.borrow_mut().values.add(object);
        let mut mapper = Mapper::new(object, ask, &self.knowledge, &self.turn);
        let mapping = mapper.run().await;
        self.knowledge.borrow_mut().add_certain(&mapper.lessons);
        let mapping = mapping?;
        // The rewrite fails if the object has changed, so only what outlasts it needs another read.
        let is_final = mapper.lessons.is_empty() && mapping.unanswered.is_empty();
        if is_final || !mapper.prober.has_probed() {
            return Ok(mapping);
        }

        let changed = read_if_changed().await?;
        let is_like = |(entries, content): &(Vec<Entry>, Value)| object.is_like(entries, content);
        if changed.as_ref().is_none_or(is_like) {
            self.knowledge.borrow_mut().add(object, mapper.lessons);
        }
        match changed {
            Some(_) => Err(MappingError::Stale.into()),
            None => Ok(mapping),
        }
    }
}

impl Knowledge {
    fn add_certain(&mut self, lessons: &Lessons) {
        for (pattern, rule) in lessons.rules.iter().filter(|(_, rule)| rule.is_certain()) {
            self.rules.add(*pattern, rule.clone());
        }
    }

    fn add(&mut self, object: &ObjectPaths, lessons: Lessons) {
        for (pattern, rule) in lessons.rules {
            self.rules.add(pattern, rule);
        }
        self.dropped.add(lessons.dropped);
        let context = context_of(object);
        for pattern in lessons.without_sources {
            self.confirmations.add(pattern, &context);
        }
    }
}
