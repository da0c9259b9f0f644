//! The release's CRD as it is installed, with all that others have put into the cluster's.

use restow_fields::{Schema, Step, locate};
use serde_json::{Value, json};

use super::{Definition, owners::ca_bundle_path};

/// Generators put a newline where the certificate will be injected.
const NO_CERTIFICATE: [&str; 2] = ["", "Cg=="];
/// Helm refuses a resource that exists without these.
const HELM_MARKS: [(&str, &str); 3] = [
    ("labels", "app.kubernetes.io/managed-by"),
    ("annotations", "meta.helm.sh/release-name"),
    ("annotations", "meta.helm.sh/release-namespace"),
];

impl Definition {
    /// No label or annotation is removed: installers add their own, which no manifest shows.
    pub fn upgraded_to(&self, release: &Self) -> Self {
        let mut next = self.without_marks_of_trial().0;
        next["spec"] = release.0["spec"].clone();
        for part in ["labels", "annotations"] {
            let wanted = release.0["metadata"][part].as_object();
            for (key, value) in wanted.into_iter().flatten() {
                next["metadata"][part][key] = value.clone();
            }
        }
        let given = |path: &[Step]| {
            locate(&release.0, Schema::any(), path).filter(|value| !value.is_null())
        };
        for (path, prevails) in self.injected_paths() {
            if prevails || given(&path).is_none() {
                keep(&self.0, &mut next, &path);
            }
        }
        let certificate = given(&ca_bundle_path()).and_then(Value::as_str);
        if NO_CERTIFICATE.contains(&certificate.unwrap_or_default()) {
            keep(&self.0, &mut next, &ca_bundle_path());
        }
        let mut next = Self(next);
        if !next.has_webhook() {
            next.0["spec"]["conversion"] = json!({"strategy": "None"});
        }
        next
    }

    /// The release's CRD, and the versions that it drops. The server judges this as it will judge
    /// the release's alone once those are trimmed away.
    pub fn upgraded_without_removal(&self, release: &Self) -> Self {
        let mut next = self.upgraded_to(release);
        let today = self.with_free_form_versions();
        for name in self.versions_lacked_by(release) {
            let mut kept = today.version(&name).cloned().unwrap_or_default();
            kept["storage"] = json!(false);
            next.put_version(kept);
        }
        next
    }

    /// The server never establishes a new CRD whose `caBundle` is no certificate.
    pub fn without_placeholder(mut self) -> Self {
        let config = self.0.pointer_mut("/spec/conversion/webhook/clientConfig");
        if let Some(Value::Object(config)) = config {
            config.retain(|key, value| {
                key != "caBundle" || !NO_CERTIFICATE.contains(&value.as_str().unwrap_or_default())
            });
        }
        self
    }

    /// What says that a Helm release holds this CRD.
    pub fn helm_marks(&self) -> Option<Vec<Value>> {
        let marks = HELM_MARKS
            .iter()
            .map(|(part, key)| self.0["metadata"][part].get(key).cloned());
        marks.collect()
    }

    pub fn with_helm_marks(mut self, marks: &[Value]) -> Self {
        for ((part, key), mark) in HELM_MARKS.iter().zip(marks) {
            self.0["metadata"][part][key] = mark.clone();
        }
        self
    }
}

/// Copies the value at `path`, which has no list item in it.
fn keep(from: &Value, to: &mut Value, path: &[Step]) {
    match path {
        [] => *to = from.clone(),
        [Step::Field(name), rest @ ..] if to.is_object() || to.is_null() => {
            if let Some(value) = from.get(name) {
                keep(value, &mut to[name], rest);
            }
        }
        _ => {}
    }
}
