//! One CRD's migration: settle, assess, rewrite, verify, checkpoint, trim.

mod backup;
mod census;
mod ledger;
mod pass;
mod report;
mod round;
mod settle;
mod start_limiter;
mod write;

use std::path::PathBuf;

pub use census::Causes;
pub use report::Snapshot;
pub use round::{RoundScope, Sweep};
pub use start_limiter::StartLimiter;

use crate::plan::Options;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Sends no patch, not even a dry run.
    Observe,
    DryRun,
    Write,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub crd: String,
    pub options: Options,
    pub mode: Mode,
    pub concurrency: usize,
    pub backup: Option<PathBuf>,
}
