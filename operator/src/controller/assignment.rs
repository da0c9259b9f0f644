//! What the dispatcher tells a worker about its CRD.

use super::{policies::Instruction, watched_crd::Outline};

/// All that a worker is told of its CRD. A change of it can prompt a round.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub uid: String,
    pub generation: i64,
    pub outline: Outline,
    pub stored_versions: Vec<String>,
    /// It can change while `stored_versions` stays, when a command proves someone else's trim.
    pub needs_trim: bool,
    pub instruction: Instruction,
    /// The values of the request annotations that concern this CRD.
    pub request: String,
    /// The migrator built into Kubernetes is at work.
    pub storage_migrating: bool,
}

impl Assignment {
    /// Whether a round that began under `earlier` must stop.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        self.uid != earlier.uid
            || self.generation > earlier.generation
            || self.instruction != earlier.instruction
    }

    /// Whether it calls for another round.
    pub fn is_news_since(&self, earlier: &Self) -> bool {
        self.supersedes(earlier)
            || self.request != earlier.request
            || self.outline != earlier.outline
            || self.needs_trim != earlier.needs_trim
            || self.stored_versions != earlier.stored_versions
            || self.storage_migrating != earlier.storage_migrating
    }
}
