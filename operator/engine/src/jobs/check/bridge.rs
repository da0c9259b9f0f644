//! What a check's findings mean where a migration comes before the release, and ends some of them.

use std::{collections::BTreeSet, rc::Rc};

use restow_core::{
    findings::{
        EntryFinding, Finding, FindingGroup, PlainWriteFinding, Reason, ReleaseFinding,
        RemovalFinding, UpgradeFinding, ValueFinding,
    },
    model::{Crd, Options},
    release::MovePlan,
};
use restow_crds::ManagedFields;

use super::{Answer, CheckedCrd};
use crate::cluster::AdmissionScope;

/// The way to the release, for one CRD. Without one, the release is taken to be applied as it is.
pub struct Bridge<'a> {
    /// The CRD during the migration.
    pub crd: &'a Crd,
    pub options: &'a Options,
    /// The versions that the migration retires.
    pub retire: BTreeSet<String>,
    /// The bridge stores and serves the release's storage version, and today's CRD did not.
    pub moves_storage: bool,
    /// The moves that come before the migration.
    pub moves: Option<Rc<MovePlan>>,
    /// Given unless the user wants every dry run.
    pub admission: Option<&'a AdmissionScope>,
    /// References are repaired after the migration.
    pub repairs: bool,
    /// The release's installer takes the last step, with the CRD exactly as the release has it.
    pub ends_before_install: bool,
}

impl Bridge<'_> {
    /// Moves what its steps will end to `due`, and drops what they make moot.
    pub(super) fn sort(&self, checked: &CheckedCrd, answer: &mut Answer) {
        self.note_converted_entries(answer);
        answer
            .problems
            .retain(|group| !self.is_moot(&group.finding));
        let ends = |group: &mut FindingGroup| self.ends(&group.finding, checked);
        let is_unread = |group: &mut FindingGroup| group.finding.unreadable_version().is_some();
        answer.due.extend(answer.problems.extract_if(.., ends));
        let keeps_entries = |group: &FindingGroup| group.finding.ends_by_migration();
        answer.needs_migration = answer
            .due
            .iter()
            .any(|group| !group.finding.ends_by_repair())
            || answer.problems.iter().any(keeps_entries)
            || self.moves_storage
            || checked.crd.needs_trim()
            || !self.retire.is_empty()
            || self.options.force;
        answer
            .due
            .extend(answer.not_checked.extract_if(.., is_unread));

        let migrates = answer.needs_migration;
        answer.blockers.retain_mut(|group| {
            let is_foreseen = !self.moves_storage || holds_in_any_version(&group.finding);
            let waits_for_clients = group.finding.reason() == Reason::StillServed;
            migrates && is_foreseen && !waits_for_clients && !is_unread(group)
        });
        answer.notices.retain(|group| match &group.finding {
            // What is closed now says nothing of what will be at the end.
            Finding::Upgrade(UpgradeFinding::Closed { .. }) => false,
            finding => !finding.ends_by_migration(),
        });
    }

    fn is_moot(&self, finding: &Finding) -> bool {
        let is_unserved_storage = matches!(
            finding,
            Finding::Removal(RemovalFinding::UnservedStorageNamed { .. })
        );
        self.moves_storage && (is_unserved_storage || finding.reason() == Reason::RetiringTarget)
    }

    fn ends(&self, finding: &Finding, checked: &CheckedCrd) -> bool {
        let next = checked.next.as_ref().unwrap_or(self.crd);
        let is_retired = |name: &String| self.retire.contains(name) || !next.resource.serves(name);
        match finding {
            Finding::Release(ReleaseFinding::DefaultsRefused { version, .. }) => {
                self.moves_storage && version == next.resource.storage()
            }
            _ if finding.reason() == Reason::NotMoved => self.moves.is_some(),
            _ if finding.ends_by_repair() => self.repairs,
            _ if finding.reason() == Reason::StillNamed => {
                finding.ends_by_migration() && self.options.managed_fields != ManagedFields::Keep
            }
            _ => finding.ends_by_migration() || finding.ends_by_retiring().is_some_and(is_retired),
        }
    }

    /// A migration converts the entries of an old version even if that is not retired. No write
    /// erases an object's owners then, unless a client comes back to that version.
    fn note_converted_entries(&self, answer: &mut Answer) {
        let plan = self.crd.version_plan(self.options.clone());
        let migrates = self.moves_storage || self.crd.needs_trim() || !self.retire.is_empty();
        for mut group in std::mem::take(&mut answer.problems) {
            if let Finding::PlainWrite(PlainWriteFinding::ErasesEntries { pair, paths, .. }) =
                &group.finding
                && (migrates || self.options.force)
                && !self.retire.contains(&pair.to)
                && plan.is_retiring(&pair.to)
                && plan.risk_to_clients_of(&pair.to).is_none()
            {
                let (pair, paths) = (pair.clone(), paths.clone());
                group.finding = PlainWriteFinding::ErasesEntriesThatReturn { pair, paths }.into();
                answer.notices.push(group);
            } else {
                answer.problems.push(group);
            }
        }
    }
}

/// The dry runs go to today's storage version. What they show about its schema says nothing of
/// the next one's.
fn holds_in_any_version(finding: &Finding) -> bool {
    matches!(
        finding,
        Finding::Value(ValueFinding::AdmissionWouldLoseData { .. })
            | Finding::Entry(EntryFinding::EntryKeysStripped)
    ) || !matches!(
        finding.reason(),
        Reason::WouldLoseData
            | Reason::WouldLoseOwners
            | Reason::UnmappedOwnership
            | Reason::Invalid
            | Reason::StillWritten
    )
}
