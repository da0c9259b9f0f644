//! What the plan for an object can ask the server, and the answers so far.

use std::collections::BTreeMap;

use crate::{
    model::{VersionPair, View},
    webhook::{ValueCheck, owners::Mapping},
};

/// What a plan needs to know.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    View(String),
    /// Where the paths of this version's entries are in the target.
    Mapping(String),
    /// What a conversion webhook does to the values on this way.
    Values(VersionPair),
}

/// The answers so far, all for one `resourceVersion`.
#[derive(Debug, Default)]
pub struct Evidence {
    pub views: BTreeMap<String, View>,
    pub mappings: BTreeMap<String, Mapping>,
    pub values: BTreeMap<VersionPair, ValueCheck>,
    /// Someone has written the object since the resource settled, which stored it anew.
    pub is_in_storage_version: bool,
}

impl Evidence {
    pub fn view(&self, version: &str) -> Result<&View, Question> {
        self.views
            .get(version)
            .ok_or_else(|| Question::View(version.to_owned()))
    }

    /// The view through `version`, or else any that is at hand.
    pub fn nearest_view(&self, version: &str) -> Result<&View, Question> {
        self.view(version)
            .or_else(|question| self.views.values().next().ok_or(question))
    }

    pub fn mapping(&self, version: &str) -> Result<&Mapping, Question> {
        self.mappings
            .get(version)
            .ok_or_else(|| Question::Mapping(version.to_owned()))
    }

    pub fn values(&self, from: &str, to: &str) -> Result<&ValueCheck, Question> {
        let pair = VersionPair {
            from: from.to_owned(),
            to: to.to_owned(),
        };
        self.values.get(&pair).ok_or(Question::Values(pair))
    }
}
