//! The part of a structural schema that decides pruning, defaulting and ownership.

mod object_meta;
mod places;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Step, is_metadata};

/// As much of a structural schema as decides pruning, defaulting and ownership.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub(super) shape: Shape,
    pub(super) default: Option<Value>,
    pub(super) is_nullable: bool,

    /// The members of an enum.
    pub choices: Vec<Value>,
    pub required: Vec<String>,
    pub rules: Vec<Rule>,
    /// Keeps what it does not describe, even a value of another type.
    pub(super) preserves_unknown: bool,
    /// A field that the server reads into a type of its own.
    pub(super) is_dropped_if_mistyped: bool,
    /// The root of a kind whose fields need not be declared: its version is gone, or its CRD has
    /// `spec.preserveUnknownFields`.
    pub(super) is_incomplete: bool,
    /// A field that a bridge has copied from another version. It is not this version's to lose.
    pub is_borrowed: bool,
}

/// A CEL validation rule.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub rule: String,
    pub message: Option<String>,
    pub message_expression: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    /// Preserved unknown content. The server treats its maps as granular and its lists as atomic.
    Any,
    /// A value of `additionalProperties: true`. It can be anything, but every field in it is
    /// pruned.
    Undescribed,
    /// Holds the name of the type, which is empty for int-or-string.
    Scalar(String),
    Object {
        fields: BTreeMap<String, Schema>,
        others: Option<Box<Schema>>,
        atomic: bool,
    },
    List {
        items: Box<Schema>,
        kind: ListKind,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ListKind {
    Atomic,
    Set,
    Keyed(Vec<String>),
}

/// The `title` of a borrowed field.
pub const BORROWED: &str = "Added by restow upgrade";

static ANY: Schema = Schema::of(Shape::Any);
static UNDESCRIBED: Schema = Schema::of(Shape::Undescribed);

impl Schema {
    const fn of(shape: Shape) -> Self {
        Self {
            preserves_unknown: matches!(shape, Shape::Any),
            is_dropped_if_mistyped: false,
            is_incomplete: matches!(shape, Shape::Any),
            is_borrowed: false,
            shape,
            default: None,
            is_nullable: false,
            choices: Vec::new(),
            required: Vec::new(),
            rules: Vec::new(),
        }
    }

    pub fn any() -> &'static Self {
        &ANY
    }

    pub(super) fn undescribed() -> &'static Self {
        &UNDESCRIBED
    }

    /// The schema of a whole resource.
    pub fn root(raw: RawSchema) -> Self {
        let mut root = Self::from(RawSchema {
            r#type: "object".to_owned(),
            ..raw
        });
        if let Shape::Object { fields, .. } = &mut root.shape {
            fields.extend(object_meta::OF_ROOT.clone());
        }
        root
    }

    /// The schema of a whole resource whose CRD has `spec.preserveUnknownFields`.
    pub fn root_without_pruning(mut raw: RawSchema) -> Self {
        raw.preserve_everywhere();
        Self {
            is_incomplete: true,
            ..Self::root(raw)
        }
    }

    /// `None` where the server prunes a field of this name.
    pub fn field(&self, name: &str) -> Option<&Schema> {
        match &self.shape {
            Shape::Any => Some(&ANY),
            Shape::Object { fields, others, .. } => fields.get(name).or(others.as_deref()),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&Schema> {
        match &self.shape {
            Shape::Any => Some(&ANY),
            Shape::Undescribed => Some(&UNDESCRIBED),
            Shape::List { items, .. } => Some(items),
            _ => None,
        }
    }

    pub fn child(&self, step: &Step) -> Option<&Schema> {
        match step {
            Step::Field(name) => self.field(name),
            _ => self.items(),
        }
    }

    pub fn child_or_any(&self, step: &Step) -> &Schema {
        self.child(step).unwrap_or(&ANY)
    }

    pub fn at(&self, path: &[Step]) -> &Schema {
        path.iter().fold(self, Self::child_or_any)
    }

    pub fn declares(&self, name: &str) -> bool {
        matches!(&self.shape, Shape::Object { fields, .. } if fields.contains_key(name))
    }

    pub fn declared(&self) -> Vec<&str> {
        match &self.shape {
            Shape::Object { fields, .. } => fields.keys().map(String::as_str).collect(),
            _ => Vec::new(),
        }
    }

    /// Has `additionalProperties` of a stated type.
    pub fn is_map(&self) -> bool {
        matches!(&self.shape, Shape::Object { others: Some(others), .. } if others.shape != Shape::Any)
    }

    /// A flag or an enum: what webhooks branch on, and what is often equal by chance.
    pub fn is_switch(&self, value: &Value) -> bool {
        value.is_boolean() || !self.choices.is_empty()
    }

    /// Whether a step from this schema, which lies at `path`, names a list item or a map key. Each
    /// label and annotation has a meaning of its own, as a field has.
    pub fn is_variable(&self, path: &[Step], step: &Step) -> bool {
        match step {
            Step::Field(name) => !is_metadata(path) && !self.declares(name),
            _ => true,
        }
    }

    /// Whether the server puts the default in place of an explicit null.
    pub(super) fn replaces_null(&self) -> bool {
        self.default.is_some() && !self.is_nullable
    }

    /// A list or map that is owned as a whole.
    pub fn is_atomic(&self) -> bool {
        matches!(
            self.shape,
            Shape::Object { atomic: true, .. }
                | Shape::List {
                    kind: ListKind::Atomic,
                    ..
                }
        )
    }

    /// A list or map whose parts have owners of their own.
    pub fn is_granular(&self) -> bool {
        matches!(self.shape, Shape::Object { .. } | Shape::List { .. }) && !self.is_atomic()
    }

    /// Whether `value` has one set of owners for all that it holds.
    pub fn owns_whole(&self, value: &Value) -> bool {
        match (&self.shape, value) {
            (Shape::Any | Shape::Object { .. }, Value::Object(_))
            | (Shape::List { .. }, Value::Array(_)) => self.is_atomic(),
            _ => true,
        }
    }

    /// A key field of an item of this list. The server fills in a key's default.
    pub(super) fn key_value<'a>(&'a self, item: &'a Value, name: &str) -> Option<&'a Value> {
        item.get(name)
            .or_else(|| self.items()?.field(name)?.default.as_ref())
    }

    /// How managedFields names an item of this list. `None` if the list is atomic or a key is
    /// missing.
    pub fn item_step(&self, item: &Value) -> Option<Step> {
        match &self.shape {
            Shape::List {
                kind: ListKind::Set,
                ..
            } => Some(Step::member(item.clone())),
            Shape::List {
                kind: ListKind::Keyed(keys),
                ..
            } => keys
                .iter()
                .map(|name| Some((name.clone(), self.key_value(item, name)?.clone())))
                .collect::<Option<_>>()
                .map(Step::key),
            _ => None,
        }
    }
}

/// An `openAPIV3Schema`, less the descriptions that make up most of its size.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawSchema {
    r#type: String,
    title: String,
    properties: BTreeMap<String, RawSchema>,
    #[serde(rename = "additionalProperties")]
    others: Option<RawOthers>,
    items: Option<Box<RawSchema>>,
    default: Option<Value>,
    nullable: bool,
    r#enum: Vec<Value>,
    required: Vec<String>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserve: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    embedded: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: String,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: String,
    #[serde(rename = "allOf")]
    all_of: Vec<Value>,
    #[serde(rename = "x-kubernetes-validations")]
    rules: Vec<Rule>,
}

