//! Blockers and notices: a reason, what happened, and what to do. They name paths, never values.

use std::{collections::BTreeSet, fmt};

use restow_crds::Cause;

use super::VersionPlan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    EntriesDamaged,
    BackupFailed,
    Forbidden,
    PolicyConflict,
    InvalidPolicy,
    RetiringTarget,
    NotServed,
    NotSettled,
    ListFailed,
    WouldLoseData,
    WouldLoseOwners,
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
    StillStored,
    StillNamed,
    StillReferenced,
    MissingRequired,
    UsedInInput,
    CrdDropped,
    NoSuchVersion,
    NotChecked,
    LossAccepted,
    PathsDropped,
    ChangedByAdmission,
}

impl Reason {
    /// These can go away with nobody acting.
    pub const PASSING: [Self; 4] = [
        Self::WebhookFailed,
        Self::Contended,
        Self::RequestFailed,
        Self::NotSettled,
    ];

    /// These show a cluster that is broken whether or not anyone migrates.
    pub const BREAKAGE: [Self; 4] = [
        Self::ListFailed,
        Self::RemovedVersion,
        Self::WebhookFailed,
        Self::NamespaceGone,
    ];

    pub fn is_of(self, cause: &Cause) -> bool {
        cause.reason == self.to_string()
    }

    pub fn is_passing(self) -> bool {
        Self::PASSING.contains(&self)
    }

