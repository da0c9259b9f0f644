//! restow's own resources as they are watched. Anyone can edit them, and one that cannot be read
//! must not end the watch of the others.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{Resource, ResourceExt, api::ObjectMeta, core::DeserializeGuard};
use restow_crds::{Checkpoint, MigrationPolicy, StorageMigration, StorageMigrationStatus};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use crate::plan::OWN_MANAGER;

pub type WatchedRecord = DeserializeGuard<StorageMigration>;
/// One CRD's record. `None` while it has none.
pub type RecordUpdates = watch::Receiver<Option<Arc<WatchedRecord>>>;

/// A policy whose parts are read one by one, so that a broken one still says which CRDs it is for.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = MigrationPolicy)]
#[serde(default)]
pub struct WatchedPolicy {
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

/// Keeps only the entries that show an edit of the checkpoint.
pub fn slim(record: &mut WatchedRecord) {
    let is_edit = |entry: &ManagedFieldsEntry| {
        let owns_checkpoint = entry
            .fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0.pointer("/f:status/f:checkpoint").is_some());
        owns_checkpoint && entry.manager.as_deref() != Some(OWN_MANAGER)
    };
    record.managed_fields_mut().retain(is_edit);
}

/// `None` if it has none, or cannot be read.
pub fn status_of(record: &WatchedRecord) -> Option<&StorageMigrationStatus> {
    record.0.as_ref().ok()?.status.as_ref()
}

/// A checkpoint is part of a proof, so one that anyone else has written to is worth nothing.
pub fn own_checkpoint(record: &WatchedRecord) -> Option<Checkpoint> {
    let checkpoint = status_of(record)?.checkpoint.clone();
    checkpoint.filter(|_| record.managed_fields().is_empty())
}
