//! `ownerReferences`, in objects of any kind.

use std::collections::BTreeMap;

use kube::core::TypeMeta;
use restow_core::{
    findings::{FindingGroup, ReferenceFinding},
    model::REPAIR_MANAGER,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AnyObject, Referrer, Removal, Search, group, referrer::Sign};

/// The objects whose owner references name a kind that was searched for.
#[derive(Default)]
pub struct Dependents {
    /// Their number and the first few, by the `apiVersion` and kind of their owner.
    by_owner: BTreeMap<(String, String), (i64, Vec<AnyObject>)>,
    /// A repair of these was cut off before it had given their fields back to their owners.
    pub half_repaired: Vec<AnyObject>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub namespace: String,
    pub name: String,
    owner_references: Vec<TypeMeta>,
    managed_fields: Vec<EntryManager>,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EntryManager {
    manager: String,
}

impl Dependents {
    pub(super) fn add(&mut self, search: &Search, object: &AnyObject, metadata: Metadata) {
        if metadata
            .managed_fields
            .iter()
            .any(|entry| entry.manager == REPAIR_MANAGER)
        {
            self.half_repaired.push(object.clone());
        }
        // It needs no garbage collector any more.
        if metadata.deletion_timestamp.is_some() && metadata.finalizers.is_empty() {
            return;
        }
        let wanted = metadata
            .owner_references
            .into_iter()
            .filter(|owner| search.wants(&owner.api_version));
        let mut owners = Vec::from_iter(wanted.map(|owner| (owner.api_version, owner.kind)));
        owners.sort();
        owners.dedup();
        for owner in owners {
            let (count, objects) = self.by_owner.entry(owner).or_default();
            *count += 1;
            if objects.len() < search.names_kept {
                objects.push(object.clone());
            }
        }
    }

    fn by_owner(&self) -> impl Iterator<Item = (TypeMeta, i64, &[AnyObject])> {
        self.by_owner
            .iter()
            .map(|((api_version, kind), (count, objects))| {
                let owner = TypeMeta {
                    api_version: api_version.clone(),
                    kind: kind.clone(),
                };
                (owner, *count, &objects[..])
            })
    }

    pub(super) fn against(&self, removal: &Removal) -> Vec<FindingGroup> {
        let finding = |(owner, count, objects): (TypeMeta, i64, &[AnyObject])| {
            let (version, severity) = removal.named_by(&owner)?;
            let version = version.to_owned();
            let mut group = group(
                ReferenceFinding::InOwnerReferences { version, severity },
                objects.iter().map(AnyObject::to_string),
            );
            group.objects.sort();
            Some(FindingGroup { count, ..group })
        };
        self.by_owner().filter_map(finding).collect()
    }

    pub(super) fn referrer(&self, removal: &Removal, version: &str) -> Option<Referrer> {
        let (owner, _, objects) = self
            .by_owner()
            .find(|(owner, ..)| removal.crd.resource.version_of(owner) == Some(version))?;
        Some(Referrer {
            object: objects.first()?.clone(),
            sign: Sign::Owner(owner),
        })
    }

    /// Those that name a version in question, each once.
    pub fn naming(&self, removal: &Removal) -> Vec<&AnyObject> {
        let in_question = self
            .by_owner()
            .filter(|(owner, ..)| removal.named_by(owner).is_some());
        let objects = in_question.flat_map(|(.., objects)| objects);
        let by_name = objects.map(|object| ((&object.kind.name, &object.name), object));
        BTreeMap::from_iter(by_name).into_values().collect()
    }
}

/// The merge patch that points an object's references at `api_version`. `None` if none is in
/// question.
pub fn repair(object: &Value, removal: &Removal, api_version: &str) -> Option<Value> {
    let before = object["metadata"]["ownerReferences"].as_array()?;
    let mut references = before.clone();
    for reference in &mut references {
        let owner = TypeMeta::deserialize(&*reference).unwrap_or_default();
        if removal.named_by(&owner).is_some() {
            reference["apiVersion"] = json!(api_version);
        }
    }
    (references != *before).then(|| json!({"metadata": {"ownerReferences": references}}))
}
