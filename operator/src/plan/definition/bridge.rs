//! The CRDs that lie between the cluster's and the release's.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Definition, drop_descriptions,
    widening::{narrow, widen},
};

/// On the CRD only while a version is served on trial, so that another run can go back.
const TRIAL_ANNOTATION: &str = "restow.dev/trial";
/// Below etcd's limit, at which the server would drop the CRD's own entries.
const MAX_BYTES: usize = 1_400_000;

/// What serving a version on trial has added to the CRD.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Trial {
    version: String,
    adds_version: bool,
    serves_version: bool,
    /// Pointers into a version that was there already.
    adds_fields: Vec<String>,
    adds_webhook: bool,
    adds_annotations: Vec<String>,
}

impl Definition {
    /// Serves the release's storage version, and does not store it. Without a webhook of its own,
    /// the CRD takes the release's, and the annotations that ask for its `caBundle`.
    pub fn with_trial_of(&self, release: &Self) -> Self {
        let (name, mut bridge) = (release.storage(), self.clone());
        let adds_webhook = !self.has_webhook() && release.has_webhook();
        let released = release.version(name).unwrap_or(&Value::Null);
        let mut version = self.version(name).unwrap_or(released).clone();
        let mut trial = Trial {
            version: name.to_owned(),
            adds_version: self.version(name).is_none(),
            serves_version: !self.serves(name),
            adds_fields: widen(&mut version, released),
            adds_webhook,
            adds_annotations: Vec::new(),
        };
        let adds_nothing = !trial.serves_version && !adds_webhook && trial.adds_fields.is_empty();
        if self.storage() == name
            || adds_nothing
            || !(self.has_webhook() || adds_webhook)
            || self.is_on_trial() && self.serves(name)
        {
            return bridge;
        }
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
            self.storage() == trial.version
                || (trial.adds_version && self.stored_versions().contains(&json!(trial.version)))
        };
        let Some(trial) = self.trial().filter(|trial| !is_stored(trial)) else {
            return before;
        };
        before.edit_versions(|versions| {
            versions.retain(|version| !(trial.adds_version && version["name"] == trial.version));
            let tried = versions
                .iter_mut()
                .filter(|version| version["name"] == trial.version);
            for version in tried {
                version["served"] = json!(!trial.serves_version);
                narrow(version, &trial.adds_fields);
            }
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
    ///
    /// Without a webhook, those get its fields too. A write that holds a field which an entry's
    /// version lacks, even as a default, would erase all the object's entries.
    pub fn with_storage_of(&self, release: &Self) -> Self {
        let mut bridge = self.clone();
        bridge.remove_annotation(TRIAL_ANNOTATION);
        let mut stored = release
            .version(release.storage())
            .cloned()
            .unwrap_or_default();
        stored["served"] = json!(true);
        bridge.edit_versions(|versions| {
            for version in versions {
                version["storage"] = json!(false);
                if !self.has_webhook() {
                    widen(version, &stored);
                }
            }
        });
        bridge.put_version(stored);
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
