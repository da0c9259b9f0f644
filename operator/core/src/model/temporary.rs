//! Keeps owners safe between restow's two patches.
//!
//! When the server fills in a default during a rewrite, it makes the writer that field's owner. A
//! second patch drops restow's entry again. The first patch holds all that the second needs, so the
//! next sweep can send it if restow is killed in between:
//!
//! - A default inside an atomic list takes the whole list from its owners. An entry of restow's
//!   records who they were, under a path that no object has.
//! - The server keeps 10 `Update` entries, and merges the oldest to make room for restow's. So they
//!   are sent as `Apply` entries, of which it keeps any number, marked by their subresource.
//!
//! An edit of values takes them from their owners in the same way, and has the same record.

use restow_fields::{FieldSet, Path, Schema, Step, is_metadata, locate, misses_defaults};
use serde_json::{Value, json};

use super::{
    Entry, OWN_MANAGER,
    entry::{owned_by, unite},
};

/// Not restow's usual name, under which the operator applies its own resources.
const RECORD_MANAGER: &str = "restow-defaults";
/// The record of an edit, by which the next repair finds an object that was left with it.
pub const REPAIR_MANAGER: &str = "restow-repair";
/// The manager whose dry-run apply takes an object to another version and back.
pub const ROUND_TRIP_MANAGER: &str = "restow-round-trip";
const MAX_UPDATE_ENTRIES: usize = 10;
/// Followed by the entry's `apiVersion`, a space and its subresource.
const UPDATE_MARK: &str = "restow.dev/update ";

/// Below it comes one field for each owner, named by its entry as JSON, and below that its paths.
fn record_path() -> [Step; 2] {
    [Step::field("metadata"), Step::field("restow.dev/loans")]
}

/// In the record of an edit of an object. It names no owner.
fn edit_mark() -> Path {
    [&record_path()[..], &[Step::field("edit")]].concat()
}

/// Whether a rewrite made this entry. What restow applies, and what it writes to a status, stays.
pub fn is_temporary(entry: &Entry) -> bool {
    (is_own_update(entry) && entry.subresource.is_empty())
        || is_record(entry)
        || entry.manager == ROUND_TRIP_MANAGER
}

/// On an apply, the server converts the object to the version of the applier's entry, takes out what
/// that owned, and converts it back. These own a field that no object has, so all of it makes the
/// trip. The field is at the top, since the server takes out a field's parents with it.
pub fn round_trip_entries(api_version: &str) -> [Entry; 2] {
    let fields = || FieldSet::from_iter([[Step::field("restow.dev/round-trip")]]);
    ["", "status"].map(|subresource| Entry {
        subresource: subresource.to_owned(),
        ..Entry::applied(ROUND_TRIP_MANAGER, api_version.to_owned(), fields())
    })
}

fn is_record(entry: &Entry) -> bool {
    entry.manager.starts_with(OWN_MANAGER) && entry.fields.at(&record_path()).is_some()
}

pub fn has_record(entries: &[Entry]) -> bool {
    entries.iter().any(is_record)
}

/// Whether restow has written the object through its own version. The record stays until the
/// migration that follows the moves.
pub fn has_moved(entries: &[Entry]) -> bool {
    let is_of_move =
        |entry: &Entry| super::split_api_version(&entry.api_version).1 == super::MOVE_VERSION;
    entries
        .iter()
        .any(|entry| is_record(entry) && is_of_move(entry))
}

/// The least that [`has_moved`] goes by.
pub fn mark_of_move(resource: &super::Resource) -> Entry {
    empty_record(resource.api_version(super::MOVE_VERSION))
}

pub fn has_temporary(entries: &[Entry]) -> bool {
    entries
        .iter()
        .any(|entry| is_temporary(entry) || entry.subresource.starts_with(UPDATE_MARK))
}

/// The record for a write of `content` through a version with this schema, if its defaults would
/// take anything from an owner. The write can also set the value at one `changed` path.
pub fn record(
    entries: &[Entry],
    content: &Value,
    schema: &Schema,
    changed: Option<Path>,
    api_version: String,
) -> Option<Entry> {
    let is_taken = |_: &Entry, path: &[Step]| {
        let below = schema.at(path);
        let value = locate(content, schema, path);
        changed.as_deref() == Some(path)
            || (below.is_atomic() && value.is_some_and(|value| misses_defaults(value, below)))
    };
    record_of(entries, is_taken, RECORD_MANAGER, api_version)
}

