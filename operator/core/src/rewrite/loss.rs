//! Which of an object's values a rewrite would lose.

use std::collections::BTreeSet;

use restow_fields::{ValuePath, holds_default, pruned};

use super::{Evidence, Question};
use crate::{
    findings::{Finding, PathList, ValueFinding},
    model::{Entry, ObjectMetadata, VersionPlan},
};

/// Finds the values that a rewrite of one object would lose.
pub struct Loss<'a> {
    pub plan: &'a VersionPlan,
    pub object: &'a ObjectMetadata,
    /// Without restow's temporary ones.
    pub entries: &'a [Entry],
    pub evidence: &'a Evidence,
}

type Paths = BTreeSet<ValuePath>;

/// What served versions show that a rewrite does to an object's values.
#[derive(Default)]
struct Seen {
    lost: Paths,
    changed: Paths,
    reordered: Paths,
}

/// Sorts paths into those that block and those whose loss the user has allowed.
struct SortedPaths<'a> {
    allow_loss: &'a BTreeSet<String>,
    accepted: BTreeSet<String>,
    findings: Vec<Finding>,
}

impl SortedPaths<'_> {
    fn unless_allowed(&mut self, paths: Paths, blocker: impl FnOnce(PathList) -> Finding) {
        let (allowed, others) = ValuePath::partition(paths, self.allow_loss);
        self.accepted.extend(allowed);
        self.findings
            .extend(PathList::unless_empty(others).map(blocker));
    }

    fn note(&mut self, paths: Paths, notice: impl FnOnce(PathList) -> Finding) {
        let shown = paths.into_iter().map(ValuePath::into_shown);
        self.findings
            .extend(PathList::unless_empty(shown).map(notice));
    }
}

