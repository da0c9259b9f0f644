//! The versions that `ownerReferences` name, anywhere in the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::CheckedCrd;
use crate::{
    cluster::{Cluster, Failure, Listable},
    plan::{Finding, FindingGroup, ObjectName},
};

const PAGE: usize = 250;
const MAX_NAMES: usize = 100;

#[derive(Default)]
pub struct References {
    /// The number of dependents and the first few, by their owner's type.
    dependents: BTreeMap<OwnerType, (i64, Vec<String>)>,
    pub not_checked: Vec<FindingGroup>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
struct OwnerType {
    api_version: String,
    kind: String,
}

#[derive(Deserialize)]
struct Dependent {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    namespace: String,
    name: String,
    #[serde(default)]
    owner_references: BTreeSet<OwnerType>,
}

impl References {
    pub async fn find(cluster: &Cluster) -> Self {
        // An extension server that is down must not cost a minute for each of its kinds.
        let cluster = &cluster.first_contact();
        let (mut found, mut listed, mut failed) = (Self::default(), BTreeSet::new(), Vec::new());
        let api_versions = cluster.api_versions().await.unwrap_or_else(|failure| {
            failed.push(("every kind".to_owned(), failure));
            Vec::new()
        });
        for api_version in api_versions {
            let kinds = cluster
                .listable(&api_version)
                .await
                .unwrap_or_else(|failure| {
                    failed.push((api_version, failure));
                    Vec::new()
                });
            for kind in kinds
                .into_iter()
                .filter(|kind| listed.insert(kind.name.clone()))
            {
                failed.extend(
                    found
                        .scan(cluster, &kind)
                        .await
                        .err()
                        .map(|failure| (kind.name, failure)),
                );
            }
        }
        let (forbidden, broken) = failed
            .into_iter()
            .partition(|(_, failure)| matches!(failure, Failure::Forbidden(_)));
        found
            .not_checked
            .extend(unlisted(forbidden, Finding::OwnerReferencesForbidden));
        found
            .not_checked
            .extend(unlisted(broken, Finding::OwnerReferencesUnlisted));
        found
    }

    async fn scan(&mut self, cluster: &Cluster, kind: &Listable) -> Result<(), Failure> {
        let (mut token, mut limit) = (String::new(), PAGE);
        loop {
            let page = match cluster.list_metadata(kind, &token, limit).await {
                Err(Failure::ReplyTooLarge) if limit > 1 => {
                    limit = limit.div_ceil(4);
                    continue;
                }
                Err(Failure::Expired(Some(replacement))) => {
                    token = replacement;
                    continue;
                }
                page => page?,
            };
            for item in page.items.iter().flatten() {
                let Metadata {
                    namespace,
                    name,
                    owner_references,
                } = serde_json::from_str::<Dependent>(item.get())?.metadata;
                let name = ObjectName { namespace, name };
                for owner in owner_references {
                    let (count, names) = self.dependents.entry(owner).or_default();
                    *count += 1;
                    names
                        .extend((names.len() < MAX_NAMES).then(|| format!("{} {name}", kind.name)));
                }
            }
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    pub(super) fn problems(&self, checked: &CheckedCrd) -> Vec<FindingGroup> {
        let resource = &checked.plan.resource;
        let problem = |(owner, (count, names)): (&OwnerType, &(i64, Vec<String>))| {
            let version = resource.version_in(&owner.api_version);
            let is_of_kind = owner.kind == resource.kind && version != owner.api_version;
            let stays_served = checked
                .next
                .is_some_and(|next| next.resource.serves(version));
            (is_of_kind && checked.leaves(version) && !stays_served).then(|| FindingGroup {
                finding: Finding::StillReferenced {
                    version: version.to_owned(),
                },
                count: *count,
                objects: names.clone(),
            })
        };
        self.dependents.iter().filter_map(problem).collect()
    }
}

fn unlisted(kinds: Vec<(String, Failure)>, finding: Finding) -> Option<FindingGroup> {
    let objects = Vec::from_iter(kinds.into_iter().map(|(name, _)| name));
    let count = objects.len() as i64;
    (count > 0).then_some(FindingGroup {
        finding,
        count,
        objects,
    })
}
