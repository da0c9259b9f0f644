//! Builders for unit tests.

use restow_core::{
    findings::Finding,
    model::{Crd, Mode, ObjectName, Options},
    proof::{Event, ListKind, Outcome, SweepState},
};
use restow_crds::{ManagerEntries, State};

use crate::{
    migration::{Job, PinnedCrd, Snapshot},
    sweep::SweepSettings,
};

/// After a sweep without writes of the one object `a`, which has an entry in this version.
pub fn snapshot_after(crd: Crd, entry_version: &str, findings: Vec<Finding>) -> Snapshot {
    let sweep = SweepSettings {
        mode: Mode::Observe,
        concurrency: 1,
        backup: None,
    };
    let job = Job {
        crd: crd.name.clone(),
        options: Options::default(),
        sweep,
    };
    let pinned = PinnedCrd::new(crd, std::time::UNIX_EPOCH, &job);
    let name = ObjectName::parse("a");
    let entry = ManagerEntries {
        manager: "alice".to_owned(),
        version: entry_version.to_owned(),
        entries: 1,
        last_change: None,
    };
    let mut state = SweepState::new(
        pinned.fingerprint.clone(),
        Mode::Observe,
        pinned.plan.coverage(),
    );
    state.record(Event::ListStarted(ListKind::First));
    state.record(Event::PageListed {
        names: vec![name.clone()],
        next: None,
        remaining: 0,
    });
    state.record(Event::ListedObjectFinished {
        name,
        outcome: Outcome::NotRewritten(findings),
        entries: Some(vec![entry]),
    });
    let reached = if state.is_clear() {
        State::Due
    } else {
        State::Blocked
    };
    Snapshot::of(&pinned, &state, reached)
}
