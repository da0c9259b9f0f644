//! What all parts of the operator share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use restow_engine::{
    cluster::{Cluster, Failure},
    migration::StartLimiter,
    references::WriteCounts,
};
use tokio::sync::watch;

use super::{
    guard::RemovalGuardSpec, lookup::Lookup, metrics::Metrics, policies::Settings,
    tracker::Searched,
};

pub struct Context {
    pub cluster: Cluster,
    pub settings: Settings,
    pub metrics: Metrics,
    pub limiter: StartLimiter,
    pub shutdown: Cell<Shutdown>,
    /// The API groups of all CRDs.
    pub groups: RefCell<BTreeSet<String>>,
    /// The versions that the workers have seen entries name, for the guard.
    pub named_versions: watch::Sender<RemovalGuardSpec>,
    pub searches: Lookup<Searched>,
    pub write_counts: Lookup<Result<WriteCounts, Failure>>,
}

/// How the operator's last term as the leader ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shutdown {
    Clean,
    /// It was putting entries back, and they are not back.
    EntriesMissing,
}
