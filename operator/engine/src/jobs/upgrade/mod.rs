//! Takes the cluster's CRDs to those of a release: plan, bridge, move, migrate, repair, close,
//! verify, install.
//!
//! All CRDs finish one stage before any starts the next. So nothing is changed unless all can be,
//! they settle together, and no release is installed in part because one of its CRDs is blocked.

mod backup;
mod bridge;
mod conversion;
mod install;
mod migrate;
mod moved_objects;
mod moves;
mod old_defaults;
mod outcome;
mod planning;
mod references;
mod rollback;
mod round_trip;
mod trial;
mod unserved;
mod verify;
mod webhook;

use futures::future::join_all;
use restow_core::{
    findings::{Acceptance, Finding, UpgradeFinding},
    model::{Mode, Options},
    release::{Definition, input::Release},
};

use self::outcome::CrdVersions;
use crate::{
    cluster::{AdmissionScope, Cluster, Failure},
    jobs::{
        check::{Depth, ScratchCrds},
        steps::Wait,
    },
    migration::{ProgressReporter, StartLimiter},
    sweep::SweepSettings,
    write::crd_editor::{CrdEditor, EditError},
};

pub use self::outcome::{CrdUpgrade, UpgradeOutcome, UpgradeStep};

/// One run of `restow upgrade`, with all that the user has asked for.
#[derive(Clone)]
pub struct UpgradeJob<'a> {
    pub cluster: &'a Cluster,
    pub release: &'a Release,
    pub options: Options,
    pub sweep: SweepSettings,
    /// Leaves the last step to the release's installer.
    pub prepares_only: bool,
    pub repairs: bool,
    pub drops_webhooks: bool,
    pub depth: Depth,
    pub accepted: &'a [Acceptance],
    pub progress: &'a dyn ProgressReporter,
    pub scratch: &'a ScratchCrds,
    /// As it was when the run began. A migration looks again.
    pub admission: &'a AdmissionScope,
}

