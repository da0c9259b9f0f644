//! Finds the CRDs whose kind a release has in another API group.
//!
//! Unrelated projects have kinds of one name too. So the group must be new to the cluster and have
//! most kinds of the old one, and the kind must keep most fields of its spec.

use std::collections::{BTreeMap, BTreeSet};

use restow_core::{model::Resource, release::input::Release};
use restow_fields::Schema;

use super::installed::Installed;
use crate::cluster::{Cluster, Failure};

/// The new group, by the name of the old CRD.
pub(super) async fn new_groups(
    cluster: &Cluster,
    installed: &BTreeMap<String, Installed>,
    release: &Release,
) -> Result<BTreeMap<String, String>, Failure> {
    let groups = BTreeSet::from_iter(release.crds.values().map(|crd| &crd.head.spec.group));
    let is_new = |group: &&&String| installed.values().all(|crd| crd.group != ***group);
    let mut found = BTreeMap::new();
    for group in groups.iter().filter(is_new) {
        let namesake = |crd: &Installed| release.crds.get(&format!("{}.{group}", crd.plural));
        let has_most_kinds_of = |old: &String| {
            let kinds = installed.values().filter(|crd| crd.group == *old);
            is_mostly_true(kinds.map(|crd| namesake(crd).is_some()))
        };
        let mut moved = Vec::new();
        for (name, crd) in installed {
            let Some(upcoming) = namesake(crd).filter(|_| has_most_kinds_of(&crd.group)) else {
                continue;
            };
            match cluster.crd(name).await {
                Ok((old, _)) if is_same_kind(&old.resource, &upcoming.crd()?.resource) => {
                    moved.push((name, &crd.group));
                }
                Ok(_) | Err(Failure::Deleted | Failure::Forbidden(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        // Where several groups have such a kind, only the name says which one is meant.
        let is_only = moved.iter().all(|(_, old)| *old == moved[0].1);
        moved.retain(|(_, old)| !groups.contains(old) && (is_only || stem(old) == stem(group)));
        found.extend(
            moved
                .iter()
                .map(|(name, _)| (name.to_string(), group.to_string())),
        );
    }
    Ok(found)
}

fn is_same_kind(old: &Resource, new: &Resource) -> bool {
    let [old_fields, new_fields] = [old, new].map(|resource| {
        let spec = resource.schema(resource.storage()).field("spec");
        spec.map(Schema::declared).unwrap_or_default()
    });
    let is_kept = old_fields.iter().map(|field| new_fields.contains(field));
    old.kind == new.kind && is_mostly_true(is_kept)
}

/// Half will do, and so will none at all.
fn is_mostly_true(all: impl Iterator<Item = bool>) -> bool {
    all.map(|is_true| if is_true { 1 } else { -1 }).sum::<i64>() >= 0
}

/// `certmanager.k8s.io` and `cert-manager.io` have the same.
fn stem(group: &str) -> String {
    group.split('.').next().unwrap_or_default().replace('-', "")
}
