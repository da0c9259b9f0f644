//! A CRD's conversion webhook, and the edit that takes it out.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::Definition;
use crate::model::{ObjectName, marks};

impl Definition {
    pub fn has_webhook(&self) -> bool {
        self.0["spec"]["conversion"]["strategy"] == "Webhook"
    }

    /// `None` also for a webhook that has a URL.
    pub fn webhook_service(&self) -> Option<ObjectName> {
        let service = &self.0["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
        ObjectName::deserialize(service)
            .ok()
            .filter(|_| self.has_webhook())
    }

    /// As a manifest. Without the webhook, only the versions of the stored one's shape can be served.
    pub fn storing_without_webhook(&self, stored: &str) -> serde_json::Result<Self> {
        let mut next = Self::of_manifest(
            &self
                .with_moves_taken_back()
                .without_move_version()
                .reopened()?
                .0
                .to_string(),
        )?;
        next.0["metadata"] = json!({"name": self.name()});
        next.edit_versions(|versions| {
            for version in versions {
                version["storage"] = json!(version["name"] == stored);
                version["served"] = json!(version["served"] == true || version["storage"] == true);
            }
        });
        let resource = next.crd()?.resource;
        let names = resource.versions.iter().map(|version| version.name.clone());
        let unlike = names.filter(|name| !resource.paths_unlike_storage(name).is_empty());
        Ok(next.without_webhook(&unlike.collect()))
    }

    /// It also stops serving these versions, which must have been closed.
    pub fn without_webhook(&self, unserved: &BTreeSet<String>) -> Self {
        let mut edited = self.clone();
        edited.0["spec"]["conversion"] = json!({"strategy": "None"});
        edited.edit_versions(|versions| {
            for version in versions {
                if unserved.contains(version["name"].as_str().unwrap_or_default()) {
                    version["served"] = json!(false);
                    let root = &mut version["schema"]["openAPIV3Schema"];
                    marks::remove_rules(root, marks::BY_UPGRADE);
                }
            }
        });
        edited
    }
}
