//! Migrates a CRD to the release's storage version, and to no other.

use std::{collections::BTreeSet, time::Duration};

use restow_core::{
    findings::{EntryFinding, Finding, FindingGroup, Reason, UpgradeFinding},
    model::{Crd, MOVE_VERSION, Options},
    release::Upgrade,
};
use restow_crds::{ManagedFields, State};

use super::{CrdUpgrade, UpgradeJob, UpgradeStep};
use crate::{
    cluster::Failure,
    migration::{Job, Snapshot, complete},
    write::crd_editor::EditError,
};

impl UpgradeJob<'_> {
    pub(super) async fn migrate(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        if matches!(crd.next_step(), Some(UpgradeStep::Migrate { .. })) {
            self.sweep_until_clear(crd, self.options.force).await?;
            match crd.migration.as_mut().filter(|_| crd.moves.is_some()) {
                Some(snapshot) => {
                    (snapshot.converted_managers, snapshot.not_moved) = crd.managers_before.clone();
                    snapshot
                        .not_moved
                        .retain(|writer| writer.moved_to.is_none());
                }
                None => drop_foreseen_notices(crd),
            }
            // The sweep has waited until the new version is stored. If it has found a value at
            // stake, no other write is made.
            let blockers = crd.all_findings().filter(|group| group.blocks());
            let reasons = Vec::from_iter(blockers.map(|group| group.finding.reason()));
            if reasons.iter().all(|reason| *reason == Reason::Invalid)
                && self.drop_old_defaults(crd).await?
                && !reasons.is_empty()
            {
                self.sweep_until_clear(crd, false).await?;
            }
            crd.done += usize::from(!crd.is_blocked());
        }
        Ok(())
    }

    /// Unless the CRD is blocked afterwards, the versions that the release drops are removable, but
    /// for the entries of clients that only closing will stop.
    pub(super) async fn sweep_until_clear(
        &self,
        crd: &mut CrdUpgrade,
        force: bool,
    ) -> Result<(), EditError> {
        let (now, _) = self.cluster.crd(&crd.name).await?;
        let next = self.release.crds[&crd.name].crd()?;
        let mut closing = Upgrade {
            now: &now,
            next: &next,
        }
        .leaving();
        closing.retain(|_| crd.closed.is_none());
        // The installer that follows `--prepare` is what replaces the old controller.
        let mut accepted = self.accepted.iter();
        let goes_on = self.prepares_only
            || accepted.any(|given| given.covers(Reason::StillWritten, &crd.name));
        // The moves have saved the objects, and have put every entry in their own version.
        let mut job = self.clone();
        let has_moved = now.resource.version(MOVE_VERSION).is_some();
        if has_moved && crd.steps.iter().all(|step| !step.is_store()) {
            (job.sweep.backup, job.options.managed_fields) = (None, ManagedFields::Convert);
        }
        let options = Options {
            retire: self.retired(&now, &next),
            closing: if goes_on {
                closing.clone()
            } else {
                BTreeSet::new()
            },
            force,
            // Closing has waited already.
            settle: match crd.closed {
                Some(_) => Duration::ZERO,
                None => self.options.settle,
            },
            ..job.options.clone()
        };
        let mut snapshot = job.sweep(&next, options.clone()).await?;
        if only_waits_for_clients(&snapshot, &options) {
            // The release goes on serving their version, so their entries may stay in it.
            let kept = snapshot.blockers().cloned().map(as_kept).collect();
            let options = Options {
                managed_fields: ManagedFields::Keep,
                ..options
            };
            snapshot = followed_by(snapshot, job.sweep(&next, options).await?);
            snapshot.findings = [snapshot.findings, kept].concat();
        }
        for group in &mut snapshot.findings {
            explain_old_clients(&mut group.finding, &closing);
        }
        let (state, is_blocked) = (snapshot.state, snapshot.blockers().next().is_some());
        let is_removable = snapshot
            .versions
            .iter()
            .filter(|version| !(goes_on && closing.contains(&version.name)))
            .all(|version| version.removable || next.resource.version(&version.name).is_some());
        crd.migration = Some(match crd.migration.take() {
            Some(earlier) => followed_by(earlier, snapshot),
            None => snapshot,
        });
        match state {
            State::Stopped => Err(Failure::Stopped.into()),
            State::Done if is_removable => Ok(()),
            _ if is_blocked => Ok(()),
            _ => Err(EditError::Blocked(Finding::Contended)),
        }
    }

    /// A migration starts over when its CRD changes. This one must not go on to another version.
    async fn sweep(&self, next: &Crd, options: Options) -> Result<Snapshot, EditError> {
        let cluster = self.cluster.until(self.cluster.stop().child_token());
        let is_reverted = |snapshot: &Snapshot| snapshot.storage_version != next.resource.storage();
        let follower = self.progress.follow(&next.name);
        let show = |snapshot: Snapshot| match is_reverted(&snapshot) {
            true => cluster.stop().cancel(),
            false => follower(snapshot),
        };
        let job = Job {
            crd: next.name.clone(),
            options,
            sweep: self.sweep.clone(),
        };
        let snapshot = complete(&cluster, job, &show).await?;
        let has_damage =
            snapshot.has_blocker(Reason::EntriesDamaged) || snapshot.has_blocker(Reason::DataLost);
        if is_reverted(&snapshot) && !has_damage {
            let now = self.cluster.definition(&next.name).await?;
            return Err(EditError::reverted(&now));
        }
        Ok(snapshot)
    }
}

