//! What a sweep's state says is to be done next, and what it has to report.

use restow_crds::{ManagerEntries, ObjectCounts};
use restow_fields::digest;

use super::{Fingerprint, ListKind, RoundScope, SweepState, Writers, counts::ListCounts};
use crate::{
    findings::{Actor, Finding, FindingGroup, FindingGroups, Severity},
    model::{Coverage, ObjectName},
    rewrite::{Due, Returned},
    webhook::owners::Moves,
};

/// Up to this many held objects are read by name. For more, a list is cheaper.
const MAX_READ_BY_NAME: usize = 50;

/// What a sweep must do next.
#[derive(Debug, PartialEq)]
pub enum NextStep {
    List(ListKind),
    ReadByName(Vec<ObjectName>),
}

impl SweepState {
    /// How a round begins.
    pub fn first_step(&self, scope: RoundScope) -> NextStep {
        let few_are_held = (1..=MAX_READ_BY_NAME).contains(&self.held.len());
        if !self.first_list.is_complete {
            NextStep::List(ListKind::First)
        } else if let (RoundScope::Retry, Some(changed)) = (scope, &self.changed) {
            // If a list is needed it is a last one, which names managers and does not fight them.
            NextStep::ReadByName(changed.clone())
        } else if scope == RoundScope::Retry && few_are_held {
            NextStep::ReadByName(self.held.names().collect())
        } else {
            NextStep::List(ListKind::Rescan)
        }
    }

    /// Whether the first step has left something that only another list can show.
    pub fn needs_last_list(&self) -> bool {
        let is_unknown = self.counts.is_none() || self.held.has_doubts();
        self.writes() && self.general.is_empty() && is_unknown
    }

    /// The continue token that a list of this kind starts from, and the object before it.
    pub fn start_of(&self, kind: ListKind) -> (String, Option<ObjectName>) {
        let first_list = &self.first_list;
        if kind == ListKind::First && !first_list.next_page.is_empty() {
            (first_list.next_page.clone(), first_list.last_listed.clone())
        } else {
            (String::new(), None)
        }
    }

    /// Whether a list of this kind will rewrite most objects, so that it pays to list their
    /// content.
    pub fn most_are_due(&self, kind: ListKind) -> bool {
        match kind {
            ListKind::Early | ListKind::First => self.coverage == Coverage::AllObjects,
            ListKind::Rescan => self.held.len() > MAX_READ_BY_NAME,
            ListKind::Last => false,
        }
    }

    /// What is due for an object in the open list, or for a held one. `None` if it is skipped.
    pub fn due(&self, name: &ObjectName) -> Option<Due> {
        let list = self.open_list.as_ref();
        let kind = list.map(|list| list.kind);
        let blockers = self.held.blockers_of(name);
        let is_blocked = blockers.is_some_and(|blockers| !blockers.is_empty());
        if is_blocked && kind.is_some_and(|kind| kind != ListKind::Rescan) {
            return None;
        }
        let returned = match list.filter(|_| blockers.is_none()) {
            Some(list) if list.kind == ListKind::Rescan => Returned::These(list.left_alone.clone()),
            Some(list) if list.kind == ListKind::Last => Returned::Everyone,
            _ => Returned::Nobody,
        };
        let returned = match self.spared.is_empty() {
            true => returned,
            false => Returned::InVersions(self.spared.clone(), Box::new(returned)),
        };
        Some(Due {
            may_be_stored_as_old: self.needs_rewrite(name, kind),
            returned,
        })
    }

    /// Whether nobody has written the object since the early list stored it anew.
    pub fn is_as_left_early(&self, name: &ObjectName, resource_version: &String) -> bool {
        let left = self.early.get(&digest(name.to_string()));
        self.held.blockers_of(name).is_none() && left == Some(&digest(resource_version))
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        &self.fingerprint
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// Whether every object has been dealt with once.
    pub fn is_complete(&self) -> bool {
        self.first_list.is_complete
    }

    pub fn progress(&self) -> u64 {
        self.progress
    }

    /// `None` until a whole list has shown the objects as they are now.
    pub fn counts(&self) -> Option<&ListCounts> {
        self.counts.as_ref()
    }

    pub fn converted(&self) -> Vec<ManagerEntries> {
        self.converted.list()
    }

    pub fn writers(&self) -> &Writers {
        &self.writers
    }

    pub fn moves(&self) -> &Moves {
        &self.moves
    }

    pub fn blockers(&self) -> impl Iterator<Item = &Finding> {
        let returned = self
            .counts
            .iter()
            .flat_map(|counts| counts.returned.findings());
        let all = self
            .general
            .iter()
            .chain(self.held.blockers())
            .chain(returned);
        all.filter(|finding| finding.blocks())
    }

    pub fn held(&self) -> impl Iterator<Item = (ObjectName, &[Finding])> {
        self.held.iter()
    }

    /// Whether another round could get further with nobody acting.
    pub fn may_clear_by_itself(&self) -> bool {
        self.held.has_doubts()
            || self
                .blockers()
                .any(|blocker| blocker.actor() == Actor::Nobody)
    }

    /// The objects that a write has harmed.
    pub(super) fn damaged(&self) -> impl Iterator<Item = (ObjectName, &[Finding])> {
        let is_damage = |blocker: &Finding| blocker.severity() == Severity::Damage;
        let any = self.held.blockers().any(is_damage);
        let held = any.then(|| self.held.iter()).into_iter().flatten();
        held.filter(move |(_, blockers)| blockers.iter().any(is_damage))
    }

    /// All that was found, together with these findings about the resource.
    pub fn findings(&self, about_resource: &[Finding]) -> Vec<FindingGroup> {
        let returned = self.counts.as_ref().map(|counts| counts.returned.clone());
        let mut groups: FindingGroups = returned.unwrap_or_default();
        groups.add(None, self.general.iter().chain(about_resource));
        if self.is_halted && self.damaged().next().is_none() {
            groups.add(None, [&Finding::HaltedEarlier]);
            for name in self.held.names() {
                groups.add(Some(&name), [&Finding::HaltedEarlier]);
            }
        }
        for (name, blockers) in self.held.iter() {
            groups.add(Some(&name), blockers);
        }
        [groups.list(), self.notices.list()].concat()
    }

    pub fn object_counts(&self) -> ObjectCounts {
        let first_list = self
            .open_list
            .as_ref()
            .filter(|list| list.kind == ListKind::First);
        let page = first_list.and_then(|list| list.page.as_ref());
        let finished_on_page = page.map_or(0, |page| page.size - page.unfinished.len());
        let finished = self
            .first_list
            .finished
            .saturating_add(finished_on_page as i64);
        let estimate = self.first_list.estimated_total.max(finished);
        let total = self
            .counts
            .as_ref()
            .map_or(estimate, |counts| counts.objects);
        let unseen = if self.is_complete() {
            0
        } else {
            total.saturating_sub(finished).max(0)
        };
        let due = self.counts.as_ref().map_or(0, |counts| counts.due);
        ObjectCounts {
            total,
            rewritten: self.rewritten,
            blocked: self.held.blocked() as i64,
            remaining: unseen.saturating_add(due + self.held.len() as i64),
        }
    }
}
