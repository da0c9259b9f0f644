//! Findings about the edits that an upgrade or a repair makes to a CRD.

use super::{
    Actor::{Administrator, Author, ClientOwner, Nobody, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::{self, Blocker, Notice},
    Wording,
    release::REFUSED_CRD,
    shell_quoted,
};
use crate::model::{Managers, ObjectName};

/// Says why an edit of a CRD was not made, or how it has left the CRD.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UpgradeFinding {
    EditRefused {
        causes: Vec<String>,
    },
    /// The server would take the release's CRD, but not the one that restow makes on the way.
    BridgeRefused {
        causes: Vec<String>,
    },
    EditDenied {
        by: String,
        message: String,
    },
    HeldByGuard {
        versions: Vec<String>,
        message: String,
    },
    EditUnfinished,
    ScratchCrdKept {
        crd: String,
        cause: String,
    },
    EntriesKept {
        version: String,
        managers: Managers,
    },
    /// Blocks, unless the version is to be closed in spite of these managers.
    WrittenToTheLast {
        version: String,
        target: String,
        severity: Severity,
        managers: Managers,
    },
    Reverted {
        managers: Managers,
    },
    CreatedByOthers {
        managers: Managers,
    },
    BeingDeleted,
    NotEstablished {
        cause: String,
    },

    // Each holds the versions and fields that refuse writes.
    Closed {
        parts: Vec<String>,
    },
    WouldClose {
        parts: Vec<String>,
    },
    /// After a run that did not finish.
    KeptClosed {
        parts: Vec<String>,
    },

    /// Holds the Helm release of the CRDs, and its deployed revision if that is known.
    RollbackNeedsPreparing {
        helm: Option<(ObjectName, Option<u64>)>,
    },
    UnservedNotRead {
        versions: Vec<String>,
    },

    // About the trial of a version behind a webhook.
    WebhookNotTried {
        version: String,
    },
    NothingToConvert {
        version: String,
    },
    ValuesChanged {
        version: String,
        paths: PathList,
    },
    /// A dry run has not found these values, and cannot follow them further.
    ValuesNotTraced {
        version: String,
        paths: PathList,
    },
    TrialKept {
        version: String,
    },

    // About a version that was removed with objects left in it.
    LostVersionNotConverted {
        version: String,
        webhook: String,
    },
    LostVersionKept {
        version: String,
    },
    LostVersionFound {
        version: String,
    },
    ObjectsHeld,
    HeldByName,
}

impl From<UpgradeFinding> for Finding {
    fn from(finding: UpgradeFinding) -> Self {
        Self::Upgrade(finding)
    }
}

