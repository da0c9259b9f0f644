//! Carries out moves on one object or manifest.

use std::{cmp::Reverse, rc::Rc};

use restow_crds::IfSet;
use restow_fields::{Path, Schema, Step, is_empty, mistyped, pruned};
use serde_json::{Value, json};

use super::{Conversion, Conversions, Move, Traced};
use crate::{
    findings::{MoveFailure, MoveFinding},
    model::Resource,
};

/// Whether the value that was at this path is only a default, which nobody chose.
pub type IsDefault<'a> = &'a dyn Fn(&[Step]) -> bool;

/// The Conversions that lie between some versions and the release's.
pub struct Mover {
    /// Each with whether it is certain that no object has had it yet.
    chain: Vec<(Rc<Conversion>, bool)>,
    released: Rc<Resource>,
    /// Tells values that are still to move from those that have moved.
    today: Option<Rc<Resource>>,
}

impl Conversions {
    /// For objects that can be in any of these versions. The API never says in which one.
    pub fn mover(&self, versions: &[&str], today: Option<Rc<Resource>>) -> Mover {
        let mut chains = Vec::from_iter(versions.iter().map(|version| self.chain(version)));
        chains.sort_by_key(|chain| Reverse(chain.len()));
        let mut chain: Vec<(Rc<Conversion>, bool)> = Vec::new();
        for each in chains.iter().flatten() {
            let is_in = |other: &Vec<&Rc<_>>| other.iter().any(|it| Rc::ptr_eq(it, each));
            if chain.iter().all(|(known, _)| !Rc::ptr_eq(known, each)) {
                chain.push((
                    (*each).clone(),
                    each.changes_version() && chains.iter().all(is_in),
                ));
            }
        }
        let released = self.released.clone();
        Mover {
            chain,
            released,
            today,
        }
    }

    /// The manifest at `path` of a document, moved from the version that it names.
    pub fn moved_manifest(&self, manifest: &Value, path: &[Step]) -> Result<Traced, MoveFinding> {
        let named = manifest["apiVersion"].as_str().unwrap_or_default();
        let mover = self.mover(&[self.released.version_in(named)], None);
        mover.apply(Traced::at(manifest, path), &|_| false)
    }

    pub fn would_move(&self, manifest: &Value) -> bool {
        let moved = self.moved_manifest(manifest, &[]);
        !moved.is_ok_and(|moved| moved.value() == *manifest)
    }
}

impl Mover {
    pub fn apply(&self, mut object: Traced, is_default: IsDefault) -> Result<Traced, MoveFinding> {
        for (conversion, is_certain) in &self.chain {
            let whole = object.value();
            let mut taken = self.take_all(&mut object, &whole, conversion, *is_certain)?;
            // A parent comes first, since other moves can fill it.
            taken.sort_by_key(|(each, path, _)| (path.len(), each.if_set.is_some()));
            for (each, path, value) in taken {
                let placing = Placing {
                    if_set: each.if_set,
                    is_default,
                };
                if !placing.place(&mut object, &path, value) {
                    let to = each
                        .to
                        .as_ref()
                        .map(ToString::to_string)
                        .unwrap_or_default();
                    return Err(each.failure(MoveFailure::DestinationSet { to }));
                }
            }
            object.drop_drained(0);
        }
        Ok(object)
    }

