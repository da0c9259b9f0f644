//! Findings about what a restore leaves as it is.

use super::{
    Actor::{Administrator, Nobody, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::Blocker,
    Wording,
};

/// Says why an object of a backup was not put back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RestoreFinding {
    FileDamaged { cause: String },
    VersionNotServed { version: String },
    StorageCannotHold { version: String, paths: PathList },
    ReferenceNotServed { api_version: String },
    HeldWithOthers,
    Changed,
    Deleted,
    BeingDeleted,
    OwnerGone,
    Refused { cause: String },
    WouldLoseEntries,
    Unfinished,
}

impl From<RestoreFinding> for Finding {
    fn from(finding: RestoreFinding) -> Self {
        Self::Restore(finding)
    }
}

impl RestoreFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let (is, try_again) = (Explanation::new, wording.try_again());
        let roll_back = |version: &str| {
            format!(
                "Make {version} the served storage version again, as the command upgrade does \
                 with the earlier release. Then {try_again}."
            )
        };
        match self {
            Self::FileDamaged { cause } => is(Reason::BackupDamaged, Blocker, Administrator)
                .message(format!(
                    "These files cannot be used, so their objects were left as they are: {cause}."
                ))
                .remedy(format!(
                    "Replace each from a copy, or move it away. Then {try_again}."
                )),
            Self::VersionNotServed { version } => is(Reason::NotServed, Blocker, Administrator)
                .message(format!(
                    "These objects were saved as {version}, which is not served."
                ))
                .remedy(roll_back(version)),
            Self::StorageCannotHold { version, paths } => {
                is(Reason::WouldLoseData, Blocker, Administrator)
                    .message(
                        "These saved values would not be kept: the storage version has no place \
                         for them, or mutating admission changes them.",
                    )
                    .remedy(roll_back(version))
                    .paths(paths)
            }
            Self::ReferenceNotServed { api_version } => {
                is(Reason::NotServed, Blocker, Administrator)
                    .message(format!(
                        "The saved copies name {api_version}, which is not served. Putting that \
                         back would break Helm or the garbage collector."
                    ))
                    .remedy(format!(
                        "Serve it again, as the command upgrade does with the earlier release. \
                         Then {try_again}."
                    ))
            }
            Self::HeldWithOthers => is(Reason::WouldLoseData, Blocker, Administrator)
                .message(
                    "These objects could be restored. They were left, since the kind cannot hold \
                     all that was saved of it.",
                )
                .remedy("To restore some of them alone, name them with `--object`."),
            Self::Changed => is(Reason::ChangedSinceBackup, Blocker, ObjectOwner)
                .message(
                    "Someone has changed these objects, or made them anew, since they were saved.",
                )
                .remedy(
                    "To restore them all the same, which undoes those changes, add `--overwrite`.",
                ),
            Self::Deleted => is(Reason::DeletedSinceBackup, Blocker, ObjectOwner)
                .message("These objects have been deleted since they were saved.")
                .remedy("To create them again, add `--recreate`."),
            Self::BeingDeleted => is(Reason::DeletedSinceBackup, Blocker, ObjectOwner)
                .message("These objects are being deleted.")
                .remedy("Once they are gone, `--recreate` creates them again."),
            Self::OwnerGone => is(Reason::DeletedSinceBackup, Blocker, ObjectOwner)
                .message(
                    "An owner of these objects is gone, and was not created again from the backup. \
                     They were left, since the garbage collector would delete them.",
                )
                .remedy(
                    "Restore the owner with them, or first. If someone has made it anew, \
                     `--overwrite` takes that object for the owner.",
                ),
            Self::Refused { cause } => is(Reason::Denied, Blocker, ObjectOwner)
                .message(format!("These objects were not restored: {cause}."))
                .remedy(format!(
                    "Exempt restow's user from that check, then {try_again}."
                )),
            Self::WouldLoseEntries => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message("A dry run of the restore came back without its managedFields entries.")
                .remedy(format!(
                    "Check the conversion webhook, and any mutating webhook that edits entries. \
                     Then {try_again}."
                )),
            Self::Unfinished => is(Reason::Contended, Blocker, Nobody)
                .message(
                    "These objects have their spec back, but their status or their managedFields \
                     entries are not as saved.",
                )
                .remedy(format!(
                    "Pause the controller that writes them, then {try_again} with `--overwrite`."
                )),
        }
    }
}
