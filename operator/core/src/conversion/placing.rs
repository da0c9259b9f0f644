//! Puts a moved value in its new place, beside what is there.

use restow_crds::IfSet;
use restow_fields::{Step, is_empty};
use serde_json::{Value, json};

use super::{IsDefault, Traced};

/// Its methods give `false` where another value is in the way.
pub struct Placing<'a> {
    pub if_set: Option<IfSet>,
    pub is_default: IsDefault<'a>,
    /// The destination is a set or a keyed list, which can have no item twice.
    pub has_unique_items: bool,
}

impl Placing<'_> {
    pub fn place(&self, parent: &mut Traced, path: &[Step], value: Traced) -> bool {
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
        } else if self.if_set == Some(IfSet::Keep) {
            if is_empty(&old) || is_default(held) {
                *held = value;
            }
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
            return is_empty(&new) || is_default(&value);
        }
        true
    }

    /// What the list has already, whole and in its order, is not added again.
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
        let new = Vec::from_iter(value.children.iter().map(|(_, item)| item.value()));
        let run = held.windows(new.len().max(1)).position(|run| run == new);
        let mut added = Vec::new();
        for (offset, (_, item)) in value.children.into_iter().enumerate() {
            let equal = || held.iter().position(|it| *it == new[offset]);
            let known = run.map(|start| start + offset);
            match known.or_else(|| equal().filter(|_| self.has_unique_items)) {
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
