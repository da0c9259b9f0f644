//! A write that changes an object's values: what is sent, and what the reply must show.

use json_patch::{PatchOperation, jsonptr::PointerBuf};
use restow_fields::{
    Change, ChangeKind, FieldSet, Indexed, Schema, Step, changes, display_path, is_in_status,
    is_metadata, is_respelled, misses_defaults, patch,
};
use serde_json::{Value, json};

use super::{EntriesInReply, restore::shows_later_write};
use crate::{
    findings::PathList,
    model::{
        Endpoint, Entry, MOVE_VERSION, ObjectName, VersionPlan, WholeObject,
        temporary::{entries_for_edit, has_record, held_by_restow, permanent_entries},
    },
};

/// The keys of `metadata` that the server sets for a new object.
const SET_BY_SERVER: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// A write that changes an object's values, with the entries that it must end up with.
pub struct Edit<'e> {
    /// The version to write through.
    pub through: &'e str,
    pub name: &'e ObjectName,
    /// `None` if the object must be created.
    pub live: Option<WholeObject>,
    /// The object as it must be, but for its entries.
    pub content: Value,
    /// The entries that it must end up with.
    pub entries: Vec<Entry>,
}

/// What an object shows of an edit whose reply was lost.
#[derive(Debug, PartialEq)]
pub enum AfterLostEdit {
    /// It has landed, and nothing shows another writer.
    AsReplied,
    /// It has landed, and what is amiss can be someone else's change.
    WrittenSince,
    NotLanded,
}

