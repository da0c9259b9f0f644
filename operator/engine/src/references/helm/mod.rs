//! Helm's records of its releases. They hold secrets, so nothing of them is shown but their names.

mod contents;
mod manifest;
mod record;

use std::{collections::BTreeMap, rc::Rc};

use kube::{api::ListParams, core::TypeMeta};
use restow_core::{
    findings::{FindingGroup, HelmFinding, ReferenceFinding, Severity},
    model::ObjectName,
};
use serde::Deserialize;
use serde_json::{Value, json};

use self::contents::Contents;
use super::{Referrer, Removal, Search, Unsearched, group, referrer::Sign};
use crate::{
    cluster::{Cluster, Detail, Failure, Listable},
    references::AnyObject,
};

pub use self::{
    manifest::converted,
    record::{Driver, MAX_RECORD_MIB, Unreadable},
};

const NAME_PREFIX: &str = "sh.helm.release.v1.";

/// Every Helm release whose records could be listed.
#[derive(Default)]
pub struct HelmReleases(BTreeMap<(ObjectName, Driver), HelmRelease>);

/// One Helm release, with a record for each of its revisions.
pub struct HelmRelease {
    pub name: ObjectName,
    pub driver: Driver,
    /// By their numbers.
    revisions: BTreeMap<u64, Revision>,
}

/// What a search keeps of the record of one revision.
pub struct Revision {
    pub number: u64,
    pub record: AnyObject,
    resource_version: String,
    status: String,
    contents: Result<Contents, Unreadable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Metadata,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    release: String,
}

impl Driver {
    fn kind(self) -> Listable {
        match self {
            Self::Secret => Listable::core("Secret", "secrets"),
            Self::ConfigMap => Listable::core("ConfigMap", "configmaps"),
        }
    }

    fn selectors(self) -> ListParams {
        match self {
            Self::Secret => ListParams::default().fields("type=helm.sh/release.v1"),
            Self::ConfigMap => ListParams::default().labels("owner=helm"),
        }
    }
}

impl Metadata {
    /// `None` if the object is no record.
    fn release_and_revision(&self) -> Option<(ObjectName, u64)> {
        let (release, number) = self.name.strip_prefix(NAME_PREFIX)?.rsplit_once(".v")?;
        let release = ObjectName {
            namespace: self.namespace.clone(),
            name: release.to_owned(),
        };
        Some((release, number.parse().ok()?))
    }

    fn status(&self) -> &str {
        self.labels.get("status").map_or("", String::as_str)
    }
}

impl HelmReleases {
    pub(super) async fn find(
        cluster: &Cluster,
        search: &Search<'_>,
        unsearched: &mut Unsearched,
    ) -> Self {
        let mut found = Self::default();
        for driver in [Driver::Secret, Driver::ConfigMap] {
            let result = found.scan(cluster, search, driver).await;
            unsearched.unless_failed(&driver.kind().name, "v1", result);
        }
        found
    }

