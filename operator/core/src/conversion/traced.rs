//! A value in which each part knows where it came from. Owners and comments follow it by that.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    mem::discriminant,
};

use restow_fields::{Path, Schema, Step, children};
use serde_json::Value;

/// A part of an object after its moves.
#[derive(Clone, Debug)]
pub struct Traced {
    /// For a list or a map, an empty one.
    pub shell: Value,
    /// An item keeps the index that it had before the moves, so that later ones can find it.
    pub children: Vec<(Step, Traced)>,
    /// Where this very part was. What is in it may have changed.
    pub origin: Option<Path>,
    /// The other places whose values it stands for.
    pub sources: BTreeSet<Path>,
    /// Where the value was that an expression has made it of.
    pub replaces: Option<Path>,
    /// A move has taken something out of it.
    pub(super) is_drained: bool,
}

impl Traced {
    /// `path` is where the value is.
    pub fn at(value: &Value, path: &[Step]) -> Self {
        let child = |(step, child): (Step, &Value)| {
            let traced = Self::at(child, &[path, std::slice::from_ref(&step)].concat());
            (step, traced)
        };
        Self {
            children: children(value).map(child).collect(),
            origin: Some(path.to_vec()),
            ..Self::like(value)
        }
    }

    /// New, and with nothing in it.
    pub(super) fn like(value: &Value) -> Self {
        Self {
            shell: match value {
                Value::Object(_) => Value::Object(Default::default()),
                Value::Array(_) => Value::Array(Vec::new()),
                scalar => scalar.clone(),
            },
            children: Vec::new(),
            origin: None,
            sources: BTreeSet::new(),
            replaces: None,
            is_drained: false,
        }
    }

    pub fn value(&self) -> Value {
        let all = self.children.iter();
        match &self.shell {
            Value::Array(_) => all.map(|(_, item)| item.value()).collect(),
            Value::Object(_) => all
                .filter_map(|(step, field)| match step {
                    Step::Field(name) => Some((name.clone(), field.value())),
                    _ => None,
                })
                .collect(),
            scalar => scalar.clone(),
        }
    }

    pub fn child_mut(&mut self, step: &Step) -> Option<&mut Self> {
        let found = self.children.iter_mut().find(|(own, _)| own == step);
        found.map(|(_, child)| child)
    }

    /// Gives a field of text another text, and leaves it where it is.
    pub fn set_text(&mut self, field: &str, text: &str) {
        if let Some(held) = self.child_mut(&Step::field(field)) {
            held.shell = text.into();
        }
    }

    /// The places whose values this one stands for.
    pub fn provenance(&self) -> impl Iterator<Item = &Path> {
        self.origin.iter().chain(&self.sources)
    }

    /// The same for each scalar and empty part in it.
    pub fn provenance_of_leaves(&self) -> BTreeSet<Path> {
        match self.children.is_empty() {
            true => self.provenance().cloned().collect(),
            false => (self.children.iter())
                .flat_map(|(_, child)| child.provenance_of_leaves())
                .collect(),
        }
    }

