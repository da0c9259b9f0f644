//! One CRD on a control plane, and the changes that an upgrade makes to it.

mod definition;
mod objects;
mod ownership;
mod stored;

use std::sync::Arc;

pub use definition::Definition;
pub use ownership::Owners;
use serde_json::{Value, json};

use crate::{Api, ControlPlane, Reply, until};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Dropping it erases the CRD and its objects.
pub struct Kind {
    pub plane: Arc<ControlPlane>,
    /// Of the CRD.
    pub name: String,
    pub group: String,
    plural: String,
    kind: String,
    namespaced: bool,
}

fn versions(crd: &mut Value) -> &mut Vec<Value> {
    crd["spec"]["versions"].as_array_mut().expect("versions")
}

impl Kind {
    pub fn install(plane: &Arc<ControlPlane>, crd: Value) -> Self {
        let kind = Self::named_in(plane, &crd);
        kind.create(crd);
        kind
    }

    /// Exactly as given, by a server-side apply.
    pub fn applied_by(manager: &str, plane: &Arc<ControlPlane>, crd: &Value) -> Self {
        plane
            .api
            .apply(
                &format!("{}?fieldManager={manager}", Api::path_of(crd)),
                crd,
            )
            .ok();
        Self::existing(plane, crd)
    }

    /// One that something else has just installed.
    pub fn existing(plane: &Arc<ControlPlane>, crd: &Value) -> Self {
        let kind = Self::named_in(plane, crd);
        until(|| kind.list(&kind.stored_versions()[0]).is_ok());
        kind
    }

    fn named_in(plane: &Arc<ControlPlane>, crd: &Value) -> Self {
        let text = |pointer| {
            crd.pointer(pointer)
                .and_then(Value::as_str)
                .expect(pointer)
                .to_owned()
        };
        Self {
            plane: plane.clone(),
            name: text("/metadata/name"),
            group: text("/spec/group"),
            plural: text("/spec/names/plural"),
            kind: text("/spec/names/kind"),
            namespaced: crd["spec"]["scope"] == "Namespaced",
        }
    }

    fn create(&self, mut crd: Value) {
        self.mark(&mut crd);
        self.plane.api.post(CRDS, &crd).ok();
        until(|| self.shows(&self.plane.api, &crd));
    }

    /// Names a printer column after this change. The server shows it once it handles objects by the
    /// new CRD.
    fn mark(&self, crd: &mut Value) {
        let mark = format!("Change{}", self.plane.next_number());
        for version in versions(crd) {
            version["additionalPrinterColumns"] =
                json!([{"name": mark, "type": "string", "jsonPath": ".kind"}]);
        }
    }

    /// Whether this server shows the CRD's last mark.
    fn shows(&self, api: &Api, crd: &Value) -> bool {
        let served = crd["spec"]["versions"]
            .as_array()
            .and_then(|all| all.iter().find(|v| v["served"] == true));
        let Some(served) = served else { return true };
        let scope = if self.namespaced {
            "/namespaces/none"
        } else {
            ""
        };
        let path = format!(
            "/apis/{}{scope}/{}?limit=1",
            self.api_version(served["name"].as_str().unwrap()),
            self.plural
        );
        let reply = api.exchange(
            "GET",
            &path,
            &[("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1")],
            "",
        );
        reply.body["columnDefinitions"][1]["name"] == served["additionalPrinterColumns"][0]["name"]
    }

    /// Whether this server handles objects by the CRD as it is now.
    pub fn is_handled_by(&self, api: &Api) -> bool {
        self.shows(api, &self.crd())
    }

    pub fn crd_path(&self) -> String {
        format!("{CRDS}/{}", self.name)
    }

    pub fn crd(&self) -> Value {
        self.plane.api.get(&self.crd_path()).ok()
    }

