//! A sweep's state, shared by the objects that are worked on at once and by whoever reports.

use std::{
    cell::{Cell, Ref, RefCell},
    time::Duration,
};

use restow_core::proof::{Event, SweepState};
use tokio::{sync::Notify, time::Instant};

/// Lets the objects that are worked on at once record their events in one state.
pub struct SharedState {
    state: RefCell<SweepState>,
    progressed_at: Cell<Instant>,
    damage: Notify,
}

impl SharedState {
    pub fn new(state: SweepState) -> Self {
        Self {
            state: RefCell::new(state),
            progressed_at: Cell::new(Instant::now()),
            damage: Notify::new(),
        }
    }

    /// The result must not be held across an `await`.
    pub fn read(&self) -> Ref<'_, SweepState> {
        self.state.borrow()
    }

    pub fn record(&self, event: Event) {
        if matches!(event, Event::Damaged { .. }) {
            self.damage.notify_one();
        }
        let mut state = self.state.borrow_mut();
        let before = state.progress();
        state.record(event);
        if state.progress() > before {
            self.renew_patience();
        }
    }

    /// Returns once a write has done damage, which should not wait for the next report.
    pub async fn next_damage(&self) {
        self.damage.notified().await;
    }

    pub fn time_without_progress(&self) -> Duration {
        self.progressed_at.get().elapsed()
    }

    pub fn renew_patience(&self) {
        self.progressed_at.set(Instant::now());
    }
}
