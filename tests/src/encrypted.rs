//! A control plane that encrypts resources in etcd, with keys that a scenario rotates.

use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{ControlPlane, Setup};

pub struct Encrypted {
    pub plane: Arc<ControlPlane>,
    resources: Value,
    file: NamedTempFile,
}

impl Encrypted {
    /// The first of the named keys encrypts.
    pub fn start(resources: &[&str], keys: &[&str]) -> Self {
        let (file, resources) = (NamedTempFile::new().unwrap(), json!(resources));
        fs::write(&file, configuration(&resources, keys)).unwrap();
        let flag = format!("--encryption-provider-config={}", file.path().display());
        let plane = ControlPlane::start(Setup {
            flags: &[&flag],
            light_audit: true,
            ..Setup::default()
        })
        .unwrap();
        Self {
            plane,
            resources,
            file,
        }
    }

    pub fn restart_with(&self, keys: &[&str]) {
        fs::write(&self.file, configuration(&self.resources, keys)).unwrap();
        self.plane.restart_api_server_even_if_unready();
    }

    pub fn configuration(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    /// As the file has it.
    pub fn key(name: &str) -> String {
        BASE64_STANDARD.encode(format!("{name:-<32}"))
    }

    /// The keys in etcd, below a prefix, whose values this key has encrypted.
    pub fn rows_under(&self, key: &str, prefix: &str) -> Vec<String> {
        let mark = format!("k8s:enc:aescbc:v1:{key}:");
        let rows = self.plane.etcd.read(prefix).into_iter();
        rows.filter(|(_, value)| value.starts_with(&mark))
            .map(|(name, _)| name)
            .collect()
    }
}

fn configuration(resources: &Value, keys: &[&str]) -> String {
    let keys = Vec::from_iter(
        keys.iter()
            .map(|name| json!({"name": name, "secret": Encrypted::key(name)})),
    );
    let configuration = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": resources, "providers": [{"aescbc": {"keys": keys}}]}],
    });
    serde_saphyr::to_string(&configuration).unwrap()
}
