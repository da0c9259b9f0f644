//! The CRD while values move.
//!
//! No rule can tell restow's writes from a client's. So every version is closed, and restow writes
//! through one of its own, which is stored and has a place for the values in both their shapes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Definition;
use crate::{
    model::{MOVE_VERSION, marks},
    release::keywords::remove_keyword,
};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
/// They decide what a value is, and how it is divided among owners.
const STRUCTURE: [&str; 5] = [
    "type",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-map-type",
];
const WARNING: &str = "restow upgrade moves values through this version. Do not use it.";
const WARNING_AFTERWARDS: &str = "restow upgrade has moved values through this version.";
/// In the title of the version's schema, before the name of a version.
const STORED_BEFORE: &str = "Stored before: ";

/// How far the moves of a CRD have come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MoveStage {
    /// The old versions can be read, and refuse writes. Values are only added, so there is a way back.
    Expanding,
    /// No other version is served. Values are changed in place.
    Replacing,
    /// The release's version is stored, and an ordinary migration does the rest.
    Done,
    TakenBack,
}

impl Definition {
    pub fn move_stage(&self) -> Option<MoveStage> {
        let version = self.version(MOVE_VERSION)?;
        let is_closed =
            |it: &Value| marks::has_rule(&it["schema"]["openAPIV3Schema"], marks::MOVING);
        Some(match self.storage() == MOVE_VERSION {
            true if self.versions().iter().any(is_closed) => MoveStage::Expanding,
            true => MoveStage::Replacing,
            false if version["deprecationWarning"] == WARNING_AFTERWARDS => MoveStage::Done,
            false => MoveStage::TakenBack,
        })
    }

    /// A schema that holds all that objects held before the moves. The `target` is left out unless
    /// objects may be stored in it.
    pub fn schema_before_moves(&self, target: &str) -> Value {
        let is_stored = |name: &str| {
            let crd = self.crd();
            !crd.is_ok_and(|crd| crd.stored.possible(&crd.resource).all(|it| it != name))
        };
        let all = self.with_free_form_versions();
        let names = all
            .versions()
            .iter()
            .filter_map(|version| version["name"].as_str());
        let old =
            names.filter(|name| *name != MOVE_VERSION && (*name != target || is_stored(name)));
        united_root(&Vec::from_iter(old.map(|name| all.schema(name))))
    }

    /// Without its webhook an old version shows objects of another shape, so none stays served.
    pub fn with_moves_begun(&self, release: &Self, target: &str) -> serde_json::Result<Self> {
        let mut moving = self
            .reopened()?
            .without_readable()
            .with_free_form_versions();
        let stored_before = self.stored_before_moves().to_owned();
        let mut root = united_root(&[&self.schema_before_moves(target), release.schema(target)]);
        root["title"] = json!(format!("{STORED_BEFORE}{stored_before}"));
        if self.move_stage() == Some(MoveStage::Replacing) {
            // What has moved already must keep its place, even if the release is another one.
            let title = root["title"].take();
            root = united_root(&[&root, self.schema(MOVE_VERSION)]);
            root["title"] = title;
        }
        moving.edit_versions(|versions| {
            for version in versions {
                version["storage"] = json!(false);
                if version["served"] == true && version["name"] != MOVE_VERSION {
                    let message = format!("Write {target} once it is done.");
                    let root = &mut version["schema"]["openAPIV3Schema"];
                    marks::add_rule(root, "false", marks::MOVING, &message);
                }
            }
        });
        moving.put_version(move_version(root, true, WARNING));
        Ok(match self.has_webhook() {
            true => moving
                .without_webhook(&[].into())
                .with_old_versions_unserved(),
            false => moving.within_size_limit(),
        })
    }

    pub fn with_old_versions_unserved(&self) -> Self {
        let mut edited = self.without_closure_for_moves();
        edited.edit_versions(|versions| {
            for version in versions {
                version["served"] = json!(version["name"] == MOVE_VERSION);
            }
        });
        edited
    }

    /// The old versions hold nothing now. Like restow's, they get the target's shape, so that the
    /// server takes the values out of their old places, and a migration finds none at risk.
    pub fn with_moves_done(
        &self,
        release: &Self,
        target: &str,
        outdated: &BTreeSet<String>,
    ) -> Self {
        let (mut done, mut root) = (self.clone(), release.schema(target).clone());
        remove_keyword(&mut root, "description");
        let shape = united_root(&[&root]);
        done.edit_versions(|versions| {
            for version in versions {
                let name = version["name"].take();
                let schema = json!({"openAPIV3Schema": shape});
                *version =
                    json!({"name": name, "served": false, "storage": false, "schema": schema});
            }
        });
        for version in release.versions() {
            let name = version["name"].as_str().unwrap_or_default();
            let was_stored = self.stored_versions().contains(&version["name"]);
            if name == target
                || version["storage"] == true
                || !(was_stored || outdated.contains(name))
            {
                done.put_version(version.clone());
            }
        }
        done.put_version(move_version(root, false, WARNING_AFTERWARDS));
        done.within_size_limit()
    }

