//! The step that a Conversion adds: close the kind, verify, move each object, and serve the release's
//! version. The migration that follows gives the owners their fields back.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use restow_core::{
    findings::{Finding, MoveFinding, Reason, ReleaseFinding},
    model::{MOVE_VERSION, Options},
    release::{Closure, Definition, MoveStage, MovedObject},
};
use restow_crds::State;

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep, moved_objects::ObjectMoves};
use crate::{
    assess::AssessedObject,
    jobs::{
        check::{Answer, CheckQuestion, Depth, ReferenceSearch},
        steps::{Closed, Wait},
    },
    migration::{Job, complete},
    sweep::SweepSettings,
    write::crd_editor::{CrdEditor, EditError},
};

/// How long an API server goes on with the watches of a version that it no longer serves.
const WATCHES_END: Duration = Duration::from_secs(6);

impl UpgradeJob<'_> {
    /// What can be taken back comes first, for all CRDs.
    pub(super) async fn move_values(&self, outcome: &mut UpgradeOutcome) {
        self.stage(outcome, async |crd| self.close_for_moves(crd).await)
            .await;
        self.stage(outcome, async |crd| self.expand(crd).await)
            .await;
        self.stage(outcome, async |crd| self.replace_values(crd).await)
            .await;
        self.stage(outcome, async |crd| self.serve_moved(crd).await)
            .await;
        if outcome.crds.iter().any(|crd| crd.moves.is_some()) {
            // The other CRDs wait for their last writes meanwhile.
            let go_on = async |crd: &mut CrdUpgrade| match crd.moves {
                Some(_) => self.migrate(crd).await,
                None => self.close(crd).await,
            };
            self.stage(outcome, go_on).await;
        }
    }

    async fn close_for_moves(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(plan) = crd.moves.clone() else {
            return Ok(());
        };
        let released = self.released(&crd.name)?;
        let edit = |now: &Definition| match now.storage() == MOVE_VERSION
            || now.versions() == crd.checked_versions
        {
            true => Ok(now.with_moves_begun(&released, plan.conversions.target())?),
            false => Err(EditError::reverted(now)),
        };
        crd.is_touched = true;
        let closed = self.editor(&crd.name).close_with(edit, self.wait()).await?;
        let objects = ObjectMoves::new(self, closed.definition(), &plan.conversions).await?;
        let (question, names) = (CheckQuestion::Release(self.release), [].into());
        let references = ReferenceSearch::anew(self.cluster, question, &names, Depth::Shallow);
        let can_expand = Cell::new(closed.definition().move_stage() == Some(MoveStage::Expanding));
        let prepare = async |object: &AssessedObject<'_>, moved: &MovedObject<'_>| {
            can_expand.set(can_expand.get() && objects.can_expand(object, moved));
            Vec::from_iter(objects.back_up(object, moved).await.err())
        };
        let in_the_way = async |_: &Definition| {
            let mut answer = Answer {
                name: crd.name.clone(),
                ..Answer::default()
            };
            let check = self.check_as_it_is(&references);
            check
                .judge_moved(
                    (&objects.crd, &objects.plan),
                    &released,
                    &mut answer,
                    prepare,
                )
                .await;
            answer.accept(self.accepted);
            // The migration takes those out.
            let is_default = |it: &Finding| {
                matches!(it, Finding::Release(ReleaseFinding::DefaultsRefused { .. }))
            };
            answer.problems.retain(|group| !is_default(&group.finding));
            crd.refused_defaults.1 = std::mem::take(&mut answer.refused_defaults);
            // These say what is lost, where the plan's were a forecast.
            let is_loss = |it: &Finding| {
                matches!(it.reason(), Reason::LossAccepted | Reason::DefaultsDropped)
            };
            crd.findings.retain(|group| !is_loss(&group.finding));
            crd.findings.extend(
                answer
                    .notices
                    .extract_if(.., |group| is_loss(&group.finding)),
            );
            let found = answer.in_the_way();
            match found.is_empty() && !can_expand.get() {
                true => objects.try_replacing().await,
                false => found,
            }
        };
        match closed.verify(in_the_way).await {
            Ok(verified) => (crd.verified, crd.can_expand) = (Some(verified), can_expand.get()),
            Err(found) => crd.findings.extend(found),
        }
        Ok(())
    }

    async fn expand(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        match crd
            .verified
            .take_if(|_| crd.moves.is_some() && crd.can_expand)
        {
            Some(verified) => self.move_objects(crd, verified.still_closed()).await,
            None => Ok(()),
        }
    }

    async fn replace_values(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some(verified) = crd
            .verified
            .take_if(|_| crd.moves.is_some() && !crd.can_expand)
        else {
            return Ok(());
        };
        let edit = |now: &Definition| {
            let unserved = verified.definition().with_old_versions_unserved();
            match now.revision() == verified.definition().revision()
                || now.move_stage() == Some(MoveStage::Replacing)
            {
                true => Ok(now.with_versions_of(&unserved)),
                false => Err(EditError::reverted(now)),
            }
        };
        let wait = Wait {
            settle: self.options.settle.min(WATCHES_END),
            ..self.wait()
        };
        let closed = self.editor(&crd.name).close_with(edit, wait).await?;
        self.move_objects(crd, closed).await
    }

    async fn move_objects(&self, crd: &mut CrdUpgrade, closed: Closed) -> Result<(), EditError> {
        self.progress.tell(&crd.name, "moving the values");
        let conversions = &self.release.conversions[&crd.name];
        let objects = ObjectMoves::new(self, closed.definition(), conversions).await?;
        match closed.verify(async |_| objects.move_all().await).await {
            Ok(verified) => crd.verified = Some(verified),
            Err(found) => crd.findings.extend(found),
        }
        Ok(())
    }

    async fn serve_moved(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let Some((plan, verified)) = crd
            .moves
            .clone()
            .and_then(|it| Some((it, crd.verified.take()?)))
        else {
            return Ok(());
        };
        let (released, editor) = (self.released(&crd.name)?, self.editor(&crd.name));
        let (target, outdated) = (plan.conversions.target(), plan.outdated_versions());
        let edit = |now: &Definition| now.with_moves_done(&released, target, &outdated);
        editor.take_away(&verified, edit).await?;
        self.progress.tell(
            &crd.name,
            &format!("the values have moved, and {target} takes writes"),
        );
        crd.done += usize::from(matches!(crd.next_step(), Some(UpgradeStep::Move { .. })));
        Ok(())
    }

    /// Once a run that was blocked has reopened the CRD, this takes every trace of the moves away.
    pub(super) async fn clean_up_moves(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let editor = CrdEditor {
            cluster: &self.cluster.unstoppable(),
            name: &crd.name.clone(),
        };
        match editor.cluster.definition(editor.name).await?.move_stage() {
            Some(MoveStage::Replacing) => {
                crd.add_new(Some(MoveFinding::Unfinished { can_go_back: false }.into()))
            }
            Some(MoveStage::TakenBack) if self.remove_move_version(&crd.name).await.is_err() => {
                crd.add_new(Some(MoveFinding::TakenBack.into()));
            }
            _ => {}
        }
        Ok(())
    }

    async fn remove_move_version(&self, name: &str) -> Result<(), EditError> {
        self.cluster.check_running()?;
        self.progress.tell(name, "taking the moves back");
        let job = Job {
            crd: name.to_owned(),
            options: Options {
                keeps_served_entries: true,
                settle: self.options.settle,
                ..Options::default()
            },
            sweep: SweepSettings {
                backup: None,
                ..self.sweep.clone()
            },
        };
        let versions = BTreeSet::from([MOVE_VERSION.to_owned()]);
        let closure = |_: &Definition| {
            Ok(Closure {
                versions: versions.clone(),
                ..Closure::default()
            })
        };
        let editor = self.editor(name);
        let closed = editor.close(closure, self.wait()).await?;
        let migrate = async |_: &Definition| match complete(self.cluster, job, &|_| ()).await {
            Ok(snapshot) if snapshot.state == State::Done => Vec::new(),
            _ => vec![Finding::Contended.into()],
        };
        let verified = closed
            .verify(migrate)
            .await
            .map_err(|_| EditError::Blocked(Finding::Contended))?;
        editor
            .take_away(&verified, Definition::without_move_version)
            .await
            .map(drop)
    }
}
