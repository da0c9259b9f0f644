//! Findings about the moves of a Conversion.

use super::{
    Actor::{Administrator, Author, ClientOwner, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::{Blocker, Notice},
    Wording,
};

/// Says why values have not moved.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MoveFinding {
    Due,
    /// Holds the file and line of the move.
    Failed {
        place: String,
        from: String,
        cause: MoveFailure,
    },
    /// The release serves a version that has the values in their old places.
    OldVersionStays {
        version: String,
    },
    ChangedByAdmission {
        paths: PathList,
    },
    Refused {
        cause: String,
    },
    LastAppliedKept,
    /// The values of several managers have become one, which is owned as a whole.
    OwnersJoined {
        paths: PathList,
    },
    /// The kind is closed in the middle of its moves.
    Unfinished {
        can_go_back: bool,
    },
    /// They were taken back, and some objects are still to be cleaned up.
    TakenBack,
    /// The objects go through a webhook in their place.
    Unused,
}

/// Why a move cannot be made on one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MoveFailure {
    DestinationSet { to: String },
    Expression { cause: &'static str },
    Ambiguous,
    Placeholder,
}

impl From<MoveFinding> for Finding {
    fn from(finding: MoveFinding) -> Self {
        Self::Move(finding)
    }
}

impl MoveFinding {
    /// For a file, in one sentence.
    pub fn message(&self) -> String {
        self.explain(&Wording::ANY).message
    }

    pub fn paths(&self) -> PathList {
        self.explain(&Wording::ANY).paths.into_iter().collect()
    }

    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::Due => is(Reason::NotMoved, Blocker, Administrator)
                .message("The Conversion has values to move. The release alone would not move them.")
                .remedy("Upgrade with restow."),
            Self::Failed { place, from, cause } => {
                let (cause, remedy) = match cause {
                    MoveFailure::DestinationSet { to } => (
                        format!("{to} holds another value"),
                        "Take one of the two values out, or give the move an ifSet.",
                    ),
                    MoveFailure::Expression { cause } => (
                        format!("its expression fails, since {cause}"),
                        "Correct the expression or the value. has() tells whether a field is set.",
                    ),
                    MoveFailure::Placeholder => (
                        "its expression needs a value that a placeholder stands for".to_owned(),
                        "Change the file by hand.",
                    ),
                    MoveFailure::Ambiguous => (
                        "the value is valid both before and after it, so it may have been made"
                            .to_owned(),
                        "Make the expression leave a new value as it is, or take the move out and \
                         correct these objects yourself.",
                    ),
                };
                is(Reason::MoveFailed, Blocker, ObjectOwner)
                    .message(format!("The move of {from} ({place}) cannot be made: {cause}."))
                    .remedy(remedy)
                    .paths(&PathList::from_iter([from.clone()]))
            }
            Self::OldVersionStays { version } => is(Reason::StillServed, Blocker, ClientOwner)
                .message(format!(
                    "The release goes on serving {version} with no webhook. Its clients would not \
                     see the moved values, and their writes could drop them."
                ))
                .remedy(format!("Move every client off {version}, and pass `--retire {version}`.")),
            Self::ChangedByAdmission { paths } => is(Reason::WouldLoseData, Blocker, Administrator)
                .message(
                    "Mutating admission takes these values out of the moved objects, as the \
                     webhook of a controller does that does not know them.",
                )
                .remedy("Take that webhook's rule for this kind out until the upgrade is done.")
                .paths(paths),
            Self::Refused { cause } => is(Reason::Denied, Blocker, Administrator)
                .message(format!("The write of the moved objects was refused: {cause}"))
                .remedy(
                    "Correct the cause. If it is the admission webhook of the old controller, take \
                     its rule for this kind out until the upgrade is done.",
                ),
            Self::LastAppliedKept => is(Reason::LastAppliedKept, Notice, ObjectOwner)
                .message(
                    "The moves fail on the manifest in last-applied-configuration, so it stays as \
                     it is. The next plain `kubectl apply` will remove no moved field.",
                )
                .remedy("Apply the converted manifests before you take a field out of them."),
            Self::OwnersJoined { paths } => is(Reason::OwnersJoined, Notice, ClientOwner)
                .message(
                    "The values of several managers become one that they own together. An apply \
                     of only a part of it will conflict, and with force drop the rest.",
                )
                .remedy("Let one manager apply the whole value.")
                .paths(paths),
            Self::Unfinished { can_go_back } => {
                let (reads, back) = match can_go_back {
                    true => ("", format!(" To put it off, run {}.", wording.restow("reopen"))),
                    false => (", and its old versions are no longer served", String::new()),
                };
                is(Reason::NotMoved, Blocker, Administrator)
                    .message(format!(
                        "An upgrade is in the middle of moving this kind's values. Until it is \
                         done, the kind refuses writes{reads}."
                    ))
                    .remedy(format!("Run that upgrade again, with its Conversion.{back}"))
            }
            Self::TakenBack => is(Reason::Closed, Notice, Administrator)
                .message(
                    "The moves are taken back, and clients can write again. Some objects still have \
                     managedFields entries of the move, with which an apply can conflict.",
                )
                .remedy(format!("Run the upgrade again, or {}.", wording.restow("migrate"))),
            Self::Unused => is(Reason::NotMoved, Notice, Author).message(
                "A webhook converts this kind, so the Conversion is not used for its objects.",
            ),
        }
    }
}
