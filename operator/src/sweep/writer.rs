//! Carries out one rewrite, trusting no 200.

use std::cell::RefCell;

use super::{SharedState, SweepSettings, backup, dry_run::DryRunResults, mutators::Mutators};
use crate::{
    assess::{AssessedObject, Interruption},
    cluster::{Cluster, Detail, Failure, Objects, Persistence, RewritePatch},
    plan::{
        EntriesInReply, EntryFinding, Finding, Mode, Mutation, ObjectMetadata, ResourceFinding,
        Rewrite, ValueFinding, VersionPlan, View, has_unexplained_change,
    },
};

pub struct Writer<'a> {
    pub(super) plan: &'a VersionPlan,
    pub(super) settings: &'a SweepSettings,
    pub(super) state: &'a SharedState,
    pub(super) objects: Objects<'a>,
    /// For what must follow a write that has landed, even once the sweep is stopped.
    pub(super) unstoppable: Objects<'a>,
    pub(super) mutators: Mutators<'a>,
    pub(super) dry_runs: RefCell<DryRunResults>,
}

impl<'a> Writer<'a> {
    pub fn new(
        cluster: &Cluster,
        plan: &'a VersionPlan,
        settings: &'a SweepSettings,
        state: &'a SharedState,
    ) -> Self {
        let resource = &*plan.resource;
        Self {
            plan,
            settings,
            state,
            objects: Objects {
                cluster: cluster.clone(),
                resource,
            },
            unstoppable: Objects {
                cluster: cluster.unstoppable(),
                resource,
            },
            mutators: Mutators::new(cluster, resource),
            dry_runs: RefCell::default(),
        }
    }

    /// Gives the findings of the write itself. A blocker among them means that it has landed, and
    /// that more is left to do.
    pub async fn write(
        &self,
        assessed: &mut AssessedObject<'_>,
        rewrite: &Rewrite,
    ) -> Result<Vec<Finding>, Interruption> {
        let (attempt, mut foreseen) = self.choose_attempt(assessed, rewrite).await?;
        let unseen = self
            .mutators
            .can_match_unseen()
            .await
            .then(|| ResourceFinding::SecretsNotCompared.into());
        if self.settings.mode != Mode::Write {
            foreseen.extend(unseen);
            return Ok(foreseen);
        }
        self.back_up(assessed).await?;
        if self.plan.may_grow() {
            // A new default moves the generation, so only content would show a mutator's change.
            assessed.fetch_view(&self.objects, &attempt.through).await?;
        }
        let before = &assessed.object;
        let view = assessed.evidence.views.get(&attempt.through);
        let detail = if view.is_some() {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let patch = RewritePatch::of(attempt, Persistence::Store, detail);
        let reply = match self.objects.rewrite(before, patch).await {
            Err(Failure::Unconfirmed(last)) => {
                return self.after_lost_reply(before, attempt, rewrite, last).await;
            }
            reply => reply?,
        };

        let after = ObjectMetadata::parse(&reply)?;
        let entries =
            EntriesInReply::of(self.plan, &before.entries, &rewrite.entries, &after.entries);
        let of_second_patch = match entries {
            EntriesInReply::Exact | EntriesInReply::Unchanged => Vec::new(),
            _ => {
                self.put_entries_right(before, after.clone(), rewrite, entries)
                    .await
            }
        };
        let views = view.zip(View::parse(&reply).ok());
        let mut findings = self
            .check_values(&attempt.through, (before, &after), views)
            .await;
        findings.extend(of_second_patch.into_iter().chain(unseen));
        if self.plan.options.force && after.resource_version == before.resource_version {
            findings.push(ResourceFinding::AlreadyCurrent.into());
        }
        if entries == EntriesInReply::Unchanged {
            self.dry_runs.borrow_mut().distrust(&rewrite.entries);
            findings.push(EntryFinding::EntriesNotReplaced.into());
        }
        Ok(findings)
    }

    /// What a write that has landed did to the object's values.
    pub(super) async fn check_values(
        &self,
        through: &str,
        (before, after): (&ObjectMetadata, &ObjectMetadata),
        views: Option<(&View, View)>,
    ) -> Vec<Finding> {
        let mutation = match views {
            Some((old, new)) => Mutation::between(self.plan, through, old, &new),
            None => self.mutation_without_views(through, before, after).await,
        };
        let Mutation { lost, mut notices } = mutation;
        let Some(paths) = lost else { return notices };
        // On its way to storage and back, a webhook can move values that it keeps.
        notices.push(if self.plan.resource.converts_by_webhook_from(through) {
            ValueFinding::ChangedByAdmission { paths }.into()
        } else {
            ValueFinding::ValuesLost {
                paths,
                earlier: self.objects.path_of_revision(through, before),
            }
            .into()
        });
        notices
    }

    async fn mutation_without_views(
        &self,
        through: &str,
        before: &ObjectMetadata,
        after: &ObjectMetadata,
    ) -> Mutation {
        if has_unexplained_change(self.plan, before, after) {
            self.mutators.note_change();
            let old = self.unstoppable.get_revision(through, before).await;
            let new = self.unstoppable.get_revision(through, after).await;
            if let (Ok(old), Ok(new)) = (old, new) {
                return Mutation::between(self.plan, through, &old, &new);
            }
        }
        Mutation::in_metadata(self.plan, before, after)
    }

    async fn back_up(&self, assessed: &mut AssessedObject<'_>) -> Result<(), Interruption> {
        let Some(root) = &self.settings.backup else {
            return Ok(());
        };
        let VersionPlan {
            resource, target, ..
        } = self.plan;
        let is_readable_and_old =
            |version: &&str| resource.serves(version) && *version != resource.storage();
        let mut versions: Vec<_> = self
            .plan
            .possibly_stored()
            .filter(is_readable_and_old)
            .collect();
        // An old version does not show what was written through the target.
        let mut entry_versions = assessed
            .object
            .entries
            .iter()
            .map(|entry| self.plan.version_of(entry));
        if versions.is_empty() || entry_versions.any(|version| version == target) {
            versions.push(target);
        }
        for version in versions {
            assessed.fetch_view(&self.objects, version).await?;
            let view = assessed
                .evidence
                .view(version)
                .map_err(|_| Interruption::Stale)?;
            let saved = backup::save(root, &resource.name(), &assessed.object, version, view).await;
            saved.map_err(Interruption::Blocked)?;
        }
        Ok(())
    }
}
