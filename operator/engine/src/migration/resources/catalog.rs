//! From names and wildcards to the resources that are to be swept.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use restow_core::model::split_api_version;
use serde::Serialize;

use super::ResourceName;
use crate::cluster::{Cluster, Failure, STORAGE_VERSIONS_GROUP};

const CONCURRENCY: usize = 8;
/// The one resource that two groups serve from the same storage. It is listed through the core
/// group, whose validation takes every Event.
const EVENTS: [&str; 2] = ["events", "events.events.k8s.io"];

/// A resource, as its preferred version has it.
#[derive(Clone)]
pub struct Served {
    pub group: String,
    pub version: String,
    pub resource: APIResource,
    /// Every `apiVersion` that serves its objects.
    pub api_versions: Vec<String>,
}

/// Why a resource that was selected is not swept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum SkipReason {
    /// It cannot be listed and patched, so nothing of it is stored.
    NotStored,
    Aggregated,
    /// An EncryptionConfiguration can name what is not installed.
    NotServed,
}

/// The resources that some names and wildcards stand for.
#[derive(Default)]
pub struct Selected {
    pub crds: BTreeSet<String>,
    pub built_in: BTreeMap<String, Served>,
    pub skipped: BTreeMap<String, SkipReason>,
    /// The `apiVersion` under which the API servers publish how they encode, if they do.
    pub storage_versions: Option<String>,
}

/// Why a name could not be turned into resources.
#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error("the server has no resource {0:?}")]
    Unknown(String),
    #[error(
        "the EncryptionConfiguration names {entry:?}, and the server has no resource of exactly \
         that plural and group, so the entry encrypts nothing. {}",
        match meant {
            Some(name) => format!("Write {name:?}, and have every API server load the file"),
            None => "Correct it, or pass --ignore-missing if it is not installed".to_owned(),
        }
    )]
    UselessEntry {
        entry: String,
        meant: Option<String>,
    },
    #[error("{0} cannot be listed and patched")]
    NotStored(String),
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Served {
    pub fn name(&self) -> String {
        format!("{}.{}", self.resource.name, self.group)
            .trim_end_matches('.')
            .to_owned()
    }

    fn is_stored(&self) -> bool {
        ["list", "patch"]
            .iter()
            .all(|verb| self.resource.verbs.iter().any(|has| has == verb))
    }
}

pub async fn select(
    cluster: &Cluster,
    names: &[ResourceName],
    may_be_missing: bool,
) -> Result<Selected, SelectError> {
    let api_versions = cluster.first_contact().api_versions().await?;
    let mut selected = Selected {
        storage_versions: api_versions
            .iter()
            .find(|each| split_api_version(each).0 == STORAGE_VERSIONS_GROUP)
            .cloned(),
        ..Selected::default()
    };
    let wildcards = Vec::from_iter(names.iter().filter(|name| name.is_wildcard()));
    let aggregated = match wildcards.is_empty() {
        true => BTreeSet::new(),
        false => cluster.aggregated_api_versions().await?,
    };
    let all = discover(cluster, &api_versions, &aggregated, names).await?;
    let is_in_wildcard =
        |group: &str, version: &str| wildcards.iter().any(|name| name.can_be_in(group, version));
    for api_version in aggregated
        .iter()
        .filter(|each| is_in_wildcard(split_api_version(each).0, split_api_version(each).1))
    {
        selected
            .skipped
            .insert(api_version.clone(), SkipReason::Aggregated);
    }
    // A CRD that serves no version is not in discovery, and still has objects.
    if !wildcards.is_empty() {
        let heads = cluster.crd_heads("").await?.into_iter();
        selected.crds.extend(
            heads
                .filter(|head| is_in_wildcard(&head.spec.group, ""))
                .map(|head| head.name().to_owned()),
        );
    }

    for name in names {
        let matched = matching(name, &all, &aggregated);
        let is_crd = async |full: &str| match cluster.crd_head(full).await {
            Err(Failure::Deleted) => Ok(false),
            head => head.map(|_| true),
        };
        if matched.is_empty() {
            let group = name.group.clone().unwrap_or_default();
            let has_others = selected
                .crds
                .iter()
                .any(|crd| crd.ends_with(&format!(".{group}")))
                || aggregated
                    .iter()
                    .any(|each| split_api_version(each).0 == group);
            if !name.is_wildcard() && group.contains('.') && is_crd(&name.to_string()).await? {
                selected.crds.insert(name.to_string());
            } else if name.is_wildcard() && has_others {
                continue;
            } else if may_be_missing || name.is_literal {
                if name.is_literal {
                    check_unmatched_entry(name, may_be_missing, &api_versions, &all)?;
                }
                selected
                    .skipped
                    .insert(name.to_string(), SkipReason::NotServed);
            } else {
                return Err(SelectError::Unknown(name.to_string()));
            }
        }
        for served in matched {
            let full = served.name();
            if !served.is_stored() && (name.is_wildcard() || name.is_literal || may_be_missing) {
                selected.skipped.insert(full, SkipReason::NotStored);
            } else if !served.is_stored() {
                return Err(SelectError::NotStored(full));
            } else if selected.crds.contains(&full)
                || (!name.is_wildcard() && served.group.contains('.') && is_crd(&full).await?)
            {
                selected.crds.insert(full);
            } else {
                let served = in_storage_group(served, &all);
                selected.built_in.insert(served.name(), served);
            }
        }
    }
    Ok(selected)
}

