//! Paths with wildcards for list items and map keys, which differ from object to object.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Schema, Step};

/// Only a digest is kept, so a rule about a pattern has a fixed size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern(u64);

impl Pattern {
    pub(super) const ROOT: Self = Self(0);

    pub fn of(path: &[Step], root: &Schema) -> Self {
        let (mut pattern, mut schema) = (Self::ROOT, root);
        for (depth, step) in path.iter().enumerate() {
            pattern = pattern.child(schema, &path[..depth], step);
            schema = schema.child_or_any(step);
        }
        pattern
    }

    /// `schema` and `path` are those of the parent.
    pub(super) fn child(self, schema: &Schema, path: &[Step], step: &Step) -> Self {
        let literal = (!schema.is_variable(path, step)).then_some(step);
        Self(digest((self, step.is_item(), literal)))
    }

    /// Stands for the keys of a map, where `self` stands for its values.
    pub(super) fn of_key(self) -> Self {
        Self(digest(self))
    }
}

/// For what is remembered only to be recognised later in the same process.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
