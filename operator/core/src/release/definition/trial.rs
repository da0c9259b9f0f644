//! Serves the release's storage version before it is stored, to try the webhook, and goes back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Definition,
    unserved::unserve_if_read_only,
    widening::{narrow, widen},
};
use crate::model::marks;

/// Says what the trial has added, so that another run can go back.
const TRIAL_ANNOTATION: &str = "restow.dev/trial";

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
    /// The version has a rule that says so. Not so in a trial of 0.1.0.
    #[serde(default)]
    marks_version: bool,
}

impl Definition {
    /// Without a webhook of its own, the CRD takes the release's, and the annotations that ask for
    /// its `caBundle`.
    pub fn with_trial_of(&self, release: &Self) -> Self {
        let (name, mut bridge) = (release.storage(), self.clone());
        let adds_webhook = !self.has_webhook() && release.has_webhook();
        let released = release.version(name).unwrap_or(&Value::Null);
        let mut version = self.version(name).unwrap_or(released).clone();
        unserve_if_read_only(&mut version);
        let mut trial = Trial {
            version: name.to_owned(),
            adds_version: self.version(name).is_none(),
            serves_version: !self.serves(name),
            adds_fields: widen(&mut version, released),
            adds_webhook,
            adds_annotations: Vec::new(),
            marks_version: true,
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
        let root = &mut version["schema"]["openAPIV3Schema"];
        marks::add_rule(root, "true", marks::ON_TRIAL, "it may be taken back.");
        // A trial can be taken back, so it must not cost a schema.
        if self.is_structural() {
            bridge = bridge.with_free_form_versions();
        }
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
        self.trial().is_some()
    }

    /// An installer leaves the annotation where it is, so it is believed only while the CRD is as
    /// the trial made it. The rule goes with any apply of the versions, and a webhook that the
    /// trial has added has no owner.
    fn trial(&self) -> Option<Trial> {
        let annotation = self.0["metadata"]["annotations"][TRIAL_ANNOTATION].as_str()?;
        let trial: Trial = serde_json::from_str(annotation).ok()?;
        let root = &self.version(&trial.version)?["schema"]["openAPIV3Schema"];
        let has_proof = match trial.marks_version {
            true => marks::has_rule(root, marks::ON_TRIAL),
            false => trial.adds_webhook,
        };
        let was_stored =
            trial.adds_version && self.stored_versions().contains(&json!(trial.version));
        let is_as_left = has_proof
            && self.serves(&trial.version)
            && self.storage() != trial.version
            && !was_stored
            && !(trial.adds_webhook && self.is_webhook_of_installer());
        is_as_left.then_some(trial)
    }

    /// What the trial has added stays.
    pub fn without_marks_of_trial(&self) -> Self {
        let mut unmarked = self.clone();
        unmarked.remove_annotation(TRIAL_ANNOTATION);
        unmarked.edit_schemas(|_, root| marks::remove_rules(root, marks::ON_TRIAL));
        unmarked
    }

    pub fn before_trial(&self) -> Self {
        let mut before = self.without_marks_of_trial();
        let Some(trial) = self.trial() else {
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
}
