//! Findings about the operator's policies, and about what it needs to carry them out.

use super::{
    Actor::{self, Administrator, Author, ClientOwner},
    Explanation, Reason,
    Severity::{self, Blocker, Notice},
};
use crate::model::Managers;

/// Says what is wrong with a policy, or what the operator waits for under one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyFinding {
    Conflict {
        policies: Vec<String>,
    },
    Invalid {
        policy: String,
        error: String,
    },
    /// A deprecated version has not been without writes for long enough.
    RecentlyWritten {
        version: String,
        target: String,
        managers: Managers,
        severity: Severity,
        until: String,
    },
    /// Managers had left a deprecated version, and have written it again.
    CameBack {
        version: String,
        target: String,
        managers: Managers,
        severity: Severity,
    },
    /// Nothing shows whether a deprecated version is written.
    WritesUnknown {
        version: String,
        severity: Severity,
        actor: Actor,
        cause: String,
    },
    WatchForbidden,
}

impl PolicyFinding {
    pub(super) fn explain(&self) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::Conflict { policies } => is(Reason::PolicyConflict, Blocker, Author)
                .message(format!(
                    "The policies {} match this CRD, have the same priority, and disagree.",
                    policies.join(" and ")
                ))
                .remedy(
                    "Give one a higher `priority`, leave the CRD out of the others' `crds.names` \
                     with a `!`, or make them agree.",
                ),
            Self::Invalid { policy, error } => is(Reason::InvalidPolicy, Blocker, Author)
                .message(format!("The policy {policy} is invalid: {error}."))
                .remedy("Correct the policy."),
            Self::RecentlyWritten {
                version,
                target,
                managers,
                severity,
                until,
            } => is(Reason::StillServed, *severity, ClientOwner)
                .message(format!(
                    "{version} is deprecated, and has not yet been without writes for the \
                     policy's `retireDeprecatedAfter`."
                ))
                .remedy(format!(
                    "Move any manager that still writes it to {target}. If none writes it again, \
                     it is retired at {until}."
                ))
                .managers(managers),
            Self::CameBack {
                version,
                target,
                managers,
                severity,
            } => is(Reason::StillWritten, *severity, ClientOwner)
                .message(format!(
                    "A manager is back in the deprecated {version}, so {version} is not removable."
                ))
                .remedy(format!(
                    "Move these managers to {target}. If one is gone for good, change the CRD's \
                     annotation restow.dev/requested-at to have its entries converted."
                ))
                .managers(managers),
            Self::WritesUnknown {
                version,
                severity,
                actor,
                cause,
            } => is(Reason::NotChecked, *severity, *actor)
                .message(format!(
                    "The deprecated {version} is not retired, since the operator cannot tell \
                     whether anyone writes it: {cause}."
                ))
                .remedy(format!(
                    "It needs `watch` on the kind, and `get` on the API server's /metrics. To go \
                     on without them, add {version} to the policy's `retire`."
                )),
            Self::WatchForbidden => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "The operator may not watch this kind, so this record is as old as its last \
                     list.",
                )
                .remedy("Add the verb `watch` to the ClusterRole that grants the kind."),
        }
    }
}
