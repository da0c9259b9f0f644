//! Counts of entries and findings, in memory that does not grow with the number of objects.

use std::collections::{BTreeMap, BTreeSet};

use restow_crds::{Cause, ManagerEntries};

use crate::plan::{Entry, Finding, ObjectName, VersionPlan};

const MAX_NAMES: usize = 1000;

/// What one complete list showed.
#[derive(Default)]
pub struct Census {
    pub total: i64,
    /// Any one of the objects.
    pub sample: Option<ObjectName>,
    pub entries: Managers,
    /// Objects whose entries could not be read, and so may name any version.
    pub unread: i64,
    /// Objects that are due and were not written, since the mode does not write.
    pub due: i64,
    /// Findings about objects that have had their turn.
    pub findings: Causes,
}

impl Census {
    /// Counts one object. `None` if its entries could not be read.
    pub fn count(&mut self, plan: &VersionPlan, name: &ObjectName, entries: Option<&[Entry]>) {
        self.sample.get_or_insert_with(|| name.clone());
        self.total += 1;
        self.unread += i64::from(entries.is_none());
        for entry in entries.unwrap_or_default() {
            self.entries.add(
                &entry.manager,
                plan.version_of(entry),
                1,
                entry.time.as_deref(),
            );
        }
    }
}

/// The number of entries and their latest time, by version and manager.
#[derive(Default)]
pub struct Managers(BTreeMap<(String, String), (i64, Option<String>)>);

impl Managers {
    pub fn add(&mut self, manager: &str, version: &str, entries: i64, time: Option<&str>) {
        let (count, latest) = self
            .0
            .entry((version.to_owned(), manager.to_owned()))
            .or_default();
        *count += entries;
        if time > latest.as_deref() {
            *latest = time.map(str::to_owned);
        }
    }

    pub fn contains(&self, manager: &str, version: &str) -> bool {
        self.0
            .contains_key(&(version.to_owned(), manager.to_owned()))
    }

    pub fn list(&self) -> Vec<ManagerEntries> {
        let row = |((version, manager), (entries, latest)): (
            &(String, String),
            &(i64, Option<String>),
        )| ManagerEntries {
            manager: manager.clone(),
            version: version.clone(),
            entries: *entries,
            last_change: latest.clone(),
        };
        self.0.iter().map(row).collect()
    }
}

/// Findings grouped by all but their managers.
#[derive(Clone, Default)]
pub struct Causes(BTreeMap<Finding, Tally>);

#[derive(Clone, Default)]
struct Tally {
    managers: BTreeSet<String>,
    count: i64,
    objects: BTreeSet<ObjectName>,
}

impl Causes {
    /// Adds all findings about one object, or about none.
    pub fn add<'f>(
        &mut self,
        object: Option<&ObjectName>,
        findings: impl IntoIterator<Item = &'f Finding>,
    ) {
        let mut counted = BTreeSet::new();
        for finding in findings {
            let cause = Finding {
                managers: BTreeSet::new(),
                ..finding.clone()
            };
            let tally = self.0.entry(cause.clone()).or_default();
            tally.managers.extend(finding.managers.iter().cloned());
            if let Some(name) = object.filter(|_| counted.insert(cause)) {
                tally.count += 1;
                tally
                    .objects
                    .extend((tally.objects.len() < MAX_NAMES).then(|| name.clone()));
            }
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.0.keys()
    }

    pub fn list(&self, blocks: bool) -> impl Iterator<Item = Cause> {
        self.0
            .iter()
            .filter(move |(cause, _)| cause.blocks == blocks)
            .map(|(cause, tally)| {
                let names = tally.objects.iter().map(ObjectName::to_string).collect();
                cause
                    .clone()
                    .by(tally.managers.clone())
                    .into_cause(tally.count, names)
            })
    }
}
