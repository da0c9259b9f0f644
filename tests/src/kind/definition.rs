//! Builds a CRD for a scenario.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Kind;
use crate::{
    ControlPlane, Webhook,
    schema::{integer, keyed, map, object, text, with},
};

/// The kind `Widget`. Every version is served, and the first one is stored.
pub struct Definition(Value);

impl Definition {
    /// Two versions, v1 and v2, whose spec has the usual fields and these besides.
    pub fn between(only_v1: Value, only_v2: Value) -> Self {
        Self::empty()
            .version("v1", with(Self::usual_spec(), only_v1))
            .version("v2", with(Self::usual_spec(), only_v2))
    }

    /// Two versions with one schema.
    pub fn alike() -> Self {
        Self::between(json!({}), json!({}))
    }

    pub fn usual_spec() -> Value {
        json!({
            "color": text(),
            "size": integer(),
            "replicas": integer(),
            "limits": map(text()),
            "ports": keyed("name", json!({"name": text(), "port": integer()})),
        })
    }

    pub fn empty() -> Self {
        Self(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "spec": {
                "names": {
                    "kind": "Widget",
                    "plural": "widgets",
                    "singular": "widget",
                    "shortNames": ["wg"],
                },
                "scope": "Namespaced",
                "versions": [],
            },
        }))
    }

    pub fn version(self, name: &str, spec: Value) -> Self {
        self.version_with_status(name, spec, json!({"phase": text(), "replicas": integer()}))
    }

    pub fn version_with_status(mut self, name: &str, spec: Value, status: Value) -> Self {
        let versions = self.0["spec"]["versions"].as_array_mut().expect("versions");
        versions.push(json!({
            "name": name,
            "served": true,
            "storage": versions.is_empty(),
            "subresources": {"status": {}},
            "schema": {
                "openAPIV3Schema": object(json!({"spec": object(spec), "status": object(status)})),
            },
        }));
        self
    }

    pub fn cluster_scoped(self) -> Self {
        self.edited(|crd| crd["spec"]["scope"] = json!("Cluster"))
    }

    pub fn converted_by(self, webhook: &Webhook) -> Self {
        let webhook =
            json!({"conversionReviewVersions": ["v1"], "clientConfig": webhook.client_config()});
        self.edited(|crd| {
            crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook})
        })
    }

    pub fn edited(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.0);
        self
    }

    /// On the shared control plane.
    pub fn install(self) -> Kind {
        self.install_on(&ControlPlane::shared())
    }

    pub fn install_on(self, plane: &Arc<ControlPlane>) -> Kind {
        Kind::install(plane, self.manifest(plane))
    }

    /// In a group of its own, unless it has been given one.
    pub fn manifest(mut self, plane: &ControlPlane) -> Value {
        let group = self.0["spec"]["group"].as_str().map(str::to_owned);
        let group = group.unwrap_or_else(|| format!("t{}.example.com", plane.next_number()));
        let plural = self.0["spec"]["names"]["plural"]
            .as_str()
            .expect("a plural");
        self.0["metadata"] = json!({"name": format!("{plural}.{group}")});
        self.0["spec"]["group"] = json!(group);
        self.0
    }
}
