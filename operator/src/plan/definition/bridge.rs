//! The CRDs that lie between the cluster's and the release's.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Definition, drop_descriptions};

/// On the CRD only while a version is served on trial, so that another run can go back.
const TRIAL_ANNOTATION: &str = "restow.dev/trial";
/// Below etcd's limit, at which the server would drop the CRD's own entries.
const MAX_BYTES: usize = 1_400_000;

/// What serving a version on trial has added to the CRD.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Trial {
    served: String,
    adds_version: bool,
    adds_webhook: bool,
    adds_annotations: Vec<String>,
}

impl Definition {
    /// Serves the release's storage version, and does not store it. Without a webhook of its own,
    /// the CRD takes the release's, and the annotations that ask for its `caBundle`.
    pub fn with_trial_of(&self, release: &Self) -> Self {
        let (name, mut bridge) = (release.storage(), self.clone());
        let adds_webhook = !self.has_webhook() && release.has_webhook();
        if self.storage() == name || (self.serves(name) && !adds_webhook) {
            return bridge;
        }
        let mut trial = Trial {
            served: if self.serves(name) { "" } else { name }.to_owned(),
            adds_version: self.version(name).is_none(),
            adds_webhook,
            adds_annotations: Vec::new(),
        };
        let mut version = self
            .version(name)
            .or(release.version(name))
            .cloned()
            .unwrap_or_default();
        (version["served"], version["storage"]) = (json!(true), json!(false));
        bridge.put_version(version);
        if adds_webhook {
            bridge.0["spec"]["conversion"] = release.0["spec"]["conversion"].clone();
            let wanted = release.0["metadata"]["annotations"].as_object();
            for (key, value) in wanted.into_iter().flatten() {
                if key.contains("inject") && self.0["metadata"]["annotations"].get(key).is_none() {
                    bridge.0["metadata"]["annotations"][key] = value.clone();
                    trial.adds_annotations.push(key.clone());
                }
            }
        }
        bridge.0["metadata"]["annotations"][TRIAL_ANNOTATION] = json!(json!(trial).to_string());
        bridge.within_size_limit()
    }

    pub fn is_on_trial(&self) -> bool {
        self.0["metadata"]["annotations"]
            .get(TRIAL_ANNOTATION)
            .is_some()
    }

    fn trial(&self) -> Option<Trial> {
        serde_json::from_str(self.0["metadata"]["annotations"][TRIAL_ANNOTATION].as_str()?).ok()
    }

    /// The CRD as it was. If someone has stored the version meanwhile, all of it stays.
    pub fn before_trial(&self) -> Self {
        let mut before = self.clone();
        before.remove_annotation(TRIAL_ANNOTATION);
        let is_stored = |trial: &Trial| {
            self.storage() == trial.served
                || (trial.adds_version && self.stored_versions().contains(&json!(trial.served)))
        };
        let Some(trial) = self.trial().filter(|trial| !is_stored(trial)) else {
            return before;
        };
        before.edit_versions(|versions| {
            versions.retain(|version| !(trial.adds_version && version["name"] == trial.served));
            let tried = versions
                .iter_mut()
                .filter(|version| version["name"] == trial.served);
            tried.for_each(|version| version["served"] = json!(false));
        });
        if trial.adds_webhook {
            before.0["spec"]["conversion"] = json!({"strategy": "None"});
        }
        for name in &trial.adds_annotations {
            before.remove_annotation(name);
        }
        before
    }

    /// Stores and serves the release's storage version, beside all of today's versions.
    pub fn with_storage_of(&self, release: &Self) -> Self {
        let (name, mut bridge) = (release.storage(), self.clone());
        bridge.remove_annotation(TRIAL_ANNOTATION);
        if self.storage() == name {
            return bridge;
        }
        bridge.edit_versions(|versions| {
            versions
                .iter_mut()
                .for_each(|version| version["storage"] = json!(false));
        });
        let mut version = release.version(name).cloned().unwrap_or_default();
        version["served"] = json!(true);
        bridge.put_version(version);
        bridge.within_size_limit()
    }

    pub fn with_served(&self, names: &[String], served: bool) -> Self {
        let mut bridge = self.clone();
        let is_named = |version: &&mut Value| names.iter().any(|name| version["name"] == *name);
        bridge.edit_versions(|versions| {
            versions
                .iter_mut()
                .filter(is_named)
                .for_each(|version| version["served"] = json!(served));
        });
        bridge
    }

    pub fn is_too_large(&self) -> bool {
        self.0.to_string().len() > MAX_BYTES
    }

    /// Two large versions may fit only without their descriptions. The release brings its own.
    fn within_size_limit(mut self) -> Self {
        if self.is_too_large() {
            drop_descriptions(&mut self.0);
        }
        self
    }
}
