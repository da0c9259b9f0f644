//! Answers whether versions are safe to remove: assess, then give a verdict. It changes nothing.

mod answer;
mod content;
mod input;
mod installed;
mod left_behind;
mod plain_writes;
mod references;
mod refusals;
mod renamed_groups;
mod rules;
mod steps;
#[cfg(test)]
mod tests;
mod versions;

use std::collections::BTreeSet;

use restow_core::{
    findings::Finding,
    model::{Crd, Mode, Options, VersionPlan},
    release::{
        Upgrade,
        input::{Release, Upcoming},
    },
};
use restow_crds::{ManagedFields, ObjectCounts};

use crate::{
    cluster::{Cluster, Failure},
    migration::{Job, Migration, Snapshot},
    sweep::SweepSettings,
};

pub use answer::{Advice, Answer, Verdict, take_accepted};
pub use input::unserved_in_cluster;
pub use left_behind::left_behind;
pub use references::{Depth, ReferenceSearch};
pub use refusals::judge as judge_install;

/// The CRD can change between two reads of it.
const READ_TRIES: usize = 5;

/// What the user wants to know of one CRD.
#[derive(Clone, Copy)]
pub enum CheckQuestion<'a> {
    /// Whether anything is due or broken.
    Overview,
    Remove(&'a BTreeSet<String>),
    /// Whether this release can be applied. It may lack the CRD.
    Release(&'a Release),
}

/// Asks one question about any number of CRDs. It changes nothing.
pub struct Check<'a> {
    pub cluster: &'a Cluster,
    pub question: CheckQuestion<'a>,
    pub allow_loss: BTreeSet<String>,
    pub concurrency: usize,
    /// Dry runs show what a migration would meet. Whatever needs one is not safe either way.
    pub may_dry_run: bool,
    pub references: &'a ReferenceSearch<'a>,
    /// The options of the upgrade that is to install the release, if restow makes it.
    pub upgrade: Option<&'a Options>,
}

/// One CRD, and what a sweep of its objects showed.
struct CheckedCrd<'a> {
    question: CheckQuestion<'a>,
    crd: Crd,
    /// Has retired the versions that the question takes away.
    plan: VersionPlan,
    /// The CRD as the release has it.
    next: Option<Crd>,
    snapshot: Snapshot,
}

impl<'a> CheckedCrd<'a> {
    /// Before the sweep.
    fn new(
        question: CheckQuestion<'a>,
        crd: Crd,
        next: Option<Crd>,
        allow_loss: BTreeSet<String>,
    ) -> Self {
        let retire = match (question, &next) {
            (CheckQuestion::Remove(versions), _) => versions.clone(),
            (_, Some(next)) => Upgrade { now: &crd, next }.leaving(),
            (_, None) => BTreeSet::new(),
        };
        let plan = crd.version_plan(Options {
            retire,
            allow_loss,
            ..Options::default()
        });
        Self {
            question,
            crd,
            plan,
            next,
            snapshot: Snapshot::default(),
        }
    }

    fn upgrade(&self) -> Option<Upgrade<'_>> {
        self.next.as_ref().map(|next| Upgrade {
            now: &self.crd,
            next,
        })
    }

    /// Whether the question is about this version, which the CRD need not have.
    fn leaves(&self, version: &str) -> bool {
        let plan = &self.plan;
        let is_dropped = |next: &Crd| next.resource.version(version).is_none();
        plan.options.retire.contains(version)
            || match self.question {
                CheckQuestion::Overview => {
                    plan.is_retiring(version) && version != plan.resource.storage()
                }
                CheckQuestion::Remove(_) => false,
                CheckQuestion::Release(_) => {
                    self.stays_stored_unserved(version)
                        || self.next.as_ref().is_some_and(is_dropped)
                }
            }
    }

    fn stays_stored_unserved(&self, version: &str) -> bool {
        self.upgrade()
            .is_some_and(|upgrade| upgrade.keeps_storing_unserved(version))
    }
}

