//! The objects that have been dealt with and are still due.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::plan::{Finding, ObjectName};

/// An object that is held with no blocker is in doubt: it answered 404, or comes from a checkpoint.
/// Only a list or a rewrite clears it.
#[derive(Debug, Default)]
pub struct HeldObjects {
    objects: BTreeMap<ObjectName, Rc<[Finding]>>,
    /// Many objects have the same blockers, which are kept once.
    distinct: BTreeSet<Rc<[Finding]>>,
}

impl HeldObjects {
    pub(super) fn hold(&mut self, name: ObjectName, blockers: Vec<Finding>) {
        self.release(&name);
        let blockers: Rc<[Finding]> = blockers.into();
        let shared = self.distinct.get(&blockers).cloned().unwrap_or(blockers);
        self.distinct.insert(shared.clone());
        self.objects.insert(name, shared);
    }

    pub(super) fn release(&mut self, name: &ObjectName) {
        let Some(blockers) = self.objects.remove(name) else {
            return;
        };
        // One reference is this one, and one is the set's.
        if Rc::strong_count(&blockers) == 2 {
            self.distinct.remove(&blockers);
        }
    }

    /// `None` if the object is not held.
    pub fn blockers_of(&self, name: &ObjectName) -> Option<&[Finding]> {
        self.objects.get(name).map(Rc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectName, &[Finding])> {
        self.objects
            .iter()
            .map(|(name, blockers)| (name, blockers.as_ref()))
    }

    pub fn names(&self) -> impl Iterator<Item = &ObjectName> {
        self.objects.keys()
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    pub fn has_doubts(&self) -> bool {
        self.distinct.iter().any(|blockers| blockers.is_empty())
    }

    pub fn blockers(&self) -> impl Iterator<Item = &Finding> {
        self.distinct.iter().flat_map(|blockers| blockers.iter())
    }
}
