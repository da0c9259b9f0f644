//! The operator: CRDs and policies in; status, events and metrics out.

mod assignment;
mod cache;
mod context;
mod dispatch;
mod election;
mod guard;
mod lookup;
mod metrics;
mod next_step;
mod policies;
mod publisher;
mod record;
mod retry;
mod serve;
mod status;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;
mod watched;
mod watched_crd;
mod worker;

use std::{
    cell::Cell,
    future::pending,
    rc::Rc,
    sync::{Arc, atomic::AtomicBool},
};

use restow_engine::{cluster::Cluster, migration::StartLimiter};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{context::Context, dispatch::Dispatcher, election::Election};

pub use metrics::Metrics;
pub use serve::listen;

pub use self::{context::Shutdown, policies::Settings};

/// Returns once `stop` is cancelled and the rewrites under way have finished.
pub async fn run(
    cluster: Cluster,
    settings: Settings,
    metrics: Metrics,
    listener: TcpListener,
    stop: CancellationToken,
) -> Shutdown {
    let ready = Arc::new(AtomicBool::new(false));
    tokio::spawn(serve::serve(listener, metrics.registry(), ready.clone()));
    let mut election = settings
        .leader_election
        .then(|| Election::new(cluster.clone()));
    let context = Rc::new(Context {
        cluster,
        settings,
        metrics,
        limiter: StartLimiter::new(),
        shutdown: Cell::new(Shutdown::Clean),
        groups: Default::default(),
        named_versions: Default::default(),
        searches: Default::default(),
        write_counts: Default::default(),
    });
    let mut dispatcher = Dispatcher::new(context.clone(), ready);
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
        // The Lease is renewed while the term drains, so that no successor starts before it has
        // ended.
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
    context.shutdown.get()
}
