//! Decides what is said of one CRD, and when: in its record, in metrics and in the log.

use std::{collections::BTreeMap, rc::Rc};

use restow_core::findings::{Reason, Wording};
use restow_crds::{Checkpoint, ObjectCounts, Report, State, StorageMigrationStatus};
use restow_engine::migration::Snapshot;

use super::{
    assignment::Assignment,
    context::Context,
    guard::held_without_record,
    metrics::CrdSeries,
    next_step::removable,
    policies::Instruction,
    record::Record,
    status::{bound_causes, bounded, is_unlisted},
    summary::{CrdState, Observed, Summary, now},
    tracker::Tracker,
    watched::RecordUpdates,
};

const OBJECTS_IN_LOG: usize = 10;

/// Tells of one CRD in its record, its metrics and the log.
pub struct Publisher {
    context: Rc<Context>,
    crd: String,
    pub record: Record,
    /// The request that a round has begun with.
    accepted_request: String,
    /// The request that the record speaks of.
    handled_request: String,
    /// Stands for the state that was last logged.
    logged: String,
    series: CrdSeries,
    /// The record speaks of a round that has not come to its end.
    shows_progress: bool,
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
            accepted_request: handled_request.clone().unwrap_or_default(),
            handled_request: handled_request.unwrap_or_default(),
            logged: String::new(),
            series: CrdSeries::default(),
            shows_progress: false,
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

    pub fn accepted_request(&self) -> &str {
        &self.accepted_request
    }

    pub async fn crd_deleted(&mut self) {
        self.series = CrdSeries::default();
        self.tell_guard("", BTreeMap::new());
        Box::pin(self.record.delete()).await;
    }

    fn tell_guard(&self, crd_uid: &str, versions: BTreeMap<String, String>) {
        let named = &self.context.named_versions;
        named.send_if_modified(|all| all.hold(&self.crd, crd_uid, versions));
    }

    /// Withdraws what was said of an earlier generation, before anything else happens.
    pub async fn round_started(&mut self, assignment: &Assignment) {
        self.accepted_request.clone_from(&assignment.request);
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
        if status.crd_uid != assignment.uid {
            status.deprecated_versions.clear();
        }
        status.crd_uid.clone_from(&assignment.uid);
        status.removable_versions.clear();
        status.next_step = Some(summary.next_step.clone());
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
    pub async fn progress(
        &mut self,
        assignment: &Assignment,
        tracker: &Tracker,
        snapshot: Snapshot,
    ) {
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
            self.handled_request.clone_from(&self.accepted_request);
            Box::pin(self.publish(assignment, tracker, snapshot)).await;
            self.shows_progress = true;
        }
    }

    pub async fn round_finished(&mut self, assignment: &Assignment, tracker: &Tracker) {
        self.handled_request.clone_from(&self.accepted_request);
        self.shows_progress = false;
        self.refresh(assignment, tracker).await;
    }

    /// Says again what the last round found, with what has been seen since.
    pub async fn refresh(&mut self, assignment: &Assignment, tracker: &Tracker) {
        if let Some(snapshot) = tracker.last_snapshot().filter(|_| !self.shows_progress) {
            Box::pin(self.publish(assignment, tracker, snapshot)).await;
        }
    }

    async fn publish(&mut self, assignment: &Assignment, tracker: &Tracker, snapshot: Snapshot) {
        let recorded = self.record.status();
        let recorded = recorded.map_or(&[][..], |status| &status.removable_versions);
        let observed = tracker.observed(snapshot, recorded);
        let snapshot = &observed.snapshot;
        self.tell_guard(&snapshot.crd_uid, held_without_record(snapshot));
        let has_record = self.record.status().is_some();
        // Without the objects, only the CRD itself can show that anything is due.
        let is_skipped = assignment.instruction == Instruction::NotSelected
            && snapshot.has_blocker(Reason::Forbidden)
            && !(has_record || snapshot.needs_trim);
        if is_skipped && self.is_new_in_log("skipped".to_owned()) {
            tracing::info!(crd = self.crd, "skipped: no right to read this kind");
        }
        if is_skipped && snapshot.versions.len() < 2 {
            self.series = CrdSeries::default();
            return;
        }
        let wording = Wording::of_operator(&self.crd);
        let summary = Summary::of(&observed, &assignment.instruction, &wording);
        let report = snapshot.report(&wording);
        let references = observed.references.iter();
        let mut references = Vec::from_iter(references.map(|group| group.cause(&wording)));
        bound_causes(&mut references);
        let needs_record = has_record
            || summary.state == CrdState::Stalled
            || (is_notable(&observed) && !is_skipped);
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
            &summary,
            &observed.references,
            found_ready,
        );
        if !needs_record {
            return;
        }
        let ObjectCounts {
            total, remaining, ..
        } = report.objects;
        let mut status = StorageMigrationStatus {
            progress: (!is_unlisted(&report))
                .then(|| format!("{}/{total}", (total - remaining).max(0))),
            next_step: Some(summary.next_step.clone()),
            references,
            deprecated_versions: observed.deprecated,
            observed_generation: Some(1),
            conditions,
            crd_uid: snapshot.crd_uid.clone(),
            removable_versions: removable(&report.versions),
            report: bounded(report),
            last_success_time: became_ready,
            last_handled_request: Some(self.handled_request.clone())
                .filter(|request| !request.is_empty()),
            checkpoint: snapshot.checkpoint.clone(),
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

/// Whether anything is, or was, due or broken, or the guard must hold a version that the server
/// would let go.
fn is_notable(observed: &Observed) -> bool {
    let snapshot = &observed.snapshot;
    snapshot.needs_trim
        || !held_without_record(snapshot).is_empty()
        || !observed.references.is_empty()
        || !snapshot.stale_managers.is_empty()
        || snapshot.objects.rewritten > 0
        || snapshot
            .blockers()
            .chain(snapshot.breakage())
            .next()
            .is_some()
}
