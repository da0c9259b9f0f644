//! Closes what the release removes, and looks at the cluster as it is then. The plan was only a
//! forecast.

use std::collections::BTreeSet;

use restow_core::{
    findings::{Finding, FindingGroup, RemovalFinding},
    release::Definition,
};

use super::{
    CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep,
    judge::{is_cured_by_migration, is_reference},
};
use crate::{
    jobs::check::{Answer, Check, CheckQuestion, ReferenceSearch},
    write::crd_editor::EditError,
};

/// What has come since the plan is migrated or repaired, and then verified again. So is a CRD whose
/// spec has changed meanwhile, as it does when a `caBundle` is injected.
const ROUNDS: usize = 4;

impl UpgradeJob<'_> {
    /// Afterwards, each CRD that the release changes is verified, unless one of them is blocked.
    pub(super) async fn close_and_verify(&self, outcome: &mut UpgradeOutcome) {
        let names = BTreeSet::from_iter(self.release.crds.keys().cloned());
        for round in 1..=ROUNDS {
            let is_last = round == ROUNDS;
            self.for_each(outcome, async |crd| self.close(crd).await)
                .await;
            if !self.may_go_on(outcome) {
                return;
            }
            let question = CheckQuestion::Release(self.release);
            let references = ReferenceSearch::anew(self.cluster, question, &names, self.depth);
            let check = self.check_as_it_is(&references);
            self.for_each(outcome, async |crd| self.verify(&check, crd, is_last).await)
                .await;
            outcome.add_new(self.unsearched(&references));
            if self.may_go_on(outcome) {
                self.repair_references(outcome, |crd| crd.has_late_references)
                    .await;
            }
            self.for_each(outcome, async |crd| {
                self.drop_stale_proof(crd, is_last).await
            })
            .await;
            let is_open = |crd: &CrdUpgrade| crd.is_replaced && crd.verified.is_none();
            if !self.may_go_on(outcome) || !outcome.crds.iter().any(is_open) {
                return;
            }
        }
    }

    /// Sends no dry run, and takes nothing for granted that a step of the plan would bring.
    pub(super) fn check_as_it_is<'c>(&'c self, references: &'c ReferenceSearch<'c>) -> Check<'c> {
        Check {
            cluster: self.cluster,
            question: CheckQuestion::Release(self.release),
            allow_loss: self.options.allow_loss.clone(),
            concurrency: self.sweep.concurrency,
            may_dry_run: false,
            references,
            upgrade: Some(&self.options),
        }
    }

    async fn close(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        if !crd.is_replaced || crd.closed.is_some() {
            return Ok(());
        }
        let released = self.released(&crd.name)?;
        let closure = |now: &Definition| match now.storage() == released.storage() {
            true => Ok(now.closure_before(&released, &self.options.allow_loss)?),
            false => Err(EditError::reverted(now)),
        };
        crd.is_touched = true;
        crd.closed = Some(self.editor(&crd.name).close(closure, self.wait()).await?);
        Ok(())
    }

    async fn verify(
        &self,
        check: &Check<'_>,
        crd: &mut CrdUpgrade,
        is_last: bool,
    ) -> Result<(), EditError> {
        let Some(closed) = &crd.closed else {
            return Ok(());
        };
        let verified = closed.verify(check, |answer| self.in_the_way(answer, crd));
        let found = match verified.await {
            Ok(verified) => {
                (crd.verified, crd.has_late_references) = (Some(verified), false);
                return Ok(());
            }
            Err(found) => found,
        };
        self.cluster.check_running()?;
        let has = |is: fn(&Finding) -> bool| found.iter().any(|group| is(&group.finding));
        let is_retired = |version: &String| crd.retires(version);
        let needs_migration = has(is_cured_by_migration)
            || (found.iter()).any(|group| group.finding.ends_by_retiring().is_some_and(is_retired));
        (crd.verified, crd.has_late_references) = (None, self.repairs && has(is_reference));
        if is_last || !(needs_migration || crd.has_late_references) {
            crd.findings.extend(found);
        } else if needs_migration {
            self.sweep_until_clear(crd, false).await?;
        }
        Ok(())
    }

    fn in_the_way(&self, answer: Answer, crd: &CrdUpgrade) -> Vec<FindingGroup> {
        let mut answer = self.with_acceptance(answer, &crd.steps);
        // The bridge serves its storage version, whatever the release does.
        if crd.steps.iter().any(UpgradeStep::is_store) {
            answer.problems.retain(|group| {
                !matches!(
                    group.finding,
                    Finding::Removal(RemovalFinding::UnservedStorageNamed { .. })
                )
            });
        }
        Self::as_blockers([answer.problems, answer.not_checked].concat())
    }

    /// The last look before the first edit, so that no CRD is installed if another has changed.
    async fn drop_stale_proof(&self, crd: &mut CrdUpgrade, is_last: bool) -> Result<(), EditError> {
        let Some(closed) = &crd.closed else {
            return Ok(());
        };
        let now = self.cluster.definition(&crd.name).await?;
        if now.revision() == closed.definition().revision() {
            return Ok(());
        }
        (crd.closed, crd.verified) = (None, None);
        match is_last {
            true => Err(EditError::reverted(&now)),
            false => Ok(()),
        }
    }
}
