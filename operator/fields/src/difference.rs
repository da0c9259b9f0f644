//! How one version's schema differs from another's, field by field name.

use super::{
    Path, Schema, Step, display_path_between,
    schema::{ListKind, Shape},
};

/// What becomes of a value that goes from one schema to another by name.
#[derive(Clone, Debug, Default)]
pub struct Difference {
    /// What the first schema can hold and the second prunes.
    pub gaps: Vec<Gap>,
    /// Paths whose type changed.
    pub retyped: Vec<String>,
    /// A list or map is divided among owners in another way.
    pub regrouped: bool,
    /// The second schema defaults something that the first does not.
    pub gains_defaults: bool,
}

/// A place that one schema has and the other prunes.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub path: String,
    /// The field that is pruned. `None` where only an explicit null is lost.
    pub field: Option<Path>,
}

impl Difference {
    pub fn between(from: &Schema, to: &Schema) -> Self {
        let mut walk = Walk {
            roots: (from, to),
            path: Vec::new(),
            found: Self::default(),
        };
        walk.compare(from, to);
        walk.found
    }
}

struct Walk<'a> {
    roots: (&'a Schema, &'a Schema),
    path: Path,
    found: Difference,
}

impl Walk<'_> {
    fn compare(&mut self, from: &Schema, to: &Schema) {
        if from == to {
            return;
        }
        self.found.gains_defaults |= to.default.is_some() && from.default.is_none();
        self.found.regrouped |= grouping(from) != grouping(to);
        if from.is_nullable && to.replaces_null() {
            self.found.gaps.push(Gap {
                path: self.display(),
                field: None,
            });
        }
        if !fits(from, to) {
            self.found.retyped.push(self.display());
        }
        let is_list = |schema: &Schema| matches!(schema.shape, Shape::List { .. });
        if from.shape == Shape::Any && to.shape == Shape::Undescribed {
            self.path.push(Step::Index(0));
            self.descend(Step::field("*"), from, None);
            self.path.pop();
        } else if let Some(old) = from.items().filter(|_| is_list(from) || is_list(to)) {
            self.descend(Step::Index(0), old, to.items());
        }
        for (name, old) in declared(from) {
            self.descend(Step::field(name), old, to.field(name));
        }
        for (name, new) in declared(to).filter(|(name, _)| !from.declares(name)) {
            match from.field(name) {
                Some(old) => self.descend(Step::field(name), old, Some(new)),
                // A default deeper down needs its parent, which no old object has.
                None => self.found.gains_defaults |= new.default.is_some(),
            }
        }
        if let Some(old) = from.field("*") {
            self.descend(Step::field("*"), old, to.field("*"));
        }
    }

    fn descend(&mut self, step: Step, from: &Schema, to: Option<&Schema>) {
        self.path.push(step);
        match to {
            Some(to) => self.compare(from, to),
            None => self.found.gaps.push(Gap {
                path: self.display(),
                field: Some(self.path.clone()),
            }),
        }
        self.path.pop();
    }

    fn display(&self) -> String {
        display_path_between(&self.path, self.roots.0, self.roots.1)
    }
}

fn declared(schema: &Schema) -> impl Iterator<Item = (&String, &Schema)> {
    let fields = match &schema.shape {
        Shape::Object { fields, .. } => Some(fields),
        _ => None,
    };
    fields.into_iter().flatten()
}

fn grouping(schema: &Schema) -> (bool, Option<&ListKind>) {
    match &schema.shape {
        Shape::Object { atomic, .. } => (*atomic, None),
        Shape::List { kind, .. } if *kind != ListKind::Atomic => (false, Some(kind)),
        _ => (false, None),
    }
}

/// Whether every value of `from` has the type that `to` asks for.
fn fits(from: &Schema, to: &Schema) -> bool {
    match (&from.shape, &to.shape) {
        (Shape::Scalar(old), Shape::Scalar(new)) => {
            old == new
                || matches!(
                    (old.as_str(), new.as_str()),
                    ("integer", "number" | "") | ("string", "")
                )
        }
        (_, Shape::Any | Shape::Undescribed)
        | (Shape::Object { .. }, Shape::Object { .. })
        | (Shape::List { .. }, Shape::List { .. }) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{keyed, list, object, spec, text};

    fn gap(path: &str) -> Gap {
        let step = |name: &str| match name {
            "[]" => Step::Index(0),
            name => Step::field(name),
        };
        Gap {
            path: path.into(),
            field: Some(path.replace("[]", ".[]").split('.').map(step).collect()),
        }
    }

    #[test]
    fn gaps_are_found_in_lists_and_in_free_form_content() {
        let old = spec(json!({
            "plain": text(),
            "preset": {"type": "string", "default": "x"},
            "rules": list(object(json!({"name": text(), "weight": text()}))),
            "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        }));
        let new = spec(
            json!({"rules": list(object(json!({"name": text()}))), "values": {"type": "object"}}),
        );
        assert_eq!(
            Difference::between(&old, &new).gaps,
            [
                "spec.plain",
                "spec.preset",
                "spec.rules[].weight",
                "spec.values.*"
            ]
            .map(gap)
        );
    }

    #[test]
    fn types_groupings_and_defaults_are_told_apart_from_gaps() {
        let item = json!({"name": text()});
        let old = spec(json!({"size": text(), "ports": list(object(item.clone()))}));
        let new = spec(json!({
            "size": {"type": "integer"},
            "ports": keyed(&["name"], item),
            "tier": {"type": "string", "default": "x"},
        }));
        let difference = Difference::between(&old, &new);
        assert_eq!(difference.retyped, ["spec.size"]);
        assert!(difference.regrouped && difference.gains_defaults && difference.gaps.is_empty());
    }
}
