//! Turns the ledger into the one report that both front ends show.

use std::collections::BTreeSet;

use restow_crds::{Cause, Checkpoint, ManagerEntries, ObjectCounts, Report, State, VersionReport};

use super::{census::Causes, ledger::Ledger};
use crate::plan::{Finding, Reason, VersionPlan, mapping::Moves};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub crd_uid: String,
    pub report: Report,
    pub checkpoint: Option<Checkpoint>,
    /// Every object has had its turn.
    pub complete: bool,
    /// The entries in every version.
    pub entries: Vec<ManagerEntries>,
    /// A complete list has shown every object's entries.
    pub is_counted: bool,
    pub moves: Moves,
    /// What a settling sweep waits for.
    pub waiting_for: String,
    /// Some blocker can go away with nobody acting.
    pub has_passing_blocker: bool,
}

impl Snapshot {
    pub fn has_blocker(&self, reason: Reason) -> bool {
        self.report.blockers.iter().any(|cause| reason.is_of(cause))
    }

    /// What shows that the cluster is broken already.
    pub fn breakage(&self) -> impl Iterator<Item = &Cause> {
        let causes = self.report.blockers.iter().chain(&self.report.notices);
        causes.filter(|cause| Reason::BREAKAGE.iter().any(|reason| reason.is_of(cause)))
    }

    pub(super) fn of(
        plan: &VersionPlan,
        stored_versions: &[String],
        ledger: &Ledger,
        state: State,
    ) -> Self {
        let crd = &plan.crd;
        let entries = ledger
            .census
            .as_ref()
            .map(|census| census.entries.list())
            .unwrap_or_default();
        let is_counted = ledger
            .census
            .as_ref()
            .is_some_and(|census| census.unread == 0);
        let defined = crd.versions.iter().map(|version| &version.name);
        let undefined: BTreeSet<_> = entries
            .iter()
            .map(|row| &row.version)
            .chain(&plan.options.retire)
            .collect();
        let versions = defined
            .chain(
                undefined
                    .into_iter()
                    .filter(|name| crd.version(name).is_none()),
            )
            .map(|name| {
                let named_by = entries
                    .iter()
                    .filter(|row| row.version == *name)
                    .map(|row| row.entries)
                    .sum();
                let stored = stored_versions.contains(name);
                VersionReport {
                    name: name.clone(),
                    defined: crd.version(name).is_some(),
                    served: crd.serves(name),
                    deprecated: crd.version(name).is_some_and(|version| version.deprecated),
                    stored,
                    entries: named_by,
                    removable: is_counted && !stored && named_by == 0 && *name != plan.target,
                }
            });

        let mut causes = ledger
            .census
            .as_ref()
            .map(|census| census.findings.clone())
            .unwrap_or_default();
        causes.add(None, &ledger.obstacles);
        causes.add(None, &removed_versions(plan, &entries));
        causes.add(None, &Vec::from_iter(plan.unknown_versions()));
        ledger
            .held
            .iter()
            .for_each(|(name, findings)| causes.add(Some(name), findings.iter()));
        let both: [&Causes; 2] = [&causes, &ledger.notices];
        let report = Report {
            crd_generation: crd.generation,
            state,
            storage_version: crd.storage().to_owned(),
            target_version: plan.target.clone(),
            stored_versions: stored_versions.to_vec(),
            trimmed: stored_versions
                .iter()
                .all(|version| version == crd.storage()),
            versions: versions.collect(),
            objects: counts(ledger),
            converted_managers: ledger.converted.list(),
            stale_managers: entries
                .iter()
                .filter(|row| plan.is_retiring(&row.version))
                .cloned()
                .collect(),
            blockers: causes.list(true).collect(),
            notices: both.iter().flat_map(|causes| causes.list(false)).collect(),
        };
        Self {
            crd_uid: crd.uid.clone(),
            report,
            checkpoint: ledger.checkpoint(),
            complete: ledger.complete,
            entries,
            is_counted,
            moves: ledger.moves.clone(),
            waiting_for: String::new(),
            has_passing_blocker: ledger.has_doubts()
                || ledger.blockers().any(|finding| finding.reason.is_passing()),
        }
    }
}

fn counts(ledger: &Ledger) -> ObjectCounts {
    let seen = ledger.seen + ledger.seen_on_page;
    let total = ledger
        .census
        .as_ref()
        .map_or(ledger.estimated_total.max(seen), |census| census.total);
    let unseen = if ledger.complete {
        0
    } else {
        (total - seen).max(0)
    };
    let due = ledger.census.as_ref().map_or(0, |census| census.due);
    ObjectCounts {
        total,
        rewritten: ledger.rewritten,
        blocked: ledger
            .held
            .values()
            .filter(|findings| !findings.is_empty())
            .count() as i64,
        remaining: unseen + due + ledger.held.len() as i64,
    }
}

fn removed_versions(plan: &VersionPlan, entries: &[ManagerEntries]) -> Vec<Finding> {
    let notice = |row: &ManagerEntries| {
        let message = format!(
            "Entries name {}, which the CRD no longer has. Every apply to their objects fails, and any other write \
             erases all their entries.",
            row.version
        );
        let remedy = format!(
            "Run `restow migrate {}`, and clear any blocker that it reports.",
            plan.crd.name
        );
        Finding::notice(Reason::RemovedVersion, message, remedy).by([row.manager.clone()])
    };
    entries
        .iter()
        .filter(|row| plan.crd.version(&row.version).is_none())
        .map(notice)
        .collect()
}
