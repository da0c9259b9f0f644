//! Serves an unserved version for as long as restow must read the values that are stored in it.
//!
//! The version refuses writes all that time. So no client comes to depend on it, and it needs no
//! closing before it is unserved again. To the rest of restow it stays unserved, but readable.

use serde_json::{Value, json};

use super::Definition;
use crate::model::marks;

const ROOT: &str = "/schema/openAPIV3Schema";

impl Definition {
    pub fn with_readable(&self, names: &[String]) -> Self {
        let group = self.0["spec"]["group"].as_str().unwrap_or_default();
        let mut edited = self.clone();
        edited.edit_versions(|versions| {
            for version in versions {
                let name = version["name"].as_str().unwrap_or_default().to_owned();
                if version["served"] == true || !names.contains(&name) {
                    continue;
                }
                version["served"] = json!(true);
                // A rehearsal through `/status` could not carry the name that lets it pass.
                let subresources = version
                    .get_mut("subresources")
                    .and_then(Value::as_object_mut);
                let status = subresources.and_then(|all| all.remove("status"));
                let root = &mut version["schema"]["openAPIV3Schema"];
                if root.is_null() {
                    *root = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
                }
                let message = format!("{group}/{name} is served only to be read.");
                marks::add_rule(root, &marks::only_rehearsals(), marks::READ_ONLY, &message);
                if status.is_some() {
                    marks::add_rule(root, "true", marks::STATUS_SET_ASIDE, "it comes back.");
                }
            }
        });
        edited
    }

    pub fn without_readable(&self) -> Self {
        let mut edited = self.clone();
        edited.edit_versions(|versions| versions.iter_mut().for_each(unserve_if_read_only));
        edited
    }
}

pub(super) fn is_read_only(version: &Value) -> bool {
    let root = version.pointer(ROOT);
    root.is_some_and(|root| marks::has_rule(root, marks::READ_ONLY))
}

pub(super) fn unserve_if_read_only(version: &mut Value) {
    if !is_read_only(version) {
        return;
    }
    version["served"] = json!(false);
    let root = &mut version["schema"]["openAPIV3Schema"];
    let had_status = marks::has_rule(root, marks::STATUS_SET_ASIDE);
    marks::remove_rules(root, marks::READ_ONLY);
    marks::remove_rules(root, marks::STATUS_SET_ASIDE);
    if had_status {
        version["subresources"]["status"] = json!({});
    }
}
