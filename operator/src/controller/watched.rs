//! restow's own resources as they are watched. Anyone can edit them, and one that cannot be read
//! must not end the watch of the others.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{Resource, ResourceExt, api::ObjectMeta, core::DeserializeGuard};
use restow_core::model::OWN_MANAGER;
use restow_crds::{Checkpoint, MigrationPolicy, StorageMigration, StorageMigrationStatus};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

/// A `StorageMigration` as a watch gives it, which need not be readable.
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

/// A checkpoint is part of a proof, so one that anyone else has written to proves nothing. The
/// damage that it tells of is still kept.
pub fn own_checkpoint(record: &WatchedRecord) -> Option<Checkpoint> {
    let mut checkpoint = status_of(record)?.checkpoint.clone()?;
    if record.managed_fields().is_empty() {
        return Some(checkpoint);
    }
    checkpoint.fingerprint.clear();
    checkpoint.halted.then_some(checkpoint)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after_an_edit(halted: bool) -> Option<Checkpoint> {
        let mut record = StorageMigration::new("things.g", Default::default());
        let checkpoint = Checkpoint {
            fingerprint: "current".into(),
            halted,
            ..Checkpoint::default()
        };
        record.status = Some(StorageMigrationStatus {
            checkpoint: Some(checkpoint),
            ..Default::default()
        });
        record.metadata.managed_fields =
            serde_json::from_value(json!([{"manager": "kubectl-edit"}])).unwrap();
        own_checkpoint(&DeserializeGuard(Ok(record)))
    }

    #[test]
    fn an_edited_checkpoint_keeps_its_damage_and_loses_its_progress() {
        let damaged = after_an_edit(true).unwrap();

        assert!(damaged.halted && damaged.fingerprint.is_empty());
        assert!(after_an_edit(false).is_none());
    }
}
