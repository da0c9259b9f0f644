//! Watches CRDs and restow's resources, and keeps one worker for each CRD supplied with its assignment.
//!
//! kube-runtime's `Controller` would cache every schema, and cannot cancel a reconcile that is running.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::join_all,
    stream::{self, LocalBoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use restow_crds::{MigrationPolicy, MigrationPolicyStatus, StorageMigration};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_local},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Context, REQUEST_ANNOTATION,
    assignment::Assignment,
    policies::{Policy, instruction},
    status::policy_status,
    worker::Worker,
};
use crate::{cluster::Cluster, plan::CrdHead};

/// How long the workers get to finish once a term has ended.
pub const DRAIN: Duration = Duration::from_millis(4500);
const POLICY_RETRY: Duration = Duration::from_secs(10);

pub struct Dispatcher {
    context: Rc<Context>,
    crds: Store<CrdHead>,
    policies: Store<MigrationPolicy>,
    migrations: Store<StorageMigration>,
    changes: LocalBoxStream<'static, Vec<()>>,
    ready: Arc<AtomicBool>,
}

/// What lasts for one time as the leader.
struct Term {
    workers: BTreeMap<String, (watch::Sender<Option<Assignment>>, JoinHandle<()>)>,
    /// The policies whose status is out of date.
    policy_statuses: watch::Sender<BTreeMap<String, MigrationPolicyStatus>>,
    end: CancellationToken,
}

fn is_synced<K: Resource<DynamicType = ()> + Clone>(store: &Store<K>) -> bool {
    store.wait_until_ready().now_or_never().is_some()
}

fn watch_all<K>(cluster: &Cluster, slim: fn(&mut K)) -> (Store<K>, LocalBoxStream<'static, ()>)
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
            let hint = if K::group(&()) == "restow.dev" {
                "; are restow's CRDs installed?"
            } else {
                ""
            };
            tracing::warn!(
                kind = &*K::kind(&()),
                error = error.to_string(),
                "a watch failed{hint}"
            );
        }
    });
    (store, logged.boxed_local())
}

impl Dispatcher {
    pub fn new(context: Rc<Context>, ready: Arc<AtomicBool>) -> Self {
        let cluster = &context.cluster;
        let (crds, crd_events) = watch_all(cluster, |crd: &mut CrdHead| {
            *crd = std::mem::take(crd).slimmed()
        });
        let (policies, policy_events) = watch_all(cluster, |_: &mut MigrationPolicy| ());
        let (migrations, migration_events) = watch_all(cluster, |record: &mut StorageMigration| {
            record.managed_fields_mut().clear()
        });
        let changes =
            stream::select_all([crd_events, policy_events, migration_events]).ready_chunks(1000);
        Self {
            context,
            crds,
            policies,
            migrations,
            changes: changes.boxed_local(),
            ready,
        }
    }

    async fn next_change(&mut self) {
        self.changes.next().await;
        let is_ready =
            is_synced(&self.crds) && is_synced(&self.policies) && is_synced(&self.migrations);
        self.ready.store(is_ready, Ordering::Relaxed);
    }

    /// Keeps the caches current, so that a term starts at once. It never returns.
    pub async fn stand_by(&mut self) {
        loop {
            self.next_change().await;
        }
    }

    /// Returns once `end` is cancelled and every worker is gone, and its series with it.
    pub async fn lead(&mut self, end: CancellationToken) {
        self.context.metrics.leader.set(1);
        let (policy_statuses, outdated) = watch::channel(BTreeMap::new());
        spawn_local(write_policy_statuses(
            self.context.cluster.until(end.clone()),
            outdated,
        ));
        let mut term = Term {
            workers: BTreeMap::new(),
            policy_statuses,
            end,
        };
        while !term.end.is_cancelled() {
            // Acting before the policies are known could write to a CRD that one of them suspends.
            if self.ready.load(Ordering::Relaxed) {
                self.assign(&mut term);
            }
            term.end.run_until_cancelled(self.next_change()).await;
        }
        let _ = timeout(
            DRAIN,
            join_all(term.workers.values_mut().map(|(_, task)| task)),
        )
        .await;
        term.workers.values().for_each(|(_, task)| task.abort());
        self.context.metrics.leader.set(0);
    }

    fn assign(&self, term: &mut Term) {
        let settings = &self.context.settings;
        let mut resources = self.policies.state();
        resources.sort_by_key(|policy| policy.name_any());
        let policies: Vec<_> = resources
            .iter()
            .map(|policy| Policy::read(policy, settings))
            .collect();
        let mut crds = self.crds.state();
        crds.sort_by(|a, b| a.name().cmp(b.name()));

        for crd in &crds {
            let record = self.migrations.get(&ObjectRef::new(crd.name()));
            let matching = resources
                .iter()
                .zip(&policies)
                .filter(|(_, policy)| policy.matches(crd));
            let annotated = [crd.annotations()]
                .into_iter()
                .chain(record.as_deref().map(ResourceExt::annotations));
            let requests = annotated.chain(matching.map(|(resource, _)| resource.annotations()));
            let assignment = Assignment {
                uid: crd.uid().unwrap_or_default(),
                generation: crd.metadata.generation.unwrap_or_default(),
                stored_versions: crd.stored_versions().to_vec(),
                instruction: instruction(crd, &policies, settings),
                request: Vec::from_iter(
                    requests.filter_map(|all| all.get(REQUEST_ANNOTATION).cloned()),
                )
                .join(","),
                has_record: record.is_some(),
            };
            match term
                .workers
                .get(crd.name())
                .filter(|(_, task)| !task.is_finished())
            {
                Some((sender, _)) => send_if_new(sender, Some(assignment)),
                None => {
                    let (sender, receiver) = watch::channel(Some(assignment));
                    let worker = Worker::new(self.context.clone(), crd.name(), record.as_deref());
                    term.workers.insert(
                        crd.name().to_owned(),
                        (sender, spawn_local(worker.run(receiver, term.end.clone()))),
                    );
                }
            }
        }
        let names: BTreeSet<_> = crds.iter().map(|crd| crd.name()).collect();
        term.workers.retain(|name, (sender, task)| {
            if !names.contains(name.as_str()) {
                send_if_new(sender, None);
            }
            !task.is_finished()
        });

        let statuses = resources
            .iter()
            .zip(&policies)
            .filter_map(|(resource, policy)| {
                let status = policy_status(resource, policy, &policies, &crds);
                (resource.status.as_ref() != Some(&status)).then(|| (policy.name.clone(), status))
            });
        let statuses = statuses.collect();
        send_if_new(&term.policy_statuses, statuses);
    }
}

fn send_if_new<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}

async fn write_policy_statuses(
    cluster: Cluster,
    mut outdated: watch::Receiver<BTreeMap<String, MigrationPolicyStatus>>,
) {
    while outdated.changed().await.is_ok() {
        let statuses = outdated.borrow_and_update().clone();
        for (name, status) in statuses {
            if let Err(failure) = cluster
                .apply_status::<MigrationPolicy>(&name, &status)
                .await
            {
                tracing::warn!(
                    policy = name,
                    error = failure.to_string(),
                    "cannot write a policy's status"
                );
                sleep(POLICY_RETRY).await;
                outdated.mark_changed();
                break;
            }
        }
    }
}
