//! Gives a manifest's equal in another version: the client's own fields, and nobody else's.
//!
//! Each value goes by name where the versions agree, and otherwise to where live objects show its
//! copy. What the webhook reshapes is taken from the live object, as far as the client owns it.

mod destinations;
mod leaves;
mod reshaped;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{
    FieldSet, Path, Schema, Step, ValuePath, holds_default, is_empty, is_zero, locate, mistyped,
    pruned,
};
use serde_json::{Value, json};

use self::{
    destinations::{Copies, by_pattern},
    leaves::{Leaf, close_gaps, insert, leaves, path_with},
    reshaped::Reshaping,
};
use crate::{findings::PathList, model::VersionPlan};

pub use self::destinations::Destinations;

/// The annotation in which plain `kubectl apply` keeps its manifest.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Converts manifests from one version to the plan's target.
pub struct ManifestConverter<'a> {
    pub plan: &'a VersionPlan,
    pub from: &'a str,
    /// What other objects of the kind have shown.
    pub known: &'a Destinations,
}

/// An object as the cluster has it, which shows how a manifest converts.
pub struct LiveObject<'a> {
    /// As read through the manifest's version, if that can be read.
    pub old: Option<&'a Value>,
    pub new: &'a Value,
    /// The paths of `new` that the manifest's client owns.
    pub owned: &'a FieldSet,
    pub owned_by_anyone: &'a FieldSet,
    pub relation: Relation,
}

/// What a manifest is to a live object.
#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    /// Its client has applied no other manifest to the object since.
    LastApplied,
    Earlier,
    /// The manifest is of another object, which does not exist or has other values by now.
    Unrelated,
}

/// The leaves of a manifest by their part, each with its new path if that is known.
type Parts<'l> = BTreeMap<&'l [Step], Vec<(&'l Leaf<'l>, Option<Path>)>>;

