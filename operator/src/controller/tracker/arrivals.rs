//! Holds what a watch has seen against what the last round found. No I/O.
//!
//! A watch can take a version out of the removable ones at once. Only a list puts one in.

use std::collections::BTreeSet;

use jiff::Timestamp;
use restow_core::{
    findings::{EntryFinding, FindingGroup, Severity, Weight},
    model::ObjectName,
};
use restow_crds::ManagerEntries;
use restow_engine::migration::Snapshot;

use super::index::{EntryIndex, is_own};

/// How the managers in retiring versions, and the incoming versions that have any entry, differ
/// from those of a snapshot.
#[derive(Debug, Default, PartialEq)]
pub struct Difference {
    pub some_came: bool,
    pub some_left: bool,
}

pub fn difference(
    snapshot: &Snapshot,
    index: &EntryIndex,
    incoming: &BTreeSet<String>,
) -> Difference {
    // Clients come and go in an incoming version, and no list is needed to say who they are.
    let key = |version, manager| {
        (
            version,
            Some(manager).filter(|_| !incoming.contains(version)),
        )
    };
    let in_incoming = (snapshot.entries.iter()).filter(|row| incoming.contains(&row.version));
    let rows = snapshot.stale_managers.iter().chain(in_incoming);
    let rows = rows.filter(|row| !is_own(&row.manager));
    let listed = BTreeSet::from_iter(rows.map(|row| key(&row.version, &row.manager)));
    let watched = BTreeSet::from_iter(index.tallies().keys().map(|it| key(&it.0, &it.1)));
    Difference {
        some_came: !watched.is_subset(&listed),
        some_left: !listed.is_subset(&watched),
    }
}

/// `since` is the index's revision from before the snapshot's list. An entry that the index had by
/// then, and the snapshot lacks, has been converted, and the watch is about to show that.
pub fn amend(snapshot: &mut Snapshot, index: &EntryIndex, since: u64, incoming: &BTreeSet<String>) {
    for ((version, manager), tally) in index.tallies() {
        let report = (snapshot.versions.iter_mut()).find(|report| report.name == *version);
        if incoming.contains(version) {
            if let Some(report) = report.filter(|it| it.entries == 0 && tally.gained_at > since) {
                (report.entries, report.removable) = (tally.entries, false);
            }
            continue;
        }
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
                    weight: Weight::Own,
                    objects: tally.examples.iter().map(ObjectName::to_string).collect(),
                });
                tally.entries
            }
            None => continue,
        };
        if let Some(report) = report {
            (report.entries, report.removable) = (report.entries + added, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use restow_core::testing::crd;
    use restow_engine::testing::snapshot_after;
    use serde_json::json;

    use super::{super::index::tests::see, *};

    #[test]
    fn an_arrival_takes_a_version_out_and_neither_a_late_event_nor_a_departure_changes_anything() {
        let none = BTreeSet::new();
        let listed = |version| {
            let crd = crd(&["v1", "v2 storage"], |_| json!({}));
            snapshot_after(crd, version, Vec::new())
        };
        let is_removable = |mut snapshot: Snapshot, index: &EntryIndex, since| {
            amend(&mut snapshot, index, since, &none);
            snapshot.versions[0].removable
        };
        let mut index = EntryIndex::default();
        assert!(!is_removable(listed("v1"), &index, 0));
        assert!(difference(&listed("v1"), &index, &none).some_left);

        see(&mut index, "a", &[("alice", "v1", 1)], Some(2));

        assert!(!is_removable(listed("v2"), &index, 0));
        assert!(is_removable(listed("v2"), &index, index.revision()));
        assert_eq!(
            difference(&listed("v1"), &index, &none),
            Difference::default()
        );
    }

    #[test]
    fn only_the_first_client_of_an_incoming_version_calls_for_a_list_and_none_is_stale() {
        let listed = |version| {
            let crd = crd(&["v2 storage", "v3"], |_| json!({}));
            snapshot_after(crd, version, Vec::new())
        };
        let (mut index, incoming) = (EntryIndex::default(), ["v3".to_owned()].into());
        let mut snapshot = listed("v2");

        see(&mut index, "a", &[("bob", "v3", 1)], Some(2));
        amend(&mut snapshot, &index, 0, &incoming);

        assert!(!snapshot.versions[1].removable && snapshot.stale_managers.is_empty());
        assert!(difference(&listed("v2"), &index, &incoming).some_came);
        assert_eq!(
            difference(&listed("v3"), &index, &incoming),
            Difference::default()
        );
    }
}
