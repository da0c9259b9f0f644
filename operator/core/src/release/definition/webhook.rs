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