/// It records nothing, and a second patch takes it away.
pub fn empty_record(api_version: String) -> Entry {
    Entry::applied(
        RECORD_MANAGER,
        api_version,
        FieldSet::from_iter([record_path()]),
    )
}

/// The entries to send with a patch of a CRD that changes values below `path`.
pub fn entries_for_repair(entries: &[Entry], path: &[Step], api_version: &str) -> Vec<Entry> {
    let is_at_risk = |_: &Entry, owned: &[Step]| owned.starts_with(path);
    let record = record_of(entries, is_at_risk, REPAIR_MANAGER, api_version.to_owned());
    // With no owner to record, it is still the sign that a second patch is due.
    let record = record.unwrap_or_else(|| {
        let fields = FieldSet::from_iter([record_path()]);
        Entry::applied(REPAIR_MANAGER, api_version.to_owned(), fields)
    });
    let mut all = with_room(entries).unwrap_or_else(|| entries.to_vec());
    all.push(record);
    all
}

/// The entries to send with an edit of an object, which can take from an entry the paths that
/// `may_take` names. A write of the status can follow, which makes one more entry of restow's.
pub fn entries_for_edit(
    entries: &[Entry],
    may_take: impl Fn(&Entry, &[Step]) -> bool,
    api_version: String,
) -> Vec<Entry> {
    // What restow has owned all along is recorded too, so that it is not taken for a loan.
    let is_at_risk = |entry: &Entry, path: &[Step]| may_take(entry, path) || is_own_update(entry);
    let record = record_of(entries, is_at_risk, REPAIR_MANAGER, api_version.clone());
    let mut fields = record.map(|record| record.fields).unwrap_or_default();
    fields.insert(&edit_mark());
    let mut all = with_room_for(2, entries).unwrap_or_else(|| entries.to_vec());
    all.push(Entry::applied(REPAIR_MANAGER, api_version, fields));
    all
}

/// One temporary entry with all that restow's writes have taken.
pub fn held_by_restow(entries: &[Entry]) -> Entry {
    Entry {
        manager: OWN_MANAGER.to_owned(),
        fields: owned_by(entries.iter().filter(|entry| is_own_update(entry))),
        ..Entry::default()
    }
}

fn is_own_update(entry: &Entry) -> bool {
    entry.manager == OWN_MANAGER && !entry.is_apply()
}

fn record_of(
    entries: &[Entry],
    is_at_risk: impl Fn(&Entry, &[Step]) -> bool,
    manager: &str,
    api_version: String,
) -> Option<Entry> {
    let mut owners = FieldSet::default();
    for entry in entries {
        let at_risk: FieldSet = entry
            .fields
            .members()
            .into_iter()
            .filter(|path| is_at_risk(entry, path))
            .collect();
        let owner = Step::Field(json!(entry.with_fields(FieldSet::default())).to_string());
        owners.graft(&[&record_path()[..], &[owner]].concat(), &at_risk);
    }
    (!owners.is_empty()).then(|| Entry::applied(manager, api_version, owners))
}

/// Whether one more `Update` entry would make the server merge others.
pub fn has_no_room(entries: &[Entry]) -> bool {
    entries.iter().filter(|entry| !entry.is_apply()).count() >= MAX_UPDATE_ENTRIES
}

/// The entries with room for restow's. `None` if the second patch could not bring them all back.
pub fn with_room(entries: &[Entry]) -> Option<Vec<Entry>> {
    with_room_for(1, entries)
}

fn with_room_for(more: usize, entries: &[Entry]) -> Option<Vec<Entry>> {
    let as_apply = |entry: &Entry| match entry.is_apply() {
        true => entry.clone(),
        false => Entry {
            operation: "Apply".to_owned(),
            subresource: format!("{UPDATE_MARK}{} {}", entry.api_version, entry.subresource),
            ..entry.clone()
        },
    };
    let updates = entries.iter().filter(|entry| !entry.is_apply()).count();
    let needs_room = updates <= MAX_UPDATE_ENTRIES && updates + more > MAX_UPDATE_ENTRIES;
    needs_room.then(|| entries.iter().map(as_apply).collect())
}

