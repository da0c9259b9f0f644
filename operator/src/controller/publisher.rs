//! Decides what is said of one CRD, and when: in its record, in metrics and in the log.

use std::rc::Rc;

use restow_crds::{Checkpoint, Report, State, StorageMigrationStatus};

use super::{
    assignment::Assignment,
    context::Context,
    metrics::CrdSeries,
    policies::Instruction,
    record::Record,
    status::bounded,
    summary::{CrdState, Summary, now, removable},
    watched::RecordUpdates,
};
use crate::{
    migration::Snapshot,
    plan::{FrontEnd, Reason, Wording},
};

const OBJECTS_IN_LOG: usize = 10;

pub struct Publisher {
    context: Rc<Context>,
    crd: String,
    pub record: Record,
    handled_request: String,
    /// Stands for the state that was last logged.
    logged: String,
    series: CrdSeries,
}

impl Publisher {
    pub fn new(context: Rc<Context>, crd: &str, updates: RecordUpdates) -> Self {
        let record = Record::new(&context.cluster, crd, updates);
        let handled_request = record
            .status()
            .and_then(|status| status.last_handled_request.clone());
        Self {
            context,
            crd: crd.to_owned(),
            record,
            handled_request: handled_request.unwrap_or_default(),
            logged: String::new(),
            series: CrdSeries::default(),
        }
    }

    /// The checkpoint in the record, if that is about the CRD with this uid.
    pub fn checkpoint(&self, crd_uid: &str) -> Option<Checkpoint> {
        self.record
            .status()
            .filter(|status| status.crd_uid == crd_uid)?
            .checkpoint
            .clone()
    }

    pub fn handled_request(&self) -> &str {
        &self.handled_request
    }

    pub async fn crd_deleted(&mut self) {
        self.series = CrdSeries::default();
        self.record.delete().await;
    }

    /// Withdraws what was said of an earlier generation, before anything else happens.
    pub async fn round_started(&mut self, assignment: &Assignment) {
        self.handled_request.clone_from(&assignment.request);
        let is_outdated = |status: &&StorageMigrationStatus| {
            status.crd_uid != assignment.uid || status.report.crd_generation < assignment.generation
        };
        let Some(mut status) = self.record.status().filter(is_outdated).cloned() else {
            return;
        };
        let message = "The CRD has changed, and is being looked at again.";
        let summary = Summary::new(CrdState::Sweeping, "CrdChanged", message);
        status.conditions = summary.conditions(&status.conditions, status.observed_generation);
        status.checkpoint = self
            .checkpoint(&assignment.uid)
            .filter(|checkpoint| checkpoint.halted);
        status.crd_uid.clone_from(&assignment.uid);
        status.removable_versions.clear();
        status
            .report
            .versions
            .iter_mut()
            .for_each(|version| version.removable = false);
        status.report.crd_generation = assignment.generation;
        status.report.state = State::Settling;
        self.record.save(status, &summary).await;
    }

    /// Only a first list is shown while it runs. A retry or a rescan that finds nothing new changes
    /// nothing.
    pub async fn progress(&mut self, assignment: &Assignment, snapshot: Snapshot) {
        let is_working =
            !snapshot.is_complete && matches!(assignment.instruction, Instruction::Migrate(_));
        let has_begun = snapshot.state == State::Settling || snapshot.objects.rewritten > 0;
        let recorded_generation = self
            .record
            .status()
            .map(|status| status.report.crd_generation);
        let is_of_other_generation =
            recorded_generation.is_some_and(|recorded| recorded != snapshot.crd_generation);
        if (is_working && has_begun) || is_of_other_generation || snapshot.has_missing_entries() {
            self.publish(assignment, snapshot).await;
        }
    }

    pub async fn round_finished(&mut self, assignment: &Assignment, snapshot: Snapshot) {
        match snapshot.state {
            State::Stopped => self.progress(assignment, snapshot).await,
            _ => self.publish(assignment, snapshot).await,
        }
    }

    async fn publish(&mut self, assignment: &Assignment, snapshot: Snapshot) {
        let has_record = self.record.status().is_some();
        let is_unselected = assignment.instruction == Instruction::NotSelected;
        if is_unselected && !has_record && snapshot.has_blocker(Reason::Forbidden) {
            self.series = CrdSeries::default();
            if self.is_new_in_log("skipped".to_owned()) {
                tracing::info!(crd = self.crd, "skipped: no right to read this kind");
            }
            return;
        }
        let wording = Wording {
            front_end: FrontEnd::Operator,
            resource: &self.crd,
        };
        let summary = Summary::of(&snapshot, &assignment.instruction, &wording);
        let report = snapshot.report(&wording);
        let needs_record =
            has_record || summary.state == CrdState::Stalled || is_notable(&snapshot);
        if needs_record {
            self.log(&summary, &report);
        }

        let previous = self.record.status().cloned().unwrap_or_default();
        // The spec is empty, so its generation never moves.
        let conditions = summary.conditions(&previous.conditions, Some(1));
        let (became_ready, found_ready) = match summary.state {
            CrdState::Ready => (
                Some(conditions[0].last_transition_time.clone()),
                Some(now()),
            ),
            _ => (
                previous.last_success_time.clone(),
                previous.last_success_time,
            ),
        };
        self.context.metrics.show(
            &mut self.series,
            &self.crd,
            &report,
            summary.state,
            found_ready,
        );
        if !needs_record {
            return;
        }
        let mut status = StorageMigrationStatus {
            observed_generation: Some(1),
            conditions,
            crd_uid: snapshot.crd_uid,
            removable_versions: removable(&report.versions),
            report: bounded(report),
            last_success_time: became_ready,
            last_handled_request: Some(self.handled_request.clone())
                .filter(|request| !request.is_empty()),
            checkpoint: snapshot.checkpoint,
        };
        if !matches!(assignment.instruction, Instruction::Migrate(_)) {
            // A round that writes nothing leaves the record of the last sweep as it is.
            status.checkpoint = previous.checkpoint;
            status.report.converted_managers = previous.report.converted_managers;
            status.report.objects.rewritten = previous.report.objects.rewritten;
        }
        self.record.save(status, &summary).await;
    }

    fn log(&mut self, summary: &Summary, report: &Report) {
        let messages = Vec::from_iter(report.blockers.iter().map(|cause| &cause.message));
        if !self.is_new_in_log(format!("{} {messages:?}", summary.reason)) {
            return;
        }
        tracing::info!(
            crd = self.crd,
            reason = summary.reason,
            detail = summary.message,
            "state changed"
        );
        for cause in &report.blockers {
            let objects = cause.objects[..cause.objects.len().min(OBJECTS_IN_LOG)].join(", ");
            tracing::warn!(
                crd = self.crd,
                reason = cause.reason,
                count = cause.count,
                objects,
                detail = cause.message,
                "blocker"
            );
        }
    }

    fn is_new_in_log(&mut self, state: String) -> bool {
        std::mem::replace(&mut self.logged, state) != self.logged
    }
}

/// Whether anything is, or was, due or broken.
fn is_notable(snapshot: &Snapshot) -> bool {
    snapshot.needs_trim
        || !snapshot.stale_managers.is_empty()
        || snapshot.objects.rewritten > 0
        || snapshot
            .blockers()
            .chain(snapshot.breakage())
            .next()
            .is_some()
}
