//! Keeps every object of one kind in memory, by a watch that starts again whenever it fails.

use std::fmt::Debug;

use futures::{FutureExt, StreamExt, stream::LocalBoxStream};
use kube::{
    Api, Resource,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher,
    },
};
use restow_engine::cluster::Cluster;
use serde::de::DeserializeOwned;

/// The store is only filled while the stream of its changes is read. `slim` takes from each object
/// what need not be kept.
pub fn watch_all<K>(cluster: &Cluster, slim: fn(&mut K)) -> (Store<K>, LocalBoxStream<'static, ()>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (store, writer) = reflector::store();
    let config = watcher::Config::default().page_size(Cluster::CRD_PAGE);
    let events = watcher(Api::<K>::all(cluster.client()), config)
        .default_backoff()
        .modify(slim)
        .reflect(writer);
    let logged = events.map(|event| {
        if let Err(error) = event {
            log_failure::<K>(&error);
        }
    });
    (store, logged.boxed_local())
}

pub fn is_synced<K: Resource<DynamicType = ()> + Clone>(store: &Store<K>) -> bool {
    store.wait_until_ready().now_or_never().is_some()
}

fn log_failure<K: Resource<DynamicType = ()>>(error: &watcher::Error) {
    let (kind, code, error) = (&*K::kind(&()), status_code(error), error.to_string());
    match code {
        // A healthy server answers so while it fills its cache of the kind, as after an install or
        // a restart, and when a watch has fallen behind.
        Some(410 | 429) => tracing::info!(kind, error, "a watch starts again"),
        Some(404) => tracing::warn!(kind, error, "a watch failed; are restow's CRDs installed?"),
        _ => tracing::warn!(kind, error, "a watch failed"),
    }
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => Some(status.code),
        _ => None,
    }
}
