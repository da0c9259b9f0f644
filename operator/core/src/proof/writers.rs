//! Who had written which version, before any entry was converted.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Version as KubeVersion;
use restow_crds::ManagerEntries;
use serde::Serialize;

use crate::model::ObjectName;

const EXAMPLES: usize = 3;

/// One manager's entries in one version.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Writer {
    pub manager: String,
    pub version: String,
    pub objects: i64,
    pub examples: BTreeSet<String>,
    /// A write that changes nothing does not move it.
    pub last_write: Option<String>,
    /// The version that the manager has written since.
    pub moved_to: Option<String>,
}

/// By manager and version.
#[derive(Clone, Debug, Default)]
pub struct Writers(BTreeMap<(String, String), Writer>);

impl Writers {
    pub(super) fn add(&mut self, object: &ObjectName, entries: &[ManagerEntries]) {
        let mut counted = BTreeSet::new();
        for entry in entries {
            let key = (entry.manager.clone(), entry.version.clone());
            let is_first = counted.insert(key.clone());
            let writer = self.0.entry(key).or_insert_with(|| Writer {
                manager: entry.manager.clone(),
                version: entry.version.clone(),
                ..Writer::default()
            });
            writer.objects += i64::from(is_first);
            // The server writes times in UTC, so they sort as text.
            writer.last_write = writer.last_write.take().max(entry.last_change.clone());
            writer.examples.insert(object.to_string());
            if writer.examples.len() > EXAMPLES {
                writer.examples.pop_last();
            }
        }
    }

    /// Those of the versions that `is_old` chooses. Times are in whole seconds, so a write of
    /// another version in the same second counts as later.
    pub fn of_versions(&self, is_old: impl Fn(&str) -> bool) -> Vec<Writer> {
        let with_move = |writer: &Writer| {
            let is_later = |other: &&Writer| {
                other.manager == writer.manager
                    && !is_old(&other.version)
                    && other.last_write >= writer.last_write
            };
            let later = self.0.values().filter(is_later);
            let newest = later.max_by_key(|other| KubeVersion::parse(&other.version).generation());
            Writer {
                moved_to: newest.map(|other| other.version.clone()),
                ..writer.clone()
            }
        };
        self.0
            .values()
            .filter(|writer| is_old(&writer.version))
            .map(with_move)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manager_has_moved_only_if_its_last_write_of_the_old_version_came_first() {
        let entry = |manager: &str, version: &str, time: &str| ManagerEntries {
            manager: manager.into(),
            version: version.into(),
            entries: 1,
            last_change: Some(time.into()),
        };
        let mut writers = Writers::default();
        let earlier = [
            entry("moved", "v1", "1"),
            entry("moved", "v1", "1"),
            entry("back", "v2", "1"),
            entry("stays", "v1", "1"),
        ];
        writers.add(&ObjectName::parse("a"), &earlier);
        writers.add(
            &ObjectName::parse("b"),
            &[entry("moved", "v2", "2"), entry("back", "v1", "2")],
        );

        let rows = writers.of_versions(|version| version == "v1");

        let told = Vec::from_iter(
            rows.iter()
                .map(|row| (row.manager.as_str(), row.objects, row.moved_to.as_deref())),
        );
        assert_eq!(
            told,
            [
                ("back", 1, None),
                ("moved", 1, Some("v2")),
                ("stays", 1, None)
            ]
        );
    }
}
