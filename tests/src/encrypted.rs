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
        Self::with_provider(resources, Self::provider(keys), Setup::default())
    }

    pub fn with_provider(resources: &[&str], provider: Value, setup: Setup) -> Self {
        let (file, resources) = (NamedTempFile::new().unwrap(), json!(resources));
        fs::write(&file, configuration(&resources, provider)).unwrap();
        let flag = format!("--encryption-provider-config={}", file.path().display());
        let plane = ControlPlane::start(Setup {
            flags: &[setup.flags, &[&flag]].concat(),
            light_audit: true,
            ..setup
        })
        .unwrap();
        Self {
            plane,
            resources,
            file,
        }
    }

    pub fn provider(keys: &[&str]) -> Value {
        let key = |name: &&str| json!({"name": name, "secret": Self::key(name)});
        json!({"aescbc": {"keys": Vec::from_iter(keys.iter().map(key))}})
    }

    /// The server does not load it.
    pub fn write_file_with(&self, keys: &[&str]) {
        let text = configuration(&self.resources, Self::provider(keys));
        fs::write(&self.file, text).unwrap();
    }

    pub fn restart_with(&self, keys: &[&str]) {
        self.write_file_with(keys);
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

fn configuration(resources: &Value, provider: Value) -> String {
    let configuration = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": resources, "providers": [provider]}],
    });
    serde_saphyr::to_string(&configuration).unwrap()
}
