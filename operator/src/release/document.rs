//! Reduces one YAML or JSON document to what a check needs of it.

use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::plan::{Crd, CrdHead, parse_version_name};

const CRD_API_VERSION: &str = "apiextensions.k8s.io/v1";

/// A CRD as the release has it.
pub struct Upcoming {
    pub crd: Crd,
    pub head: CrdHead,
    /// Of its spec.
    pub(super) digest: Vec<u8>,
}

pub struct Manifest {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

pub enum Item {
    Crd(Box<Upcoming>),
    Manifest(Manifest),
    Broken(String),
}

/// It is reduced as soon as it is parsed, so that a large bundle is never in memory as a tree.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Document(pub Vec<Item>);

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        let mut items = Vec::new();
        collect(value, ("", ""), &mut items);
        Self(items)
    }
}

/// The items of a typed list take their `apiVersion` and `kind` from it.
fn collect(mut value: Value, inherited: (&str, &str), found: &mut Vec<Item>) {
    let text = |pointer, otherwise: &str| {
        value
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or(otherwise)
            .to_owned()
    };
    let (api_version, kind) = (text("/apiVersion", inherited.0), text("/kind", inherited.1));
    let name = text("/metadata/name", "");
    let item_kind = kind
        .strip_suffix("List")
        .filter(|_| value["items"].is_array());
    if let Value::Array(items) = if item_kind.is_some() {
        &mut value["items"]
    } else {
        &mut value
    } {
        items
            .drain(..)
            .for_each(|item| collect(item, (&api_version, item_kind.unwrap_or_default()), found));
    } else if kind == "CustomResourceDefinition" {
        let broken = |cause| Item::Broken(format!("the CRD {name:?} {cause}"));
        found.push(crd(value, &api_version).map_or_else(broken, |crd| Item::Crd(Box::new(crd))));
    } else if !kind.is_empty() {
        found.push(Item::Manifest(Manifest {
            api_version,
            kind,
            name,
        }));
    }
}

fn crd(mut value: Value, api_version: &str) -> Result<Upcoming, String> {
    if api_version != CRD_API_VERSION {
        return Err(format!(
            "has the apiVersion {api_version:?}, and only {CRD_API_VERSION} is supported"
        ));
    }
    // Generators leave a status of nulls and empty names, and templates leave empty keys.
    value
        .as_object_mut()
        .and_then(|fields| fields.remove("status"));
    drop_nulls(&mut value);
    let invalid = |error| format!("is not valid: {error}");
    let crd = Crd::deserialize(&value).map_err(invalid)?;
    let head = CrdHead::deserialize(&value).map_err(invalid)?;
    if crd.name != crd.resource.name() {
        return Err("is not named after its plural and group".to_owned());
    }
    if crd
        .resource
        .versions
        .iter()
        .filter(|version| version.storage)
        .count()
        != 1
    {
        return Err("does not have exactly one storage version".to_owned());
    }
    if let Some(version) = crd
        .resource
        .versions
        .iter()
        .find(|version| parse_version_name(&version.name).is_err())
    {
        return Err(format!(
            "has {:?}, which is not a version name",
            version.name
        ));
    }
    // A file that was cut short must not read as a schema that keeps everything.
    let mut versions = value["spec"]["versions"].as_array().into_iter().flatten();
    if let Some(version) =
        versions.find(|version| version.pointer("/schema/openAPIV3Schema").is_none())
    {
        return Err(format!("has no schema for {}", version["name"]));
    }
    value["spec"].sort_all_objects();
    Ok(Upcoming {
        crd,
        head: head.slimmed(),
        digest: Sha256::digest(value["spec"].to_string()).to_vec(),
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
