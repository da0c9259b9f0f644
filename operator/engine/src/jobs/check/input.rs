//! Objects in a release whose version would not be served.

use std::collections::BTreeSet;

use restow_core::{
    findings::{FindingGroup, ReleaseFinding},
    model::Resource,
    release::input::{Manifests, Release},
};

use crate::cluster::{Cluster, Failure};

pub fn unserved(release: &Release, resource: &Resource) -> Vec<FindingGroup> {
    let problem = |(found, manifests): (_, &Manifests)| {
        let version = resource
            .version_of(&found)
            .filter(|version| !resource.serves(version))?;
        let version = version.to_owned();
        let (finding, names) = (
            ReleaseFinding::UsedInInput { version },
            manifests.names.clone(),
        );
        Some(FindingGroup::of_objects(finding, manifests.count, names))
    };
    release.manifests().filter_map(problem).collect()
}

/// The same for the cluster's CRDs that the release leaves as they are. Gives each problem with the
/// name of its CRD.
pub async fn unserved_in_cluster(
    cluster: &Cluster,
    release: &Release,
) -> Result<Vec<(String, FindingGroup)>, Failure> {
    let mut problems = Vec::new();
    for name in kinds_with_other_versions(cluster, release).await? {
        match cluster.crd(&name).await {
            Ok((crd, _)) => {
                let found = unserved(release, &crd.resource).into_iter();
                problems.extend(found.map(|problem| (name.clone(), problem)));
            }
            // It is built in.
            Err(Failure::Deleted) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(problems)
}

/// The kinds that discovery shows, but not in the version that a manifest has. Discovery needs no
/// rights, and spares a list of all CRDs.
async fn kinds_with_other_versions(
    cluster: &Cluster,
    release: &Release,
) -> Result<BTreeSet<String>, Failure> {
    let group_of = |api_version: &str| api_version.split('/').next().unwrap_or_default().to_owned();
    let has_own_crd = |group: &str, kind: &str| {
        let mut specs = release.crds.values().map(|upcoming| &upcoming.head.spec);
        specs.any(|spec| spec.group == group && spec.names.kind == kind)
    };
    let types = release.manifests().map(|(found, _)| found);
    let types = Vec::from_iter(
        types.filter(|found| !has_own_crd(&group_of(&found.api_version), &found.kind)),
    );
    if types.is_empty() {
        return Ok(BTreeSet::new());
    }
    let groups = BTreeSet::from_iter(types.iter().map(|found| group_of(&found.api_version)));
    let mut kinds = Vec::new();
    for api_version in cluster.api_versions().await? {
        // Only an extension server's discovery fails, and that serves no CRD.
        if groups.contains(&group_of(&api_version)) {
            kinds.extend(
                cluster
                    .without_retries()
                    .listable(&api_version)
                    .await
                    .unwrap_or_default(),
            );
        }
    }
    let mut names = BTreeSet::new();
    for found in types {
        let of_kind = || {
            kinds.iter().filter(|kind| {
                kind.kind == found.kind
                    && group_of(&kind.api_version) == group_of(&found.api_version)
            })
        };
        if of_kind().all(|kind| kind.api_version != found.api_version) {
            names.extend(of_kind().map(|kind| kind.name.clone()));
        }
    }
    Ok(names)
}
