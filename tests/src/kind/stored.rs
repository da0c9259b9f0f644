//! A kind as etcd holds it. Scenarios are judged from here, not from restow's report.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::Kind;
use crate::strings;

fn version_of(api_version: &str) -> String {
    api_version
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// Reads nothing else, so the object may be nested to any depth.
fn stored_version(json: &str) -> String {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Head {
        api_version: String,
    }
    version_of(
        &serde_json::from_str::<Head>(json)
            .expect("JSON")
            .api_version,
    )
}

impl Kind {
    pub(super) fn etcd_prefix(&self) -> String {
        format!("/registry/{}/{}/", self.group, self.plural)
    }

    pub(super) fn crd_key(&self) -> String {
        format!(
            "/registry/apiextensions.k8s.io/customresourcedefinitions/{}",
            self.name
        )
    }

    fn etcd_key(&self, name: &str) -> String {
        let (namespace, name) = self.split(name);
        self.etcd_prefix()
            + &namespace.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"))
    }

    /// The stored bytes of each object.
    pub fn snapshot(&self) -> BTreeMap<String, String> {
        let short = |key: String| {
            key.strip_prefix("default/")
                .map(str::to_owned)
                .unwrap_or(key)
        };
        self.plane
            .etcd
            .read(&self.etcd_prefix())
            .into_iter()
            .map(|(key, json)| (short(key), json))
            .collect()
    }

    #[track_caller]
    pub fn stored(&self, name: &str) -> Value {
        serde_json::from_str(&self.plane.etcd.read(&self.etcd_key(name))[""]).expect("JSON")
    }

    /// Changes an object behind the API server's back.
    pub fn tamper(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut object = self.stored(name);
        edit(&mut object);
        self.plane
            .etcd
            .write([(self.etcd_key(name), object.to_string())]);
    }

    /// As in a CRD that was made through `v1beta1`. The API no longer lets anyone set this.
    pub fn preserve_unknown_fields(&self) {
        self.tamper_with_crd(|crd| crd["spec"]["preserveUnknownFields"] = json!(true));
        self.try_edit(|_| ()).ok();
    }

    /// Changes the CRD behind the API server's back.
    pub fn tamper_with_crd(&self, edit: impl FnOnce(&mut Value)) {
        let mut crd: Value =
            serde_json::from_str(&self.plane.etcd.read(&self.crd_key())[""]).expect("JSON");
        edit(&mut crd);
        self.plane.etcd.write([(self.crd_key(), crd.to_string())]);
    }

    /// Writes copies straight into etcd, which is much quicker than the API. `vary` edits each
    /// one's JSON.
    pub fn copy(
        &self,
        original: &str,
        names: impl Iterator<Item = String>,
        vary: impl Fn(usize, &str) -> String,
    ) {
        let mut object = self.stored(original);
        self.plane
            .etcd
            .write(names.enumerate().map(|(index, name)| {
                object["metadata"]["name"] = json!(name);
                object["metadata"]["uid"] = json!(format!("{:032x}", rand::random::<u128>()));
                (self.etcd_key(&name), vary(index, &object.to_string()))
            }));
    }

    /// The names of the objects that are stored in this version.
    pub fn stored_in(&self, version: &str) -> Vec<String> {
        self.snapshot()
            .into_iter()
            .filter(|(_, json)| stored_version(json) == version)
            .map(|(name, _)| name)
            .collect()
    }

    /// Each entry as `"manager Operation version"`, followed by its subresource.
    pub fn entries(&self, name: &str) -> Vec<String> {
        Vec::from_iter(identities(&self.stored(name)))
    }

    /// Every object, less what a rewrite is meant to change: its version and those of its entries.
    pub fn essence(&self) -> BTreeMap<String, Value> {
        let essence = |json: &str| {
            let mut object: Value = serde_json::from_str(json).expect("JSON");
            object["apiVersion"].take();
            if let Some(entries) = object
                .pointer_mut("/metadata/managedFields")
                .and_then(Value::as_array_mut)
            {
                entries
                    .iter_mut()
                    .for_each(|entry| entry["apiVersion"] = Value::Null);
                entries.sort_by_key(Value::to_string);
            }
            object
        };
        self.snapshot()
            .into_iter()
            .map(|(name, json)| (name, essence(&json)))
            .collect()
    }

    /// Every object and entry is in this version, restow owns nothing, and `storedVersions` is
    /// trimmed.
    #[track_caller]
    pub fn assert_migrated_to(&self, version: &str) {
        for (name, json) in self.snapshot() {
            let object: Value = serde_json::from_str(&json).expect("JSON");
            assert_eq!(
                object["apiVersion"],
                self.api_version(version),
                "{name} is stored in another version"
            );
            for entry in identities(&object) {
                let is_fine =
                    entry.split(' ').nth(2) == Some(version) && !entry.starts_with("restow");
                assert!(is_fine, "{name} has the entry {entry:?}");
            }
        }
        assert_eq!(self.stored_versions(), [version]);
    }

    /// At every change of the CRD after this revision of etcd, `storedVersions` named each object's
    /// version.
    #[track_caller]
    pub fn assert_no_early_trim_since(&self, revision: i64) {
        for (revision, crd) in self.plane.etcd.history(&self.crd_key(), revision) {
            let stored =
                serde_json::from_str::<Value>(&crd).expect("JSON")["status"]["storedVersions"]
                    .take();
            for (name, json) in self.plane.etcd.read_at(&self.etcd_prefix(), revision) {
                let version = stored_version(&json);
                assert!(
                    strings(&stored).contains(&version.as_str()),
                    "trimmed to {stored} with {name} in {version}"
                );
            }
        }
    }

    /// Puts back the objects of a snapshot, byte for byte.
    pub fn restore(&self, snapshot: &BTreeMap<String, String>) {
        self.plane.etcd.write(
            snapshot
                .iter()
                .map(|(name, json)| (self.etcd_key(name), json.clone())),
        );
    }

    /// These objects alone are still stored in the old version, and `storedVersions` still names
    /// it.
    #[track_caller]
    pub fn assert_held_in(&self, version: &str, names: &[&str]) {
        assert_eq!(self.stored_in(version), names);
        assert!(
            self.stored_versions()
                .iter()
                .any(|stored| stored == version),
            "{version} was trimmed away"
        );
    }
}

fn identities(object: &Value) -> BTreeSet<String> {
    let identity = |entry: &Value| {
        let text = |key: &str| entry[key].as_str().unwrap_or_default();
        let words = [
            text("manager"),
            text("operation"),
            &version_of(text("apiVersion")),
            text("subresource"),
        ];
        words.join(" ").trim_end().to_owned()
    };
    object["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
        .map(identity)
        .collect()
}
