//! Findings about references: what names a version, besides stored objects and their entries.

use std::time::Duration;

use super::{
    Actor::{Administrator, Author, ClientOwner, ObjectOwner},
    Explanation, Finding, FrontEnd, HelmFinding, PathList, Reason,
    Severity::{self, Blocker, Notice},
    Wording, shell_quoted,
};

const ONE_SERVER: &str = "Only the one API server that answered was seen.";
const NOT_SEARCHED: &str =
    "These kinds were not searched for owner references, Helm releases or admission rules";

/// Says that a reference names a version, or that a search or a repair has left something.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceFinding {
    InOwnerReferences {
        version: String,
        severity: Severity,
    },
    InHelmRelease {
        version: String,
        severity: Severity,
    },
    InHelmReleaseOfCrd {
        version: String,
    },
    /// In the Helm release that holds the CRD.
    DroppedFromChart {
        version: String,
    },
    InHelmHistory {
        version: String,
    },
    /// `command` adds the target version.
    InAdmissionRule {
        versions: String,
        target: String,
        severity: Severity,
        command: String,
    },
    InOtherSpec {
        version: String,
    },
    Watched {
        version: String,
        watches: u64,
    },
    Used {
        version: String,
        watches: u64,
        requests: u64,
        duration: Duration,
    },

    // What could not be searched.
    SearchForbidden,
    SearchFailed(Severity),
    MetricsForbidden,
    MetricsUnread {
        cause: String,
    },

    // What a repair has left.
    Helm(HelmFinding),
    DependentNotMigrated {
        crd: String,
    },
    RepairRefused {
        cause: String,
    },
    RepairWouldChangeValues {
        paths: PathList,
    },
    RepairWouldChangeOwners,
    RepairUnfinished,
}

