//! What a check says about one CRD.

use restow_crds::{ManagerEntries, VersionReport};
use serde::Serialize;

use crate::plan::{FindingGroup, Reason};

/// The greatest of several is their sum: one certain problem outweighs any doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Safe,
    Unknown,
    NotSafe,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub name: String,
    pub storage_version: String,
    pub stored_versions: Vec<String>,
    pub versions: Vec<VersionReport>,
    /// Those with entries in the versions in question.
    pub managers: Vec<ManagerEntries>,
    /// Why it is not safe.
    pub problems: Vec<FindingGroup>,
    /// What a migration would meet.
    pub blockers: Vec<FindingGroup>,
    pub not_checked: Vec<FindingGroup>,
    pub notices: Vec<FindingGroup>,
    /// The way to make the versions removable.
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub struct Step {
    pub text: String,
    /// `None` where only the user knows it.
    pub command: Option<String>,
}

impl Answer {
    pub fn verdict(&self) -> Verdict {
        if !self.problems.is_empty() {
            Verdict::NotSafe
        } else if !self.not_checked.is_empty() {
            Verdict::Unknown
        } else {
            Verdict::Safe
        }
    }

    /// As a problem if it blocks, and otherwise as a notice.
    pub(super) fn add(&mut self, group: FindingGroup) {
        if group.finding.blocks() {
            self.problems.push(group);
        } else {
            self.notices.push(group);
        }
    }

    pub(super) fn has_problem(&self, reason: Reason) -> bool {
        self.problems
            .iter()
            .any(|group| group.finding.reason() == reason)
    }
}
