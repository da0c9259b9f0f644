//! Carries out moves on one object or manifest.

use std::{cmp::Reverse, rc::Rc};

use restow_fields::{Path, Schema, Step, mistyped, pruned};
use serde_json::{Value, json};

use super::{Conversion, Conversions, Move, Traced, placing::Placing};
use crate::{
    findings::{MoveFailure, MoveFinding},
    model::Resource,
    release::validation::NewRules,
};

/// Whether the value that was at this path is only a default, which nobody chose.
pub type IsDefault<'a> = &'a dyn Fn(&[Step]) -> bool;

/// The Conversions that lie between some versions and the release's.
pub struct Mover {
    /// Each with whether it is certain that no object has had it yet.
    chain: Vec<(Rc<Conversion>, bool)>,
    released: Rc<Resource>,
    rules: Option<Rc<NewRules>>,
    /// Tells values that are still to move from those that have moved.
    today: Option<Rc<Resource>>,
    /// Text can stand for a value that is filled in before an apply.
    has_placeholders: bool,
}

/// As in `${NAME}` and `{{ .name }}`.
pub fn placeholders_in(text: &str) -> usize {
    text.matches("${").count() + text.matches("{{").count()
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
        Mover {
            chain,
            released: self.released.clone(),
            rules: self.rules.clone(),
            today,
            has_placeholders: false,
        }
    }

    pub fn mover_for_files(&self, version: &str) -> Mover {
        Mover {
            has_placeholders: true,
            ..self.mover(&[version], None)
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
            let mut taken =
                self.take_all(&mut object, &whole, (conversion, *is_certain), is_default)?;
            // A parent comes first, since other moves can fill it.
            taken.sort_by_key(|(each, path, _)| (path.len(), each.if_set.is_some()));
            for (each, path, value) in taken {
                let placing = Placing {
                    if_set: each.if_set,
                    is_default,
                    has_unique_items: self.target().at(&path).is_granular(),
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

    fn target(&self) -> &Schema {
        self.released.schema(self.released.best_target())
    }

    /// Takes each value out, the deepest first. Gives it as it must be, with its new path.
    fn take_all<'c>(
        &self,
        object: &mut Traced,
        whole: &Value,
        (conversion, is_certain): (&'c Conversion, bool),
        is_default: IsDefault,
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
                // The server would put it back, and the move would never be done.
                let comes_back =
                    || is_default(path) && self.target().at(path).is_default(&held.value());
                if !is_certain
                    && (comes_back() || self.has_moved(conversion, each, (path, held), whole)?)
                {
                    continue;
                }
                let value = each.new_value(held, whole);
                if self.has_placeholders && each.consumes_placeholder(held, whole, &value) {
                    return Err(each.failure(MoveFailure::Placeholder));
                }
                if let Some((to, value)) = each.to.as_ref().zip(value?) {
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
        let (value, new) = (held.value(), self.target());
        if !destinations.any(|to| to.overlaps(&each.from))
            || !fits(&value, new, path)
            || self.breaks_rule(each, path, &value)
        {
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

    fn breaks_rule(&self, each: &Move, path: &[Step], value: &Value) -> bool {
        let enclosed = |inner: Value, step: &Step| match step {
            Step::Field(name) => json!({name: inner}),
            _ => json!([inner]),
        };
        let alone = path.iter().rev().fold(value.clone(), enclosed);
        let mut broken = self
            .rules
            .iter()
            .flat_map(|rules| rules.judge(&alone).broken);
        broken.any(|(place, _)| place.starts_with(&each.from.to_string()))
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

    /// Whether the expression has computed with text whose value is not known yet.
    fn consumes_placeholder(
        &self,
        held: &Traced,
        whole: &Value,
        result: &Result<Option<Traced>, MoveFinding>,
    ) -> bool {
        let Some(expression) = &self.value else {
            return false;
        };
        let count = |value: &Value| placeholders_in(&value.to_string());
        let others = expression.reads.iter().filter(|chain| chain[0] == "object");
        let others = others.map(|chain| chain[1..].iter().fold(whole, |value, name| &value[name]));
        let read = others.filter(|value| value.is_string()).map(count).max();
        let kept = result
            .iter()
            .flatten()
            .map(|it| count(&it.value()))
            .sum::<usize>();
        kept < count(&held.value()).max(read.unwrap_or_default())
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
