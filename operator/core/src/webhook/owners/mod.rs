//! Maps ownership across a conversion webhook, by asking the API server with dry runs.
//!
//! The server converts ownership on every write. A stranger's apply that changes one value of the
//! target version conflicts on the old paths which that value feeds: its *sources*.
//! `docs/webhooks.md` has the method.

mod asking;
mod contexts;
mod doubts;
mod elimination;
mod grant;
mod knowledge;
mod learner;
mod mapper;
mod paths;
mod probe;
mod prober;
mod removal;
mod rivals;
mod rules;
mod search;
mod stashes;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{FieldSet, Path, Site, Variation};

use crate::model::Entry;

pub use learner::Learner;
pub use paths::ObjectPaths;
pub use probe::{Answer, Probe};

/// The sources of each site, by the site's index.
type Sources = BTreeMap<usize, BTreeSet<Path>>;

/// What is known of one site's sources.
#[derive(Clone, Debug)]
struct Placement {
    /// Those from a rule include paths that nobody owns.
    sources: BTreeSet<Path>,
    /// A change of the site alone that the server answers with exactly these.
    variation: Option<Variation>,
    basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Basis {
    Rule,
    /// The answer to an apply.
    Conflicts,
    /// The answer to a patch, or what is left when all else has a place.
    Inference,
    NoAnswer,
}

impl Placement {
    fn new(sources: BTreeSet<Path>, basis: Basis) -> Self {
        Self {
            sources,
            variation: None,
            basis,
        }
    }

    fn has_moved(&self, site: &Site) -> bool {
        let is_in_place = |source: &Path| site.path.starts_with(source);
        !self.sources.is_empty() && !self.sources.iter().any(is_in_place)
    }
}

/// From each old path to the paths in the target, as users see them.
pub type PathMoves = BTreeMap<String, BTreeSet<String>>;

/// Where the entries of one old version go, for one object.
#[derive(Debug, Default)]
pub struct Mapping {
    entries: Vec<(Entry, MappedEntry)>,
    /// Target paths whose probes got no answer, and whose owner is in doubt.
    pub unanswered: BTreeSet<String>,
}

/// What one entry owns in the target version, and what has become of its paths.
#[derive(Debug, Default)]
pub struct MappedEntry {
    pub fields: FieldSet,
    pub moves: PathMoves,
    pub dropped: BTreeSet<String>,
}

impl Mapping {
    pub fn of(&self, entry: &Entry) -> Option<&MappedEntry> {
        self.entries
            .iter()
            .find(|(old, _)| old == entry)
            .map(|(_, mapped)| mapped)
    }
}

/// What was learned, by manager and old version.
#[derive(Clone, Debug, Default)]
pub struct Moves(pub BTreeMap<(String, String), PathMoves>);

impl Moves {
    pub fn add(&mut self, manager: &str, version: &str, moves: &PathMoves) {
        let known = self
            .0
            .entry((manager.to_owned(), version.to_owned()))
            .or_default();
        for (old, new) in moves {
            known
                .entry(old.clone())
                .or_default()
                .extend(new.iter().cloned());
        }
    }
}

/// Why the probes of an object say nothing about it.
pub enum MappingError {
    /// The webhook fails on the unchanged object too.
    UnreliableWebhook,
    /// The object has changed during the probes.
    Stale,
}
