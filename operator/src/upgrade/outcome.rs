//! The steps of an upgrade, and how far each CRD has come.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::{
    migration::Snapshot,
    plan::{Crd, Finding, FindingGroup, UpgradeFinding},
};

pub struct Outcome {
    pub crds: Vec<CrdUpgrade>,
    /// What concerns every CRD.
    pub findings: Vec<FindingGroup>,
}

#[derive(Default)]
pub struct CrdUpgrade {
    pub name: String,
    pub steps: Vec<Step>,
    /// How many of them are done.
    pub done: usize,
    /// An edit was sent, or may have been.
    pub(super) is_touched: bool,
    /// Without those of the migration.
    pub findings: Vec<FindingGroup>,
    pub migration: Option<Snapshot>,
    /// `None` if the CRD is not installed, or could not be read.
    pub standing: Option<Standing>,
    /// `spec.versions`, as they were when the checks for loss were made.
    pub(super) checked_versions: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Try {
        version: String,
    },
    /// `is_stored` if only its schema changes.
    Store {
        version: String,
        is_stored: bool,
    },
    Migrate {
        retire: Vec<String>,
    },
    Repair,
    Install,
    Create,
}

/// A CRD's versions.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub storage_version: String,
    pub served_versions: Vec<String>,
    pub stored_versions: Vec<String>,
}

impl Outcome {
    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(|group| group.finding.blocks())
            || self.crds.iter().any(CrdUpgrade::is_blocked)
    }
}

impl CrdUpgrade {
    pub fn all_findings(&self) -> impl Iterator<Item = &FindingGroup> {
        let of_migration = self
            .migration
            .iter()
            .flat_map(|snapshot| &snapshot.findings);
        self.findings.iter().chain(of_migration)
    }

    pub fn is_blocked(&self) -> bool {
        self.all_findings().any(|group| group.finding.blocks())
    }

    pub fn is_finished(&self) -> bool {
        self.done == self.steps.len()
    }

    /// A trial that was taken back has changed nothing.
    pub fn has_changed(&self) -> bool {
        let is_lasting = |group: &FindingGroup| {
            matches!(
                group.finding,
                Finding::Upgrade(
                    UpgradeFinding::TrialKept { .. }
                        | UpgradeFinding::EditUnfinished
                        | UpgradeFinding::Reverted { .. }
                )
            )
        };
        self.done > 0 || self.migration.is_some() || self.findings.iter().any(is_lasting)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.is_touched || self.migration.is_some()
    }

    pub(super) fn next_step(&self) -> Option<&Step> {
        self.steps.get(self.done)
    }
}

impl Step {
    /// As programs see it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Try { .. } => "Try",
            Self::Store { .. } => "Store",
            Self::Migrate { .. } => "Migrate",
            Self::Repair => "Repair",
            Self::Install => "Install",
            Self::Create => "Create",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Try { version } => write!(
                f,
                "Serve {version} without storing it, and check that the webhook loses no value."
            ),
            Self::Store {
                version,
                is_stored: true,
            } => write!(
                f,
                "Give {version} the release's schema, beside today's versions."
            ),
            Self::Store { version, .. } => write!(
                f,
                "Make {version} the storage version, beside today's versions."
            ),
            Self::Migrate { retire } if retire.is_empty() => {
                f.write_str("Migrate the objects, and trim storedVersions.")
            }
            Self::Migrate { retire } => write!(
                f,
                "Retire {}, migrate the objects, and trim storedVersions.",
                retire.join(" and ")
            ),
            Self::Repair => f.write_str("Repair owner references and Helm records."),
            Self::Install => f.write_str("Install the release's CRD."),
            Self::Create => f.write_str("Create the CRD."),
        }
    }
}

impl Standing {
    pub(super) fn of(crd: &Crd) -> Self {
        let served = crd
            .resource
            .versions
            .iter()
            .filter(|version| version.served);
        Self {
            storage_version: crd.resource.storage().to_owned(),
            served_versions: served.map(|version| version.name.clone()).collect(),
            stored_versions: crd.stored.listed.clone(),
        }
    }
}
