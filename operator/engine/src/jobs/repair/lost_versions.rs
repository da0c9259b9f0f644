//! Ends the outage of a kind that has objects in a version which its CRD no longer has.

use std::{collections::BTreeSet, time::Duration};

use restow_core::{
    findings::{Finding, FindingGroup, Reason, UpgradeFinding},
    model::{Crd, Mode, ObjectName, Options, parse_version_name},
    release::{Definition, Held},
};
use restow_crds::ManagedFields;
use tokio::time::{Instant, sleep};

use super::exposure::{objects_at_risk, outline};
use crate::{
    assess::{Pager, list_finding},
    cluster::{Cluster, Failure, Objects, conflicts::retry_conflicts},
    jobs::{
        check::{Check, CheckQuestion, Depth, ReferenceSearch},
        steps::{Wait, save_all},
    },
    migration::{Job, ProgressReporter, complete},
    sweep::SweepSettings,
    write::crd_editor::{CrdEditor, EditError},
};

const POLL: Duration = Duration::from_millis(250);
const MIN_SCHEMA_PAUSE: Duration = Duration::from_secs(2);
const MAX_SCHEMA_PAUSE: Duration = Duration::from_secs(10);

/// Migrates the objects that are stored in a lost or an unserved version.
pub struct Recovery<'a> {
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub sweep: &'a SweepSettings,
    pub progress: &'a dyn ProgressReporter,
}

/// What a recovery has found and done for one CRD.
#[derive(Default)]
pub struct Recovered {
    /// Those that objects were found in.
    pub versions: Vec<String>,
    /// Those that the CRD has, and that must be served to check what is stored in them.
    unserved: Vec<String>,
    pub rewritten: i64,
    pub findings: Vec<FindingGroup>,
}

impl Recovered {
    fn add(&mut self, finding: impl Into<Finding>) {
        self.findings.push(finding.into().into());
    }

    fn add_error(&mut self, result: Result<(), EditError>) {
        let finding = result.err().and_then(EditError::finding);
        self.findings.extend(finding.map(Into::into));
    }
}

