//! What a sweep has done and proved so far: a state machine with no I/O.
//!
//! [`SweepState::record`] is the only way to change it, and [`SweepState::proof`] the only way to
//! make the [`Proof`] that a trim requires. An event that does not fit the state is ignored, so no
//! order of events makes a false proof.

mod checkpoint;
mod counts;
mod event;
mod held;
mod queries;
#[cfg(test)]
mod tests;
mod writers;

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use restow_crds::ManagerEntries;
use restow_fields::digest;

use self::{
    counts::{EntryCounts, ListCounts},
    held::HeldObjects,
};
use crate::{
    findings::{Actor, EntryFinding, Finding, FindingGroups, Severity, ValueFinding},
    model::{Coverage, Mode, ObjectName},
    rewrite::{ManagerVersions, Rewrite},
    webhook::owners::Moves,
};

pub use checkpoint::Fingerprint;
pub use event::{Event, ListKind, Outcome, RoundScope};
pub use queries::NextStep;
pub use writers::{Writer, Writers};

/// All that a sweep has done so far. It alone can make a [`Proof`].
#[derive(Debug)]
pub struct SweepState {
    fingerprint: Fingerprint,
    mode: Mode,
    coverage: Coverage,
    is_settled: bool,
    /// A write did damage.
    is_halted: bool,
    /// For each object that the early list has rewritten, the digests of its name and of the
    /// `resourceVersion` that this gave it.
    early: HashMap<u64, u64>,
    first_list: FirstList,
    open_list: Option<OpenList>,
    /// From the last whole list, while no rewrite has made it out of date.
    counts: Option<ListCounts>,
    held: HeldObjects,
    /// Findings that are not about one object. They last for one round.
    general: Vec<Finding>,
    notices: FindingGroups,
    rewritten: i64,
    converted: EntryCounts,
    /// The managers in `converted` that are not converted a second time.
    left_alone: ManagerVersions,
    /// The versions whose entries are not converted at all.
    spared: Rc<BTreeSet<String>>,
    /// The held objects that have changed, in a round that a watch has prompted.
    changed: Option<Vec<ObjectName>>,
    moves: Moves,
    writers: Writers,
    /// Grows whenever an object gets further than it had been.
    progress: u64,
}

/// A whole sweep left no object behind.
#[derive(Debug)]
pub struct Proof(Fingerprint);

/// How far the list has come that deals with every object.
#[derive(Debug, Default)]
struct FirstList {
    /// Empty at the beginning.
    next_page: String,
    /// The object before that page.
    last_listed: Option<ObjectName>,
    is_complete: bool,
    /// The number of objects before that page.
    finished: i64,
    estimated_total: i64,
}

#[derive(Debug)]
struct OpenList {
    kind: ListKind,
    /// It began at the first object.
    is_whole: bool,
    has_rewritten: bool,
    /// As they were when the list began, so that it treats all objects alike.
    left_alone: Rc<ManagerVersions>,
    counts: ListCounts,
    page: Option<OpenPage>,
}

#[derive(Debug)]
struct OpenPage {
    unfinished: BTreeSet<ObjectName>,
    size: usize,
    last: Option<ObjectName>,
    next: Option<String>,
}

impl Proof {
    pub fn is_for(&self, fingerprint: &Fingerprint) -> bool {
        self.0 == *fingerprint
    }
}

impl SweepState {
    pub fn new(fingerprint: Fingerprint, mode: Mode, coverage: Coverage) -> Self {
        Self {
            fingerprint,
            mode,
            coverage,
            // With one stored version there has been no switch to wait out, and a repair is urgent.
            is_settled: mode != Mode::Write || coverage == Coverage::StaleEntries,
            is_halted: false,
            early: HashMap::new(),
            first_list: FirstList::default(),
            open_list: None,
            counts: None,
            held: HeldObjects::default(),
            general: Vec::new(),
            notices: FindingGroups::default(),
            rewritten: 0,
            converted: EntryCounts::default(),
            left_alone: ManagerVersions::new(),
            spared: Rc::default(),
            changed: None,
            moves: Moves::default(),
            writers: Writers::default(),
            progress: 0,
        }
    }

    /// Progress holds for one fingerprint, but damage is not forgotten until someone has looked.
    pub fn with_damage_of(mut self, previous: &Self) -> Self {
        self.is_halted |= previous.is_halted;
        for (name, blockers) in previous.damaged() {
            self.held.hold(name, blockers.to_vec());
        }
        self
    }

    /// Every object that was stored when the resource settled has been stored anew, and a last
    /// list has shown nothing that forbids the trim.
    pub fn proof(&self) -> Option<Proof> {
        let has_rewritten_all = self.mode == Mode::Write && self.coverage == Coverage::AllObjects;
        (has_rewritten_all && self.is_clear()).then(|| Proof(self.fingerprint.clone()))
    }

    /// Whether every object has been dealt with, and nothing blocks.
    pub fn is_clear(&self) -> bool {
        self.first_list.is_complete
            && !self.is_halted
            && self.open_list.is_none()
            && self.held.is_empty()
            && self.counts.is_some()
            && self.blockers().next().is_none()
    }

