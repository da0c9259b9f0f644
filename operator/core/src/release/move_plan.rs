//! What the moves make of the objects in the cluster: their values, their entries, and kubectl's copy.

use std::{collections::BTreeSet, rc::Rc};

use restow_fields::{Path, RawSchema, Schema, Step, display_path, without_unknown};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Definition, validation::OldDefaults};
use crate::{
    conversion::{Conversions, MovedOwners, Mover, Traced},
    findings::{MoveFinding, PathList},
    manifest::LAST_APPLIED,
    model::{Entry, MOVE_VERSION, Resource, entry::unite, permanent_entries},
};

/// The moves of one CRD, from the cluster as it is to the release.
pub struct MovePlan {
    pub conversions: Rc<Conversions>,
    pub today: Rc<Resource>,
    /// The versions that objects may be stored in, of which the first was the storage version.
    pub stored: Vec<String>,
    mover: Mover,
    /// Holds all that objects held before the moves.
    before: Schema,
}

/// One object, before and after the moves.
pub struct MovedObject<'p> {
    plan: &'p MovePlan,
    pub before: Value,
    pub after: Value,
    traced: Traced,
    entries: Vec<Entry>,
}

/// The values and entries to write through restow's version.
pub struct MoveWrite {
    pub content: Value,
    pub entries: Vec<Entry>,
}

impl MovePlan {
    pub fn new(conversions: &Rc<Conversions>, now: &Definition) -> serde_json::Result<Self> {
        let (crd, first) = (now.crd()?, now.stored_before_moves());
        let others = crd.stored.possible(&crd.resource);
        let others = others.filter(|name| ![first, MOVE_VERSION].contains(name));
        let stored = Vec::from_iter([first].into_iter().chain(others));
        let before = now.schema_before_moves(conversions.target());
        Ok(Self {
            mover: conversions.mover(&stored, Some(crd.resource.clone())),
            conversions: conversions.clone(),
            stored: stored.into_iter().map(str::to_owned).collect(),
            before: Schema::root(RawSchema::deserialize(&before)?),
            today: crd.resource.clone(),
        })
    }

    /// If not, the moves stay within a version, and are due only where an object has a value to move.
    pub fn changes_version(&self) -> bool {
        self.stored.iter().any(|name| self.conversions.leave(name))
    }

    /// The versions that the release serves, and whose clients the moves would leave behind.
    pub fn outdated_versions(&self) -> BTreeSet<String> {
        let served = self
            .conversions
            .released
            .versions
            .iter()
            .filter(|it| it.served);
        let names = served.map(|it| it.name.clone());
        names
            .filter(|name| self.conversions.outdate(name))
            .collect()
    }

    /// What an earlier run has added to the object is worked out anew.
    pub fn moved(
        &self,
        content: &Value,
        entries: &[Entry],
    ) -> Result<MovedObject<'_>, MoveFinding> {
        let (mut before, entries) = (
            without_unknown(content, &self.before),
            permanent_entries(entries),
        );
        let metadata = content["metadata"].as_object().into_iter().flatten();
        let metadata = metadata.filter(|(key, _)| *key != "managedFields");
        before["metadata"] = metadata.map(|(key, value)| (key, value.clone())).collect();
        let defaults = OldDefaults::of(&before, &entries, self.today.schema(&self.stored[0]));
        let traced = self
            .mover
            .apply(Traced::at(&before, &[]), &|path| defaults.is_at(path))?;
        let after = traced.value();
        Ok(MovedObject {
            plan: self,
            before,
            after,
            traced,
            entries,
        })
    }

    fn target(&self) -> &Schema {
        self.conversions.released.schema(self.conversions.target())
    }

    /// The object in both shapes at once. `None` if clients of either would notice the other.
    fn in_both_shapes(&self, before: &Value, after: &Value) -> Option<Value> {
        let both = overlaid(before, after);
        let looks_like =
            |one: &Value, schema| without_unknown(&both, schema) == without_unknown(one, schema);
        (looks_like(before, &self.before) && looks_like(after, self.target())).then_some(both)
    }

    /// It names restow's version, so that the migration cuts it down to the shape that stays.
    fn last_applied(
        &self,
        object: &Value,
        keeps_old_shape: bool,
    ) -> Result<Option<Value>, MoveFinding> {
        let text = object["metadata"]["annotations"][LAST_APPLIED].as_str();
        let parsed = text.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let Some(mut manifest) = parsed.filter(Value::is_object) else {
            return Ok(None);
        };
        if manifest["apiVersion"] == self.today.api_version(MOVE_VERSION) {
            manifest = without_unknown(&manifest, &self.before);
            manifest["apiVersion"] = json!(self.today.api_version(&self.stored[0]));
        }
        let moved = self.conversions.moved_manifest(&manifest, &[])?.value();
        let (mut kept, version) = match keeps_old_shape {
            _ if moved == manifest => return Ok(None),
            true => (overlaid(&manifest, &moved), MOVE_VERSION),
            false => (moved, self.conversions.target()),
        };
        kept["apiVersion"] = json!(self.today.api_version(version));
        Ok(Some(json!(format!("{kept}\n"))))
    }
}

