//! What can happen in a sweep.

use std::collections::BTreeSet;

use restow_crds::ManagerEntries;

use super::Fingerprint;
use crate::{
    findings::{Finding, Severity},
    model::ObjectName,
    rewrite::Rewrite,
};

/// Something that has happened in a sweep. Nothing else changes its state.
#[derive(Debug)]
pub enum Event {
    RoundStarted(RoundScope),
    /// Entries in these versions stay as they are, whoever wrote them.
    Spared(BTreeSet<String>),
    /// A watch has shown changes. If the round is a retry, it looks at these alone.
    ObjectsChanged {
        held: Vec<ObjectName>,
        /// Managers have come to a retiring version, or left one.
        needs_list: bool,
    },
    /// From now on, every write by anyone is stored in the storage version.
    Settled,
    /// Something that is not about one object. It holds until the next round.
    Found(Finding),
    ListStarted(ListKind),
    /// The next page of the list has arrived. It is finished once each of its objects is.
    PageListed {
        names: Vec<ObjectName>,
        /// The continue token. `None` on the last page.
        next: Option<String>,
        /// The server's estimate of the objects on later pages.
        remaining: i64,
    },
    ListFailed(Finding),
    /// An object on the current page has been dealt with.
    ListedObjectFinished {
        name: ObjectName,
        outcome: Outcome,
        /// Its entries as they are now. `None` if they could not be read.
        entries: Option<Vec<ManagerEntries>>,
    },
    /// A held object has been read by its name, and dealt with.
    HeldObjectFinished {
        name: ObjectName,
        outcome: Outcome,
    },
    /// A write has harmed an object, and restow is about to undo that.
    Damaged {
        name: ObjectName,
        finding: Finding,
    },
    /// The trim went through. Holds the fingerprint of the trimmed resource.
    Trimmed(Fingerprint),
}

/// How much a round does once the first list is complete.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum RoundScope {
    /// Only the held objects.
    Retry,
    /// Also lists the resource.
    Rescan,
    /// Someone asked: also converts managers that came back, and goes on after damage.
    Requested,
}

/// Which of a sweep's lists this is, which decides what it proves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListKind {
    /// Rewrites objects while writes that began before the switch can still land. It proves nothing,
    /// and only spares the first list the objects that nobody has written since.
    Early,
    /// Deals with every object. It goes on where it stopped.
    First,
    /// Deals with held objects, and with stale entries of managers that were not converted before.
    Rescan,
    /// The list before the trim. Whoever is in a served retiring version now has come back to it.
    Last,
}

/// What has become of one object.
#[derive(Debug)]
pub enum Outcome {
    /// The rewrite landed, or would have in a mode that does not write. A blocker among the
    /// findings means that more is left to do.
    Rewritten {
        rewrite: Box<Rewrite>,
        findings: Vec<Finding>,
    },
    /// With no blocker among the findings, nothing was due.
    NotRewritten(Vec<Finding>),
    /// Something is due, and only dry runs could say more.
    NeedsDryRun,
    /// It has this `resourceVersion`, which its rewrite in the early list gave it.
    AsLeftEarly(String),
    /// The server answered 404.
    Deleted,
    /// It is held already, and this list does not try it again.
    Skipped,
}

impl Outcome {
    /// Whether a write has landed, or the sweep must stop.
    pub(super) fn has_lasting_effect(&self) -> bool {
        let stops = |finding: &Finding| finding.severity() >= Severity::StopsSweep;
        match self {
            Self::Rewritten { .. } => true,
            Self::NotRewritten(findings) => findings.iter().any(stops),
            _ => false,
        }
    }
}
