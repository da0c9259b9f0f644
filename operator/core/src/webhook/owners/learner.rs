//! What a sweep learns about the entries of one old version, and when an object may teach it.

use std::cell::RefCell;

use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    Answer, Mapping, MappingError, ObjectPaths, Probe, Sources, knowledge::Knowledge,
    mapper::Mapper,
};
use crate::model::Entry;

/// Maps the entries of one old version, object by object, and learns from each.
#[derive(Default)]
pub struct Learner {
    knowledge: RefCell<Knowledge>,
    /// Held by the object that is learning new paths, so that the others need not learn them too.
    turn: Mutex<()>,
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
