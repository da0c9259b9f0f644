//! Findings about an object's values.

use super::{
    Actor::{Administrator, Nobody, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::{Blocker, Damage, Notice},
    Wording, shell_quoted,
};

/// Says that a value would be lost or changed, or has been.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueFinding {
    WouldLoseData {
        storage: String,
        paths: PathList,
    },
    WouldChangeData {
        storage: String,
        paths: PathList,
    },
    /// The rewrite cannot go through the storage version, and these are not found on its way.
    MayLoseDataOnTheWay {
        through: String,
        storage: String,
        paths: PathList,
    },
    RehearsalRefused {
        version: String,
        paths: PathList,
        cause: Box<Finding>,
    },
    ListsReordered {
        paths: PathList,
    },
    StashesShrink {
        paths: PathList,
    },
    /// `retire` are the versions that this migration retires, as the repair must too.
    MayLoseUnreadableData {
        unserved: String,
        retire: Vec<String>,
        paths: PathList,
    },
    AdmissionWouldLoseData {
        paths: PathList,
    },
    /// `earlier` is the path that reads the object as it was. `None` if a restore has just created
    /// it.
    ValuesLost {
        paths: PathList,
        earlier: Option<String>,
    },
    LossAccepted {
        paths: PathList,
    },
    ChangedByAdmission {
        paths: PathList,
    },
    DefaultsDropped {
        version: String,
        paths: PathList,
    },
    NeedsDryRun,
}

impl From<ValueFinding> for Finding {
    fn from(finding: ValueFinding) -> Self {
        Self::Value(finding)
    }
}

impl ValueFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let (is, try_again) = (Explanation::new, wording.try_again());
        match self {
            Self::WouldLoseData { storage, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "Storing as {storage} would drop these values. Any other write to these \
                         objects drops them too."
                    ))
                    .remedy(format!(
                        "Move the values to fields that {storage} keeps, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::WouldChangeData { storage, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "Storing as {storage} would change these values: they come back different \
                         through the conversion webhook. Any other write to these objects changes \
                         them too."
                    ))
                    .remedy(format!(
                        "Set values that the webhook keeps, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::MayLoseDataOnTheWay {
                through,
                storage,
                paths,
            } => is(Reason::WouldLoseData, Blocker, Administrator)
                .message(format!(
                    "{storage} is not served, so the rewrite goes through {through}, where these \
                     values are not found. Any other write through {through} may drop them too."
                ))
                .remedy(format!(
                    "Serve {storage} during the migration, or {}.",
                    wording.accept_loss(paths)
                ))
                .paths(paths),
            Self::RehearsalRefused {
                version,
                paths,
                cause,
            } => {
                let cause = cause.explain(wording);
                is(cause.reason, Blocker, cause.actor)
                    .message(format!(
                        "Only a dry run through {version} can show that the conversion webhook \
                         keeps these values, and it was refused. {}",
                        cause.message
                    ))
                    .remedy(format!(
                        "{} Otherwise, {}.",
                        cause.remedy,
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ListsReordered { paths } => is(Reason::ChangedByConversion, Notice, ObjectOwner)
                .message(
                    "The conversion webhook changes the order of these lists. It keeps all their \
                     items.",
                )
                .paths(paths),
            Self::StashesShrink { paths } => is(Reason::ChangedByConversion, Notice, ObjectOwner)
                .message(
                    "The conversion webhook keeps JSON in these annotations, and does not keep \
                     all the values that are in it now.",
                )
                .paths(paths),
            Self::MayLoseUnreadableData {
                unserved,
                retire,
                paths,
            } => {
                let retire = String::from_iter(retire.iter().map(|it| format!(" --retire {it}")));
                is(Reason::WouldLoseData, Blocker, Administrator)
                    .message(format!(
                        "These objects may be stored in {unserved}, which is not served. So their \
                         values at these paths cannot be read, and any write could drop them \
                         unseen."
                    ))
                    .remedy(format!(
                        "Run {}, which serves {unserved} for as long as it takes to check and \
                         migrate them. Or {}.",
                        wording.command(&format!("restow repair {}{retire}", wording.resource)),
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::AdmissionWouldLoseData { paths } => {
                is(Reason::WouldLoseData, Blocker, Administrator)
                    .message(
                        "A dry run shows that a mutating admission webhook or policy would remove \
                         or change these values during the rewrite.",
                    )
                    .remedy(format!(
                        "Exempt restow's user from it, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ValuesLost { paths, earlier } => {
                let recovery = match earlier {
                    Some(path) => format!(
                        "Save the object as it was with {}, which works for about five minutes, \
                         and put the values back.",
                        wording.command(&format!("kubectl get --raw {}", shell_quoted(path)))
                    ),
                    None => "The backup still has them.".to_owned(),
                };
                is(Reason::DataLost, Damage, Administrator)
                    .message(
                        "Mutating admission removed or changed these values in a write, though \
                         nothing had shown that it would. restow stopped writing.",
                    )
                    .remedy(format!(
                        "{recovery} Exempt restow's user from that webhook or policy, then \
                         {try_again}."
                    ))
                    .paths(paths)
            }
            Self::LossAccepted { paths } => is(Reason::LossAccepted, Notice, Nobody)
                .message("Values at these paths are dropped, as allowed.")
                .paths(paths),
            Self::ChangedByAdmission { paths } => {
                is(Reason::ChangedByAdmission, Notice, Administrator)
                    .message(
                        "An admission webhook or policy changed these paths during the rewrite.",
                    )
                    .remedy("If that is unwanted, exempt restow from it.")
                    .paths(paths)
            }
            Self::DefaultsDropped { version, paths } => is(Reason::DefaultsDropped, Notice, Nobody)
                .message(format!(
                    "These fields only hold the defaults that {version} fills in, and are not \
                     kept as they are."
                ))
                .paths(paths),
            Self::NeedsDryRun => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "Only dry runs can show what the conversion webhook does to these objects, \
                     and none were sent.",
                )
                .remedy(format!(
                    "Run {} with the right to patch them. It sends only dry runs.",
                    wording.restow("check")
                )),
        }
    }
}
