//! Whether a conversion webhook keeps an object's values.
//!
//! A value is lost unless it is found in what will be stored. It is found if the new version has it
//! at the same path, or where a rule says. Otherwise a rehearsal must show it coming back, and that
//! teaches a rule. `docs/webhooks.md` has the method.

mod arrivals;
mod one_way;
mod order;
mod rehearsal;
mod rules;
#[cfg(test)]
mod tests;

use std::{cell::LazyCell, collections::BTreeSet};

use json_patch::PatchOperation;
use restow_fields::{
    FieldSet, Leaf, LeafKind, Step, ValuePath, is_metadata, leaves_not_in, locate, misses_defaults,
    with_defaults,
};
use serde_json::Value;

use self::{arrivals::Arrivals, rehearsal::Rehearsal, rules::Followed};
use crate::{
    findings::Finding,
    model::{Endpoint, Version},
};

pub use self::rules::ValueRules;

type Paths = BTreeSet<ValuePath>;

/// What one conversion does to the values of one object.
#[derive(Debug, Default)]
pub struct ValueCheck {
    pub lost: Paths,
    /// These come back as other values.
    pub changed: Paths,
    /// Lists without keys whose items are all kept, in another order.
    pub reordered: Paths,
    /// Annotations whose JSON has values that are found nowhere afterwards.
    pub shrunken_stashes: Paths,
    /// These only equal the old schema's defaults, and are not stored.
    pub defaults: Paths,
    /// These are not found, and no rehearsal says what becomes of them.
    pub unproven: Paths,
    /// Why the server would not take the rehearsal.
    pub refusal: Option<Finding>,
}

/// One object on its way from one version to another.
pub struct Conversion<'a> {
    pub from: &'a Version,
    pub to: &'a Version,
    /// As read through `from`.
    pub content: &'a Value,
    /// As read through `to`, if that is served.
    pub converted: Option<&'a Value>,
    /// What the object's entries name.
    pub owned: &'a FieldSet,
    pub trip: Trip,
}

/// The way that a rehearsal takes an object, there and back.
#[derive(Clone, Copy, PartialEq)]
pub enum Trip {
    /// To the storage version, whose defaults it gets there.
    ToStorage,
    /// To the new version, while that is not stored yet. The object gets the old version's defaults
    /// on its return, and none of the new one's.
    ForAnEntry,
}

/// The object as it would read after a dry run, or why that was refused.
pub type DryRunReply = Result<Value, Finding>;