impl Edit<'_> {
    /// Whether the status needs a write of its own. That of a built-in kind is never written.
    pub fn has_new_status(&self, plan: &VersionPlan) -> bool {
        let version = plan.resource.version(self.through);
        let old = self.live.as_ref().and_then(|live| live.status());
        version.is_some_and(|it| it.has_status_subresource) && old != self.content.get("status")
    }

    pub fn has_status_of(&self, object: &WholeObject) -> bool {
        object.status() == self.content.get("status")
    }

    /// It holds only the parts that change. None of its operations can fail on an object that
    /// someone has changed, so that the server then answers with a conflict.
    pub fn patch_of_values(&self, plan: &VersionPlan, live: &WholeObject) -> Vec<PatchOperation> {
        let (old, new) = (&live.view.content, self.without_new_status(plan));
        let outside = differing_keys(old, &new).filter(|key| *key != "metadata");
        let inside = differing_keys(&old["metadata"], &new["metadata"]);
        let paths = outside
            .map(|key| PointerBuf::from_tokens([key]))
            .chain(inside.map(|key| PointerBuf::from_tokens(["metadata", key])));
        let values = paths.flat_map(|path| set(&path, new.pointer(path.as_str())));
        let entries = PointerBuf::from_tokens(["metadata", "managedFields"]);
        let has_entries =
            self.is_move() || !(self.entries.is_empty() && live.metadata.entries.is_empty());
        let entries = has_entries.then(|| patch::add(&entries, self.first_entries(plan)));
        values.chain(entries).chain([guard(live)]).collect()
    }

    pub fn patch_of_status(&self, now: &WholeObject) -> Vec<PatchOperation> {
        let status = PointerBuf::from_tokens(["status"]);
        [set(&status, self.content.get("status")), vec![guard(now)]].concat()
    }

    pub fn new_object(&self, plan: &VersionPlan) -> Value {
        let mut content = self.without_new_status(plan);
        if let Some(metadata) = content.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.insert("managedFields".to_owned(), self.first_entries(plan));
        }
        content
    }

    /// Its record also says that the object has moved, so even one without entries gets that.
    fn is_move(&self) -> bool {
        self.through == MOVE_VERSION
    }

    fn first_entries(&self, plan: &VersionPlan) -> Value {
        // The server ignores an empty list, and records no owner on an object that has no entries.
        if self.entries.is_empty() && !self.is_move() {
            return json!([{}]);
        }
        let schema = plan.resource.schema(self.through);
        let live = (self.live.as_ref()).map_or(&Value::Null, |live| &live.view.content);
        let [old, new] = [live, &self.content].map(|content| Indexed::new(content, schema));
        let changes_values = differing_keys(live, &self.content).any(|key| key != "metadata");
        // The record takes room in etcd, so it holds no more than it must.
        let may_take = |entry: &Entry, path: &[Step]| {
            let value = new.get(path);
            let is_converted = plan.version_of(entry) != self.through && !is_metadata(path);
            old.get(path) != value
                || (is_converted && changes_values)
                || value.is_some_and(|value| misses_defaults(value, schema.at(path)))
        };
        let api_version = plan.resource.api_version(self.through);
        json!(entries_for_edit(&self.entries, may_take, api_version))
    }

    /// The object as the write to the main resource must leave it.
    fn without_new_status(&self, plan: &VersionPlan) -> Value {
        let mut content = self.content.clone();
        if let Some(fields) = content.as_object_mut()
            && (self.has_new_status(plan) || plan.resource.is_built_in())
        {
            match self.live.as_ref().and_then(|live| live.status()) {
                Some(status) => fields.insert("status".to_owned(), status.clone()),
                None => fields.remove("status"),
            };
        }
        let metadata = content.get_mut("metadata").and_then(Value::as_object_mut);
        if let Some(metadata) = metadata.filter(|_| self.live.is_none()) {
            metadata.retain(|key, _| !SET_BY_SERVER.contains(&key.as_str()));
        }
        content
    }

    /// The values that the reply from this endpoint lacks, or has in another form. Mutators add
    /// values and stamp objects as a matter of course, as they would on any write.
    pub fn lost_values(
        &self,
        plan: &VersionPlan,
        reply: &WholeObject,
        endpoint: Endpoint,
    ) -> Vec<Change> {
        let expected = match endpoint {
            Endpoint::Main => &self.without_new_status(plan),
            Endpoint::Status => &self.content,
        };
        let (got, schema) = (&reply.view.content, plan.resource.schema(self.through));
        let is_converted = plan.resource.converts_by_webhook_from(self.through);
        let is_loss = |change: &Change| {
            let pointer = change.pointer.as_str();
            let (wanted, found) = (expected.pointer(pointer), got.pointer(pointer));
            let live = (self.live.as_ref()).and_then(|live| live.view.content.pointer(pointer));
            let is_annotation = pointer.starts_with("/metadata/annotations");
            // A label that differed before the edit too is one that a mutator keeps setting.
            let is_stamp =
                is_annotation || (pointer.starts_with("/metadata/labels") && live != wanted);
            let is_respelled = (wanted.zip(found))
                .is_some_and(|(old, new)| is_respelled(old, new, schema.at(&change.path)));
            match change.kind {
                _ if endpoint == Endpoint::Status && !is_in_status(&change.path) => false,
                ChangeKind::Added => false,
                ChangeKind::Reordered => !is_converted,
                // A conversion webhook keeps values in annotations, and takes them out again.
                ChangeKind::Vanished => !(is_converted && is_annotation),
                ChangeKind::Altered => !is_stamp && !is_respelled,
            }
        };
        let mut found = changes(expected, got, schema);
        found.retain(is_loss);
        found
    }

    pub fn shown(&self, plan: &VersionPlan, lost: &[Change]) -> Option<PathList> {
        let schema = plan.resource.schema(self.through);
        PathList::unless_empty(lost.iter().map(|change| display_path(&change.path, schema)))
    }

    /// How the entries stand before the second patch.
    pub fn entries_in(&self, plan: &VersionPlan, reply: &WholeObject) -> EntriesInReply {
        let before = (self.live.as_ref()).map_or(&[][..], |live| &live.metadata.entries);
        let got = &reply.metadata.entries;
        let plain = EntriesInReply::of(plan, before, &self.entries, got);
        // Without the record, no later run could give the fields back.
        if !has_record(got) {
            return match plain {
                _ if self.is_move() => EntriesInReply::Wrong,
                EntriesInReply::Temporary if !self.entries.is_empty() => EntriesInReply::Wrong,
                _ => plain,
            };
        }
        let removed = self.removed_paths(plan.resource.schema(self.through));
        let remaining = |entry: &Entry| entry.with_fields(entry.fields.difference(&removed));
        let wanted = Vec::from_iter(self.entries.iter().map(remaining));
        let mut got = Vec::from_iter(permanent_entries(got).iter().map(remaining));
        got.push(held_by_restow(&reply.metadata.entries));
        match EntriesInReply::of(plan, &[], &wanted, &got) {
            EntriesInReply::Exact => EntriesInReply::Temporary,
            entries => entries,
        }
    }

    /// The server takes a path that a write removes from all its owners.
    fn removed_paths(&self, schema: &Schema) -> FieldSet {
        let Some(live) = &self.live else {
            return FieldSet::default();
        };
        let [old, new] = [&live.view.content, &self.content].map(|it| Indexed::new(it, schema));
        let owned = self.entries.iter().flat_map(|entry| entry.fields.members());
        owned
            .filter(|path| old.get(path).is_some() && new.get(path).is_none())
            .collect()
    }

    /// Anything that another writer can have done is not laid to the edit.
    pub fn after_lost_reply(&self, plan: &VersionPlan, now: &WholeObject) -> AfterLostEdit {
        let (live, entries) = (self.live.as_ref(), &now.metadata.entries);
        let before = live.map_or(&[][..], |live| &live.metadata.entries);
        let is_written = live.is_none_or(|live| {
            live.metadata.uid == now.metadata.uid
                && live.metadata.resource_version != now.metadata.resource_version
        });
        let is_alone = !shows_later_write(&[before, &self.entries].concat(), entries);
        let lost = self.lost_values(plan, now, Endpoint::Main);
        let is_erased = entries.is_empty() && !(before.is_empty() || self.entries.is_empty());
        let has_new_record = has_record(entries) && !has_record(before);
        // A client that removes a value takes it from its owners. A mutator does not.
        let is_mutated = || {
            lost.iter().all(|it| it.kind == ChangeKind::Vanished)
                && !self.entries_in(plan, now).is_damage()
        };
        if !is_written {
            AfterLostEdit::NotLanded
        } else if is_erased || (is_alone && has_new_record && (lost.is_empty() || is_mutated())) {
            AfterLostEdit::AsReplied
        } else if has_new_record {
            AfterLostEdit::WrittenSince
        } else if is_alone && self.has_values_of(plan, now) {
            AfterLostEdit::AsReplied
        } else {
            AfterLostEdit::NotLanded
        }
    }

    fn has_values_of(&self, plan: &VersionPlan, now: &WholeObject) -> bool {
        let found = changes(
            &self.without_new_status(plan),
            &now.view.content,
            Schema::any(),
        );
        let is_of_new_object = |it: &Change| self.live.is_none() && it.is_in_metadata();
        found.iter().all(is_of_new_object)
    }

    /// Whether an object, read after a write of its status whose reply was lost, shows that write
    /// and no other.
    pub fn is_only_status_written(&self, before: &WholeObject, now: &WholeObject) -> bool {
        let found = changes(&before.view.content, &now.view.content, Schema::any());
        self.has_status_of(now)
            && found.iter().all(|change| is_in_status(&change.path))
            && !shows_later_write(&before.metadata.entries, &now.metadata.entries)
    }
}

fn differing_keys<'v>(old: &'v Value, new: &'v Value) -> impl Iterator<Item = &'v str> {
    let keys = |value: &'v Value| value.as_object().into_iter().flat_map(|map| map.keys());
    let added = keys(new).filter(|key| old.get(key).is_none());
    let changed = keys(old).filter(|key| old.get(key) != new.get(key));
    changed.chain(added).map(String::as_str)
}

/// The removal of a key that is not there would fail, so it is added first.
fn set(path: &PointerBuf, value: Option<&Value>) -> Vec<PatchOperation> {
    match value {
        Some(value) => vec![patch::add(path, value.clone())],
        None => vec![patch::add(path, Value::Null), patch::remove(path)],
    }
}

fn guard(object: &WholeObject) -> PatchOperation {
    let path = PointerBuf::from_tokens(["metadata", "resourceVersion"]);
    patch::replace(&path, json!(object.metadata.resource_version))
}
