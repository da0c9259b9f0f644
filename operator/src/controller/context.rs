//! What all parts of the operator share.

use std::cell::Cell;

use super::{metrics::Metrics, policies::Settings};
use crate::{cluster::Cluster, migration::StartLimiter};

pub struct Context {
    pub cluster: Cluster,
    pub settings: Settings,
    pub metrics: Metrics,
    pub limiter: StartLimiter,
    pub shutdown: Cell<Shutdown>,
}

/// How the operator's last term as the leader ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shutdown {
    Clean,
    /// It was putting entries back, and they are not back.
    EntriesMissing,
}
