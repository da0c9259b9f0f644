//! Finds each CRD's steps, and all that would stop one of them. It changes nothing.

use std::collections::BTreeSet;

use restow_core::{
    findings::{Finding, FindingGroup, UpgradeFinding},
    model::{Crd, Mode, Options},
    release::{Definition, Upgrade},
};

use super::{
    CrdUpgrade, CrdVersions, UpgradeJob, UpgradeOutcome, UpgradeStep,
    judge::{is_cured_by_migration, is_reference, note_converted_entries},
};
use crate::{
    cluster::{Failure, Persistence},
    jobs::{
        check::{
            Check, CheckQuestion, ReferenceSearch, judge_install, left_behind, take_accepted,
            unserved_in_cluster,
        },
        repair::check_rights,
    },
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
        let crds = names.into_iter().map(|name| CrdUpgrade {
            name,
            ..CrdUpgrade::default()
        });
        let mut outcome = UpgradeOutcome {
            crds: crds.collect(),
            ..UpgradeOutcome::default()
        };
        self.for_each(&mut outcome, async |crd| self.plan_crd(&check, crd).await)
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

    async fn plan_crd(&self, check: &Check<'_>, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let released = self.released(&crd.name)?;
        let now = match self.cluster.definition(&crd.name).await {
            Err(Failure::Deleted) => {
                crd.findings = self.judge(check.answer(&crd.name).await, &crd.steps);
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
        let bridge = if (Upgrade {
            now: &today,
            next: &next,
        })
        .needs_bridge()
        {
            crd.steps = steps_to_bridge(&now, &today, &released);
            bridge_between(&now, &released).crd()?
        } else {
            today.clone()
        };
        let mut answer = check.answer(&crd.name).await;
        self.cluster.check_running()?;

        let retire = self.retired(&bridge, &next);
        let is_retired =
            |version: &String| retire.contains(version) || !next.resource.serves(version);
        let ends =
            |group: &mut FindingGroup| group.finding.ends_by_retiring().is_some_and(is_retired);
        let is_due = answer.problems.extract_if(.., ends).count() > 0
            || answer
                .problems
                .iter()
                .any(|group| is_cured_by_migration(&group.finding));
        if is_due
            || !crd.steps.is_empty()
            || today.needs_trim()
            || !retire.is_empty()
            || self.options.force
        {
            crd.steps.push(UpgradeStep::Migrate {
                retire: retire.iter().cloned().collect(),
            });
            note_converted_entries(&mut answer, &bridge.version_plan(self.options.clone()));
            self.cluster.may_sweep(&bridge.resource).await?;
            self.cluster.may_trim(&today).await?;
        }
        self.plan_reading(crd, (&today, &bridge), &mut answer)
            .await?;
        // They can also name a version that the installer has removed already.
        let mut found = answer.problems.iter().chain(&answer.notices);
        let needs_repair = !retire.is_empty() || found.any(|group| is_reference(&group.finding));
        // A repair points at the target version, which the release must go on serving.
        if self.repairs && needs_repair && next.resource.serves(bridge.resource.best_target()) {
            crd.steps.push(UpgradeStep::Repair);
            if let Some(references) = check.references.found() {
                check_rights(self.cluster, references, &bridge, &retire).await?;
            }
        }
        let tried_out = self.try_out_edits(crd, &released).await;
        // The installer sends the release as it is, without what restow would keep of the
        // cluster's.
        if self.prepares_only && tried_out.is_ok() {
            let upgrade = Upgrade {
                now: &today,
                next: &next,
            };
            judge_install(
                self.cluster,
                upgrade,
                &self.release.crds[&crd.name],
                &mut answer,
            )
            .await;
        }
        crd.findings = self.judge(answer, &crd.steps);
        tried_out?;
        if now.entries_given_back().is_some()
            && !crd.steps.contains(&UpgradeStep::Install)
            && !self.prepares_only
        {
            crd.steps.push(UpgradeStep::Install);
            crd.is_replaced = true;
        }

        match crd.steps.first() {
            Some(UpgradeStep::Try { version }) if self.sweep.mode != Mode::Write => {
                let version = version.clone();
                crd.findings
                    .push(Finding::from(UpgradeFinding::WebhookNotTried { version }).into());
            }
            Some(UpgradeStep::Store {
                is_stored: false, ..
            }) if now.has_webhook() && !crd.is_blocked() && crd.unreadable.is_empty() => {
                crd.findings
                    .extend(self.check_conversion(&today, &next).await?);
            }
            _ => {}
        }
        Ok(())
    }

    /// The versions that the release takes from the bridge, and those that the user names.
    pub(super) fn retired(&self, bridge: &Crd, next: &Crd) -> BTreeSet<String> {
        let named = bridge.version_plan(Options {
            retire: self.options.retire.clone(),
            ..Options::default()
        });
        let mut retire = Upgrade { now: bridge, next }.leaving();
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
        released: &Definition,
    ) -> Result<(), EditError> {
        let editor = self.editor(&crd.name);
        let installs = async {
            let differs = editor.try_out(|now| now.upgraded_to(released)).await?;
            if differs {
                editor
                    .try_out(|now| now.upgraded_without_removal(released))
                    .await?;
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
        crd.is_replaced = differs || has_bridge;
        let mut now = self.cluster.definition(&crd.name).await?;
        let versions = now.versions().to_vec();
        if has_bridge {
            let bridge = bridge_between(&now, released);
            let closure = now.closure_before(&bridge, &self.options.allow_loss)?;
            now = bridge_between(&now.closed(&closure)?, released);
        }
        if crd.is_replaced {
            let closed = now.closed(&now.closure_before(released, &self.options.allow_loss)?)?;
            crd.closes = closed.closed_parts()?;
            if closed.versions() != versions {
                editor.try_out(|now| now.with_spec_of(&closed)).await?;
            }
        }
        if crd.is_replaced && !self.prepares_only {
            crd.steps.push(UpgradeStep::Install);
        }
        Ok(())
    }
}

fn steps_to_bridge(now: &Definition, today: &Crd, released: &Definition) -> Vec<UpgradeStep> {
    let version = released.storage().to_owned();
    // The webhook can be asked about a closed version only once it is reopened.
    let is_closed = today
        .resource
        .version(&version)
        .is_some_and(|version| version.is_closed);
    let needs_trial = now.with_trial_of(released) != *now || (is_closed && now.has_webhook());
    let trial = needs_trial.then(|| UpgradeStep::Try {
        version: version.clone(),
    });
    let is_stored = now.storage() == version;
    trial
        .into_iter()
        .chain([UpgradeStep::Store { version, is_stored }])
        .collect()
}

fn bridge_between(now: &Definition, released: &Definition) -> Definition {
    now.with_trial_of(released).with_storage_of(released)
}
