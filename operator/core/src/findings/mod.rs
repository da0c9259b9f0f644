//! Blockers and notices. Each carries its own data, which names paths and never values.
//!
//! [`Finding::explain`] is the one way to learn what a finding means.

mod entries;
mod explain;
mod explanation;
mod flag;
mod groups;
mod helm;
mod moves;
mod paths;
mod plain_write;
mod policy;
mod reference;
mod refusal;
mod release;
mod removal;
mod resource;
mod restore;
mod upgrade;
mod values;
mod version_plan;
mod webhook;
mod wording;

use std::collections::BTreeSet;

use crate::model::{Managers, ObjectName};

pub use entries::{EntryFinding, Restoration};
pub use explanation::{Actor, Explanation, Reason, Severity};
pub use flag::{Acceptance, Flag};
pub use groups::{FindingGroup, FindingGroups, FindingKind, Weight};
pub use helm::HelmFinding;
pub use moves::{MoveFailure, MoveFinding};
pub use paths::PathList;
pub use plain_write::PlainWriteFinding;
pub use policy::PolicyFinding;
pub use reference::ReferenceFinding;
pub use refusal::{Refusal, ServerMessage};
pub use release::ReleaseFinding;
pub use removal::RemovalFinding;
pub use resource::{ALL_SERVERS, ResourceFinding};
pub use restore::RestoreFinding;
pub use upgrade::UpgradeFinding;
pub use values::ValueFinding;
pub use webhook::{Outage, WebhookFinding};
pub use wording::{FrontEnd, Invocation, Wording, allow_flags, shell_quoted};

/// Something that is wrong or worth knowing, as data. It names paths, and never values.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    // About a resource, or the run.
    RetiringStorageVersion {
        version: String,
    },
    RetiringTargetVersion {
        version: String,
    },
    NothingServed,
    UnprovenTrim {
        versions: Vec<String>,
        managers: Managers,
    },
    NoSuchVersion {
        version: String,
    },
    DiscoveryDisagrees {
        storage: String,
    },
    StorageMigrating,
    CrdKeepsChanging {
        managers: Managers,
    },
    UnreadableSchema,
    EtcdFull,
    ListStopped {
        after: Option<ObjectName>,
        cause: Box<Finding>,
    },
    StoredInRemovedVersion {
        version: String,
    },
    EntriesInRemovedVersion {
        version: String,
        managers: Managers,
    },
    Forbidden {
        cause: String,
    },
    RequestFailed {
        cause: String,
    },
    /// A write got no reply, and the object could not be read afterwards.
    WriteUnverified {
        cause: String,
    },
    BackupFailed {
        directory: String,
        cause: String,
    },
    /// A write did damage before restow was restarted, and only that fact was kept.
    HaltedEarlier,

    // About an object that cannot be read or written.
    /// Holds the path and the text of each rule that refuses it.
    Invalid {
        version: String,
        rules: BTreeSet<(String, String)>,
    },
    Denied {
        by: String,
        refusal: Box<Refusal>,
    },
    ConversionFailed {
        webhook: String,
        refusal: Box<Refusal>,
    },
    /// An answer that restow has no meaning for.
    ServerFailed {
        code: u16,
        refusal: Box<Refusal>,
    },
    TooLarge,
    Terminating,
    NamespaceGone,
    NestedTooDeeply,
    MalformedMetadata,
    Contended,

    // About what a check could not see.
    /// Objects are due, and this user may not send their dry runs.
    RefusalsNotForeseen,
    NotAllListed,

    // Each of these families is explained in a file of its own.
    Value(ValueFinding),
    Entry(EntryFinding),
    Removal(RemovalFinding),
    Reference(ReferenceFinding),
    Release(ReleaseFinding),
    PlainWrite(PlainWriteFinding),
    Move(MoveFinding),
    Policy(PolicyFinding),
    Upgrade(UpgradeFinding),
    Restore(RestoreFinding),
    Resource(ResourceFinding),
    Webhook(WebhookFinding),

    /// Stands for findings of which there are too many different ones to list.
    More {
        reason: Reason,
        severity: Severity,
        actor: Actor,
    },
}

impl Finding {
    /// The parser's own message can quote a value, so it is left out.
    pub fn unreadable(error: &serde_json::Error) -> Self {
        if error.is_syntax() {
            Self::NestedTooDeeply
        } else {
            Self::MalformedMetadata
        }
    }

    pub fn reason(&self) -> Reason {
        self.explain(&Wording::ANY).reason
    }

