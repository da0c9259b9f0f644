//! A proxy that can hold a sweep still in its middle, and decide what becomes of the rewrites that
//! it held.

use std::sync::{Arc, Condvar, Mutex};

use crate::{Api, Fate, Proxy, Request};

pub struct Turnstile {
    pub proxy: Proxy,
    state: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    arrived: usize,
    admitted: usize,
    /// For the next rewrites that are admitted.
    fates: Vec<Fate>,
}

impl Turnstile {
    /// It admits this many rewrites, and holds the rest. Other requests always pass.
    pub fn to(api: &Api, admitted: usize) -> Self {
        let state = Arc::new((
            Mutex::new(State {
                admitted,
                ..State::default()
            }),
            Condvar::new(),
        ));
        let shared = state.clone();
        let decide = move |request: &Request| {
            if !request.is_rewrite() {
                return Fate::Forward;
            }
            let mut state = shared.0.lock().unwrap();
            state.arrived += 1;
            let ticket = state.arrived;
            shared
                .1
                .wait_while(state, |state| ticket > state.admitted)
                .unwrap()
                .fates
                .pop()
                .unwrap_or(Fate::Forward)
        };
        Self {
            proxy: Proxy::to(api, decide),
            state,
        }
    }

    /// Admits those that it holds, and this many more.
    pub fn admit(&self, more: usize) {
        let mut state = self
            .state
            .0
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        state.admitted = state.arrived.saturating_add(more);
        self.state.1.notify_all();
    }

    pub fn open(&self) {
        self.admit(usize::MAX);
    }

    pub fn is_holding(&self) -> bool {
        let state = self.state.0.lock().unwrap();
        state.arrived > state.admitted
    }

    pub fn doom_next(&self, fates: &[Fate]) {
        self.state.0.lock().unwrap().fates.extend(fates);
    }
}

impl Drop for Turnstile {
    fn drop(&mut self) {
        self.open();
    }
}
