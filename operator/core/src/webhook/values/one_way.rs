//! Values that a webhook moves on the way to storage, and does not put back.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use json_patch::PatchOperation;
use restow_fields::{Leaf, LeafKind, Pattern, Variation, encodes, is_zero, leaves_not_in, patch};
use serde_json::Value;

use super::{Conversion, DryRunReply};
use crate::model::Endpoint;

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
    /// The same for each value of a flag or enum, with the new name that it has there.
    renamed: HashMap<(Pattern, Value), (Pattern, Value)>,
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
            renamed: HashMap::new(),
        }
    }

    pub async fn carries<E>(
        &mut self,
        leaf: &Leaf,
        dry_run: &impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
    ) -> Result<bool, E> {
        let candidates = self.candidates(leaf);
        let key = (leaf.pattern, leaf.value.clone());
        let is_known = |(index, likeness): &&(usize, Likeness)| {
            let arrival = &self.arrivals[*index];
            match likeness {
                Likeness::Encodes => self.known.get(&leaf.pattern) == Some(&arrival.pattern),
                Likeness::Switch => {
                    arrival.position == leaf.position
                        && self.renamed.get(&key).is_some_and(|(pattern, name)| {
                            *pattern == arrival.pattern && *name == arrival.value
                        })
                }
            }
        };
        let found = match candidates.iter().find(is_known) {
            Some((index, _)) => Some(*index),
            None => self.probe(leaf, candidates, dry_run).await?,
        };
        if let Some(index) = found {
            let arrival = &self.arrivals[index];
            self.known.insert(leaf.pattern, arrival.pattern);
            self.renamed
                .insert(key, (arrival.pattern, arrival.value.clone()));
            // A text can be merged from several values.
            if arrival.holds(&leaf.value) {
                self.taken.insert(index);
            }
        }
        Ok(found.is_some() || self.is_split(leaf, dry_run).await?)
    }

    /// Whether each word of a text arrives in some part of it, and does so once they are all
    /// changed.
    async fn is_split<E>(
        &self,
        leaf: &Leaf,
        dry_run: &impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
    ) -> Result<bool, E> {
        let Conversion { from, content, .. } = self.conversion;
        if leaf.kind != LeafKind::Value || !has_all_words(&self.arrivals, &leaf.value) {
            return Ok(false);
        }
        for variation in [Variation::AllRuns, Variation::DigitRuns] {
            let Some(varied) = variation.apply(&leaf.value, from.schema.at(&leaf.path)) else {
                continue;
            };
            let change = patch::replace(&leaf.pointer, varied.clone());
            if let Ok(reply) = dry_run(Some(change), from.endpoint_for(&leaf.path)).await? {
                return Ok(has_all_words(
                    &leaves_not_in(&reply, content, &from.schema),
                    &varied,
                ));
            }
        }
        Ok(false)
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

fn has_all_words(arrivals: &[Leaf], text: &Value) -> bool {
    let is_part = |arrival: &&Leaf| arrival.value != *text && encodes(text, &arrival.value);
    let parts = Vec::from_iter(arrivals.iter().filter(is_part));
    let words = text
        .as_str()
        .unwrap_or_default()
        .split(|c: char| !c.is_alphanumeric());
    let has = |word: &str| {
        parts
            .iter()
            .any(|part| encodes(&part.value, &Value::from(word)))
    };
    parts.len() > 1 && words.filter(|word| !word.is_empty()).all(has)
}
