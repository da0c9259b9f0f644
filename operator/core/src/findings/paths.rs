//! The paths that a finding names.

use std::collections::BTreeSet;

/// An object can lose thousands of paths, and a finding is kept for each blocked object.
const MAX_LISTED: usize = 20;

/// The first few of a set of paths, and the number of the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathList {
    listed: Vec<String>,
    omitted: usize,
}

impl PathList {
    pub fn listed(&self) -> &[String] {
        &self.listed
    }

    pub fn omitted(&self) -> usize {
        self.omitted
    }

    /// `None` if there is no path, and so nothing to report.
    pub fn unless_empty(paths: impl IntoIterator<Item = String>) -> Option<Self> {
        Some(Self::from_iter(paths)).filter(|paths| !paths.listed.is_empty())
    }
}

impl FromIterator<String> for PathList {
    fn from_iter<I: IntoIterator<Item = String>>(paths: I) -> Self {
        let all = BTreeSet::from_iter(paths);
        Self {
            omitted: all.len().saturating_sub(MAX_LISTED),
            listed: all.into_iter().take(MAX_LISTED).collect(),
        }
    }
}
