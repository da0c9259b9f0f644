//! Sends the right entries again after a write, to drop restow's temporary ones or to undo damage.
//! Neither a change of the CRD nor a first signal stops it.

use restow_core::{
    findings::{EntryFinding, Finding, Restoration, ValueFinding},
    model::{Entry, ObjectMetadata, View, WholeObject, permanent_entries},
    rewrite::{Attempt, EntriesInReply, Mutation, Rewrite, restore_after_race},
};

use super::Writer;
use crate::cluster::{Detail, Failure, Persistence, RewritePatch};

const TRIES: usize = 6;

/// The patch that follows a write whose entries did not come back as they were meant.
pub struct SecondPatch<'a> {
    writer: &'a Writer<'a>,
    /// The versions that it can go through, best first.
    versions: Vec<&'a str>,
    /// The object before the first write.
    before: &'a ObjectMetadata,
    /// The object as it was last seen.
    now: ObjectMetadata,
    /// Its content, if values are compared in each reply. Otherwise the generation must do.
    view: Option<View>,
    wanted: Vec<Entry>,
    is_damaged: bool,
    /// Someone else has written since the first write.
    has_raced: bool,
    /// What admission did to values in this patch, or would have done.
    about_values: Vec<Finding>,
}

struct Reply {
    entries: EntriesInReply,
    object: ObjectMetadata,
    view: Option<View>,
}

impl<'a> SecondPatch<'a> {
    pub fn after_rewrite(
        writer: &'a Writer<'a>,
        before: &'a ObjectMetadata,
        now: ObjectMetadata,
        rewrite: &'a Rewrite,
    ) -> Self {
        let mut versions = Vec::from_iter(rewrite.attempts.iter().map(|it| it.through.as_str()));
        versions.dedup();
        Self::new(writer, versions, before, now, rewrite.entries.clone())
    }

    /// For a kind that may have no generation to show a change of values.
    pub fn comparing_with(self, now: View) -> Self {
        Self {
            view: Some(now),
            ..self
        }
    }

    /// Edits reach kinds that have no generation, such as Secrets.
    pub fn after_edit(
        writer: &'a Writer<'a>,
        through: &'a str,
        before: &'a ObjectMetadata,
        now: WholeObject,
        wanted: Vec<Entry>,
    ) -> Self {
        Self::new(writer, vec![through], before, now.metadata, wanted).comparing_with(now.view)
    }

    fn new(
        writer: &'a Writer<'a>,
        versions: Vec<&'a str>,
        before: &'a ObjectMetadata,
        now: ObjectMetadata,
        wanted: Vec<Entry>,
    ) -> Self {
        Self {
            writer,
            versions,
            before,
            now,
            view: None,
            wanted,
            is_damaged: false,
            has_raced: false,
            about_values: Vec::new(),
        }
    }

    /// `entries` is how the first write has left them. Gives blockers if they were damaged or are
    /// not right in the end, or if a value is at stake.
    pub async fn put_right(mut self, entries: EntriesInReply) -> Vec<Finding> {
        self.note(entries);
        let is_right = self.send_until_right().await;
        let about_entries = match (self.is_damaged, is_right) {
            (true, true) => Some(self.damage(Restoration::Done)),
            (true, false) => Some(self.damage(Restoration::Failed)),
            (false, true) => None,
            (false, false) => Some(EntryFinding::OwnEntryRemains.into()),
        };
        self.about_values.into_iter().chain(about_entries).collect()
    }

