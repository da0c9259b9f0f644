//! Gives a CRD the release's storage version beside its own, or takes a trial of it back.

use super::{CrdUpgrade, Outcome, Step, UpgradeJob};
use crate::{
    cluster::Failure,
    crd_editor::{CrdEditor, EditError},
    migration::{Job, Migration},
    plan::{Definition, Finding, Mode, Options, UpgradeFinding},
    sweep::SweepSettings,
};

pub(super) fn reverted(now: &Definition) -> Finding {
    UpgradeFinding::Reverted {
        managers: now.version_managers(),
    }
    .into()
}

impl UpgradeJob<'_> {
    pub(super) async fn try_version(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(Step::Try { version }) = crd.next_step() else {
            return Ok(());
        };
        self.audience
            .tell(&crd.name, &format!("trying {version} through the webhook"));
        let released = self.released(&crd.name)?;
        crd.is_touched = true;
        let edit = |now: &Definition| match now.with_trial_of(&released) {
            trial if trial == *now || now.versions() == crd.checked_versions => Ok(trial),
            _ => Err(reverted(now)),
        };
        let trial = self.editor(&crd.name).edit(edit).await?;
        let findings = self.check_conversion(&trial.crd()?, &released.crd()?).await;
        let now = self.cluster.definition(&crd.name).await?;
        if now.versions() != trial.versions() && now.storage() != released.storage() {
            return Err(EditError::Blocked(reverted(&now)));
        }
        crd.findings.extend(findings?);
        crd.checked_versions = trial.versions().to_vec();
        crd.done += usize::from(!crd.is_blocked());
        Ok(())
    }

    pub(super) async fn move_storage(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(Step::Store { version, is_stored }) = crd.next_step().cloned() else {
            // An earlier run may have been killed between the two patches of this step.
            return match crd.standing {
                Some(_) => self.editor(&crd.name).give_back().await.map(drop),
                None => Ok(()),
            };
        };
        let released = self.released(&crd.name)?;
        crd.is_touched = true;
        let edit = |now: &Definition| {
            if now.storage() == version || (!is_stored && now.versions() == crd.checked_versions) {
                Ok(now.with_storage_of(&released))
            } else {
                Err(reverted(now))
            }
        };
        self.editor(&crd.name).edit(edit).await?;
        self.audience.tell(
            &crd.name,
            &format!("{version} is stored as the release has it now"),
        );
        crd.done += 1;
        Ok(())
    }

    /// Also those that an earlier run has left. No stop cancels this.
    pub(super) async fn end_trials(&self, outcome: &mut Outcome) {
        for crd in outcome.crds.iter_mut().filter(|crd| crd.standing.is_some()) {
            match self.end_trial(crd).await {
                Ok(()) | Err(EditError::Failed(Failure::Deleted)) => {}
                Err(error) => crd.findings.extend(error.finding().map(Into::into)),
            }
        }
    }

    async fn end_trial(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let cluster = &self.cluster.unstoppable();
        let editor = CrdEditor {
            cluster,
            name: &crd.name,
        };
        let now = editor.give_back().await?;
        if !now.is_on_trial() {
            return Ok(());
        }
        crd.is_touched = true;
        let (tried, before) = (now.crd()?.resource, now.before_trial().crd()?.resource);
        let mut names = tried.versions.iter().map(|version| &version.name);
        if let Some(added) = names.find(|name| before.version(name).is_none()) {
            let job = Job {
                crd: crd.name.clone(),
                options: Options::default(),
                sweep: SweepSettings {
                    mode: Mode::Observe,
                    ..self.sweep.clone()
                },
            };
            let seen = Migration::once(job, &cluster.first_contact()).await?;
            let is_unconverted = crd.findings.iter().any(|group| {
                matches!(
                    group.finding,
                    Finding::Upgrade(UpgradeFinding::ControllerComesFirst { .. })
                )
            });
            if seen.entries.iter().any(|row| row.version == *added)
                || !(seen.is_counted || is_unconverted)
            {
                let version = added.clone();
                crd.findings
                    .push(Finding::from(UpgradeFinding::TrialKept { version }).into());
                return Ok(());
            }
        }
        editor.edit(|now| Ok(now.before_trial())).await?;
        crd.done = 0;
        Ok(())
    }
}
