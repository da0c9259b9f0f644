//! Blockers and notices. Each carries its own data, which names paths and never values.
//!
//! [`Finding::explain`] is the one place that says what a finding means.

mod explain;
mod explanation;
mod groups;
mod paths;
mod policy;
mod reference;
mod refusal;
mod resource;
mod restore;
mod upgrade;
mod wording;

use std::collections::BTreeSet;

pub use explanation::{Actor, Explanation, Reason, Severity};
pub use groups::{FindingGroup, FindingGroups};
pub use paths::PathList;
pub use policy::PolicyFinding;
pub use reference::ReferenceFinding;
pub use refusal::{Refusal, WebhookMessage};
pub use resource::ResourceFinding;
pub use restore::RestoreFinding;
pub use upgrade::UpgradeFinding;
pub use wording::{FrontEnd, Invocation, Wording, allow_flags, shell_quoted};

use super::ObjectName;

/// The names of field managers.
pub type Managers = BTreeSet<String>;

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
    Policy(PolicyFinding),

    // About an object's values.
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
    ValuesNotCompared {
        unserved: String,
    },
    MayLoseUnreadableData {
        storage: String,
        unserved: String,
        paths: PathList,
    },
    AdmissionWouldLoseData {
        paths: PathList,
    },
    /// `earlier` is the path that reads the object as it was.
    ValuesLost {
        paths: PathList,
        earlier: String,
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
    UnownedValuesDropped {
        unserved: String,
        paths: PathList,
    },
    NeedsDryRun,

    // About an object's entries.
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
    AdmissionUnreachable {
        webhook: String,
    },
    ConversionFailed {
        webhook: String,
        refusal: Box<Refusal>,
    },
    ConversionUnreachable {
        webhook: String,
        severity: Severity,
    },
    TooLarge,
    Terminating,
    NamespaceGone,
    NestedTooDeeply,
    MalformedMetadata,
    Contended,

    // About a version that is to be removed.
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
    UnservedStorageNamed {
        version: String,
        writers: Vec<String>,
        managers: Managers,
    },
    Reference(ReferenceFinding),
    /// Objects are due, and this user may not send their dry runs.
    RefusalsNotForeseen,
    NotAllListed,

    // About a release.
    CrdDropped {
        objects: i64,
    },
    UsedInInput {
        version: String,
    },
    ReleaseDropsValues {
        version: String,
        paths: PathList,
    },
    ReleaseRequiresFields {
        version: String,
        paths: PathList,
    },
    ReleaseRetypesValues {
        version: String,
        paths: PathList,
    },
    ReleaseDefaultsFields {
        lacked_by: String,
        paths: PathList,
        managers: Managers,
    },
    ReleaseDropsUnreadable {
        unserved: String,
        paths: PathList,
    },
    ReleaseConvertsByWebhook {
        storage: String,
    },
    ReleaseRefusesObjects {
        version: String,
        path: String,
        rule: String,
    },
    RuleNotEvaluated {
        version: String,
        path: String,
        rule: String,
    },
    ReleaseRefused {
        causes: Vec<String>,
    },

    Upgrade(UpgradeFinding),
    Restore(RestoreFinding),
    Resource(ResourceFinding),

    /// The user has looked at it, and made it a notice.
    Accepted(Box<Finding>),

    /// Stands for findings of which there are too many different ones to list.
    More {
        reason: Reason,
        severity: Severity,
        actor: Actor,
    },
}

/// Why a client that goes on writing an old version could break once its entry is converted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientRisk {
    ConversionWebhook,
    FieldsLackedBy(String),
}

/// What became of entries that a write damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restoration {
    UnderWay,
    Done,
    Failed,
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
                | Self::UsedInInput { .. }
                | Self::ReleaseRequiresFields { .. }
                | Self::ReleaseConvertsByWebhook { .. }
                | Self::ReleaseRefusesObjects { .. }
                | Self::RuleNotEvaluated { .. }
                | Self::ReleaseRefused { .. }
                | Self::Upgrade(UpgradeFinding::ValuesNotTraced { .. })
        )
    }

    pub fn refusal_mut(&mut self) -> Option<&mut Refusal> {
        match self {
            Self::Denied { refusal, .. } | Self::ConversionFailed { refusal, .. } => Some(refusal),
            Self::RehearsalRefused { cause, .. } => cause.refusal_mut(),
            _ => None,
        }
    }

    /// Findings that differ only in their managers are reported as one.
    fn managers_mut(&mut self) -> Option<&mut Managers> {
        match self {
            Self::EntriesInRemovedVersion { managers, .. }
            | Self::StillServed { managers, .. }
            | Self::StillWritten { managers, .. }
            | Self::PathsDropped { managers, .. }
            | Self::UnmappedOwnership { managers, .. }
            | Self::EntriesDamaged { managers, .. } => Some(managers),
            _ => None,
        }
    }
}
