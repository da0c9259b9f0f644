//! The dry runs before a rewrite, which choose how it is made or show that it must not be.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
};

use restow_core::{
    findings::{EntryFinding, Finding, PathList, ValueFinding},
    model::{Entry, Mode, ObjectMetadata, View},
    rewrite::{Attempt, EntriesInReply, Mutation, Rewrite, has_unexplained_change, outgrows_etcd},
};

use super::Writer;
use crate::{
    assess::{AssessedObject, Interruption},
    cluster::{Detail, Failure, Persistence, RewritePatch},
};

/// Whether entries have come back right so far, by the optional keys that they use. A webhook that
/// strips one key harms only the objects that have it.
#[derive(Default)]
pub struct DryRunResults(BTreeMap<BTreeSet<String>, bool>);

impl DryRunResults {
    pub(super) fn can_skip(&self, entries: &[Entry]) -> bool {
        self.0.get(&optional_keys(entries)) == Some(&true)
    }

    pub(super) fn trust(&mut self, entries: &[Entry]) {
        self.0.entry(optional_keys(entries)).or_insert(true);
    }

    pub(super) fn distrust(&mut self, entries: &[Entry]) {
        self.0.insert(optional_keys(entries), false);
    }
}

fn optional_keys(entries: &[Entry]) -> BTreeSet<String> {
    let keys = entries
        .iter()
        .flat_map(|entry| entry.unknown.keys().chain([&entry.subresource]));
    keys.cloned().collect()
}

/// What the dry run of one attempt showed.
enum Trial {
    /// Holds the notices that the write would bring.
    Exact(Vec<Finding>),
    /// A second patch would have to follow.
    Temporary(Vec<Finding>),
    RefusedByServer(Finding),
    WrongEntries(Finding),
}

