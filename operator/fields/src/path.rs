//! Paths into an object, as managedFields names them.

use serde_json::{Map, Value};

use super::Schema;

pub type Path = Vec<Step>;

/// Keys and set members are held as canonical JSON, so that equal steps compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Field(String),
    Key(String),
    Member(String),
    Index(usize),
}

impl Step {
    pub fn field(name: &str) -> Self {
        Self::Field(name.to_owned())
    }

    pub fn key(fields: Map<String, Value>) -> Self {
        Self::Key(canonical(Value::Object(fields)))
    }

    pub fn member(value: Value) -> Self {
        Self::Member(canonical(value))
    }

    /// Reads one key of a FieldsV1 object.
    pub fn decode(text: &str) -> Option<Self> {
        match text.split_once(':')? {
            ("f", name) => Some(Self::field(name)),
            ("k", json) => serde_json::from_str(json).ok().map(Self::key),
            ("v", json) => serde_json::from_str(json).ok().map(Self::member),
            ("i", index) => index.parse().ok().map(Self::Index),
            _ => None,
        }
    }

    pub fn encode(&self) -> String {
        match self {
            Self::Field(name) => format!("f:{name}"),
            Self::Key(json) => format!("k:{json}"),
            Self::Member(json) => format!("v:{json}"),
            Self::Index(index) => format!("i:{index}"),
        }
    }

    pub fn is_field(&self, name: &str) -> bool {
        matches!(self, Self::Field(own) if own == name)
    }

    pub fn is_item(&self) -> bool {
        !matches!(self, Self::Field(_))
    }

    /// The key fields of a list item. Empty for any other step.
    pub fn key_fields(&self) -> Map<String, Value> {
        match self {
            Self::Key(json) => serde_json::from_str(json).unwrap_or_default(),
            _ => Map::new(),
        }
    }

    /// The child of `value` that this step names.
    pub fn find<'v>(&self, value: &'v Value, schema: &Schema) -> Option<&'v Value> {
        match self {
            Self::Field(name) => value.get(name),
            Self::Index(index) => value.get(index),
            Self::Member(json) => {
                let member: Value = serde_json::from_str(json).ok()?;
                value.as_array()?.iter().find(|item| is_same(item, &member))
            }
            Self::Key(_) => {
                let keys = self.key_fields();
                let matches = |item: &&Value| {
                    keys.iter().all(|(name, key)| {
                        schema
                            .key_value(item, name)
                            .is_some_and(|held| is_same(held, key))
                    })
                };
                value.as_array()?.iter().find(matches)
            }
        }
    }
}

fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    match &mut value {
        Value::Object(fields) => fields.values_mut().for_each(round),
        scalar => round(scalar),
    }
    value.to_string()
}

/// The server reads the numbers in a path as floats, so each write rounds those of more than 53
/// bits.
fn round(value: &mut Value) {
    if let Some(huge) = value
        .as_f64()
        .filter(|number| number.abs() >= 2f64.powi(53))
    {
        *value = huge.into();
    }
}

fn is_same(a: &Value, b: &Value) -> bool {
    a == b || (a.is_number() && a.as_f64() == b.as_f64())
}

/// The value at `path`.
pub fn locate<'v>(mut value: &'v Value, mut schema: &Schema, path: &[Step]) -> Option<&'v Value> {
    for step in path {
        value = step.find(value, schema)?;
        schema = schema.child_or_any(step);
    }
    Some(value)
}

/// A path into `value` as entries name it: with keys and members in place of indexes, and no
/// further than a value that is owned as a whole.
pub fn owned_path(value: &Value, mut schema: &Schema, path: &[Step]) -> Path {
    let (mut value, mut named) = (Some(value), Path::new());
    for step in path {
        if value.is_some_and(|value| schema.owns_whole(value)) {
            break;
        }
        value = value.and_then(|value| step.find(value, schema));
        let by_key = value.and_then(|item| schema.item_step(item));
        named.push(by_key.unwrap_or_else(|| step.clone()));
        schema = schema.child_or_any(step);
    }
    named
}