    /// Takes over the provenance of an equal value.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.sources.extend(other.provenance().cloned());
        for (index, (step, theirs)) in other.children.iter().enumerate() {
            let own = match step.is_item() {
                true => self.children.get_mut(index).map(|(_, item)| item),
                false => self.child_mut(step),
            };
            own.into_iter().for_each(|own| own.absorb(theirs));
        }
    }

    /// A move leaves no empty parent behind. A `spec` stays, since schemas require it, and so does an
    /// item beside others, since it can mean something by itself.
    pub(super) fn drop_drained(&mut self, depth: usize) {
        let is_emptied = |part: &Self| part.is_drained && part.children.is_empty();
        for (_, child) in &mut self.children {
            child.drop_drained(depth + 1);
        }
        let can_go = !self.shell.is_array() || self.children.iter().all(|it| is_emptied(&it.1));
        self.children.retain_mut(|(_, child)| {
            let goes = is_emptied(child) && can_go && depth > 0;
            self.is_drained |= goes;
            child.is_drained = false;
            !goes
        });
    }

    /// What an expression has made of `input`. Where a part of it equals a part of the input, it is
    /// taken for that part.
    pub(super) fn computed(value: &Value, input: &Self) -> Self {
        let mut parts = Parts::default();
        parts.add(input);
        let mut result = parts.rebuild(value);
        let (all, copied) = (input.provenance_of_leaves(), result.provenance_of_leaves());
        result.attribute(input, &all, &copied);
        result.replaces = input.replaces.clone().or(input.origin.clone());
        result
    }

    /// The same value in a form that a webhook has given it. What has kept its path has stayed, and
    /// what is new may be a copy of what has gone.
    pub fn reshaped(&self, value: &Value) -> Self {
        let mut gone = Parts::default();
        self.note_gone(value, &mut gone);
        self.aligned(value, &mut gone)
    }

    fn note_gone<'t>(&'t self, value: &Value, gone: &mut Parts<'t>) {
        for (step, child) in &self.children {
            match step.find(value, Schema::any()) {
                Some(kept) => child.note_gone(kept, gone),
                None => gone.add(child),
            }
        }
    }

    fn aligned(&self, value: &Value, gone: &mut Parts) -> Self {
        let child =
            |(step, child): (Step, &Value)| match self.children.iter().find(|it| it.0 == step) {
                Some((_, old)) => (step, old.aligned(child, gone)),
                None => (step, gone.rebuild(child)),
            };
        let new = Self::like(value);
        let is_same_sort = discriminant(&new.shell) == discriminant(&self.shell);
        Self {
            children: children(value).map(child).collect(),
            origin: self.origin.clone().filter(|_| is_same_sort),
            replaces: self.origin.clone(),
            ..new
        }
    }

    /// A value that is no copy comes from those among the `candidates` that have no copy.
    fn attribute(&mut self, input: &Self, candidates: &BTreeSet<Path>, copied: &BTreeSet<Path>) {
        if self.provenance().next().is_some() {
            return;
        }
        if self.children.is_empty() {
            let left = candidates - copied;
            self.sources = if left.is_empty() {
                candidates.clone()
            } else {
                left
            };
        }
        let has_many_items = self.shell.is_array() && self.children.len() > 1;
        let mut parts = HashMap::new();
        for (_, part) in input.children.iter().filter(|_| has_many_items) {
            parts.extend(
                part.provenance_of_leaves()
                    .into_iter()
                    .map(|leaf| (leaf, part)),
            );
        }
        for (_, child) in &mut self.children {
            // An item that has copied from one item or key of the input stands for that one.
            let copies = child.provenance_of_leaves();
            let part = copies.first().and_then(|leaf| parts.get(leaf));
            let own = part.map(|part| part.provenance_of_leaves());
            child.attribute(input, own.as_ref().unwrap_or(candidates), copied);
        }
    }
}

/// The parts of an expression's input, by their JSON.
#[derive(Default)]
struct Parts<'t> {
    values: HashMap<String, VecDeque<&'t Traced>>,
    keys: HashMap<&'t str, &'t Traced>,
}

impl<'t> Parts<'t> {
    fn add(&mut self, part: &'t Traced) {
        let equal = self.values.entry(part.value().to_string()).or_default();
        equal.push_back(part);
        for (step, child) in &part.children {
            if let Step::Field(name) = step {
                self.keys.entry(name).or_insert(child);
            }
            self.add(child);
        }
    }

    fn rebuild(&mut self, value: &Value) -> Traced {
        // Equal parts take turns.
        if let Some(equal) = self.values.get_mut(&value.to_string()) {
            let part = equal[0].clone();
            equal.rotate_left(1);
            return part;
        }
        let named = value.as_str().and_then(|text| self.keys.get(text));
        Traced {
            sources: named
                .map(|it| it.provenance_of_leaves())
                .unwrap_or_default(),
            children: (children(value))
                .map(|(step, child)| (step, self.rebuild(child)))
                .collect(),
            ..Traced::like(value)
        }
    }
}
