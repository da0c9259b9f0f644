//! Carries out one edit: the object's values, then its status, then its entries.
//!
//! A write makes the writer the owner of what it changes. So the first records who must own each
//! field, and the last gives the fields back. If restow is killed in between, any later run can.

use restow_core::{
    findings::{EntryFinding, Finding},
    model::{Endpoint, Mode, WholeObject, has_temporary, mark_of_move, permanent_entries},
    rewrite::{CHECK_SIZE_ABOVE, Edit, EntriesInReply, outgrows_etcd},
};

use super::{WriteError, Writer, second_patch::SecondPatch};
use crate::cluster::{Detail, Failure, Objects, Persistence};

/// An edit whose dry runs have lost nothing.
pub struct TriedEdit<'e>(Edit<'e>);

impl Writer<'_> {
    pub async fn try_edit<'e>(&self, edit: Edit<'e>) -> Result<TriedEdit<'e>, WriteError> {
        let objects = self.objects();
        let reply = match self.send_values(&edit, Persistence::DryRun).await {
            Err(refusal @ (Failure::Invalid(_) | Failure::Denied(..))) => {
                // A webhook can quote the old values as well as the new ones.
                let live = edit.live.as_ref().map(|live| &live.view.content);
                let contents = Vec::from_iter(live.into_iter().chain([&edit.content]));
                let cause = refusal.refusal_of(&contents, &self.plan.resource, edit.through);
                return Err(WriteError::Refused { cause });
            }
            reply => reply?,
        };
        // A built-in kind is stored in a form that is smaller than its JSON.
        let size = edit.live.as_ref().map_or(0, |live| live.view.bytes);
        if outgrows_etcd(size, reply.view.bytes) && !self.plan.resource.is_built_in() {
            return Err(Failure::TooLarge.into());
        }
        let mut lost = edit.lost_values(&self.plan, &reply, Endpoint::Main);
        // An object that is still to be created has nothing to try a status on.
        if let Some(live) = edit
            .live
            .as_ref()
            .filter(|_| edit.has_new_status(&self.plan))
        {
            let reply = send_status(&objects, &edit, live, Persistence::DryRun).await?;
            lost.extend(edit.lost_values(&self.plan, &reply, Endpoint::Status));
        }
        if let Some(paths) = edit.shown(&self.plan, &lost) {
            let through = edit.through.to_owned();
            return Err(WriteError::WouldLoseValues { through, paths });
        }
        match edit.entries_in(&self.plan, &reply) {
            EntriesInReply::Exact | EntriesInReply::Temporary => Ok(TriedEdit(edit)),
            _ => Err(WriteError::WouldLoseEntries),
        }
    }

    /// For one of many edits that differ only in their values. As with a rewrite, there is a dry run
    /// for the first, and where the size or a mutator makes an object a case of its own.
    pub async fn try_edit_at_risk<'e>(&self, edit: Edit<'e>) -> Result<TriedEdit<'e>, WriteError> {
        let is_large = edit.content.to_string().len() > CHECK_SIZE_ABOVE;
        if !is_large
            && !self.mutators.can_match().await
            && self.dry_runs.borrow().can_skip(&edit.entries)
        {
            return Ok(TriedEdit(edit));
        }
        let tried = self.try_edit(edit).await?;
        self.dry_runs.borrow_mut().trust(&tried.0.entries);
        Ok(tried)
    }

    pub async fn edit(&self, tried: TriedEdit<'_>) -> Result<(), WriteError> {
        self.send_edit(tried, true).await
    }

    /// Leaves it to a later migration to give the fields back.
    pub async fn edit_values_alone(&self, tried: TriedEdit<'_>) -> Result<(), WriteError> {
        self.send_edit(tried, false).await
    }

    async fn send_edit(
        &self,
        TriedEdit(edit): TriedEdit<'_>,
        gives_back: bool,
    ) -> Result<(), WriteError> {
        if self.mode != Mode::Write {
            return Ok(());
        }
        if let Some(live) = &edit.live {
            self.save(&live.metadata, edit.through, &live.view).await?;
        }
        let mut now = match self.send_values(&edit, Persistence::Store).await {
            Err(Failure::Unconfirmed(gave_up)) => self.after_lost_edit(&edit, gave_up).await?,
            reply => reply?,
        };
        let live = edit.live.as_ref().map(|live| &live.metadata);
        let before = live.unwrap_or(&now.metadata).clone();
        let earlier = live.map(|_| now.metadata.before_its_write());
        let loss_in = |reply: &WholeObject, endpoint| {
            let lost = edit.lost_values(&self.plan, reply, endpoint);
            let paths = edit.shown(&self.plan, &lost)?;
            Some(self.values_lost(paths, edit.through, earlier.as_ref()))
        };
        let mut findings = Vec::from_iter(loss_in(&now, Endpoint::Main));
        let mut entries = edit.entries_in(&self.plan, &now);

        let mut lacks_status = edit.has_new_status(&self.plan) && !edit.has_status_of(&now);
        if lacks_status
            && !entries.is_damage()
            && let Some(reply) = self.write_status(&edit, &now).await
        {
            findings.extend(loss_in(&reply, Endpoint::Status));
            entries = edit.entries_in(&self.plan, &reply);
            (now, lacks_status) = (reply, false);
        }
        if entries != EntriesInReply::Exact && (gives_back || entries != EntriesInReply::Temporary)
        {
            let mut wanted = edit.entries.clone();
            wanted.extend((!gives_back).then(|| mark_of_move(&self.plan.resource)));
            let patch = SecondPatch::after_edit(self, edit.through, &before, now, wanted);
            findings.extend(patch.put_right(entries).await);
        }
        unless_blocked(findings)?;
        match lacks_status {
            true => Err(WriteError::Unfinished),
            false => Ok(()),
        }
    }

    /// Finishes an edit that was cut off before it had given the fields back to their owners.
    pub async fn give_back(&self, through: &str, now: WholeObject) -> Result<(), WriteError> {
        if self.mode != Mode::Write || !has_temporary(&now.metadata.entries) {
            return Ok(());
        }
        let before = now.metadata.clone();
        let wanted = permanent_entries(&before.entries);
        let patch = SecondPatch::after_edit(self, through, &before, now, wanted);
        unless_blocked(patch.put_right(EntriesInReply::Temporary).await)
    }

    async fn send_values(
        &self,
        edit: &Edit<'_>,
        persistence: Persistence,
    ) -> Result<WholeObject, Failure> {
        let (objects, Edit { through, name, .. }) = (self.objects(), edit);
        let reply = match &edit.live {
            Some(live) => {
                let operations = edit.patch_of_values(&self.plan, live);
                let endpoint = Endpoint::Main;
                (objects.edit(through, name, operations, endpoint, persistence)).await?
            }
            None => {
                let content = edit.new_object(&self.plan);
                objects.create(through, name, &content, persistence).await?
            }
        };
        Ok(WholeObject::parse(&reply)?)
    }

    /// `None` if it has not landed. It is not tried again: after a conflict, the status can be
    /// someone else's newer one.
    async fn write_status(&self, edit: &Edit<'_>, now: &WholeObject) -> Option<WholeObject> {
        match send_status(&self.unstoppable(), edit, now, Persistence::Store).await {
            Err(Failure::Unconfirmed(gave_up)) => {
                let json = self.read_back(edit.through, edit.name, Detail::Content, &gave_up);
                let latest = WholeObject::parse(&json.await.ok()?).ok()?;
                edit.is_only_status_written(now, &latest).then_some(latest)
            }
            reply => reply.ok(),
        }
    }
}

async fn send_status(
    objects: &Objects<'_>,
    edit: &Edit<'_>,
    now: &WholeObject,
    persistence: Persistence,
) -> Result<WholeObject, Failure> {
    let (operations, endpoint) = (edit.patch_of_status(now), Endpoint::Status);
    let reply = objects.edit(edit.through, edit.name, operations, endpoint, persistence);
    Ok(WholeObject::parse(&reply.await?)?)
}

fn unless_blocked(mut findings: Vec<Finding>) -> Result<(), WriteError> {
    let count = findings.len();
    findings.retain(|finding| *finding != EntryFinding::OwnEntryRemains.into());
    match findings.len() {
        0 if count == 0 => Ok(()),
        0 => Err(WriteError::Unfinished),
        _ => Err(WriteError::Blocked(findings)),
    }
}
