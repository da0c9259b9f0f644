//! The cluster's CRDs that a release leaves behind. Helm deletes a CRD that leaves a chart's
//! templates, and the server then deletes its objects.

use std::collections::{BTreeMap, BTreeSet};

use restow_core::{
    findings::{Finding, FindingGroup, ReleaseFinding},
    model::ObjectName,
    release::input::{HelmSource, Release},
};

use super::{
    installed::{Installed, installed},
    renamed_groups::new_groups,
};
use crate::{
    cluster::{Cluster, Detail, Failure, Objects},
    references::helm::deployed_chart,
};

/// Gives each finding with the name of its CRD.
pub async fn left_behind(
    cluster: &Cluster,
    release: &Release,
) -> Result<Vec<(String, FindingGroup)>, Failure> {
    let installed = match installed(cluster).await {
        Err(Failure::Forbidden(_)) if release.is_from_helm => {
            let notice = Finding::from(ReleaseFinding::CrdsNotListed);
            return Ok(vec![(String::new(), notice.into())]);
        }
        Err(Failure::Forbidden(_)) => return Ok(Vec::new()),
        installed => installed?,
    };
    let holders = match release.is_whole() {
        true => holders(cluster, &installed, release).await,
        false => BTreeSet::new(),
    };
    let groups = BTreeSet::from_iter(release.crds.values().map(|crd| &crd.head.spec.group));
    let mut renamed = new_groups(cluster, &installed, release).await?;
    let mut found = Vec::new();
    for (name, crd) in &installed {
        let upcoming = release.crds.get(name);
        let stays = is_in_templates(release, name);
        let is_held = crd.holder.as_ref().is_some_and(|by| holders.contains(by));
        let crd_name = || name.clone();
        let mut findings = Vec::new();
        if is_held && !stays && !crd.is_kept {
            findings.push(ReleaseFinding::DeletedByHelm { crd: crd_name() });
        }
        if let Some(group) = renamed.remove(name) {
            findings.push(ReleaseFinding::GroupRenamed {
                crd: crd_name(),
                group,
            });
        }
        if findings.is_empty() && upcoming.is_none() && (is_held || groups.contains(&crd.group)) {
            findings.push(ReleaseFinding::LeftBehind { crd: crd_name() });
        }
        if !findings.is_empty() && may_have_objects(cluster, name).await? {
            let with_name = |finding| (name.clone(), Finding::from(finding).into());
            found.extend(findings.into_iter().map(with_name));
        }
    }
    Ok(found)
}

/// The Helm releases that this one upgrades: those that hold a CRD of its templates, and those of
/// the same chart. Where a release's chart cannot be seen, a CRD in one of its groups will do.
async fn holders<'i>(
    cluster: &Cluster,
    installed: &'i BTreeMap<String, Installed>,
    release: &Release,
) -> BTreeSet<&'i ObjectName> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for (name, crd) in installed {
        if let Some(holder) = &crd.holder {
            held.entry(holder).or_default().push((name, &crd.group));
        }
    }
    let has_group = |group: &String| release.crds.values().any(|it| it.head.spec.group == *group);
    let mut holders = BTreeSet::new();
    for (holder, crds) in held {
        let is_upgraded = crds.iter().any(|(name, _)| is_in_templates(release, name))
            || release.is_from_helm
                && match deployed_chart(cluster, holder).await {
                    Some(chart) => release.helm_charts.contains(&chart),
                    None => crds.iter().any(|(_, group)| has_group(group)),
                };
        holders.extend(is_upgraded.then_some(holder));
    }
    holders
}

fn is_in_templates(release: &Release, name: &str) -> bool {
    let upcoming = release.crds.get(name);
    upcoming.is_some_and(|crd| crd.helm_source != Some(HelmSource::CrdsFolder))
}

/// Also so if restow cannot look.
async fn may_have_objects(cluster: &Cluster, name: &str) -> Result<bool, Failure> {
    let first_page = async {
        let (crd, _) = cluster.crd(name).await?;
        let objects = Objects {
            cluster: cluster.first_contact(),
            resource: &crd.resource,
        };
        let version = crd.resource.best_target();
        objects.list(version, Detail::Metadata, "", 1).await
    };
    match first_page.await {
        Ok(page) => Ok(page.items.is_some_and(|items| !items.is_empty())),
        Err(Failure::Deleted) => Ok(false),
        Err(Failure::Stopped) => Err(Failure::Stopped),
        Err(_) => Ok(true),
    }
}
