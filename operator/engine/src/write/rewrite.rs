//! Carries out one rewrite.

use restow_core::{
    findings::{EntryFinding, Finding, ResourceFinding},
    model::{Mode, ObjectMetadata, VersionPlan, View},
    rewrite::{EntriesInReply, Mutation, Rewrite},
};

use super::{Writer, second_patch::SecondPatch};
use crate::{
    assess::{AssessedObject, Interruption},
    cluster::{Detail, Failure, Persistence, RewritePatch},
};

impl Writer<'_> {
    /// Gives the findings of the write itself. A blocker among them means that it has landed, and
    /// that more is left to do. `assessed` gets the reply's `resourceVersion`.
    pub async fn rewrite(
        &self,
        assessed: &mut AssessedObject<'_>,
        rewrite: &Rewrite,
    ) -> Result<Vec<Finding>, Interruption> {
        let (attempt, foreseen) = self.choose_attempt(assessed, rewrite).await?;
        if self.mode != Mode::Write {
            return Ok(foreseen);
        }
        self.back_up(assessed).await?;
        let objects = self.objects();
        if self.plan.may_grow() {
            // A new default moves the generation, so only content would show a mutator's change.
            assessed.fetch_view(&objects, &attempt.through).await?;
        }
        let before = &assessed.object;
        let view = assessed.evidence.views.get(&attempt.through);
        let detail = if view.is_some() {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let patch = RewritePatch::of(attempt, Persistence::Store, detail);
        let reply = match objects.rewrite(before, patch).await {
            Err(Failure::Unconfirmed(last)) => {
                return self
                    .after_lost_rewrite(before, attempt, rewrite, last)
                    .await;
            }
            reply => reply?,
        };

        let after = ObjectMetadata::parse(&reply)?;
        let entries = EntriesInReply::of(
            &self.plan,
            &before.entries,
            &rewrite.entries,
            &after.entries,
        );
        let of_second_patch = match entries {
            EntriesInReply::Exact | EntriesInReply::Unchanged => Vec::new(),
            EntriesInReply::Temporary if rewrite.leaves_temporary => Vec::new(),
            _ => {
                let mut patch = SecondPatch::after_rewrite(self, before, after.clone(), rewrite);
                if view.is_some() && self.plan.resource.is_built_in() {
                    patch = patch.comparing_with(View::parse(&reply)?);
                }
                patch.put_right(entries).await
            }
        };
        let new_view = View::parse(&reply).ok();
        let views = view.zip(new_view.as_ref());
        let mut findings = self
            .check_values(&attempt.through, (before, &after), views)
            .await;
        findings.extend(of_second_patch);
        let is_written = after.resource_version != before.resource_version;
        if self.plan.options.force && !is_written {
            findings.push(ResourceFinding::AlreadyCurrent.into());
        }
        if entries == EntriesInReply::Unchanged {
            self.dry_runs.borrow_mut().distrust(&rewrite.entries);
            findings.push(EntryFinding::EntriesNotReplaced.into());
        }
        let has_view = view.is_some();
        assessed
            .object
            .resource_version
            .clone_from(&after.resource_version);
        if is_written && !has_view && self.plan.resource.is_built_in() {
            let write = (attempt.through.clone(), after);
            self.uncompared.borrow_mut().push(write);
        }
        Ok(findings)
    }

    /// Many built-in kinds, such as Secrets, have no generation that would show a change of values.
    /// So if a mutator has appeared since the last look, the writes of that time are read from
    /// etcd's history.
    pub async fn compare_recent_writes(&self) {
        let writes = self.uncompared.take();
        if writes.is_empty() || !self.mutators.can_match_now().await {
            return;
        }
        for (through, after) in writes {
            let finding = match self.mutation_by(&through, &after).await {
                Ok(Mutation { lost: None, .. }) => continue,
                Ok(Mutation {
                    lost: Some(paths), ..
                }) => self.values_lost(paths, &through, Some(&after.before_its_write())),
                Err(failure) => Finding::WriteUnverified {
                    cause: failure.to_string(),
                },
            };
            self.cluster.stop().cancel();
            (self.on_damage)(after.name(), finding);
        }
    }

    async fn back_up(&self, assessed: &mut AssessedObject<'_>) -> Result<(), Interruption> {
        if self.backup.is_none() {
            return Ok(());
        }
        let VersionPlan {
            resource, target, ..
        } = &self.plan;
        let is_readable_and_old =
            |version: &&str| resource.can_read(version) && *version != resource.storage();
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
            assessed.fetch_view(&self.objects(), version).await?;
            let view = assessed
                .evidence
                .view(version)
                .map_err(|_| Interruption::Stale)?;
            let saved = self.save(&assessed.object, version, view).await;
            saved.map_err(Interruption::Blocked)?;
        }
        Ok(())
    }
}
