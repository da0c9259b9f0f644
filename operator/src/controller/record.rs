//! Publishes one CRD's report: in its `StorageMigration`, Events, metrics and the log.

use std::rc::Rc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use restow_crds::{Checkpoint, Report, State, StorageMigration, StorageMigrationStatus};
use serde_json::json;

use super::{
    Context,
    assignment::Assignment,
    metrics::CrdSeries,
    policies::Instruction,
    status::bounded,
    summary::{CrdState, Summary, now, removable},
};
use crate::{
    cluster::{Cluster, Failure},
    migration::Snapshot,
    plan::{FrontEnd, Reason, Wording},
};

pub struct Record {
    context: Rc<Context>,
    cluster: Cluster,
    crd: String,
    /// The status as last written. `None` while the CRD has no `StorageMigration`.
    written: Option<StorageMigrationStatus>,
    /// The `StorageMigration`'s uid, once its owner is known to be the CRD as it is now.
    uid: Option<String>,
    is_saved: bool,
    handled_request: String,
    /// The reason last logged.
    logged: String,
    series: CrdSeries,
}

impl Record {
    pub fn new(context: Rc<Context>, crd: &str, existing: Option<&StorageMigration>) -> Self {
        let written = existing.map(|record| record.status.clone().unwrap_or_default());
        Self {
            cluster: context.cluster.first_contact(),
            context,
            crd: crd.to_owned(),
            uid: existing.and_then(ResourceExt::uid),
            handled_request: written
                .as_ref()
                .and_then(|status| status.last_handled_request.clone())
                .unwrap_or_default(),
            written,
            is_saved: true,
            logged: String::new(),
            series: CrdSeries::default(),
        }
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.written.as_ref()?.checkpoint.clone()
    }

    pub fn handled_request(&self) -> &str {
        &self.handled_request
    }

    pub fn is_saved(&self) -> bool {
        self.is_saved
    }

    /// Someone deleted the `StorageMigration`.
    pub fn forget(&mut self) {
        (self.written, self.uid) = (None, None);
    }

    pub async fn delete(&mut self) {
        self.series = CrdSeries::default();
        if self.written.take().is_some() {
            // The garbage collector does it too, through the owner reference.
            let _ = self.cluster.delete_own::<StorageMigration>(&self.crd).await;
        }
        self.forget();
    }

    /// Withdraws what was said of an earlier generation, before anything else happens.
    pub async fn begin(&mut self, assignment: &Assignment) {
        self.handled_request.clone_from(&assignment.request);
        let is_outdated = |status: &StorageMigrationStatus| {
            status.crd_uid != assignment.uid || status.report.crd_generation < assignment.generation
        };
        let Some(mut status) = self.written.clone().filter(is_outdated) else {
            return;
        };
        let summary = Summary::new(
            CrdState::Sweeping,
            "CrdChanged",
            "The CRD has changed, and is being looked at again.",
        );
        status.conditions = summary.conditions(&status.conditions, status.observed_generation);
        status
            .report
            .versions
            .iter_mut()
            .for_each(|version| version.removable = false);
        (status.report.crd_generation, status.report.state) =
            (assignment.generation, State::Settling);
        (status.crd_uid, status.removable_versions, status.checkpoint) =
            (assignment.uid.clone(), Vec::new(), None);
        self.save(status, &summary).await;
    }

    /// Only a first pass is shown while it runs. A retry or a rescan that finds nothing new changes nothing.
    pub async fn progress(&mut self, assignment: &Assignment, snapshot: Snapshot) {
        let is_new = |status: &StorageMigrationStatus| {
            status.report.crd_generation != snapshot.crd_generation
        };
        let is_working =
            !snapshot.is_complete && matches!(assignment.instruction, Instruction::Migrate(_));
        let has_begun = snapshot.state == State::Settling || snapshot.objects.rewritten > 0;
        if (is_working && has_begun) || self.written.as_ref().is_some_and(is_new) {
            self.publish(assignment, snapshot).await;
        }
    }

    pub async fn finish(&mut self, assignment: &Assignment, snapshot: Snapshot) {
        if snapshot.state == State::Stopped {
            return self.progress(assignment, snapshot).await;
        }
        self.publish(assignment, snapshot).await;
    }

