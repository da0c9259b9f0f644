//! One CRD's `StorageMigration`: writes its status, and puts it right when someone edits it.

use std::{future::pending, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use restow_crds::{StorageMigration, StorageMigrationStatus};
use restow_engine::cluster::{Cluster, Failure};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{
    retry::MAX_PASSING_RETRY,
    summary::{CrdState, Summary},
    watched::{RecordUpdates, WatchedRecord, own_checkpoint, status_of},
};

/// Gives the watch time to show restow's own writes, and paces a contest with another writer.
const COMPARE_AFTER: Duration = Duration::from_secs(1);

/// Keeps the status of one CRD's `StorageMigration` as the operator wants it.
pub struct Record {
    cluster: Cluster,
    crd: String,
    updates: RecordUpdates,
    /// The status as restow last wrote it. `None` while the CRD has no record.
    written: Option<StorageMigrationStatus>,
    /// The status as the server then had it.
    stored: Option<StorageMigrationStatus>,
    /// `None` unless the record is known to exist.
    uid: Option<String>,
    is_saved: bool,
    /// Set from when the watch shows a change until that has been looked at.
    compare_at: Option<Instant>,
}

impl Record {
    pub fn new(cluster: &Cluster, crd: &str, mut updates: RecordUpdates) -> Self {
        let existing: Option<Arc<WatchedRecord>> = updates.borrow_and_update().clone();
        let stored = existing.as_deref().and_then(status_of).cloned();
        let written = existing.as_deref().map(|record| StorageMigrationStatus {
            checkpoint: own_checkpoint(record),
            ..stored.clone().unwrap_or_default()
        });
        Self {
            cluster: cluster.first_contact(),
            crd: crd.to_owned(),
            uid: existing.and_then(|record| record.uid()),
            is_saved: written == stored,
            updates,
            written,
            stored,
            compare_at: None,
        }
    }

    /// `None` while the CRD has no record.
    pub fn status(&self) -> Option<&StorageMigrationStatus> {
        self.written.as_ref()
    }

    pub fn is_saved(&self) -> bool {
        self.is_saved
    }

    pub async fn save(&mut self, status: StorageMigrationStatus, summary: &Summary) {
        if self.written.as_ref() == Some(&status) && self.is_saved {
            return;
        }
        let ready = self.written.as_ref().and_then(|old| old.conditions.first());
        let is_news = ready.is_none_or(|ready| ready.reason != summary.reason);
        self.write(status).await;
        if is_news && self.is_saved {
            self.announce(summary).await;
        }
    }

    pub async fn delete(&mut self) {
        if self.written.is_some() {
            // The garbage collector does it too, through the owner reference.
            let _ = self.cluster.delete_own::<StorageMigration>(&self.crd).await;
        }
        (self.written, self.stored, self.uid) = (None, None, None);
    }

    /// Undoes edits of the status. Returns once the record has been deleted, or made by someone
    /// else, since only a round can say what belongs there then. It can be cancelled at any point.
    pub async fn undo_edits(&mut self) {
        loop {
            if self.compare_at.is_none() && self.updates.changed().await.is_err() {
                return pending().await;
            }
            sleep_until(
                *self
                    .compare_at
                    .get_or_insert(Instant::now() + COMPARE_AFTER),
            )
            .await;
            let mut latest = self.updates.borrow_and_update().clone();
            // The watch can still be behind restow's last write, so the server has the last word.
            if !self.is_as_written(latest.as_deref())
                && let Ok(record) = Box::pin(self.cluster.get_own(&self.crd)).await
            {
                latest = record.map(Arc::new);
            }
            match (latest.as_deref(), self.written.clone()) {
                (record, _) if self.is_as_written(record) => {}
                (Some(_), Some(status)) => {
                    tracing::warn!(
                        crd = self.crd,
                        "the StorageMigration was edited, and is put right"
                    );
                    Box::pin(self.write(status)).await;
                    if !self.is_saved {
                        self.compare_at = Some(Instant::now() + MAX_PASSING_RETRY);
                        continue;
                    }
                }
                (record, _) => {
                    self.written = record.map(|_| StorageMigrationStatus::default());
                    (self.stored, self.uid, self.compare_at) = (None, None, None);
                    return;
                }
            }
            self.compare_at = None;
        }
    }

    fn is_as_written(&self, record: Option<&WatchedRecord>) -> bool {
        let as_written = self.written.as_ref().map(|_| self.stored.as_ref());
        record.map(status_of) == as_written
    }

    async fn write(&mut self, status: StorageMigrationStatus) {
        let result = self.send(&status).await;
        self.is_saved = result.is_ok();
        match result {
            Ok(record) => {
                self.uid = record.uid();
                self.stored = record.status;
                self.written = Some(status);
            }
            Err(failure) => {
                self.uid.take_if(|_| matches!(failure, Failure::Deleted));
                tracing::warn!(
                    crd = self.crd,
                    error = failure.to_string(),
                    "cannot write the StorageMigration"
                );
            }
        }
    }

    async fn send(&self, status: &StorageMigrationStatus) -> Result<StorageMigration, Failure> {
        let owner = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "name": self.crd,
            "uid": status.crd_uid,
        });
        let content = json!({"metadata": {"ownerReferences": [owner]}, "spec": {}});
        if self.uid.is_none() {
            self.cluster
                .apply_own::<StorageMigration>(&self.crd, content.clone())
                .await?;
        }
        let record: StorageMigration = self.cluster.set_status(&self.crd, status).await?;
        if !record
            .owner_references()
            .iter()
            .any(|reference| reference.uid == status.crd_uid)
        {
            self.cluster
                .apply_own::<StorageMigration>(&self.crd, content.clone())
                .await?;
        }
        Ok(record)
    }

    async fn announce(&self, summary: &Summary) {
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
            "regarding": {
                "apiVersion": "restow.dev/v1alpha1",
                "kind": "StorageMigration",
                "name": self.crd,
                "uid": self.uid,
            },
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
