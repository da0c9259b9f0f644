//! Questions about an object's values: what a schema would default, require or refuse.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Path, Schema, Step, display_path, locate, schema::Shape};

/// Null and `[]` say nothing that their absence does not. `{}`, `0`, `false` and `""` can.
pub(super) fn is_value(value: &Value) -> bool {
    !value.is_null() && !value.as_array().is_some_and(Vec::is_empty)
}

pub fn is_empty(value: &Value) -> bool {
    !is_value(value) || value.as_object().is_some_and(|fields| fields.is_empty())
}

/// The scalars that Go's `omitempty` leaves out.
pub fn is_zero(value: &Value) -> bool {
    *value == false || *value == 0 || *value == ""
}

pub fn children(value: &Value) -> impl Iterator<Item = (Step, &Value)> {
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, child)| (Step::field(name), child));
    let items = value.as_array().into_iter().flatten().enumerate();
    fields.chain(items.map(|(index, item)| (Step::Index(index), item)))
}

/// Visits every value for which `schema` has a place. What it preserves without knowing it is not
/// entered.
fn walk(
    value: &Value,
    schema: &Schema,
    path: &mut Path,
    visit: &mut impl FnMut(&Value, &Schema, &[Step]),
) {
    if schema.shape == Shape::Any {
        return;
    }
    visit(value, schema, path);
    for (step, child) in children(value) {
        if let Some(below) = schema.child(&step) {
            path.push(step);
            walk(child, below, path, visit);
            path.pop();
        }
    }
}

/// The paths that `root` requires and `content` lacks. A default fills a field in before
/// validation.
pub fn missing_required(content: &Value, root: &Schema) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    walk(
        content,
        root,
        &mut Vec::new(),
        &mut |value, schema, path| {
            let is_missing = |name: &&String| {
                value.is_object()
                    && value.get(name).is_none()
                    && schema.field(name).is_none_or(|f| f.default.is_none())
            };
            let missing = schema.required.iter().filter(is_missing);
            found.extend(
                missing.map(|name| display_path(&[path, &[Step::field(name)]].concat(), root)),
            );
        },
    );
    found
}

/// The paths of the values in `content` for which `root` asks another type.
pub fn mistyped(content: &Value, root: &Schema) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    walk(
        content,
        root,
        &mut Vec::new(),
        &mut |value, schema, path| {
            let fits = match (&schema.shape, value) {
                (Shape::Undescribed, _)
                | (_, Value::Null)
                | (Shape::Object { .. }, Value::Object(_))
                | (Shape::List { .. }, Value::Array(_)) => true,
                (Shape::Scalar(name), _) => match name.as_str() {
                    "string" => value.is_string(),
                    "boolean" => value.is_boolean(),
                    "number" => value.is_number(),
                    "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
                    _ => true,
                },
                _ => false,
            };
            found.extend((!fits).then(|| display_path(path, root)));
        },
    );
    found
}

pub(super) fn is_well_typed(value: &Value, schema: &Schema) -> bool {
    mistyped(value, schema).is_empty()
}

/// Whether the value at `path` is only what `schema` fills in.
pub fn holds_default(content: &Value, schema: &Schema, path: &[Step]) -> bool {
    locate(content, schema, path).is_some_and(|value| schema.at(path).is_default(value))
}

/// `value` with the defaults of `schema` filled in, at every depth.
pub fn with_defaults(mut value: Value, schema: &Schema) -> Value {
    if let (Shape::Object { fields, .. }, Value::Object(held)) = (&schema.shape, &mut value) {
        for (name, field) in fields {
            let is_missing = held
                .get(name)
                .is_none_or(|held| held.is_null() && !field.is_nullable);
            if let Some(default) = field.default.as_ref().filter(|_| is_missing) {
                held.insert(name.clone(), default.clone());
            }
        }
    }
    let fill = |part: &mut Value, below: Option<&Schema>| {
        if let Some(below) = below {
            *part = with_defaults(part.take(), below);
        }
    };
    match &mut value {
        Value::Object(held) => held
            .iter_mut()
            .for_each(|(name, part)| fill(part, schema.field(name))),
        Value::Array(held) => held.iter_mut().for_each(|part| fill(part, schema.items())),
        _ => {}
    }
    value
}

/// Whether defaulting would add anything to `value`.
pub fn misses_defaults(value: &Value, schema: &Schema) -> bool {
    let here = match (&schema.shape, value) {
        (Shape::Object { fields, .. }, Value::Object(held)) => {
            fields.iter().any(|(name, field)| {
                field.default.is_some() && held.get(name).is_none_or(Value::is_null)
            })
        }
        _ => false,
    };
    here || children(value).any(|(step, child)| {
        schema
            .child(&step)
            .is_some_and(|below| misses_defaults(child, below))
    })
}

/// Removes the fields that are null, at every depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl Schema {
    /// Whether the server fills in this very value where the field is left out.
    pub fn is_default(&self, value: &Value) -> bool {
        let default = self.default.clone();
        default.is_some_and(|default| with_defaults(default, self) == *value)
    }

    /// The values that defaulting can put at this path, by its own default or by a parent's. Any
    /// item or key on the way stands for all of them.
    pub fn defaults_at(&self, path: &[Step]) -> Vec<Value> {
        let (mut schema, mut values) = (self, Vec::<Value>::new());
        for step in path {
            let inside = |value: Value| match (step, value) {
                (Step::Field(name), Value::Object(all)) if name == "*" => {
                    all.into_values().collect()
                }
                (Step::Field(name), Value::Object(mut all)) => Vec::from_iter(all.remove(name)),
                (_, Value::Array(items)) => items,
                _ => Vec::new(),
            };
            schema = schema.child_or_any(step);
            values = values.into_iter().flat_map(inside).collect();
            let own = schema.default.clone();
            values.extend(own.clone());
            values.extend(own.map(|default| with_defaults(default, schema)));
        }
        values.dedup();
        values
    }
}
