//! Takes the cluster's CRDs to those of a release: check, bridge, migrate, repair, install.
//!
//! All CRDs finish one stage before any starts the next. So nothing is changed unless all can be,
//! they settle together, and no release is installed in part because one of its CRDs is blocked.

mod backup;
mod bridge;
mod conversion;
mod install;
mod migrate;
mod outcome;
mod planning;
mod references;

use futures::future::join_all;

pub use self::outcome::{CrdUpgrade, Outcome};
use self::outcome::{Standing, Step};
use crate::{
    check::Depth,
    cluster::Cluster,
    completion::Audience,
    crd_editor::{CrdEditor, EditError},
    migration::StartLimiter,
    plan::{Definition, Mode, Options, Reason},
    release::Release,
    sweep::SweepSettings,
};

pub struct UpgradeJob<'a> {
    pub cluster: &'a Cluster,
    pub release: &'a Release,
    pub options: Options,
    pub sweep: SweepSettings,
    /// Leaves the last step to the release's installer.
    pub prepares_only: bool,
    pub repairs: bool,
    pub depth: Depth,
    pub accepted: &'a [Reason],
    pub audience: &'a dyn Audience,
}

impl UpgradeJob<'_> {
    pub async fn run(&self) -> Outcome {
        let mut outcome = self.plan().await;
        if self.sweep.mode == Mode::Write {
            self.carry_out(&mut outcome).await;
        }
        for crd in &mut outcome.crds {
            if crd.has_begun() {
                let now = self
                    .cluster
                    .unstoppable()
                    .first_contact()
                    .crd(&crd.name)
                    .await;
                crd.standing = now.ok().map(|(now, _)| Standing::of(&now));
            }
        }
        outcome
    }

    async fn carry_out(&self, outcome: &mut Outcome) {
        if self.may_go_on(outcome) {
            self.tell_plan(outcome);
            self.for_each(outcome, async |crd| self.try_version(crd).await)
                .await;
        }
        if self.may_go_on(outcome) {
            self.for_each(outcome, async |crd| self.back_up(crd).await)
                .await;
        }
        if self.may_go_on(outcome) {
            self.for_each(outcome, async |crd| self.move_storage(crd).await)
                .await;
            self.for_each(outcome, async |crd| self.migrate(crd).await)
                .await;
        }
        if !self.may_go_on(outcome) {
            return self.end_trials(outcome).await;
        }
        self.repair_references(outcome).await;
        if self.may_go_on(outcome) {
            let marks = self.helm_marks(outcome).await;
            self.for_each(outcome, async |crd| self.install(crd, &marks).await)
                .await;
        }
    }

    fn may_go_on(&self, outcome: &Outcome) -> bool {
        !outcome.is_blocked() && self.cluster.check_running().is_ok()
    }

    fn tell_plan(&self, outcome: &Outcome) {
        for crd in &outcome.crds {
            for (step, number) in crd.steps.iter().zip(1..) {
                self.audience
                    .tell(&crd.name, &format!("step {number} of the plan: {step}"));
            }
        }
    }

    /// Takes every CRD that is not blocked through one stage.
    async fn for_each(
        &self,
        outcome: &mut Outcome,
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
        self.release.crds[name].definition()
    }
}
