//! What clients do to objects. A name is `name` in the namespace `default`, or `namespace/name`.
//!
//! A writer is `"manager version"`, followed by a subresource, `force` or `dry-run` where they
//! apply.

use serde_json::{Value, json};

use super::Kind;
use crate::Reply;

impl Kind {
    pub(super) fn split<'n>(&self, name: &'n str) -> (Option<&'n str>, &'n str) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        (self.namespaced.then_some(namespace), name)
    }

    pub fn path(&self, version: &str, name: &str) -> String {
        let (namespace, name) = self.split(name);
        let scope = namespace
            .map(|namespace| format!("/namespaces/{namespace}"))
            .unwrap_or_default();
        format!(
            "/apis/{}{scope}/{}/{name}",
            self.api_version(version),
            self.plural
        )
    }

    fn write_path<'w>(&self, writer: &'w str, name: &str) -> (String, &'w str) {
        let [manager, version, ref more @ ..] = writer.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{writer}")
        };
        let (mut path, mut query) = (self.path(version, name), format!("?fieldManager={manager}"));
        for word in more {
            match *word {
                "force" => query += "&force=true",
                "dry-run" => query += "&dryRun=All",
                subresource => path += &format!("/{subresource}"),
            }
        }
        (path + &query, version)
    }

    pub fn manifest(&self, version: &str, name: &str, mut content: Value) -> Value {
        (content["apiVersion"], content["kind"]) =
            (json!(self.api_version(version)), json!(self.kind));
        content["metadata"]["name"] = json!(self.split(name).1);
        content
    }

    pub fn apply(&self, writer: &str, name: &str, content: Value) -> Reply {
        let (path, version) = self.write_path(writer, name);
        self.plane
            .api
            .apply(&path, &self.manifest(version, name, content))
    }

    /// A create, which makes an `Update` entry.
    pub fn post(&self, writer: &str, name: &str, content: Value) -> Reply {
        let (path, version) = self.write_path(writer, name);
        let path = path.replace(&format!("/{}?", self.split(name).1), "?");
        self.plane
            .api
            .post(&path, &self.manifest(version, name, content))
    }

    /// A merge patch, which makes an `Update` entry.
    pub fn update(&self, writer: &str, name: &str, patch: Value) -> Reply {
        self.plane
            .api
            .merge(&self.write_path(writer, name).0, &patch)
    }

    pub fn get(&self, version: &str, name: &str) -> Value {
        self.plane.api.get(&self.path(version, name)).ok()
    }

    pub fn list(&self, version: &str) -> Reply {
        self.plane.api.get(&format!(
            "/apis/{}/{}",
            self.api_version(version),
            self.plural
        ))
    }

    pub fn delete(&self, version: &str, name: &str) -> Reply {
        self.plane.api.delete(&self.path(version, name))
    }

    /// An object of the usual schema with three managers: an applier, an updater, and a controller
    /// in status.
    pub fn make_usual(&self, version: &str, name: &str) {
        let ports = json!([{"name": "web", "port": 80}, {"name": "admin", "port": 81}]);
        self.apply(
            &format!("alice {version}"),
            name,
            json!({"spec": {"color": "red", "ports": ports}}),
        )
        .ok();
        self.update(
            &format!("bob {version}"),
            name,
            json!({"spec": {"size": 3, "limits": {"cpu": "1"}}}),
        )
        .ok();
        self.apply(
            &format!("controller {version} status"),
            name,
            json!({"status": {"phase": "Ready"}}),
        )
        .ok();
    }

    /// `count` such objects, named `w0000` and up.
    pub fn make_many(&self, version: &str, count: usize) {
        self.make_usual(version, "w0000");
        self.copy(
            "w0000",
            (1..count).map(|number| format!("w{number:04}")),
            |_, json| json.to_owned(),
        );
    }
}