    /// The CRD as a release would have it: with these versions alone, of which the last is stored.
    pub fn released(&self, kept: &[&str]) -> Value {
        let mut crd = self.crd();
        (crd["metadata"], crd["status"]) = (json!({"name": self.name}), json!({}));
        versions(&mut crd).retain(|version| kept.iter().any(|name| version["name"] == *name));
        versions(&mut crd).iter_mut().for_each(|version| {
            version["storage"] = json!(version["name"] == kept[kept.len() - 1])
        });
        crd
    }

    pub fn api_version(&self, version: &str) -> String {
        format!("{}/{version}", self.group)
    }

    /// Changes the CRD's spec. If the server accepts that, returns once it acts on it.
    pub fn try_edit(&self, edit: impl Fn(&mut Value)) -> Reply {
        loop {
            let mut crd = self.crd();
            edit(&mut crd);
            self.mark(&mut crd);
            let reply = self
                .plane
                .api
                .send("PUT", &self.crd_path(), "application/json", &crd);
            if reply.is_ok() {
                until(|| self.shows(&self.plane.api, &crd));
            }
            if reply.code != 409 {
                return reply;
            }
        }
    }

    pub fn edit_version(&self, name: &str, edit: impl Fn(&mut Value)) {
        self.try_edit(|crd| {
            versions(crd)
                .iter_mut()
                .filter(|version| version["name"] == name)
                .for_each(&edit)
        })
        .ok();
    }

    pub fn store_as(&self, name: &str) {
        self.try_edit(|crd| {
            versions(crd)
                .iter_mut()
                .for_each(|v| v["storage"] = json!(v["name"] == name))
        })
        .ok();
    }

    pub fn serve(&self, name: &str, served: bool) {
        self.edit_version(name, |version| version["served"] = json!(served));
    }

    pub fn remove(&self, name: &str) -> Reply {
        self.try_edit(|crd| versions(crd).retain(|version| version["name"] != name))
    }

    pub fn stored_versions(&self) -> Vec<String> {
        serde_json::from_value(self.crd()["status"]["storedVersions"].take())
            .expect("stored versions")
    }

    /// As someone would by hand. The server takes it on trust.
    pub fn set_stored_versions(&self, versions: &[&str]) {
        self.plane
            .api
            .merge(
                &format!("{}/status", self.crd_path()),
                &json!({"status": {"storedVersions": versions}}),
            )
            .ok();
    }

    /// Makes the CRD's entries say that its spec last changed long ago.
    pub fn backdate(&self) {
        let mut entries = self.crd()["metadata"]["managedFields"].take();
        entries
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|entry| entry["time"] = json!("2020-01-01T00:00:00Z"));
        // The server ignores a write that changes nothing but times, and dates the writer's own
        // entry anew.
        let metadata = json!({"managedFields": entries, "labels": {"backdated": "true"}});
        self.plane
            .api
            .merge(
                &format!("{}?fieldManager=backdater", self.crd_path()),
                &json!({"metadata": metadata}),
            )
            .ok();
    }

    /// `None` removes the annotation.
    pub fn annotate(&self, name: &str, value: Option<&str>) {
        self.plane
            .api
            .merge(
                &self.crd_path(),
                &json!({"metadata": {"annotations": {name: value}}}),
            )
            .ok();
    }

    /// Deletes the CRD and its objects, and makes it again with this storage version.
    pub fn recreate(&self, storage: &str) {
        let mut crd = self.crd();
        self.plane.api.delete(&self.crd_path()).ok();
        until(|| self.plane.api.get(&self.crd_path()).code == 404);
        crd["metadata"] = json!({"name": self.name});
        versions(&mut crd)
            .iter_mut()
            .for_each(|version| version["storage"] = json!(version["name"] == storage));
        self.create(crd);
    }
}

impl Drop for Kind {
    /// Through the API, a dead webhook would hold up the deletion for good.
    fn drop(&mut self) {
        self.plane.etcd.erase(&self.crd_key());
        self.plane.etcd.erase(&self.etcd_prefix());
    }
}