impl RawSchema {
    /// Takes out the rules whose message begins like this, and gives whether there was any.
    pub fn remove_rules(&mut self, mark: &str) -> bool {
        let is_marked = |rule: &mut Rule| {
            let message = rule.message.as_ref();
            message.is_some_and(|message| message.starts_with(mark))
        };
        self.rules.extract_if(.., is_marked).count() > 0
    }

    /// Whether an `allOf` clause of this schema, or of any below it, passes the test.
    pub fn has_clause(&self, test: fn(&Value) -> bool) -> bool {
        let others = match &self.others {
            Some(RawOthers::Typed(others)) => Some(&**others),
            _ => None,
        };
        let mut below = self
            .properties
            .values()
            .chain(self.items.as_deref())
            .chain(others);
        self.all_of.iter().any(test) || below.any(|schema| schema.has_clause(test))
    }

    pub(super) fn preserve_everywhere(&mut self) {
        self.preserve = true;
        self.properties
            .values_mut()
            .chain(self.items.as_deref_mut())
            .for_each(Self::preserve_everywhere);
        match &mut self.others {
            Some(RawOthers::Typed(others)) => others.preserve_everywhere(),
            others => *others = None,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum RawOthers {
    Allowed(bool),
    Typed(Box<RawSchema>),
}

impl From<RawSchema> for Schema {
    fn from(raw: RawSchema) -> Self {
        let shape = match raw.r#type.as_str() {
            "array" => {
                let mut items = raw.items.unwrap_or_default();
                items.preserve |= raw.preserve;
                let kind = match raw.list_type.as_str() {
                    "set" => ListKind::Set,
                    "map" => ListKind::Keyed(raw.list_keys),
                    _ => ListKind::Atomic,
                };
                Shape::List {
                    items: Box::new((*items).into()),
                    kind,
                }
            }
            name if name == "object" || raw.embedded || !raw.properties.is_empty() => {
                let mut fields: BTreeMap<_, Schema> = raw
                    .properties
                    .into_iter()
                    .map(|(name, field)| (name, field.into()))
                    .collect();
                if raw.embedded {
                    fields.extend(object_meta::OF_EMBEDDED.clone());
                }
                let others = match raw.others {
                    Some(RawOthers::Typed(others)) => Some((*others).into()),
                    Some(RawOthers::Allowed(allowed)) => allowed.then(|| UNDESCRIBED.clone()),
                    None => raw.preserve.then(|| ANY.clone()),
                };
                Shape::Object {
                    fields,
                    others: others.map(Box::new),
                    atomic: raw.map_type == "atomic",
                }
            }
            "" if raw.preserve => Shape::Any,
            name => Shape::Scalar(name.to_owned()),
        };
        Self {
            shape,
            default: raw.default,
            is_nullable: raw.nullable,
            choices: raw.r#enum,
            required: raw.required,
            rules: raw.rules,
            preserves_unknown: raw.preserve,
            is_dropped_if_mistyped: false,
            is_incomplete: false,
            is_borrowed: raw.title == BORROWED,
        }
    }
}
