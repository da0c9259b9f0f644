//! Answers whether versions are safe to remove: assess, then give a verdict. It changes nothing.

mod answer;
mod content;
mod references;
mod steps;
mod versions;

use std::collections::BTreeSet;

pub use answer::{Answer, Verdict};
pub use references::References;

use crate::{
    cluster::{Cluster, Failure},
    plan::{Crd, Options, Upgrade, VersionPlan},
    release::Release,
    sweep::{Job, Mode, RoundScope, Snapshot, Sweep},
};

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
    pub ask: CheckQuestion<'a>,
    pub allow_loss: BTreeSet<String>,
    pub concurrency: usize,
    /// Dry runs show what a migration would meet. Whatever needs one is not safe either way.
    pub may_dry_run: bool,
    pub references: Option<&'a References>,
}

/// One CRD, and what a look at its objects showed.
struct CheckedCrd<'a> {
    ask: CheckQuestion<'a>,
    /// Has retired the versions that the question takes away.
    plan: VersionPlan,
    next: Option<&'a Crd>,
    snapshot: Snapshot,
}

impl CheckedCrd<'_> {
    fn upgrade(&self) -> Option<Upgrade<'_>> {
        self.next.map(|next| Upgrade {
            now: &self.plan.crd,
            next,
        })
    }

    /// Whether the question is about this version, which the CRD need not have.
    fn leaves(&self, version: &str) -> bool {
        let VersionPlan { crd, options, .. } = &self.plan;
        options.retire.contains(version)
            || match self.ask {
                CheckQuestion::Overview => {
                    self.plan.is_retiring(version) && version != crd.storage()
                }
                CheckQuestion::Remove(_) => false,
                CheckQuestion::Release(_) => {
                    self.hides(version)
                        || self
                            .next
                            .is_some_and(|next| next.version(version).is_none())
                }
            }
    }

    fn hides(&self, version: &str) -> bool {
        self.upgrade().is_some_and(|upgrade| upgrade.hides(version))
    }
}

impl Check<'_> {
    pub async fn answer(&self, name: &str) -> Answer {
        let mut answer = Answer {
            name: name.to_owned(),
            ..Answer::default()
        };
        match self.look(name).await {
            Ok(case) => {
                versions::judge(&case, &mut answer);
                if let Some(upgrade) = case.upgrade() {
                    content::judge(self, &case, upgrade, &mut answer).await;
                }
                answer.problems.extend(
                    self.references
                        .iter()
                        .flat_map(|references| references.problems(&case)),
                );
                answer.steps = steps::steps(&case, &answer, &self.allow_loss);
            }
            // What is not installed has no objects.
            Err(Failure::Deleted) => {}
            Err(failure) => answer.not_checked.push(failure.general_blocker().into()),
        }
        if let CheckQuestion::Release(release) = self.ask {
            answer
                .problems
                .extend(versions::used_in_input(release, name));
        }
        answer.verdict = Verdict::of(&answer.problems, &answer.not_checked);
        answer
    }

    async fn look(&self, name: &str) -> Result<CheckedCrd<'_>, Failure> {
        loop {
            let (crd, _) = self.cluster.crd(name).await?;
            let (next, retire) = match self.ask {
                CheckQuestion::Overview => (None, BTreeSet::new()),
                CheckQuestion::Remove(versions) => (None, versions.clone()),
                CheckQuestion::Release(release) => {
                    let next = release.crds.get(name).map(|upcoming| &upcoming.crd);
                    (
                        next,
                        next.map(|next| Upgrade { now: &crd, next }.leaving())
                            .unwrap_or_default(),
                    )
                }
            };
            let plan = VersionPlan::new(
                crd,
                Options {
                    retire,
                    allow_loss: self.allow_loss.clone(),
                    ..Options::default()
                },
            );
            let mut case = CheckedCrd {
                ask: self.ask,
                plan,
                next,
                snapshot: Snapshot::default(),
            };
            let mut sweep = Sweep::new(self.job(&case).await, None);
            case.snapshot = sweep
                .round(self.cluster, RoundScope::Rescan, self.cluster.stop(), &drop)
                .await?;
            let CheckedCrd {
                plan: VersionPlan { crd, .. },
                snapshot,
                ..
            } = &case;
            if snapshot.crd_uid == crd.uid && snapshot.report.crd_generation == crd.generation {
                return Ok(case);
            }
        }
    }

    /// The migration that would make the versions removable, without its writes.
    async fn job(&self, case: &CheckedCrd<'_>) -> Job {
        let VersionPlan {
            crd,
            target,
            options,
            ..
        } = &case.plan;
        let names = crd.versions.iter().map(|version| version.name.clone());
        let retire: BTreeSet<_> = names
            .filter(|name| case.leaves(name) && name != target && name != crd.storage())
            .collect();
        // Without a webhook, the schemas alone say what would be lost.
        let wants_dry_runs = crd.webhook.is_some()
            && (!retire.is_empty() || matches!(self.ask, CheckQuestion::Overview));
        let dry_runs =
            wants_dry_runs && self.may_dry_run && self.cluster.may_sweep(crd).await.is_ok();
        Job {
            crd: crd.name.clone(),
            options: Options {
                retire,
                ..options.clone()
            },
            mode: if dry_runs {
                Mode::DryRun
            } else {
                Mode::Observe
            },
            concurrency: self.concurrency,
            backup: None,
        }
    }
}
