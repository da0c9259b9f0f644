//! Relabels the objects in Helm's records.

use std::cell::Cell;

use futures::{StreamExt, stream};
use kube::core::TypeMeta;

use super::{Outcomes, Repair};
use crate::{
    cluster::Failure,
    plan::{Finding, ReferenceFinding, Severity, VersionPlan},
    references::{
        Removal,
        helm::{self, HelmRelease, MAX_RECORD_MIB, Revision, Unreadable},
    },
};

impl Repair<'_> {
    pub(super) async fn repair_releases(
        &self,
        plan: &VersionPlan,
        removal: &Removal<'_>,
        outcomes: &Outcomes,
    ) {
        let repair = async |release: &HelmRelease| {
            for revision in release.revisions_naming(removal) {
                let refusal = match release.is_busy(self.editor.cluster).await {
                    Ok(false) => None,
                    Ok(true) => Some(Finding::Reference(ReferenceFinding::HelmAtWork)),
                    Err(Failure::Stopped) => return,
                    Err(failure) => Some(failure.finding()),
                };
                if let Some(finding) = refusal {
                    return outcomes.note(&release.name.to_string(), finding);
                }
                self.repair_revision(plan, removal, (release, revision), outcomes)
                    .await;
            }
        };
        stream::iter(self.references.helm.all())
            .for_each_concurrent(self.concurrency, repair)
            .await;
    }

    async fn repair_revision(
        &self,
        plan: &VersionPlan,
        removal: &Removal<'_>,
        (release, revision): (&HelmRelease, &Revision),
        outcomes: &Outcomes,
    ) {
        let api_version = plan.resource.api_version(&plan.target);
        let is_old = |found: &TypeMeta| removal.named_by(found).is_some();
        let differs = Cell::new(false);
        let relabel = |manifest: &str| {
            differs.set(differs.get() || !has_same_shape(plan, removal, manifest)?);
            helm::relabelled(manifest, &is_old, &api_version)
        };
        let edit = |record: &_| {
            let patch = helm::repair(record, release.driver, relabel).map_err(|Unreadable| {
                Finding::Reference(ReferenceFinding::HelmRecordUnreadable {
                    severity: Severity::Blocker,
                    limit_mib: MAX_RECORD_MIB,
                })
            })?;
            Ok(patch.filter(|_| release.needs(revision) || !differs.get()))
        };
        let outcome = self.editor.edit(&revision.record, edit).await;

        let (described, target) = (release.describe(revision), plan.target.clone());
        if differs.get()
            && let Ok(is_changed) = outcome
        {
            let notice = match is_changed {
                true => ReferenceFinding::HelmShapeDiffers { target },
                false => ReferenceFinding::HelmHistoryKept { target },
            };
            outcomes.note(&described, Finding::Reference(notice));
        }
        outcomes.add(described, outcome);
    }
}

/// Whether the old objects of a manifest mean the same in the target version. Where their version
/// is gone, only their own fields are left to go by.
fn has_same_shape(
    plan: &VersionPlan,
    removal: &Removal,
    manifest: &str,
) -> Result<bool, Unreadable> {
    let (resource, target) = (&plan.resource, &plan.target);
    let (api_version, schema) = (resource.api_version(target), resource.schema(target));
    let is_old = |found: &TypeMeta| removal.named_by(found).is_some();
    let differs = |found: &TypeMeta| {
        removal
            .named_by(found)
            .is_some_and(|(version, _)| match plan.difference(version, target) {
                _ if resource.webhook.is_some() => resource.schema(version) != schema,
                Some(difference) => !difference.gaps.is_empty() || !difference.retyped.is_empty(),
                None => false,
            })
    };
    let has_differing = helm::relabelled(manifest, &differs, &api_version)? != manifest;
    Ok(!has_differing && helm::fits(manifest, &is_old, &api_version, schema)?)
}
