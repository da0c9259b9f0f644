//! Answers whether versions are safe to remove: assess, then give a verdict. It changes nothing.

mod answer;
mod bridge;
mod content;
mod input;
mod installed;
mod left_behind;
mod moves;
mod plain_writes;
mod references;
mod refusals;
mod renamed_groups;
mod rules;
mod scratch;
mod steps;
#[cfg(test)]
mod tests;
mod versions;

use std::{collections::BTreeSet, rc::Rc};

use restow_core::{
    findings::{Acceptance, Finding, MoveFinding},
    model::{Crd, Mode, Options, VersionPlan},
    release::{
        MovePlan, MoveStage, Upgrade, Way,
        input::{Release, Upcoming},
    },
};
use restow_crds::{ManagedFields, ObjectCounts};

use self::rules::Validation;
use crate::{
    cluster::{Cluster, Failure},
    migration::{Job, Migration, Snapshot},
    sweep::SweepSettings,
};

pub use answer::{Advice, Answer, RefusedDefaults, Verdict, as_blockers, take_accepted};
pub use bridge::Bridge;
pub use input::unserved_in_cluster;
pub use left_behind::left_behind;
pub use moves::{check_sources, replaces_webhook};
pub use references::{Depth, ReferenceSearch};
pub use scratch::ScratchCrds;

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

/// Asks one question about any number of CRDs.
pub struct Check<'a> {
    pub cluster: &'a Cluster,
    pub question: CheckQuestion<'a>,
    pub allow_loss: BTreeSet<String>,
    pub concurrency: usize,
    /// Dry runs show what a migration would meet. Whatever needs one is not safe either way.
    pub may_dry_run: bool,
    /// The user lets a Conversion take the place of a webhook.
    pub drops_webhooks: bool,
    pub references: &'a ReferenceSearch<'a>,
    pub accepted: &'a [Acceptance],
    /// With these the server judges new validation rules. They are all that a check ever changes.
    pub scratch: Option<&'a ScratchCrds>,
}