    pub fn record(&mut self, event: Event) {
        match event {
            Event::RoundStarted(scope) => self.start_round(scope),
            Event::Spared(versions) => self.spared = Rc::new(versions),
            Event::ObjectsChanged {
                mut held,
                needs_list,
            } => {
                held.retain(|name| self.held.blockers_of(name).is_some());
                self.changed = Some(held);
                self.counts.take_if(|_| needs_list);
            }
            Event::Settled => {
                self.is_settled = true;
                self.open_list.take_if(|list| list.kind == ListKind::Early);
            }
            Event::Found(finding) => self.general.push(finding),
            Event::ListStarted(kind) => self.start_list(kind),
            Event::PageListed {
                names,
                next,
                remaining,
            } => self.open_page(names, next, remaining),
            Event::ListFailed(finding) => {
                self.general.push(finding);
                self.open_list = None;
                self.counts = None;
            }
            Event::ListedObjectFinished {
                name,
                outcome,
                entries,
            } => {
                self.finish_listed_object(name, outcome, entries);
            }
            Event::HeldObjectFinished { name, outcome } => self.finish_held_object(name, outcome),
            Event::Damaged { name, finding } => {
                self.is_halted = true;
                self.held.hold(name, vec![finding]);
            }
            Event::Trimmed(fingerprint) => {
                if self.proof().is_some() {
                    self.fingerprint = fingerprint;
                    self.coverage = Coverage::StaleEntries;
                }
            }
        }
    }

    fn start_round(&mut self, scope: RoundScope) {
        self.general.clear();
        self.open_list = None;
        self.changed = None;
        if scope == RoundScope::Requested {
            self.left_alone.clear();
            self.is_halted = false;
            for name in Vec::from_iter(self.damaged().map(|(name, _)| name)) {
                self.held.hold(name, Vec::new());
            }
        }
    }

    fn start_list(&mut self, kind: ListKind) {
        let is_first = kind == ListKind::First;
        // Before the resource has settled, a write can still be stored in the old version.
        let fits = match kind {
            ListKind::Early => !self.is_settled,
            _ => self.is_settled && is_first != self.first_list.is_complete,
        };
        if kind == ListKind::Last {
            self.counts = None;
        }
        self.held.start_list();
        self.open_list = fits.then(|| OpenList {
            kind,
            is_whole: !is_first || self.first_list.next_page.is_empty(),
            has_rewritten: false,
            left_alone: Rc::new(self.left_alone.clone()),
            counts: ListCounts::default(),
            page: None,
        });
    }

    fn open_page(&mut self, names: Vec<ObjectName>, next: Option<String>, remaining: i64) {
        // A list that goes on before its page is finished would leave objects behind.
        self.open_list.take_if(|list| list.page.is_some());
        let Some(list) = &mut self.open_list else {
            return;
        };
        if list.kind == ListKind::First {
            let ahead = remaining.saturating_add(names.len() as i64);
            self.first_list.estimated_total = self.first_list.finished.saturating_add(ahead);
        }
        for name in &names {
            self.held.listed(name);
        }
        list.page = Some(OpenPage {
            size: names.len(),
            last: names.last().cloned(),
            unfinished: names.into_iter().collect(),
            next,
        });
        self.close_page_if_finished();
    }

    fn finish_listed_object(
        &mut self,
        name: ObjectName,
        outcome: Outcome,
        entries: Option<Vec<ManagerEntries>>,
    ) {
        let Some(mut list) = self.open_list.take() else {
            return;
        };
        if list
            .page
            .as_mut()
            .is_some_and(|page| page.unfinished.remove(&name))
        {
            let is_early = list.kind == ListKind::Early;
            let outcome = match outcome {
                // The first list meets these again, once no server lags.
                _ if is_early && !outcome.has_lasting_effect() => Outcome::Skipped,
                outcome => outcome,
            };
            let stored_as = match &outcome {
                Outcome::Rewritten { rewrite, .. } if is_early => Some(digest(&rewrite.stored_as)),
                _ => None,
            };
            let key = digest(name.to_string());
            if (list.kind == ListKind::First || stored_as.is_some())
                && !self.early.contains_key(&key)
            {
                let as_listed = match &outcome {
                    Outcome::Rewritten { rewrite, .. } => Some(&rewrite.replaced),
                    _ => entries.as_ref(),
                };
                self.writers
                    .add(&name, as_listed.map_or(&[], Vec::as_slice));
            }
            list.counts.count(&name, entries);
            list.has_rewritten |= self.writes() && matches!(outcome, Outcome::Rewritten { .. });
            self.finish_object(name, outcome, Some(list.kind), &mut list.counts);
            self.early
                .extend(stored_as.map(|stored_as| (key, stored_as)));
        }
        self.open_list = Some(list);
        self.close_page_if_finished();
    }

