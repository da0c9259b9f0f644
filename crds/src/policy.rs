use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "restow.dev",
    version = "v1alpha1",
    kind = "MigrationPolicy",
    plural = "migrationpolicies",
    category = "restow",
    status = "MigrationPolicyStatus",
    doc = "Selects the CRDs that restow may migrate, and says how.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Matched",
        type_ = "integer",
        json_path = ".status.matchedCount"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"),
    printcolumn(
        name = "Unmatched",
        type_ = "string",
        json_path = ".status.unmatchedNames"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct MigrationPolicySpec {
    pub crds: CrdSelection,
    /// Of the policies that match a CRD, only those of the highest priority count. 0 if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Retires each version that its CRD marks as deprecated, once nobody has written it for this
    /// long, such as `14d`. Until then its managedFields entries stay as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^([0-9]{1,6}(ms|s|m|h|d))+$"))]
    pub retire_deprecated_after: Option<String>,
    /// Versions that nobody is meant to write any more. A client that still does can fail from then on.
    #[serde(default)]
    #[schemars(inner(pattern(r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$")))]
    pub retire: Vec<String>,
    #[serde(default)]
    pub managed_fields: ManagedFields,
    /// Paths whose values may be lost, spelled as reported, such as `spec.rules[].weight`.
    #[serde(default)]
    pub allow_loss: Vec<String>,
    /// Whether to trim `storedVersions` at the end. True if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trim: Option<bool>,
    /// Stops all patches to the matched CRDs and their objects.
    #[serde(default)]
    pub suspend: bool,
    /// How old the CRD's last spec change must be before the first write, such as `24h` for a rollback window.
    /// The operator's `--settle` if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^([0-9]{1,6}(ms|s|m|h|d))+$"))]
    pub settle: Option<String>,
}

/// If both `names` and `selector` are given, both must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.names) && size(self.names) > 0) || (has(self.selector) && (\
        (has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0) || \
        (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)))",
    "message": "give names or a selector that is not empty",
}]))]
pub struct CrdSelection {
    /// Full CRD names or globs, such as `*.toolkit.fluxcd.io`. One that starts with `!` leaves CRDs
    /// out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

/// What becomes of stale managedFields entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ManagedFields {
    /// Give them the same ownership in the target version.
    #[default]
    Convert,
    /// Drop them.
    Prune,
    /// Leave them. Their version stays not removable.
    Keep,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationPolicyStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready` says whether the policy is valid and agrees with the others.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    pub matched_count: i64,
    /// The first 200 CRDs that the policy matches.
    pub matched: Vec<String>,
    /// The items of `crds.names` that match no CRD in the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched_names: Vec<String>,
}
