//! From the arguments to a cluster, and to the names of the CRDs in it that they select.

use std::collections::BTreeSet;

use kube::core::SelectorExt;
use restow_core::{
    model::{
        CrdHead,
        selection::{NamePattern, Selection},
    },
    release::input::Release,
};
use restow_engine::cluster::{Cluster, Failure, Observer};

use super::{CouldNotRun, args::ConnectionArgs};

pub async fn connect(
    arguments: &ConnectionArgs,
    observer: Observer,
) -> Result<Cluster, CouldNotRun> {
    let connected = Cluster::connect(&arguments.connection(), observer).await;
    connected.map_err(|error| format!("cannot load the kubeconfig: {error}").into())
}

pub fn explain(cluster: &Cluster, failure: Failure) -> CouldNotRun {
    match failure {
        Failure::Unavailable(cause) => format!(
            "cannot reach the API server at {}: {cause}",
            cluster.server()
        )
        .into(),
        Failure::Forbidden(cause) => format!("no rights: {cause}").into(),
        failure => failure.into(),
    }
}

/// The release's CRDs that the cluster has.
pub async fn installed(
    cluster: &Cluster,
    release: &Release,
) -> Result<BTreeSet<String>, CouldNotRun> {
    let mut names = BTreeSet::new();
    for name in release.crds.keys() {
        match cluster.first_contact().crd_head(name).await {
            Ok(_) => drop(names.insert(name.clone())),
            Err(Failure::Deleted) => {}
            Err(failure) => return Err(explain(cluster, failure)),
        }
    }
    Ok(names)
}

/// Full names are read one by one, so that they work for a user who may not list CRDs.
/// What matches only in the release is about to be installed, and so is not missing.
pub async fn resolve(
    cluster: &Cluster,
    selection: &Selection,
    ignore_missing: bool,
    release: Option<&Release>,
) -> Result<BTreeSet<String>, CouldNotRun> {
    let cluster = &cluster.first_contact();
    let upcoming = || {
        release
            .into_iter()
            .flat_map(|release| release.crds.values())
            .map(|upcoming| &upcoming.head)
    };
    // With a release, exclusions alone take away from its CRDs.
    if release.is_none() {
        selection.validate()?;
    }
    let (mut found, mut listed) = (Vec::<CrdHead>::new(), None);
    for pattern in selection.included() {
        if !pattern.is_glob() && pattern.text().contains('.') {
            match cluster.crd_head(pattern.text()).await {
                Ok(head) => {
                    found.push(head.slimmed());
                    continue;
                }
                Err(
                    Failure::Deleted
                    | Failure::PathGone
                    | Failure::Internal(400, _)
                    | Failure::Unsendable(_),
                ) => {}
                Err(failure) => return Err(explain(cluster, failure)),
            }
        }
        if listed.is_none() {
            listed = match cluster.crd_heads("").await {
                Err(Failure::Forbidden(_))
                    if !pattern.is_glob() && pattern.text().contains('.') =>
                {
                    None
                }
                heads => Some(heads.map_err(|failure| explain(cluster, failure))?),
            };
        }
        let matched = matching(pattern, listed.as_deref().unwrap_or_default())?;
        if matched.is_empty() && !ignore_missing && !upcoming().any(|head| pattern.means(head)) {
            return Err(format!("no CRD matches {:?}", pattern.text()).into());
        }
        found.extend(matched);
    }
    if selection.included().next().is_none() {
        found = cluster
            .crd_heads(&selection.selector.to_string())
            .await
            .map_err(|failure| explain(cluster, failure))?;
    }
    for pattern in selection.excluded() {
        let is_known = found.iter().any(|head| pattern.means(head))
            || upcoming().any(|head| pattern.means(head));
        // A mistyped exclusion would have the CRD that was meant migrated.
        if !is_known && !ignore_missing && !exists(cluster, pattern).await? {
            return Err(format!("no CRD matches \"{pattern}\"").into());
        }
    }
    found.retain(|head| selection.selector.matches(head.labels()));
    let is_upcoming = upcoming().any(|head| selection.selector.matches(head.labels()));
    if found.is_empty() && !ignore_missing && !is_upcoming && !selection.selector.selects_all() {
        return Err(format!(
            "no CRD matches the selector {:?}",
            selection.selector.to_string()
        )
        .into());
    }
    if let Some(release) = release.filter(|_| selection.validate().is_err()) {
        found.retain(|head| release.crds.contains_key(head.name()));
    }
    found.retain(|head| !selection.excluded().any(|pattern| pattern.means(head)));
    Ok(found.iter().map(|head| head.name().to_owned()).collect())
}

/// True as well if this user cannot find out.
async fn exists(cluster: &Cluster, pattern: &NamePattern) -> Result<bool, CouldNotRun> {
    match cluster.crd_heads("").await {
        Ok(heads) => Ok(heads.iter().any(|head| pattern.means(head))),
        Err(Failure::Forbidden(_)) => Ok(true),
        Err(failure) => Err(explain(cluster, failure)),
    }
}

fn matching(pattern: &NamePattern, heads: &[CrdHead]) -> Result<Vec<CrdHead>, CouldNotRun> {
    let matched: Vec<_> = heads
        .iter()
        .filter(|head| pattern.means(head))
        .cloned()
        .collect();
    if matched.len() > 1 && !pattern.is_glob() {
        let names: Vec<_> = matched.iter().map(CrdHead::name).collect();
        return Err(format!(
            "{:?} is ambiguous: it could be {}",
            pattern.text(),
            names.join(" or ")
        )
        .into());
    }
    Ok(matched)
}