impl UpgradeFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let (is, try_again) = (Explanation::new, wording.try_again());
        match self {
            Self::EditRefused { causes } => is(Reason::ReleaseRefused, Blocker, Author)
                .message(format!(
                    "The API server refuses a change of the CRD. {}",
                    causes.join("; ")
                ))
                .remedy(REFUSED_CRD),
            Self::BridgeRefused { causes } => is(Reason::ReleaseRefused, Blocker, Administrator)
                .message(format!(
                    "Nothing is wrong with the release's CRD, but the API server refuses the one \
                     with both old and new versions that restow makes on the way. {}",
                    causes.join("; ")
                ))
                .remedy("Upgrade to a release in between first, which has both versions."),
            Self::EditDenied { by, message } => is(Reason::Denied, Blocker, Administrator)
                .message(format!(
                    "A change of the CRD was refused by {by}. It said: {message}"
                ))
                .remedy(format!(
                    "Do what it asks, or have its owner exempt this user. Then {try_again}."
                )),
            Self::HeldByGuard { versions, message } => is(Reason::Denied, Blocker, Administrator)
                .message(format!(
                    "restow's guard still holds {}, though this run has verified that nothing needs \
                     that. The guard goes by the operator, which is down or may not list this kind. \
                     It said: {message}",
                    versions.join(" and ")
                ))
                .remedy(format!(
                    "Run {}, and then {try_again}.",
                    wording.command(&format!(
                        "kubectl annotate --overwrite crd {} restow.dev/allow-removal={}",
                        wording.resource,
                        versions.join(",")
                    ))
                )),
            Self::EditUnfinished => is(Reason::Contended, Blocker, Nobody)
                .message(
                    "restow still owns fields of the CRD, so its installer's next apply can \
                     conflict.",
                )
                .remedy(format!("To give them back, {try_again}.")),
            Self::ScratchCrdKept { crd, cause } => is(Reason::RequestFailed, Notice, Administrator)
                .message(format!(
                    "restow has made the CRD {crd} to try a schema out, and could not delete it: \
                     {cause}."
                ))
                .remedy(format!(
                    "It has no objects, so remove it with {}.",
                    wording.command(&format!("kubectl delete crd {crd}"))
                )),
            Self::EntriesKept { version, managers } => is(Reason::StillServed, Notice, ClientOwner)
                .message(format!(
                    "These objects keep their managedFields entries in {version}. The release \
                     still serves it, and converting them could break a client that writes it."
                ))
                .remedy(format!(
                    "Once these managers have left {version}, {}.",
                    wording.retire(version)
                ))
                .managers(managers),
            Self::WrittenToTheLast {
                version,
                target,
                severity,
                managers,
            } => {
                let or_accept = match severity {
                    Notice => String::new(),
                    _ => format!(
                        " Then {try_again}. If the release replaces them, pass `--accept \
                         StillWritten` to go on at once."
                    ),
                };
                is(Reason::StillWritten, *severity, ClientOwner)
                    .message(format!(
                        "These managers still write {version}. Once it is closed, their writes are \
                         refused."
                    ))
                    .remedy(format!("Move them to {target}.{or_accept}"))
                    .managers(managers)
            }
            Self::Reverted { managers } => is(Reason::CrdReverted, Blocker, Administrator)
                .message(
                    "Someone else changed the CRD's versions in the middle of the upgrade, as a \
                     GitOps controller does to undo drift.",
                )
                .remedy(format!(
                    "Suspend these managers' syncing of the CRD until the upgrade is done, then \
                     {try_again}."
                ))
                .managers(managers),
            Self::CreatedByOthers { managers } => is(Reason::CrdReverted, Blocker, Administrator)
                .message("Someone else created the CRD first, and not as the release has it.")
                .remedy(format!(
                    "Make sure that these managers do not apply it again, then {try_again}."
                ))
                .managers(managers),
            Self::BeingDeleted => is(Reason::NotInstalled, Blocker, Administrator)
                .message("Someone has deleted the CRD, and the server deletes its objects with it.")
                .remedy(format!(
                    "Once the CRD is gone, {try_again} to create it. Objects with finalizers can \
                     hold that up."
                )),
            Self::NotEstablished { cause } => is(Reason::NotInstalled, Blocker, Author)
                .message(format!("The API server has not accepted the CRD: {cause}."))
                .remedy(format!(
                    "It serves no objects, so remove it with {}. Correct the cause, then {try_again}.",
                    wording.command(&format!("kubectl delete crd {}", wording.resource))
                )),

            Self::Closed { parts } => is(Reason::Closed, Notice, Administrator)
                .message(format!(
                    "Closed to writes until the release is installed: {}. Reads and deletes still \
                     work.",
                    parts.join(", ")
                ))
                .remedy(format!(
                    "If the release is put off, run {}.",
                    wording.restow("reopen")
                )),
            Self::WouldClose { parts } => {
                is(Reason::Closed, Notice, Administrator).message(format!(
                    "A real run leaves these closed to writes until the release is installed: {}.",
                    parts.join(", ")
                ))
            }
            Self::KeptClosed { parts } => is(Reason::Closed, Notice, Administrator)
                .message(format!("Still closed to writes: {}.", parts.join(", ")))
                .remedy(format!(
                    "A field stays closed while the storage version has no place for its values: \
                     finish the upgrade, or upgrade to the old release. To reopen anything else, \
                     run {}.",
                    wording.restow("reopen")
                )),

            Self::RollbackNeedsPreparing { helm } => {
                let command = match helm {
                    Some((release, revision)) => wording.helm_into(
                        &format!(
                            "get manifest {} --namespace {} --revision {}",
                            shell_quoted(&release.name),
                            shell_quoted(&release.namespace),
                            revision.map_or("NUMBER".to_owned(), |number| number.to_string())
                        ),
                        "restow upgrade --prepare --repair --accept UsedInInput -f -",
                    ),
                    None => wording.command("restow upgrade --prepare -f OLD_RELEASE"),
                };
                is(Reason::Rollback, Notice, Administrator)
                    .message(
                        "The server now refuses a CRD that lacks the new storage version, so a \
                         rollback to the old release can fail half way.",
                    )
                    .remedy(format!(
                        "Turn automatic rollbacks off for this upgrade. To go back, run {command} \
                         first."
                    ))
            }
            Self::UnservedNotRead { versions } => is(Reason::NotChecked, Notice, Administrator)
                .message(format!(
                    "Objects may be stored in {}, which is not served, so a dry run cannot check \
                     their values. A real run serves it for reads alone, and checks them first.",
                    versions.join(" and ")
                )),

            Self::WebhookNotTried { version } => is(Reason::NotChecked, Notice, Administrator)
                .message(format!(
                    "What the webhook drops shows only once it converts to {version}. A real run \
                     checks that before it moves storage, and goes back if a value would be lost."
                )),
            Self::NothingToConvert { version } => is(Reason::NotChecked, Notice, Administrator)
                .message(format!(
                    "There is no object to show whether the running webhook knows {version}."
                )),
            Self::ValuesChanged { version, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "These values come back different from {version} through the conversion \
                         webhook, so storing that would change them."
                    ))
                    .remedy(format!(
                        "Set values that the webhook keeps, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ValuesNotTraced { version, paths } => {
                is(Reason::NotChecked, Notice, Administrator)
                    .message(format!(
                        "A dry run cannot show whether the conversion webhook keeps these values \
                         in {version}. A real run checks that before it moves storage."
                    ))
                    .paths(paths)
            }
            Self::TrialKept { version } => {
                is(Reason::StillNamed, Notice, Administrator).message(format!(
                    "{version} stays served, since a client may have written it or referred to it. \
                     Without it, applies to those objects would fail."
                ))
            }

            Self::LostVersionNotConverted { version, webhook } => {
                is(Reason::ListFailed, Blocker, Administrator)
                    .message(format!(
                        "Objects are stored in {version}, and the conversion webhook ({webhook}) \
                         does not convert it."
                    ))
                    .remedy(format!(
                        "Deploy a controller whose webhook still converts {version}, such as the \
                         last release that had it. Then run {}.",
                        wording.restow("repair")
                    ))
            }
            Self::LostVersionKept { version } => {
                is(Reason::RepairUnfinished, Blocker, Administrator)
                    .message(format!(
                        "A repair has brought {version} back without its schema, so that the kind \
                         can be listed. It stays until that repair is finished."
                    ))
                    .remedy(format!(
                        "Deal with any other blocker, then run {}.",
                        wording.restow("repair")
                    ))
            }
            Self::HeldByName => is(Reason::RepairUnfinished, Blocker, Administrator)
                .message("These objects have the name of one that was blocked, so they refuse writes with it.")
                .remedy(format!("Deal with any other blocker, then run {}.", wording.restow("repair"))),
            Self::ObjectsHeld => is(Reason::Closed, Notice, ObjectOwner)
                .message(
                    "The blocked objects, or all if there are thousands of those, can be read and \
                     still refuse writes. Any write could drop values that only the lost version shows.",
                )
                .remedy(format!(
                    "To edit them yourself, read their values, stop their other writers, and run {}.",
                    wording.restow("reopen")
                )),
            Self::LostVersionFound { version } => is(Reason::ListFailed, Notice, Administrator)
                .message(format!(
                    "Objects are stored in {version}, which the CRD had lost. They can be read \
                     only once it is back, so a dry run cannot check them."
                )),
        }
    }
}
