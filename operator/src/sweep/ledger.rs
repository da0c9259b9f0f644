//! What a sweep has proved so far. It holds for one uid, generation and set of options only.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use restow_crds::Checkpoint;
use sha2::{Digest, Sha256};

use super::{
    Mode,
    census::{Causes, Census, Managers},
};
use crate::plan::{Finding, ObjectName, Options, VersionPlan, mapping::Moves};

/// Raise it when a checkpoint's meaning changes. Old ones are then discarded, which costs one sweep.
const CHECKPOINT_FORMAT: u32 = 1;
/// With more held objects than this, a restart begins again.
const MAX_CHECKPOINT_NAMES: usize = 500;

#[derive(Default)]
pub struct Ledger {
    pub fingerprint: String,
    /// Where the first pass goes on.
    pub next_page: String,
    /// The object before that page.
    pub last_listed: Option<ObjectName>,
    /// Every object has had its turn.
    pub complete: bool,
    /// A write damaged entries.
    pub halted: bool,
    /// Objects on the pages before `next_page`.
    pub seen: i64,
    pub seen_on_page: i64,
    pub estimated_total: i64,
    pub rewritten: i64,
    /// Objects that have had their turn and are still due, with the reasons. One without any is in doubt:
    /// it answered 404, or comes from a checkpoint. Only a list or a rewrite clears it.
    pub held: BTreeMap<ObjectName, Rc<[Finding]>>,
    shared_findings: BTreeSet<Rc<[Finding]>>,
    /// Findings that are not about one object. They last for one round.
    pub obstacles: Vec<Finding>,
    pub notices: Causes,
    pub converted: Managers,
    /// The managers in `converted` that are not converted a second time.
    pub left_alone: Managers,
    pub moves: Moves,
    pub census: Option<Census>,
}

/// Stored versions count, because adding one by hand does not move the generation.
pub fn fingerprint(plan: &VersionPlan, stored_versions: &[String], mode: Mode) -> String {
    let Options {
        retire,
        managed_fields,
        allow_loss,
        force,
        no_trim: _,
        settle,
    } = &plan.options;
    let crd = (&plan.crd.uid, plan.crd.generation, stored_versions);
    let options = (
        mode == Mode::Write,
        retire,
        managed_fields,
        allow_loss,
        force,
        settle,
    );
    format!(
        "{:x}",
        Sha256::digest(serde_json::json!([CHECKPOINT_FORMAT, crd, options]).to_string())
    )
}

impl Ledger {
    pub fn new(fingerprint: String, checkpoint: Option<Checkpoint>) -> Self {
        let Some(saved) = checkpoint.filter(|saved| saved.fingerprint == fingerprint) else {
            return Self {
                fingerprint,
                ..Self::default()
            };
        };
        let mut ledger = Self {
            fingerprint,
            next_page: saved.next_page.unwrap_or_default(),
            last_listed: saved.last_listed.as_deref().map(ObjectName::parse),
            complete: saved.complete,
            halted: saved.halted,
            seen: saved.seen,
            estimated_total: saved.seen,
            rewritten: saved.rewritten,
            held: saved
                .held
                .iter()
                .map(|name| (ObjectName::parse(name), Rc::default()))
                .collect(),
            ..Self::default()
        };
        for row in &saved.converted {
            ledger.count_converted(&row.manager, &row.version, row.entries);
        }
        ledger
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        (self.held.len() <= MAX_CHECKPOINT_NAMES).then(|| Checkpoint {
            fingerprint: self.fingerprint.clone(),
            next_page: Some(self.next_page.clone()).filter(|token| !token.is_empty()),
            last_listed: self.last_listed.as_ref().map(ObjectName::to_string),
            complete: self.complete,
            halted: self.halted,
            seen: self.seen,
            rewritten: self.rewritten,
            held: self.held.keys().map(ObjectName::to_string).collect(),
            converted: self
                .converted
                .list()
                .into_iter()
                .take(MAX_CHECKPOINT_NAMES)
                .collect(),
        })
    }

    pub fn count_converted(&mut self, manager: &str, version: &str, entries: i64) {
        self.converted.add(manager, version, entries, None);
        self.left_alone.add(manager, version, entries, None);
    }

    pub fn hold(&mut self, name: ObjectName, findings: Vec<Finding>) {
        let findings: Rc<[Finding]> = findings.into();
        let shared = self
            .shared_findings
            .get(&findings)
            .cloned()
            .unwrap_or(findings);
        self.shared_findings.insert(shared.clone());
        self.held.insert(name, shared);
    }

    pub fn has_doubts(&self) -> bool {
        self.held.values().any(|findings| findings.is_empty())
    }

    pub fn blockers(&self) -> impl Iterator<Item = &Finding> {
        let listed = self
            .census
            .iter()
            .flat_map(|census| census.findings.findings());
        let held = self.held.values().flat_map(|findings| findings.iter());
        self.obstacles
            .iter()
            .chain(held)
            .chain(listed)
            .filter(|finding| finding.blocks)
    }

    /// The proof that the trim needs.
    pub fn is_clear(&self) -> bool {
        self.complete
            && !self.halted
            && self.held.is_empty()
            && self.census.is_some()
            && self.blockers().next().is_none()
    }
}
