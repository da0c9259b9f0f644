//! Gives each moved value the owners that it had.

use std::cell::RefCell;

use restow_fields::{FieldSet, Path, Schema, Step, is_metadata, locate, owned_path};
use serde_json::Value;

use super::{Mover, Traced};
use crate::model::Entry;

/// One object before and after its moves.
pub struct MovedOwners<'a> {
    pub before: &'a Value,
    pub after: &'a Traced,
    pub target: &'a Schema,
    /// Given where a webhook has stored the object in another shape than its entries name.
    pub past_webhook: Option<&'a Mover>,
}

/// One entry on its way through the moved object.
struct Walk<'a> {
    of: &'a MovedOwners<'a>,
    entry: &'a Entry,
    /// That of the entry's version.
    schema: &'a Schema,
    /// The new paths that it names without the object having had them.
    claimed: FieldSet,
    /// The new paths that it owns as a whole, although a part of their values was not its own.
    joined: RefCell<Vec<Path>>,
}

impl MovedOwners<'_> {
    /// What the entry owns after the moves, as the target version names it. `schema` is that of the
    /// entry's version. Also gives the paths among those whose values were only in part its own.
    pub fn fields_of(&self, entry: &Entry, schema: &Schema) -> (FieldSet, Vec<Path>) {
        let absent = self.past_webhook.into_iter().flat_map(|mover| {
            let leaves = entry.fields.leaves().into_iter();
            let absent = leaves.filter(|path| locate(self.before, schema, path).is_none());
            absent.flat_map(|path| [mover.destination_of(&path), path])
        });
        let claimed = absent.collect();
        let walk = Walk {
            of: self,
            entry,
            schema,
            claimed,
            joined: RefCell::default(),
        };
        let mut fields = FieldSet::default();
        walk.visit_children(self.after, self.target, &mut Path::new(), &mut fields);
        let cannot_move = |path: &Path| is_metadata(path) && !can_move(&path[..path.len().min(2)]);
        fields.unite(
            &entry
                .fields
                .members()
                .into_iter()
                .filter(cannot_move)
                .collect(),
        );
        (fields, walk.joined.take())
    }
}

fn can_move(path: &[Step]) -> bool {
    match path {
        [only] => !only.is_field("apiVersion") && !only.is_field("kind"),
        [_, part] if is_metadata(path) => part.is_field("labels") || part.is_field("annotations"),
        _ => true,
    }
}

impl Walk<'_> {
    /// Gives whether the entry owns anything below the part.
    fn visit_children(
        &self,
        part: &Traced,
        schema: &Schema,
        path: &mut Path,
        fields: &mut FieldSet,
    ) -> bool {
        let mut owns_any = false;
        for (step, child) in &part.children {
            let step = match step.is_item() {
                true => schema.item_step(&child.value()),
                false => Some(step.clone()),
            };
            let Some((below, step)) = step.and_then(|it| Some((schema.child(&it)?, it))) else {
                continue;
            };
            // An apply owns an item or a map's key along with what is in it, and an update any parent.
            let is_named = !self.entry.is_apply() || schema.is_variable(path, &step);
            path.push(step);
            owns_any |= can_move(path) && self.visit(child, (below, is_named), path, fields);
            path.pop();
        }
        owns_any
    }

    fn visit(
        &self,
        part: &Traced,
        (schema, is_named): (&Schema, bool),
        path: &mut Path,
        fields: &mut FieldSet,
    ) -> bool {
        let is_whole = part.children.is_empty() || schema.owns_whole(&part.shell);
        let owns_inside = match is_whole {
            true => self.is_claimed(path) || self.owns_any_in(part),
            false => self.visit_children(part, schema, path, fields),
        };
        if is_whole && owns_inside && !self.owns_all_in(part) {
            self.joined.borrow_mut().push(path.clone());
        }
        let had_own_path = part
            .origin
            .as_ref()
            .is_some_and(|it| self.named(it).len() == it.len());
        let was_member = |old: &Path| {
            let named = self.named(old);
            named.len() == old.len() && self.entry.fields.contains(&named)
        };
        let is_member = match is_whole {
            true => owns_inside || part.provenance().any(was_member),
            false if had_own_path && !self.was_whole(part) => part.provenance().any(was_member),
            false => owns_inside && is_named && !(path.len() == 1 && is_metadata(path)),
        };
        if is_member {
            fields.insert(path);
            // Whoever owns an item has named it by its keys.
            for key in path.last().map(Step::key_fields).unwrap_or_default().keys() {
                let is_set = part.children.iter().any(|(step, _)| step.is_field(key));
                if is_set && !had_own_path {
                    fields.insert(&[&path[..], &[Step::field(key)]].concat());
                }
            }
        }
        is_member || owns_inside
    }

    fn owns_any_in(&self, part: &Traced) -> bool {
        let leaves = part.provenance_of_leaves();
        leaves
            .iter()
            .any(|old| self.entry.fields.contains(&self.named(old)))
    }

    fn owns_all_in(&self, part: &Traced) -> bool {
        match part.children.is_empty() {
            true => part.provenance().next().is_none() || self.owns_any_in(part),
            false => part.children.iter().all(|(_, it)| self.owns_all_in(it)),
        }
    }

    fn was_whole(&self, part: &Traced) -> bool {
        let origin = part.origin.as_ref();
        origin.is_some_and(|old| self.schema.at(old).owns_whole(&part.shell))
    }

    fn is_claimed(&self, path: &[Step]) -> bool {
        self.claimed.at(path).is_some_and(|it| !it.is_empty())
            || (1..path.len()).any(|end| self.claimed.contains(&path[..end]))
    }

    /// An old path as the entry would name it.
    fn named(&self, old: &[Step]) -> Path {
        owned_path(self.of.before, self.schema, old)
    }
}
