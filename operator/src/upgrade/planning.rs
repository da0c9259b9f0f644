//! Finds each CRD's steps, and all that would stop one of them. It changes nothing.

use std::collections::BTreeSet;

use restow_crds::ManagedFields;

use super::{CrdUpgrade, Outcome, Standing, Step, UpgradeJob};
use crate::{
    check::{Answer, Check, CheckQuestion, ReferenceSearch, take_accepted, unserved_in_cluster},
    cluster::{Failure, Persistence},
    crd_editor::EditError,
    plan::{
        Crd, Definition, EntryFinding, Finding, FindingGroup, Mode, Options, Reason,
        ReferenceFinding, ReleaseFinding, RemovalFinding, Severity, Upgrade, UpgradeFinding,
        ValueFinding,
    },
};

impl UpgradeJob<'_> {
    pub(super) async fn plan(&self) -> Outcome {
        let names = BTreeSet::from_iter(self.release.crds.keys().cloned());
        let question = CheckQuestion::Release(self.release);
        let references =
            ReferenceSearch::start(self.cluster, question, &names, self.depth, None).await;
        let check = Check {
            cluster: self.cluster,
            question,
            allow_loss: self.options.allow_loss.clone(),
            concurrency: self.sweep.concurrency,
            may_dry_run: true,
            references: &references,
            upgrade: Some(&self.options),
        };
        let crds = names.into_iter().map(|name| CrdUpgrade {
            name,
            ..CrdUpgrade::default()
        });
        let mut outcome = Outcome {
            crds: crds.collect(),
            findings: Vec::new(),
        };
        self.for_each(&mut outcome, async |crd| self.plan_crd(&check, crd).await)
            .await;

        let (mut not_checked, mut notices) = references.gaps();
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
        notices.extend(unknown.map(|version| Finding::NoSuchVersion { version }.into()));
        match unserved_in_cluster(self.cluster, self.release).await {
            Ok(problems) => not_checked.extend(problems.into_iter().map(|(_, problem)| problem)),
            Err(failure) => not_checked.push(failure.finding().into()),
        }
        let cannot_search = Finding::Reference(ReferenceFinding::SearchForbidden);
        if self.repairs && notices.iter().any(|group| group.finding == cannot_search) {
            let cause = "this user cannot list every kind, as --repair must".to_owned();
            not_checked.push(Finding::Forbidden { cause }.into());
        }
        outcome
            .findings
            .extend(take_accepted(&mut not_checked, self.accepted));
        outcome
            .findings
            .extend(not_checked.into_iter().map(as_blocker).chain(notices));
        outcome
    }

    async fn plan_crd(&self, check: &Check<'_>, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let released = self.released(&crd.name)?;
        let now = match self.cluster.definition(&crd.name).await {
            Err(Failure::Deleted) => {
                crd.findings =
                    self.judge(check.answer(&crd.name).await, &crd.steps, &BTreeSet::new());
                return self.plan_creation(crd, &released).await;
            }
            now => now?,
        };
        let (today, next) = (now.crd()?, released.crd()?);
        crd.standing = Some(Standing::of(&today));
        crd.checked_versions = now.versions().to_vec();
        let bridge = if (Upgrade {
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
        let answer = check.answer(&crd.name).await;
        self.cluster.check_running()?;

        let retire = self.retired(&bridge, &next);
        let is_due = answer
            .problems
            .iter()
            .any(|group| is_cured_by_migration(&group.finding));
        if is_due
            || !crd.steps.is_empty()
            || today.needs_trim()
            || !retire.is_empty()
            || self.options.force
        {
            crd.steps.push(Step::Migrate {
                retire: retire.iter().cloned().collect(),
            });
            self.cluster.may_sweep(&bridge.resource).await?;
            self.cluster.may_trim(&today).await?;
        }
        // A repair points at the target version, which the release must go on serving.
        if self.repairs && !retire.is_empty() && next.resource.serves(bridge.resource.best_target())
        {
            crd.steps.push(Step::Repair);
        }
        let tried_out = self.try_out_edits(crd, &released).await;
        crd.findings = self.judge(answer, &crd.steps, &retire);
        tried_out?;
        if now.entries_given_back().is_some()
            && !crd.steps.contains(&Step::Install)
            && !self.prepares_only
        {
            crd.steps.push(Step::Install);
        }

        match crd.steps.first() {
            Some(Step::Try { version }) if self.sweep.mode != Mode::Write => {
                let version = version.clone();
                crd.findings
                    .push(Finding::from(UpgradeFinding::WebhookNotTried { version }).into());
            }
            Some(Step::Store {
                is_stored: false, ..
            }) if now.has_webhook() && !crd.is_blocked() => {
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
            crd.steps.push(Step::Create);
            self.cluster
                .create_definition(released, Persistence::DryRun)
                .await?;
        }
        Ok(())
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
            Err(EditError::Failed(Failure::Forbidden(_))) if self.prepares_only => false,
            differs => differs?,
        };
        let has_bridge = matches!(
            crd.steps.first(),
            Some(Step::Try { .. } | Step::Store { .. })
        );
        if has_bridge {
            editor.try_out(|now| bridge_between(now, released)).await?;
        }
        if (differs || has_bridge) && !self.prepares_only {
            crd.steps.push(Step::Install);
        }
        Ok(())
    }

    /// What is left of a check's findings once these steps are taken into account.
    fn judge(
        &self,
        mut answer: Answer,
        steps: &[Step],
        retired: &BTreeSet<String>,
    ) -> Vec<FindingGroup> {
        let has_bridge = steps.iter().any(|step| matches!(step, Step::Store { .. }));
        let migrates = steps
            .iter()
            .any(|step| matches!(step, Step::Migrate { .. }));
        if steps.contains(&Step::Install) {
            answer
                .problems
                .extend(helm_releases_left_behind(&mut answer.notices));
        }
        answer.accept(self.accepted);
        answer
            .problems
            .retain(|group| match group.finding.reason() {
                Reason::RetiringTarget => !has_bridge,
                Reason::StillNamed if self.options.managed_fields == ManagedFields::Keep => true,
                Reason::StillReferenced | Reason::InHelmRelease => !steps.contains(&Step::Repair),
                _ => !is_cured_by_migration(&group.finding),
            });
        answer.blockers.retain(|group| {
            let is_foreseen = !has_bridge || holds_in_any_version(&group.finding);
            migrates && is_foreseen && group.finding.reason() != Reason::StillServed
        });
        answer.notices.retain(|group| match &group.finding {
            Finding::Release(ReleaseFinding::ReleaseDefaultsFields { lacked_by, .. }) => {
                !retired.contains(lacked_by)
            }
            _ => !is_cured_by_migration(&group.finding),
        });
        let stops = [answer.problems, answer.blockers, answer.not_checked].concat();
        stops
            .into_iter()
            .map(as_blocker)
            .chain(answer.notices)
            .collect()
    }
}

fn steps_to_bridge(now: &Definition, released: &Definition) -> Vec<Step> {
    let version = released.storage().to_owned();
    let trial = (now.with_trial_of(released) != *now).then(|| Step::Try {
        version: version.clone(),
    });
    let is_stored = now.storage() == version;
    trial
        .into_iter()
        .chain([Step::Store { version, is_stored }])
        .collect()
}

fn bridge_between(now: &Definition, released: &Definition) -> Definition {
    now.with_trial_of(released).with_storage_of(released)
}

fn is_cured_by_migration(finding: &Finding) -> bool {
    matches!(
        finding,
        Finding::Removal(RemovalFinding::StillStored { .. })
            | Finding::Removal(RemovalFinding::UnservedButInUse { .. })
            | Finding::UnprovenTrim { .. }
            | Finding::Removal(RemovalFinding::StillNamed { .. })
            | Finding::EntriesInRemovedVersion { .. }
    )
}

/// Helm gets past its own record only if it is Helm that removes the version.
fn helm_releases_left_behind(notices: &mut Vec<FindingGroup>) -> Vec<FindingGroup> {
    let mut problems = Vec::new();
    notices.retain(|group| {
        let Finding::Reference(ReferenceFinding::InHelmReleaseOfCrd { version }) = &group.finding
        else {
            return true;
        };
        let finding = ReferenceFinding::InHelmRelease {
            version: version.clone(),
            severity: Severity::Blocker,
        };
        problems.push(FindingGroup {
            finding: Finding::Reference(finding),
            ..group.clone()
        });
        false
    });
    problems
}

/// The dry runs go to today's storage version. What they show about its schema says nothing of
/// the next one's.
fn holds_in_any_version(finding: &Finding) -> bool {
    matches!(
        finding,
        Finding::Value(ValueFinding::AdmissionWouldLoseData { .. })
            | Finding::Entry(EntryFinding::EntryKeysStripped)
    ) || !matches!(
        finding.reason(),
        Reason::WouldLoseData
            | Reason::WouldLoseOwners
            | Reason::UnmappedOwnership
            | Reason::Invalid
            | Reason::StillWritten
    )
}

/// A check can count as a problem what is only a notice to a migration.
fn as_blocker(group: FindingGroup) -> FindingGroup {
    match group.finding.blocks() {
        true => group,
        false => FindingGroup {
            finding: UpgradeFinding::InTheWay(Box::new(group.finding)).into(),
            ..group
        },
    }
}
