//! The statuses of restow's own resources, bounded so that they fit.

use std::{collections::BTreeSet, sync::Arc};

use restow_crds::{MigrationPolicyStatus, Report};
use serde::Deserialize;

use super::{
    policies::Policy,
    summary::{CrdState, Summary, shortened},
    watched::WatchedPolicy,
};
use crate::plan::{CrdHead, Reason};

const MAX_CAUSES: usize = 20;
const MAX_ITEMS: usize = 20;
const MAX_MANAGERS: usize = 100;
const MAX_MATCHED: usize = 200;

pub fn bounded(mut report: Report) -> Report {
    for causes in [&mut report.blockers, &mut report.notices] {
        causes.truncate(MAX_CAUSES);
        for cause in causes {
            for items in [&mut cause.objects, &mut cause.paths, &mut cause.managers] {
                *items = items.drain(..).take(MAX_ITEMS).map(shortened).collect();
            }
            (cause.message, cause.remedy) = (
                shortened(cause.message.clone()),
                shortened(cause.remedy.clone()),
            );
        }
    }
    report.converted_managers.truncate(MAX_MANAGERS);
    report.stale_managers.truncate(MAX_MANAGERS);
    report.versions.truncate(MAX_MANAGERS);
    report
}

pub fn policy_status(
    resource: &WatchedPolicy,
    policy: &Policy,
    all: &[Policy],
    crds: &[Arc<CrdHead>],
) -> MigrationPolicyStatus {
    let matched: Vec<_> = crds.iter().filter(|crd| policy.matches(crd)).collect();
    let rivals: BTreeSet<_> = matched
        .iter()
        .flat_map(|crd| policy.rivals(crd, all))
        .collect();
    let stalled =
        |reason: Reason, message| Summary::new(CrdState::Stalled, &reason.to_string(), message);
    let summary = match &policy.options {
        Err(error) => stalled(Reason::InvalidPolicy, error.clone()),
        Ok(_) if !rivals.is_empty() => stalled(
            Reason::PolicyConflict,
            format!(
                "Disagrees about a CRD with {}.",
                Vec::from_iter(rivals).join(" and ")
            ),
        ),
        Ok(_) if policy.suspend => {
            Summary::new(CrdState::Suspended, "Suspended", "The policy is suspended.")
        }
        Ok(_) => Summary::new(
            CrdState::Ready,
            "Accepted",
            format!("Matching CRDs: {}.", matched.len()),
        ),
    };
    let previous = MigrationPolicyStatus::deserialize(&resource.status).unwrap_or_default();
    MigrationPolicyStatus {
        observed_generation: resource.metadata.generation,
        conditions: summary.conditions(&previous.conditions, resource.metadata.generation),
        matched_count: matched.len() as i64,
        matched: matched
            .iter()
            .take(MAX_MATCHED)
            .map(|crd| crd.name().to_owned())
            .collect(),
    }
}
