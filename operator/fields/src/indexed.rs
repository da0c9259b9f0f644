//! A view of an object in which a list item is found without a scan of its list.

use std::collections::HashMap;

use serde_json::Value;

use super::{Path, Schema, Step, locate, values::children};

/// An object in which the items of keyed lists are found at once.
pub struct Indexed<'a> {
    content: &'a Value,
    schema: &'a Schema,
    /// The items of keyed lists and sets.
    items: HashMap<Path, &'a Value>,
}

impl<'a> Indexed<'a> {
    pub fn new(content: &'a Value, schema: &'a Schema) -> Self {
        let mut indexed = Self {
            content,
            schema,
            items: HashMap::new(),
        };
        indexed.add(content, schema, &mut Vec::new());
        indexed
    }

    fn add(&mut self, value: &'a Value, schema: &Schema, path: &mut Path) {
        if !schema.is_granular() {
            return;
        }
        for (step, child) in children(value) {
            let step = schema.item_step(child).unwrap_or(step);
            let (below, is_item) = (schema.child_or_any(&step), step.is_item());
            path.push(step);
            if is_item {
                self.items.entry(path.clone()).or_insert(child);
            }
            self.add(child, below, path);
            path.pop();
        }
    }

    /// As [`locate`] finds it.
    pub fn get(&self, path: &[Step]) -> Option<&'a Value> {
        let item_path = &path[..path
            .iter()
            .rposition(Step::is_item)
            .map_or(0, |last| last + 1)];
        match self.items.get(item_path) {
            Some(item) => locate(item, self.schema.at(item_path), &path[item_path.len()..]),
            None => locate(self.content, self.schema, path),
        }
    }
}