/// The server takes any name in the file without a word, so a slip leaves a resource in plain text.
/// Only a name of a custom group that is not installed passes by itself.
fn check_unmatched_entry(
    name: &ResourceName,
    may_be_missing: bool,
    api_versions: &[String],
    all: &[Served],
) -> Result<(), SelectError> {
    let group = name.group.as_deref().unwrap_or_default();
    let loose = ResourceName::parse(&name.to_string()).ok();
    let alike = || (all.iter()).filter(|served| name.is_alias_of(&served.resource, true));
    let in_group = alike().find(|served| {
        let mut versions = served
            .api_versions
            .iter()
            .map(|each| split_api_version(each).1);
        versions.any(|version| loose.iter().any(|it| it.can_be_in(&served.group, version)))
    });
    let meant = in_group.or(alike().next().filter(|_| !may_be_missing));
    let is_not_installed = group.contains('.')
        && api_versions
            .iter()
            .all(|each| split_api_version(each).0 != group);
    if meant.is_none() && (may_be_missing || is_not_installed) {
        return Ok(());
    }
    Err(SelectError::UselessEntry {
        entry: name.to_string(),
        meant: in_group.map(Served::name),
    })
}

/// In the server's order, which is also kubectl's.
async fn discover(
    cluster: &Cluster,
    api_versions: &[String],
    aggregated: &BTreeSet<String>,
    names: &[ResourceName],
) -> Result<Vec<Served>, Failure> {
    let groups_named = |names: &mut dyn Iterator<Item = &ResourceName>| {
        let names = Vec::from_iter(names);
        let named = api_versions
            .iter()
            .map(|each| split_api_version(each))
            .filter(|(group, version)| names.iter().any(|name| name.can_be_in(group, version)));
        BTreeSet::from_iter(named.map(|(group, _)| group))
    };
    let all = names.iter();
    // What kubectl would take a literal name for shows a slip in it.
    let loose = all.clone().filter(|name| name.is_literal);
    let loose = Vec::from_iter(loose.filter_map(|it| ResourceName::parse(&it.to_string()).ok()));
    let mut groups = groups_named(&mut all.clone().chain(&loose));
    groups.extend(["", "events.k8s.io"]);
    // An extension server that is down must not keep a Secret from being named.
    let certain = groups_named(&mut all.filter(|name| name.group.is_some()));
    let wanted = api_versions
        .iter()
        .filter(|each| groups.contains(split_api_version(each).0));
    let mut answers = stream::iter(wanted)
        .map(async |api_version| {
            let group = split_api_version(api_version).0;
            let must_answer = !aggregated.contains(api_version)
                && (certain.contains(group) || !group.contains('.'));
            let listed = match must_answer {
                true => cluster.api_resources(api_version).await,
                false => Ok(cluster
                    .without_retries()
                    .api_resources(api_version)
                    .await
                    .unwrap_or_default()),
            };
            (api_version, listed)
        })
        .buffered(CONCURRENCY);
    let mut all: Vec<Served> = Vec::new();
    while let Some((api_version, listed)) = answers.next().await {
        let (group, version) = split_api_version(api_version);
        for resource in listed? {
            match all
                .iter_mut()
                .find(|known| known.group == group && known.resource.name == resource.name)
            {
                Some(known) => known.api_versions.push(api_version.clone()),
                None => all.push(Served {
                    group: group.to_owned(),
                    version: version.to_owned(),
                    resource,
                    api_versions: vec![api_version.clone()],
                }),
            }
        }
    }
    Ok(all)
}

fn matching<'s>(
    name: &ResourceName,
    all: &'s [Served],
    aggregated: &BTreeSet<String>,
) -> Vec<&'s Served> {
    let in_group = all.iter().filter(|served| {
        served
            .api_versions
            .iter()
            .any(|each| name.can_be_in(&served.group, split_api_version(each).1))
    });
    if name.is_wildcard() {
        return in_group
            .filter(|served| !aggregated.contains(&served.api_versions[0]))
            .collect();
    }
    let first = |with_short_names| {
        in_group
            .clone()
            .find(|served| name.names(&served.resource, with_short_names))
    };
    Vec::from_iter(first(false).or_else(|| first(true)))
}

fn in_storage_group(served: &Served, all: &[Served]) -> Served {
    if !EVENTS.contains(&served.name().as_str()) {
        return served.clone();
    }
    let both = Vec::from_iter(
        all.iter()
            .filter(|other| EVENTS.contains(&other.name().as_str())),
    );
    Served {
        api_versions: both
            .iter()
            .flat_map(|each| each.api_versions.clone())
            .collect(),
        ..both.first().copied().unwrap_or(served).clone()
    }
}
