//! A version that was removed with objects still stored in it, brought back without its schema.

use serde_json::{Value, json};

use super::{Definition, Outline};

/// Tells the version's clients, and lets a later repair recognise it.
pub const LOST_VERSION_WARNING: &str =
    "This version was removed. restow repair has brought it back to migrate the objects in it.";

impl Definition {
    pub fn with_lost_version(&self, name: &str) -> Self {
        let mut edited = self.clone();
        if self.version(name).is_none() {
            let storage = self.version(self.storage()).unwrap_or(&Value::Null);
            let mut version = json!({
                "name": name,
                "served": true,
                "storage": false,
                "deprecated": true,
                "deprecationWarning": LOST_VERSION_WARNING,
                "schema": {"openAPIV3Schema": Outline::default().schema()},
            });
            if storage["subresources"].get("status").is_some() {
                version["subresources"] = json!({"status": {}});
            }
            edited.put_version(version);
        }
        edited
    }

    pub fn with_outline(&self, name: &str, outline: &Outline) -> Self {
        let mut edited = self.clone();
        if let Some(mut version) = self
            .version(name)
            .filter(|version| is_lost(version))
            .cloned()
        {
            version["schema"]["openAPIV3Schema"] = outline.schema();
            edited.put_version(version);
        }
        edited
    }

    /// Those that a repair has brought back.
    pub fn lost_versions(&self) -> Vec<String> {
        let lost = self.versions().iter().filter(|version| is_lost(version));
        lost.filter_map(|version| Some(version["name"].as_str()?.to_owned()))
            .collect()
    }

    pub fn without_lost_versions(&self, names: &[String]) -> Self {
        let mut edited = self.clone();
        let goes =
            |version: &Value| is_lost(version) && names.iter().any(|name| version["name"] == *name);
        edited.edit_versions(|versions| versions.retain(|version| !goes(version)));
        edited
    }
}

fn is_lost(version: &Value) -> bool {
    version["deprecationWarning"] == LOST_VERSION_WARNING
}
