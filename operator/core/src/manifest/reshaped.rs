//! What a webhook has made of the values that it does not copy. Only a live object can show that.

use std::collections::BTreeSet;

use restow_fields::{
    FieldSet, Path, Schema, Step, extract, is_empty, is_in_status, is_metadata, is_respelled,
    is_zero, locate, with_defaults,
};
use serde_json::Value;

use super::{
    Destinations, LiveObject, Relation,
    leaves::{Leaf, leaves},
};

/// The parts of one manifest that have no known copy, beside a live object that may hold them.
pub(super) struct Reshaping<'a> {
    pub manifest: &'a Value,
    pub parts: BTreeSet<&'a [Step]>,
    /// The new patterns that the manifest's other values are copied to.
    pub taken: BTreeSet<Path>,
    pub live: &'a LiveObject<'a>,
    pub old_schema: &'a Schema,
    pub new_schema: &'a Schema,
}

impl Reshaping<'_> {
    /// Each new part with its value. `None` unless these are sure to stand for all the old parts,
    /// and for nothing else.
    pub fn values(&self) -> Option<Vec<(Path, Value)>> {
        let live = self.live;
        let is_current = live.relation == Relation::LastApplied;
        let old = live.old.or(is_current.then_some(self.manifest))?;
        if !self.parts.iter().all(|part| self.is_in(old, part)) {
            return None;
        }
        // With no owners to go by, a copy counts only if nothing else could be it.
        let copies = Destinations::of(old, live.new, self.new_schema, &FieldSet::default());
        let (mut explained, mut has_other_moves) = (self.taken.clone(), false);
        let others = leaves(old).into_iter();
        for leaf in others.filter(|leaf| !self.parts.contains(leaf.part())) {
            let pattern = leaf.pattern();
            match Vec::from_iter(copies.of_pattern(&pattern))[..] {
                [copy] => drop(explained.insert(copy.clone())),
                _ => {
                    let is_own = locate(self.manifest, self.old_schema, &leaf.path).is_some();
                    has_other_moves |= !is_own && !is_in_status(&leaf.path)
                }
            }
        }
        let unexplained = |owned: &FieldSet| {
            let values = values_at(owned, live.new, self.new_schema);
            let is_unexplained = |leaf: &Leaf| {
                !(explained.contains(&leaf.pattern())
                    || is_in_status(&leaf.path)
                    || (live.old.is_none() && is_metadata(&leaf.path)))
            };
            let found = leaves(&values).into_iter().filter(is_unexplained);
            let parts = BTreeSet::from_iter(found.map(|leaf| leaf.part().to_vec()));
            let with_value = |part: Path| {
                let value = locate(&values, self.new_schema, &part)?.clone();
                Some((part, value))
            };
            Vec::from_iter(parts.into_iter().filter_map(with_value))
        };
        let own = unexplained(live.owned);
        let of_others = unexplained(&live.owned_by_anyone.difference(live.owned));
        // Someone else may have taken one of the parts over.
        let may_have_others = has_other_moves || live.old.is_none();
        let is_whole = of_others.is_empty() || (may_have_others && own.len() >= self.parts.len());
        // The client may have set the others in a later manifest.
        let is_alone = is_current || !has_other_moves;
        (is_whole && is_alone && !own.is_empty()).then_some(own)
    }

    /// Other clients' items in a keyed list are told from the client's own only by their owners,
    /// and those are the owners of its last manifest.
    fn is_in(&self, old: &Value, part: &[Step]) -> bool {
        let schema = self.old_schema.at(part);
        let [wanted, held] = [self.manifest, old].map(|it| locate(it, self.old_schema, part));
        wanted.zip(held).is_some_and(|(wanted, held)| {
            let wanted = with_defaults(wanted.clone(), schema);
            contains(held, &wanted, schema)
                && (self.live.relation == Relation::LastApplied || contains(&wanted, held, schema))
        })
    }
}

/// An entry also names the maps that its manager has created, and others can have filled those.
fn values_at(owned: &FieldSet, content: &Value, schema: &Schema) -> Value {
    let is_own_value = |path: &Path| {
        let below = schema.at(path);
        let has_parts =
            |value: &Value| below.is_granular() || (value.is_object() && !below.is_atomic());
        locate(content, schema, path).is_some_and(|value| is_empty(value) || !has_parts(value))
    };
    let paths = owned.leaves().into_iter().filter(is_own_value);
    extract(content, schema, &paths.collect())
}

fn contains(held: &Value, wanted: &Value, schema: &Schema) -> bool {
    match (held, wanted) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, field)| {
            let below = schema.child_or_any(&Step::field(name));
            match held.get(name) {
                Some(held) => contains(held, field, below),
                None => is_empty(field) || is_zero(field),
            }
        }),
        (Value::Array(all), Value::Array(items)) => {
            let below = schema.child_or_any(&Step::Index(0));
            let is_in = |(held, item)| contains(held, item, below);
            match schema.is_granular() {
                true => items
                    .iter()
                    .all(|item| all.iter().any(|held| is_in((held, item)))),
                false => all.len() == items.len() && all.iter().zip(items).all(is_in),
            }
        }
        _ => held == wanted || is_respelled(wanted, held, schema),
    }
}
