//! The values that the new version holds where the old one does not.

use std::collections::HashMap;

use restow_fields::Leaf;
use serde_json::Value;

/// The values that only the new view has. An old value that has moved must be among them.
pub struct Arrivals {
    leaves: Vec<Leaf>,
    /// Indexes into `leaves`, by [`Leaf::later_items`].
    by_position: HashMap<Vec<usize>, Vec<usize>>,
}

impl Arrivals {
    pub fn new(leaves: Vec<Leaf>) -> Self {
        let mut by_position: HashMap<_, Vec<_>> = HashMap::new();
        for (index, leaf) in leaves.iter().enumerate() {
            let alike = by_position.entry(leaf.later_items()).or_default();
            alike.push(index);
        }
        Self {
            leaves,
            by_position,
        }
    }

    /// Those in the same item or map entry as `leaf`, each with a number of its own.
    pub fn beside<'s>(&'s self, leaf: &'s Leaf) -> impl Iterator<Item = (usize, &'s Leaf)> {
        let indexes = self.by_position.get(&leaf.later_items());
        let candidates = indexes.into_iter().flatten();
        candidates
            .map(|index| (*index, &self.leaves[*index]))
            .filter(|(_, arrival)| arrival.is_at_position_of(leaf))
    }

    /// Whether this value is anywhere among them, other than as a default.
    pub fn has(&self, value: &Value) -> bool {
        self.leaves
            .iter()
            .any(|arrival| arrival.value == *value && !arrival.is_default)
    }
}
