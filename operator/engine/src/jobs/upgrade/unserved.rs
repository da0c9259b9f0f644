//! Serves the unserved versions that objects may be stored in, so that their values can be checked.

use restow_core::{
    findings::{Finding, UpgradeFinding},
    model::{Crd, Mode, Options},
};

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep};
use crate::{jobs::check::Answer, write::crd_editor::EditError};

impl UpgradeJob<'_> {
    /// Notes the versions that must be read.
    pub(super) async fn plan_reading(
        &self,
        crd: &mut CrdUpgrade,
        (today, bridge): (&Crd, &Crd),
        answer: &mut Answer,
    ) -> Result<(), EditError> {
        crd.has_read_only_version = today.resource.versions.iter().any(|it| it.is_read_only);
        let drops_unread = (answer.due.iter()).any(|it| it.finding.unreadable_version().is_some());
        let options = Options {
            // A backup must hold the very values whose loss is accepted.
            allow_loss: match self.sweep.backup {
                Some(_) => [].into(),
                None => self.options.allow_loss.clone(),
            },
            ..Options::default()
        };
        let is_at_risk = |crd: &Crd| {
            let plan = crd.version_plan(options.clone());
            !plan.unreadable_versions().is_empty()
        };
        let migrates = crd.steps.iter().any(UpgradeStep::is_migration);
        if drops_unread || (migrates && (is_at_risk(today) || is_at_risk(bridge))) {
            let stored = today.stored.possible(&today.resource);
            let unreadable = stored.filter(|version| !today.resource.can_read(version));
            crd.unreadable = unreadable.map(str::to_owned).collect();
        }
        if !crd.unreadable.is_empty() {
            self.cluster.may_edit(today).await?;
            if self.sweep.mode != Mode::Write {
                let versions = crd.unreadable.clone();
                let notice = Finding::from(UpgradeFinding::UnservedNotRead { versions });
                answer.notices.push(notice.into());
            }
        }
        Ok(())
    }

    /// The first plan could not see the values in those versions, so it is made again.
    pub(super) async fn plan_with_unserved_versions(
        &self,
        mut first: UpgradeOutcome,
    ) -> UpgradeOutcome {
        if first.crds.iter().all(|crd| crd.unreadable.is_empty()) {
            return first;
        }
        let serve = async |crd: &mut CrdUpgrade| {
            if crd.unreadable.is_empty() {
                return Ok(());
            }
            crd.is_touched = true;
            let editor = self.editor(&crd.name);
            editor.make_readable(&crd.unreadable, self.progress).await
        };
        self.stage(&mut first, serve).await;
        if !self.may_go_on(&first) {
            return first;
        }
        let mut second = self.plan().await;
        for (crd, earlier) in second.crds.iter_mut().zip(first.crds) {
            (crd.is_touched, crd.digest_before) = (earlier.is_touched, earlier.digest_before);
            crd.has_read_only_version |= earlier.is_touched;
            // Someone has unserved it in between.
            if !crd.unreadable.is_empty() {
                crd.findings.push(Finding::Contended.into());
            }
        }
        second
    }

    /// Also where an earlier run was killed.
    pub(super) async fn unserve_again(&self, outcome: &mut UpgradeOutcome) {
        for crd in &mut outcome.crds {
            if crd.has_read_only_version || !crd.unreadable.is_empty() {
                crd.is_touched = true;
                let result = self.editor(&crd.name).unserve_again().await;
                crd.add_new(result.err().and_then(EditError::finding));
            }
        }
    }
}