impl Recovery<'_> {
    /// Finds a lost version, and whether restow has the rights to recover it. It changes nothing.
    pub async fn plan(&self, name: &str) -> Recovered {
        let mut planned = Recovered::default();
        let look = async {
            let now = self.cluster.definition(name).await?;
            let (crd, mut lost) = (now.crd()?, now.lost_versions());
            let failure = self.list_all(&crd).await.err();
            lost.extend(failure.and_then(|failure| lost_in(&crd, &failure)));
            planned.unserved = Self::versions_to_read(&crd);
            if !(lost.is_empty() && planned.unserved.is_empty()) {
                planned.versions = lost;
                self.cluster.may_edit(&crd).await?;
                self.cluster.may_trim(&crd).await?;
                self.cluster.may_sweep(&crd.resource).await?;
            }
            Ok(())
        };
        let result = look.await;
        planned.add_error(result);
        if self.sweep.mode != Mode::Write {
            for version in planned.versions.clone() {
                planned.add(UpgradeFinding::LostVersionFound { version });
            }
            let versions = planned.unserved.clone();
            if !versions.is_empty() {
                planned.add(UpgradeFinding::UnservedNotRead { versions });
            }
        }
        planned
    }

    pub async fn run(&self, name: &str, recovered: &mut Recovered) {
        let editor = CrdEditor {
            cluster: self.cluster,
            name,
        };
        let result = self.recover(&editor, recovered).await;
        let is_recovered = matches!(result, Ok(true));
        recovered.add_error(result.map(drop));
        if !is_recovered {
            let result = self.leave_unfinished(name, recovered).await;
            recovered.add_error(result);
        }
        if !recovered.unserved.is_empty() {
            let result = editor.unserve_again().await;
            recovered.add_error(result.map(drop));
        }
    }

    /// Gives whether the CRD is rid of its lost versions.
    async fn recover(
        &self,
        editor: &CrdEditor<'_>,
        recovered: &mut Recovered,
    ) -> Result<bool, EditError> {
        let now = editor.give_back().await?;
        if !recovered.unserved.is_empty() {
            editor
                .make_readable(&recovered.unserved, self.progress)
                .await?;
            // Otherwise the migration of the lost versions takes these along.
            if recovered.versions.is_empty() {
                self.migrate_unserved(editor, recovered).await?;
            }
        }
        if recovered.versions.is_empty() {
            return Ok(true);
        }
        recovered.versions = now.lost_versions();
        self.bring_back(editor, &mut recovered.versions).await?;
        let lost = recovered.versions.clone();
        if lost.is_empty() {
            return Ok(true);
        }
        let wait = Wait {
            settle: self.options.settle,
            progress: self.progress,
        };
        editor.close_lost_versions(wait).await?;
        let options = Options {
            retire: self.options.retire.iter().chain(&lost).cloned().collect(),
            ..self.options.clone()
        };
        let Held::Named(held) = self.expose(editor, &options, recovered).await? else {
            return Ok(false);
        };
        let job = Job {
            crd: editor.name.to_owned(),
            options,
            sweep: self.sweep.clone(),
        };
        let snapshot = complete(self.cluster, job, &*self.progress.follow(editor.name)).await?;
        let is_blocked = snapshot.blockers().next().is_some();
        recovered.rewritten = snapshot.objects.rewritten;
        let findings = snapshot.findings.into_iter();
        recovered
            .findings
            .extend(findings.map(|group| unless_held(group, &held)));
        self.cluster.check_running()?;
        Ok(!is_blocked && self.remove(editor, wait, recovered).await?)
    }

    /// Checks and saves the objects, and then lets clients write those that a write cannot harm.
    /// Gives the others.
    async fn expose(
        &self,
        editor: &CrdEditor<'_>,
        options: &Options,
        recovered: &mut Recovered,
    ) -> Result<Held, EditError> {
        let (mut crd, _) = self.cluster.crd(editor.name).await?;
        let lost = &recovered.versions;
        let unlisted = lost.iter().filter(|version| !crd.stored.lists(version));
        let unlisted = Vec::from_iter(unlisted.cloned());
        crd.stored.listed.extend(unlisted);
        let plan = crd.version_plan(Options {
            managed_fields: ManagedFields::Keep,
            ..options.clone()
        });
        let (held, at_risk) = objects_at_risk(self.cluster, &plan, self.sweep.concurrency).await?;
        save_all(self.cluster, &plan, self.sweep).await?;
        // Only a webhook needs them: without one, entries carry over by name.
        let mut outlines = Vec::new();
        for version in lost.iter().filter(|_| crd.resource.webhook.is_some()) {
            outlines.push((version, outline(self.cluster, &plan, version).await?));
        }

        self.list_as_stored(editor.name, lost).await?;
        let edit = |now: &Definition| {
            let outlined = outlines
                .iter()
                .fold(now.clone(), |crd, (version, outline)| {
                    crd.with_outline(version, outline)
                });
            Ok(outlined.holding(&held))
        };
        if editor.edit(edit).await?.generation() != crd.generation {
            // Nothing shows when each API server has taken a schema up.
            let pause = options.settle.clamp(MIN_SCHEMA_PAUSE, MAX_SCHEMA_PAUSE);
            self.cluster.unless_stopped(sleep(pause)).await?;
        }
        if matches!(held, Held::All) {
            recovered.findings.extend(at_risk.list());
        }
        Ok(held)
    }

    /// References to the versions are left to the rest of the repair: they led nowhere before.
    async fn remove(
        &self,
        editor: &CrdEditor<'_>,
        wait: Wait<'_>,
        recovered: &mut Recovered,
    ) -> Result<bool, EditError> {
        let lost = BTreeSet::from_iter(recovered.versions.iter().cloned());
        let question = CheckQuestion::Remove(&lost);
        let check = Check {
            drops_webhooks: false,
            cluster: self.cluster,
            question,
            allow_loss: self.options.allow_loss.clone(),
            concurrency: self.sweep.concurrency,
            may_dry_run: false,
            references: &ReferenceSearch::anew(self.cluster, question, &[].into(), Depth::Shallow),
            accepted: &[],
            scratch: None,
        };
        let in_the_way = async |_: &Definition| {
            let mut found = check.answer(editor.name, None).await.in_the_way();
            found.retain(|group| group.finding.reason() != Reason::RepairUnfinished);
            found
        };
        let closed = editor.close_lost_versions(wait).await?;
        match closed.verify(in_the_way).await {
            Ok(verified) => {
                let edit = |now: &Definition| now.without_lost_versions(&recovered.versions);
                let left = editor.take_away(&verified, edit).await?;
                editor.confirm(&left.revision(), edit).await?;
                Ok(true)
            }
            Err(found) => {
                recovered.findings.extend(found);
                Ok(false)
            }
        }
    }

    /// A version whose objects were not checked yet goes again, which ends their hold. It has been
    /// closed all along. No stop cancels this.
    async fn leave_unfinished(
        &self,
        name: &str,
        recovered: &mut Recovered,
    ) -> Result<(), EditError> {
        let cluster = &self.cluster.unstoppable();
        let edit = |now: &Definition| {
            let (stored, mut unchecked) = (now.crd()?.stored, now.lost_versions());
            unchecked.retain(|version| !stored.lists(version) && now.holds_all_objects());
            Ok(match unchecked.is_empty() {
                true => now.clone(),
                false => now.without_lost_versions(&unchecked),
            })
        };
        let left = CrdEditor { cluster, name }.edit(edit).await?;
        for version in left.lost_versions() {
            recovered.add(UpgradeFinding::LostVersionKept { version });
        }
        if left.holds_objects() {
            recovered.add(UpgradeFinding::ObjectsHeld);
        }
        Ok(())
    }

    /// Until the kind can be listed. A list names only the first version that it misses.
    async fn bring_back(
        &self,
        editor: &CrdEditor<'_>,
        lost: &mut Vec<String>,
    ) -> Result<(), EditError> {
        let mut edited_at = Instant::now();
        loop {
            let (crd, _) = self.cluster.crd(editor.name).await?;
            let Err(failure) = self.list_all(&crd).await else {
                return Ok(());
            };
            match (lost_in(&crd, &failure), failure) {
                (Some(version), _)
                    if crd.resource.version(&version).is_none() && !lost.contains(&version) =>
                {
                    self.progress
                        .tell(editor.name, &format!("bringing {version} back"));
                    editor
                        .edit(|now| Ok(now.with_lost_version(&version)))
                        .await?;
                    lost.push(version);
                    edited_at = Instant::now();
                }
                // The server has not taken the edit up yet.
                (Some(_), _) if edited_at.elapsed() < self.cluster.patience() => {
                    self.cluster.unless_stopped(sleep(POLL)).await?;
                }
                // Whatever else keeps the kind from being listed is not this repair's to end.
                (None, _) if lost.is_empty() => return Ok(()),
                (None, Failure::ConversionRefused(_) | Failure::ConversionDown(_)) => {
                    return Err(EditError::Blocked(
                        UpgradeFinding::LostVersionNotConverted {
                            version: lost.join(" and "),
                            webhook: crd.resource.webhook.clone().unwrap_or_default(),
                        }
                        .into(),
                    ));
                }
                (_, Failure::Stopped) => return Err(Failure::Stopped.into()),
                (_, failure) => {
                    let plan = crd.version_plan(Options::default());
                    return Err(EditError::Blocked(list_finding(&plan, &failure, None)));
                }
            }
        }
    }

    /// Fails too if some object can be listed only through the version that it is stored in.
    async fn list_all(&self, crd: &Crd) -> Result<(), Failure> {
        let plan = crd.version_plan(Options::default());
        let objects = Objects {
            cluster: self.cluster.clone(),
            resource: &crd.resource,
        };
        let mut pager =
            Pager::new(objects, &plan, Vec::new(), String::new()).through_first_version_alone();
        while pager.next().await?.is_some() {}
        Ok(())
    }

    /// Makes every object due, and keeps anyone from removing the versions again too early.
    async fn list_as_stored(&self, name: &str, versions: &[String]) -> Result<(), EditError> {
        let add = async || {
            let (crd, _) = self.cluster.crd(name).await?;
            self.cluster.add_stored_versions(&crd, versions).await
        };
        Ok(retry_conflicts(add).await?)
    }
}

/// The rule that holds an object refuses restow's own write too.
fn unless_held(group: FindingGroup, held: &BTreeSet<String>) -> FindingGroup {
    let is_held = |object: &String| held.contains(&ObjectName::parse(object).name);
    match group.finding {
        Finding::Invalid { .. } if group.objects.iter().all(is_held) => FindingGroup {
            finding: UpgradeFinding::HeldByName.into(),
            ..group
        },
        _ => group,
    }
}

fn lost_in(crd: &Crd, failure: &Failure) -> Option<String> {
    match failure {
        Failure::StoredInRemoved(api_version) => {
            parse_version_name(crd.resource.version_in(api_version)).ok()
        }
        _ => None,
    }
}
