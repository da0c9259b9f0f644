//! Tries the release's storage version through the webhook, and takes that trial back.

use restow_core::{
    findings::{Finding, FindingGroup, Reason, UpgradeFinding, WebhookFinding},
    release::Definition,
};

use super::{CrdUpgrade, UpgradeJob, UpgradeStep};
use crate::{
    jobs::check::{Check, CheckQuestion, ReferenceSearch},
    write::crd_editor::{CrdEditor, EditError},
};

impl UpgradeJob<'_> {
    pub(super) async fn try_version(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(UpgradeStep::Try { version }) = crd.next_step() else {
            return Ok(());
        };
        self.progress
            .tell(&crd.name, &format!("trying {version} through the webhook"));
        let released = self.released(&crd.name)?;
        crd.is_touched = true;
        let edit = |now: &Definition| match now.reopened()?.with_trial_of(&released) {
            trial if trial == *now || now.versions() == crd.checked_versions => Ok(trial),
            _ => Err(EditError::reverted(now)),
        };
        let trial = self.editor(&crd.name).edit(edit).await?;
        let findings = self.check_conversion(&trial, &released.crd()?).await;
        let now = self.cluster.definition(&crd.name).await?;
        if now.versions() != trial.versions() && now.storage() != released.storage() {
            return Err(EditError::reverted(&now));
        }
        crd.findings.extend(findings?);
        crd.checked_versions = trial.versions().to_vec();
        crd.done += usize::from(!crd.is_blocked());
        Ok(())
    }

    /// Also takes back a trial that an interrupted run began.
    pub(super) async fn end_trial(
        &self,
        editor: &CrdEditor<'_>,
        crd: &mut CrdUpgrade,
    ) -> Result<(), EditError> {
        let now = editor.give_back().await?;
        if !now.is_on_trial() {
            if crd.is_touched {
                editor.edit(|now| Ok(now.without_marks_of_trial())).await?;
            }
            return Ok(());
        }
        // A run that was killed can have left them, and they name the version.
        crd.findings
            .extend(self.end_round_trips(editor.cluster, &now.crd()?).await);
        let closure = |now: &Definition| Ok(now.closure_before(&now.before_trial(), &[].into())?);
        let closed = editor.close(closure, self.wait()).await?;

        let tried = closed.definition();
        let leaving = closure(tried)?.versions;
        let is_new = !tried.versions_lacked_by(&tried.before_trial()).is_empty();
        let (question, names) = (CheckQuestion::Remove(&leaving), [crd.name.clone()].into());
        let references = ReferenceSearch::anew(editor.cluster, question, &names, self.depth);
        let check = Check {
            cluster: &editor.cluster.first_contact(),
            question,
            ..self.check_as_it_is(&references)
        };
        let in_the_way = async |now: &Definition| {
            let mut found = check.answer(now.name(), None).await.in_the_way();
            // A version that the CRD had before can have been stored, and written, long ago. If the
            // webhook does not convert it, nobody has written it during the trial.
            found.retain(|group| match group.finding.reason() {
                _ if is_new => true,
                Reason::StillStored | Reason::UnprovenTrim => false,
                _ => !leaving.is_empty() && !crd.findings.iter().any(is_unconverted),
            });
            found
        };
        let Ok(verified) = closed.verify(in_the_way).await else {
            let kept = leaving.into_iter();
            let kept = kept.map(|version| Finding::from(UpgradeFinding::TrialKept { version }));
            crd.findings.extend(kept.map(Into::into));
            return Ok(());
        };
        let left = editor
            .take_away(&verified, Definition::before_trial)
            .await?;
        crd.done = 0;
        editor
            .confirm(&left.revision(), Definition::before_trial)
            .await
    }
}

fn is_unconverted(group: &FindingGroup) -> bool {
    matches!(
        group.finding,
        Finding::Webhook(WebhookFinding::VersionRefused { .. })
    )
}
