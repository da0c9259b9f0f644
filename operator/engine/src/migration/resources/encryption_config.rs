//! What an EncryptionConfiguration tells the API server to write each resource with.
//!
//! Of its keys only the names are deserialized. A parser's message could quote a key, so none is
//! passed on.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use restow_core::release::input::yaml_options;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::ResourceName;

const MAX_MIB: u64 = 1;

/// The API server's EncryptionConfiguration, without its keys.
pub struct EncryptionConfig {
    /// Of the file's bytes, as the server's metrics spell it.
    pub hash: String,
    /// Each name with the first provider of its section. The others only decrypt.
    pub entries: Vec<(ResourceName, Provider)>,
}

/// What the API server writes a resource with.
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    Identity,
    /// The provider, such as `aescbc`, and the name of its first key.
    Key(&'static str, String),
    KmsV1(String),
    KmsV2(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    kind: String,
    resources: Vec<Section>,
}

#[derive(Deserialize)]
struct Section {
    resources: Vec<String>,
    #[serde(default)]
    providers: Vec<Choice>,
}

/// At most one is set.
#[derive(Deserialize)]
struct Choice {
    aescbc: Option<Keys>,
    aesgcm: Option<Keys>,
    secretbox: Option<Keys>,
    kms: Option<Kms>,
}

#[derive(Deserialize)]
struct Keys {
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Kms {
    name: String,
    api_version: Option<String>,
}

impl EncryptionConfig {
    /// For a name such as `deployments.apps`. The server refuses a file in which an earlier
    /// wildcard masks a name, so the first match decides.
    pub fn provider_of(&self, resource: &str) -> &Provider {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let entry = self.entries.iter().find(|(name, _)| {
            (name.is_wildcard() || name.alias == plural) && name.can_be_in(group, "")
        });
        entry.map_or(&Provider::Identity, |(_, provider)| provider)
    }
}

impl Provider {
    fn of(choice: &Choice) -> Self {
        let key = |kind, keys: &Option<Keys>| {
            Some(Self::Key(kind, keys.as_ref()?.keys.first()?.name.clone()))
        };
        let kms = choice
            .kms
            .as_ref()
            .map(|kms| match kms.api_version.as_deref() {
                Some("v2") => Self::KmsV2(kms.name.clone()),
                _ => Self::KmsV1(kms.name.clone()),
            });
        kms.or(key("aescbc", &choice.aescbc))
            .or(key("aesgcm", &choice.aesgcm))
            .or(key("secretbox", &choice.secretbox))
            .unwrap_or(Self::Identity)
    }

    /// What a row in etcd starts with. The server counts a write under each part.
    pub fn prefixes(&self) -> Vec<String> {
        match self {
            Self::Identity => vec![String::new()],
            Self::Key(kind, name) => vec![format!("k8s:enc:{kind}:v1:"), format!("{name}:")],
            Self::KmsV1(name) => vec![format!("k8s:enc:kms:v1:{name}:")],
            Self::KmsV2(name) => vec![format!("k8s:enc:kms:v2:{name}:")],
        }
    }
}

/// As the server's metrics spell one.
pub fn hash_of(bytes: &[u8]) -> String {
    let digest = Sha256::digest(bytes);
    let digits = digest.iter().map(|byte| format!("{byte:02x}"));
    format!("sha256:{}", String::from_iter(digits))
}

pub fn read(path: &Path) -> Result<EncryptionConfig, String> {
    let mut bytes = Vec::new();
    let mut read = |file: &mut dyn Read| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes);
    let length = match path.to_str() {
        Some("-") => read(&mut io::stdin()),
        _ => File::open(path).and_then(|mut file| read(&mut file)),
    };
    let entries = match length {
        Ok(length) if length as u64 > MAX_MIB << 20 => {
            Err(format!("larger than the limit of {MAX_MIB} MiB"))
        }
        Ok(_) => entries_in(&encoding_rs::UTF_8.decode(&bytes).0),
        Err(error) => Err(error.to_string()),
    };
    Ok(EncryptionConfig {
        hash: hash_of(&bytes),
        entries: entries.map_err(|cause| format!("{}: {cause}", path.display()))?,
    })
}

fn entries_in(text: &str) -> Result<Vec<(ResourceName, Provider)>, String> {
    let documents: Vec<Configuration> =
        serde_saphyr::from_multiple_with_options(text, yaml_options()).map_err(|error| {
            let line = error.location().map_or(1, |place| place.line());
            format!("line {line} is not valid YAML, or not as an EncryptionConfiguration has it")
        })?;
    // Its name before Kubernetes 1.13, which the server still takes.
    let is_one = |document: &Configuration| {
        ["EncryptionConfiguration", "EncryptionConfig"].contains(&document.kind.as_str())
    };
    let configuration = documents
        .into_iter()
        .find(is_one)
        .ok_or("not an EncryptionConfiguration")?;
    let mut entries = Vec::new();
    for (section, number) in configuration.resources.iter().zip(1..) {
        let first = section.providers.first();
        let provider = first.map_or(Provider::Identity, Provider::of);
        for (text, place) in section.resources.iter().zip(1..) {
            let name = ResourceName::parse_literal(text).map_err(|cause| {
                format!("name {place} in item {number} of `resources` is {cause}")
            })?;
            entries.push((name, provider.clone()));
        }
    }
    if entries.is_empty() {
        return Err("it names no resource".to_owned());
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "---\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets, \
                        '*.apps']\n  providers:\n  - aescbc: {keys: [{name: a, secret: \
                        hunter2}]}\n- resources: ['*.']\n";

    #[test]
    fn a_resource_gets_the_first_provider_of_the_first_section_that_names_it() {
        let config = EncryptionConfig {
            hash: String::new(),
            entries: entries_in(FILE).unwrap(),
        };
        let key = Provider::Key("aescbc", "a".to_owned());

        for (resource, provider) in [
            ("secrets", &key),
            ("deployments.apps", &key),
            ("pods", &Provider::Identity),
            ("secrets.example.com", &Provider::Identity),
        ] {
            assert_eq!(config.provider_of(resource), provider, "{resource}");
        }
    }

    #[test]
    fn no_error_quotes_the_file() {
        for broken in [
            FILE.replace("hunter2", "*hunter2"),
            FILE.replace("hunter2}", "\"hunter2"),
            FILE.replace("secrets", "hunter2="),
            FILE.replace("['*.']", "hunter2"),
            "hunter2".to_owned(),
            String::new(),
        ] {
            assert!(
                !entries_in(&broken).unwrap_err().contains("hunter2"),
                "{broken}"
            );
        }
    }
}
