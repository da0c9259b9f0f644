//! Whether someone else has changed an object since it was saved.
//!
//! Whoever sets a value leaves an entry with a new time. Whoever removes one leaves nothing, and
//! nor does a second write within one second. So each difference from the backup counts as someone
//! else's, unless something shows that restow's own write made it.

use restow_fields::{
    Change, ChangeKind, FieldSet, Schema, Step, ValuePath, changes, children, holds_default,
    is_empty, is_in_status, is_metadata, is_respelled, locate, misses_defaults, owned_path, pruned,
};
use serde_json::Value;

use super::{AllowedLoss, SavedAndLive};
use crate::{
    manifest::LAST_APPLIED,
    model::{Entry, OWN_MANAGER, Version, owned_by, permanent_entries, temporary::has_record},
};

/// Without those that a restore makes on its way.
pub(super) fn entries_of_others(entries: &[Entry]) -> Vec<Entry> {
    let mut entries = permanent_entries(entries);
    entries.retain(|entry| entry.manager != OWN_MANAGER || entry.is_apply());
    entries
}

/// restow's own writes keep each entry's manager and time.
pub fn shows_later_write(before: &[Entry], now: &[Entry]) -> bool {
    let earlier = permanent_entries(before);
    entries_of_others(now).iter().any(|entry| {
        let of_writer = earlier
            .iter()
            .filter(|old| old.identity()[..3] == entry.identity()[..3]);
        of_writer
            .map(|old| &old.time)
            .max()
            .is_none_or(|last| entry.time > *last)
    })
}

pub(super) fn is_allowed(allowed: AllowedLoss, path: &[Step], from: &Schema, to: &Schema) -> bool {
    allowed.is_some_and(|allowed| {
        let (named, _) = ValuePath::partition([ValuePath::new(path, from, to)], allowed);
        !named.is_empty()
    })
}

impl SavedAndLive<'_> {
    pub fn is_changed_by_others(&self) -> bool {
        let Self { saved, now, .. } = self;
        let comparison = Comparison::of(self);
        let mut all = changes(&saved.content, &now.content, self.schema()).into_iter();
        shows_later_write(&saved.metadata.entries, &now.metadata.entries)
            || all.any(|change| !comparison.is_own(&change))
    }
}

struct Comparison<'a> {
    both: &'a SavedAndLive<'a>,
    schema: &'a Schema,
    /// The resource's other versions.
    others: Vec<&'a Version>,
    owned_then: FieldSet,
    owned_now: FieldSet,
    /// No webhook stands between the paths in the entries and those of this version.
    has_same_paths: bool,
    /// No migration has come between the backup and an object that was created again.
    is_same_object: bool,
}

impl<'a> Comparison<'a> {
    fn of(both: &'a SavedAndLive<'a>) -> Self {
        let (resource, saved, now) = (
            &both.plan.resource,
            &both.saved.metadata,
            &both.now.metadata,
        );
        let is_in_version = |entry: &Entry| both.plan.version_of(entry) == both.version;
        let others = resource.versions.iter();
        Self {
            both,
            schema: both.schema(),
            others: others.filter(|other| other.name != both.version).collect(),
            owned_then: owned_by(&permanent_entries(&saved.entries)),
            owned_now: owned_by(&permanent_entries(&now.entries)),
            has_same_paths: resource.webhook.is_none() || now.entries.iter().all(is_in_version),
            is_same_object: saved.uid == now.uid,
        }
    }

    /// Whether a migration, a repair or a restore has made this change.
    fn is_own(&self, change: &Change) -> bool {
        let (saved, now) = (&self.both.saved.content, &self.both.now.content);
        let (path, pointer) = (&change.path[..], change.pointer.as_str());
        if self.is_repaired(change) || self.is_recreated(change) || self.has_same_generation(path) {
            return true;
        }
        let old = saved.pointer(pointer).unwrap_or(&Value::Null);
        let in_entries = owned_path(saved, self.schema, path);
        match change.kind {
            ChangeKind::Vanished => self.is_own_removal(path, old),
            ChangeKind::Added => self.is_own_addition(path, &in_entries),
            ChangeKind::Reordered => self.may_have_passed_webhook(),
            ChangeKind::Altered => {
                // A default of another version, or a stamp.
                let is_nobodys = self.is_tracked()
                    && self.owned_then.at(&in_entries).is_none()
                    && self.owned_now.at(&in_entries).is_none();
                let is_respelled = (now.pointer(pointer))
                    .is_some_and(|new| is_respelled(old, new, self.schema.at(path)));
                is_nobodys
                    || self.is_allowed(path)
                    || (is_respelled && self.may_have_passed_webhook())
            }
        }
    }

