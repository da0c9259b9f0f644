//! Closes what the release removes, and looks at the cluster as it is then. The plan was only a
//! forecast.

use std::collections::BTreeSet;

use restow_core::{findings::FindingGroup, model::Mode, release::Definition};

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome};
use crate::{
    jobs::check::{Bridge, Check, CheckQuestion, ReferenceSearch},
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
            drops_webhooks: self.drops_webhooks,
            references,
            accepted: self.accepted,
            scratch: (self.sweep.mode == Mode::Write).then_some(self.scratch),
        }
    }

    pub(super) async fn close(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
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
        let (now, next) = (
            closed.definition().crd()?,
            self.release.crds[&crd.name].crd()?,
        );
        let (bridge, mut due) = (
            Bridge {
                moves: None,
                ..self.bridge(crd, &now, &next)
            },
            Vec::new(),
        );
        let in_the_way = async |now: &Definition| {
            let answer = check.answer(now.name(), Some(&bridge)).await;
            due.clone_from(&answer.due);
            answer.in_the_way()
        };
        let found = match closed.verify(in_the_way).await {
            Ok(verified) => {
                (crd.verified, crd.has_late_references) = (Some(verified), false);
                return Ok(());
            }
            Err(found) => found,
        };
        self.cluster.check_running()?;
        let is_reference = |group: &FindingGroup| group.finding.ends_by_repair();
        let is_for_sweep =
            |it: &FindingGroup| !is_reference(it) && it.finding.unreadable_version().is_none();
        let needs_migration = due.iter().any(is_for_sweep);
        (crd.verified, crd.has_late_references) = (None, due.iter().any(is_reference));
        if is_last || !(needs_migration || crd.has_late_references) {
            crd.findings.extend(found);
        } else if needs_migration {
            self.sweep_until_clear(crd, false).await?;
        }
        Ok(())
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
