//! What names a version, besides stored objects and their entries.
//!
//! Each source is a file of its own. It is searched once for all CRDs of a run, and then says what
//! it holds against the removal of one CRD's versions.

mod admission;
mod any_object;
pub mod helm;
pub mod owners;
mod referrer;
mod scan;
mod specs;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::core::TypeMeta;
use restow_core::{
    findings::{Finding, FindingGroup, ReferenceFinding, Severity},
    model::{Crd, Resource, split_api_version},
    release::input::{ADMISSION_GROUP, Release},
};

use self::{admission::AdmissionRules, helm::HelmReleases, owners::Dependents, specs::InSpecs};
use crate::cluster::{Cluster, Failure, Listable};

pub use any_object::AnyObject;
pub use referrer::Referrer;
pub use usage::{Usage, WriteCounts};

/// How many kinds are listed at once.
const CONCURRENCY: usize = 4;

/// Says what one search of the cluster for references looks for.
pub struct Search<'a> {
    /// References to other API groups are not kept.
    pub groups: BTreeSet<String>,
    /// Its admission webhooks and policies take the place of those in the cluster.
    pub release: Option<&'a Release>,
    /// How many dependents of each type of owner to keep the names of.
    pub names_kept: usize,
    /// It reads custom resources whole, where their metadata would do for owner references.
    pub reads_specs: bool,
}

/// All that a search has found, and the kinds that it could not list.
pub struct References {
    pub dependents: Dependents,
    in_specs: InSpecs,
    pub helm: HelmReleases,
    pub admission: AdmissionRules,
    unsearched: Unsearched,
}

/// The versions of one CRD that are in question.
pub struct Removal<'a> {
    pub crd: &'a Crd,
    /// The CRD's versions afterwards, if a release says so. Otherwise those in question are
    /// removed.
    pub next: Option<&'a Resource>,
    /// The versions that the user asks about by name, or by a release.
    pub asked: &'a BTreeSet<String>,
    /// How much a reference to a version weighs. `None` if the version stays.
    pub severity: &'a dyn Fn(&str) -> Option<Severity>,
}

/// What could not be listed, and why.
#[derive(Default)]
struct Unsearched(Vec<(String, ReferenceFinding)>);

impl Removal<'_> {
    /// The version in a reference, if it is one in question of this kind.
    pub fn named_by<'t>(&self, reference: &'t TypeMeta) -> Option<(&'t str, Severity)> {
        let resource = &self.crd.resource;
        let version = resource.version_of(reference)?;
        let stays_served = self.next.is_some_and(|next| next.serves(version));
        let severity = (self.severity)(version).filter(|_| !stays_served)?;
        Some((version, severity))
    }
}

impl Search<'_> {
    pub async fn run(&self, cluster: &Cluster) -> References {
        let mut unsearched = Unsearched::default();
        let kinds = listable_kinds(cluster, &mut unsearched).await;
        let (dependents, in_specs) = self.scan(cluster, &kinds, &mut unsearched).await;
        References {
            dependents,
            in_specs,
            helm: HelmReleases::find(cluster, self, &mut unsearched).await,
            admission: AdmissionRules::find(cluster, self, &kinds, &mut unsearched).await,
            unsearched,
        }
    }

    /// What cannot be listed is left out, as an earlier search has said.
    pub async fn helm_records(&self, cluster: &Cluster) -> HelmReleases {
        HelmReleases::find(cluster, self, &mut Unsearched::default()).await
    }

    fn wants(&self, api_version: &str) -> bool {
        self.groups.contains(split_api_version(api_version).0)
    }
}

/// Whether the API server itself serves an `apiVersion`, with no webhook or extension behind it.
fn is_built_in(api_version: &str) -> bool {
    !api_version.contains('.') || api_version.starts_with(ADMISSION_GROUP)
}

/// Someone else's broken extension or CRD must not cost a minute for each of its kinds.
fn patient_with(cluster: &Cluster, api_version: &str) -> Cluster {
    if is_built_in(api_version) {
        cluster.clone()
    } else {
        cluster.first_contact()
    }
}

/// Each kind once, through the first version that has it.
async fn listable_kinds(cluster: &Cluster, unsearched: &mut Unsearched) -> Vec<Listable> {
    let api_versions = unsearched.unless_failed("every kind", "v1", cluster.api_versions().await);
    let mut answers = stream::iter(api_versions)
        .map(async |api_version| {
            (
                patient_with(cluster, &api_version)
                    .listable(&api_version)
                    .await,
                api_version,
            )
        })
        .buffered(CONCURRENCY);
    let (mut kinds, mut names) = (Vec::new(), BTreeSet::new());
    while let Some((listed, api_version)) = answers.next().await {
        let listed = unsearched.unless_failed(&api_version, &api_version, listed);
        kinds.extend(
            listed
                .into_iter()
                .filter(|kind| names.insert(kind.name.clone())),
        );
    }
    kinds
}

impl Unsearched {
    fn unless_failed<T: Default>(
        &mut self,
        what: &str,
        api_version: &str,
        result: Result<T, Failure>,
    ) -> T {
        let finding = match result {
            Ok(found) => return found,
            // It was there a moment ago, and holds nothing now.
            Err(Failure::PathGone) => return T::default(),
            Err(Failure::Forbidden(_)) => ReferenceFinding::SearchForbidden,
            Err(_) if is_built_in(api_version) => ReferenceFinding::SearchFailed(Severity::Blocker),
            Err(_) => ReferenceFinding::SearchFailed(Severity::Notice),
        };
        self.0.push((what.to_owned(), finding));
        T::default()
    }
}

impl References {
    pub fn against(&self, removal: &Removal) -> Vec<FindingGroup> {
        [
            self.dependents.against(removal),
            self.in_specs.against(removal),
            self.helm.against(removal),
            self.admission.against(removal),
        ]
        .concat()
    }

    /// The first object of a group that `against` gave.
    pub fn referrer(&self, removal: &Removal, group: &FindingGroup) -> Option<Referrer> {
        let (Finding::Reference(finding), Some(first)) = (&group.finding, group.objects.first())
        else {
            return None;
        };
        match finding {
            ReferenceFinding::InOwnerReferences { version, .. } => {
                self.dependents.referrer(removal, version)
            }
            ReferenceFinding::InAdmissionRule { .. } => self.admission.referrer(first),
            _ => self.helm.referrer(first),
        }
    }

    pub fn lacks_rights(&self) -> bool {
        let mut failures = self.unsearched.0.iter();
        failures.any(|(_, finding)| *finding == ReferenceFinding::SearchForbidden)
    }

    /// The kinds that could not be listed.
    pub fn unsearched(&self) -> Vec<FindingGroup> {
        let mut kinds: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (name, finding) in &self.unsearched.0 {
            kinds
                .entry(finding.clone())
                .or_default()
                .insert(name.clone());
        }
        kinds
            .into_iter()
            .map(|(finding, names)| group(finding, names))
            .collect()
    }
}

pub fn group(finding: ReferenceFinding, objects: impl IntoIterator<Item = String>) -> FindingGroup {
    let objects = Vec::from_iter(objects);
    FindingGroup::of_objects(Finding::Reference(finding), objects.len() as i64, objects)
}
