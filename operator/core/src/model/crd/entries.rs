//! What a CRD's own managedFields entries say about who changed it, and when.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ObjectMeta;

use crate::model::{Managers, OWN_MANAGER, UnprovenTrim};

fn owners<'m>(
    metadata: &'m ObjectMeta,
    pointer: &'m str,
) -> impl Iterator<Item = &'m ManagedFieldsEntry> + Clone {
    let owns = move |entry: &&ManagedFieldsEntry| {
        entry
            .fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0.pointer(pointer).is_some())
    };
    metadata.managed_fields.iter().flatten().filter(owns)
}

fn names<'m>(entries: impl Iterator<Item = &'m ManagedFieldsEntry>) -> Managers {
    entries
        .map(|entry| entry.manager.clone().unwrap_or_default())
        .collect()
}

/// `None` if any of them has no time.
fn latest<'m>(entries: impl Iterator<Item = &'m ManagedFieldsEntry>) -> Option<Timestamp> {
    let times: Option<Vec<_>> = entries.map(|entry| Some(entry.time.as_ref()?.0)).collect();
    times?.into_iter().max()
}

/// No earlier than the last change of the spec, to the second. Whoever last changed `spec.versions`
/// owns it, so without such an owner the entries have been tampered with.
pub fn spec_changed(metadata: &ObjectMeta) -> Option<Timestamp> {
    owners(metadata, "/f:spec/f:versions").next()?;
    latest(owners(metadata, "/f:spec"))
}

pub fn spec_managers(metadata: &ObjectMeta) -> Managers {
    names(owners(metadata, "/f:spec"))
}

/// For an established CRD. Whoever changes `status.storedVersions` takes it from all other owners.
/// When the server appends a version, no owner changes.
pub fn unproven_trim(metadata: &ObjectMeta) -> Option<UnprovenTrim> {
    let trimmers = owners(metadata, "/f:status/f:storedVersions");
    let managers = names(trimmers.clone());
    // The server owns the accepted names of every CRD whose entries were never cleared. Where they
    // were, a trim has left no trace.
    let is_tracked = owners(metadata, "/f:status/f:acceptedNames")
        .next()
        .is_some();
    if managers.contains(OWN_MANAGER) || (managers.is_empty() && is_tracked) {
        return None;
    }
    // An entry that is older than the CRD was copied from elsewhere, and dates nothing here.
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
    let time = latest(trimmers).filter(|time| Some(*time) >= created);
    Some(UnprovenTrim { managers, time })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn owner(manager: &str, field: &str, time: &str) -> Value {
        json!({"manager": manager, "time": time, "fieldsV1": {"f:status": {field: {}}}})
    }

    fn trim_with(trimmers: &[(&str, &str)]) -> Option<UnprovenTrim> {
        let created = "2026-01-01T00:00:00Z";
        let mut entries = vec![owner("kube-apiserver", "f:acceptedNames", created)];
        entries.extend(
            trimmers
                .iter()
                .map(|(manager, time)| owner(manager, "f:storedVersions", time)),
        );
        let metadata = json!({"creationTimestamp": created, "managedFields": entries});
        unproven_trim(&serde_json::from_value(metadata).unwrap())
    }

    #[test]
    fn only_no_trim_or_one_that_restow_owns_is_believed() {
        let time = "2026-02-01T00:00:00Z";

        assert!(trim_with(&[]).is_none());
        assert!(trim_with(&[("restow", time), ("kubectl-patch", time)]).is_none());
        let by_hand = trim_with(&[("kubectl-patch", time)]).unwrap();
        assert_eq!(
            (by_hand.managers, by_hand.time),
            (["kubectl-patch".into()].into(), time.parse().ok())
        );
        assert!(unproven_trim(&ObjectMeta::default()).is_some());
    }

    #[test]
    fn an_entry_from_before_the_crd_was_made_does_not_date_the_trim() {
        assert_eq!(
            trim_with(&[("flux", "2020-01-01T00:00:00Z")]).unwrap().time,
            None
        );
    }
}
