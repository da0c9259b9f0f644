//! A custom resource as read.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Entry;

/// The namespace and name of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct ObjectName {
    /// Empty for a cluster-scoped object.
    #[serde(default)]
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// An object's metadata.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMetadata {
    namespace: String,
    name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    #[serde(rename = "managedFields")]
    pub entries: Vec<Entry>,
}

impl ObjectMetadata {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            metadata: ObjectMetadata,
        }
        serde_json::from_slice::<Whole>(json).map(|whole| whole.metadata)
    }

    /// Whether the server would take a write for the end of its deletion. One that has a grace
    /// period, as a Pod has, waits for that.
    pub fn is_deleted_by_a_write(&self) -> bool {
        self.deletion_timestamp.is_some()
            && self.finalizers.is_empty()
            && self.deletion_grace_period_seconds.unwrap_or_default() == 0
    }

    /// Names the last revision of etcd before this one. etcd keeps that for about five minutes,
    /// while the object's own earlier `resourceVersion` can be long compacted.
    pub fn before_its_write(&self) -> Self {
        let mut earlier = self.clone();
        if let Ok(revision) = self.resource_version.parse::<u64>() {
            earlier.resource_version = revision.saturating_sub(1).to_string();
        }
        earlier
    }

    /// The latest write that has left a time in the object.
    pub fn last_write(&self) -> Option<Timestamp> {
        let times = self
            .entries
            .iter()
            .map(|entry| &entry.time)
            .chain([&self.creation_timestamp]);
        times.flatten().filter_map(|time| time.parse().ok()).max()
    }

    pub fn name(&self) -> ObjectName {
        ObjectName {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }
}

/// An object's content, as read through one version.
#[derive(Debug)]
pub struct View {
    pub content: Value,
    pub bytes: usize,
}

impl View {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        Ok(Self {
            content: serde_json::from_slice(json)?,
            bytes: json.len(),
        })
    }

    pub fn resource_version(&self) -> &str {
        self.content["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default()
    }
}

/// An object with its content.
#[derive(Debug)]
pub struct WholeObject {
    pub metadata: ObjectMetadata,
    pub view: View,
}

impl WholeObject {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        Ok(Self {
            metadata: ObjectMetadata::parse(json)?,
            view: View::parse(json)?,
        })
    }

    pub fn status(&self) -> Option<&Value> {
        self.view.content.get("status")
    }
}

/// The two ends of a conversion.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VersionPair {
    pub from: String,
    pub to: String,
}
