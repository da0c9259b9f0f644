//! Holds what a watch has seen against what the last round found. No I/O.
//!
//! A watch can take a version out of the removable ones at once. Only a list puts one in.

use std::collections::BTreeSet;

use jiff::Timestamp;
use restow_crds::ManagerEntries;

use super::index::{EntryIndex, is_own};
use crate::{
    migration::Snapshot,
    plan::{EntryFinding, FindingGroup, ObjectName, Severity},
};

/// How the managers in retiring versions differ from those of a snapshot.
#[derive(Debug, Default, PartialEq)]
pub struct Difference {
    pub some_came: bool,
    pub some_left: bool,
}

pub fn difference(snapshot: &Snapshot, index: &EntryIndex) -> Difference {
    let rows = snapshot.stale_managers.iter();
    let rows = rows.filter(|row| !is_own(&row.manager));
    let listed = BTreeSet::from_iter(rows.map(|row| (&row.version, &row.manager)));
    let watched = BTreeSet::from_iter(index.tallies().keys().map(|key| (&key.0, &key.1)));
    Difference {
        some_came: !watched.is_subset(&listed),
        some_left: !listed.is_subset(&watched),
    }
}

/// `since` is the index's revision from before the snapshot's list. An entry that the index had by
/// then, and the snapshot lacks, has been converted, and the watch is about to show that.
pub fn amend(snapshot: &mut Snapshot, index: &EntryIndex, since: u64) {
    for ((version, manager), tally) in index.tallies() {
        let rows = &mut snapshot.stale_managers;
        let row = (rows.iter_mut()).find(|row| row.version == *version && row.manager == *manager);
        let added = match row {
            Some(row) => tally.entries - std::mem::replace(&mut row.entries, tally.entries),
            None if tally.gained_at > since => {
                let last_write = Timestamp::from_second(tally.last_write).ok();
                rows.push(ManagerEntries {
                    manager: manager.clone(),
                    version: version.clone(),
                    entries: tally.entries,
                    last_change: last_write.map(|time| time.to_string()),
                });
                snapshot.findings.push(FindingGroup {
                    finding: EntryFinding::StillWritten {
                        version: version.clone(),
                        target: snapshot.target_version.clone(),
                        severity: Severity::Notice,
                        managers: [manager.clone()].into(),
                    }
                    .into(),
                    count: tally.entries,
                    objects: tally.examples.iter().map(ObjectName::to_string).collect(),
                });
                tally.entries
            }
            None => continue,
        };
        let mut reports = snapshot.versions.iter_mut();
        if let Some(report) = reports.find(|report| report.name == *version) {
            (report.entries, report.removable) = (report.entries + added, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::index::tests::see, *};
    use crate::testing::{crd, snapshot_after};

    #[test]
    fn an_arrival_takes_a_version_out_and_neither_a_late_event_nor_a_departure_changes_anything() {
        let listed = |version| {
            let crd = crd(&["v1", "v2 storage"], |_| json!({}));
            snapshot_after(crd, version, Vec::new())
        };
        let is_removable = |mut snapshot: Snapshot, index: &EntryIndex, since| {
            amend(&mut snapshot, index, since);
            snapshot.versions[0].removable
        };
        let mut index = EntryIndex::default();
        assert!(!is_removable(listed("v1"), &index, 0));
        assert!(difference(&listed("v1"), &index).some_left);

        see(&mut index, "a", &[("alice", "v1", 1)], Some(2));

        assert!(!is_removable(listed("v2"), &index, 0));
        assert!(is_removable(listed("v2"), &index, index.revision()));
        assert_eq!(difference(&listed("v1"), &index), Difference::default());
    }
}
