//! Findings about a version that is to be removed.

use super::{
    Actor::{Administrator, Author, ClientOwner},
    Explanation, Finding, Reason,
    Severity::{Blocker, Notice},
    Wording,
};
use crate::model::Managers;

/// Says that storage or entries still need a version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemovalFinding {
    StillStored {
        version: String,
    },
    UnservedButInUse {
        version: String,
        managers: Managers,
    },
    /// `writers` describes each manager's entries.
    StillNamed {
        version: String,
        writers: Vec<String>,
        managers: Managers,
    },
    /// Nothing is stored in the version, and nothing takes it away.
    ServedAndNamed {
        version: String,
        managers: Managers,
    },
    UnservedStorageNamed {
        version: String,
        writers: Vec<String>,
        managers: Managers,
    },
}

impl From<RemovalFinding> for Finding {
    fn from(finding: RemovalFinding) -> Self {
        Self::Removal(finding)
    }
}

impl RemovalFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::StillStored { version } => is(Reason::StillStored, Blocker, Administrator)
                .message(format!(
                    "status.storedVersions names {version}, so objects may be stored in it."
                )),
            Self::UnservedButInUse { version, managers } => {
                is(Reason::StillStored, Notice, Administrator)
                    .message(format!(
                        "{version} is unserved already, and still stored or named by entries."
                    ))
                    .remedy(format!(
                        "Run {} before a release drops it.",
                        wording.restow("migrate")
                    ))
                    .managers(managers)
            }
            Self::StillNamed {
                version,
                writers,
                managers,
            } => is(Reason::StillNamed, Blocker, ClientOwner)
                .message(format!("Entries name {version}: {}.", writers.join(", ")))
                .remedy(format!(
                    "Move the managers that have not moved off {version}, and migrate. A write \
                     that changes nothing leaves its time as it was."
                ))
                .managers(managers),
            Self::ServedAndNamed { version, managers } => {
                is(Reason::StillNamed, Notice, ClientOwner)
                    .message(format!(
                        "Clients have written {version}. That does no harm while it is served, and \
                     they must move before a release removes it."
                    ))
                    .managers(managers)
            }
            Self::UnservedStorageNamed {
                version,
                writers,
                managers,
            } => is(Reason::StillNamed, Blocker, Author)
                .message(format!("Entries name {version}: {}.", writers.join(", ")))
                .remedy(format!(
                    "Keep {version} served, or have the release store another version. Entries \
                     cannot be converted while {version} is the target version."
                ))
                .managers(managers),
        }
    }
}