    fn is_repaired(&self, change: &Change) -> bool {
        let pointer = change.pointer.as_str();
        let is_reference =
            pointer.starts_with("/metadata/ownerReferences/") && pointer.ends_with("/apiVersion");
        let is_helm_record = pointer == "/data/release"
            && self.both.now.content["metadata"]["labels"]["owner"] == "helm";
        (change.kind == ChangeKind::Altered && (is_reference || is_helm_record))
            || (change.alters_annotation(LAST_APPLIED) && self.has_same_generation(&[]))
    }

    /// What a restore leaves different when it creates an object, or is cut off before the status.
    fn is_recreated(&self, change: &Change) -> bool {
        let pointer = change.pointer.as_str();
        let is_of_server = ["uid", "creationTimestamp", "deletion"]
            .iter()
            .any(|key| pointer.starts_with(&format!("/metadata/{key}")));
        let is_unwritten = is_in_status(&change.path)
            && (has_record(&self.both.now.metadata.entries) || self.is_built_in());
        !self.is_same_object && (is_of_server || is_unwritten)
    }

    /// A client's change outside metadata and status moves the generation of a custom resource.
    fn has_same_generation(&self, path: &[Step]) -> bool {
        self.is_same_object
            && !self.is_built_in()
            && !is_metadata(path)
            && !is_in_status(path)
            && self.generations() == 0
    }

    fn is_own_removal(&self, path: &[Step], value: &Value) -> bool {
        // `--allow-loss` can name more than the other version drops.
        let is_dropped =
            || self.may_have_passed_webhook() || self.is_built_in() || self.is_pruned(path);
        if (self.is_allowed(path) && is_dropped()) || self.was_likely_allowed(path) {
            return true;
        }
        let (saved, now) = (&self.both.saved.content, &self.both.now.content);
        let in_entries = owned_path(saved, self.schema, path);
        let has_parts = !is_empty(value) && (value.is_object() || value.is_array());
        let is_whole = !has_parts
            || self
                .owned_then
                .at(&in_entries)
                .is_some_and(|it| !it.has_children());
        // Whoever removes a value takes it from its owners. Admission and conversion do not.
        let is_still_owned = (self.has_same_paths || is_metadata(path))
            && is_whole
            && self.owned_now.contains(&in_entries)
            && locate(now, self.schema, &in_entries).is_none();
        let parts = children(value).map(|(step, part)| ([path, &[step]].concat(), part));
        let mut parts = parts
            .filter(|(path, _)| !holds_default(saved, self.schema, path))
            .peekable();
        is_still_owned
            || (parts.peek().is_some()
                && parts.all(|(path, part)| self.is_own_removal(&path, part)))
    }

    /// A default, or what admission adds, has no owner.
    fn is_own_addition(&self, path: &[Step], in_entries: &[Step]) -> bool {
        let (both, is_field) = (self.both, path.last().is_some_and(|step| !step.is_item()));
        if !self.is_tracked() {
            let is_default =
                |other: &&Version| holds_default(&both.now.content, &other.schema, path);
            return is_field && self.others.iter().any(is_default);
        }
        let gained = self.owned_now.difference(&self.owned_then);
        let gains_defaults = |other: &&Version| {
            let difference = both.plan.difference(both.version, &other.name);
            difference.is_some_and(|difference| difference.gains_defaults)
        };
        if !is_field {
            let list = &in_entries[..in_entries.len().min(path.len() - 1)];
            let is_atomic = self.owned_now.at(list).is_some_and(|it| !it.has_children());
            self.has_same_paths && !is_atomic && gained.at(list).is_none()
        } else if self.has_same_paths || is_metadata(path) {
            // Inside a value that is owned as a whole, only a declared field can be a default.
            let is_inside = in_entries.len() < path.len() && self.owned_now.contains(in_entries);
            gained.at(in_entries).is_none() && (!is_inside || self.is_declared(path))
        } else {
            gained.at(in_entries).is_none()
                && self.is_declared(path)
                && (is_in_status(path) || self.others.iter().any(gains_defaults))
        }
    }

