//! The versions through which a rewrite can be made, and the entries to send through each.

use std::collections::BTreeSet;

use super::{Rewrite, last_applied};
use crate::{
    model::{Entry, Resource, temporary},
    rewrite::{Question, loss::Loss},
};

/// One way to make a rewrite.
#[derive(Debug, Default)]
pub struct Attempt {
    /// The version to write through.
    pub through: String,
    /// The entries to send, temporary ones included.
    pub entries: Vec<Entry>,
    /// The new text of kubectl's annotation.
    pub last_applied: Option<String>,
}

/// The server converts the object to every entry's version on a write, and erases all entries if
/// that fails. A write through the one version that all entries are in needs no conversion.
pub fn choose_attempts(
    rewrite: &mut Rewrite,
    last_applied: Option<String>,
    loss: &Loss,
) -> Result<(), Question> {
    let Loss { plan, evidence, .. } = loss;
    let (resource, target) = (&plan.resource, plan.target.as_str());
    let named: BTreeSet<&str> = rewrite
        .entries
        .iter()
        .map(|entry| plan.version_of(entry))
        .collect();
    if resource.is_built_in() {
        // Its conversions do not fail. But Events have two groups, and a write through one erases
        // the entries of the other.
        let in_other_group = named
            .iter()
            .find(|version| version.contains('/') && resource.serves(version));
        let through = in_other_group.copied().unwrap_or(target).to_owned();
        rewrite.attempts.push(Attempt {
            through,
            entries: rewrite.entries.clone(),
            last_applied,
        });
        return Ok(());
    }
    let mut versions = vec![target];
    for version in named.iter().copied().filter(|version| *version != target) {
        rewrite.needs_dry_run = true;
        let usable = resource.serves(version) && (resource.webhook.is_none() || named.len() == 1);
        if usable
            && !loss
                .findings(version)?
                .iter()
                .any(|finding| finding.blocks())
        {
            versions.insert(if named.len() == 1 { 0 } else { versions.len() }, version);
            rewrite.validate_in_target |= plan.is_retiring(version);
        }
    }
    rewrite.needs_dry_run |= temporary::has_no_room(&rewrite.entries);
    for version in versions {
        let gains_defaults = |stored: &&str| {
            plan.difference(stored, version)
                .is_some_and(|d| d.gains_defaults)
        };
        let view = match resource.webhook {
            Some(_) => Some(evidence.view(version)?),
            None if last_applied.is_some()
                || loss.possible_stored_versions().iter().any(gains_defaults) =>
            {
                Some(evidence.nearest_view(version)?)
            }
            None => None,
        };
        let record = view.and_then(|view| {
            temporary::record(
                &rewrite.entries,
                &view.content,
                resource.schema(version),
                last_applied.as_ref().map(|_| last_applied::path()),
                resource.api_version(version),
            )
        });
        let with_room = temporary::with_room(&rewrite.entries);
        for entries in [Some(rewrite.entries.clone()), with_room]
            .into_iter()
            .flatten()
        {
            let entries = entries.into_iter().chain(record.clone()).collect();
            rewrite.attempts.push(Attempt {
                through: version.to_owned(),
                entries,
                last_applied: last_applied.clone(),
            });
        }
    }
    Ok(())
}

impl Rewrite {
    /// Makes it leave the entries that let a dry run take the object to this version and back.
    pub fn allow_round_trip(&mut self, api_version: &str) {
        for attempt in &mut self.attempts {
            attempt
                .entries
                .extend(temporary::round_trip_entries(api_version));
        }
        (self.needs_dry_run, self.leaves_temporary) = (true, true);
    }

    /// The server skips a write that changes no byte. So this adds an empty record, unless the
    /// patch has a record to add or to take away.
    pub fn ensure_write(&mut self, live: &[Entry], resource: &Resource) {
        for attempt in &mut self.attempts {
            if !temporary::has_record(live) && !temporary::has_record(&attempt.entries) {
                let api_version = match attempt.through.contains('/') {
                    true => attempt.through.clone(),
                    false => resource.api_version(&attempt.through),
                };
                attempt.entries.push(temporary::empty_record(api_version));
            }
        }
    }
}