impl Writer<'_> {
    /// The way to make the rewrite, and the notices that its dry run gave, if it had one.
    pub(super) async fn choose_attempt<'r>(
        &self,
        assessed: &mut AssessedObject<'_>,
        rewrite: &'r Rewrite,
    ) -> Result<(&'r Attempt, Vec<Finding>), Interruption> {
        if rewrite.validate_in_target {
            let unchanged = Attempt {
                through: self.plan.target.clone(),
                ..Attempt::default()
            };
            let patch = RewritePatch::of(&unchanged, Persistence::DryRun, Detail::Metadata);
            self.objects().rewrite(&assessed.object, patch).await?;
        }
        let can_be_mutated = self.mutators.can_match().await;
        // The first object goes alone, since its dry run can vouch for the others.
        let mut is_first = self.is_first_object.lock().await;
        let _turn = take(&mut *is_first).then_some(is_first);
        let needs_dry_run = rewrite.needs_dry_run
            || can_be_mutated
            || (self.mode != Mode::Write && !self.is_vouched_for(&assessed.object))
            || !self.dry_runs.borrow().can_skip(&rewrite.entries);
        if let Some(first) = rewrite.attempts.first().filter(|_| !needs_dry_run) {
            return Ok((first, Vec::new()));
        }

        let (mut acceptable, mut first_refusal) = (None, None);
        for attempt in &rewrite.attempts {
            if can_be_mutated {
                assessed
                    .fetch_view(&self.objects(), &attempt.through)
                    .await?;
            }
            let before = assessed
                .evidence
                .views
                .get(&attempt.through)
                .filter(|_| can_be_mutated);
            match self
                .dry_run(&assessed.object, before, rewrite, attempt)
                .await?
            {
                Trial::Exact(notices) => {
                    acceptable = Some((attempt, notices));
                    break;
                }
                Trial::Temporary(notices) => drop(acceptable.get_or_insert((attempt, notices))),
                // What the target refuses does not go in through another version.
                Trial::RefusedByServer(blocker)
                    if attempt.through == self.plan.target && acceptable.is_none() =>
                {
                    return Err(Interruption::Blocked(blocker));
                }
                Trial::RefusedByServer(blocker) | Trial::WrongEntries(blocker) => {
                    first_refusal.get_or_insert(blocker);
                }
            }
        }
        let Some(chosen) = acceptable else {
            return Err(Interruption::Blocked(
                first_refusal.unwrap_or(Finding::Contended),
            ));
        };
        self.dry_runs.borrow_mut().trust(&rewrite.entries);
        if self.plan.options.spares_dry_runs {
            self.tried_namespaces
                .borrow_mut()
                .insert(assessed.object.name().namespace);
        }
        Ok(chosen)
    }

    /// A write fails in a namespace that is gone.
    fn is_vouched_for(&self, object: &ObjectMetadata) -> bool {
        self.tried_namespaces
            .borrow()
            .contains(&object.name().namespace)
    }

    /// With `content`, the object's values are compared too.
    async fn dry_run(
        &self,
        object: &ObjectMetadata,
        content: Option<&View>,
        rewrite: &Rewrite,
        attempt: &Attempt,
    ) -> Result<Trial, Interruption> {
        let wants_content = content.is_some() || rewrite.size_to_check.is_some();
        let detail = if wants_content {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let patch = RewritePatch::of(attempt, Persistence::DryRun, detail);
        let reply = match self.objects().rewrite(object, patch).await {
            Err(refusal @ (Failure::Invalid(_) | Failure::Denied(..))) => {
                let blocker = refusal.finding_for(&self.plan.resource, &attempt.through);
                return Ok(Trial::RefusedByServer(blocker));
            }
            reply => reply?,
        };
        let size = reply.trim_ascii_end().len();
        if rewrite
            .size_to_check
            .is_some_and(|before| outgrows_etcd(before, size))
        {
            return Err(Interruption::Blocked(Finding::TooLarge));
        }

        let after = ObjectMetadata::parse(&reply)?;
        let entries = EntriesInReply::of(
            &self.plan,
            &object.entries,
            &rewrite.entries,
            &after.entries,
        );
        if let Some(blocker) = self.blocker_for(entries) {
            // A rewrite that was known to be risky says nothing about the others.
            if !rewrite.needs_dry_run || entries == EntriesInReply::Stripped {
                self.dry_runs.borrow_mut().distrust(&rewrite.entries);
            }
            return Ok(Trial::WrongEntries(blocker));
        }
        let mutation = match content {
            Some(before) => {
                Mutation::between(&self.plan, &attempt.through, before, &View::parse(&reply)?)
            }
            None if has_unexplained_change(&self.plan, object, &after) => {
                self.mutators.note_change();
                return Err(Interruption::Stale);
            }
            None => Mutation::in_metadata(&self.plan, object, &after),
        };
        match (mutation.lost, entries) {
            (Some(paths), _) => Err(Interruption::Blocked(
                ValueFinding::AdmissionWouldLoseData { paths }.into(),
            )),
            (None, EntriesInReply::Exact) => Ok(Trial::Exact(mutation.notices)),
            (None, _) => Ok(Trial::Temporary(mutation.notices)),
        }
    }

    fn blocker_for(&self, entries: EntriesInReply) -> Option<Finding> {
        match entries {
            EntriesInReply::Exact | EntriesInReply::Temporary => None,
            EntriesInReply::Stripped => Some(EntryFinding::EntryKeysStripped.into()),
            EntriesInReply::Unchanged if self.plan.resource.webhook.is_some() => {
                Some(EntryFinding::EntriesNotReplaced.into())
            }
            EntriesInReply::Unchanged | EntriesInReply::Wrong => {
                let retyped = PathList::unless_empty(self.plan.retyped());
                Some(
                    retyped.map_or(EntryFinding::EntriesWouldChange.into(), |paths| {
                        EntryFinding::RetypedFields { paths }.into()
                    }),
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use restow_core::testing::entry;

    use super::*;

    #[test]
    fn a_dry_run_vouches_only_for_entries_with_the_same_keys_and_a_bad_one_is_final() {
        let plain = [entry("a Apply v2", &["spec"])];
        let with_status = [Entry {
            subresource: "status".into(),
            ..plain[0].clone()
        }];
        let mut results = DryRunResults::default();

        results.trust(&plain);
        assert!(results.can_skip(&plain) && !results.can_skip(&with_status));

        results.distrust(&plain);
        results.trust(&plain);
        assert!(!results.can_skip(&plain));
    }
}
