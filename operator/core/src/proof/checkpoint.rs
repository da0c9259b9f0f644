//! Saves a sweep's state, so that a restarted operator can go on from it.

use restow_crds::Checkpoint;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{FirstList, SweepState};
use crate::model::{Crd, Mode, ObjectName, Options};

/// Raise it when a checkpoint's meaning changes. Old ones are then discarded, which costs one
/// sweep.
const FORMAT: u32 = 1;
/// With more held objects than this, a restart begins again.
const MAX_NAMES: usize = 500;

/// Stands for all that a sweep's progress depends on. What was proved under one fingerprint says
/// nothing under another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprint(String);

impl Crd {
    /// Stored versions count, because a change of them does not move the generation.
    pub fn fingerprint(&self, options: &Options, mode: Mode) -> Fingerprint {
        let possible = Vec::from_iter(self.stored.possible(&self.resource));
        Fingerprint::new((&self.uid, self.generation, possible), options, mode)
    }
}

impl Fingerprint {
    /// `source` must change whenever objects can have been stored in another version.
    pub fn new(source: impl Serialize, options: &Options, mode: Mode) -> Self {
        let Options {
            retire,
            managed_fields,
            allow_loss,
            force,
            no_trim: _,
            // Only commands set these, and they keep no checkpoint.
            keeps_served_entries: _,
            writes_current: _,
            closing: _,
            settle,
            // No sweep that writes has it.
            spares_dry_runs: _,
        } = options;
        let options = (
            mode == Mode::Write,
            retire,
            managed_fields,
            allow_loss,
            force,
            settle,
        );
        let all = serde_json::json!([FORMAT, source, options]);
        Self(format!("{:x}", Sha256::digest(all.to_string())))
    }
}

impl SweepState {
    /// Goes on from the checkpoint if it has this state's fingerprint. Damage counts under any.
    pub fn resumed_from(mut self, saved: Checkpoint) -> Self {
        let is_current = saved.fingerprint == self.fingerprint.0;
        self.is_halted = saved.halted;
        for name in saved.held.iter().filter(|_| is_current || saved.halted) {
            self.held.hold(ObjectName::parse(name), Vec::new());
        }
        if !is_current {
            return self;
        }
        self.is_settled |= saved.complete;
        self.first_list = FirstList {
            next_page: saved.next_page.unwrap_or_default(),
            last_listed: saved.last_listed.as_deref().map(ObjectName::parse),
            is_complete: saved.complete,
            finished: saved.seen,
            estimated_total: saved.seen,
        };
        self.rewritten = saved.rewritten;

        for row in saved.converted {
            self.count_converted(row.manager, row.version, row.entries);
        }
        self
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        if self.held.len() > MAX_NAMES {
            return self.is_halted.then(|| Checkpoint {
                halted: true,
                held: self.damaged().map(|(name, _)| name.to_string()).collect(),
                ..Checkpoint::default()
            });
        }
        let first_list = &self.first_list;
        Some(Checkpoint {
            fingerprint: self.fingerprint.0.clone(),
            next_page: Some(first_list.next_page.clone()).filter(|token| !token.is_empty()),
            last_listed: first_list.last_listed.as_ref().map(ObjectName::to_string),
            complete: first_list.is_complete,
            halted: self.is_halted,
            seen: first_list.finished,
            rewritten: self.rewritten,
            held: self.held.names().map(|name| name.to_string()).collect(),
            converted: self.converted.list().into_iter().take(MAX_NAMES).collect(),
        })
    }
}