impl ReferenceFinding {
    /// The versions that the reference names.
    pub fn versions(&self) -> Vec<&str> {
        match self {
            Self::InOwnerReferences { version, .. }
            | Self::InHelmRelease { version, .. }
            | Self::InHelmReleaseOfCrd { version }
            | Self::DroppedFromChart { version }
            | Self::InHelmHistory { version }
            | Self::InOtherSpec { version }
            | Self::Watched { version, .. }
            | Self::Used { version, .. } => vec![version],
            Self::InAdmissionRule { versions, .. } => versions.split(" and ").collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        let is_for_operator = matches!(wording.front_end, FrontEnd::Operator);
        let grant = if is_for_operator {
            "Give the operator the ClusterRole restow-references, which the Helm value \
             `references.enabled` and the kustomize component `references` install."
        } else {
            "Grant the rights that `restow rbac --references GROUP` prints."
        };
        let repair = |version: &str| {
            // The operator edits no references, and its remedies for them name no flags.
            if is_for_operator {
                return format!("run the repair that {} prints", wording.restow("check"));
            }
            let flags = format!("--retire {}", shell_quoted(version));
            wording.repair_or_upgrade_with(&flags, "--repair")
        };
        match self {
            Self::InOwnerReferences { version, severity } => {
                is(Reason::StillReferenced, *severity, ObjectOwner)
                    .message(format!(
                        "ownerReferences name {version}. While that is not served, the \
                     garbage collector cannot find the owner, and never deletes these \
                     objects."
                    ))
                    .remedy(format!(
                        "Upgrade the controller that writes them, and {}.",
                        repair(version)
                    ))
            }
            Self::InHelmRelease { version, severity } => {
                is(Reason::InHelmRelease, *severity, ObjectOwner)
                    .message(format!(
                        "The manifests of these Helm releases name {version}. While that is \
                     not served, `helm upgrade`, `test` and `uninstall` can fail."
                    ))
                    .remedy(format!(
                        "To convert them, {}. Or upgrade each to a chart that uses another version, but not \
                         with Helm 4.0.0 to 4.1.0, which would delete the objects.",
                        repair(version)
                    ))
            }
            Self::InHelmReleaseOfCrd { version } => is(Reason::InHelmRelease, Notice, ObjectOwner)
                .message(format!(
                    "The Helm release that holds this CRD names {version} in its \
                     manifest. The upgrade that removes {version} still works, but not a \
                     rollback to this revision."
                ))
                .remedy(format!(
                    "If anything but that upgrade removes {version}, first {}.",
                    repair(version)
                )),
            Self::DroppedFromChart { version } => is(Reason::InHelmRelease, Blocker, ObjectOwner)
                .message(format!(
                    "This Helm revision has objects in {version} that the input lacks. Helm would \
                     look for them through {version} once that is gone, and leave them behind."
                ))
                .remedy("Upgrade with `--repair`."),
            Self::InHelmHistory { version } => is(Reason::InHelmRelease, Notice, ObjectOwner)
                .message(format!(
                    "These earlier Helm revisions name {version}. While that is not \
                     served, a rollback to one of them fails."
                ))
                .remedy(format!(
                    "To mend those that can be converted, {}.",
                    repair(version)
                )),
            Self::InAdmissionRule {
                versions,
                target,
                severity,
                command,
            } => is(Reason::InAdmissionRule, *severity, Author)
                .message(format!(
                    "This admission webhook or policy names {versions}, and no version \
                     that stays. Without {versions} it stops working, and a rule does so \
                     with no sign."
                ))
                .remedy(format!(
                    "Have its authors make it work with {target}. Once it does, the edit \
                     is {}.",
                    wording.command(command)
                )),
            Self::InOtherSpec { version } => is(Reason::InOtherSpec, Notice, ObjectOwner)
                .message(format!(
                    "The specs of these objects name this kind in {version}. While that is not \
                     served, their controllers may not find what they refer to."
                ))
                .remedy("Change the version in their manifests."),
            Self::Watched { version, watches } => is(Reason::StillUsed, Notice, ClientOwner)
                .message(format!(
                    "Clients have a watch open on {version}: {watches}. {ONE_SERVER}"
                ))
                .remedy(if is_for_operator {
                    "The audit log names them."
                } else {
                    "The audit log names them. To count requests too, pass `--observe DURATION`."
                }),
            Self::Used {
                version,
                watches,
                requests,
                duration,
            } => is(Reason::StillUsed, Blocker, ClientOwner)
                .message(format!(
                    "Clients use {version}. Open watches: {watches}. Requests in {}: \
                     {requests}. {ONE_SERVER}",
                    humantime::format_duration(*duration)
                ))
                .remedy(format!(
                    "Move them off {version}. The audit log names them."
                )),

            Self::SearchForbidden => is(Reason::NotChecked, Notice, Administrator)
                .message(format!(
                    "{NOT_SEARCHED}, since this user may not list them."
                ))
                .remedy(grant),
            Self::SearchFailed(severity) => is(Reason::NotChecked, *severity, Administrator)
                .message(format!("{NOT_SEARCHED}, since they could not be listed."))
                .remedy("`kubectl get` of each says why."),
            Self::MetricsForbidden => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "Watches and requests were not counted, since this user may not read \
                     the API server's metrics.",
                )
                .remedy(grant),
            Self::MetricsUnread { cause } => is(Reason::NotChecked, Notice, Administrator)
                .message(format!("Watches and requests were not counted: {cause}."))
                .remedy("Try again, or point the kubeconfig at one API server."),

            Self::Helm(finding) => finding.explain(wording),
            Self::DependentNotMigrated { crd } => is(Reason::WouldLoseData, Blocker, Administrator)
                .message(format!(
                    "These objects may be stored in an old version of {crd}, so a write \
                     could drop some of their values."
                ))
                .remedy(format!(
                    "Run {}, with its storage version served. Then repair again.",
                    wording.command(&format!("restow migrate {crd}"))
                )),
            Self::RepairRefused { cause } => is(Reason::Denied, Blocker, ObjectOwner)
                .message(format!("These objects were not repaired: {cause}."))
                .remedy("Correct the objects, or exempt restow's user from that check."),
            Self::RepairWouldChangeValues { paths } => {
                is(Reason::WouldLoseData, Blocker, Administrator)
                    .message(
                        "A mutating admission webhook or policy removes or changes these \
                     values in a write to these objects.",
                    )
                    .remedy("Exempt restow's user from it.")
                    .paths(paths)
            }
            Self::RepairWouldChangeOwners => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message(
                    "A dry run of the repair came back with managedFields entries changed \
                     or missing.",
                )
                .remedy(
                    "If these are custom resources, migrate their CRD first. Otherwise \
                     look for a mutating webhook that edits entries.",
                ),
            Self::RepairUnfinished => is(Reason::EntriesDamaged, Blocker, Administrator)
                .message(
                    "These objects are repaired, but their managedFields entries are not \
                     yet as they were.",
                )
                .remedy("Run the repair again, which gives the fields back to their owners."),
        }
    }
}

impl From<HelmFinding> for Finding {
    fn from(finding: HelmFinding) -> Self {
        Self::Reference(ReferenceFinding::Helm(finding))
    }
}
