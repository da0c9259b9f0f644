//! A schema as a list of paths, for messages that suggest one.

use std::collections::BTreeMap;

use super::{Schema, Shape};

impl Schema {
    /// Every path of a resource that its schema declares, spelled as reports spell it.
    pub fn places(&self) -> BTreeMap<String, &Self> {
        let is_own = |name: &&str| !["apiVersion", "kind", "metadata"].contains(name);
        let top = self.declared().into_iter().filter(is_own);
        let mut pending =
            Vec::from_iter(top.filter_map(|it| Some((it.to_owned(), self.field(it)?))));
        let mut found = BTreeMap::new();
        while let Some((path, schema)) = pending.pop() {
            match &schema.shape {
                Shape::List { items, .. } => pending.push((format!("{path}[]"), items)),
                Shape::Object { fields, others, .. } => {
                    pending.extend(
                        fields
                            .iter()
                            .map(|(name, it)| (format!("{path}.{name}"), it)),
                    );
                    let values = others.as_deref().filter(|_| schema.is_map());
                    pending.extend(values.map(|it| (format!("{path}.*"), it)));
                }
                _ => {}
            }
            found.insert(path, schema);
        }
        found
    }

    pub fn is_list(&self) -> bool {
        matches!(self.shape, Shape::List { .. })
    }

    /// Empty where values of several types fit.
    pub fn type_name(&self) -> &str {
        match &self.shape {
            Shape::Scalar(name) => name,
            Shape::Object { .. } => "object",
            Shape::List { .. } => "array",
            Shape::Any | Shape::Undescribed => "",
        }
    }
}
