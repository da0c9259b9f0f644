//! Converts the objects in Helm's records.

use std::{cell::RefCell, collections::BTreeSet};

use futures::{StreamExt, stream};
use kube::core::TypeMeta;
use restow_core::{
    conversion::Conversions,
    findings::{Finding, HelmFinding, PathList, Severity},
    manifest::Relation,
    model::VersionPlan,
};
use serde_json::Value;

use super::{Outcomes, Repair, live_objects::LiveObjects};
use crate::{
    cluster::Failure,
    references::{
        Removal,
        helm::{self, HelmRelease, MAX_RECORD_MIB, Revision, Unreadable},
    },
};

impl Repair<'_> {
    pub(super) async fn repair_releases(
        &self,
        plan: &VersionPlan,
        (removal, conversions): (&Removal<'_>, Option<&Conversions>),
        outcomes: &Outcomes,
    ) {
        let live = LiveObjects::new(self.editor.cluster, plan, conversions);
        let repair = async |release: &HelmRelease| {
            for revision in release.revisions_naming(removal) {
                let refusal = match release.is_busy(self.editor.cluster).await {
                    Ok(false) => None,
                    Ok(true) => Some(HelmFinding::AtWork.into()),
                    Err(Failure::Stopped) => return,
                    Err(failure) => Some(failure.finding()),
                };
                if let Some(finding) = refusal {
                    return outcomes.note(&release.name.to_string(), finding);
                }
                self.repair_revision(&live, removal, (release, revision), outcomes)
                    .await;
            }
        };
        stream::iter(self.references.helm.all())
            .for_each_concurrent(self.concurrency, repair)
            .await;
    }

    async fn repair_revision(
        &self,
        live: &LiveObjects<'_>,
        removal: &Removal<'_>,
        (release, revision): (&HelmRelease, &Revision),
        outcomes: &Outcomes,
    ) {
        let (plan, described) = (live.plan, release.describe(revision));
        let api_version = plan.resource.api_version(&plan.target);
        let is_old = |found: &TypeMeta| {
            let has_moves =
                live.conversions.is_some() && plan.resource.version_of(found) == Some(&plan.target);
            has_moves || removal.named_by(found).is_some()
        };
        let (unread, doubts) = (RefCell::new(Vec::new()), RefCell::new(BTreeSet::new()));
        let convert = |manifest: &Value| {
            let relation = match release.is_last_applied(revision) {
                true => Relation::LastApplied,
                false => Relation::Earlier,
            };
            match live.convert(manifest, &release.name.namespace, relation) {
                Ok(Ok(converted)) => return Some(converted),
                Ok(Err(paths)) => doubts.borrow_mut().extend(paths.listed().to_vec()),
                Err(object) => unread.borrow_mut().push(object),
            }
            None
        };
        let edit = |record: &_| {
            let converted = |text: &str| helm::converted(text, &is_old, &api_version, &convert);
            let patch = helm::repair(record, release.driver, converted).map_err(|Unreadable| {
                Finding::from(HelmFinding::Unreadable {
                    severity: Severity::Blocker,
                    limit_mib: MAX_RECORD_MIB,
                })
            })?;
            Ok(patch.filter(|_| unread.borrow().is_empty()))
        };
        let outcome = loop {
            let outcome = self.editor.edit(&revision.record, edit).await;
            let objects = unread.take();
            if objects.is_empty() {
                break outcome;
            }
            match live.read(objects).await {
                Ok(()) => doubts.borrow_mut().clear(),
                Err(Failure::Stopped) => return,
                Err(failure) => break Err(vec![failure.finding_for(&plan.resource, &plan.target)]),
            }
        };

        let is_needed = release.needs(revision);
        if let Some(paths) = PathList::unless_empty(doubts.take()) {
            let severity = if is_needed {
                Severity::Blocker
            } else {
                Severity::Notice
            };
            let target = plan.target.clone();
            let finding = HelmFinding::NotConverted {
                to_migrate: plan
                    .options
                    .retire
                    .iter()
                    .find(|it| live.has_entries_in(it))
                    .cloned(),
                target,
                paths,
                severity,
            };
            outcomes.note(&described, finding.into());
        }
        if is_needed && outcome == Ok(true) {
            for finding in revision.after_repair(removal, &plan.target) {
                outcomes.note(&described, finding.into());
            }
        }
        outcomes.add(described, outcome);
    }
}
