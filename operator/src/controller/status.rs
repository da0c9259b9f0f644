//! The statuses of restow's own resources, bounded so that they fit.

use std::collections::BTreeSet;

use restow_core::{
    findings::Reason,
    model::{CrdHead, selection::NamePattern},
};
use restow_crds::{Cause, MigrationPolicyStatus, Report};
use serde::Deserialize;

use super::{
    policies::{Policy, in_force},
    summary::{CrdState, Summary, shortened},
    watched::WatchedPolicy,
};

const MAX_CAUSES: usize = 20;
const MAX_ITEMS: usize = 20;
const MAX_MANAGERS: usize = 100;
const MAX_MATCHED: usize = 200;

pub fn bound_causes(causes: &mut Vec<Cause>) {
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

/// Whether the operator may not list the objects, so that its counts mean nothing.
pub fn is_unlisted(report: &Report) -> bool {
    let forbidden = Reason::Forbidden.to_string();
    report.objects.total == 0 && report.blockers.iter().any(|it| it.reason == forbidden)
}

pub fn bounded(mut report: Report) -> Report {
    bound_causes(&mut report.blockers);
    bound_causes(&mut report.notices);
    report.converted_managers.truncate(MAX_MANAGERS);
    report.stale_managers.truncate(MAX_MANAGERS);
    report.versions.truncate(MAX_MANAGERS);
    report
}

pub fn policy_status(
    resource: &WatchedPolicy,
    policy: &Policy,
    all: &[Policy],
    crds: &[&CrdHead],
) -> MigrationPolicyStatus {
    let matched: Vec<_> = crds.iter().filter(|crd| policy.matches(crd)).collect();
    let (mut rivals, mut overridden) = (BTreeSet::new(), 0);
    for crd in &matched {
        let deciding = in_force(crd, all);
        if deciding.iter().any(|other| other.name == policy.name) {
            let others = deciding
                .iter()
                .filter(|other| other.orders != policy.orders);
            rivals.extend(others.map(|other| other.name.as_str()));
        } else {
            overridden += 1;
        }
    }
    let selection = policy.selection.as_ref();
    let unmatched = selection.map_or(Vec::new(), |it| it.unmatched(crds));
    let stalled =
        |reason: Reason, message| Summary::new(CrdState::Stalled, &reason.to_string(), message);
    let summary = match &policy.orders {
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
            accepted(matched.len(), overridden, &unmatched),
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
        unmatched_names: (unmatched.iter().take(MAX_MATCHED))
            .map(|name| shortened(name.to_string()))
            .collect(),
    }
}

fn accepted(matched: usize, overridden: usize, unmatched: &[&NamePattern]) -> String {
    let mut message = format!("Matching CRDs: {matched}.");
    if overridden > 0 {
        message += &format!(" For {overridden} of them a policy of higher priority decides.");
    }
    for name in unmatched {
        message += &match name.can_match() {
            true => format!(" No CRD matches \"{name}\"."),
            false => format!(" \"{name}\" can match no CRD's name."),
        };
    }
    message
}
