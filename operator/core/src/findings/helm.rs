//! Findings about the repair of Helm's records.

use super::{
    Actor::{Administrator, Nobody, ObjectOwner},
    Explanation, PathList, Reason,
    Severity::{self, Blocker, Notice},
    Wording,
};

/// Says why a Helm record was left as it is, or what will follow its repair.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HelmFinding {
    Unreadable {
        severity: Severity,
        limit_mib: u64,
    },
    AtWork,
    /// Its version stays, and a Conversion moves values within that.
    NotMoved {
        severity: Severity,
    },
    NotConverted {
        /// Helm's managedFields entries are still in this version, and so show nothing.
        to_migrate: Option<String>,
        target: String,
        paths: PathList,
        severity: Severity,
    },
    HeldByFlux {
        target: String,
    },
    /// The record is repaired while a chart can still name the old version.
    BothServed {
        version: String,
        target: String,
    },
}

impl HelmFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::NotMoved { severity } => is(Reason::InHelmRelease, *severity, ObjectOwner)
                .message(
                    "Helm's records of these revisions have values in their old places. A rollback \
                     would drop them, and an upgrade would leave them behind.",
                )
                .remedy("Run `restow upgrade` with `--repair`."),
            Self::Unreadable {
                severity,
                limit_mib,
            } => is(Reason::NotChecked, *severity, ObjectOwner)
                .message(format!(
                    "Helm's records of these revisions are damaged, or inflate past the limit of \
                     {limit_mib} MiB. They may name any version."
                ))
                .remedy("Look at each with `helm get manifest RELEASE --revision NUMBER`."),
            Self::AtWork => is(Reason::Contended, Blocker, Nobody)
                .message("Helm is at work on these releases, so they were left alone.")
                .remedy(
                    "Run again once it has finished. If `helm history` shows a revision that is \
                     pending for good, roll back from it or delete its record.",
                ),
            Self::NotConverted {
                to_migrate,
                target,
                paths,
                severity,
            } => {
                let remedy = match (to_migrate, severity) {
                    (Some(version), _) => {
                        format!("First {}, and then repair again.", wording.retire(version))
                    }
                    (_, Notice) => "Do not roll back to them: that fails.".to_owned(),
                    _ => format!(
                        "While the old version is served, upgrade each to a chart that uses \
                         {target}. Or leave these fields out of the record, and {}.",
                        wording.accept_loss(paths)
                    ),
                };
                is(Reason::InHelmRelease, *severity, ObjectOwner)
                    .message(format!(
                        "These Helm revisions have manifests that were left as they are. Nothing \
                         shows where {target} has these fields, and a rollback without them could \
                         erase their values."
                    ))
                    .remedy(remedy)
                    .paths(paths)
            }
            Self::HeldByFlux { target } => is(Reason::AfterRepair, Notice, Administrator)
                .message(
                    "Flux keeps a digest of these Helm records. Once one is repaired, Flux \
                     upgrades its release to whatever Git has.",
                )
                .remedy(format!(
                    "First run `flux suspend helmrelease NAME`, and resume it when the chart and \
                     the values in Git use {target}."
                )),
            Self::BothServed { version, target } => is(Reason::AfterRepair, Notice, Administrator)
                .message(format!(
                    "These Helm records now name {target}, and {version} is still served. Given a \
                     chart that names {version}, Helm 4.0.0 to 4.1.0 take each such object for \
                     two, and delete the live one."
                ))
                .remedy(format!(
                    "Before the next `helm upgrade`, move the chart to {target}, or use Helm 3 or \
                     Helm 4.2 or later."
                )),
        }
    }
}
