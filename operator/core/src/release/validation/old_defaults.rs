//! The fields of an object that only hold an old schema's default. Nobody chose those, so they can
//! be taken out where a new schema refuses them.

use std::collections::BTreeSet;

use restow_fields::{FieldSet, Path, Schema, Step, display_path, owned_path};
use serde_json::Value;

use super::Rule;
use crate::model::{Entry, owned_by};

/// Each set that is tried can cost a dry run.
const MAX_TRIED_ALONE: usize = 8;

/// Finds and removes the old defaults of one object.
pub struct OldDefaults<'a> {
    content: &'a Value,
    old: &'a Schema,
    /// Only an applier's entry shows what its client has set. Any other has the defaults too.
    chosen: FieldSet,
}

impl<'a> OldDefaults<'a> {
    pub fn of(content: &'a Value, entries: &[Entry], old: &'a Schema) -> Self {
        Self {
            content,
            old,
            chosen: owned_by(entries.iter().filter(|entry| entry.is_apply())),
        }
    }

    /// The sets of paths whose removal may satisfy these rules, the smallest first.
    pub fn suspects(&self, broken: &BTreeSet<Rule>) -> Vec<BTreeSet<String>> {
        let mut all = BTreeSet::new();
        self.remove(&mut |path| {
            let is_judged =
                |(place, _): &Rule| place == "(root)" || path.starts_with(place.as_str());
            all.extend(broken.iter().any(is_judged).then_some(path));
            false
        });
        let alone = all
            .iter()
            .rev()
            .take(MAX_TRIED_ALONE)
            .map(|path| [path.clone()].into());
        alone.chain((all.len() > 1).then(|| all.clone())).collect()
    }

    pub fn without(&self, paths: &BTreeSet<String>) -> Value {
        self.remove(&mut |path| paths.contains(&path))
    }

    fn remove(&self, goes: &mut impl FnMut(String) -> bool) -> Value {
        let mut content = self.content.clone();
        self.remove_below(&mut content, &mut Path::new(), goes);
        content
    }

    fn remove_below(
        &self,
        value: &mut Value,
        path: &mut Path,
        goes: &mut impl FnMut(String) -> bool,
    ) {
        match value {
            Value::Object(fields) => fields.retain(|name, field| {
                path.push(Step::field(name));
                let is_gone = self.is_default(field, path) && goes(display_path(path, self.old));
                self.remove_below(field, path, goes);
                path.pop();
                !is_gone
            }),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.push(Step::Index(index));
                    self.remove_below(item, path, goes);
                    path.pop();
                }
            }
            _ => {}
        }
    }

    pub fn is_at(&self, path: &[Step]) -> bool {
        restow_fields::locate(self.content, self.old, path)
            .is_some_and(|value| self.is_default(value, path))
    }

    fn is_default(&self, value: &Value, path: &[Step]) -> bool {
        let is_chosen = || {
            let owned = owned_path(self.content, self.old, path);
            owned.len() == path.len() && self.chosen.contains(&owned)
        };
        self.old.at(path).is_default(value) && !is_chosen()
    }
}
