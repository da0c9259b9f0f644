//! Keeps a CRD's fields with their owners. Whoever changes `spec.versions` owns all of it, and the
//! installer's next apply would conflict.

use restow_fields::{Path, Step};
use serde::Deserialize;

use super::Definition;
use crate::model::{
    Entry, Managers, entries_for_repair, has_temporary, owned_by, permanent_entries,
    temporary::is_temporary,
};

/// These own only what they have changed, which need not be the versions.
const INSTALLERS: [&str; 2] = ["helm", "kubectl-client-side-apply"];

pub(super) fn ca_bundle_path() -> Path {
    ["spec", "conversion", "webhook", "clientConfig", "caBundle"]
        .map(Step::field)
        .into()
}

fn owns(entry: &Entry, field: &str) -> bool {
    entry.fields.contains(&["spec", field].map(Step::field))
}

fn is_installer(entry: &Entry) -> bool {
    owns(entry, "versions") || owns(entry, "group") || INSTALLERS.contains(&entry.manager.as_str())
}

impl Definition {
    fn entries(&self) -> Vec<Entry> {
        Vec::deserialize(&self.0["metadata"]["managedFields"]).unwrap_or_default()
    }

    /// Those who last changed the versions.
    pub fn version_managers(&self) -> Managers {
        let entries = permanent_entries(&self.entries()).into_iter();
        entries
            .filter(|entry| owns(entry, "versions"))
            .map(|entry| entry.manager)
            .collect()
    }

    pub(super) fn is_webhook_of_installer(&self) -> bool {
        let entries = permanent_entries(&self.entries());
        let owned = owned_by(entries.iter().filter(|entry| is_installer(entry)));
        owned.at(&ca_bundle_path()[..3]).is_some()
    }

    /// What managers other than an installer have set, each with whether it takes the place of the
    /// release's own value. That is so for all of the conversion that comes with a certificate.
    pub(super) fn injected_paths(&self) -> Vec<(Path, bool)> {
        let entries = permanent_entries(&self.entries());
        let (installers, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| is_installer(entry));
        let ca_bundle = ca_bundle_path();
        let with_certificate = owned_by(
            others
                .iter()
                .copied()
                .filter(|entry| entry.fields.contains(&ca_bundle)),
        );
        let injected = owned_by(others)
            .difference(&owned_by(installers))
            .leaves()
            .into_iter();
        injected
            .map(|path| {
                let prevails =
                    path.starts_with(&ca_bundle[..2]) && with_certificate.contains(&path);
                (path, prevails)
            })
            .collect()
    }

    /// The entries to send with an edit. They record who owned each field, so that any later run
    /// can give it back. `None` for a CRD without entries, for which the server keeps none.
    pub fn entries_for_edit(&self) -> Option<Vec<Entry>> {
        let entries = permanent_entries(&self.entries());
        let api_version = self.0["apiVersion"].as_str().unwrap_or_default();
        (!entries.is_empty()).then(|| entries_for_repair(&entries, &[], api_version))
    }

    /// The entries that give each field back to its owners, if an edit has taken any. A field that
    /// the edit has added gets no owner, so that no apply conflicts on it.
    pub fn entries_given_back(&self) -> Option<Vec<Entry>> {
        let now = self.entries();
        let mut entries = permanent_entries(&now);
        // The wait to settle counts from the time of the versions' owner.
        let has_closed = || self.closed_parts().is_ok_and(|parts| !parts.is_empty());
        let must_settle = || {
            (self.stored_versions().len() > 1 || has_closed()) && self.lost_versions().is_empty()
        };
        let edit = now
            .iter()
            .find(|entry| is_temporary(entry) && owns(entry, "versions"));
        if let Some(edit) = edit.filter(|_| must_settle()) {
            for owner in entries.iter_mut().filter(|entry| owns(entry, "versions")) {
                owner.time.clone_from(&edit.time);
            }
        }
        (has_temporary(&now) && !entries.is_empty()).then_some(entries)
    }
}
