//! Finds out what a write did when its reply never came.

use restow_core::{
    findings::Finding,
    model::{ObjectMetadata, ObjectName, WholeObject},
    rewrite::{
        AfterLostEdit, Attempt, Edit, EntriesInReply, Rewrite, removed_values, shows_lost_entries,
        shows_own_change_of_values,
    },
};

use super::{WriteError, Writer, second_patch::SecondPatch};
use crate::{
    assess::Interruption,
    cluster::{Detail, Failure},
};

/// The last failure of a write that was not tried again.
type GaveUp = Option<Box<Failure>>;

impl Writer<'_> {
    /// Gives the damage that the write is seen to have done. Without any, the object is planned
    /// anew, or held by the failure that `gave_up` on the write.
    pub(super) async fn after_lost_rewrite(
        &self,
        before: &ObjectMetadata,
        attempt: &Attempt,
        rewrite: &Rewrite,
        gave_up: GaveUp,
    ) -> Result<Vec<Finding>, Interruption> {
        let (through, name) = (&attempt.through, before.name());
        let json = self.read_back(through, &name, Detail::Metadata, &gave_up);
        let now = ObjectMetadata::parse(&json.await?)?;
        if shows_lost_entries(before, &rewrite.entries, &now) {
            let patch = SecondPatch::after_rewrite(self, before, now, rewrite);
            return Ok(patch.put_right(EntriesInReply::Wrong).await);
        }
        if shows_own_change_of_values(before, &rewrite.entries, &now)
            && let Some(loss) = self.removal_between(through, before, &now).await
        {
            return Ok(vec![loss]);
        }
        Err(try_again(gave_up))
    }

    /// Gives the object, if it can stand for the reply. Otherwise the edit is planned anew.
    pub(super) async fn after_lost_edit(
        &self,
        edit: &Edit<'_>,
        gave_up: GaveUp,
    ) -> Result<WholeObject, WriteError> {
        let json = self.read_back(edit.through, edit.name, Detail::Content, &gave_up);
        let now = match json.await {
            Err(Interruption::Failed(Failure::Deleted)) => return Err(try_again(gave_up).into()),
            json => WholeObject::parse(&json?).map_err(Failure::from)?,
        };
        match edit.after_lost_reply(&self.plan, &now) {
            AfterLostEdit::AsReplied => Ok(now),
            AfterLostEdit::WrittenSince => {
                self.give_back(edit.through, now).await?;
                Err(WriteError::Overtaken)
            }
            AfterLostEdit::NotLanded => Err(try_again(gave_up).into()),
        }
    }

    pub(super) async fn read_back(
        &self,
        through: &str,
        name: &ObjectName,
        detail: Detail,
        gave_up: &GaveUp,
    ) -> Result<Vec<u8>, Interruption> {
        let mut objects = self.unstoppable();
        if gave_up.is_some() || self.cluster.check_running().is_err() {
            // A server that is down must not hold up a stop, or get its patience twice.
            objects.cluster = objects.cluster.first_contact();
        }
        let read = objects.get(through, name, detail).await;
        read.map_err(|failure| match failure {
            Failure::Deleted | Failure::ConversionDown(_) | Failure::ConversionRefused(_) => {
                failure.into()
            }
            _ => Interruption::Blocked(Finding::WriteUnverified {
                cause: failure.to_string(),
            }),
        })
    }

    async fn removal_between(
        &self,
        through: &str,
        before: &ObjectMetadata,
        now: &ObjectMetadata,
    ) -> Option<Finding> {
        let objects = self.unstoppable();
        let old = objects.get_revision(through, before).await.ok()?;
        let new = objects.get_revision(through, now).await.ok()?;
        let paths = removed_values(&self.plan, through, &old, &new)?;
        Some(self.values_lost(paths, through, Some(before)))
    }
}

fn try_again(gave_up: GaveUp) -> Interruption {
    gave_up.map_or(Interruption::Stale, |failure| {
        Interruption::Failed(*failure)
    })
}
