//! Gives a CRD the release's storage version beside its own.
//!
//! That takes from storage each field which only the old version has, so it is a removal too.

use restow_core::{
    findings::{Finding, FindingGroup, ReleaseFinding},
    release::Definition,
};

use super::{CrdUpgrade, UpgradeJob, UpgradeStep};
use crate::{
    jobs::check::{Answer, Check, CheckQuestion, Depth, ReferenceSearch},
    write::crd_editor::EditError,
};

impl UpgradeJob<'_> {
    /// Someone may have set one of the fields since the plan was made.
    pub(super) async fn close_fields(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        if !matches!(crd.next_step(), Some(UpgradeStep::Store { .. })) {
            return Ok(());
        }
        let released = self.released(&crd.name)?;
        let closure = |now: &Definition| {
            let bridge = now.with_storage_of(&released);
            now.closure_before(&bridge, &self.options.allow_loss)
        };
        if closure(&self.cluster.definition(&crd.name).await?)?.is_empty() {
            return Ok(());
        }
        crd.is_touched = true;
        let unless_reverted = |now: &Definition| {
            let wanted = closure(now)?;
            match now.versions() == crd.checked_versions || now.closed(&wanted)? == *now {
                true => Ok(wanted),
                false => Err(EditError::reverted(now)),
            }
        };
        let editor = self.editor(&crd.name);
        let closed = editor.close(unless_reverted, self.wait()).await?;

        let (question, names) = (CheckQuestion::Release(self.release), [].into());
        let references = ReferenceSearch::anew(self.cluster, question, &names, Depth::Shallow);
        let check = Check {
            scratch: None,
            ..self.check_as_it_is(&references)
        };
        let (now, next) = (
            closed.definition().with_storage_of(&released).crd()?,
            released.crd()?,
        );
        let bridge = self.bridge(crd, &now, &next);
        let at_stake =
            async |now: &Definition| values_at_stake(check.answer(now.name(), Some(&bridge)).await);
        match closed.verify(at_stake).await {
            Ok(verified) => crd.checked_versions = verified.definition().versions().to_vec(),
            Err(found) => crd.findings.extend(found),
        }
        Ok(())
    }

    pub(super) async fn move_storage(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(UpgradeStep::Store { version, is_stored }) = crd.next_step().cloned() else {
            // An earlier run may have been killed between the two patches of this step.
            return match crd.versions_now {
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
                Err(EditError::reverted(now))
            }
        };
        self.editor(&crd.name).edit(edit).await?;
        self.progress.tell(
            &crd.name,
            &format!("{version} is stored as the release has it now"),
        );
        crd.done += 1;
        Ok(())
    }
}

/// The values that the release drops, and whatever kept some object from being read. All else is
/// the migration's to deal with.
fn values_at_stake(answer: Answer) -> Vec<FindingGroup> {
    let is_loss = |group: &FindingGroup| {
        matches!(
            group.finding,
            Finding::Release(ReleaseFinding::ReleaseDropsValues { .. })
        )
    };
    let lost = answer.problems.into_iter().filter(is_loss);
    let unserved = (answer.due.into_iter()).filter(|it| it.finding.unreadable_version().is_some());
    let unread = answer.not_checked.into_iter().chain(unserved);
    lost.chain(unread.filter(|group| group.blocks() && !group.finding.can_be_accepted()))
        .collect()
}
