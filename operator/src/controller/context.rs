//! What all parts of the operator share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use restow_core::findings::FindingGroup;
use restow_engine::{
    cluster::{Cluster, Failure},
    migration::StartLimiter,
    references::{References, Usage, WriteCounts},
};
use tokio::sync::watch;

use super::{guard::RemovalGuardSpec, lookup::Lookup, metrics::Metrics, policies::Settings};

/// What every worker of the operator shares, for as long as it leads.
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

/// The result of one search for references, which serves all CRDs.
pub struct Searched {
    pub groups: BTreeSet<String>,
    pub references: References,
    pub usage: Option<Usage>,
    /// What could not be searched.
    pub gaps: Vec<FindingGroup>,
}