impl ManifestConverter<'_> {
    /// Whether live objects can say more about this manifest than the schemas do.
    pub fn needs_live_objects(&self, manifest: &Value) -> bool {
        self.plan.resource.webhook.is_some() || !self.fits(manifest)
    }

    /// Fails with the paths that it cannot be sure of.
    pub fn convert(&self, manifest: &Value, live: Option<&LiveObject>) -> Result<Value, PathList> {
        let may_have_moved =
            self.plan.resource.webhook.is_some() || self.plan.resource.version(self.from).is_none();
        let beside = live.filter(|_| may_have_moved);
        let own = beside.and_then(|live| self.destinations_in(manifest, live));
        let all = leaves(manifest);
        let mut parts = Parts::new();
        let destinations = self.destinations_of(manifest, own.as_ref());
        for leaf in &all {
            let path = self.place(leaf, destinations.get(&leaf.pattern()));
            if path.is_some() || !self.says_nothing(manifest, leaf, live) {
                parts.entry(leaf.part()).or_default().push((leaf, path));
            }
        }
        let mut converted = manifest.clone();
        converted["apiVersion"] = json!(self.plan.resource.api_version(&self.plan.target));
        let placed = || parts.values().flatten();
        let stays = |(leaf, path): &&(&Leaf, Option<Path>)| path.as_ref() == Some(&leaf.path);
        if placed().filter(stays).count() == all.len() {
            return Ok(converted);
        }

        let (whole, left): (Parts, Parts) = (parts.clone().into_iter())
            .partition(|(_, leaves)| leaves.iter().all(|(_, path)| path.is_some()));
        let taken = whole.values().flatten().filter_map(|(leaf, path)| {
            Some(
                Leaf {
                    path: path.clone()?,
                    value: leaf.value,
                }
                .pattern(),
            )
        });
        let reshaped = beside.filter(|_| !left.is_empty()).and_then(|live| {
            let reshaping = Reshaping {
                manifest,
                parts: left.keys().copied().collect(),
                taken: taken.collect(),
                live,
                old_schema: self.plan.resource.schema(self.from),
                new_schema: self.target(),
            };
            reshaping.values()
        });
        let copied = match reshaped {
            Some(_) => Vec::from_iter(whole.values().flatten()),
            None => {
                self.require_accepted(placed().filter(|(_, path)| path.is_none()))?;
                placed().collect()
            }
        };
        let copied = copied.into_iter();
        let copied = copied.filter_map(|(leaf, path)| Some((path.clone()?, leaf.value.clone())));
        let mut converted = without_values(converted);
        let is_consistent = copied
            .chain(reshaped.into_iter().flatten())
            .all(|(path, value)| insert(&mut converted, &path, &value));
        close_gaps(&mut converted);
        match is_consistent && self.fits(&converted) {
            true => Ok(converted),
            false => {
                let moved = placed().filter(|placed| !stays(placed));
                Err(moved
                    .map(|(leaf, _)| self.shown(leaf).into_shown())
                    .collect())
            }
        }
    }

    /// Where the old version cannot be read, the last manifest stands in for it.
    fn destinations_in(&self, manifest: &Value, live: &LiveObject) -> Option<Destinations> {
        let of = |old| Destinations::of(old, live.new, self.target(), live.owned);
        match (live.relation, live.old) {
            (Relation::Unrelated, _) | (Relation::Earlier, None) => None,
            (_, Some(old)) => Some(of(old)),
            (Relation::LastApplied, None) => Some(of(manifest).without_gaps()),
        }
    }

    /// The new pattern for each of the manifest's that any object has shown. `None` if it has no
    /// copy, or more than one could be.
    fn destinations_of(
        &self,
        manifest: &Value,
        own: Option<&Destinations>,
    ) -> BTreeMap<Path, Option<Path>> {
        let (values, schema) = (by_pattern(manifest), self.plan.resource.schema(self.from));
        let candidates_of = |pattern: &Path| {
            let of_own = own.and_then(|own| own.get(pattern, schema));
            let copies: Copies = match (of_own, self.known.get(pattern, schema)) {
                (Some(own), Some(known)) if !own.candidates.is_disjoint(&known.candidates) => {
                    own.and(&known)
                }
                (Some(found), _) | (None, Some(found)) => found,
                (None, None) => return None,
            };
            let is_covered = values[pattern].values().all(|value| copies.covers(value));
            let found = copies.candidates.into_iter();
            Some(BTreeSet::from_iter(
                found.filter(|it| is_covered || it == pattern),
            ))
        };
        let all = Vec::from_iter(
            values
                .keys()
                .filter_map(|it| Some((it, candidates_of(it)?))),
        );
        let settled = all.iter().filter(|(_, found)| found.len() == 1);
        let settled = BTreeSet::from_iter(settled.flat_map(|(_, found)| found.clone()));
        let mut sharing = BTreeMap::<BTreeSet<Path>, Vec<&Path>>::new();
        for (pattern, found) in all {
            let left = if found.len() == 1 {
                found
            } else {
                &found - &settled
            };
            sharing.entry(left).or_default().push(pattern);
        }
        let mut destinations = BTreeMap::new();
        for (candidates, patterns) in sharing {
            // Equal values can go to as many places in any order.
            let is_clear = candidates.len() == patterns.len()
                && patterns.iter().all(|it| values[*it] == values[patterns[0]]);
            let mut candidates = candidates.into_iter().filter(|_| is_clear);
            destinations.extend(
                patterns
                    .into_iter()
                    .map(|it| (it.clone(), candidates.next())),
            );
        }
        destinations
    }

    fn place(&self, leaf: &Leaf, destination: Option<&Option<Path>>) -> Option<Path> {
        let path = match destination {
            Some(pattern) => path_with(pattern.as_ref()?, &leaf.indexes()),
            None => self.goes_by_name(leaf).then(|| leaf.path.clone())?,
        };
        let mut alone = Value::Null;
        insert(&mut alone, &path, leaf.value);
        let choices = &self.target().at(&path).choices;
        let is_valid = self.plan.resource.webhook.is_none()
            || choices.is_empty()
            || choices.contains(leaf.value);
        (is_valid && self.fits(&alone)).then_some(path)
    }

    fn goes_by_name(&self, leaf: &Leaf) -> bool {
        let resource = &self.plan.resource;
        let mut steps = leaf.path.iter();
        let has_path = steps.try_fold(self.target(), Schema::child).is_some();
        let is_alike = |old: &Schema| old.at(&leaf.path) == self.target().at(&leaf.path);
        resource.webhook.is_none()
            || has_path
                && (is_empty(leaf.value)
                    || resource
                        .version(self.from)
                        .is_none_or(|old| is_alike(&old.schema)))
    }

    /// Whether the object is the same without this leaf, for which the target has no known place.
    fn says_nothing(&self, manifest: &Value, leaf: &Leaf, live: Option<&LiveObject>) -> bool {
        let schema = self.plan.resource.schema(self.from);
        let is_default = holds_default(manifest, schema, &leaf.path);
        let old = live
            .filter(|live| live.relation != Relation::Unrelated)
            .and_then(|live| live.old);
        let is_left_out = old.is_some_and(|old| locate(old, schema, &leaf.path).is_none());
        // The server has dropped it already, and would on a rollback today.
        let is_never_stored =
            is_left_out && live.is_some_and(|live| live.relation == Relation::LastApplied);
        leaf.value.is_null()
            || ((is_default || is_never_stored) && self.plan.resource.webhook.is_none())
            || (is_left_out && (is_default || is_zero(leaf.value) || is_empty(leaf.value)))
    }

    fn require_accepted<'l>(
        &self,
        unplaced: impl Iterator<Item = &'l (&'l Leaf<'l>, Option<Path>)>,
    ) -> Result<(), PathList> {
        let paths = unplaced.map(|(leaf, _)| self.shown(leaf));
        let (_, lost) = ValuePath::partition(paths, &self.plan.options.allow_loss);
        PathList::unless_empty(lost).map_or(Ok(()), Err)
    }

    /// As a migration shows it: without a webhook, no deeper than the field that the target lacks.
    fn shown(&self, leaf: &Leaf) -> ValuePath {
        let mut alone = Value::Null;
        insert(&mut alone, &leaf.path, leaf.value);
        let mut lacked = pruned(&alone, self.target()).into_iter();
        let lacked = lacked.find(|_| self.plan.resource.webhook.is_none());
        let path = lacked.as_ref().unwrap_or(&leaf.path);
        ValuePath::new(path, self.plan.resource.schema(self.from), self.target())
    }

    fn fits(&self, content: &Value) -> bool {
        pruned(content, self.target()).is_empty() && mistyped(content, self.target()).is_empty()
    }

    fn target(&self) -> &Schema {
        self.plan.resource.schema(&self.plan.target)
    }
}

fn without_values(manifest: Value) -> Value {
    let mut metadata = manifest["metadata"].clone();
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|name, _| name != "labels" && name != "annotations");
    }
    json!({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata})
}