    async fn publish(&mut self, assignment: &Assignment, snapshot: Snapshot) {
        if assignment.instruction == Instruction::NotSelected
            && snapshot.has_blocker(Reason::Forbidden)
            && self.written.is_none()
        {
            self.series = CrdSeries::default();
            if std::mem::replace(&mut self.logged, "skipped".to_owned()) != self.logged {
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
        let previous = self.written.clone().unwrap_or_default();
        let is_due =
            !report.trimmed || !report.stale_managers.is_empty() || snapshot.objects.rewritten > 0;
        let is_broken = !report.blockers.is_empty() || snapshot.breakage().next().is_some();
        let needs_record =
            self.written.is_some() || is_due || is_broken || summary.state == CrdState::Stalled;
        self.log(&summary, &report, needs_record);

        let conditions = summary.conditions(&previous.conditions, Some(1));
        let is_ready = summary.state == CrdState::Ready;
        let success = if is_ready {
            Some(conditions[0].last_transition_time.clone())
        } else {
            previous.last_success_time
        };
        let succeeded_at = if is_ready {
            Some(now())
        } else {
            success.clone()
        };
        self.context.metrics.show(
            &mut self.series,
            &self.crd,
            &report,
            summary.state,
            succeeded_at,
        );
        if !needs_record {
            return;
        }
        let mut status = StorageMigrationStatus {
            // The spec is empty, so its generation never moves.
            observed_generation: Some(1),
            conditions,
            crd_uid: snapshot.crd_uid,
            removable_versions: removable(&report.versions),
            report: bounded(report),
            last_success_time: success,
            last_handled_request: Some(self.handled_request.clone())
                .filter(|request| !request.is_empty()),
            checkpoint: snapshot.checkpoint,
        };
        if !matches!(assignment.instruction, Instruction::Migrate(_)) {
            // A look that writes nothing leaves the record of the last sweep as it is.
            status.checkpoint = previous.checkpoint;
            status.report.converted_managers = previous.report.converted_managers;
            status.report.objects.rewritten = previous.report.objects.rewritten;
        }
        self.save(status, &summary).await;
    }

    fn log(&mut self, summary: &Summary, report: &Report, is_notable: bool) {
        let blockers = &report.blockers;
        let state = format!(
            "{} {:?}",
            summary.reason,
            Vec::from_iter(blockers.iter().map(|cause| &cause.reason))
        );
        if std::mem::replace(&mut self.logged, state) == self.logged {
            return;
        }
        if is_notable {
            tracing::info!(
                crd = self.crd,
                reason = summary.reason,
                detail = summary.message,
                "state changed"
            );
        }
        for cause in blockers {
            let objects = cause.objects[..cause.objects.len().min(10)].join(", ");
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

    async fn save(&mut self, status: StorageMigrationStatus, summary: &Summary) {
        if self.written.as_ref() == Some(&status) && self.is_saved {
            return;
        }
        let reason = self
            .written
            .as_ref()
            .and_then(|old| old.conditions.first())
            .map(|ready| ready.reason.clone());
        let result = self.write(&status).await;
        self.is_saved = result.is_ok();
        match result {
            Ok(uid) => {
                if reason.as_ref() != Some(&summary.reason) {
                    self.announce(&uid, summary).await;
                }
                (self.written, self.uid) = (Some(status), Some(uid));
            }
            Err(failure) => {
                self.uid = None;
                tracing::warn!(
                    crd = self.crd,
                    error = failure.to_string(),
                    "cannot write the StorageMigration"
                );
            }
        }
    }

    async fn write(&self, status: &StorageMigrationStatus) -> Result<String, Failure> {
        if self.uid.is_none()
            || self
                .written
                .as_ref()
                .is_none_or(|old| old.crd_uid != status.crd_uid)
        {
            let owner = json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "name": self.crd,
                "uid": status.crd_uid,
            });
            self.cluster
                .apply_own::<StorageMigration>(&self.crd, owner)
                .await?;
        }
        Ok(self
            .cluster
            .apply_status::<StorageMigration>(&self.crd, status)
            .await?
            .uid)
    }

    async fn announce(&self, uid: &str, summary: &Summary) {
        let is_warning = matches!(summary.state, CrdState::Stalled | CrdState::Retrying);
        let event = json!({
            "metadata": {"generateName": "restow-"},
            "eventTime": MicroTime(Timestamp::now()),
            "reportingController": "restow.dev/restow",
            "reportingInstance": "restow",
            "action": "Migrate",
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": summary.reason,
            "note": summary.message,
            "regarding": {"apiVersion": "restow.dev/v1alpha1", "kind": "StorageMigration", "name": self.crd, "uid": uid},
        });
        if let Err(failure) = self.cluster.create_event(&event).await {
            tracing::warn!(
                crd = self.crd,
                error = failure.to_string(),
                "cannot create an Event"
            );
        }
    }
}