    /// Changes nothing unless there is a way back. restow's version loses the new places.
    pub fn with_moves_taken_back(&self) -> Self {
        if self.move_stage() != Some(MoveStage::Expanding) {
            return self.clone();
        }
        let (mut back, stored) = (self.without_closure_for_moves(), self.stored_before_moves());
        back.edit_versions(|versions| {
            for version in versions {
                version["storage"] = json!(version["name"] == stored);
            }
        });
        let names = self.stored_versions().iter().filter_map(Value::as_str);
        let old = names
            .filter(|name| *name != MOVE_VERSION)
            .map(|name| self.schema(name));
        back.put_version(move_version(
            united_root(&Vec::from_iter(old)),
            false,
            WARNING,
        ));
        back
    }

    pub fn without_move_version(&self) -> Self {
        let mut edited = self.clone();
        edited.edit_versions(|versions| versions.retain(|it| it["name"] != MOVE_VERSION));
        edited
    }

    pub fn stored_before_moves(&self) -> &str {
        let title = self.schema(MOVE_VERSION)["title"].as_str();
        let noted = title.and_then(|title| title.strip_prefix(STORED_BEFORE));
        noted.unwrap_or(self.storage())
    }

    fn without_closure_for_moves(&self) -> Self {
        let mut edited = self.clone();
        edited.edit_schemas(|_, root| marks::remove_rules(root, marks::MOVING));
        edited
    }
}

/// With no status subresource, one write moves both the spec and the status.
fn move_version(root: Value, is_in_use: bool, warning: &str) -> Value {
    json!({
        "name": MOVE_VERSION,
        "served": is_in_use,
        "storage": is_in_use,
        "deprecated": true,
        "deprecationWarning": warning,
        "schema": {"openAPIV3Schema": root},
    })
}

/// A schema with no validation and no defaults that holds whatever any of these does.
pub fn united_root(roots: &[&Value]) -> Value {
    let mut root = united(roots);
    root["type"] = json!("object");
    if let Some(Value::Object(fields)) = root.get_mut("properties") {
        fields.retain(|name, _| !["apiVersion", "kind", "metadata"].contains(&name.as_str()));
    }
    let keywords = root.as_object_mut().into_iter();
    keywords.for_each(|all| drop(all.remove("nullable")));
    root
}

fn united(schemas: &[&Value]) -> Value {
    let structure = |schema: &Value| {
        STRUCTURE.map(|keyword| match (keyword, schema[keyword].as_str()) {
            ("x-kubernetes-list-type", Some("atomic"))
            | ("x-kubernetes-map-type", Some("granular")) => Value::Null,
            _ => schema[keyword].clone(),
        })
    };
    let below = |key: &str| Vec::from_iter(schemas.iter().filter_map(|schema| schema.get(key)));
    let has = |keyword: &str| schemas.iter().any(|schema| schema[keyword] == true);
    let (fields, values) = (below("properties"), below("additionalProperties"));
    let is_map = values.len() == schemas.len() && values.iter().all(|it| it.is_object());
    let is_alike = schemas
        .windows(2)
        .all(|pair| structure(pair[0]) == structure(pair[1]));
    // Where they disagree, the server must neither prune a value nor regroup its owners.
    let Some(first) = schemas
        .first()
        .filter(|_| is_alike && (is_map || values.is_empty()))
    else {
        return json!({PRESERVE: true, "nullable": true});
    };
    let mut all = json!({});
    for keyword in STRUCTURE.into_iter().filter(|it| !first[it].is_null()) {
        all[keyword] = first[keyword].clone();
    }
    // The metadata of an embedded resource is kept as free-form content.
    let is_embedded = has("x-kubernetes-embedded-resource");
    if has(PRESERVE) || is_embedded {
        all[PRESERVE] = json!(true);
    }
    if has("nullable") {
        all["nullable"] = json!(true);
    }
    let names = fields
        .iter()
        .filter_map(|it| it.as_object())
        .flat_map(|it| it.keys());
    for name in BTreeSet::from_iter(names)
        .into_iter()
        .filter(|it| !(is_embedded && *it == "metadata"))
    {
        let kept_unknown = schemas
            .iter()
            .any(|it| it[PRESERVE] == true && it["properties"][name].is_null());
        let declared = Vec::from_iter(fields.iter().filter_map(|it| it.get(name)));
        all["properties"][name] = united(if kept_unknown { &[] } else { &declared });
    }
    if is_map {
        all["additionalProperties"] = united(&values);
    }
    if first["type"] == "array" {
        all["items"] = united(&below("items"));
        return with_keys_of(first, all);
    }
    all
}

/// The server takes a keyed list only if each key is a scalar that is required or has a default.
fn with_keys_of(first: &Value, mut list: Value) -> Value {
    let keys = first["x-kubernetes-list-map-keys"]
        .as_array()
        .into_iter()
        .flatten();
    let is_grouped = ["map", "set"]
        .iter()
        .any(|it| first["x-kubernetes-list-type"] == *it);
    if is_grouped && list["items"]["nullable"] == true {
        return united(&[]);
    }
    for key in keys.filter_map(Value::as_str) {
        let item = &mut list["items"];
        match first["items"]["properties"][key].get("default") {
            _ if item["properties"][key]["nullable"] == true => return united(&[]),
            Some(default) => item["properties"][key]["default"] = default.clone(),
            None => marks::add_item(item, "required", json!(key)),
        }
    }
    list
}
