//! Sums a report up in conditions, and bounds it to fit a status.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use restow_crds::{Cause, MigrationPolicy, MigrationPolicyStatus, Report, State};

use super::policies::{Instruction, Policy};
use crate::{
    plan::{CrdHead, Reason},
    sweep::Snapshot,
};

const MAX_CAUSES: usize = 20;
const MAX_ITEMS: usize = 20;
const MAX_MANAGERS: usize = 100;
const MAX_MATCHED: usize = 200;
pub const MAX_MESSAGE_BYTES: usize = 1000;

/// Who must act. It is the `state` label in metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CrdState {
    Ready,
    Settling,
    Sweeping,
    /// Blocked by something that can pass by itself.
    Retrying,
    /// For a person to select the CRD, retire a version or move a client. That is in the order of things.
    Waiting,
    Suspended,
    Stalled,
}

pub struct Summary {
    pub standing: CrdState,
    pub reason: String,
    pub message: String,
    /// A selected CRD cannot go on until a person acts.
    needs_a_person: bool,
}

impl Summary {
    pub fn new(standing: CrdState, reason: &str, message: impl Into<String>) -> Self {
        Self {
            standing,
            reason: reason.to_owned(),
            message: shortened(message.into()),
            needs_a_person: false,
        }
    }

    fn of_cause(standing: CrdState, cause: &Cause) -> Self {
        let mut named = String::new();
        for (label, items) in [("Objects", &cause.objects), ("Managers", &cause.managers)] {
            let more = if items.len() > 3 { " and more" } else { "" };
            if !items.is_empty() {
                named += &format!(
                    " {label}: {}{more}.",
                    items[..items.len().min(3)].join(", ")
                );
            }
        }
        let summary = Self::new(
            standing,
            &cause.reason,
            format!("{}{named} {}", cause.message, cause.remedy),
        );
        Self {
            needs_a_person: standing != CrdState::Retrying,
            ..summary
        }
    }

    pub fn of(snapshot: &Snapshot, order: &Instruction) -> Self {
        let report = &snapshot.report;
        let waits =
            |cause: &&Cause| Reason::StillServed.is_of(cause) || Reason::StillWritten.is_of(cause);
        let passes = |cause: &&Cause| Reason::PASSING.iter().any(|reason| reason.is_of(cause));
        let blockers = || report.blockers.iter();
        let broken = snapshot.breakage().next().map(|cause| {
            Self::of_cause(
                if passes(&cause) {
                    CrdState::Retrying
                } else {
                    CrdState::Stalled
                },
                cause,
            )
        });
        match (order, report.state) {
            (Instruction::Stalled(finding), _) => {
                let message = format!("{} {}", finding.message, finding.remedy);
                Self {
                    needs_a_person: true,
                    ..Self::new(CrdState::Stalled, &finding.reason.to_string(), message)
                }
            }
            (Instruction::NotSelected, _) | (_, State::Done) if let Some(broken) = broken => broken,
            (_, State::Done) => match report.notices.iter().find(waits) {
                Some(returned) => Self {
                    needs_a_person: false,
                    ..Self::of_cause(CrdState::Waiting, returned)
                },
                None => Self::new(CrdState::Ready, "Done", done(report)),
            },
            (Instruction::Suspended(_, by), _) => Self::new(
                CrdState::Suspended,
                "Suspended",
                format!("Suspended by {by}."),
            ),
            (Instruction::NotSelected, _) => Self::new(
                CrdState::Waiting,
                "NotSelected",
                "No policy or argument selects this CRD, so restow only reports.",
            ),
            (_, State::Settling) => Self::new(
                CrdState::Settling,
                "Settling",
                format!("Waiting for {}.", snapshot.waiting_for),
            ),
            (_, State::Blocked) => {
                let stalled = blockers()
                    .find(|cause| !waits(cause) && !passes(cause))
                    .map(|c| (CrdState::Stalled, c));
                let retrying = || {
                    blockers()
                        .find(passes)
                        .map(|cause| (CrdState::Retrying, cause))
                };
                match stalled
                    .or_else(retrying)
                    .or_else(|| blockers().next().map(|cause| (CrdState::Waiting, cause)))
                {
                    Some((standing, cause)) => Self::of_cause(standing, cause),
                    None => Self::new(
                        CrdState::Retrying,
                        "Sweeping",
                        "Some objects need another look.",
                    ),
                }
            }
            _ => Self::new(CrdState::Sweeping, "Sweeping", "A sweep is running."),
        }
    }

    /// A condition keeps its time while its status stays.
    pub fn conditions(&self, previous: &[Condition], generation: Option<i64>) -> Vec<Condition> {
        let condition = |name: &str, holds: bool| {
            let status = if holds { "True" } else { "False" }.to_owned();
            let same = previous
                .iter()
                .find(|old| old.type_ == name && old.status == status);
            Condition {
                last_transition_time: same.map_or_else(now, |old| old.last_transition_time.clone()),
                type_: name.to_owned(),
                status,
                reason: self.reason.clone(),
                message: self.message.clone(),
                observed_generation: generation,
            }
        };
        let mut conditions = vec![condition("Ready", self.standing == CrdState::Ready)];
        if matches!(
            self.standing,
            CrdState::Settling | CrdState::Sweeping | CrdState::Retrying
        ) {
            conditions.push(condition("Reconciling", true));
        }
        conditions.extend(self.needs_a_person.then(|| condition("Stalled", true)));
        conditions
    }
}

/// To the second, as the server stores it.
pub fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

pub fn removable(report: &Report) -> Vec<String> {
    report
        .versions
        .iter()
        .filter(|version| version.removable && version.defined)
        .map(|v| v.name.clone())
        .collect()
}

fn done(report: &Report) -> String {
    let removable = Some(removable(report).join(", ")).filter(|names| !names.is_empty());
    format!(
        "Stored versions: {}. Removable: {}.",
        report.stored_versions.join(", "),
        removable.as_deref().unwrap_or("none")
    )
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    text
}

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
    resource: &MigrationPolicy,
    policy: &Policy,
    all: &[Policy],
    crds: &[Arc<CrdHead>],
) -> MigrationPolicyStatus {
    let matched: Vec<_> = crds.iter().filter(|crd| policy.matches(crd)).collect();
    let rivals: BTreeSet<_> = matched
        .iter()
        .flat_map(|crd| policy.rivals(crd, all))
        .collect();
    let stalled = |reason: Reason, message| Summary {
        needs_a_person: true,
        ..Summary::new(CrdState::Stalled, &reason.to_string(), message)
    };
    let summary = match &policy.options {
        Err(error) => stalled(Reason::InvalidPolicy, error.clone()),
        Ok(_) if !rivals.is_empty() => stalled(
            Reason::PolicyConflict,
            format!(
                "Disagrees about a CRD with {}.",
                Vec::from_iter(rivals).join(" and ")
            ),
        ),
        Ok(_) if resource.spec.suspend => {
            Summary::new(CrdState::Suspended, "Suspended", "The policy is suspended.")
        }
        Ok(_) => Summary::new(
            CrdState::Ready,
            "Accepted",
            format!("Matching CRDs: {}.", matched.len()),
        ),
    };
    let previous = resource
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    MigrationPolicyStatus {
        observed_generation: resource.metadata.generation,
        conditions: summary.conditions(previous, resource.metadata.generation),
        matched_count: matched.len() as i64,
        matched: matched
            .iter()
            .take(MAX_MATCHED)
            .map(|crd| crd.name().to_owned())
            .collect(),
    }
}
