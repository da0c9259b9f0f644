//! Findings about an object's managedFields entries.

use super::{
    Actor::{Administrator, ClientOwner, Nobody, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::{self, Blocker, Damage, Notice},
    Wording,
};
use crate::model::{ClientRisk, Managers};

/// Says why an object's entries cannot be converted, or what has become of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryFinding {
    StillServed {
        version: String,
        risk: ClientRisk,
        managers: Managers,
    },
    StillWritten {
        version: String,
        target: String,
        severity: Severity,
        managers: Managers,
    },
    PathsDropped {
        version: String,
        target: String,
        paths: PathList,
        managers: Managers,
    },
    UnmappedOwnership {
        version: String,
        paths: PathList,
        managers: Managers,
    },
    LastAppliedKept {
        target: String,
        paths: PathList,
    },
    EntryKeysStripped,
    RetypedFields {
        paths: PathList,
    },
    EntriesWouldChange,
    EntriesDamaged {
        restoration: Restoration,
        managers: Managers,
    },
    EntriesNotReplaced,
    OwnEntryRemains,
}

/// What became of entries that a write damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restoration {
    UnderWay,
    Done,
    Failed,
}

const DRY_RUN_CHANGED_ENTRIES: &str =
    "A dry run of the rewrite came back with managedFields entries changed or missing.";

impl From<EntryFinding> for Finding {
    fn from(finding: EntryFinding) -> Self {
        Self::Entry(finding)
    }
}

impl EntryFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let (is, try_again) = (Explanation::new, wording.try_again());
        match self {
            Self::StillServed {
                version,
                risk,
                managers,
            } => {
                let why = match risk {
                    ClientRisk::ConversionWebhook => "a webhook converts it".to_owned(),
                    ClientRisk::FieldsLackedBy(target) => format!("has fields that {target} lacks"),
                };
                is(Reason::StillServed, Blocker, ClientOwner)
                    .message(format!(
                        "{version} is still served and {why}, so converting its entries could \
                         break a client that writes it."
                    ))
                    .remedy(format!(
                        "These managers must stop writing {version}. Then {}.",
                        wording.retire(version)
                    ))
                    .managers(managers)
            }
            Self::StillWritten {
                version,
                target,
                severity,
                managers,
            } => is(Reason::StillWritten, *severity, ClientOwner)
                .message(format!(
                    "A manager has written {version} since it was migrated, so {version} is not \
                     removable."
                ))
                .remedy(format!(
                    "Move these managers to {target}. Then {try_again}."
                ))
                .managers(managers),
            Self::PathsDropped {
                version,
                target,
                paths,
                managers,
            } => is(Reason::PathsDropped, Notice, Nobody)
                .message(format!(
                    "Ownership of these {version} paths is dropped: nothing in {target} stands \
                     for them."
                ))
                .paths(paths)
                .managers(managers),
            Self::UnmappedOwnership {
                version,
                paths,
                managers,
            } => is(Reason::UnmappedOwnership, Blocker, ObjectOwner)
                .message(format!(
                    "Which {version} managers own these paths is unknown. restow tried other \
                     values, values of other objects, changing siblings along with them, and \
                     removing them. The server refused each dry run, and more than one owner is \
                     possible."
                ))
                .remedy(format!(
                    "Have the managers write the target version, or drop their stale entries with \
                     {}.",
                    wording.managed_fields("prune")
                ))
                .paths(paths)
                .managers(managers),
            Self::EntryKeysStripped => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message(DRY_RUN_CHANGED_ENTRIES)
                .remedy(
                    "A mutating admission webhook strips keys such as `subresource` from entries. \
                     Upgrade it, or exempt restow.",
                ),
            Self::RetypedFields { paths } => is(Reason::WouldLoseOwners, Blocker, ObjectOwner)
                .message(DRY_RUN_CHANGED_ENTRIES)
                .remedy(
                    "These fields changed type and no webhook converts them. Correct their \
                     values, or add a conversion webhook.",
                )
                .paths(paths),
            Self::EntriesWouldChange => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message(DRY_RUN_CHANGED_ENTRIES)
                .remedy(format!(
                    "If entries are to stay in another version, convert them instead: retire that \
                     version and do not use {}. Otherwise look for a mutating admission webhook \
                     that edits managedFields.",
                    wording.managed_fields("keep")
                )),
            Self::EntriesDamaged {
                restoration,
                managers,
            } => {
                let outcome = match restoration {
                    Restoration::UnderWay => "They are not back yet: restow is putting them back",
                    Restoration::Done => "They were put back",
                    Restoration::Failed => "They could not be put back",
                };
                is(Reason::EntriesDamaged, Damage, Administrator)
                    .message(format!(
                        "A write came back with managedFields entries changed or missing. \
                         {outcome}, and restow stopped writing."
                    ))
                    .remedy(format!(
                        "Check whether the object is close to etcd's size limit, and whether an \
                         admission webhook edits managedFields. Where entries are missing, have \
                         these managers apply again. Then {try_again}."
                    ))
                    .managers(managers)
            }
            Self::LastAppliedKept { target, paths } => {
                is(Reason::LastAppliedKept, Notice, ObjectOwner)
                    .message(format!(
                        "kubectl's annotation last-applied-configuration still has these old \
                         fields, since nothing shows where {target} has them. So the first apply \
                         through {target} removes no field that has moved."
                    ))
                    .remedy(format!(
                        "Convert the file to {target} and apply it once before you take fields out."
                    ))
                    .paths(paths)
            }
            Self::EntriesNotReplaced => is(Reason::WebhookFailed, Blocker, Nobody)
                .message(
                    "The server answered 200, and kept the object's managedFields entries as they \
                     were. From Kubernetes 1.37 it does that when a conversion fails in a write.",
                )
                .remedy(format!(
                    "The log of the conversion webhook or of the API server says why. Then \
                     {try_again}."
                )),
            Self::OwnEntryRemains => is(Reason::Contended, Blocker, Nobody)
                .message(
                    "The object was rewritten, but the patch that drops restow's own entry did \
                     not get through.",
                )
                .remedy(format!("To finish it, {try_again}.")),
        }
    }
}
