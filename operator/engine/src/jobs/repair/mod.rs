//! Points the references that name a retired version at the target version.

mod editor;
mod exposure;
mod live_objects;
mod lost_versions;
mod releases;
mod rights;
mod unserved;
mod webhook;

use std::{cell::RefCell, collections::BTreeSet, path::Path};

use futures::{StreamExt, stream};
use restow_core::{
    conversion::Conversions,
    findings::{Finding, FindingGroup, FindingGroups, Reason, Severity},
    model::{Crd, Mode, ObjectName, Options, VersionPlan},
};

use self::editor::Editor;
use crate::{
    cluster::Cluster,
    references::{References, Removal, owners},
};

pub(super) use self::live_objects::LiveObjects;
pub use self::lost_versions::{Recovered, Recovery};
pub use self::rights::check_rights;

/// Points the references that a search has found at each CRD's target version.
pub struct Repair<'a> {
    editor: Editor<'a>,
    references: &'a References,
    concurrency: usize,
}

/// What became of the references to one CRD.
#[derive(Default)]
pub struct Repaired {
    pub target_version: String,
    /// The objects whose owner references were changed.
    pub dependents: Vec<String>,
    pub helm_revisions: Vec<String>,
    pub findings: Vec<FindingGroup>,
}

/// The outcomes so far, which several objects add to at once.
#[derive(Default)]
struct Outcomes {
    repaired: RefCell<Vec<String>>,
    findings: RefCell<FindingGroups>,
}

impl Outcomes {
    fn add(&self, object: String, outcome: Result<bool, Vec<Finding>>) {
        match outcome {
            Ok(is_changed) => self
                .repaired
                .borrow_mut()
                .extend(is_changed.then_some(object)),
            Err(findings) => self
                .findings
                .borrow_mut()
                .add(Some(&ObjectName::parse(&object)), &findings),
        }
    }

    fn note(&self, object: &str, finding: Finding) {
        self.findings
            .borrow_mut()
            .add(Some(&ObjectName::parse(object)), [&finding]);
    }

    fn take_repaired(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(self.repaired.take()))
    }
}

impl<'a> Repair<'a> {
    /// A write that does damage stops `cluster`.
    pub fn new(
        cluster: &'a Cluster,
        references: &'a References,
        mode: Mode,
        backup: Option<&'a Path>,
        concurrency: usize,
    ) -> Self {
        Self {
            editor: Editor::new(cluster, mode, backup),
            references,
            concurrency,
        }
    }

    /// Gives their fields back to the owners of objects that an earlier repair was cut off at.
    pub async fn finish_earlier_repairs(&self) -> Vec<FindingGroup> {
        let outcomes = Outcomes::default();
        for object in &self.references.dependents.half_repaired {
            let outcome = self.editor.edit(object, |_| Ok(None)).await;
            outcomes.add(object.to_string(), outcome);
        }
        let mut findings = outcomes.findings.take().list();
        // Moves leave the same marks, and their own upgrade takes those away.
        findings.retain(|group| group.finding.reason() != Reason::NotMoved);
        findings
    }

    pub async fn run(
        &self,
        crd: &Crd,
        options: Options,
        conversions: Option<&Conversions>,
    ) -> Repaired {
        let plan = crd.version_plan(options);
        let mut repaired = Repaired {
            target_version: plan.target.clone(),
            findings: plan.unknown_versions().map(Into::into).collect(),
            ..Repaired::default()
        };
        if let Some(obstacle) = plan.obstacle() {
            repaired.findings.push(obstacle.into());
            return repaired;
        }
        let removal = Removal {
            crd,
            next: None,
            asked: &plan.options.retire,
            severity: &|version| plan.is_retired(version).then_some(Severity::Blocker),
        };
        let outcomes = Outcomes::default();
        self.repair_dependents(&plan, &removal, &outcomes).await;
        repaired.dependents = outcomes.take_repaired();
        let conversions = conversions.filter(|_| plan.resource.webhook.is_none());
        self.repair_releases(&plan, (&removal, conversions), &outcomes)
            .await;
        repaired.helm_revisions = outcomes.take_repaired();
        repaired.findings.extend(outcomes.findings.take().list());

        // Admission rules are their authors' to change, so they do not hold up a repair.
        let severity = &|version: &str| plan.is_retired(version).then_some(Severity::Notice);
        let rules = self.references.admission.against(&Removal {
            severity,
            ..removal
        });
        repaired.findings.extend(rules);
        repaired
    }

    async fn repair_dependents(
        &self,
        plan: &VersionPlan,
        removal: &Removal<'_>,
        outcomes: &Outcomes,
    ) {
        let api_version = &plan.resource.api_version(&plan.target);
        stream::iter(self.references.dependents.naming(removal))
            .for_each_concurrent(self.concurrency, async |object| {
                let edit = |content: &_| Ok(owners::repair(content, removal, api_version));
                outcomes.add(object.to_string(), self.editor.edit(object, edit).await);
            })
            .await;
    }
}
