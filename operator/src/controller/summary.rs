//! Sums up where a CRD stands, for its conditions, its Events and its metrics.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use restow_core::findings::{
    Actor, Finding, FindingGroup, PolicyFinding, Reason, Severity, Wording,
};
use restow_crds::{DeprecatedVersion, State};
use restow_engine::migration::Snapshot;

use super::{
    next_step::{self, removable},
    policies::Instruction,
};

const MAX_MESSAGE_BYTES: usize = 1000;
const NAMES_IN_MESSAGE: usize = 3;

/// The label `state` in metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CrdState {
    Ready,
    Settling,
    Sweeping,
    /// Blocked by something that can pass by itself.
    Retrying,
    /// For a person to select the CRD, retire a version or move a client. That is in the order of
    /// things.
    Waiting,
    Suspended,
    Stalled,
}

/// Where a CRD stands and what comes next, in the words of a condition.
#[derive(Debug)]
pub struct Summary {
    pub state: CrdState,
    pub reason: String,
    pub message: String,
    /// A selected CRD cannot go on until a person acts.
    needs_a_person: bool,
    /// In a few words, for a column.
    pub next_step: String,
    pub actor: Actor,
}

impl Summary {
    pub fn new(state: CrdState, reason: &str, message: impl Into<String>) -> Self {
        Self {
            state,
            reason: reason.to_owned(),
            message: shortened(message.into()),
            needs_a_person: state == CrdState::Stalled,
            next_step: "wait".to_owned(),
            actor: Actor::Nobody,
        }
    }

    fn then(self, actor: Actor, next_step: String) -> Self {
        Self {
            actor,
            next_step,
            ..self
        }
    }

    /// References come last, since they forbid no trim.
    pub fn of(observed: &Observed, instruction: &Instruction, wording: &Wording) -> Self {
        let summary = Self::of_snapshot(&observed.snapshot, instruction, wording);
        match observed.references.first() {
            _ if summary.state != CrdState::Ready => summary,
            Some(group) if group.finding.reason() == Reason::NotChecked => {
                Self::of_group(group, wording)
            }
            Some(group) => Self {
                state: CrdState::Waiting,
                ..Self::of_group(group, wording)
            },
            None if observed.is_searching => Self::new(
                CrdState::Sweeping,
                "Searching",
                "The search for references is running.",
            ),
            None => summary,
        }
    }

