//! Ends the outage of a kind that has objects in a version which its CRD no longer has.

use std::time::Duration;

use restow_crds::State;
use tokio::time::{Instant, sleep};

use crate::{
    assess::{Pager, list_finding},
    cluster::{Cluster, Failure, Objects},
    completion::{Audience, complete},
    crd_editor::{CrdEditor, EditError},
    migration::Job,
    plan::{
        Crd, Finding, FindingGroup, Mode, ObjectMetadata, Options, Outline, UpgradeFinding, View,
        parse_version_name,
    },
    sweep::SweepSettings,
};

const POLL: Duration = Duration::from_millis(250);
const MIN_SCHEMA_PAUSE: Duration = Duration::from_secs(2);
const MAX_SCHEMA_PAUSE: Duration = Duration::from_secs(10);
const CONFLICT_TRIES: usize = 5;

pub struct Recovery<'a> {
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub sweep: &'a SweepSettings,
    pub audience: &'a dyn Audience,
}

#[derive(Default)]
pub struct Recovered {
    /// Those that objects were found in.
    pub versions: Vec<String>,
    pub rewritten: i64,
    pub findings: Vec<FindingGroup>,
}

impl Recovery<'_> {
    pub async fn run(&self, name: &str) -> Recovered {
        let mut recovered = Recovered::default();
        if let Err(error) = self.recover(name, &mut recovered).await {
            recovered.findings.extend(error.finding().map(Into::into));
        }
        recovered
    }

    async fn recover(&self, name: &str, recovered: &mut Recovered) -> Result<(), EditError> {
        let editor = CrdEditor {
            cluster: self.cluster,
            name,
        };
        if self.sweep.mode != Mode::Write {
            let (crd, _) = self.cluster.crd(name).await?;
            recovered.versions = self.cluster.definition(name).await?.lost_versions();
            recovered.versions.extend(
                self.list_all(&crd)
                    .await
                    .err()
                    .and_then(|failure| lost_in(&crd, &failure)),
            );
            let found = recovered
                .versions
                .iter()
                .cloned()
                .map(|version| UpgradeFinding::LostVersionFound { version });
            recovered
                .findings
                .extend(found.map(|finding| Finding::from(finding).into()));
            return Ok(());
        }
        recovered.versions = editor.give_back().await?.lost_versions();
        self.bring_back(&editor, &mut recovered.versions).await?;
        if recovered.versions.is_empty() {
            return Ok(());
        }
        let lost = &recovered.versions;
        self.list_as_stored(name, lost).await?;
        for version in lost {
            self.outline_schema(&editor, version).await?;
        }
        let job = Job {
            crd: name.to_owned(),
            options: Options {
                retire: self.options.retire.iter().chain(lost).cloned().collect(),
                ..self.options.clone()
            },
            sweep: self.sweep.clone(),
        };
        let snapshot = complete(self.cluster, job, &*self.audience.follow(name)).await?;
        recovered.rewritten = snapshot.objects.rewritten;
        recovered.findings = snapshot.findings;
        let mut reports = snapshot
            .versions
            .iter()
            .filter(|version| lost.contains(&version.name));
        if snapshot.state == State::Done && reports.all(|version| version.removable) {
            editor
                .edit(|now| Ok(now.without_lost_versions(lost)))
                .await?;
        } else {
            let kept = lost
                .iter()
                .cloned()
                .map(|version| UpgradeFinding::LostVersionKept { version });
            recovered
                .findings
                .extend(kept.map(|finding| Finding::from(finding).into()));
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
                    self.audience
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
                (None, Failure::ConversionRefused(_) | Failure::ConversionDown) => {
                    let unlisted = Vec::from_iter(
                        lost.iter()
                            .filter(|version| !crd.stored.lists(version))
                            .cloned(),
                    );
                    editor
                        .edit(|now| Ok(now.without_lost_versions(&unlisted)))
                        .await?;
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

    /// Only a webhook needs it: without one, entries carry over by name.
    async fn outline_schema(&self, editor: &CrdEditor<'_>, version: &str) -> Result<(), EditError> {
        let (crd, _) = self.cluster.crd(editor.name).await?;
        if crd.resource.webhook.is_none() {
            return Ok(());
        }
        let (plan, mut outline) = (crd.version_plan(Options::default()), Outline::default());
        let objects = Objects {
            cluster: self.cluster.clone(),
            resource: &crd.resource,
        };
        let mut pager =
            Pager::new(objects, &plan, vec![version], String::new()).through_first_version_alone();
        while let Some(page) = pager.next().await? {
            for (_, json) in &page.items {
                // The migration names an object that cannot be read.
                let json = json.get().as_bytes();
                let (Ok(object), Ok(view)) = (ObjectMetadata::parse(json), View::parse(json))
                else {
                    continue;
                };
                for entry in object
                    .entries
                    .iter()
                    .filter(|entry| plan.version_of(entry) == version)
                {
                    outline.add(
                        &entry.fields,
                        &view.content,
                        crd.resource.schema(&plan.target),
                    );
                }
            }
        }
        let edited = editor
            .edit(|now| Ok(now.with_outline(version, &outline)))
            .await?;
        if edited.generation() != crd.generation {
            // Nothing shows when each API server has taken a schema up.
            let pause = self
                .options
                .settle
                .clamp(MIN_SCHEMA_PAUSE, MAX_SCHEMA_PAUSE);
            self.cluster.unless_stopped(sleep(pause)).await?;
        }
        Ok(())
    }

    /// Makes every object due, and keeps anyone from removing the versions again too early.
    async fn list_as_stored(&self, name: &str, versions: &[String]) -> Result<(), EditError> {
        for _ in 0..CONFLICT_TRIES {
            let (crd, _) = self.cluster.crd(name).await?;
            match self.cluster.add_stored_versions(&crd, versions).await {
                Err(Failure::Conflict(_)) => {}
                added => return Ok(added?),
            }
        }
        Err(EditError::Blocked(Finding::Contended))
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
