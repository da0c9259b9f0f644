//! Values that a webhook moves on the way to storage, and does not put back.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::PatchOperation;
use serde_json::Value;

use super::{Conversion, DryRunReply};
use crate::{
    fields::{Leaf, LeafKind, Pattern, Variation, encodes, is_zero, leaves_not_in, patch},
    plan::Endpoint,
};

/// Validation and the webhook can each refuse a changed value.
const MAX_PROBES: usize = 4;

/// Looks for a value among what is new in the reply to a rehearsal. An equal value there can be
/// chance, so the old one is changed in a dry run, and the change must arrive too.
pub struct OneWayMoves<'a> {
    conversion: &'a Conversion<'a>,
    arrivals: Vec<Leaf>,
    /// The indexes of the arrivals that stand for an old value already.
    taken: BTreeSet<usize>,
    /// Where the other items of a list have proved to go.
    known: BTreeMap<Pattern, Pattern>,
}

/// What an arrival has to do with an old value.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    /// It is the value, in some encoding.
    Encodes,
    /// Both are flags or enums, so it can be the value's new name.
    Switch,
}

impl<'a> OneWayMoves<'a> {
    pub fn new(conversion: &'a Conversion<'a>, reply: &Value) -> Self {
        Self {
            conversion,
            arrivals: leaves_not_in(reply, conversion.content, &conversion.from.schema),
            taken: BTreeSet::new(),
            known: BTreeMap::new(),
        }
    }

    pub async fn carries<E>(
        &mut self,
        leaf: &Leaf,
        dry_run: &impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
    ) -> Result<bool, E> {
        let candidates = self.candidates(leaf);
        let is_known = |(index, likeness): &&(usize, Likeness)| {
            *likeness == Likeness::Encodes
                && self.known.get(&leaf.pattern) == Some(&self.arrivals[*index].pattern)
        };
        let found = match candidates.iter().find(is_known) {
            Some((index, _)) => Some(*index),
            None => self.probe(leaf, candidates, dry_run).await?,
        };
        if let Some(index) = found {
            let arrival = &self.arrivals[index];
            self.known.insert(leaf.pattern, arrival.pattern);
            // A text can be merged from several values.
            if arrival.holds(&leaf.value) {
                self.taken.insert(index);
            }
        }
        Ok(found.is_some())
    }

    fn candidates(&self, leaf: &Leaf) -> Vec<(usize, Likeness)> {
        let likeness = |arrival: &Leaf| {
            if encodes(&arrival.value, &leaf.value) {
                Some(Likeness::Encodes)
            } else {
                (arrival.is_switch && leaf.is_switch).then_some(Likeness::Switch)
            }
        };
        // In its own place, a value has not moved but changed.
        let arrivals = self.arrivals.iter().enumerate();
        arrivals
            .filter(|(index, arrival)| {
                !self.taken.contains(index) && arrival.pointer != leaf.pointer
            })
            .filter_map(|(index, arrival)| Some((index, likeness(arrival)?)))
            .collect()
    }

    /// The candidate that follows the value.
    async fn probe<E>(
        &self,
        leaf: &Leaf,
        mut candidates: Vec<(usize, Likeness)>,
        dry_run: &impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
    ) -> Result<Option<usize>, E> {
        let Conversion { from, content, .. } = self.conversion;
        let mut is_answered = false;
        for varied in self.variations(leaf) {
            if candidates.is_empty() {
                return Ok(None);
            }
            let operation = match &varied {
                Some(varied) => patch::replace(&leaf.pointer, varied.clone()),
                None => patch::remove(&leaf.pointer),
            };
            let Ok(reply) = dry_run(Some(operation), from.endpoint_for(&leaf.path)).await? else {
                continue;
            };
            is_answered = true;
            let probed = leaves_not_in(&reply, content, &from.schema);
            let follows = |(index, likeness): &(usize, Likeness)| {
                let before = &self.arrivals[*index];
                let is_same_place =
                    |now: &&Leaf| now.pointer == before.pointer && now.kind == before.kind;
                let now = probed.iter().find(is_same_place).map(|now| &now.value);
                match (now, &varied) {
                    (Some(now), _) if *now == before.value => false,
                    (Some(now), Some(varied)) => {
                        *likeness == Likeness::Switch || encodes(now, varied)
                    }
                    (None, Some(varied)) => is_zero(varied),
                    (_, None) => true,
                }
            };
            let followers = Vec::from_iter(candidates.iter().copied().filter(follows));
            if let Some((index, _)) = followers.iter().find(|(_, how)| *how == Likeness::Encodes) {
                return Ok(Some(*index));
            }
            // Two members of an enum can become one, so every other member must make a difference.
            candidates.retain(|candidate| {
                candidate.1 == Likeness::Encodes || followers.contains(candidate)
            });
        }
        let renamed = candidates.iter().find(|(_, how)| *how == Likeness::Switch);
        Ok(renamed.filter(|_| is_answered).map(|(index, _)| *index))
    }

    /// `None` stands for a removal, which is all that can be done to a key or an empty object.
    fn variations(&self, leaf: &Leaf) -> Vec<Option<Value>> {
        if leaf.kind == LeafKind::MapKey || leaf.value.is_object() {
            return vec![None];
        }
        let schema = self.conversion.from.schema.at(&leaf.path);
        let all = Variation::all(&leaf.value, schema).into_iter();
        all.take(MAX_PROBES)
            .map(|(_, varied)| Some(varied))
            .collect()
    }
}
