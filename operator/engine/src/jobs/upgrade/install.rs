//! The last step: the release's own CRDs take the place of the verified ones, all or none.

use restow_core::release::Definition;
use serde_json::Value;

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep};
use crate::write::crd_editor::EditError;

impl UpgradeJob<'_> {
    /// No stop cancels this, since that would leave a part of the release installed.
    pub(super) async fn install(&self, outcome: &mut UpgradeOutcome) {
        let job = UpgradeJob {
            cluster: &self.cluster.unstoppable(),
            ..self.clone()
        };
        job.for_each(outcome, async |crd| job.replace(crd).await)
            .await;
        if !outcome.is_blocked() {
            job.confirm_helm_records(outcome).await;
        }
        // These come last, since restow never deletes a CRD.
        if !outcome.is_blocked() {
            let marks = job.helm_marks(outcome).await;
            job.for_each(outcome, async |crd| job.create(crd, &marks).await)
                .await;
        }
        if !outcome.is_blocked() {
            job.for_each(outcome, async |crd| job.confirm(crd).await)
                .await;
        }
        if outcome.is_blocked() {
            job.for_each(outcome, async |crd| job.put_back(crd).await)
                .await;
        }
    }

    async fn replace(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let (Some(UpgradeStep::Install), Some(verified)) = (crd.next_step(), &crd.verified) else {
            return Ok(());
        };
        let (released, editor) = (self.released(&crd.name)?, self.editor(&crd.name));
        match editor
            .take_away(verified, |now| now.upgraded_to(&released))
            .await
        {
            Ok(installed) => crd.left = Some(installed.revision()),
            Err(error) if error.is_contention() => {
                return Err(EditError::reverted(
                    &self.cluster.definition(&crd.name).await?,
                ));
            }
            Err(error) => return Err(error),
        }
        crd.done += 1;
        Ok(())
    }

    /// Those of the Helm release that holds the other CRDs, so that it can adopt the new ones.
    async fn helm_marks(&self, outcome: &UpgradeOutcome) -> Vec<Value> {
        let creates = |crd: &CrdUpgrade| crd.steps.contains(&UpgradeStep::Create);
        if outcome.crds.iter().any(creates) {
            for crd in outcome.crds.iter().filter(|crd| !creates(crd)) {
                let now = self.cluster.definition(&crd.name).await;
                if let Some(marks) = now.ok().and_then(|now| now.helm_marks()) {
                    return marks;
                }
            }
        }
        Vec::new()
    }

    async fn create(&self, crd: &mut CrdUpgrade, helm_marks: &[Value]) -> Result<(), EditError> {
        if crd.next_step() == Some(&UpgradeStep::Create) {
            crd.is_touched = true;
            let released = self.released(&crd.name)?.with_helm_marks(helm_marks);
            let created = self.editor(&crd.name).create(&released).await?;
            crd.left = Some(created.revision());
            crd.done += 1;
        }
        Ok(())
    }

    /// Also for a CRD that needed no step. With `--prepare`, it must still be as it was verified.
    async fn confirm(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let verified = crd.verified.as_ref().filter(|_| self.prepares_only);
        let verified = verified.map(|verified| verified.definition());
        let Some(left) = verified.map(Definition::revision).or(crd.left.clone()) else {
            return Ok(());
        };
        let released = self.released(&crd.name)?;
        let wanted = |now: &Definition| match verified {
            Some(verified) => now.with_versions_of(verified),
            None => now.upgraded_to(&released),
        };
        self.editor(&crd.name).confirm(&left, wanted).await
    }

    async fn put_back(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(verified) = crd.verified.as_ref().filter(|_| crd.is_installed()) else {
            return Ok(());
        };
        let earlier = verified.definition().reopened()?;
        let edit = |now: &Definition| match now.storage() == earlier.storage() {
            true => Ok(now.put_back_to(&earlier)),
            false => Err(EditError::reverted(now)),
        };
        self.editor(&crd.name).edit(edit).await?;
        crd.done -= 1;
        Ok(())
    }
}
