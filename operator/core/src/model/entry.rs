//! One item of `metadata.managedFields`.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::FieldSet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The names of field managers.
pub type Managers = BTreeSet<String>;

/// The field manager of restow's writes.
pub const OWN_MANAGER: &str = "restow";

/// One item of `metadata.managedFields`: the fields that one manager owns, in one version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    pub fields_type: String,
    #[serde(rename = "fieldsV1", default)]
    pub fields: FieldSet,
    /// Kubernetes has added keys to entries before.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

impl Entry {
    pub fn applied(manager: &str, api_version: String, fields: FieldSet) -> Self {
        let (operation, fields_type) = ("Apply".to_owned(), "FieldsV1".to_owned());
        Self {
            manager: manager.to_owned(),
            operation,
            api_version,
            fields_type,
            fields,
            ..Self::default()
        }
    }

    pub fn is_apply(&self) -> bool {
        self.operation == "Apply"
    }

    /// Of two entries with one identity, the server keeps only the last.
    pub fn identity(&self) -> [&str; 4] {
        [
            &self.manager,
            &self.operation,
            &self.subresource,
            if self.is_apply() {
                ""
            } else {
                &self.api_version
            },
        ]
    }

    pub fn with_fields(&self, fields: FieldSet) -> Self {
        Self {
            fields,
            ..self.clone()
        }
    }
}

/// One entry for each identity, in a fixed order, and none that owns nothing.
pub fn unite(entries: impl IntoIterator<Item = Entry>) -> Vec<Entry> {
    let mut united: BTreeMap<[String; 4], Entry> = BTreeMap::new();
    for entry in entries.into_iter().filter(|entry| !entry.fields.is_empty()) {
        let identity = entry.identity().map(str::to_owned);
        match united.get_mut(&identity) {
            Some(first) => {
                first.fields.unite(&entry.fields);
                // The server writes times in UTC, so they sort as text.
                first.time = first.time.take().max(entry.time);
                first.unknown.extend(entry.unknown);
            }
            None => {
                united.insert(identity, entry);
            }
        }
    }
    united.into_values().collect()
}

/// Whether the same managers own the same paths, whenever they wrote them.
pub fn have_same_fields(a: &[Entry], b: &[Entry]) -> bool {
    fn by_identity(entries: &[Entry]) -> BTreeMap<[&str; 4], &FieldSet> {
        let pairs = entries
            .iter()
            .map(|entry| (entry.identity(), &entry.fields));
        pairs.collect()
    }
    by_identity(a) == by_identity(b)
}

pub fn owned_by<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> FieldSet {
    FieldSet::union(entries.into_iter().map(|entry| &entry.fields))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::entry;

    #[test]
    fn unknown_keys_are_carried_through() {
        let json = json!({"manager": "a", "operation": "Update", "apiVersion": "g/v1", "fieldsType": "FieldsV1",
            "fieldsV1": {"f:spec": {}}, "future": {"x": 1}});
        assert_eq!(
            json!(serde_json::from_value::<Entry>(json.clone()).unwrap()),
            json
        );
    }

    #[test]
    fn entries_of_one_identity_become_one_with_the_later_time() {
        let at = |time: &str, entry| Entry {
            time: Some(time.into()),
            ..entry
        };
        let status = Entry {
            subresource: "status".into(),
            ..entry("a Update v2", &["status.x"])
        };
        let entries = [
            at("2025-02-01T00:00:00Z", entry("a Update v2", &["spec.x"])),
            at("2025-01-01T00:00:00Z", entry("a Update v2", &["spec.y"])),
            status.clone(),
        ];
        assert_eq!(
            unite(entries),
            [
                at(
                    "2025-02-01T00:00:00Z",
                    entry("a Update v2", &["spec.x", "spec.y"])
                ),
                status
            ]
        );
    }
}