impl MovedObject<'_> {
    pub fn has_changed(&self) -> bool {
        self.before != self.after
    }

    pub fn keeps_last_applied(&self) -> bool {
        self.plan.last_applied(&self.before, false).is_err()
    }

    /// Adds the values in their new places, and leaves the old ones. `None` if that cannot be done.
    pub fn expanded(&self) -> Option<MoveWrite> {
        let content = self.plan.in_both_shapes(&self.before, &self.after)?;
        let entries = self.moved_entries().chain(self.entries.iter().cloned());
        Some(self.write(content, entries, MOVE_VERSION, true))
    }

    pub fn replaced(&self) -> MoveWrite {
        self.write(
            self.after.clone(),
            self.moved_entries(),
            MOVE_VERSION,
            false,
        )
    }

    /// As it was, and as the upgrade will leave it. Each comes with its version.
    pub fn for_backup(&self) -> [(&str, Value); 2] {
        let (old, target) = (&self.plan.stored[0], self.plan.conversions.target());
        let content = without_unknown(&self.after, self.plan.target());
        let moved = self.write(content, self.moved_entries(), target, false);
        let both = [
            (old.as_str(), self.before.clone(), &self.entries),
            (target, moved.content, &moved.entries),
        ];
        both.map(|(version, mut content, entries)| {
            content["apiVersion"] = json!(self.plan.today.api_version(version));
            if !entries.is_empty() {
                content["metadata"]["managedFields"] = json!(entries);
            }
            (version, content)
        })
    }

    fn write(
        &self,
        mut content: Value,
        entries: impl Iterator<Item = Entry>,
        version: &str,
        keeps_old_shape: bool,
    ) -> MoveWrite {
        if let Ok(Some(text)) = self.plan.last_applied(&self.before, keeps_old_shape) {
            content["metadata"]["annotations"][LAST_APPLIED] = text;
        }
        let api_version = self.plan.today.api_version(version);
        let relabelled = |entry| Entry {
            api_version: api_version.clone(),
            ..entry
        };
        let mut entries = unite(entries.map(relabelled));
        if let ([], [first, ..]) = (&entries[..], &self.entries[..]) {
            // With no entries at all, the next apply would invent an owner of everything.
            let name = [["metadata", "name"].map(Step::field)]
                .into_iter()
                .collect();
            entries.push(relabelled(first.with_fields(name)));
        }
        MoveWrite { content, entries }
    }

    /// The values that an applier has set only a part of, and now owns with another manager.
    pub fn joined_values(&self) -> PathList {
        if self.entries.len() < 2 || self.entries.iter().all(|it| !it.is_apply()) {
            return PathList::default();
        }
        let all = Vec::from_iter(self.moved_entries_with_joined());
        let of_appliers = all.iter().filter(|(entry, _)| entry.is_apply());
        let joined = of_appliers.flat_map(|(_, joined)| joined);
        let is_shared =
            |path: &&Path| all.iter().filter(|it| it.0.fields.contains(path)).count() > 1;
        let shown = |path: &Path| display_path(path, self.plan.target());
        joined.filter(is_shared).map(shown).collect()
    }

    fn moved_entries(&self) -> impl Iterator<Item = Entry> {
        self.moved_entries_with_joined().map(|(entry, _)| entry)
    }

    fn moved_entries_with_joined(&self) -> impl Iterator<Item = (Entry, Vec<Path>)> {
        let (plan, today) = (self.plan, &self.plan.today);
        self.entries.iter().map(move |entry| {
            let version = today.version_in(&entry.api_version);
            let owners = MovedOwners {
                before: &self.before,
                after: &self.traced,
                target: plan.target(),
                past_webhook: (version != MOVE_VERSION).then_some(&plan.mover),
            };
            // An entry in restow's version names the old paths as the old storage version does.
            let known = today.version(version).filter(|_| version != MOVE_VERSION);
            let schema = known.map_or(today.schema(&plan.stored[0]), |it| &it.schema);
            let (fields, joined) = owners.fields_of(entry, schema);
            (entry.with_fields(fields), joined)
        })
    }
}

/// `base` with the fields that only `other` has. Where both have a value, that of `base` stays.
pub fn overlaid(base: &Value, other: &Value) -> Value {
    match (base, other) {
        (Value::Object(own), Value::Object(others)) => {
            let mut all = own.clone();
            for (name, other) in others {
                let both = own.get(name).map(|own| overlaid(own, other));
                all.insert(name.clone(), both.unwrap_or_else(|| other.clone()));
            }
            all.into()
        }
        (Value::Array(own), Value::Array(others)) if own.len() == others.len() => own
            .iter()
            .zip(others)
            .map(|(own, other)| overlaid(own, other))
            .collect(),
        _ => base.clone(),
    }
}