/// One CRD, and what a sweep of its objects showed.
struct CheckedCrd<'a> {
    question: CheckQuestion<'a>,
    crd: Crd,
    /// Has retired the versions that the question takes away.
    plan: VersionPlan,
    /// The CRD as the release has it.
    next: Option<Crd>,
    bridge: Option<&'a Bridge<'a>>,
    moves: Option<Rc<MovePlan>>,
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
            bridge: None,
            moves: None,
            snapshot: Snapshot::default(),
        }
    }

    fn upgrade(&self) -> Option<Upgrade<'_>> {
        self.next.as_ref().map(|next| Upgrade {
            now: &self.crd,
            next,
        })
    }

    /// A sweep says nothing of a kind that is in the middle of its moves, or whose webhook they
    /// replace.
    fn is_swept(&self) -> bool {
        let resource = &self.crd.resource;
        self.moves.is_none() || !(resource.is_moving() || resource.webhook.is_some())
    }

    fn way(&self) -> Way {
        match self.bridge.and(self.upgrade()) {
            Some(upgrade) if upgrade.needs_bridge() => Way::OverBridge,
            _ => Way::Direct,
        }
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
    pub async fn answer(&self, name: &str, bridge: Option<&Bridge<'_>>) -> Answer {
        let mut answer = Answer {
            name: name.to_owned(),
            ..Answer::default()
        };
        let checked = match self.sweep(name, bridge).await {
            Ok(checked) => Some(checked),
            // What is not installed has no objects.
            Err(Failure::Deleted) => None,
            Err(failure) => {
                answer.not_checked.push(failure.finding().into());
                return answer;
            }
        };
        if let Some(checked) = &checked {
            match checked.is_swept() {
                true => versions::judge(checked, self.references.depth(), &mut answer),
                false => answer.has_objects = true,
            }
        }
        if let (CheckQuestion::Release(release), Some(upcoming)) =
            (self.question, self.upcoming(name))
            && let Err(failure) = self
                .judge_release(release, upcoming, checked.as_ref(), &mut answer)
                .await
        {
            answer.not_checked.push(failure.finding().into());
        }
        if let Some(checked) = &checked {
            if checked.moves.is_none() {
                plain_writes::judge(self, checked, &mut answer).await;
            }
            self.references.judge(checked, &mut answer).await;
            answer.steps = steps::steps(checked, &answer);
        }
        answer.accept(self.accepted);
        if let Some((bridge, checked)) = bridge.zip(checked.as_ref()) {
            bridge.sort(checked, &mut answer);
        }
        answer
    }

    async fn judge_release(
        &self,
        release: &Release,
        upcoming: &Upcoming,
        checked: Option<&CheckedCrd<'_>>,
        answer: &mut Answer,
    ) -> Result<(), Failure> {
        answer
            .problems
            .extend(input::unserved(release, &upcoming.crd()?.resource));
        let next = upcoming.definition()?;
        let Some((checked, upgrade)) = checked.and_then(|it| Some((it, it.upgrade()?))) else {
            refusals::of_any_crd(self, release, (None, &next), answer).await;
            return Ok(());
        };
        let now = self.cluster.definition(&checked.crd.name).await?;
        // On a bridge these are asked once, with its dry runs.
        if checked.bridge.is_none() || self.may_dry_run {
            refusals::of_any_crd(self, release, (Some(&now), &next), answer).await;
            // restow tries out each of its own edits, which keep what others have injected.
            if checked
                .bridge
                .is_none_or(|bridge| bridge.ends_before_install)
            {
                refusals::of_installer(self.cluster, upgrade, &next, answer).await?;
            }
        }
        if let Some(plan) = &checked.moves {
            answer
                .problems
                .extend(moves::about_crd(&now, plan).map(Into::into));
            self.judge_moved((&checked.crd, plan), &next, answer, async |_, _| Vec::new())
                .await;
            return Ok(());
        }
        let mut today = checked.crd.clone();
        // The old versions are still listed, but the moves have left no object in them.
        if now.move_stage() == Some(MoveStage::Done) {
            today.stored.listed = vec![now.storage().to_owned()];
        }
        let upgrade = Upgrade {
            now: &today,
            ..upgrade
        };
        let validation = Validation::of(self, checked, upgrade, (now, next));
        content::judge(self, checked, upgrade, &validation, answer).await;
        match release.conversions.contains_key(&today.name) {
            true if upgrade.moves_storage() && !upgrade.converts_by_name(Way::OverBridge) => {
                answer.add(Finding::from(MoveFinding::Unused).into());
            }
            true => {}
            false => answer.draft = moves::draft_for(upgrade, answer),
        }
        Ok(())
    }

    fn upcoming(&self, name: &str) -> Option<&Upcoming> {
        match self.question {
            CheckQuestion::Release(release) => release.crds.get(name),
            CheckQuestion::Overview | CheckQuestion::Remove(_) => None,
        }
    }

    async fn sweep<'c>(
        &'c self,
        name: &str,
        bridge: Option<&'c Bridge<'c>>,
    ) -> Result<CheckedCrd<'c>, Failure> {
        for _ in 0..READ_TRIES {
            let (crd, _) = self.cluster.crd(name).await?;
            let next = self.upcoming(name).map(Upcoming::crd).transpose()?;
            let mut checked = CheckedCrd::new(self.question, crd, next, self.allow_loss.clone());
            checked.bridge = bridge;
            checked.moves = match bridge {
                Some(bridge) => bridge.moves.clone(),
                None => self.due_moves(name).await?,
            };
            if !checked.is_swept() {
                return Ok(checked);
            }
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
                    checked.bridge.is_some() || !retire.is_empty()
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
        let mut options = checked
            .bridge
            .map_or(options, |bridge| bridge.options)
            .clone();
        // Every object will be rewritten, and its entries will go to a version that may not be there
        // yet.
        if checked.way() == Way::OverBridge {
            (options.force, options.managed_fields) = (true, ManagedFields::Keep);
        }
        // New rules and sizes are judged by the content. Today's rules will no longer count.
        if let Some(bridge) = checked
            .bridge
            .filter(|it| it.moves_storage && self.may_dry_run)
        {
            options.spares_dry_runs = bridge
                .admission
                .is_some_and(|rules| !rules.can_match(resource));
        }
        let is_named = |name: &String| {
            let mut given = options.retire.iter();
            given.any(|given| resource.version_in(given) == name)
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