    async fn scan(
        &mut self,
        cluster: &Cluster,
        search: &Search<'_>,
        driver: Driver,
    ) -> Result<(), Failure> {
        let kind = Rc::new(driver.kind());
        let mut lister = cluster.lister(&kind, "", driver.selectors(), Detail::Content);
        while let Some(items) = lister.next().await? {
            for item in items {
                let Stored { metadata, data } = serde_json::from_str(item.get())?;
                let Some((name, number)) = metadata.release_and_revision() else {
                    continue;
                };
                let revision = Revision {
                    number,
                    status: metadata.status().to_owned(),
                    resource_version: metadata.resource_version,
                    record: AnyObject {
                        kind: kind.clone(),
                        name: ObjectName {
                            namespace: metadata.namespace,
                            name: metadata.name,
                        },
                    },
                    contents: Contents::of(&data.release, driver, &name, search),
                };
                let release = self.0.entry((name.clone(), driver)).or_insert(HelmRelease {
                    name,
                    driver,
                    revisions: BTreeMap::new(),
                });
                release.revisions.insert(number, revision);
            }
        }
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &HelmRelease> {
        self.0.values()
    }

    pub fn against(&self, removal: &Removal) -> Vec<FindingGroup> {
        let mut found: BTreeMap<ReferenceFinding, Vec<String>> = BTreeMap::new();
        for release in self.all() {
            let holds_crd = removal.crd.helm_release.as_ref() == Some(&release.name);
            for revision in release.revisions.values() {
                if revision.has_values_to_move(removal) {
                    let severity = match release.needs(revision) && !holds_crd {
                        true => Severity::Blocker,
                        false => Severity::Notice,
                    };
                    let finding = ReferenceFinding::Helm(HelmFinding::NotMoved { severity });
                    found
                        .entry(finding)
                        .or_default()
                        .push(release.describe(revision));
                }
                for (version, severity) in revision.versions_in_question(removal) {
                    let is_served = removal.crd.resource.serves(version);
                    let drops_object = revision.drops_object_in(version, removal);
                    let version = version.to_owned();
                    let finding = if !release.needs(revision) {
                        ReferenceFinding::InHelmHistory { version }
                    } else if holds_crd && is_served && drops_object {
                        ReferenceFinding::DroppedFromChart { version }
                    } else if holds_crd && is_served {
                        ReferenceFinding::InHelmReleaseOfCrd { version }
                    } else {
                        ReferenceFinding::InHelmRelease { version, severity }
                    };
                    found
                        .entry(finding)
                        .or_default()
                        .push(release.describe(revision));
                }
            }
        }
        found
            .into_iter()
            .map(|(finding, objects)| group(finding, objects))
            .collect()
    }

    /// A notice for the records that Flux would answer a repair of.
    pub fn held_by_flux(&self, removal: &Removal) -> Option<FindingGroup> {
        let of_release = |release: &HelmRelease| {
            let naming = release.revisions_naming(removal);
            let held = naming.filter(|revision| release.needs(revision) && revision.is_of_flux());
            Vec::from_iter(held.map(|revision| release.describe(revision)))
        };
        let held = Vec::from_iter(self.all().flat_map(of_release));
        let target = removal
            .next
            .unwrap_or(&removal.crd.resource)
            .best_target()
            .to_owned();
        let finding = ReferenceFinding::Helm(HelmFinding::HeldByFlux { target });
        (!held.is_empty()).then(|| group(finding, held))
    }

    /// The record of the revision with this description. An upgrade changes its labels.
    pub(super) fn referrer(&self, description: &str) -> Option<Referrer> {
        let revision = self.all().find_map(|release| {
            let mut revisions = release.revisions.values();
            revisions.find(|revision| release.describe(revision) == description)
        })?;
        Some(Referrer {
            object: revision.record.clone(),
            sign: Sign::ResourceVersion(revision.resource_version.clone()),
        })
    }

    /// The records that could not be read. Only one that Helm needs can hide a problem.
    pub fn unreadable(&self) -> Vec<FindingGroup> {
        let mut found: BTreeMap<Severity, Vec<String>> = BTreeMap::new();
        for release in self.all() {
            for revision in release
                .revisions
                .values()
                .filter(|revision| revision.contents.is_err())
            {
                let severity = if release.needs(revision) {
                    Severity::Blocker
                } else {
                    Severity::Notice
                };
                found
                    .entry(severity)
                    .or_default()
                    .push(release.describe(revision));
            }
        }
        let finding = |severity| {
            ReferenceFinding::Helm(HelmFinding::Unreadable {
                severity,
                limit_mib: MAX_RECORD_MIB,
            })
        };
        found
            .into_iter()
            .map(|(severity, objects)| group(finding(severity), objects))
            .collect()
    }
}

impl Revision {
    fn versions_in_question(&self, removal: &Removal) -> Vec<(&str, Severity)> {
        let types = self.contents.iter().flat_map(|contents| &contents.types);
        types.filter_map(|found| removal.named_by(found)).collect()
    }

    fn has_values_to_move(&self, removal: &Removal) -> bool {
        let mut types = self.contents.iter().flat_map(|contents| &contents.unmoved);
        types.any(|found| removal.crd.resource.version_of(found).is_some())
    }

    fn drops_object_in(&self, version: &str, removal: &Removal) -> bool {
        let mut dropped = self.contents.iter().flat_map(|contents| &contents.dropped);
        dropped.any(|found| removal.crd.resource.version_of(found) == Some(version))
    }

    fn is_of_flux(&self) -> bool {
        self.contents
            .as_ref()
            .is_ok_and(|contents| contents.is_of_flux)
    }