impl Check<'_> {
    pub async fn answer(&self, name: &str) -> Answer {
        let mut answer = Answer {
            name: name.to_owned(),
            ..Answer::default()
        };
        match self.sweep(name).await {
            Ok(checked) => {
                versions::judge(&checked, &mut answer);
                if let Some((upgrade, upcoming)) = checked.upgrade().zip(self.upcoming(name)) {
                    // An upgrade tries out each of its own edits.
                    if self.upgrade.is_none() {
                        refusals::judge(self.cluster, upgrade, upcoming, &mut answer).await;
                    }
                    content::judge(self, &checked, upgrade, upcoming, &mut answer).await;
                }
                plain_writes::judge(self, &checked, &mut answer).await;
                self.references.judge(&checked, &mut answer).await;
                answer.steps = steps::steps(&checked, &answer);
            }
            // What is not installed has no objects.
            Err(Failure::Deleted) => {}
            Err(failure) => answer.not_checked.push(failure.finding().into()),
        }
        if let CheckQuestion::Release(release) = self.question
            && let Some(Ok(next)) = self.upcoming(name).map(Upcoming::crd)
        {
            answer
                .problems
                .extend(input::unserved(release, &next.resource));
        }
        answer
    }

    fn upcoming(&self, name: &str) -> Option<&Upcoming> {
        match self.question {
            CheckQuestion::Release(release) => release.crds.get(name),
            CheckQuestion::Overview | CheckQuestion::Remove(_) => None,
        }
    }

    async fn sweep(&self, name: &str) -> Result<CheckedCrd<'_>, Failure> {
        for _ in 0..READ_TRIES {
            let (crd, _) = self.cluster.crd(name).await?;
            let next = self.upcoming(name).map(Upcoming::crd).transpose()?;
            let mut checked = CheckedCrd::new(self.question, crd, next, self.allow_loss.clone());
            let job = self.job(&checked).await;
            let is_blind = job.sweep.mode == Mode::Observe
                && self.wants_dry_runs(&checked, &job.options.retire);
            checked.snapshot = Migration::once(job, self.cluster).await?;
            let ObjectCounts {
                remaining, blocked, ..
            } = checked.snapshot.objects;
            // Behind a webhook the sweep says so itself.
            if is_blind && remaining > blocked && checked.plan.resource.webhook.is_none() {
                checked
                    .snapshot
                    .findings
                    .push(Finding::RefusalsNotForeseen.into());
            }
            let CheckedCrd { crd, snapshot, .. } = &checked;
            if snapshot.crd_uid == crd.uid && snapshot.crd_generation == crd.generation {
                return Ok(checked);
            }
        }
        Err(Failure::Unavailable("the CRD kept changing".to_owned()))
    }

    /// An overview of all CRDs sends them only where nothing else shows what would be lost.
    fn wants_dry_runs(&self, checked: &CheckedCrd, retire: &BTreeSet<String>) -> bool {
        self.may_dry_run
            && match self.question {
                CheckQuestion::Overview => checked.plan.resource.webhook.is_some(),
                CheckQuestion::Remove(_) | CheckQuestion::Release(_) => {
                    self.upgrade.is_some() || !retire.is_empty()
                }
            }
    }

    /// The migration that would make the versions removable, without its writes.
    async fn job(&self, checked: &CheckedCrd<'_>) -> Job {
        let VersionPlan {
            resource,
            target,
            options,
            ..
        } = &checked.plan;
        let options = match self.upgrade {
            // Every object will be rewritten, and its entries will go to a version that may not be
            // there yet.
            Some(options)
                if checked
                    .upgrade()
                    .is_some_and(|upgrade| upgrade.needs_bridge()) =>
            {
                Options {
                    force: true,
                    managed_fields: ManagedFields::Keep,
                    ..options.clone()
                }
            }
            Some(options) => options.clone(),
            None => options.clone(),
        };
        let is_named = |name: &String| {
            self.upgrade.is_some()
                && options
                    .retire
                    .iter()
                    .any(|given| resource.version_in(given) == name)
        };
        let can_retire = |name: &String| {
            (checked.leaves(name) || is_named(name)) && name != target && name != resource.storage()
        };
        let names = resource.versions.iter().map(|version| version.name.clone());
        let retire: BTreeSet<_> = names.filter(can_retire).collect();
        let sends_dry_runs =
            self.wants_dry_runs(checked, &retire) && self.cluster.may_sweep(resource).await.is_ok();
        Job {
            crd: checked.crd.name.clone(),
            options: Options { retire, ..options },
            sweep: SweepSettings {
                mode: if sends_dry_runs {
                    Mode::DryRun
                } else {
                    Mode::Observe
                },
                concurrency: self.concurrency,
                backup: None,
            },
        }
    }
}
