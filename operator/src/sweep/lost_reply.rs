//! Finds out what a rewrite did when its reply never came.

use super::writer::Writer;
use crate::{
    assess::Interruption,
    cluster::{Detail, Failure},
    plan::{
        Attempt, EntriesInReply, Finding, ObjectMetadata, Rewrite, ValueFinding, removed_values,
        shows_lost_entries, shows_own_change_of_values,
    },
};

impl Writer<'_> {
    /// Gives the damage that the write is seen to have done. Without any, the object is planned
    /// anew, or held by the failure that `gave_up` on the write.
    pub(super) async fn after_lost_reply(
        &self,
        before: &ObjectMetadata,
        attempt: &Attempt,
        rewrite: &Rewrite,
        gave_up: Option<Box<Failure>>,
    ) -> Result<Vec<Finding>, Interruption> {
        let mut objects = self.unstoppable.clone();
        if gave_up.is_some() || self.objects.cluster.check_running().is_err() {
            // A server that is down must not hold up a stop, or get its patience twice.
            objects.cluster = objects.cluster.first_contact();
        }
        let now = match objects
            .get(&attempt.through, &before.name(), Detail::Metadata)
            .await
        {
            Ok(json) => ObjectMetadata::parse(&json)?,
            Err(
                failure @ (Failure::Deleted
                | Failure::ConversionDown
                | Failure::ConversionRefused(_)),
            ) => return Err(failure.into()),
            Err(failure) => {
                let cause = failure.to_string();
                return Err(Interruption::Blocked(Finding::WriteUnverified { cause }));
            }
        };
        if shows_lost_entries(before, &rewrite.entries, &now) {
            return Ok(self
                .put_entries_right(before, now, rewrite, EntriesInReply::Wrong)
                .await);
        }
        if shows_own_change_of_values(before, &rewrite.entries, &now)
            && let Some(loss) = self.removal_between(&attempt.through, before, &now).await
        {
            return Ok(vec![loss]);
        }
        Err(gave_up.map_or(Interruption::Stale, |failure| {
            Interruption::Failed(*failure)
        }))
    }

    async fn removal_between(
        &self,
        through: &str,
        before: &ObjectMetadata,
        now: &ObjectMetadata,
    ) -> Option<Finding> {
        let old = self.unstoppable.get_revision(through, before).await.ok()?;
        let new = self.unstoppable.get_revision(through, now).await.ok()?;
        Some(
            ValueFinding::ValuesLost {
                paths: removed_values(self.plan, through, &old, &new)?,
                earlier: self.objects.path_of_revision(through, before),
            }
            .into(),
        )
    }
}