impl UpgradeJob<'_> {
    pub async fn run(&self) -> UpgradeOutcome {
        let webhooks = self.drop_webhooks().await;
        if webhooks.is_blocked() {
            return webhooks;
        }
        let mut outcome = self.plan().await;
        if self.sweep.mode == Mode::Write {
            outcome = self.plan_with_unserved_versions(outcome).await;
            self.carry_out(&mut outcome).await;
            let groups = self.release.crds.values().map(|crd| &crd.head.spec.group);
            outcome.add_new(ScratchCrds::delete(self.cluster, groups.collect()).await);
            self.unserve_again(&mut outcome).await;
            if self.prepares_only && outcome.is_done {
                self.name_the_way_back(&mut outcome).await;
            }
        }
        outcome.follows(webhooks);
        for crd in &mut outcome.crds {
            if crd.has_begun() {
                let cluster = self.cluster.unstoppable().first_contact();
                let now = cluster.definition(&crd.name).await.ok();
                crd.versions_now = now.as_ref().and_then(|now| CrdVersions::of(now).ok());
                crd.is_edited = now.map(|now| now.digest()) != crd.digest_before;
            }
            if let Some(notice) = self.about_closure(crd, outcome.is_done) {
                crd.findings.push(notice.into());
            }
        }
        outcome
    }

    async fn carry_out(&self, outcome: &mut UpgradeOutcome) {
        if self.may_go_on(outcome) {
            self.tell_plan(outcome);
        }
        let stores = |crd: &CrdUpgrade| crd.steps.iter().any(UpgradeStep::is_store);
        self.stage(outcome, async |crd| self.try_version(crd).await)
            .await;
        self.stage(outcome, async |crd| self.close_fields(crd).await)
            .await;
        self.stage(outcome, async |crd| self.back_up(crd, stores(crd)).await)
            .await;
        if self.may_go_on(outcome) {
            self.for_each(outcome, async |crd| self.move_storage(crd).await)
                .await;
            self.for_each(outcome, async |crd| self.migrate(crd).await)
                .await;
        }
        // Moves end the old versions early, so they wait until no other migration can block.
        self.move_values(outcome).await;
        if self.may_go_on(outcome) {
            self.repair_references(outcome, |crd| crd.next_step() == Some(&UpgradeStep::Repair))
                .await;
        }
        self.stage(outcome, async |crd| {
            self.back_up(crd, crd.is_replaced && !stores(crd) && crd.moves.is_none())
                .await
        })
        .await;
        if self.may_go_on(outcome) {
            self.close_and_verify(outcome).await;
        }
        if self.may_go_on(outcome) {
            self.install(outcome).await;
            outcome.is_done = !outcome.is_blocked();
        }
        if !outcome.is_done {
            self.leave_open(outcome).await;
        }
    }

    /// Takes back trials and reopens, also where an earlier run has left them. No stop cancels
    /// this.
    async fn leave_open(&self, outcome: &mut UpgradeOutcome) {
        let cluster = &self.cluster.unstoppable();
        let limiter = StartLimiter::new();
        let installed = outcome
            .crds
            .iter_mut()
            .filter(|crd| crd.versions_now.is_some());
        join_all(installed.map(async |crd| {
            let name = &crd.name.clone();
            let editor = CrdEditor { cluster, name };
            let ended = limiter
                .run(async || self.end_trial(&editor, crd).await)
                .await;
            crd.is_touched = true;
            let reopened = editor.reopen().await.map(drop);
            for result in [ended, reopened, self.clean_up_moves(crd).await] {
                match result {
                    Ok(()) | Err(EditError::Failed(Failure::Deleted)) => {}
                    Err(error) => crd.add_new(error.finding()),
                }
            }
        }))
        .await;
    }

    /// What is closed now, or would be after a real run with `--prepare`.
    fn about_closure(&self, crd: &CrdUpgrade, is_done: bool) -> Option<Finding> {
        let is_forecast = self.prepares_only && self.sweep.mode != Mode::Write;
        let parts = match is_forecast {
            true => crd.closes.clone(),
            false => crd.versions_now.as_ref()?.closed.clone(),
        };
        let finding = match () {
            () if parts.is_empty() => return None,
            () if is_forecast => UpgradeFinding::WouldClose { parts },
            () if is_done || self.sweep.mode != Mode::Write => UpgradeFinding::Closed { parts },
            () => UpgradeFinding::KeptClosed { parts },
        };
        Some(finding.into())
    }

    fn wait(&self) -> Wait<'_> {
        Wait {
            settle: self.options.settle,
            progress: self.progress,
        }
    }

    fn may_go_on(&self, outcome: &UpgradeOutcome) -> bool {
        !outcome.is_blocked() && self.cluster.check_running().is_ok()
    }

    fn tell_plan(&self, outcome: &UpgradeOutcome) {
        for crd in &outcome.crds {
            for (step, number) in crd.steps.iter().zip(1..) {
                self.progress
                    .tell(&crd.name, &format!("step {number} of the plan: {step}"));
            }
        }
    }

    async fn stage(
        &self,
        outcome: &mut UpgradeOutcome,
        stage: impl AsyncFn(&mut CrdUpgrade) -> Result<(), EditError>,
    ) {
        if self.may_go_on(outcome) {
            self.for_each(outcome, stage).await;
        }
    }

    fn each_crd(&self) -> UpgradeOutcome {
        let crds = self.release.crds.keys().map(|name| CrdUpgrade {
            name: name.clone(),
            ..CrdUpgrade::default()
        });
        UpgradeOutcome {
            crds: crds.collect(),
            ..UpgradeOutcome::default()
        }
    }

    /// Takes every CRD that is not blocked through one stage.
    async fn for_each(
        &self,
        outcome: &mut UpgradeOutcome,
        stage: impl AsyncFn(&mut CrdUpgrade) -> Result<(), EditError>,
    ) {
        let limiter = StartLimiter::new();
        let going_on = outcome.crds.iter_mut().filter(|crd| !crd.is_blocked());
        join_all(going_on.map(async |crd| {
            if let Err(error) = limiter.run(async || stage(crd).await).await {
                crd.findings.extend(error.finding().map(Into::into));
            }
        }))
        .await;
    }

    fn editor<'e>(&'e self, name: &'e str) -> CrdEditor<'e> {
        CrdEditor {
            cluster: self.cluster,
            name,
        }
    }

    /// Parsed anew each time: all the CRDs of a release would take much memory.
    fn released(&self, name: &str) -> serde_json::Result<Definition> {
        Ok(self.release.crds[name].definition()?.without_placeholder())
    }
}