    /// Would hit the next object too, so the sweep stops.
    pub fn halts(self) -> bool {
        matches!(
            self,
            Self::EntriesDamaged | Self::BackupFailed | Self::Forbidden
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    pub remedy: String,
    pub paths: BTreeSet<String>,
    pub managers: BTreeSet<String>,
    /// Whether it forbids the trim.
    pub blocks: bool,
}

impl Finding {
    pub fn blocker(reason: Reason, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (paths, managers) = Default::default();
        Self {
            reason,
            message: message.into(),
            remedy: remedy.into(),
            paths,
            managers,
            blocks: true,
        }
    }

    pub fn notice(reason: Reason, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            blocks: false,
            ..Self::blocker(reason, message, remedy)
        }
    }

    pub fn at(mut self, paths: impl IntoIterator<Item = String>) -> Self {
        self.paths.extend(paths);
        self
    }

    pub fn by(mut self, managers: impl IntoIterator<Item = String>) -> Self {
        self.managers.extend(managers);
        self
    }

    /// `objects` may be only the first of `count`.
    pub fn into_cause(self, count: i64, objects: Vec<String>) -> Cause {
        let (paths, managers) = (Vec::from_iter(self.paths), Vec::from_iter(self.managers));
        let (reason, message, remedy) = (self.reason.to_string(), self.message, self.remedy);
        Cause {
            reason,
            message,
            remedy,
            paths,
            managers,
            count,
            objects,
        }
    }

    pub fn retiring_target(version: &str, is_storage: bool) -> Self {
        let role = if is_storage {
            "storage version"
        } else {
            "target version"
        };
        Self::blocker(
            Reason::RetiringTarget,
            format!("{version} cannot be retired: it is still the {role}."),
            "Make another served version the storage version first.",
        )
    }

    pub fn not_served() -> Self {
        Self::blocker(
            Reason::NotServed,
            "No version is served, so no object can be read.",
            "Serve one version.",
        )
    }

    pub fn still_served(plan: &VersionPlan, version: &str) -> Self {
        let VersionPlan { crd, target, .. } = plan;
        let why = match crd.webhook {
            Some(_) => "a webhook converts it".to_owned(),
            None => format!("has fields that {target} lacks"),
        };
        Self::blocker(
            Reason::StillServed,
            format!(
                "{version} is still served and {why}, so converting its entries could break a client that writes it."
            ),
            format!(
                "These managers must stop writing {version}. Then run `restow migrate {} --retire {version}`, \
                 or add {version} to the policy's `retire`.",
                crd.name
            ),
        )
    }

    pub fn still_written(plan: &VersionPlan, version: &str) -> Self {
        let finding = Self::notice(
            Reason::StillWritten,
            format!("A manager is back in {version}, so {version} is not removable."),
            format!(
                "Move these managers to {}. Then run restow again; to ask the operator, change the CRD's \
                 annotation restow.dev/requested-at.",
                plan.target
            ),
        );
        Self {
            blocks: plan.options.retire.contains(version),
            ..finding
        }
    }

    pub fn would_lose_data(storage: &str, paths: BTreeSet<String>) -> Self {
        Self::blocker(
            Reason::WouldLoseData,
            format!("Storing as {storage} would drop these values. Any other write to these objects drops them too."),
            format!(
                "Move the values to fields that {storage} keeps, or accept the loss with `{}`.",
                allow_flags(&paths)
            ),
        )
        .at(paths)
    }

    pub fn may_lose_data(storage: &str, unserved: &str, paths: BTreeSet<String>) -> Self {
        Self::blocker(
            Reason::WouldLoseData,
            format!(
                "Storing as {storage} would drop any values at these paths, which cannot be read while {unserved} \
                 is not served. Any other write to these objects drops them too."
            ),
            format!(
                "Serve {unserved} again so that they can be checked, or accept the loss with `{}`.",
                allow_flags(&paths)
            ),
        )
        .at(paths)
    }

    pub fn loss_accepted(paths: BTreeSet<String>) -> Self {
        Self::notice(
            Reason::LossAccepted,
            "Values at these paths are dropped, as allowed.",
            "",
        )
        .at(paths)
    }

    pub fn paths_dropped(from: &str, target: &str, paths: BTreeSet<String>) -> Self {
        let message = format!(
            "Ownership of these {from} paths is dropped: nothing in {target} stands for them."
        );
        Self::notice(Reason::PathsDropped, message, "").at(paths)
    }

    pub fn unmapped(from: &str, paths: BTreeSet<String>) -> Self {
        Self::blocker(
            Reason::UnmappedOwnership,
            format!("The server answered no probe of these paths, so which {from} managers own them is unknown."),
            "Have the managers write the target version, or drop their stale entries with `--managed-fields prune`.",
        )
        .at(paths)
    }

    pub fn would_lose_owners(plan: &VersionPlan, strips_keys: bool) -> Self {
        let retyped = plan.retyped();
        let remedy = if strips_keys {
            "A mutating admission webhook strips keys such as `subresource` from entries. Upgrade it, or exempt restow."
        } else if !retyped.is_empty() {
            "These fields changed type and no webhook converts them. Correct their values, or add a conversion webhook."
        } else {
            "If entries are to stay in another version, convert them instead: retire that version and do not use \
             `--managed-fields keep`. Otherwise look for a mutating admission webhook that edits managedFields."
        };
        let message = "A dry run of the rewrite came back with entries changed or missing.";
        Self::blocker(Reason::WouldLoseOwners, message, remedy)
            .at(retyped.into_iter().filter(|_| !strips_keys))
    }

    pub fn entries_damaged(restored: bool) -> Self {
        let outcome = if restored {
            "They were put back"
        } else {
            "They could not be put back"
        };
        Self::blocker(
            Reason::EntriesDamaged,
            format!(
                "A write came back with entries changed or missing. {outcome}, and the sweep was stopped."
            ),
            "Check whether the object is close to etcd's size limit, and whether an admission webhook edits \
             managedFields. Where entries are missing, have these managers apply again. Then run restow again.",
        )
    }

    pub fn halted() -> Self {
        Self::blocker(
            Reason::EntriesDamaged,
            "An earlier write came back with entries changed or missing, and the sweep was stopped.",
            "The operator's log names the object. Once the cause is gone, change the CRD's annotation \
             restow.dev/requested-at.",
        )
    }

    pub fn own_entry_remains() -> Self {
        Self::blocker(
            Reason::Contended,
            "The object was rewritten, but the patch that drops restow's own entry did not get through.",
            "Run restow again.",
        )
    }

    pub fn not_checked() -> Self {
        Self::notice(
            Reason::NotChecked,
            "Only dry runs can show what the conversion webhook does to these objects, and none were sent.",
            "Run `restow check` with the right to patch them. It sends only dry runs.",
        )
    }

    pub fn too_large() -> Self {
        Self::blocker(
            Reason::TooLarge,
            "The rewrite would bring the object to etcd's size limit, where the server drops its entries.",
            "Make the object smaller.",
        )
    }

    pub fn terminating() -> Self {
        Self::blocker(
            Reason::Terminating,
            "The object has a deletionTimestamp and no finalizer, so any write would delete it.",
            "Finish deleting it with `kubectl delete`.",
        )
    }

    pub fn contended() -> Self {
        Self::blocker(
            Reason::Contended,
            "Someone else wrote the object before each attempt.",
            "Run restow again, or pause the controller that writes it.",
        )
    }

    /// The parser's own message can quote a value.
    pub fn malformed(error: &serde_json::Error) -> Self {
        let why = if error.is_syntax() {
            "is nested more than 127 levels deep"
        } else {
            "has malformed metadata"
        };
        Self::blocker(
            Reason::Malformed,
            format!("restow cannot read the object: it {why}."),
            "Inspect it with `kubectl get -o yaml --show-managed-fields`, then correct or delete it.",
        )
    }

    pub fn changed_by_admission(paths: BTreeSet<String>) -> Self {
        let message = "An admission webhook or policy changed these paths during the rewrite.";
        Self::notice(
            Reason::ChangedByAdmission,
            message,
            "If that is unwanted, exempt restow from it.",
        )
        .at(paths)
    }
}

pub fn allow_flags(paths: &BTreeSet<String>) -> String {
    Vec::from_iter(
        paths
            .iter()
            .map(|path| format!("--allow-loss {}", shell_quoted(path))),
    )
    .join(" ")
}

/// For text from a cluster that ends up in a command that people paste.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl From<Finding> for Cause {
    fn from(finding: Finding) -> Self {
        finding.into_cause(0, Vec::new())
    }
}
