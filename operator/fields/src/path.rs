//! Paths into an object, as managedFields names them.

use serde_json::{Map, Value};

/// The steps from the root of an object to one of its values.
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

pub fn is_metadata(path: &[Step]) -> bool {
    path.first().is_some_and(|step| step.is_field("metadata"))
}

pub fn is_in_status(path: &[Step]) -> bool {
    path.first().is_some_and(|step| step.is_field("status"))
}