    /// What follows once its record names the target version.
    pub fn after_repair(&self, removal: &Removal, target: &str) -> Vec<HelmFinding> {
        let target = || target.to_owned();
        let versions = self.versions_in_question(removal).into_iter();
        let served = versions.filter(|(version, _)| removal.crd.resource.serves(version));
        let both_served = served.map(|(version, _)| HelmFinding::BothServed {
            version: version.to_owned(),
            target: target(),
        });
        let of_flux = self
            .is_of_flux()
            .then(|| HelmFinding::HeldByFlux { target: target() });
        both_served.chain(of_flux).collect()
    }
}

impl HelmRelease {
    /// `helm upgrade` reads the deployed revision, and `helm uninstall` the last one.
    pub fn needs(&self, revision: &Revision) -> bool {
        let is_last = self.revisions.keys().next_back() == Some(&revision.number);
        revision.status == "deployed" || (is_last && revision.status != "uninstalled")
    }

    /// Whether the live objects are as this revision left them.
    pub fn is_last_applied(&self, revision: &Revision) -> bool {
        revision.status == "deployed" && self.revisions.keys().next_back() == Some(&revision.number)
    }

    pub fn revisions_naming<'s>(
        &'s self,
        removal: &'s Removal,
    ) -> impl Iterator<Item = &'s Revision> {
        let all = self.revisions.values();
        all.filter(|it| {
            it.has_values_to_move(removal) || !it.versions_in_question(removal).is_empty()
        })
    }

    pub fn describe(&self, revision: &Revision) -> String {
        format!("{} (revision {})", self.name, revision.number)
    }

    /// Whether Helm is at work on it now, or has been since the search.
    pub async fn is_busy(&self, cluster: &Cluster) -> Result<bool, Failure> {
        let statuses = statuses(cluster, &self.name, self.driver).await?;
        Ok(statuses.last_key_value().is_some_and(|(number, status)| {
            status.starts_with("pending-")
                || status == "uninstalling"
                || !self.revisions.contains_key(number)
        }))
    }
}

/// Of each revision, by its number.
async fn statuses(
    cluster: &Cluster,
    release: &ObjectName,
    driver: Driver,
) -> Result<BTreeMap<u64, String>, Failure> {
    let selectors = ListParams::default().labels(&format!("owner=helm,name={}", release.name));
    let kind = driver.kind();
    let status = |Stored { metadata, .. }| {
        let (_, number) = metadata.release_and_revision()?;
        Some((number, metadata.status().to_owned()))
    };
    let lister = cluster.lister(&kind, &release.namespace, selectors, Detail::Metadata);
    Ok(lister
        .collect(status)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// `None` also if this user may not see the records.
pub async fn deployed_revision(cluster: &Cluster, release: &ObjectName) -> Option<u64> {
    let statuses = statuses(&cluster.first_contact(), release, Driver::Secret)
        .await
        .ok()?;
    let deployed = statuses
        .into_iter()
        .rfind(|(_, status)| status == "deployed");
    deployed.map(|(number, _)| number)
}

/// The name of the chart of the deployed revision. `None` also if this user may not see it.
pub async fn deployed_chart(cluster: &Cluster, release: &ObjectName) -> Option<String> {
    let labels = format!("owner=helm,status=deployed,name={}", release.name);
    for driver in [Driver::Secret, Driver::ConfigMap] {
        let (kind, selectors) = (driver.kind(), ListParams::default().labels(&labels));
        let mut lister = cluster.lister(&kind, &release.namespace, selectors, Detail::Content);
        if let Some(item) = lister.next().await.ok()??.first() {
            let Stored { data, .. } = serde_json::from_str(item.get()).ok()?;
            return record::chart_name(&data.release, driver).ok();
        }
    }
    None
}

/// The types of all objects in a record. Empty for any other object.
pub fn types_in_record(object: &Value) -> Vec<TypeMeta> {
    let driver = if object["kind"] == "Secret" {
        Driver::Secret
    } else {
        Driver::ConfigMap
    };
    let encoded = object["data"]["release"]
        .as_str()
        .filter(|_| object["metadata"]["labels"]["owner"] == "helm");
    let manifests = encoded.and_then(|encoded| record::manifests(encoded, driver).ok());
    let types = manifests
        .iter()
        .flatten()
        .map(|text| manifest::types_in(text, &|_| true));
    types.flatten().flatten().collect()
}

/// The merge patch that edits the manifests in a record. `None` if `edit` changes none.
pub fn repair(
    object: &Value,
    driver: Driver,
    edit: impl Fn(&str) -> Result<String, Unreadable>,
) -> Result<Option<Value>, Unreadable> {
    let encoded = object["data"]["release"].as_str().ok_or(Unreadable)?;
    let edited = record::with_edited_manifests(encoded, driver, edit)?;
    Ok(edited.map(|release| json!({"data": {"release": release}})))
}
