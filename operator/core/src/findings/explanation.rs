//! What a finding means: its reason, its weight, who must act, and the words for it.

use std::fmt;

use super::PathList;
use crate::model::Managers;

/// The name that programs see. Reports list findings in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    EntriesDamaged,
    DataLost,
    EtcdFull,
    BackupFailed,
    Forbidden,
    PolicyConflict,
    InvalidPolicy,
    RetiringTarget,
    NotServed,
    NotSettled,
    CrdReverted,
    NotInstalled,
    ListFailed,
    RepairUnfinished,
    Undecryptable,
    MoveFailed,
    WouldLoseData,
    WouldLoseOwners,
    LossyWrites,
    UnmappedOwnership,
    RemovedVersion,
    StillServed,
    StillWritten,
    Invalid,
    Denied,
    WebhookFailed,
    TooLarge,
    Terminating,
    NamespaceGone,
    Malformed,
    Contended,
    RequestFailed,
    NotMoved,
    StillStored,
    UnprovenTrim,
    StillNamed,
    StillReferenced,
    InHelmRelease,
    InAdmissionRule,
    InOtherSpec,
    StillUsed,
    ReleaseRefused,
    MissingRequired,
    UsedInInput,
    CrdDropped,
    GroupRenamed,
    BackupDamaged,
    ChangedSinceBackup,
    DeletedSinceBackup,
    NoSuchVersion,
    NotChecked,
    Closed,
    Rollback,
    AfterRepair,
    LastAppliedKept,
    OwnersJoined,
    LossAccepted,
    DefaultsDropped,
    PathsDropped,
    ChangedByAdmission,
    ChangedByConversion,
    AlreadyCurrent,
    KeyNotInUse,
    ServersUnseen,
}

/// How much a finding holds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    /// Forbids the trim. The other objects go on.
    Blocker,
    /// Would hit the next object too, so the sweep stops.
    StopsSweep,
    /// A write did harm, so nothing more is written until someone asks for it.
    Damage,
}

/// Who must act for a finding to go away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    /// It can pass by itself.
    Nobody,
    /// Those who run the clients that write an old version. That is in the order of things.
    ClientOwner,
    ObjectOwner,
    /// Whoever writes the CRD, the release or restow's options. No retry helps before that.
    Author,
    Administrator,
}

/// All that a finding means, in the words for one reader.
#[derive(Debug)]
pub struct Explanation {
    pub reason: Reason,
    pub severity: Severity,
    pub actor: Actor,
    pub message: String,
    pub remedy: String,
    /// The kubectl verb that the remedy ends in, once the object is known.
    pub(super) kubectl_verb: Option<&'static str>,
    pub paths: Vec<String>,
    pub managers: Vec<String>,
}

impl Reason {
    /// Those of the findings that can be accepted.
    pub const ACCEPTABLE: [Self; 15] = [
        Self::WouldLoseOwners,
        Self::LossyWrites,
        Self::StillReferenced,
        Self::InHelmRelease,
        Self::InAdmissionRule,
        Self::StillUsed,
        Self::StillWritten,
        Self::Invalid,
        Self::MissingRequired,
        Self::UsedInInput,
        Self::CrdDropped,
        Self::GroupRenamed,
        Self::ReleaseRefused,
        Self::WebhookFailed,
        Self::NotChecked,
    ];

    /// Whether it shows a cluster that is broken whether or not anyone migrates.
    pub fn is_breakage(self) -> bool {
        matches!(
            self,
            Self::ListFailed | Self::RemovedVersion | Self::WebhookFailed | Self::NamespaceGone
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Explanation {
    pub(super) fn new(reason: Reason, severity: Severity, actor: Actor) -> Self {
        Self {
            reason,
            severity,
            actor,
            message: String::new(),
            remedy: String::new(),
            kubectl_verb: None,
            paths: Vec::new(),
            managers: Vec::new(),
        }
    }

    pub(super) fn message(self, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ..self
        }
    }

    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: remedy.into(),
            ..self
        }
    }

    pub(super) fn with_kubectl(self, verb: &'static str) -> Self {
        Self {
            kubectl_verb: Some(verb),
            ..self
        }
    }

    /// Comes after the message, which it extends if not all paths are listed.
    pub(super) fn paths(mut self, paths: &PathList) -> Self {
        self.paths = paths.listed().to_vec();
        if paths.omitted() > 0 {
            self.message += &format!(" There are {} more paths than are listed.", paths.omitted());
        }
        self
    }

    pub(super) fn managers(self, managers: &Managers) -> Self {
        Self {
            managers: managers.iter().cloned().collect(),
            ..self
        }
    }
}
