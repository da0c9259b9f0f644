//! Sends the right entries again after a rewrite, to drop restow's temporary ones or to undo
//! damage. Neither a change of the CRD nor a first signal stops it.

use super::writer::Writer;
use crate::{
    cluster::{Detail, Failure, Persistence, RewritePatch},
    plan::{
        Attempt, EntriesInReply, Entry, EntryFinding, Event, Finding, Mutation, ObjectMetadata,
        Restoration, Rewrite, ValueFinding, View, permanent_entries, restore_after_race,
    },
};

const TRIES: usize = 6;

struct SecondPatch<'a> {
    writer: &'a Writer<'a>,
    /// The object before its rewrite.
    before: &'a ObjectMetadata,
    /// The object as it was last seen.
    now: ObjectMetadata,
    wanted: Vec<Entry>,
    is_damaged: bool,
    /// Someone else has written since the rewrite.
    has_raced: bool,
    /// What admission did to values in this patch, or would have done.
    about_values: Vec<Finding>,
}

impl Writer<'_> {
    /// Gives blockers if entries were damaged or are not right in the end, or if a value is at
    /// stake.
    pub(super) async fn put_entries_right(
        &self,
        before: &ObjectMetadata,
        after: ObjectMetadata,
        rewrite: &Rewrite,
        entries: EntriesInReply,
    ) -> Vec<Finding> {
        let mut patch = SecondPatch {
            writer: self,
            before,
            now: after,
            wanted: rewrite.entries.clone(),
            is_damaged: false,
            has_raced: false,
            about_values: Vec::new(),
        };
        patch.note(entries);
        let is_right = patch.send_until_right(rewrite).await;
        let about_entries = match (patch.is_damaged, is_right) {
            (true, true) => Some(patch.damage(Restoration::Done)),
            (true, false) => Some(patch.damage(Restoration::Failed)),
            (false, true) => None,
            (false, false) => Some(EntryFinding::OwnEntryRemains.into()),
        };
        patch
            .about_values
            .into_iter()
            .chain(about_entries)
            .collect()
    }
}

impl SecondPatch<'_> {
    async fn send_until_right(&mut self, rewrite: &Rewrite) -> bool {
        let mut versions = Vec::from_iter(rewrite.attempts.iter().map(|attempt| &attempt.through));
        versions.dedup();
        for (tried, through) in versions.iter().cycle().take(TRIES).enumerate() {
            // The converted entries may be what no longer fits.
            if self.is_damaged && !self.has_raced && tried == TRIES - 1 {
                self.wanted = permanent_entries(&self.before.entries);
            }
            let attempt = Attempt {
                through: through.to_string(),
                entries: self.wanted.clone(),
            };
            let is_in_other_version =
                |entry: &Entry| self.writer.plan.version_of(entry) != *through;
            let can_erase = versions.len() > 1 || self.wanted.iter().any(is_in_other_version);
            let result = if can_erase || self.writer.mutators.can_match().await {
                self.send_after_dry_run(&attempt).await
            } else {
                self.send(&attempt).await.map(Some)
            };
            match result {
                Ok(Some(EntriesInReply::Exact)) | Err(Failure::Deleted) => return true,
                Ok(None) => return false,
                Err(Failure::Conflict(_) | Failure::Unconfirmed(_)) => {
                    self.read_again(through).await;
                    if self.now.uid != self.before.uid {
                        return true;
                    }
                }
                Ok(_) | Err(_) => {}
            }
        }
        false
    }

    /// `None` if the patch would cost a value.
    async fn send_after_dry_run(
        &mut self,
        attempt: &Attempt,
    ) -> Result<Option<EntriesInReply>, Failure> {
        let (entries, reply) = self.exchange(attempt, Persistence::DryRun).await?;
        if entries != EntriesInReply::Exact {
            return Ok(Some(entries));
        }
        if reply.generation != self.now.generation
            && let Some(paths) = self.foresee(attempt).await?.lost
        {
            self.about_values
                .push(ValueFinding::AdmissionWouldLoseData { paths }.into());
            return Ok(None);
        }
        self.send(attempt).await.map(Some)
    }

    /// A mutator can act on the second write in a way that it did not on the first.
    async fn foresee(&self, attempt: &Attempt) -> Result<Mutation, Failure> {
        let Writer {
            plan, unstoppable, ..
        } = self.writer;
        let old = unstoppable
            .get_revision(&attempt.through, &self.now)
            .await?;
        let patch = RewritePatch::of(attempt, Persistence::DryRun, Detail::Content);
        let new = View::parse(&unstoppable.rewrite(&self.now, patch).await?)?;
        Ok(Mutation::between(plan, &attempt.through, &old, &new))
    }

    async fn send(&mut self, attempt: &Attempt) -> Result<EntriesInReply, Failure> {
        let (entries, reply) = self.exchange(attempt, Persistence::Store).await?;
        self.note(entries);
        let checked = self
            .writer
            .check_values(&attempt.through, (&self.now, &reply), None);
        let findings = checked.await;
        self.about_values
            .extend(findings.into_iter().filter(Finding::blocks));
        self.now = reply;
        Ok(entries)
    }

    async fn exchange(
        &self,
        attempt: &Attempt,
        persistence: Persistence,
    ) -> Result<(EntriesInReply, ObjectMetadata), Failure> {
        let patch = RewritePatch::of(attempt, persistence, Detail::Metadata);
        let reply =
            ObjectMetadata::parse(&self.writer.unstoppable.rewrite(&self.now, patch).await?)?;
        let entries = EntriesInReply::of(
            self.writer.plan,
            &self.now.entries,
            &self.wanted,
            &reply.entries,
        );
        Ok((entries, reply))
    }

    /// Takes in what someone else has written. If the read fails, the next try conflicts again.
    async fn read_again(&mut self, through: &str) {
        let json = self
            .writer
            .unstoppable
            .get(through, &self.before.name(), Detail::Metadata)
            .await;
        let Ok(latest) = json.and_then(|json| Ok(ObjectMetadata::parse(&json)?)) else {
            return;
        };
        self.wanted = if self.is_damaged {
            restore_after_race(&self.wanted, &self.now.entries, &latest.entries)
        } else {
            permanent_entries(&latest.entries)
        };
        self.now = latest;
        self.has_raced = true;
    }

    /// Damage is reported as soon as it is seen, since restow can be killed before it is undone.
    fn note(&mut self, entries: EntriesInReply) {
        if entries.is_damage() && !self.is_damaged {
            self.is_damaged = true;
            self.writer.state.record(Event::Damaged {
                name: self.before.name(),
                finding: self.damage(Restoration::UnderWay),
            });
            self.writer.objects.cluster.stop().cancel();
        }
    }

    fn damage(&self, restoration: Restoration) -> Finding {
        let managers = self
            .before
            .entries
            .iter()
            .map(|entry| entry.manager.clone())
            .collect();
        EntryFinding::EntriesDamaged {
            restoration,
            managers,
        }
        .into()
    }
}