    /// Takes each value out, the deepest first. Gives it as it must be, with its new path.
    fn take_all<'c>(
        &self,
        object: &mut Traced,
        whole: &Value,
        conversion: &'c Conversion,
        is_certain: bool,
    ) -> Result<Vec<(&'c Move, Path, Traced)>, MoveFinding> {
        let mut found = Vec::new();
        for (number, each) in conversion.moves.iter().enumerate() {
            let paths = find(object, each, &mut Path::new()).into_iter();
            found.extend(paths.map(|path| (number, each, path)));
        }
        found.sort_by_key(|(_, _, path)| Reverse(path.len()));
        let mut taken = Vec::new();
        // Several moves can take the same value.
        for level in found.chunk_by(|left, right| left.2.len() == right.2.len()) {
            let mut gone = Vec::new();
            for (number, each, path) in level {
                let Some(held) = at(object, path) else {
                    continue;
                };
                if !is_certain && self.has_moved(conversion, each, (path, held), whole)? {
                    continue;
                }
                if let Some((to, value)) = each.to.as_ref().zip(each.new_value(held, whole)?) {
                    taken.push((number, (*each, to.place_for(&each.from, path), value)));
                }
                gone.push(path);
            }
            for (step, parent) in gone.into_iter().filter_map(|path| path.split_last()) {
                if let Some(parent) = at(object, parent) {
                    parent.children.retain(|(own, _)| own != step);
                    parent.is_drained = true;
                }
            }
        }
        taken.sort_by_key(|(number, _)| *number);
        Ok(taken.into_iter().map(|(_, taken)| taken).collect())
    }

    /// A path that moves both take from and give to can hold their own result.
    fn has_moved(
        &self,
        conversion: &Conversion,
        each: &Move,
        (path, held): (&[Step], &Traced),
        whole: &Value,
    ) -> Result<bool, MoveFinding> {
        let mut destinations = conversion.moves.iter().flat_map(|it| &it.to);
        let (value, new) = (
            held.value(),
            self.released.schema(self.released.best_target()),
        );
        if !destinations.any(|to| to.overlaps(&each.from)) || !fits(&value, new, path) {
            return Ok(false);
        }
        let old = self
            .today
            .as_ref()
            .and_then(|it| it.version(&conversion.from));
        let is_in_doubt = old.is_some_and(|old| {
            (conversion.changes_version() || old.schema != *new) && fits(&value, &old.schema, path)
        });
        let stays = || {
            let moved = each.new_value(held, whole).ok().flatten();
            each.to.as_ref() == Some(&each.from) && moved.is_some_and(|it| it.value() == value)
        };
        match is_in_doubt && !stays() {
            true => Err(each.failure(MoveFailure::Ambiguous)),
            false => Ok(true),
        }
    }

    /// Where the moves take a path of an entry, whatever the object holds.
    pub(super) fn destination_of(&self, path: &[Step]) -> Path {
        let moved = |path: Path, (conversion, _): &(Rc<Conversion>, bool)| {
            let takes = |each: &&Move| {
                let mut depths = 0..each.from.depth();
                depths.all(|depth| {
                    path.get(depth)
                        .is_some_and(|it| each.from.passes(depth, it))
                })
            };
            let deepest = conversion
                .moves
                .iter()
                .filter(takes)
                .max_by_key(|it| it.from.depth());
            let Some((each, to)) = deepest.and_then(|each| Some((each, each.to.as_ref()?))) else {
                return path;
            };
            let rest = path[each.from.depth()..]
                .iter()
                .filter(|_| each.value.is_none());
            to.place_for(&each.from, &path)
                .into_iter()
                .chain(rest.cloned())
                .collect()
        };
        self.chain.iter().fold(path.to_vec(), moved)
    }
}

impl Move {
    fn new_value(&self, held: &Traced, whole: &Value) -> Result<Option<Traced>, MoveFinding> {
        // In a patch, a null takes a field away, and must do so in the new place.
        let Some(expression) = self.value.as_ref().filter(|_| !held.shell.is_null()) else {
            return Ok(Some(held.clone()));
        };
        match expression.evaluate(&held.value(), whole) {
            Ok(Value::Null) => Ok(None),
            Ok(value) => Ok(Some(Traced::computed(&value, held))),
            Err(cause) => Err(self.failure(MoveFailure::Expression { cause })),
        }
    }

    fn failure(&self, cause: MoveFailure) -> MoveFinding {
        let (place, from) = (self.place.clone(), self.from.to_string());
        MoveFinding::Failed { place, from, cause }
    }
}

