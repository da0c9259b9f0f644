//! An object in a backup against the same object now.
//!
//! A backup holds the object from before restow's write, and not from after it. So whether someone
//! else has written it since is told from its entries, and from what restow's write can explain.

use serde_json::Value;

use super::{
    Endpoint, Entry, OWN_MANAGER, ObjectMetadata, Resource, entry::unite, owned_by,
    permanent_entries,
};
use crate::fields::{Change, ChangeKind, FieldSet, Schema, Step, changes, misses_defaults};

/// One object at one time, as read through one version.
#[derive(Clone, Copy)]
pub struct Revision<'a> {
    pub metadata: &'a ObjectMetadata,
    pub content: &'a Value,
}

pub struct SavedAndLive<'a> {
    /// `None` for a built-in kind.
    pub resource: Option<&'a Resource>,
    pub version: &'a str,
    pub saved: Revision<'a>,
    pub now: Revision<'a>,
}

/// Without those that a restore makes on its way.
pub fn entries_of_others(entries: &[Entry]) -> Vec<Entry> {
    let mut entries = permanent_entries(entries);
    entries.retain(|entry| entry.manager != OWN_MANAGER || entry.is_apply());
    entries
}

/// restow's own writes keep each entry's manager and time.
pub fn shows_later_write(before: &ObjectMetadata, now: &ObjectMetadata) -> bool {
    let earlier = permanent_entries(&before.entries);
    entries_of_others(&now.entries).iter().any(|entry| {
        let of_writer = earlier
            .iter()
            .filter(|old| old.identity()[..3] == entry.identity()[..3]);
        of_writer
            .map(|old| &old.time)
            .max()
            .is_none_or(|last| entry.time > *last)
    })
}