impl Conversion<'_> {
    /// `dry_run` sends a JSON patch through `from`.
    pub async fn check<E>(
        &self,
        rules: &ValueRules,
        dry_run: impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
    ) -> Result<ValueCheck, E> {
        // A read does not fill in the defaults of the version that it goes through. A write does.
        let lacks_defaults = |view: &&Value| misses_defaults(view, &self.to.schema);
        let defaulted = self
            .converted
            .filter(lacks_defaults)
            .map(|view| with_defaults(view.clone(), &self.to.schema));
        let filled = (defaulted.as_ref().zip(self.converted))
            .map(|(defaulted, converted)| leaves_not_in(defaulted, converted, &self.to.schema));
        let stored = Conversion {
            converted: defaulted.as_ref().or(self.converted),
            ..*self
        };
        (stored.check_stored(rules, &filled.unwrap_or_default(), dry_run)).await
    }

    /// `filled` are the defaults that the new version puts where the webhook has left a field out.
    /// Only a rehearsal shows whether one takes the place of an old value.
    async fn check_stored<E>(
        &self,
        rules: &ValueRules,
        filled: &[Leaf],
        dry_run: impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
    ) -> Result<ValueCheck, E> {
        let (moved, arrivals) = (self.moved(filled), self.arrivals());
        let mut check = ValueCheck::default();
        let mut followed = rules.follow(&moved, &arrivals);
        if self.trip == Trip::ForAnEntry {
            // It would show nothing about these.
            let may_go = |leaf: &mut &Leaf| leaf.is_default && !leaf.is_replaced;
            let defaults = followed.missing.extract_if(.., may_go);
            followed.dropped_defaults.extend(defaults);
        } else if !filled.is_empty() {
            followed.missing.append(&mut followed.dropped_defaults);
        }
        if followed.missing.is_empty() {
            self.note_unfound(followed, &arrivals, &mut check);
            return Ok(check);
        }
        check.reordered = order::reordered(self, &followed.missing);
        let rehearsal = match dry_run(None, Endpoint::Main).await? {
            Ok(reply) => Rehearsal::new(self, reply, filled),
            Err(refusal) => {
                check.refusal = Some(refusal);
                if !filled.is_empty() {
                    let may_be_filled =
                        |leaf: &mut &Leaf| leaf.is_default || leaf.kind == LeafKind::Empty;
                    let paths = followed
                        .missing
                        .extract_if(.., may_be_filled)
                        .map(|leaf| self.path_of(&leaf.path));
                    check.unproven.extend(paths);
                }
                self.note_unfound(followed, &arrivals, &mut check);
                return Ok(check);
            }
        };

        let is_filled = |leaf: &&Leaf| leaf.kind == LeafKind::Empty && rehearsal.fills(leaf);
        check.changed.extend(
            moved
                .iter()
                .filter(is_filled)
                .map(|leaf| self.path_of(&leaf.path)),
        );
        check.shrunken_stashes = rehearsal.shrunken_stashes(&arrivals);
        let came_back = moved.iter().filter(|leaf| rehearsal.returns(leaf));
        came_back.for_each(|leaf| rules.learn(leaf, &arrivals));
        let mut followed = rules.follow(&moved, &arrivals);

        for leaf in rehearsal
            .judge(&followed, &arrivals, &dry_run, &mut check)
            .await?
        {
            rules.learn(&leaf, &arrivals);
        }
        if check.lost.is_empty() && check.changed.is_empty() {
            let goes =
                |leaf: &&&Leaf| leaf.is_default && !leaf.is_replaced && !rehearsal.returns(leaf);
            followed
                .missing
                .iter()
                .filter(goes)
                .for_each(|leaf| rules.learn_that_default_goes(leaf));
        }
        followed
            .missing
            .retain(|leaf| !self.rehearses_new_version() && rehearsal.returns(leaf));
        self.note_unfound(followed, &arrivals, &mut check);
        Ok(check)
    }

    /// The old version validates what comes back from a trip for an entry, and may not know an
    /// enum's member that the webhook gives. This puts another member at each path that it has
    /// refused, so that the trip shows a change there, and the truth elsewhere.
    pub fn with_other_members(&self, mut content: Value, refusal: &Finding) -> Option<Value> {
        let Finding::Invalid { rules, .. } = refusal else {
            return None;
        };
        let mut has_changed = false;
        for leaf in self.all_leaves() {
            let shown = self.path_of(&leaf.path).into_shown();
            let [old, new] = [self.from, self.to].map(|it| &it.schema.at(&leaf.path).choices);
            let others = old.iter().filter(|member| **member != leaf.value);
            if rules.iter().any(|(path, _)| *path == shown)
                && let Some(member) = others.max_by_key(|member| new.contains(member))
            {
                content
                    .pointer_mut(leaf.pointer.as_str())?
                    .clone_from(member);
                has_changed = true;
            }
        }
        has_changed.then_some(content)
    }

    /// A rehearsal vouches for no version but the one that it passes.
    fn rehearses_new_version(&self) -> bool {
        self.to.storage || self.trip == Trip::ForAnEntry
    }

    /// For the values that no rule has found, and that no rehearsal has judged.
    fn note_unfound(&self, followed: Followed, arrivals: &Arrivals, check: &mut ValueCheck) {
        let all = LazyCell::new(|| self.all_leaves());
        for leaf in followed
            .missing
            .into_iter()
            .chain(followed.dropped_defaults)
        {
            if leaf.is_default && !leaf.is_replaced {
                check.defaults.insert(self.path_of(&leaf.path));
            } else if is_data(leaf) && !self.has_unmistakably(leaf, &all, arrivals) {
                check.unproven.insert(self.path_of(&leaf.path));
            }
        }
    }

    /// The values that the new version does not have at the same path.
    fn moved(&self, filled: &[Leaf]) -> Vec<Leaf> {
        let converted = self.converted.unwrap_or(&Value::Null);
        let mut leaves = leaves_not_in(self.content, converted, &self.from.schema);
        leaves.retain(|leaf| match leaf.kind {
            LeafKind::Stashed => false,
            LeafKind::Empty => !filled.is_empty(),
            _ => !(leaf.is_replaced && self.is_of_webhook(&leaf.path)),
        });
        // What the webhook itself makes of an old default is the project's word for it.
        for leaf in leaves.iter_mut().filter(|leaf| leaf.is_default) {
            leaf.is_replaced &= filled.iter().any(|default| default.pointer == leaf.pointer);
        }
        leaves
    }

    /// Whether a label or annotation is a stamp or a stash, which webhooks renew as a matter of
    /// course.
    fn is_of_webhook(&self, path: &[Step]) -> bool {
        let text = || locate(self.content, &self.from.schema, path)?.as_str();
        is_metadata(path)
            && (!self.owned.contains(path)
                || text().is_some_and(|text| text.starts_with(['{', '['])))
    }

    fn arrivals(&self) -> Arrivals {
        let converted = self.converted.unwrap_or(&Value::Null);
        Arrivals::new(leaves_not_in(converted, self.content, &self.to.schema))
    }

    /// Whether a value has arrived that can have come from `leaf` alone, among `all` the old
    /// values.
    /// Flags, enums and numbers are too often equal by chance.
    fn has_unmistakably(&self, leaf: &Leaf, all: &[Leaf], arrivals: &Arrivals) -> bool {
        let is_free_text =
            !leaf.is_switch && leaf.value.as_str().is_some_and(|text| text.len() > 2);
        let is_own_name = ["name", "namespace"]
            .iter()
            .any(|key| self.content["metadata"][key] == leaf.value);
        is_free_text
            && !is_own_name
            && !leaf.is_replaced
            && arrivals.has(&leaf.value)
            && all.iter().filter(|old| old.value == leaf.value).count() == 1
    }

    fn all_leaves(&self) -> Vec<Leaf> {
        let mut leaves = leaves_not_in(self.content, &Value::Null, &self.from.schema);
        leaves.retain(is_data);
        leaves
    }

    fn path_of(&self, path: &[Step]) -> ValuePath {
        ValuePath::new(path, &self.from.schema, &self.from.schema)
    }
}

/// The name of a free-form field counts as kept if its value is.
fn is_data(leaf: &Leaf) -> bool {
    matches!(leaf.kind, LeafKind::Value | LeafKind::MapKey)
}
