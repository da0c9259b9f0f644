//! A version that was removed with objects still stored in it, brought back without its schema.
//!
//! Until then no write to those objects succeeds. Afterwards any would, and would drop the values
//! that the storage version has no place for. So the other versions *hold* the objects: they refuse
//! writes to all of them at first, and then to those that would lose a value.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Definition, Outline};
use crate::model::marks::{self, LOST_VERSION_WARNING};

/// The objects that refuse writes. A rule sees their names, and not their namespaces.
pub enum Held {
    All,
    Named(BTreeSet<String>),
}

impl Definition {
    pub fn with_lost_version(&self, name: &str) -> Self {
        let mut edited = self.clone();
        if self.version(name).is_none() {
            // With no status subresource, a rehearsal of a status carries its `generateName` too.
            let version = json!({
                "name": name,
                "served": true,
                "storage": false,
                "deprecated": true,
                "deprecationWarning": LOST_VERSION_WARNING,
                "schema": {"openAPIV3Schema": Outline::default().schema()},
            });
            edited.put_version(version);
        }
        edited.with_lost_versions_closed().holding(&Held::All)
    }

    pub fn with_lost_versions_closed(&self) -> Self {
        let group = self.0["spec"]["group"].as_str().unwrap_or_default();
        let rule = marks::only_rehearsals();
        let (lost, mut edited) = (self.lost_versions(), self.clone());
        edited.edit_schemas(|name, root| {
            if lost.iter().any(|version| version == name) {
                let message = format!("{name} was removed. Use {group}/{}.", self.storage());
                marks::add_rule(root, &rule, marks::BY_REPAIR, &message);
            }
        });
        edited
    }

    pub fn has_closed_lost_versions(&self) -> bool {
        let mut lost = self.versions().iter().filter(|version| is_lost(version));
        lost.all(|version| marks::has_rule(&version["schema"]["openAPIV3Schema"], marks::BY_REPAIR))
    }

    pub fn holding(&self, held: &Held) -> Self {
        let rule = match held {
            Held::All => Some("false".to_owned()),
            Held::Named(names) if names.is_empty() => None,
            Held::Named(names) => Some(format!("!(self.metadata.name in {})", json!(names))),
        };
        let message = "a write could drop values that are stored in a removed version. Run restow \
                       repair to go on.";
        let (lost, mut edited) = (self.lost_versions(), self.clone());
        edited.edit_schemas(|name, root| match &rule {
            _ if lost.iter().any(|version| version == name) => {}
            Some(rule) => marks::add_rule(root, rule, marks::BY_REPAIR, message),
            None => marks::remove_rules(root, marks::BY_REPAIR),
        });
        edited
    }

    pub fn holds_objects(&self) -> bool {
        self.holding_nothing() != *self
    }

    pub fn holds_all_objects(&self) -> bool {
        self.holding(&Held::All) == *self
    }

    pub fn holding_nothing(&self) -> Self {
        self.holding(&Held::Named(BTreeSet::new()))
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
        edited.with_lost_versions_closed()
    }

    /// Those that a repair has brought back.
    pub fn lost_versions(&self) -> Vec<String> {
        let lost = self.versions().iter().filter(|version| is_lost(version));
        lost.filter_map(|version| Some(version["name"].as_str()?.to_owned()))
            .collect()
    }

    /// With the last of them, the need to hold objects goes too.
    pub fn without_lost_versions(&self, names: &[String]) -> Self {
        let mut edited = self.clone();
        let goes =
            |version: &Value| is_lost(version) && names.iter().any(|name| version["name"] == *name);
        edited.edit_versions(|versions| versions.retain(|version| !goes(version)));
        match edited.lost_versions().is_empty() {
            true => edited.holding_nothing(),
            false => edited,
        }
    }
}

fn is_lost(version: &Value) -> bool {
    version["deprecationWarning"] == LOST_VERSION_WARNING
}
