//! Answers whether versions are safe to remove: assess, then give a verdict. It changes nothing.

mod answer;
mod content;
mod references;
mod steps;
#[cfg(test)]
mod tests;
mod versions;

use std::collections::BTreeSet;

pub use answer::{Answer, Step, Verdict};
pub use references::References;

use crate::{
    cluster::{Cluster, Failure},
    migration::{Job, Migration, Snapshot},
    plan::{Crd, Mode, Options, Upgrade, VersionPlan},
    release::Release,
    sweep::SweepSettings,
};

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

pub struct Check<'a> {
    pub cluster: &'a Cluster,
    pub question: CheckQuestion<'a>,
    pub allow_loss: BTreeSet<String>,
    pub concurrency: usize,
    /// Dry runs show what a migration would meet. Whatever needs one is not safe either way.
    pub may_dry_run: bool,
    pub references: Option<&'a References>,
}

/// One CRD, and what a sweep of its objects showed.
struct CheckedCrd<'a> {
    question: CheckQuestion<'a>,
    crd: Crd,
    /// Has retired the versions that the question takes away.
    plan: VersionPlan,
    /// The CRD as the release has it.
    next: Option<&'a Crd>,
    snapshot: Snapshot,
}

impl<'a> CheckedCrd<'a> {
    /// Before the sweep.
    fn new(question: CheckQuestion<'a>, crd: Crd, allow_loss: BTreeSet<String>) -> Self {
        let (next, retire) = match question {
            CheckQuestion::Overview => (None, BTreeSet::new()),
            CheckQuestion::Remove(versions) => (None, versions.clone()),
            CheckQuestion::Release(release) => {
                let next = release.crds.get(&crd.name).map(|upcoming| &upcoming.crd);
                let leaving = next.map(|next| Upgrade { now: &crd, next }.leaving());
                (next, leaving.unwrap_or_default())
            }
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
        self.next.map(|next| Upgrade {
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
                    self.stays_stored_unserved(version) || self.next.is_some_and(is_dropped)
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
                if let Some(upgrade) = checked.upgrade() {
                    content::judge(self, &checked, upgrade, &mut answer).await;
                }
                if let Some(references) = self.references {
                    answer.problems.extend(references.problems(&checked));
                }
                answer.steps = steps::steps(&checked, &answer);
            }
            // What is not installed has no objects.
            Err(Failure::Deleted) => {}
            Err(failure) => answer.not_checked.push(failure.finding().into()),
        }
        if let CheckQuestion::Release(release) = self.question {
            answer
                .problems
                .extend(versions::used_in_input(release, name));
        }
        answer
    }

    async fn sweep(&self, name: &str) -> Result<CheckedCrd<'_>, Failure> {
        for _ in 0..READ_TRIES {
            let (crd, _) = self.cluster.crd(name).await?;
            let mut checked = CheckedCrd::new(self.question, crd, self.allow_loss.clone());
            checked.snapshot = Migration::once(self.job(&checked).await, self.cluster).await?;
            let CheckedCrd { crd, snapshot, .. } = &checked;
            if snapshot.crd_uid == crd.uid && snapshot.crd_generation == crd.generation {
                return Ok(checked);
            }
        }
        Err(Failure::Unavailable("the CRD kept changing".to_owned()))
    }

    /// The migration that would make the versions removable, without its writes.
    async fn job(&self, checked: &CheckedCrd<'_>) -> Job {
        let VersionPlan {
            resource,
            target,
            options,
            ..
        } = &checked.plan;
        let can_retire =
            |name: &String| checked.leaves(name) && name != target && name != resource.storage();
        let names = resource.versions.iter().map(|version| version.name.clone());
        let retire: BTreeSet<_> = names.filter(can_retire).collect();
        // Without a webhook, the schemas alone say what would be lost.
        let wants_dry_runs = resource.webhook.is_some()
            && (!retire.is_empty() || matches!(self.question, CheckQuestion::Overview));
        let sends_dry_runs =
            wants_dry_runs && self.may_dry_run && self.cluster.may_sweep(resource).await.is_ok();
        Job {
            crd: checked.crd.name.clone(),
            options: Options {
                retire,
                ..options.clone()
            },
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
