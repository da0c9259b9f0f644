//! The document that says where a release has put a kind's values. It is only ever a file.

use schemars::JsonSchema;
use serde::Deserialize;

/// Says where the values of one version belong in another. restow reads it beside a release, and
/// never applies it to a cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Conversion {
    #[schemars(extend("const" = Conversion::API_VERSION))]
    pub api_version: String,
    #[schemars(extend("const" = Conversion::KIND))]
    pub kind: String,
    pub metadata: ConversionMetadata,
    pub spec: ConversionSpec,
}

impl Conversion {
    pub const API_VERSION: &str = "restow.dev/v1alpha1";
    pub const KIND: &str = "Conversion";
}

#[derive(Deserialize, JsonSchema)]
pub struct ConversionMetadata {
    /// The name of the CRD, such as `widgets.example.com`.
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversionSpec {
    /// The version that has the values in their old places.
    pub from: String,
    /// The version that has them in their new places. It can be the same.
    pub to: String,
    /// They happen all at once. A value that none of them names keeps its path.
    pub moves: Vec<Move>,
}

/// Takes one value or subtree to another path, or drops it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Move {
    /// The old path, such as `spec.acls[].operation`. `[]` is each item of a list, and `*` each key
    /// of a map.
    pub from: String,
    /// The new path.
    pub to: Option<String>,
    /// A CEL expression for the new value, with `self` for the old value and `object` for the whole
    /// object. `null` sets nothing.
    pub value: Option<String>,
    /// What to do where the new path holds another value. Without it, the object is blocked.
    pub if_set: Option<IfSet>,
    /// Drops the value.
    #[serde(default)]
    pub drop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum IfSet {
    /// Keeps the value at the new path, and drops the old one.
    Keep,
    /// Adds the old value, or its items, to the end of the list at the new path.
    Append,
    /// Adds them to its start.
    Prepend,
}