    fn finish_held_object(&mut self, name: ObjectName, outcome: Outcome) {
        if self.is_settled && self.held.blockers_of(&name).is_some() {
            self.finish_object(name, outcome, None, &mut ListCounts::default());
        }
    }

    fn finish_object(
        &mut self,
        name: ObjectName,
        outcome: Outcome,
        list: Option<ListKind>,
        counts: &mut ListCounts,
    ) {
        let was_held = self.held.blockers_of(&name).is_some();
        let needs_rewrite = match &outcome {
            Outcome::AsLeftEarly(stored_as) => !self.is_as_left_early(&name, stored_as),
            Outcome::Skipped if list == Some(ListKind::Early) => false,
            _ => self.writes() && self.needs_rewrite(&name, list),
        };
        let (findings, rewrite) = match outcome {
            Outcome::Rewritten { rewrite, findings } => (findings, Some(rewrite)),
            Outcome::NotRewritten(findings) => (findings, None),
            Outcome::NeedsDryRun => {
                counts.due += 1;
                (vec![ValueFinding::NeedsDryRun.into()], None)
            }
            Outcome::Skipped if was_held => return,
            Outcome::Skipped | Outcome::AsLeftEarly(_) => (Vec::new(), None),
            Outcome::Deleted if !self.writes() => return,
            // A 404 is believed only once a list confirms it, and no list follows the last.
            Outcome::Deleted if list == Some(ListKind::Last) => (vec![Finding::Contended], None),
            Outcome::Deleted => return self.held.hold(name, Vec::new()),
        };
        let is_return = |finding: &Finding| {
            matches!(finding, Finding::Entry(EntryFinding::StillWritten { .. }))
        };
        let (returned, findings): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_return);
        let (blockers, mut notices): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(Finding::blocks);

        let may_pass = blockers
            .iter()
            .any(|blocker| blocker.actor() == Actor::Nobody);
        let is_new = !was_held && !self.first_list.is_complete;
        self.progress += u64::from(!may_pass && (is_new || rewrite.is_some()));
        self.is_halted |= blockers
            .iter()
            .any(|blocker| blocker.severity() == Severity::Damage);
        let is_still_due = !blockers.is_empty() || (needs_rewrite && rewrite.is_none());
        if let Some(mut rewrite) = rewrite {
            counts.due += i64::from(!self.writes() && blockers.is_empty());
            notices.append(&mut rewrite.notices);
            self.count_rewrite(&name, *rewrite);
        }
        counts.returned.add(Some(&name), &returned);
        self.notices.add(Some(&name), &notices);
        if is_still_due {
            self.held.hold(name, blockers);
        } else {
            self.held.release(&name);
        }
    }

    fn count_rewrite(&mut self, name: &ObjectName, rewrite: Rewrite) {
        if self.writes() {
            let is_again = self.early.contains_key(&digest(name.to_string()));
            self.rewritten = self.rewritten.saturating_add((!is_again).into());
            self.counts = None;
        }
        for (manager, version) in rewrite.converted {
            self.count_converted(manager, version, 1);
        }
        for ((manager, version), moves) in &rewrite.moves.0 {
            self.moves.add(manager, version, moves);
        }
    }

    fn count_converted(&mut self, manager: String, version: String, entries: i64) {
        self.left_alone.insert((manager.clone(), version.clone()));
        self.converted.add(ManagerEntries {
            manager,
            version,
            entries,
            last_change: None,
        });
    }

    fn close_page_if_finished(&mut self) {
        let Some(list) = &mut self.open_list else {
            return;
        };
        let Some(page) = list.page.take_if(|page| page.unfinished.is_empty()) else {
            return;
        };
        let is_last_page = page.next.is_none();
        if list.kind == ListKind::First {
            let first_list = &mut self.first_list;
            first_list.last_listed = page.last.or(first_list.last_listed.take());
            first_list.finished = first_list.finished.saturating_add(page.size as i64);
            first_list.is_complete = is_last_page;
            first_list.next_page = page.next.unwrap_or_default();
        }
        let finished = self.open_list.take_if(|_| is_last_page);
        if let Some(list) = finished.filter(|list| list.kind != ListKind::Early) {
            self.close_list(list);
        }
    }

    fn close_list(&mut self, list: OpenList) {
        if list.is_whole {
            self.held.release_unlisted();
        }
        // While a list rewrites, managers can come back to the objects that it has passed. The last
        // list rewrites only what nobody can have put there through a served version.
        let is_current = !list.has_rewritten || list.kind == ListKind::Last;
        self.counts = (list.is_whole && is_current).then_some(list.counts);
    }

    fn writes(&self) -> bool {
        self.mode == Mode::Write
    }

    /// Whether the object may be stored in an old version, as far as this sweep knows.
    fn needs_rewrite(&self, name: &ObjectName, list: Option<ListKind>) -> bool {
        let is_first_visit = matches!(list, Some(ListKind::Early | ListKind::First))
            && self.coverage == Coverage::AllObjects;
        is_first_visit || self.held.blockers_of(name).is_some()
    }
}
