//! An object in a backup against the same object now.

mod authorship;

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Version as KubeVersion;
use restow_fields::{FieldSet, Path, Schema, Step, holds_default, locate, owned_path, pruned};
use serde_json::{Value, json};

use self::authorship::{entries_of_others, is_allowed};
use crate::model::{
    Entry, ObjectMetadata, VersionPlan, entry::unite, owned_by, permanent_entries,
    temporary::has_record,
};

pub use self::authorship::shows_later_write;

/// The parts of `metadata` that stay as they are now: an old finalizer could hold the object for
/// good, and an old owner could have it collected.
const KEPT_AS_NOW: [&str; 2] = ["finalizers", "ownerReferences"];

/// The uid that each owner has now, by the one that it had before it was created again.
pub type NewUids = BTreeMap<String, String>;

/// The paths that `--allow-loss` named in the runs that saved a kind. `None` if the backup does not
/// say, as those of the first release do not.
pub type AllowedLoss<'a> = Option<&'a BTreeSet<String>>;

/// One object at one time, as read through one version.
#[derive(Clone)]
pub struct Revision {
    pub metadata: ObjectMetadata,
    pub content: Value,
}

/// An object as a backup has it, beside the same object now.
pub struct SavedAndLive<'a> {
    pub plan: &'a VersionPlan,
    pub version: &'a str,
    pub allowed_loss: AllowedLoss<'a>,
    pub saved: &'a Revision,
    pub now: &'a Revision,
}

impl Revision {
    pub fn owners(&self) -> &[Value] {
        let references = self.content["metadata"]["ownerReferences"].as_array();
        references.map_or(&[], Vec::as_slice)
    }

    /// Entries name an owner reference by its uid, so they change with it.
    pub fn with_owners(mut self, uids: &NewUids) -> Self {
        if uids.is_empty() {
            return self;
        }
        let new_uid = |holder: &Value| Some(json!(uids.get(holder["uid"].as_str()?)?));
        let references = self.content.pointer_mut("/metadata/ownerReferences");
        for reference in references
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if let Some(uid) = new_uid(reference) {
                reference["uid"] = uid;
            }
        }
        let renamed = |mut path: Path| {
            if let [first, second, item, ..] = &mut path[..]
                && first.is_field("metadata")
                && second.is_field("ownerReferences")
                && let Some(uid) = new_uid(&item.key_fields().into())
            {
                *item = Step::key([("uid".to_owned(), uid)].into_iter().collect());
            }
            path
        };
        for entry in &mut self.metadata.entries {
            entry.fields = entry.fields.members().into_iter().map(renamed).collect();
        }
        self
    }

    /// Whether this view, through `version`, can hold a value that the view through `first` lacks.
    /// A default that nobody has set is none.
    pub fn adds_to_view(
        &self,
        plan: &VersionPlan,
        (version, first): (&str, &str),
        allowed_loss: AllowedLoss,
    ) -> bool {
        let (resource, entries) = (&plan.resource, &self.metadata.entries);
        let (schema, lacked) = (
            resource.schema(version),
            pruned(&self.content, resource.schema(first)),
        );
        let owned = owned_by(entries.iter().filter(|it| plan.version_of(it) == version));
        let is_set = |path: &Path| {
            let in_entries = owned_path(&self.content, schema, path);
            entries.is_empty() || owned.at(&in_entries).is_some() || owned.may_own(path)
        };
        if resource.is_built_in() {
            true
        } else if !resource.serves(version) {
            // Its schema may be gone. What a newer version alone has, and nobody set, is its
            // default.
            let generation = |name| KubeVersion::parse(name).generation();
            lacked.iter().any(|path| {
                is_set(path)
                    || generation(version) < generation(first)
                    || is_allowed(allowed_loss, path, schema, resource.schema(first))
            })
        } else if resource.webhook.is_some() {
            entries.is_empty() || !owned.is_empty()
        } else {
            let is_default = |path: &Path| holds_default(&self.content, schema, path);
            lacked.iter().any(|path| is_set(path) || !is_default(path))
        }
    }
}

/// Whether an object with another uid is one that a restore has created. Only then can it have an
/// entry that is as old as a saved one.
pub fn is_recreated(saved: &ObjectMetadata, now: &ObjectMetadata) -> bool {
    let (then, entries) = (permanent_entries(&saved.entries), &now.entries);
    let is_saved = |entry: &Entry| {
        (then.iter())
            .any(|old| old.identity()[..3] == entry.identity()[..3] && old.time == entry.time)
    };
    has_record(entries) || entries.iter().any(is_saved) || (then.is_empty() && entries.is_empty())
}

impl SavedAndLive<'_> {
    fn schema(&self) -> &Schema {
        self.plan.resource.schema(self.version)
    }

    /// The object as it must be afterwards. restow's writes never touch the status of a built-in
    /// kind, so that is not put back.
    pub fn content(&self) -> Value {
        let mut metadata = self.now.content["metadata"].clone();
        for part in ["labels", "annotations"] {
            copy(part, &self.saved.content["metadata"], &mut metadata);
        }
        let references = metadata
            .get_mut("ownerReferences")
            .and_then(Value::as_array_mut);
        for reference in references.into_iter().flatten() {
            let mut earlier = self.saved.owners().iter();
            if let Some(same) = earlier.find(|old| old["uid"] == reference["uid"]) {
                reference.clone_from(same);
            }
        }
        let mut content = self.saved.content.clone();
        copy("metadata", &json!({"metadata": metadata}), &mut content);
        if self.plan.resource.is_built_in() {
            copy("status", &self.now.content, &mut content);
        }
        content
    }

    /// The saved entries, with the ownership of the finalizers and owners as they are now. An entry
    /// in a version that is gone would break every apply, so it takes the backup's version.
    pub fn entries(&self) -> Vec<Entry> {
        let resource = &self.plan.resource;
        let (saved, now) = (
            permanent_entries(&self.saved.metadata.entries),
            entries_of_others(&self.now.metadata.entries),
        );
        let is_defined = |entry: &Entry| match resource.is_built_in() {
            true => now.iter().any(|it| it.api_version == entry.api_version),
            false => resource.version(self.plan.version_of(entry)).is_some(),
        };
        let in_backups_version = |entry: Entry| Entry {
            api_version: resource.api_version(self.version),
            ..entry
        };
        let owned_then = owned_by(&saved);
        let newer = now.iter().map(|entry| {
            let fields = kept_as_now(&entry.fields).difference(&owned_then);
            in_backups_version(entry.with_fields(fields))
        });
        let mut gone = kept_as_now(&owned_then).members();
        gone.retain(|path| locate(&self.now.content, Schema::any(), path).is_none());
        let gone = FieldSet::from_iter(gone);
        let restored = saved.iter().map(|entry| {
            let entry = entry.with_fields(entry.fields.difference(&gone));
            match is_defined(&entry) {
                true => entry,
                false => in_backups_version(entry),
            }
        });
        unite(restored.chain(newer))
    }
}

fn kept_as_now(fields: &FieldSet) -> FieldSet {
    let mut kept = FieldSet::default();
    for part in KEPT_AS_NOW {
        let path = ["metadata", part].map(Step::field);
        kept.graft(&path, fields.at(&path).unwrap_or(&FieldSet::default()));
    }
    kept
}

/// Gives `to` this key as `from` has it, or lacks it.
fn copy(key: &str, from: &Value, to: &mut Value) {
    if let Some(fields) = to.as_object_mut() {
        match from.get(key) {
            Some(value) => fields.insert(key.to_owned(), value.clone()),
            None => fields.remove(key),
        };
    }
}
