//! Where a migration stands, and the one report that both front ends make of that.

use std::collections::BTreeSet;

use restow_core::{
    findings::{EntryFinding, Finding, FindingGroup, Reason, Restoration, Wording},
    model::VersionPlan,
    proof::{SweepState, Writer, Writers},
    webhook::owners::Moves,
};
use restow_crds::{Checkpoint, ManagerEntries, ObjectCounts, Report, State, VersionReport};

use super::pinned::PinnedCrd;

/// Where one CRD's migration stands. Every report of it is made from this.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub crd_uid: String,
    pub crd_generation: i64,
    pub state: State,
    /// What a settling migration waits for.
    pub waiting_for: String,
    pub storage_version: String,
    pub target_version: String,
    pub stored_versions: Vec<String>,
    /// An object may be stored in an old version.
    pub needs_trim: bool,
    pub versions: Vec<VersionReport>,
    pub objects: ObjectCounts,
    /// Every object has been dealt with once.
    pub is_complete: bool,
    /// A whole list has shown every object's entries.
    pub is_counted: bool,
    /// The entries in every version.
    pub entries: Vec<ManagerEntries>,
    pub stale_managers: Vec<ManagerEntries>,
    pub converted_managers: Vec<ManagerEntries>,
    pub moves: Moves,
    /// Who had written which version when the sweep began.
    pub writers: Writers,
    /// Those of them in a retiring version that had not written another since.
    pub not_moved: Vec<Writer>,
    pub findings: Vec<FindingGroup>,
    /// Another round could get further with nobody acting.
    pub may_clear_by_itself: bool,
    pub checkpoint: Option<Checkpoint>,
}

impl Snapshot {
    pub fn of(pinned: &PinnedCrd, sweep: &SweepState, state: State) -> Self {
        let PinnedCrd { crd, plan, .. } = pinned;
        let entries = sweep
            .counts()
            .map(|counts| counts.entries.list())
            .unwrap_or_default();
        let is_counted = sweep.counts().is_some_and(|counts| counts.unreadable == 0);
        let stale = entries.iter().filter(|row| plan.is_retiring(&row.version));
        let mut about_crd = entries_in_removed_versions(plan, &entries);
        about_crd.extend(plan.unknown_versions().chain(plan.unproven_trim()));
        let mut not_moved = sweep
            .writers()
            .of_versions(|version| plan.is_retiring(version));
        not_moved.retain(|writer| writer.moved_to.is_none());
        let mut versions = versions(plan, &entries);
        for version in &mut versions {
            version.removable &= is_counted;
        }
        Self {
            crd_uid: crd.uid.clone(),
            crd_generation: crd.generation,
            state,
            waiting_for: String::new(),
            storage_version: plan.resource.storage().to_owned(),
            target_version: plan.target.clone(),
            stored_versions: crd.stored.listed.clone(),
            needs_trim: crd.needs_trim(),
            versions,
            objects: sweep.object_counts(),
            is_complete: sweep.is_complete(),
            is_counted,
            stale_managers: stale.cloned().collect(),
            entries,
            converted_managers: sweep.converted(),
            moves: sweep.moves().clone(),
            writers: sweep.writers().clone(),
            not_moved,
            findings: sweep.findings(&about_crd),
            may_clear_by_itself: sweep.may_clear_by_itself(),
            checkpoint: sweep.checkpoint(),
        }
    }

    pub fn blockers(&self) -> impl Iterator<Item = &FindingGroup> {
        self.findings.iter().filter(|group| group.blocks())
    }

    pub fn notices(&self) -> impl Iterator<Item = &FindingGroup> {
        self.findings.iter().filter(|group| !group.blocks())
    }

    pub fn has_blocker(&self, reason: Reason) -> bool {
        self.blockers()
            .any(|group| group.finding.reason() == reason)
    }

    /// Whether a write has damaged entries, and they are not back.
    pub fn has_missing_entries(&self) -> bool {
        self.findings.iter().any(|group| match group.finding {
            Finding::Entry(EntryFinding::EntriesDamaged { restoration, .. }) => {
                restoration != Restoration::Done
            }
            _ => false,
        })
    }

    /// What shows that the cluster is broken already.
    pub fn breakage(&self) -> impl Iterator<Item = &FindingGroup> {
        let all = self.blockers().chain(self.notices());
        all.filter(|group| group.finding.reason().is_breakage())
    }

    pub fn report(&self, wording: &Wording) -> Report {
        Report {
            crd_generation: self.crd_generation,
            state: self.state,
            storage_version: self.storage_version.clone(),
            target_version: self.target_version.clone(),
            stored_versions: self.stored_versions.clone(),
            trimmed: self
                .stored_versions
                .iter()
                .all(|version| *version == self.storage_version),
            versions: self.versions.clone(),
            objects: self.objects,
            converted_managers: self.converted_managers.clone(),
            stale_managers: self.stale_managers.clone(),
            blockers: self.blockers().map(|group| group.cause(wording)).collect(),
            notices: self.notices().map(|group| group.cause(wording)).collect(),
        }
    }
}

/// Every version that the CRD, an entry or the user names.
fn versions(plan: &VersionPlan, entries: &[ManagerEntries]) -> Vec<VersionReport> {
    let resource = &plan.resource;
    let named: BTreeSet<_> = entries
        .iter()
        .map(|row| &row.version)
        .chain(&plan.options.retire)
        .collect();
    let undefined = named
        .into_iter()
        .filter(|name| resource.version(name).is_none());
    let report = |name: &String| {
        let rows = entries.iter().filter(|row| row.version == *name);
        let entries = rows.map(|row| row.entries).sum();
        let may_be_stored = plan.possibly_stored().any(|stored| stored == name);
        VersionReport {
            name: name.clone(),
            defined: resource.version(name).is_some(),
            served: resource.serves(name),
            deprecated: resource
                .version(name)
                .is_some_and(|version| version.deprecated),
            stored: plan.stored.lists(name),
            entries,
            removable: !may_be_stored && entries == 0 && *name != plan.target,
        }
    };
    resource
        .versions
        .iter()
        .map(|version| &version.name)
        .chain(undefined)
        .map(report)
        .collect()
}

fn entries_in_removed_versions(plan: &VersionPlan, entries: &[ManagerEntries]) -> Vec<Finding> {
    let removed = entries
        .iter()
        .filter(|row| plan.resource.version(&row.version).is_none());
    let finding = |row: &ManagerEntries| Finding::EntriesInRemovedVersion {
        version: row.version.clone(),
        managers: [row.manager.clone()].into(),
    };
    removed.map(finding).collect()
}
