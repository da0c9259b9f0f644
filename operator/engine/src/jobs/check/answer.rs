//! What a check says about one CRD.

use std::collections::{BTreeMap, BTreeSet};

use restow_core::{
    findings::{Acceptance, FindingGroup, Reason, Weight},
    model::ObjectName,
    proof::Writer,
};
use restow_crds::{ManagerEntries, VersionReport};
use serde::Serialize;

/// The objects that hold old defaults which the release's storage version refuses, with the paths.
pub type RefusedDefaults = BTreeMap<ObjectName, BTreeSet<String>>;

/// The greatest of several is their sum: one certain problem outweighs any doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Safe,
    Unknown,
    NotSafe,
}

/// What a check says about one CRD. Its verdict follows from its findings.
#[derive(Debug, Default)]
pub struct Answer {
    pub name: String,
    pub storage_version: String,
    pub stored_versions: Vec<String>,
    pub has_objects: bool,
    pub versions: Vec<VersionReport>,
    /// Those with entries in the versions in question.
    pub managers: Vec<ManagerEntries>,
    /// The same, with their objects and whether they have moved.
    pub writers: Vec<Writer>,
    /// Why it is not safe.
    pub problems: Vec<FindingGroup>,
    /// What a migration would meet.
    pub blockers: Vec<FindingGroup>,
    pub not_checked: Vec<FindingGroup>,
    pub notices: Vec<FindingGroup>,
    /// What a step on the bridge will end. It stands in the way only once that step is past.
    pub due: Vec<FindingGroup>,
    /// The bridge has anything to migrate.
    pub needs_migration: bool,
    pub refused_defaults: RefusedDefaults,
    /// The lines of a Conversion that may keep the values which the release drops.
    pub draft: Vec<String>,
    /// The question is about a version that is served today.
    pub takes_served_version: bool,
    /// The way to make the versions removable.
    pub steps: Vec<Advice>,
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

    pub fn accept(&mut self, accepted: &[Acceptance]) {
        self.notices
            .extend(take_accepted(&mut self.problems, accepted, &self.name));
        self.notices
            .extend(take_accepted(&mut self.not_checked, accepted, &self.name));
        if self.verdict() == Verdict::Safe {
            self.steps.clear();
        }
    }

    /// All that forbids the removal now, each as a blocker.
    pub fn in_the_way(self) -> Vec<FindingGroup> {
        as_blockers([self.problems, self.not_checked, self.due].concat())
    }

    /// All that no step on the bridge will end: the blockers, and then the notices.
    pub fn beyond_the_bridge(self) -> Vec<FindingGroup> {
        let blockers = as_blockers([self.problems, self.blockers, self.not_checked].concat());
        [blockers, self.notices].concat()
    }

    /// As a problem if it blocks, and otherwise as a notice.
    pub(super) fn add(&mut self, group: FindingGroup) {
        if group.blocks() {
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

/// Takes out the findings that the user accepts, and gives them as notices. `crd` is empty for
/// those that concern all CRDs.
pub fn take_accepted(
    groups: &mut Vec<FindingGroup>,
    accepted: &[Acceptance],
    crd: &str,
) -> Vec<FindingGroup> {
    let is_accepted = |group: &mut FindingGroup| {
        let (finding, mut accepted) = (&group.finding, accepted.iter());
        finding.can_be_accepted()
            && accepted.any(|given| given.covers(finding.reason(), finding.crd().unwrap_or(crd)))
    };
    let accepted = groups.extract_if(.., is_accepted);
    accepted
        .map(|group| group.with_weight(Weight::Accepted))
        .collect()
}

pub fn as_blockers(groups: Vec<FindingGroup>) -> Vec<FindingGroup> {
    let groups = groups.into_iter();
    groups
        .map(|group| group.with_weight(Weight::InTheWay))
        .collect()
}

/// One thing that the user must do before the versions in question are removable.
#[derive(Debug, PartialEq)]
pub struct Advice {
    pub text: String,
    /// `None` where only the user knows it.
    pub command: Option<String>,
    /// It only asks the user to move clients, which a report says once for all CRDs.
    pub moves_clients: bool,
}