fn explain_old_clients(finding: &mut Finding, closing: &BTreeSet<String>) {
    if let Finding::Entry(EntryFinding::StillWritten {
        version,
        target,
        severity,
        managers,
    }) = finding.clone()
        && closing.contains(&version)
    {
        *finding = UpgradeFinding::WrittenToTheLast {
            version,
            target,
            severity,
            managers,
        }
        .into();
    }
}

/// The migration says what it did, in place of what was foreseen. But where it saw fewer objects
/// lose a value, someone else's write came first, and only the plan names those.
fn drop_foreseen_notices(crd: &mut CrdUpgrade) {
    let Some(snapshot) = &mut crd.migration else {
        return;
    };
    let is_loss = |group: &FindingGroup| group.finding.reason() == Reason::LossAccepted;
    let losses = |groups: &[FindingGroup]| -> i64 {
        groups
            .iter()
            .filter(|group| is_loss(group))
            .map(|group| group.count)
            .sum()
    };
    let has_missed_some = losses(&snapshot.findings) < losses(&crd.findings);
    snapshot
        .findings
        .retain(|group| !(has_missed_some && is_loss(group)));
    crd.findings.retain(|group| {
        (has_missed_some && is_loss(group)) || !is_told_by_migration(group.finding.reason())
    });
}

fn is_told_by_migration(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::LossAccepted
            | Reason::StillWritten
            | Reason::DefaultsDropped
            | Reason::PathsDropped
            | Reason::ChangedByAdmission
            | Reason::ChangedByConversion
    )
}

/// Whether all that is left are entries in versions which stay.
fn only_waits_for_clients(snapshot: &Snapshot, options: &Options) -> bool {
    snapshot.state == State::Blocked
        && snapshot.is_counted
        && snapshot.has_blocker(Reason::StillServed)
        && snapshot
            .blockers()
            .all(|group| group.finding.reason() == Reason::StillServed)
        && snapshot
            .entries
            .iter()
            .all(|row| !options.retire.contains(&row.version))
}

fn as_kept(group: FindingGroup) -> FindingGroup {
    match group.finding {
        Finding::Entry(EntryFinding::StillServed {
            version, managers, ..
        }) => FindingGroup {
            finding: UpgradeFinding::EntriesKept { version, managers }.into(),
            ..group
        },
        _ => group,
    }
}

/// Where the later sweep has left the CRD, with what both have done.
fn followed_by(earlier: Snapshot, mut later: Snapshot) -> Snapshot {
    let is_news = |group: &&FindingGroup| {
        is_told_by_migration(group.finding.reason())
            && later
                .findings
                .iter()
                .all(|told| told.finding != group.finding)
    };
    let notices = Vec::from_iter(earlier.notices().filter(is_news).cloned());
    later.findings.extend(notices);
    later.objects.rewritten = later.objects.rewritten.max(earlier.objects.rewritten);
    later.converted_managers = [earlier.converted_managers, later.converted_managers].concat();
    later.not_moved = earlier.not_moved;
    later
}
