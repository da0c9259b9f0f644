//! The steps of an upgrade, and how far each CRD has come.

use std::{fmt, rc::Rc};

use restow_core::{
    findings::{Finding, FindingGroup, Severity, UpgradeFinding},
    model::{ObjectName, Resource},
    proof::Writer,
    release::{Definition, MovePlan, SpecRevision},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    jobs::{
        check::RefusedDefaults,
        steps::{Closed, Verified},
    },
    migration::Snapshot,
};

/// How far an upgrade has come, and what stands in its way.
#[derive(Default)]
pub struct UpgradeOutcome {
    pub crds: Vec<CrdUpgrade>,
    /// What concerns every CRD.
    pub findings: Vec<FindingGroup>,
    /// The cluster was seen to be where the command should take it.
    pub is_done: bool,
}

/// The plan for one CRD of the release, and how much of it is done.
#[derive(Default)]
pub struct CrdUpgrade {
    pub name: String,
    pub steps: Vec<UpgradeStep>,
    /// How many of them are done.
    pub done: usize,
    /// An edit was sent, or may have been.
    pub(super) is_touched: bool,
    /// Without those of the migration.
    pub findings: Vec<FindingGroup>,
    pub migration: Option<Snapshot>,
    /// The lines of a Conversion that may keep the values which the release drops.
    pub draft: Vec<String>,
    pub(super) moves: Option<Rc<MovePlan>>,
    /// The old versions can be served while the values move.
    pub(super) can_expand: bool,
    /// Those with entries in the old versions, as the plan found them. Moves relabel all entries.
    pub(super) managers_before: (Vec<restow_crds::ManagerEntries>, Vec<Writer>),
    /// `None` if the CRD is not installed, or could not be read.
    pub versions_now: Option<CrdVersions>,
    /// The unserved versions that must be read before the plan is whole.
    pub(super) unreadable: Vec<String>,
    /// This run or an earlier one has served such a version.
    pub(super) has_read_only_version: bool,
    /// `spec.versions`, as they were when the checks for loss were made.
    pub(super) checked_versions: Vec<Value>,
    /// The CRD is installed, and the release's differs from it.
    pub(super) is_replaced: bool,
    /// What the plan foresees to be closed before the install.
    pub(super) closes: Vec<String>,
    pub(super) closed: Option<Closed>,
    pub(super) verified: Option<Verified>,
    /// They have come since the step that repairs them.
    pub(super) has_late_references: bool,
    /// As the plan found the CRD, or the last step left it.
    pub(super) left: Option<SpecRevision>,
    pub(super) helm_release: Option<ObjectName>,
    pub(super) digest_before: Option<u64>,
    /// The CRD ends up other than it was, or could not be read at the end.
    pub(super) is_edited: bool,
    pub(super) has_repaired: bool,
    /// With the resource whose defaults they are.
    pub(super) refused_defaults: (Option<Rc<Resource>>, RefusedDefaults),
}

/// One step of a CRD's plan, as the report lists it.
#[derive(Clone, Debug, PartialEq)]
pub enum UpgradeStep {
    Try {
        version: String,
    },
    /// `is_stored` if only its schema changes.
    Store {
        version: String,
        is_stored: bool,
    },
    Move {
        version: String,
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
pub struct CrdVersions {
    pub storage_version: String,
    pub served_versions: Vec<String>,
    pub stored_versions: Vec<String>,
    /// The versions and fields that refuse writes.
    pub closed: Vec<String>,
}

impl UpgradeOutcome {
    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(|group| group.blocks())
            || self.crds.iter().any(CrdUpgrade::is_blocked)
    }

    /// Leaves out what an earlier search has found already.
    pub(super) fn add_new(&mut self, found: Vec<FindingGroup>) {
        for group in found {
            if self.findings.iter().all(|old| old.finding != group.finding) {
                self.findings.push(group);
            }
        }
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
        self.all_findings().any(|group| group.blocks())
    }

    pub fn is_closed(&self) -> bool {
        self.versions_now
            .as_ref()
            .is_some_and(|versions_now| !versions_now.closed.is_empty())
    }

    /// A trial that was taken back has changed nothing, and nor has a version that was reopened.
    pub fn has_changed(&self) -> bool {
        let has_rewritten = |snapshot: &Snapshot| snapshot.objects.rewritten > 0;
        let unfinished = Finding::Upgrade(UpgradeFinding::EditUnfinished);
        self.is_edited
            || self.has_repaired
            || self.migration.as_ref().is_some_and(has_rewritten)
            || self.all_findings().any(|group| {
                group.finding == unfinished || group.finding.severity() == Severity::Damage
            })
    }

    pub(super) fn add_new(&mut self, finding: Option<Finding>) {
        let is_new = |finding: &Finding| self.findings.iter().all(|old| old.finding != *finding);
        let finding = finding.filter(is_new);
        self.findings.extend(finding.map(Into::into));
    }

    pub(super) fn is_installed(&self) -> bool {
        self.steps.last() == Some(&UpgradeStep::Install) && self.done == self.steps.len()
    }

    pub(super) fn has_removed_versions(&self) -> bool {
        self.is_installed() && self.steps.iter().any(UpgradeStep::retires)
    }

    pub(super) fn retires(&self, version: &str) -> bool {
        self.steps.iter().any(|step| match step {
            UpgradeStep::Migrate { retire } => retire.iter().any(|name| name == version),
            _ => false,
        })
    }

    pub(super) fn has_begun(&self) -> bool {
        self.is_touched || self.migration.is_some()
    }

    pub(super) fn next_step(&self) -> Option<&UpgradeStep> {
        self.steps.get(self.done)
    }
}

impl UpgradeStep {
    pub fn retires(&self) -> bool {
        matches!(self, Self::Migrate { retire } if !retire.is_empty())
    }

    pub(super) fn is_migration(&self) -> bool {
        matches!(self, Self::Migrate { .. })
    }

    pub(super) fn is_store(&self) -> bool {
        matches!(self, Self::Store { .. })
    }

    /// As programs see it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Try { .. } => "Try",
            Self::Store { .. } => "Store",
            Self::Move { .. } => "Move",
            Self::Migrate { .. } => "Migrate",
            Self::Repair => "Repair",
            Self::Install => "Install",
            Self::Create => "Create",
        }
    }
}

impl fmt::Display for UpgradeStep {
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
            Self::Move { version } => write!(
                f,
                "Close the kind, move the values, and serve the release's {version}."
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

impl CrdVersions {
    pub(super) fn of(definition: &Definition) -> serde_json::Result<Self> {
        let crd = definition.crd()?;
        let served = crd
            .resource
            .versions
            .iter()
            .filter(|version| version.served);
        Ok(Self {
            storage_version: crd.resource.storage().to_owned(),
            served_versions: served.map(|version| version.name.clone()).collect(),
            stored_versions: crd.stored.listed.clone(),
            closed: definition.closed_parts()?,
        })
    }
}
