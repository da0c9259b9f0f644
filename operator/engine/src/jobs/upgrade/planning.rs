//! Finds each CRD's steps, and all that would stop one of them. It changes nothing.

use std::{collections::BTreeSet, mem::take};

use restow_core::{
    findings::{Finding, FindingGroup, Reason, ReferenceFinding, UpgradeFinding},
    model::{Crd, MOVE_VERSION, Mode, Options},
    release::{Definition, Upgrade},
};

use super::{CrdUpgrade, CrdVersions, UpgradeJob, UpgradeOutcome, UpgradeStep};
use crate::{
    cluster::{Failure, Persistence},
    jobs::{
        check::{
            Bridge, Check, CheckQuestion, ReferenceSearch, as_blockers, left_behind, take_accepted,
            unserved_in_cluster,
        },
        repair::check_rights,
    },
    migration::StartLimiter,
    write::crd_editor::EditError,
};

impl UpgradeJob<'_> {
    pub(super) async fn plan(&self) -> UpgradeOutcome {
        let names = BTreeSet::from_iter(self.release.crds.keys().cloned());
        let question = CheckQuestion::Release(self.release);
        let references =
            ReferenceSearch::start(self.cluster, question, &names, self.depth, None).await;
        let check = Check {
            may_dry_run: true,
            ..self.check_as_it_is(&references)
        };
        let mut outcome = self.each_crd();
        let edits = StartLimiter::new();
        self.for_each(&mut outcome, async |crd| {
            self.plan_crd(&check, &edits, crd).await
        })
        .await;

        outcome.findings = self.unsearched(&references);
        let is_known = |given: &&String| {
            let mut all = outcome.crds.iter().flat_map(|crd| &crd.checked_versions);
            all.any(|version| version["name"].as_str() == given.rsplit('/').next())
        };
        let unknown = self
            .options
            .retire
            .iter()
            .filter(|given| !is_known(given))
            .cloned();
        let unknown =
            Vec::from_iter(unknown.map(|version| Finding::NoSuchVersion { version }.into()));
        let unserved = match unserved_in_cluster(self.cluster, self.release).await {
            Ok(problems) => problems.into_iter().map(|(_, problem)| problem).collect(),
            Err(failure) => vec![failure.finding().into()],
        };
        outcome.findings.extend(self.unless_accepted(unserved));
        outcome.findings.extend(unknown);
        let mut left = match left_behind(self.cluster, self.release).await {
            Ok(found) => found.into_iter().map(|(_, group)| group).collect(),
            Err(failure) => vec![failure.finding().into()],
        };
        outcome
            .findings
            .extend(take_accepted(&mut left, self.accepted, ""));
        outcome.findings.extend(left);
        outcome
    }

    async fn plan_crd(
        &self,
        check: &Check<'_>,
        edits: &StartLimiter,
        crd: &mut CrdUpgrade,
    ) -> Result<(), EditError> {
        let released = self.released(&crd.name)?;
        let now = match self.cluster.definition(&crd.name).await {
            Err(Failure::Deleted) => {
                crd.findings = check.answer(&crd.name, None).await.beyond_the_bridge();
                return self.plan_creation(crd, &released).await;
            }
            now => now?,
        };
        let (today, next) = (now.crd()?, released.crd()?);
        crd.versions_now = Some(CrdVersions::of(&now)?);
        crd.digest_before = Some(now.digest());
        crd.left = Some(now.revision());
        crd.helm_release.clone_from(&today.helm_release);
        if now.is_being_deleted() || !today.established {
            self.editor(&crd.name).wait_until_established().await?;
        }
        crd.checked_versions = now.versions().to_vec();
        crd.moves = check.due_moves(&crd.name).await?;
        let bridge = if let Some(plan) = &crd.moves {
            let version = plan.conversions.target().to_owned();
            let done = now.with_moves_done(&released, &version, &plan.outdated_versions());
            crd.steps.push(UpgradeStep::Move { version });
            done.without_move_version().crd()?
        } else if (Upgrade {
            now: &today,
            next: &next,
        })
        .needs_bridge()
        {
            crd.steps = steps_to_bridge(&now, &released);
            bridge_between(&now, &released).crd()?
        } else {
            today.clone()
        };
        let way = self.bridge(crd, &bridge, &next);
        let mut answer = check.answer(&crd.name, Some(&way)).await;
        self.cluster.check_running()?;

        if answer.needs_migration {
            let retire = way.retire.iter().cloned().collect();
            crd.steps.push(UpgradeStep::Migrate { retire });
            self.cluster.may_sweep(&bridge.resource).await?;
            self.cluster.may_trim(&today).await?;
        }
        if crd.moves.is_none() {
            self.plan_reading(crd, (&today, &bridge), &mut answer)
                .await?;
        }
        // They can also name a version that the installer has removed already.
        let mut found = answer.due.iter().chain(&answer.notices);
        let has_references = found.any(|group| group.finding.ends_by_repair());
        if way.repairs && (has_references || !way.retire.is_empty() || now.move_stage().is_some()) {
            crd.steps.push(UpgradeStep::Repair);
            if let Some(references) = check.references.found() {
                check_rights(self.cluster, references, &bridge, &way.retire).await?;
            }
        }
        if way.moves_storage {
            crd.refused_defaults = (
                Some(today.resource.clone()),
                take(&mut answer.refused_defaults),
            );
        }
        crd.draft = take(&mut answer.draft);
        crd.managers_before = (take(&mut answer.managers), take(&mut answer.writers));
        crd.findings = answer.beyond_the_bridge();
        let is_refused =
            |it: &FindingGroup| it.blocks() && it.finding.reason() == Reason::ReleaseRefused;
        if !crd.findings.iter().any(is_refused) {
            // This holds many copies of the CRD, and all CRDs get here together, after the search.
            let try_out = async || self.try_out_edits(crd, now.clone(), &released).await;
            edits.run(try_out).await?;
        }
        if now.entries_given_back().is_some()
            && !crd.steps.contains(&UpgradeStep::Install)
            && !self.prepares_only
        {
            crd.steps.push(UpgradeStep::Install);
            crd.is_replaced = true;
        }

        if let Some(UpgradeStep::Try { version }) = crd.steps.first()
            && self.sweep.mode != Mode::Write
        {
            let version = version.clone();
            let can_ask = now.with_trial_of(&released) == now && crd.unreadable.is_empty();
            crd.findings.extend(match can_ask && !crd.is_blocked() {
                true => self.check_conversion(&now, &next).await?,
                false => vec![Finding::from(UpgradeFinding::WebhookNotTried { version }).into()],
            });
        }
        Ok(())
    }

    /// `during` is the CRD while its objects are migrated.
    pub(super) fn bridge<'b>(
        &'b self,
        crd: &CrdUpgrade,
        during: &'b Crd,
        next: &Crd,
    ) -> Bridge<'b> {
        Bridge {
            crd: during,
            options: &self.options,
            retire: self.retired(during, next),
            moves_storage: crd.moves.is_some() || crd.steps.iter().any(UpgradeStep::is_store),
            moves: crd.moves.clone(),
            admission: (self.sweep.mode == Mode::Write).then_some(self.admission),
            // A repair points at the target version, which the release must go on serving.
            repairs: self.repairs && next.resource.serves(during.resource.best_target()),
            ends_before_install: self.prepares_only,
        }
    }

    /// What a search could not see. Some of it blocks, unless the user accepts that.
    pub(super) fn unsearched(&self, references: &ReferenceSearch) -> Vec<FindingGroup> {
        let (mut not_checked, notices) = references.gaps();
        let cannot_search = Finding::Reference(ReferenceFinding::SearchForbidden);
        if self.repairs && notices.iter().any(|group| group.finding == cannot_search) {
            let cause = "this user cannot list every kind, as --repair must".to_owned();
            not_checked.push(Finding::Forbidden { cause }.into());
        }
        [self.unless_accepted(not_checked), notices].concat()
    }

    fn unless_accepted(&self, mut found: Vec<FindingGroup>) -> Vec<FindingGroup> {
        [
            take_accepted(&mut found, self.accepted, ""),
            as_blockers(found),
        ]
        .concat()
    }

    /// The versions that the release takes from the bridge, and those that the user names.
    pub(super) fn retired(&self, bridge: &Crd, next: &Crd) -> BTreeSet<String> {
        let named = bridge.version_plan(Options {
            retire: self.options.retire.clone(),
            ..Options::default()
        });
        let mut retire = Upgrade { now: bridge, next }.leaving();
        // It is unserved, so its entries are converted all the same.
        retire.remove(MOVE_VERSION);
        retire.extend(named.options.retire.into_iter().filter(|version| {
            bridge.resource.version(version).is_some() && version != next.resource.storage()
        }));
        retire
    }

    async fn plan_creation(
        &self,
        crd: &mut CrdUpgrade,
        released: &Definition,
    ) -> Result<(), EditError> {
        if !self.prepares_only {
            crd.steps.push(UpgradeStep::Create);
        }
        match self
            .cluster
            .create_definition(released, Persistence::DryRun)
            .await
        {
            // The installer has rights of its own.
            Err(Failure::Forbidden(_)) if self.prepares_only => Ok(()),
            tried => Ok(tried?),
        }
    }

    /// Sends each edit as a dry run. Only that shows whether the release changes the CRD at all.
    async fn try_out_edits(
        &self,
        crd: &mut CrdUpgrade,
        mut today: Definition,
        released: &Definition,
    ) -> Result<(), EditError> {
        let editor = self.editor(&crd.name);
        let installs = async {
            let install = |now: &Definition| now.upgraded_to(released);
            let differs = editor.try_out_on(&mut today, install).await?;
            if differs {
                let add = |now: &Definition| now.upgraded_without_removal(released);
                editor.try_out_on(&mut today, add).await?;
            }
            Ok(differs)
        };
        let differs = match installs.await {
            // The installer has rights of its own.
            Err(EditError::Failed(Failure::Forbidden(_))) if self.prepares_only => true,
            differs => differs?,
        };
        let has_bridge = matches!(
            crd.steps.first(),
            Some(UpgradeStep::Try { .. } | UpgradeStep::Store { .. })
        );
        crd.is_replaced = differs || has_bridge || crd.moves.is_some();
        let mut now = today.clone();
        let versions = now.versions().to_vec();
        if has_bridge {
            let bridge = bridge_between(&now, released);
            let closure = now.closure_before(&bridge, &self.options.allow_loss)?;
            now = bridge_between(&now.closed(&closure)?, released);
        }
        if let Some(plan) = &crd.moves {
            let moving = now.with_moves_begun(released, plan.conversions.target())?;
            let tried = editor.try_out_on(&mut today, |now| now.with_spec_of(&moving));
            tried.await.map_err(EditError::of_bridge)?;
        } else if crd.is_replaced {
            let closed = now.closed(&now.closure_before(released, &self.options.allow_loss)?)?;
            crd.closes = closed.closed_parts()?;
            if closed.versions() != versions {
                let tried = editor.try_out_on(&mut today, |now| now.with_spec_of(&closed));
                tried.await.map_err(EditError::of_bridge)?;
            }
        }
        if crd.is_replaced && !self.prepares_only {
            crd.steps.push(UpgradeStep::Install);
        }
        Ok(())
    }
}

fn steps_to_bridge(now: &Definition, released: &Definition) -> Vec<UpgradeStep> {
    let version = released.storage().to_owned();
    let is_stored = now.storage() == version;
    let needs_trial = !is_stored && (now.has_webhook() || released.has_webhook());
    let trial = needs_trial.then(|| UpgradeStep::Try {
        version: version.clone(),
    });
    trial
        .into_iter()
        .chain([UpgradeStep::Store { version, is_stored }])
        .collect()
}

fn bridge_between(now: &Definition, released: &Definition) -> Definition {
    now.with_trial_of(released).with_storage_of(released)
}
