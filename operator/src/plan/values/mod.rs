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
use serde_json::Value;

pub use self::rules::ValueRules;
use self::{arrivals::Arrivals, rehearsal::Rehearsal, rules::Followed};
use super::{Endpoint, Finding, Version};
use crate::fields::{FieldSet, Leaf, LeafKind, Step, ValuePath, leaves_not_in};

type Paths = BTreeSet<ValuePath>;

/// What one conversion does to the values of one object.
#[derive(Debug, Default)]
pub struct ValueCheck {
    pub lost: Paths,
    /// These come back as other values.
    pub changed: Paths,
    /// Lists without keys whose items are all kept, in another order.
    pub reordered: Paths,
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
        let (moved, arrivals) = (self.moved(), self.arrivals());
        let mut check = ValueCheck::default();
        let followed = rules.follow(&moved, &arrivals);
        if followed.missing.is_empty() {
            self.note_unfound(followed, &arrivals, &mut check);
            return Ok(check);
        }
        check.reordered = order::reordered(self, &followed.missing);
        let rehearsal = match dry_run(None, Endpoint::Main).await? {
            Ok(reply) => Rehearsal::new(self, reply),
            Err(refusal) => {
                check.refusal = Some(refusal);
                self.note_unfound(followed, &arrivals, &mut check);
                return Ok(check);
            }
        };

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
            let defaults = followed.missing.iter().filter(|leaf| leaf.is_default);
            defaults.for_each(|leaf| rules.learn(leaf, &arrivals));
        }
        // A rehearsal goes to storage, so it vouches for no other version.
        followed
            .missing
            .retain(|leaf| !self.to.storage && rehearsal.returns(leaf));
        self.note_unfound(followed, &arrivals, &mut check);
        Ok(check)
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
            } else if is_data(leaf) && !arrivals.has_unmistakably(leaf, &all) {
                check.unproven.insert(self.path_of(&leaf.path));
            }
        }
    }

    /// The values that the new version does not have at the same path.
    fn moved(&self) -> Vec<Leaf> {
        let converted = self.converted.unwrap_or(&Value::Null);
        let mut leaves = leaves_not_in(self.content, converted, &self.from.schema);
        // Webhooks renew their stamps and stashes in metadata as a matter of course.
        leaves.retain(|leaf| {
            leaf.kind != LeafKind::Stashed && !(leaf.is_in_metadata() && leaf.is_replaced)
        });
        leaves
    }

    fn arrivals(&self) -> Arrivals {
        let converted = self.converted.unwrap_or(&Value::Null);
        Arrivals::new(leaves_not_in(converted, self.content, &self.to.schema))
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
