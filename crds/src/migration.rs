use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, ManagerEntries, Report};

/// Empty: restow writes this resource, and users read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "restow.dev",
    version = "v1alpha1",
    kind = "StorageMigration",
    category = "restow",
    status = "StorageMigrationStatus",
    doc = "What restow found and did for the CRD of the same name.",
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
        name = "Stored",
        type_ = "string",
        json_path = ".status.storedVersions"
    ),
    printcolumn(
        name = "Removable",
        type_ = "string",
        json_path = ".status.removableVersions"
    ),
    printcolumn(
        name = "Remaining",
        type_ = "integer",
        json_path = ".status.objects.remaining"
    ),
    printcolumn(
        name = "Blocked",
        type_ = "integer",
        json_path = ".status.objects.blocked"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(name = "Progress", type_ = "string", json_path = ".status.progress"),
    printcolumn(name = "Next", type_ = "string", json_path = ".status.nextStep")
)]
pub struct StorageMigrationSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageMigrationStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready` is the summary. `Reconciling` and `Stalled` are present only while true.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The uid of the CRD that this status speaks of.
    pub crd_uid: String,
    #[serde(flatten)]
    pub report: Report,
    /// The versions of the CRD that are removable.
    pub removable_versions: Vec<String>,
    /// The objects that need nothing more, and all objects, such as `120/130`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// What has to happen next, in a few words. The message of `Ready` says more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    /// What else names a retiring version, if the operator searches for that: owner references,
    /// Helm releases and admission rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Cause>,
    /// The versions that a policy's `retireDeprecatedAfter` applies to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deprecated_versions: Vec<DeprecatedVersion>,
    /// When `Ready` last became true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success_time: Option<Time>,
    /// The last `restow.dev/requested-at` annotation that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeprecatedVersion {
    pub name: String,
    /// Its last known write, or when the operator began to look for writes if that is later.
    pub unwritten_since: Time,
    /// Whether that has been long enough.
    pub retired: bool,
    /// The managers that have left it once. One that comes back is not converted again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_managers: Vec<FormerManager>,
    /// What each API server had last counted, so that writes during a restart of restow are seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write_counts: Vec<WriteCount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WriteCount {
    /// It tells one API server from another.
    pub server_started: Time,
    pub writes: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FormerManager {
    pub name: String,
    /// Its last write of the version, while it is back in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub came_back: Option<Time>,
}

/// Where a restarted operator goes on. For restow's own use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// A digest of the format, the CRD's uid and generation, and the options. Any other is discarded.
    pub fingerprint: String,
    /// The continue token of the first page that is not finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page: Option<String>,
    /// The object before that page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_listed: Option<String>,
    /// Whether every object has had its turn.
    pub complete: bool,
    /// Whether a write damaged entries, so that nothing more is written until someone asks.
    pub halted: bool,
    pub seen: i64,
    pub rewritten: i64,
    /// The objects that have had their turn and are still due.
    pub held: Vec<String>,
    pub converted: Vec<ManagerEntries>,
}