    pub fn severity(&self) -> Severity {
        self.explain(&Wording::ANY).severity
    }

    pub fn actor(&self) -> Actor {
        self.explain(&Wording::ANY).actor
    }

    /// Whether it forbids the trim.
    pub fn blocks(&self) -> bool {
        self.severity() != Severity::Notice
    }

    /// Whether the user can make it a notice. That is never so for what stored objects, entries or
    /// values depend on.
    pub fn can_be_accepted(&self) -> bool {
        matches!(
            self,
            Self::Reference(_)
                | Self::PlainWrite(_)
                | Self::Release(ReleaseFinding::GroupRenamed { .. })
                | Self::Release(ReleaseFinding::UsedInInput { .. })
                | Self::Release(ReleaseFinding::DeletedByHelm { .. })
                | Self::Release(ReleaseFinding::ReleaseRequiresFields { .. })
                | Self::Release(ReleaseFinding::ReleaseConvertsByWebhook { .. })
                | Self::Release(ReleaseFinding::ReleaseRefusesObjects { .. })
                | Self::Release(ReleaseFinding::RuleNotEvaluated { .. })
                | Self::Release(ReleaseFinding::ReleaseRefused { .. })
                | Self::Release(ReleaseFinding::CaBundleRefused { .. })
                | Self::Release(ReleaseFinding::DefaultsRefused { .. })
                | Self::Release(ReleaseFinding::UnknownFields { .. })
                | Self::Webhook(WebhookFinding::ServiceMissing { .. })
        )
    }

    /// The version whose retirement ends this, though nothing else makes that due.
    pub fn ends_by_retiring(&self) -> Option<&String> {
        match self {
            Self::PlainWrite(PlainWriteFinding::ErasesEntries { retire, .. }) => retire.as_ref(),
            Self::Move(MoveFinding::OldVersionStays { version }) => Some(version),
            _ => None,
        }
    }

    /// Whether a migration ends it, with the versions in question retired.
    pub fn ends_by_migration(&self) -> bool {
        matches!(
            self,
            Self::UnprovenTrim { .. }
                | Self::EntriesInRemovedVersion { .. }
                | Self::Removal(
                    RemovalFinding::StillStored { .. }
                        | RemovalFinding::UnservedButInUse { .. }
                        | RemovalFinding::StillNamed { .. }
                )
        )
    }

    pub fn ends_by_repair(&self) -> bool {
        matches!(
            self.reason(),
            Reason::StillReferenced | Reason::InHelmRelease
        )
    }

    /// Whether it says how a run that was blocked has left a CRD.
    pub fn tells_what_is_left(&self) -> bool {
        self.reason() == Reason::Closed
            || matches!(
                self,
                Self::Upgrade(UpgradeFinding::TrialKept { .. }) | Self::Move(MoveFinding::Unused)
            )
    }

    /// The unserved version that must be read to settle this.
    pub fn unreadable_version(&self) -> Option<&str> {
        match self {
            Self::Value(ValueFinding::MayLoseUnreadableData { unserved, .. })
            | Self::Release(ReleaseFinding::ReleaseDropsUnreadable { unserved, .. }) => {
                Some(unserved)
            }
            _ => None,
        }
    }

    /// Its objects are then the names of those kinds.
    pub fn is_about_unsearched_kinds(&self) -> bool {
        matches!(
            self,
            Self::Reference(ReferenceFinding::SearchForbidden | ReferenceFinding::SearchFailed(_))
        )
    }

    pub fn refusal_mut(&mut self) -> Option<&mut Refusal> {
        match self {
            Self::Denied { refusal, .. }
            | Self::ConversionFailed { refusal, .. }
            | Self::ServerFailed { refusal, .. } => Some(refusal),
            Self::Value(ValueFinding::RehearsalRefused { cause, .. })
            | Self::Webhook(WebhookFinding::VersionRefused { cause, .. }) => cause.refusal_mut(),
            _ => None,
        }
    }

    /// Findings that differ only in their managers are reported as one.
    fn managers_mut(&mut self) -> Option<&mut Managers> {
        match self {
            Self::EntriesInRemovedVersion { managers, .. }
            | Self::Entry(EntryFinding::StillServed { managers, .. })
            | Self::Entry(EntryFinding::StillWritten { managers, .. })
            | Self::Entry(EntryFinding::PathsDropped { managers, .. })
            | Self::Entry(EntryFinding::UnmappedOwnership { managers, .. })
            | Self::Entry(EntryFinding::EntriesDamaged { managers, .. }) => Some(managers),
            _ => None,
        }
    }
}