    fn is_allowed(&self, path: &[Step]) -> bool {
        let allows = |to| is_allowed(self.both.allowed_loss, path, self.schema, to);
        let mut others = self.others.iter();
        self.is_same_object
            && !is_metadata(path)
            && match self.others[..] {
                [] => allows(self.schema),
                _ => others.any(|other| allows(&other.schema)),
            }
    }

    fn is_pruned(&self, path: &[Step]) -> bool {
        let mut lost =
            (self.others.iter()).flat_map(|it| pruned(&self.both.saved.content, &it.schema));
        lost.any(|lost| path.starts_with(&lost))
    }

    /// Where the backup does not say which loss was allowed, the schemas must.
    fn was_likely_allowed(&self, path: &[Step]) -> bool {
        let saved = &self.both.saved.content;
        if self.both.allowed_loss.is_some() || !self.is_same_object || is_metadata(path) {
            return false;
        }
        if !self.may_have_passed_webhook() {
            return self.is_pruned(path);
        }
        let mut others = self.others.iter().map(|other| &other.schema);
        // A default of the new version takes one generation.
        let is_defaulted = self.generations() == 1 && others.any(|it| misses_defaults(saved, it));
        self.is_tracked() && self.is_declared(path) && (is_in_status(path) || is_defaulted)
    }

    /// After a rollback to a release with one version, nothing says how the other was converted.
    fn may_have_passed_webhook(&self) -> bool {
        let resource = &self.both.plan.resource;
        resource.webhook.is_some() || (self.others.is_empty() && !self.is_built_in())
    }

    fn is_declared(&self, path: &[Step]) -> bool {
        matches!(path, [parent @ .., Step::Field(name)] if self.schema.at(parent).declares(name))
    }

    /// The server records no owner on an object that has no entries.
    fn is_tracked(&self) -> bool {
        !self.both.now.metadata.entries.is_empty()
    }

    fn is_built_in(&self) -> bool {
        self.both.plan.resource.is_built_in()
    }

    fn generations(&self) -> i64 {
        let [then, now] = [self.both.saved, self.both.now].map(|it| it.metadata.generation);
        now.saturating_sub(then)
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::text;
    use serde_json::json;

    use super::*;
    use crate::{
        model::ObjectMetadata,
        rewrite::Revision,
        testing::{entry, version_plan},
    };

    /// alice had set `spec.color` and `spec.note`, of which v2 lacks the second.
    fn is_changed(spec: Value, generation: i64, entries: &[Entry]) -> bool {
        let plan = version_plan(&["v1 storage", "v2"], |version| match version {
            "v1" => json!({"color": text(), "note": text()}),
            _ => json!({"color": text()}),
        });
        let object = |spec, generation, entries: &[Entry]| {
            let content = json!({
                "metadata": {"generation": generation, "managedFields": entries},
                "spec": spec,
            });
            let metadata = ObjectMetadata::parse(content.to_string().as_bytes()).unwrap();
            Revision { metadata, content }
        };
        let alice = [entry("alice Apply v1", &["spec.color", "spec.note"])];
        SavedAndLive {
            plan: &plan,
            version: "v1",
            allowed_loss: None,
            saved: &object(json!({"color": "red", "note": "x"}), 1, &alice),
            now: &object(spec, generation, entries),
        }
        .is_changed_by_others()
    }

    #[test]
    fn what_the_migration_dropped_is_not_someone_elses_change() {
        let alice = [entry("alice Apply v2", &["spec.color"])];

        assert!(!is_changed(json!({"color": "red"}), 1, &alice));
        assert!(
            !is_changed(json!({"color": "red"}), 2, &alice),
            "a default moves the generation"
        );
    }

    #[test]
    fn a_change_within_the_same_second_and_a_removal_show_though_no_time_has_moved() {
        assert!(is_changed(
            json!({"color": "blue"}),
            2,
            &[entry("alice Apply v2", &["spec.color"])]
        ));
        assert!(is_changed(json!({}), 2, &[]));
    }

    #[test]
    fn a_new_manager_is_a_change_even_of_a_field_that_the_backups_version_lacks() {
        let entries = [
            entry("alice Apply v2", &["spec.color"]),
            entry("bob Update v2", &["spec.new"]),
        ];

        assert!(is_changed(json!({"color": "red"}), 1, &entries));
    }
}
