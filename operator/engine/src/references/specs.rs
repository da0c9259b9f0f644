//! A version and a kind in the spec of a custom resource. Only its controller knows what those are
//! for, so they are named, and never repaired.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::TypeMeta;
use restow_core::findings::{FindingGroup, ReferenceFinding};
use serde_json::Value;

use super::{AnyObject, Removal, Search, group};

const NAMES_KEPT: usize = 100;

/// The number of objects, and the first few, by the `apiVersion` and kind that they name.
#[derive(Default)]
pub(super) struct InSpecs(BTreeMap<(String, String), (i64, Vec<String>)>);

impl InSpecs {
    /// `spec` is JSON, which is parsed only if it has the name of a group in it.
    pub fn add(&mut self, search: &Search, object: &AnyObject, spec: &str) {
        if !search.groups.iter().any(|group| spec.contains(group)) {
            return;
        }
        let mut named = BTreeSet::new();
        collect(&serde_json::from_str(spec).unwrap_or_default(), &mut named);
        named.retain(|(api_version, _)| search.wants(api_version));
        for found in named {
            let (count, objects) = self.0.entry(found).or_default();
            *count += 1;
            if objects.len() < NAMES_KEPT {
                objects.push(object.to_string());
            }
        }
    }

    pub fn against(&self, removal: &Removal) -> Vec<FindingGroup> {
        let finding =
            |((api_version, kind), (count, objects)): (&(String, String), &(i64, Vec<_>))| {
                let (api_version, kind) = (api_version.clone(), kind.clone());
                let version = removal
                    .named_by(&TypeMeta { api_version, kind })?
                    .0
                    .to_owned();
                let group = group(ReferenceFinding::InOtherSpec { version }, objects.clone());
                Some(FindingGroup {
                    count: *count,
                    ..group
                })
            };
        self.0.iter().filter_map(finding).collect()
    }
}

fn collect(value: &Value, named: &mut BTreeSet<(String, String)>) {
    let text = |key| value[key].as_str();
    let in_two_parts = || {
        Some(format!(
            "{}/{}",
            text("group").or(text("apiGroup"))?,
            text("version")?
        ))
    };
    let api_version = text("apiVersion").map(str::to_owned).or_else(in_two_parts);
    named.extend(api_version.zip(text("kind").map(str::to_owned)));
    restow_fields::children(value).for_each(|(_, child)| collect(child, named));
}
