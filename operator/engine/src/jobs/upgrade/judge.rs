//! What a check's findings mean to an upgrade, whose own steps end some of them.

use restow_core::{
    findings::{
        EntryFinding, Finding, FindingGroup, PlainWriteFinding, Reason, ReferenceFinding,
        RemovalFinding, Severity, UpgradeFinding, ValueFinding,
    },
    model::VersionPlan,
};
use restow_crds::ManagedFields;

use super::{UpgradeJob, UpgradeStep};
use crate::jobs::check::{Answer, ReferenceSearch, take_accepted};

impl UpgradeJob<'_> {
    /// What is left of a check's findings once these steps are taken into account.
    pub(super) fn judge(&self, answer: Answer, steps: &[UpgradeStep]) -> Vec<FindingGroup> {
        let has_bridge = steps.iter().any(UpgradeStep::is_store);
        let migrates = steps.iter().any(UpgradeStep::is_migration);
        let mut answer = self.with_acceptance(answer, steps);
        answer
            .problems
            .retain(|group| match group.finding.reason() {
                Reason::RetiringTarget => !has_bridge,
                Reason::StillNamed if self.options.managed_fields == ManagedFields::Keep => true,
                _ if is_reference(&group.finding) => !steps.contains(&UpgradeStep::Repair),
                _ => !is_cured_by_migration(&group.finding),
            });
        answer.blockers.retain(|group| {
            let is_foreseen = !has_bridge || holds_in_any_version(&group.finding);
            migrates && is_foreseen && group.finding.reason() != Reason::StillServed
        });
        answer.notices.retain(|group| match &group.finding {
            // The report says what is closed at the end.
            Finding::Upgrade(UpgradeFinding::Closed { .. }) => false,
            _ => !is_cured_by_migration(&group.finding),
        });
        let stops = [answer.problems, answer.blockers, answer.not_checked].concat();
        [Self::as_blockers(stops), answer.notices].concat()
    }

    pub(super) fn with_acceptance(&self, mut answer: Answer, steps: &[UpgradeStep]) -> Answer {
        if steps.contains(&UpgradeStep::Install) {
            answer
                .problems
                .extend(helm_releases_left_behind(&mut answer.notices));
        }
        answer.accept(self.accepted);
        answer
    }

    /// What a search could not see. Some of it blocks, unless the user accepts that.
    pub(super) fn unsearched(&self, references: &ReferenceSearch) -> Vec<FindingGroup> {
        let (mut not_checked, notices) = references.gaps();
        let cannot_search = Finding::Reference(ReferenceFinding::SearchForbidden);
        if self.repairs && notices.iter().any(|group| group.finding == cannot_search) {
            let cause = "this user cannot list every kind, as --repair must".to_owned();
            not_checked.push(Finding::Forbidden { cause }.into());
        }
        [self.unless_accepted(not_checked), notices].concat()
    }

    pub(super) fn unless_accepted(&self, mut found: Vec<FindingGroup>) -> Vec<FindingGroup> {
        let accepted = take_accepted(&mut found, self.accepted, "");
        [accepted, Self::as_blockers(found)].concat()
    }

    /// A check can count as a problem what is only a notice to a migration.
    pub(super) fn as_blockers(found: Vec<FindingGroup>) -> Vec<FindingGroup> {
        let as_blocker = |group: FindingGroup| match group.finding.blocks() {
            true => group,
            false => FindingGroup {
                finding: UpgradeFinding::InTheWay(Box::new(group.finding)).into(),
                ..group
            },
        };
        found.into_iter().map(as_blocker).collect()
    }
}

/// Whether a repair would end it.
pub(super) fn is_reference(finding: &Finding) -> bool {
    matches!(
        finding.reason(),
        Reason::StillReferenced | Reason::InHelmRelease
    )
}

pub(super) fn is_cured_by_migration(finding: &Finding) -> bool {
    matches!(
        finding,
        Finding::Removal(RemovalFinding::StillStored { .. })
            | Finding::Removal(RemovalFinding::UnservedButInUse { .. })
            | Finding::UnprovenTrim { .. }
            | Finding::Removal(RemovalFinding::StillNamed { .. })
            | Finding::EntriesInRemovedVersion { .. }
    )
}

/// A migration converts the entries of an old version even if that is not retired. No write erases
/// an object's owners then, unless a client comes back to that version.
pub(super) fn note_converted_entries(answer: &mut Answer, plan: &VersionPlan) {
    for mut group in std::mem::take(&mut answer.problems) {
        if let Finding::PlainWrite(PlainWriteFinding::ErasesEntries { pair, paths, .. }) =
            &group.finding
            && plan.is_retiring(&pair.to)
            && plan.risk_to_clients_of(&pair.to).is_none()
        {
            let (pair, paths) = (pair.clone(), paths.clone());
            group.finding = PlainWriteFinding::ErasesEntriesThatReturn { pair, paths }.into();
        }
        match group.finding.reason() == Reason::WouldLoseOwners && !group.finding.blocks() {
            true => answer.notices.push(group),
            false => answer.problems.push(group),
        }
    }
}

/// Helm gets past its own record only if it is Helm that removes the version.
fn helm_releases_left_behind(notices: &mut Vec<FindingGroup>) -> Vec<FindingGroup> {
    let mut problems = Vec::new();
    notices.retain(|group| {
        let Finding::Reference(ReferenceFinding::InHelmReleaseOfCrd { version }) = &group.finding
        else {
            return true;
        };
        let finding = ReferenceFinding::InHelmRelease {
            version: version.clone(),
            severity: Severity::Blocker,
        };
        problems.push(FindingGroup {
            finding: Finding::Reference(finding),
            ..group.clone()
        });
        false
    });
    problems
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
