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

use serde_json::{Value, json};

use super::{
    Entry, OWN_MANAGER,
    entry::{owned_by, unite},
};
use crate::fields::{FieldSet, Schema, Step, locate, misses_defaults};

/// Not restow's usual name, under which the operator applies its own resources.
const RECORD_MANAGER: &str = "restow-defaults";
/// The record of a repair, by which the next one finds an object that was left with it.
pub const REPAIR_MANAGER: &str = "restow-repair";
const MAX_UPDATE_ENTRIES: usize = 10;
/// Followed by the entry's `apiVersion`, a space and its subresource.
const UPDATE_MARK: &str = "restow.dev/update ";

/// Below it comes one field for each owner, named by its entry as JSON, and below that its paths.
fn record_path() -> [Step; 2] {
    [Step::field("metadata"), Step::field("restow.dev/loans")]
}

/// Whether a rewrite made this entry. What restow applies, and what it writes to a status, stays.
pub fn is_temporary(entry: &Entry) -> bool {
    let is_of_rewrite =
        entry.manager == OWN_MANAGER && !entry.is_apply() && entry.subresource.is_empty();
    is_of_rewrite || is_record(entry)
}

fn is_record(entry: &Entry) -> bool {
    entry.manager.starts_with(OWN_MANAGER) && entry.fields.at(&record_path()).is_some()
}

pub fn has_record(entries: &[Entry]) -> bool {
    entries.iter().any(is_record)
}

pub fn has_temporary(entries: &[Entry]) -> bool {
    entries
        .iter()
        .any(|entry| is_temporary(entry) || entry.subresource.starts_with(UPDATE_MARK))
}

/// The record for a write of `content` through a version with this schema, if its defaults would
/// take anything from an owner.
pub fn record(
    entries: &[Entry],
    content: &Value,
    schema: &Schema,
    api_version: String,
) -> Option<Entry> {
    let gains_default = |path: &Vec<Step>| {
        let below = schema.at(path);
        let value = locate(content, schema, path);
        below.is_atomic() && value.is_some_and(|value| misses_defaults(value, below))
    };
    record_of(entries, gains_default, RECORD_MANAGER, api_version)
}

/// The entries to send with a patch that changes values below `path`.
pub fn entries_for_repair(entries: &[Entry], path: &[Step], api_version: &str) -> Vec<Entry> {
    let is_at_risk = |owned: &Vec<Step>| owned.starts_with(path);
    let record = record_of(entries, is_at_risk, REPAIR_MANAGER, api_version.to_owned());
    // With no owner to record, it is still the sign that a second patch is due.
    let record = record.unwrap_or_else(|| {
        Entry::applied(
            REPAIR_MANAGER,
            api_version.to_owned(),
            FieldSet::from_iter([record_path()]),
        )
    });
    let mut all = with_room(entries).unwrap_or_else(|| entries.to_vec());
    all.push(record);
    all
}

fn record_of(
    entries: &[Entry],
    is_at_risk: impl Fn(&Vec<Step>) -> bool,
    manager: &str,
    api_version: String,
) -> Option<Entry> {
    let mut owners = FieldSet::default();
    for entry in entries {
        let at_risk: FieldSet = entry
            .fields
            .leaves()
            .into_iter()
            .filter(&is_at_risk)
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
    let as_apply = |entry: &Entry| match entry.is_apply() {
        true => entry.clone(),
        false => Entry {
            operation: "Apply".to_owned(),
            subresource: format!("{UPDATE_MARK}{} {}", entry.api_version, entry.subresource),
            ..entry.clone()
        },
    };
    let updates = entries.iter().filter(|entry| !entry.is_apply()).count();
    (updates == MAX_UPDATE_ENTRIES).then(|| entries.iter().map(as_apply).collect())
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
    let (temporary, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| is_temporary(entry));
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
        Some(owner.with_fields(paths.intersection(&held)))
    });
    unite(others.into_iter().map(unmarked).chain(given_back))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{entry, list, object, spec};

    #[test]
    fn a_list_goes_back_to_its_owner_unless_someone_else_took_it() {
        let rules = list(object(json!({"weight": {"type": "integer", "default": 1}})));
        let owner = [entry("alice Apply v2", &["spec.rules"])];
        let (content, schema) = (
            json!({"spec": {"rules": [{}]}}),
            spec(json!({"rules": rules})),
        );
        let record = record(&owner, &content, &schema, "g/v2".into()).unwrap();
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
