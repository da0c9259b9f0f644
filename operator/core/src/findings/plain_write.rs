//! Findings about what an ordinary write by any client would do.

use super::{
    Actor::{Administrator, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::{self, Blocker},
    Wording,
};
use crate::model::VersionPair;

/// `is_of_release` if it is so only once the release is installed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlainWriteFinding {
    DropsValues {
        through: String,
        paths: PathList,
        severity: Severity,
        is_of_release: bool,
    },
    /// `pair` goes from the version that is written to the one that an entry names.
    ErasesEntries {
        pair: VersionPair,
        paths: PathList,
        /// The version whose retirement ends it, if any does.
        retire: Option<String>,
        is_of_release: bool,
    },
    /// The same, where a migration converts today's entries.
    ErasesEntriesThatReturn { pair: VersionPair, paths: PathList },
    /// The installed schema asks for another type than these stored values have.
    Mistyped { version: String, paths: PathList },
}

impl From<PlainWriteFinding> for Finding {
    fn from(finding: PlainWriteFinding) -> Self {
        Self::PlainWrite(finding)
    }
}

impl PlainWriteFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::DropsValues {
                through,
                paths,
                severity,
                is_of_release: true,
            } => is(Reason::LossyWrites, *severity, Administrator)
                .message(format!(
                    "The release has no conversion webhook, and goes on serving {through}. Any \
                     write through {through} would then drop these values."
                ))
                .remedy(format!(
                    "Move every client off {through}, and pass `--accept LossyWrites`. Or patch the \
                     release, so that it keeps spec.conversion or has `served: false` for {through}."
                ))
                .paths(paths),
            Self::DropsValues {
                through,
                paths,
                severity,
                ..
            } => is(Reason::LossyWrites, *severity, Administrator)
                .message(format!(
                    "{through} is served and has no place for these values, so any write through \
                     it drops them."
                ))
                .remedy(format!(
                    "Let no client write {through}, and {}. If the CRD had a conversion webhook, \
                     put it back or stop serving {through}.",
                    wording.retire(through)
                ))
                .paths(paths),
            Self::Mistyped { version, paths } => is(Reason::Invalid, Blocker, ObjectOwner)
                .message(format!(
                    "These stored values have another type than {version} declares, so every \
                     server-side apply to their objects fails."
                ))
                .remedy(
                    "Give each the declared type with an edit. That erases the object's \
                     managedFields entries, so have its managers apply with `--force-conflicts` once.",
                )
                .with_kubectl("edit")
                .paths(paths),
            Self::ErasesEntriesThatReturn {
                pair: VersionPair { from, to },
                paths,
            } => is(Reason::WouldLoseOwners, Severity::Notice, Administrator)
                .message(format!(
                    "{from} has these fields, which {to} lacks. If a client writes these objects \
                     through {to} again, the next write through {from} erases all their owners."
                ))
                .remedy(format!(
                    "Move every client to {from}. `restow check` fails once one has come back."
                ))
                .paths(paths),
            Self::ErasesEntries {
                pair: VersionPair { from, to },
                paths,
                retire,
                is_of_release,
            } => {
                let when = if *is_of_release {
                    "Under the release, a"
                } else {
                    "A"
                };
                let way_out = match retire {
                    Some(version) if *is_of_release => {
                        format!(
                            "Move every client off {version}, and upgrade with `--retire {version}`"
                        )
                    }
                    Some(version) => {
                        format!(
                            "Move every client off {version}, and {}",
                            wording.retire(version)
                        )
                    }
                    None => format!("Have the CRD store {from}, or stop serving it"),
                };
                is(Reason::WouldLoseOwners, Blocker, Administrator)
                    .message(format!(
                        "{when} write through {from}, even of a label, holds these fields, which \
                         {to} lacks. These objects have managedFields entries in {to}, so the \
                         server then erases all their owners."
                    ))
                    .remedy(format!(
                        "{way_out}. To take the risk, pass `--accept WouldLoseOwners`."
                    ))
                    .paths(paths)
            }
        }
    }
}