/// The entry as it was before [`with_room`].
pub fn unmarked(entry: &Entry) -> Entry {
    let marked = entry.subresource.strip_prefix(UPDATE_MARK);
    match marked.and_then(|rest| rest.split_once(' ')) {
        Some((_, subresource)) => Entry {
            operation: "Update".to_owned(),
            subresource: subresource.to_owned(),
            ..entry.clone()
        },
        None => entry.clone(),
    }
}

/// The entries as the second patch leaves them. A path that someone else has taken meanwhile stays
/// theirs.
pub fn permanent_entries(entries: &[Entry]) -> Vec<Entry> {
    let is_of_edit = |entry: &&Entry| is_record(entry) && entry.fields.contains(&edit_mark());
    let edit = entries.iter().find(is_of_edit);
    // An edit can write the status as well.
    let is_borrower =
        |entry: &&Entry| is_temporary(entry) || (edit.is_some() && is_own_update(entry));
    let (temporary, others): (Vec<_>, Vec<_>) = entries.iter().partition(is_borrower);
    let others = Vec::from_iter(others.into_iter().map(unmarked));
    let held = owned_by(temporary);
    let recorded = held
        .at(&record_path())
        .into_iter()
        .flat_map(FieldSet::children);
    let given_back = recorded.filter_map(|(owner, paths)| {
        let Step::Field(json) = owner else {
            return None;
        };
        let owner: Entry = serde_json::from_str(json).ok()?;
        let mut fields = paths.intersection(&held);
        if edit.is_some_and(|edit| edit.api_version != owner.api_version) {
            fields.unite(&lent_in_other_version(&owner, paths, &others));
        }
        Some(owner.with_fields(fields))
    });
    unite(others.iter().cloned().chain(given_back))
}

/// restow holds what it took under the paths of the version that it wrote. So an owner in another
/// version gets back all that nobody has now, unless it has written since.
fn lent_in_other_version(owner: &Entry, recorded: &FieldSet, others: &[Entry]) -> FieldSet {
    let is_later = |now: &Entry| now.identity() == owner.identity() && now.time > owner.time;
    if others.iter().any(is_later) {
        return FieldSet::default();
    }
    let unowned = recorded.difference(&owned_by(others)).members();
    unowned.into_iter().filter(|it| !is_metadata(it)).collect()
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::{list, object, spec};

    use super::*;
    use crate::testing::entry;

    #[test]
    fn a_list_goes_back_to_its_owner_unless_someone_else_took_it() {
        let rules = list(object(json!({"weight": {"type": "integer", "default": 1}})));
        let owner = [entry("alice Apply v2", &["spec.rules"])];
        let (content, schema) = (
            json!({"spec": {"rules": [{}]}}),
            spec(json!({"rules": rules})),
        );
        let record = record(&owner, &content, &schema, None, "g/v2".into()).unwrap();
        let (own, taker) = (
            entry("restow Update v2", &["spec.rules"]),
            entry("bob Update v2", &["spec.rules"]),
        );

        assert_eq!(permanent_entries(&[record.clone(), own]), owner);
        assert_eq!(permanent_entries(&[record, taker.clone()]), [taker]);
    }

    #[test]
    fn what_the_operator_wrote_is_not_temporary() {
        let in_status = |entry| Entry {
            subresource: "status".into(),
            ..entry
        };
        let entries = [
            entry("restow Apply v2", &["spec"]),
            in_status(entry("restow Apply v2", &["status.conditions"])),
            in_status(entry("restow Update v2", &["status.state"])),
        ];

        assert!(!has_temporary(&entries));
        assert_eq!(permanent_entries(&entries), entries);
    }

    #[test]
    fn entries_that_make_room_stay_apart_and_come_back_as_they_were() {
        let mut entries =
            Vec::from_iter((0..8).map(|n| entry(&format!("m{n} Update v2"), &["spec.a"])));
        entries.push(entry("m0 Update v3", &["spec.b"]));
        entries.push(Entry {
            subresource: "status".into(),
            ..entry("m0 Update v2", &["status"])
        });

        let sent = unite(with_room(&entries).unwrap());

        assert!(has_no_room(&entries) && !has_no_room(&sent) && has_temporary(&sent));
        assert_eq!(permanent_entries(&sent), unite(entries));
    }
}
