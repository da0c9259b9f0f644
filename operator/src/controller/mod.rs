//! The operator: CRDs and policies in; status, events and metrics out.

mod assignment;
mod dispatch;
mod election;
mod metrics;
mod policies;
mod record;
mod retry;
mod serve;
mod status;
mod summary;
mod worker;

use std::{
    future::pending,
    rc::Rc,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

pub use metrics::Metrics;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{dispatch::Dispatcher, election::Election};
use crate::{cluster::Cluster, migration::StartLimiter, plan::Options, selection::Selection};

const PAUSED_ANNOTATION: &str = "restow.dev/paused";
const REQUEST_ANNOTATION: &str = "restow.dev/requested-at";

pub struct Settings {
    /// The CRDs that the arguments select, which get `options` unless a policy matches.
    pub selection: Option<Selection>,
    pub options: Options,
    pub concurrency: usize,
    pub rescan: Duration,
    pub leader_election: bool,
}

struct Context {
    cluster: Cluster,
    settings: Settings,
    metrics: Metrics,
    limiter: StartLimiter,
}

/// Returns once `stop` is cancelled and the rewrites under way have finished.
pub async fn run(
    cluster: Cluster,
    settings: Settings,
    metrics: Metrics,
    listener: TcpListener,
    stop: CancellationToken,
) {
    let ready = Arc::new(AtomicBool::new(false));
    tokio::spawn(serve::serve(listener, metrics.registry(), ready.clone()));
    let mut election = settings
        .leader_election
        .then(|| Election::new(cluster.clone()));
    let mut dispatcher = Dispatcher::new(
        Rc::new(Context {
            cluster,
            settings,
            metrics,
            limiter: StartLimiter::new(),
        }),
        ready,
    );
    while !stop.is_cancelled() {
        let term = stop.child_token();
        let Some(election) = &mut election else {
            dispatcher.lead(term).await;
            continue;
        };
        tokio::select! {
            () = stop.cancelled() => break,
            () = dispatcher.stand_by() => break,
            () = election.win() => {}
        }
        // The Lease is renewed while the term drains, so that no successor starts before it has ended.
        let hold = async {
            election.hold().await;
            term.cancel();
            pending().await
        };
        tokio::select! {
            biased;
            never = hold => never,
            () = dispatcher.lead(term.clone()) => {}
        }
    }
    if let Some(election) = &election {
        election.resign().await;
    }
    tracing::info!("stopped");
}
