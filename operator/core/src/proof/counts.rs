//! Counts of entries, in memory that does not grow with the number of objects.

use std::collections::BTreeMap;

use restow_crds::ManagerEntries;

use crate::{findings::FindingGroups, model::ObjectName};

/// What one list showed.
#[derive(Debug, Default)]
pub struct ListCounts {
    pub objects: i64,
    /// Any one of the objects.
    pub sample: Option<ObjectName>,
    pub entries: EntryCounts,
    /// Objects whose entries could not be read, and so may name any version.
    pub unreadable: i64,
    /// Objects that are due and were not written, since the mode does not write.
    pub due: i64,
    /// Managers that are back in a retiring version. The next list replaces these.
    pub returned: FindingGroups,
}

/// The number of entries and their latest time, by version and manager.
#[derive(Debug, Default)]
pub struct EntryCounts(BTreeMap<(String, String), ManagerEntries>);

impl ListCounts {
    pub(super) fn count(&mut self, name: &ObjectName, entries: Option<Vec<ManagerEntries>>) {
        self.sample.get_or_insert_with(|| name.clone());
        self.objects += 1;
        match entries {
            Some(entries) => entries.into_iter().for_each(|row| self.entries.add(row)),
            None => self.unreadable += 1,
        }
    }
}

impl EntryCounts {
    pub(super) fn add(&mut self, row: ManagerEntries) {
        let key = (row.version.clone(), row.manager.clone());
        match self.0.get_mut(&key) {
            Some(sum) => {
                sum.entries = sum.entries.saturating_add(row.entries);
                // The server writes times in UTC, so they sort as text.
                sum.last_change = sum.last_change.take().max(row.last_change);
            }
            None => drop(self.0.insert(key, row)),
        }
    }

    pub fn list(&self) -> Vec<ManagerEntries> {
        self.0.values().cloned().collect()
    }
}