impl SavedAndLive<'_> {
    pub fn is_changed_by_others(&self) -> bool {
        let Self { saved, now, .. } = self;
        let owned = owned_by(&now.metadata.entries);
        let mut all = changes(saved.content, now.content, self.schema()).into_iter();
        shows_later_write(saved.metadata, now.metadata)
            || all.any(|change| !self.can_be_own(&change, &owned))
    }

    fn schema(&self) -> &Schema {
        self.resource
            .map_or(Schema::any(), |resource| resource.schema(self.version))
    }

    /// Whether a migration or a repair can have made this change.
    fn can_be_own(&self, change: &Change, owned: &FieldSet) -> bool {
        let (path, pointer) = (&change.path[..], change.pointer.as_str());
        let is_reference =
            pointer.starts_with("/metadata/ownerReferences/") && pointer.ends_with("/apiVersion");
        let is_helm_record =
            pointer == "/data/release" && self.now.content["metadata"]["labels"]["owner"] == "helm";
        if is_reference || is_helm_record {
            return true;
        }
        if self.now.metadata.entries.is_empty() {
            return self.can_be_own_untracked(change);
        }
        let is_owned = owned.at(path).is_some() || owned.may_own(path);
        let Some(resource) = self.resource.filter(|_| !change.is_in_metadata()) else {
            let was_owned = owned_by(&self.saved.metadata.entries).may_own(path);
            return if change.kind == ChangeKind::Vanished {
                is_owned || !was_owned
            } else {
                !is_owned
            };
        };
        let moves_generation = self.moves_generation(path);
        let generations = self.now.metadata.generation - self.saved.metadata.generation;
        let mut others = resource
            .versions
            .iter()
            .filter(|other| other.name != self.version);
        if moves_generation && generations == 0 {
            true
        } else if resource.webhook.is_some() {
            // Its entries name other paths now. A default of the new version takes one generation.
            let has_defaults = |schema: &Schema| misses_defaults(self.saved.content, schema);
            !moves_generation
                || (generations == 1 && others.any(|other| has_defaults(&other.schema)))
        } else if change.kind == ChangeKind::Vanished {
            // Whoever removes a value takes it from its owners. A mutator does not.
            let was_rolled_back = resource.versions.len() == 1 && !moves_generation;
            is_owned || was_rolled_back || others.any(|other| lacks(&other.schema, path))
        } else {
            !is_owned
        }
    }

    /// The server records no owner on an object that has no entries, so only what cannot be anyone
    /// else's counts.
    fn can_be_own_untracked(&self, change: &Change) -> bool {
        let Some(resource) = self.resource.filter(|_| !change.is_in_metadata()) else {
            return false;
        };
        let mut others = resource
            .versions
            .iter()
            .filter(|other| other.name != self.version);
        let is_pruned = change.kind == ChangeKind::Vanished
            && others.any(|other| lacks(&other.schema, &change.path));
        is_pruned
            || (self.moves_generation(&change.path)
                && self.now.metadata.generation == self.saved.metadata.generation)
    }

    fn moves_generation(&self, path: &[Step]) -> bool {
        let version = self
            .resource
            .and_then(|resource| resource.version(self.version));
        version.is_none_or(|version| version.endpoint_for(path) == Endpoint::Main)
    }

    /// Finalizers and owners stay as they are now: an old one could hold the object for good, or
    /// have it collected.
    pub fn content(&self) -> Value {
        let (saved, now) = (
            &self.saved.content["metadata"],
            &self.now.content["metadata"],
        );
        let mut metadata = now.clone();
        for part in ["labels", "annotations"] {
            match (saved.get(part), metadata.as_object_mut()) {
                (Some(value), Some(fields)) => drop(fields.insert(part.to_owned(), value.clone())),
                (None, Some(fields)) => drop(fields.remove(part)),
                _ => {}
            }
        }
        let references = metadata
            .get_mut("ownerReferences")
            .and_then(Value::as_array_mut);
        for reference in references.into_iter().flatten() {
            let mut earlier = saved["ownerReferences"].as_array().into_iter().flatten();
            if let Some(same) = earlier.find(|old| old["uid"] == reference["uid"]) {
                reference.clone_from(same);
            }
        }
        let mut content = self.saved.content.clone();
        content["metadata"] = metadata;
        content
    }

    /// The saved entries, and the ownership of the finalizers and owners that have come since. An
    /// entry in a version that is gone would break every apply, so it takes the backup's version.
    pub fn entries(&self) -> Vec<Entry> {
        let api_version = self.saved.content["apiVersion"]
            .as_str()
            .unwrap_or_default();
        let (saved, now) = (
            permanent_entries(&self.saved.metadata.entries),
            entries_of_others(&self.now.metadata.entries),
        );
        let is_defined = |entry: &Entry| match self.resource {
            Some(resource) => resource
                .version(resource.version_in(&entry.api_version))
                .is_some(),
            None => now
                .iter()
                .any(|other| other.api_version == entry.api_version),
        };
        let in_backups_version = |entry: Entry| Entry {
            api_version: api_version.to_owned(),
            ..entry
        };
        let owned_then = owned_by(&saved);
        let newer = now.iter().map(|entry| {
            let mut kept = FieldSet::default();
            for part in ["finalizers", "ownerReferences"] {
                let path = ["metadata", part].map(Step::field);
                kept.graft(
                    &path,
                    entry.fields.at(&path).unwrap_or(&FieldSet::default()),
                );
            }
            in_backups_version(entry.with_fields(kept.difference(&owned_then)))
        });
        let newer = Vec::from_iter(newer);
        let restored = saved.into_iter().map(|entry| {
            if is_defined(&entry) {
                entry
            } else {
                in_backups_version(entry)
            }
        });
        unite(restored.chain(newer))
    }
}

fn lacks(schema: &Schema, path: &[Step]) -> bool {
    (0..path.len()).any(|end| schema.at(&path[..end]).child(&path[end]).is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{crd, entry, text};

    /// alice had set `spec.color` and `spec.note`, of which v2 lacks the second.
    fn is_changed(spec: Value, generation: i64, entries: &[Entry]) -> bool {
        let crd = crd(&["v1 storage", "v2"], |version| match version {
            "v1" => json!({"color": text(), "note": text()}),
            _ => json!({"color": text()}),
        });
        let object = |spec, generation, entries: &[Entry]| {
            let content = json!({
                "metadata": {"generation": generation, "managedFields": entries},
                "spec": spec,
            });
            (
                ObjectMetadata::parse(content.to_string().as_bytes()).unwrap(),
                content,
            )
        };
        let alice = [entry("alice Apply v1", &["spec.color", "spec.note"])];
        let saved = object(json!({"color": "red", "note": "x"}), 1, &alice);
        let now = object(spec, generation, entries);
        SavedAndLive {
            resource: Some(&crd.resource),
            version: "v1",
            saved: Revision {
                metadata: &saved.0,
                content: &saved.1,
            },
            now: Revision {
                metadata: &now.0,
                content: &now.1,
            },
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
