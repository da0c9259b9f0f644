//! Takes one object from its plan to an outcome.

use restow_core::{
    findings::{Actor, EntryFinding, Finding, Severity},
    model::{Mode, ObjectMetadata, ObjectName},
    proof::{Event, Outcome},
    rewrite::{Due, ObjectPlan},
};
use serde_json::value::RawValue;

use super::Sweep;
use crate::{
    assess::{AssessedObject, Interruption, Page},
    cluster::Failure,
};

const CONFLICT_TRIES: usize = 8;

impl Sweep<'_> {
    pub(super) async fn handle_listed(&self, name: &ObjectName, json: &RawValue, page: &Page<'_>) {
        if self.cluster.check_running().is_err() {
            return;
        }
        let json = json.get().as_bytes();
        let assessed = AssessedObject::parse(json, page.view, Some(page));
        let listed_entries = match &assessed {
            Ok(assessed) => Some(self.plan.counted(&assessed.object.entries)),
            // The content can be what cannot be read.
            Err(_) => ObjectMetadata::parse(json)
                .ok()
                .map(|object| self.plan.counted(&object.entries)),
        };
        let due = self.state.read().due(name);
        let listed_as = assessed
            .as_ref()
            .ok()
            .map(|it| it.object.resource_version.clone());
        let as_left = listed_as.filter(|it| self.state.read().is_as_left_early(name, it));
        let outcome = match due {
            Some(_) if as_left.is_some() => as_left.map(Outcome::AsLeftEarly),
            Some(due) if page.is_undecryptable => {
                self.outcome(name, self.assessor.read(name).await, &due)
                    .await
            }
            Some(due) => self.outcome(name, assessed.map_err(Into::into), &due).await,
            None => Some(Outcome::Skipped),
        };
        let Some(outcome) = outcome else { return };
        let entries = match &outcome {
            Outcome::Rewritten { rewrite, .. } if self.settings.mode == Mode::Write => {
                Some(self.plan.counted(&rewrite.entries))
            }
            _ => listed_entries,
        };
        self.stop_if_needed(&outcome);
        self.state.record(Event::ListedObjectFinished {
            name: name.clone(),
            outcome,
            entries,
        });
    }

    pub(super) async fn handle_held(&self, name: &ObjectName) {
        let Some(due) = self.state.read().due(name) else {
            return;
        };
        let assessed = self.assessor.read(name).await;
        if let Some(outcome) = self.outcome(name, assessed, &due).await {
            self.stop_if_needed(&outcome);
            self.state.record(Event::HeldObjectFinished {
                name: name.clone(),
                outcome,
            });
        }
    }

    /// `None` if the sweep was stopped before the object was dealt with.
    async fn outcome(
        &self,
        name: &ObjectName,
        assessed: Result<AssessedObject<'_>, Interruption>,
        due: &Due,
    ) -> Option<Outcome> {
        let mut outcome = self.attempt_until_no_conflict(name, assessed, due).await;
        if let Some(Outcome::NotRewritten(findings)) = &mut outcome {
            self.assessor.mask_refusals(name, findings).await;
        }
        outcome
    }

    async fn attempt_until_no_conflict(
        &self,
        name: &ObjectName,
        mut assessed: Result<AssessedObject<'_>, Interruption>,
        due: &Due,
    ) -> Option<Outcome> {
        let blocked = |finding| Some(Outcome::NotRewritten(vec![finding]));
        let mut first_seen = None;
        for _ in 0..CONFLICT_TRIES {
            let attempt = match assessed {
                Ok(mut assessed) => {
                    let now = &assessed.object.resource_version;
                    let is_written = first_seen.get_or_insert_with(|| now.clone()) != now;
                    // Only a sweep that writes has waited for the resource to settle.
                    assessed.evidence.is_in_storage_version = is_written
                        && self.settings.mode == Mode::Write
                        && self.state.read().is_settled();
                    self.attempt(assessed, due).await
                }
                Err(interruption) => Err(interruption),
            };
            match attempt {
                Ok(outcome) => return Some(outcome),
                Err(Interruption::Stale) => assessed = self.assessor.read(name).await,
                Err(Interruption::NeedsDryRun) => return Some(Outcome::NeedsDryRun),
                Err(Interruption::Blocked(finding)) => return blocked(finding),
                Err(Interruption::Failed(Failure::Deleted)) => return Some(Outcome::Deleted),
                Err(Interruption::Failed(Failure::Stopped)) => return None,
                Err(Interruption::Failed(failure)) => {
                    return blocked(failure.finding_for(&self.plan.resource, &self.plan.target));
                }
            }
        }
        blocked(Finding::Contended)
    }

    async fn attempt(
        &self,
        mut assessed: AssessedObject<'_>,
        due: &Due,
    ) -> Result<Outcome, Interruption> {
        let planned = self.assessor.plan_object(&mut assessed, due).await;
        let is_observing = self.settings.mode == Mode::Observe;
        let is_due = matches!(
            planned,
            Ok(ObjectPlan {
                rewrite: Some(_),
                ..
            }) | Err(Interruption::NeedsDryRun)
        );
        // In the other modes a patch finds this out.
        if is_due && is_observing {
            self.assessor
                .confirm_namespace(assessed.object.name().namespace)
                .await?;
        }
        let ObjectPlan {
            rewrite,
            mut findings,
        } = planned?;
        let Some(mut rewrite) = rewrite else {
            return Ok(Outcome::NotRewritten(findings));
        };
        if self.plan.options.writes_current {
            rewrite.ensure_write(&assessed.object.entries, &self.plan.resource);
        }
        if !is_observing {
            findings.extend(self.writer.rewrite(&mut assessed, &rewrite).await?);
            rewrite.stored_as = assessed.object.resource_version;
        }
        if findings.contains(&EntryFinding::EntriesNotReplaced.into()) {
            return Ok(Outcome::NotRewritten(findings));
        }
        Ok(Outcome::Rewritten {
            rewrite: Box::new(rewrite),
            findings,
        })
    }

    /// Stops for what would hit the next object too, and once passing failures have outlasted the
    /// patience.
    fn stop_if_needed(&self, outcome: &Outcome) {
        let (Outcome::Rewritten { findings, .. } | Outcome::NotRewritten(findings)) = outcome
        else {
            return;
        };
        let is_out_of_patience = !self.state.read().is_complete()
            && self.state.time_without_progress() > self.cluster.patience();
        let stops = |finding: &Finding| match finding.severity() {
            Severity::Notice => false,
            Severity::Blocker => is_out_of_patience && finding.actor() == Actor::Nobody,
            Severity::StopsSweep | Severity::Damage => true,
        };
        if findings.iter().any(stops) {
            self.cluster.stop().cancel();
        }
    }
}
