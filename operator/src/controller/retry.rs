//! Decides whether a CRD is tried again, and how soon.

use std::time::Duration;

use restow_core::findings::{Actor, EntryFinding, Finding, FindingGroup, Reason, Severity};
use restow_crds::State;
use restow_engine::migration::Snapshot;

use super::policies::Instruction;

pub const FIRST_RETRY: Duration = Duration::from_secs(2);
/// For what can pass by itself.
pub const MAX_PASSING_RETRY: Duration = Duration::from_secs(60);
pub const MAX_RETRY: Duration = Duration::from_secs(600);

/// The longest wait before the next try. `None` if only a change or a rescan can help.
pub fn retry_limit(snapshot: &Snapshot, instruction: &Instruction) -> Option<Duration> {
    let is_damage = |group: &FindingGroup| group.finding.severity() == Severity::Damage;
    // Each of these ends with a change of the CRD or of a policy, which starts a round anyway.
    let awaits_change = |group: &FindingGroup| {
        group.finding.actor() == Actor::Author
            || matches!(
                group.finding,
                Finding::Entry(EntryFinding::StillServed { .. })
            )
    };
    match snapshot.state {
        State::Stopped => Some(Duration::ZERO),
        State::Blocked if snapshot.blockers().any(is_damage) => None,
        State::Blocked if snapshot.may_clear_by_itself => Some(MAX_PASSING_RETRY),
        State::Blocked if matches!(instruction, Instruction::Migrate(_)) => {
            (!snapshot.blockers().all(awaits_change)).then_some(MAX_RETRY)
        }
        // Nothing tells of new rights. With one version and nothing due, the rescan will do.
        State::Blocked if snapshot.has_blocker(Reason::Forbidden) => {
            (snapshot.needs_trim || snapshot.versions.len() > 1).then_some(MAX_RETRY)
        }
        _ => {
            let mut reasons = snapshot.breakage().map(|group| group.finding.reason());
            reasons
                .any(|reason| reason == Reason::WebhookFailed)
                .then_some(MAX_RETRY)
        }
    }
}
