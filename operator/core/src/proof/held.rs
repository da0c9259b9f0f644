//! The objects that have been dealt with and are still due.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::{findings::Finding, model::ObjectName};

/// An object that is held with no blocker is in doubt: it answered 404, or comes from a checkpoint.
/// Only a list or a rewrite clears it.
#[derive(Debug, Default)]
pub struct HeldObjects {
    objects: BTreeMap<PackedName, Held>,
    /// Many objects have the same blockers, which are kept once.
    distinct: BTreeSet<Rc<Vec<Finding>>>,
}

/// Every object of a large kind can be held, so a name takes one allocation. It sorts as the name
/// does.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PackedName(Box<str>);

#[derive(Debug)]
struct Held {
    blockers: Rc<Vec<Finding>>,
    /// The open list has not shown it yet.
    is_unlisted: bool,
}

impl PackedName {
    fn of(name: &ObjectName) -> Self {
        Self([&*name.namespace, &*name.name].join("\0").into())
    }

    fn unpacked(&self) -> ObjectName {
        let (namespace, name) = self.0.split_once('\0').unwrap_or_default();
        ObjectName {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl HeldObjects {
    pub(super) fn hold(&mut self, name: ObjectName, blockers: Vec<Finding>) {
        self.release(&name);
        let known = self.distinct.get(&blockers).cloned();
        let blockers = known.unwrap_or_else(|| Rc::new(blockers));
        self.distinct.insert(blockers.clone());
        let held = Held {
            blockers,
            is_unlisted: false,
        };
        self.objects.insert(PackedName::of(&name), held);
    }

    pub(super) fn release(&mut self, name: &ObjectName) {
        let Some(Held { blockers, .. }) = self.objects.remove(&PackedName::of(name)) else {
            return;
        };
        // One reference is this one, and one is the set's.
        if Rc::strong_count(&blockers) == 2 {
            self.distinct.remove(&blockers);
        }
    }

    pub(super) fn start_list(&mut self) {
        (self.objects.values_mut()).for_each(|held| held.is_unlisted = true);
    }

    pub(super) fn listed(&mut self, name: &ObjectName) {
        if let Some(held) = self.objects.get_mut(&PackedName::of(name)) {
            held.is_unlisted = false;
        }
    }

    /// After a whole list, those that it has not shown are deleted.
    pub(super) fn release_unlisted(&mut self) {
        self.objects.retain(|_, held| !held.is_unlisted);
        (self.distinct).retain(|blockers| Rc::strong_count(blockers) > 1);
    }

    /// `None` if the object is not held.
    pub fn blockers_of(&self, name: &ObjectName) -> Option<&[Finding]> {
        let held = self.objects.get(&PackedName::of(name))?;
        Some(&held.blockers)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ObjectName, &[Finding])> {
        let all = self.objects.iter();
        all.map(|(name, held)| (name.unpacked(), &held.blockers[..]))
    }

    pub fn names(&self) -> impl Iterator<Item = ObjectName> {
        self.objects.keys().map(PackedName::unpacked)
    }

    /// The number of those that have a blocker.
    pub fn blocked(&self) -> usize {
        let all = self.objects.values();
        all.filter(|held| !held.blockers.is_empty()).count()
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