    fn of_snapshot(snapshot: &Snapshot, instruction: &Instruction, wording: &Wording) -> Self {
        let of_group = |group| Self::of_group(group, wording);
        let broken = snapshot.breakage().next();
        let forbidden = (snapshot.blockers()).find(|it| it.finding.reason() == Reason::Forbidden);
        let is_damage = |group: &&FindingGroup| group.finding.severity() == Severity::Damage;
        match (instruction, snapshot.state) {
            (Instruction::Stalled(finding), _) => Self::of_group(&finding.clone().into(), wording),
            (Instruction::NotSelected, _) | (_, State::Done) if let Some(broken) = broken => {
                of_group(broken)
            }
            (_, State::Done) => {
                let mut notices = snapshot.notices();
                match notices.find(|group| is_about_writers(&group.finding)) {
                    Some(returned) => of_group(returned),
                    None => Self::new(CrdState::Ready, "Done", done(snapshot))
                        .then(Actor::Nobody, next_step::when_done(snapshot)),
                }
            }
            (Instruction::Suspended(_, by), _) => Self::new(
                CrdState::Suspended,
                "Suspended",
                format!("Suspended by {by}."),
            )
            .then(Actor::Author, next_step::RESUME.to_owned()),
            // No alert is due for a kind that nobody has asked restow to work on.
            (Instruction::NotSelected, _) if let Some(forbidden) = forbidden => Self {
                state: CrdState::Waiting,
                needs_a_person: false,
                ..of_group(forbidden)
            },
            (Instruction::NotSelected, _) => Self::new(
                CrdState::Waiting,
                "NotSelected",
                "No policy or argument selects this CRD, so restow only reports.",
            )
            .then(Actor::Author, next_step::SELECT.to_owned()),
            (_, State::Sweeping) if let Some(damage) = snapshot.blockers().find(is_damage) => {
                of_group(damage)
            }
            (_, State::Settling) => Self::new(
                CrdState::Settling,
                "Settling",
                format!("Waiting for {}.", snapshot.waiting_for),
            ),
            (_, State::Blocked) => {
                let in_state = |state| snapshot.blockers().find(|group| state_for(group) == state);
                let most_urgent = [CrdState::Stalled, CrdState::Retrying, CrdState::Waiting]
                    .into_iter()
                    .find_map(in_state);
                match most_urgent {
                    Some(group) => of_group(group),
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

    fn of_group(group: &FindingGroup, wording: &Wording) -> Self {
        let cause = group.cause(wording);
        let next_step = next_step::for_finding(&group.finding, &cause);
        let mut message = cause.message;
        for (label, names) in [("Objects", &cause.objects), ("Managers", &cause.managers)] {
            let shown = &names[..names.len().min(NAMES_IN_MESSAGE)];
            let more = if names.len() > shown.len() {
                " and more"
            } else {
                ""
            };
            if !shown.is_empty() {
                message += &format!(" {label}: {}{more}.", shown.join(", "));
            }
        }
        let state = state_for(group);
        let mut summary = Self::new(state, &cause.reason, format!("{message} {}", cause.remedy));
        let passes_in_time = matches!(
            group.finding,
            Finding::Policy(PolicyFinding::RecentlyWritten { .. })
        );
        summary.needs_a_person |= state == CrdState::Waiting && group.blocks() && !passes_in_time;
        summary.then(group.finding.actor(), next_step)
    }

    /// `Ready` comes first. A condition keeps its time while its status stays.
    pub fn conditions(&self, previous: &[Condition], generation: Option<i64>) -> Vec<Condition> {
        let condition = |name: &str, status: &str| {
            let same = previous
                .iter()
                .find(|old| old.type_ == name && old.status == status);
            Condition {
                last_transition_time: same.map_or_else(now, |old| old.last_transition_time.clone()),
                type_: name.to_owned(),
                status: status.to_owned(),
                reason: self.reason.clone(),
                message: self.message.clone(),
                observed_generation: generation,
            }
        };
        let ready = if self.state == CrdState::Ready {
            "True"
        } else {
            "False"
        };
        let mut conditions = vec![condition("Ready", ready)];
        if matches!(
            self.state,
            CrdState::Settling | CrdState::Sweeping | CrdState::Retrying
        ) {
            conditions.push(condition("Reconciling", "True"));
        }
        if self.needs_a_person {
            conditions.push(condition("Stalled", "True"));
        }
        conditions
    }
}

/// Whether a notice says that someone writes a retiring version, or may.
fn is_about_writers(finding: &Finding) -> bool {
    match finding {
        Finding::Policy(PolicyFinding::WritesUnknown { .. }) => true,
        Finding::Reference(_) => false,
        finding => finding.actor() == Actor::ClientOwner,
    }
}

fn state_for(group: &FindingGroup) -> CrdState {
    match group.finding.actor() {
        Actor::Nobody => CrdState::Retrying,
        Actor::ClientOwner => CrdState::Waiting,
        Actor::ObjectOwner | Actor::Author | Actor::Administrator => CrdState::Stalled,
    }
}

/// To the second, as the server stores it.
pub fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

pub fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    text
}

fn done(snapshot: &Snapshot) -> String {
    let removable = removable(&snapshot.versions).join(", ");
    let removable = if removable.is_empty() {
        "none"
    } else {
        &removable
    };
    format!(
        "Stored versions: {}. Removable: {removable}.",
        snapshot.stored_versions.join(", ")
    )
}

/// Empty for what could not be searched, which may name any.
pub fn versions_in(group: &FindingGroup) -> Vec<&str> {
    match &group.finding {
        Finding::Reference(finding) => finding.versions(),
        _ => Vec::new(),
    }
}

/// A round's snapshot, with what has been seen since.
#[derive(Default)]
pub struct Observed {
    pub snapshot: Snapshot,
    /// Those that hold a version.
    pub references: Vec<FindingGroup>,
    /// A version would be removable, but the search for references has not finished.
    pub is_searching: bool,
    pub deprecated: Vec<DeprecatedVersion>,
}