impl Loss<'_> {
    /// Blockers for losses, and a notice for those that the user allowed, when writing through this
    /// version.
    pub fn findings(&self, through: &str) -> Result<Vec<Finding>, Question> {
        let resource = &self.plan.resource;
        let mut report = SortedPaths {
            allow_loss: &self.plan.options.allow_loss,
            accepted: BTreeSet::new(),
            findings: Vec::new(),
        };
        if resource.is_built_in() {
            return Ok(Vec::new());
        }
        // Stored as it is written, the object passes no conversion.
        if self.evidence.is_in_storage_version
            && resource.webhook.is_some()
            && through == resource.storage()
        {
            return Ok(Vec::new());
        }
        let mut seen = Seen::default();
        for stored in self.possible_stored_versions() {
            if !resource.can_read(stored) {
                self.report_unreadable(stored, through, &mut report);
            } else if resource.webhook.is_some() {
                self.read_through_webhook(stored, through, &mut seen, &mut report)?;
            } else {
                self.read_by_name(stored, through, &mut seen, &mut report)?;
            }
        }
        let storage = || resource.storage().to_owned();
        report.unless_allowed(seen.lost, |paths| {
            Finding::Value(ValueFinding::WouldLoseData {
                storage: storage(),
                paths,
            })
        });
        report.unless_allowed(seen.changed, |paths| {
            Finding::Value(ValueFinding::WouldChangeData {
                storage: storage(),
                paths,
            })
        });
        report.note(seen.reordered, |paths| {
            Finding::Value(ValueFinding::ListsReordered { paths })
        });
        let accepted = PathList::unless_empty(report.accepted);
        report
            .findings
            .extend(accepted.map(|paths| Finding::Value(ValueFinding::LossAccepted { paths })));
        Ok(report.findings)
    }

    /// Entries are no guide to what is there: a value can have no owner, or lie in an atomic list.
    fn report_unreadable(&self, stored: &str, through: &str, report: &mut SortedPaths) {
        if self.evidence.is_in_storage_version && stored != self.plan.resource.storage() {
            return;
        }
        let paths = Paths::from_iter(self.plan.paths_at_risk(stored, through));
        report.unless_allowed(paths, |paths| {
            let retire = self.plan.options.retire.iter();
            let retire = retire.filter(|version| self.plan.resource.serves(version));
            ValueFinding::MayLoseUnreadableData {
                unserved: stored.to_owned(),
                retire: retire.cloned().collect(),
                paths,
            }
            .into()
        });
    }

    /// The versions that this object may be stored in. Served versions that its entries name count
    /// too: whatever it is stored in, they show what their managers wrote.
    pub fn possible_stored_versions(&self) -> BTreeSet<&str> {
        let VersionPlan {
            resource,
            stored,
            options,
            ..
        } = self.plan;
        let is_current = stored.is_listed_for(self.object.last_write(), options.settle);
        let possible = self
            .plan
            .possibly_stored()
            .filter(|version| !is_current || stored.lists(version));
        let named = self.entries.iter().map(|entry| self.plan.version_of(entry));
        // A closed version refuses the rehearsals, and is closed only once nothing is stored in it.
        let is_open = |name: &&str| {
            let version = resource.version(name);
            resource.serves(name) && version.is_none_or(|version| !version.is_closed)
        };
        possible.chain(named.filter(is_open)).collect()
    }

    /// A value must survive the schema of the version that is written, and then that of storage.
    fn pruning_versions<'s>(
        &'s self,
        stored: &'s str,
        through: &'s str,
    ) -> impl Iterator<Item = &'s str> {
        let versions = BTreeSet::from([through, self.plan.resource.storage()]);
        versions
            .into_iter()
            .filter(move |version| self.plan.has_gaps(stored, version))
    }

    fn read_by_name(
        &self,
        stored: &str,
        through: &str,
        seen: &mut Seen,
        report: &mut SortedPaths,
    ) -> Result<(), Question> {
        let resource = &self.plan.resource;
        let mut defaults = Paths::new();
        for pruning in self.pruning_versions(stored, through) {
            let (from, to) = (resource.schema(stored), resource.schema(pruning));
            let content = &self.evidence.view(stored)?.content;
            for path in pruned(content, to) {
                let paths = if holds_default(content, from, &path) {
                    &mut defaults
                } else {
                    &mut seen.lost
                };
                paths.insert(ValuePath::new(&path, from, to));
            }
        }
        report.note(defaults, |paths| {
            Finding::Value(ValueFinding::DefaultsDropped {
                version: stored.to_owned(),
                paths,
            })
        });
        Ok(())
    }

    /// A write converts the object to the version that it goes through, and from there to storage.
    fn read_through_webhook(
        &self,
        stored: &str,
        through: &str,
        seen: &mut Seen,
        report: &mut SortedPaths,
    ) -> Result<(), Question> {
        let storage = self.plan.resource.storage();
        // A write goes around a served storage version only if all entries are in the other one.
        // So no manager has set what only storage has.
        if stored == storage && self.plan.resource.serves(storage) {
            return Ok(());
        }
        for (from, to) in [(stored, through), (through, storage)] {
            if from == to {
                continue;
            }
            let check = self.evidence.values(from, to)?;
            seen.lost.extend(check.lost.iter().cloned());
            seen.changed.extend(check.changed.iter().cloned());
            seen.reordered.extend(check.reordered.iter().cloned());
            report.note(check.shrunken_stashes.clone(), |paths| {
                ValueFinding::StashesShrink { paths }.into()
            });
            let version = from.to_owned();
            report.note(check.defaults.clone(), |paths| {
                Finding::Value(ValueFinding::DefaultsDropped { version, paths })
            });
            report.unless_allowed(check.unproven.clone(), |paths| match &check.refusal {
                Some(refusal) => ValueFinding::RehearsalRefused {
                    version: from.to_owned(),
                    paths,
                    cause: Box::new(refusal.clone()),
                }
                .into(),
                None => ValueFinding::MayLoseDataOnTheWay {
                    through: through.to_owned(),
                    storage: storage.to_owned(),
                    paths,
                }
                .into(),
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::text;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        findings::Reason,
        model::{Options, UnprovenTrim},
        testing::{crd, entry, paths_of},
    };

    const TRIMMED_AT: &str = "2026-01-01T12:00:00Z";

    fn fields_of(version: &str) -> Value {
        match version {
            "v1" => json!({"note": text()}),
            _ => json!({}),
        }
    }

    /// v1 is unserved, and someone else has trimmed it away.
    fn after_a_trim_by_hand(entries: &[Entry]) -> Vec<(Reason, Vec<String>)> {
        let mut crd = crd(&["v1 unserved", "v2 storage"], fields_of);
        crd.stored.unproven = Some(UnprovenTrim {
            managers: Default::default(),
            time: TRIMMED_AT.parse().ok(),
        });
        let mut object = ObjectMetadata::default();
        object.entries = entries.to_vec();
        let plan = crd.version_plan(Options::default());
        let loss = Loss {
            plan: &plan,
            object: &object,
            entries,
            evidence: &Evidence::default(),
        };
        let findings = loss.findings("v2").unwrap();
        findings
            .iter()
            .map(|finding| (finding.reason(), paths_of(finding)))
            .collect()
    }

    fn at(time: &str, entry: Entry) -> Entry {
        Entry {
            time: Some(time.to_owned()),
            ..entry
        }
    }

    #[test]
    fn a_path_that_no_entry_names_can_hold_a_value() {
        let found = after_a_trim_by_hand(&[entry("a Apply v1", &["spec.other"])]);

        assert_eq!(found, [(Reason::WouldLoseData, vec!["spec.note".into()])]);
    }

    #[test]
    fn only_a_write_after_the_trim_shows_that_an_object_has_left_the_old_version() {
        let stale = at("2025-01-01T00:00:00Z", entry("a Apply v1", &["spec.note"]));
        let is_blocked = |time| {
            let found =
                after_a_trim_by_hand(&[stale.clone(), at(time, entry("b Update v2", &["status"]))]);
            found
                .iter()
                .any(|(reason, _)| *reason == Reason::WouldLoseData)
        };

        assert!(is_blocked(TRIMMED_AT));
        assert!(!is_blocked("2026-01-01T12:00:01Z"));
    }
}