    async fn send_until_right(&mut self) -> bool {
        let versions = self.versions.clone();
        for (tried, through) in versions.iter().cycle().take(TRIES).enumerate() {
            // The new entries may be what no longer fits.
            let earlier = &self.before.entries;
            if self.is_damaged && !self.has_raced && tried == TRIES - 1 && !earlier.is_empty() {
                self.wanted = permanent_entries(earlier);
            }
            let attempt = Attempt {
                last_applied: None,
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
                Err(failure @ (Failure::Conflict(_) | Failure::Unconfirmed(_))) => {
                    let may_have_landed = matches!(failure, Failure::Unconfirmed(_));
                    self.read_again(through, may_have_landed).await;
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
        let reply = self.exchange(attempt, Persistence::DryRun).await?;
        if reply.entries != EntriesInReply::Exact {
            return Ok(Some(reply.entries));
        }
        if let Some(paths) = self.foresee(attempt, &reply).await?.lost {
            self.about_values
                .push(ValueFinding::AdmissionWouldLoseData { paths }.into());
            return Ok(None);
        }
        self.send(attempt).await.map(Some)
    }

    /// A mutator can act on the second write in a way that it did not on the first.
    async fn foresee(&self, attempt: &Attempt, dry_run: &Reply) -> Result<Mutation, Failure> {
        let between = |old: &View, new: &View| {
            Mutation::between(&self.writer.plan, &attempt.through, old, new)
        };
        if let (Some(old), Some(new)) = (&self.view, &dry_run.view) {
            return Ok(between(old, new));
        }
        if dry_run.object.generation == self.now.generation {
            return Ok(Mutation::default());
        }
        let objects = self.writer.unstoppable();
        let old = objects.get_revision(&attempt.through, &self.now).await?;
        let patch = RewritePatch::of(attempt, Persistence::DryRun, Detail::Content);
        let new = View::parse(&objects.rewrite(&self.now, patch).await?)?;
        Ok(between(&old, &new))
    }

    async fn send(&mut self, attempt: &Attempt) -> Result<EntriesInReply, Failure> {
        let reply = self.exchange(attempt, Persistence::Store).await?;
        self.note(reply.entries);
        let views = self.view.as_ref().zip(reply.view.as_ref());
        let checked = self
            .writer
            .check_values(&attempt.through, (&self.now, &reply.object), views);
        let findings = checked.await;
        self.about_values
            .extend(findings.into_iter().filter(Finding::blocks));
        (self.now, self.view) = (reply.object, reply.view);
        Ok(reply.entries)
    }

    async fn exchange(
        &self,
        attempt: &Attempt,
        persistence: Persistence,
    ) -> Result<Reply, Failure> {
        let patch = RewritePatch::of(attempt, persistence, self.detail());
        let json = self.writer.unstoppable().rewrite(&self.now, patch).await?;
        let (object, view) = self.parse(&json)?;
        let plan = &self.writer.plan;
        Ok(Reply {
            entries: EntriesInReply::of(plan, &self.now.entries, &self.wanted, &object.entries),
            object,
            view,
        })
    }

    /// Takes in what someone else has written. If the read fails, the next try conflicts again.
    async fn read_again(&mut self, through: &str, may_have_landed: bool) {
        let (objects, name) = (self.writer.unstoppable(), self.before.name());
        let json = objects.get(through, &name, self.detail()).await;
        let Ok((latest, view)) = json.and_then(|json| self.parse(&json)) else {
            return;
        };
        let is_erased = latest.entries.is_empty() && !self.wanted.is_empty();
        if may_have_landed && is_erased && latest.uid == self.before.uid {
            self.note(EntriesInReply::Wrong);
        }
        self.wanted = if self.is_damaged {
            restore_after_race(&self.wanted, &self.now.entries, &latest.entries)
        } else {
            permanent_entries(&latest.entries)
        };
        (self.now, self.view) = (latest, view);
        self.has_raced = true;
    }

    fn detail(&self) -> Detail {
        match self.view {
            Some(_) => Detail::Content,
            None => Detail::Metadata,
        }
    }

    fn parse(&self, json: &[u8]) -> Result<(ObjectMetadata, Option<View>), Failure> {
        let view = self.view.as_ref().map(|_| View::parse(json));
        Ok((ObjectMetadata::parse(json)?, view.transpose()?))
    }

    fn note(&mut self, entries: EntriesInReply) {
        if entries.is_damage() && !self.is_damaged {
            self.is_damaged = true;
            (self.writer.on_damage)(self.before.name(), self.damage(Restoration::UnderWay));
            self.writer.cluster.stop().cancel();
        }
    }

    fn damage(&self, restoration: Restoration) -> Finding {
        let entries = permanent_entries(&self.before.entries);
        let all = entries.iter().chain(&self.wanted);
        EntryFinding::EntriesDamaged {
            restoration,
            managers: all.map(|entry| entry.manager.clone()).collect(),
        }
        .into()
    }
}
