//! The step that `--repair` adds, and the last look at Helm's records.

use restow_core::{
    findings::{Finding, HelmFinding, Reason, ReferenceFinding, Severity},
    model::{Mode, Options},
};

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep};
use crate::{
    cluster::Failure,
    jobs::{
        check::{Depth, take_accepted},
        repair::Repair,
    },
    references::{Removal, Search},
};

impl UpgradeJob<'_> {
    /// Closing does not stop Helm: a deploy that changes no object writes only its record. Once the
    /// version is gone it can write no more such records, so this sees them all.
    pub(super) async fn confirm_helm_records(&self, outcome: &mut UpgradeOutcome) {
        let crds = outcome.crds.iter().filter(|crd| crd.has_removed_versions());
        let heads = crds.map(|crd| &self.release.crds[&crd.name].head);
        let search = Search {
            groups: heads.map(|head| head.spec.group.clone()).collect(),
            release: None,
            names_kept: 0,
            reads_specs: false,
        };
        if search.groups.is_empty() || self.depth == Depth::Shallow {
            return;
        }
        let records = search.helm_records(self.cluster).await;
        for crd in outcome.crds.iter().filter(|crd| crd.has_removed_versions()) {
            let Ok(installed) = self.release.crds[&crd.name].crd() else {
                continue;
            };
            let mut found = records.against(&Removal {
                crd: &installed,
                next: Some(&installed.resource),
                asked: &[].into(),
                severity: &|version| crd.retires(version).then_some(Severity::Blocker),
            });
            take_accepted(&mut found, self.accepted, &crd.name);
            found.retain(|group| group.blocks());
            outcome.findings.extend(found);
        }
    }

    /// It searches anew, since the migration may have taken long.
    pub(super) async fn repair_references(
        &self,
        outcome: &mut UpgradeOutcome,
        is_due: impl Fn(&CrdUpgrade) -> bool,
    ) {
        let due = Vec::from_iter(outcome.crds.iter_mut().filter(|crd| is_due(crd)));
        let groups = due
            .iter()
            .map(|crd| self.release.crds[&crd.name].head.spec.group.clone());
        let search = Search {
            groups: groups.collect(),
            release: Some(self.release),
            names_kept: usize::MAX,
            reads_specs: false,
        };
        if due.is_empty() {
            return;
        }
        let Ok(references) = self.cluster.unless_stopped(search.run(self.cluster)).await else {
            return;
        };
        let backup = self.sweep.backup.as_deref();
        let repair = Repair::new(
            self.cluster,
            &references,
            Mode::Write,
            backup,
            self.sweep.concurrency,
        );
        outcome.findings.extend(
            references
                .unsearched()
                .into_iter()
                .filter(|group| group.blocks()),
        );
        outcome
            .findings
            .extend(repair.finish_earlier_repairs().await);
        for crd in due {
            let read = async {
                let (now, _) = self.cluster.crd(&crd.name).await?;
                Ok::<_, Failure>((now, self.release.crds[&crd.name].crd()?))
            };
            let (now, next) = match read.await {
                Ok(both) => both,
                Err(failure) => {
                    crd.findings.push(failure.finding().into());
                    continue;
                }
            };
            let repaired = {
                let options = Options {
                    retire: self.retired(&now, &next),
                    allow_loss: self.options.allow_loss.clone(),
                    ..Options::default()
                };
                let conversions = self.release.conversions.get(&crd.name);
                repair.run(&now, options, conversions.map(|it| &**it)).await
            };
            let news = format!(
                "owner references repaired: {}. Helm revisions repaired: {}",
                repaired.dependents.len(),
                repaired.helm_revisions.len()
            );
            self.progress.tell(&crd.name, &news);
            crd.has_repaired |= !references.dependents.half_repaired.is_empty();
            crd.has_repaired |= repaired.dependents.len() + repaired.helm_revisions.len() > 0;
            crd.findings.retain(|group| !group.finding.ends_by_repair());
            let mut left = repaired.findings;
            left.retain(|group| match &group.finding {
                Finding::Reference(ReferenceFinding::Helm(HelmFinding::BothServed {
                    version,
                    ..
                })) => next.resource.serves(version),
                // The plan has judged these already.
                finding => {
                    finding.reason() != Reason::InAdmissionRule
                        && crd.findings.iter().all(|told| told.finding != *finding)
                }
            });
            crd.findings
                .extend(take_accepted(&mut left, self.accepted, &crd.name));
            crd.findings.extend(left);
            let is_step = crd.next_step() == Some(&UpgradeStep::Repair);
            let is_done = !crd.is_blocked() && self.cluster.check_running().is_ok();
            crd.done += usize::from(is_step && is_done);
        }
    }
}