fn find(part: &Traced, each: &Move, path: &mut Path) -> Vec<Path> {
    if path.len() == each.from.depth() {
        return vec![path.clone()];
    }
    let mut found = Vec::new();
    for (step, child) in &part.children {
        if each.from.passes(path.len(), step) {
            path.push(step.clone());
            found.extend(find(child, each, path));
            path.pop();
        }
    }
    found
}

fn at<'t>(root: &'t mut Traced, path: &[Step]) -> Option<&'t mut Traced> {
    path.iter().try_fold(root, Traced::child_mut)
}

fn fits(value: &Value, root: &Schema, path: &[Step]) -> bool {
    path.iter()
        .try_fold(root, Schema::child)
        .is_some_and(|schema| {
            (schema.choices.is_empty() || schema.choices.contains(value))
                && pruned(value, schema).is_empty()
                && mistyped(value, schema).is_empty()
        })
}

/// Puts a value in its new place. Its methods give `false` where another value is in the way.
struct Placing<'a> {
    if_set: Option<IfSet>,
    is_default: IsDefault<'a>,
}

impl Placing<'_> {
    fn place(&self, parent: &mut Traced, path: &[Step], value: Traced) -> bool {
        let Some((step, rest)) = path.split_first() else {
            return match self.if_set {
                Some(IfSet::Append | IfSet::Prepend) if !value.shell.is_null() => {
                    self.add(parent, value)
                }
                _ => self.merge(parent, value),
            };
        };
        let shell = if step.is_item() { json!([]) } else { json!({}) };
        if parent.shell.is_null() {
            parent.shell = shell;
        } else if parent.shell != shell {
            return self.if_set == Some(IfSet::Keep);
        }
        if parent.child_mut(step).is_none() {
            let mut all = parent.children.iter();
            let later = all.position(|(other, _)| step.is_item() && other > step);
            let index = later.unwrap_or(parent.children.len());
            parent
                .children
                .insert(index, (step.clone(), Traced::like(&Value::Null)));
        }
        parent
            .child_mut(step)
            .is_some_and(|child| self.place(child, rest, value))
    }

    fn merge(&self, held: &mut Traced, value: Traced) -> bool {
        let (old, new) = (held.value(), value.value());
        let is_default = |part: &Traced| part.origin.as_deref().is_some_and(self.is_default);
        if old.is_null() {
            *held = value;
        } else if old == new {
            held.absorb(&value);
        } else if old.is_object() && new.is_object() {
            held.sources.extend(value.provenance().cloned());
            let mut fields = value.children.into_iter();
            return fields.all(|(step, field)| match held.child_mut(&step) {
                Some(own) => self.merge(own, field),
                None => {
                    held.children.push((step, field));
                    true
                }
            });
        } else if is_empty(&old) || is_default(held) {
            *held = value;
        } else {
            return is_empty(&new) || is_default(&value) || self.if_set == Some(IfSet::Keep);
        }
        true
    }

    /// An item that the list has already is not added again.
    fn add(&self, list: &mut Traced, value: Traced) -> bool {
        let value = match value.shell.is_array() {
            true => value,
            false => Traced {
                children: vec![(Step::Index(0), value)],
                ..Traced::like(&json!([]))
            },
        };
        if !list.shell.is_array() || list.origin.as_deref().is_some_and(self.is_default) {
            return self.merge(list, value);
        }
        list.sources.extend(value.provenance().cloned());
        let held = Vec::from_iter(list.children.iter().map(|(_, item)| item.value()));
        let mut added = Vec::new();
        for (_, item) in value.children {
            let value = item.value();
            match held.iter().position(|it| *it == value) {
                Some(index) => list.children[index].1.absorb(&item),
                None => added.push(item),
            }
        }
        let start = if self.if_set == Some(IfSet::Prepend) {
            0
        } else {
            held.len()
        };
        let added = added.into_iter().map(|item| (Step::Index(0), item));
        list.children.splice(start..start, added);
        for (index, (step, _)) in list.children.iter_mut().enumerate() {
            *step = Step::Index(index);
        }
        true
    }
}
