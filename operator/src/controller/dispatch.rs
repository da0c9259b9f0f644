//! Watches CRDs and restow's resources, and keeps one worker for each CRD supplied with its
//! assignment.
//!
//! kube-runtime's `Controller` would cache every schema, and cannot cancel a reconcile that is
//! running.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    StreamExt,
    future::{join, join_all},
    stream::{self, LocalBoxStream},
};
use kube::{
    ResourceExt,
    runtime::reflector::{ObjectRef, Store},
};
use restow_core::model::CrdHead;
use restow_crds::MigrationPolicyStatus;
use restow_engine::{
    cluster::{Cluster, Failure},
    references::WriteCounts,
};
use serde_json::json;
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_local},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    assignment::Assignment,
    cache::{is_synced, watch_all},
    context::{Context, Shutdown},
    guard::{self, GUARD_CRD, RemovalGuardSpec},
    policies::{Policy, instruction},
    status::policy_status,
    tracker,
    watched::{self, WatchedPolicy, WatchedRecord},
    watched_crd::WatchedCrd,
    worker::Worker,
};

const REQUEST_ANNOTATION: &str = "restow.dev/requested-at";
const POLICY_RETRY: Duration = Duration::from_secs(10);

/// Starts and stops the workers, and tells each what has changed for its CRD.
pub struct Dispatcher {
    context: Rc<Context>,
    crds: Store<WatchedCrd>,
    policies: Store<WatchedPolicy>,
    records: Store<WatchedRecord>,
    changes: LocalBoxStream<'static, Vec<()>>,
    ready: Arc<AtomicBool>,
}

/// What lasts for one time as the leader.
struct Term {
    workers: BTreeMap<String, WorkerHandle>,
    /// The policies whose status is out of date.
    policy_statuses: watch::Sender<BTreeMap<String, MigrationPolicyStatus>>,
    /// `None` while the guard is not installed.
    guard: Option<(watch::Sender<RemovalGuardSpec>, AbortOnDropHandle<()>)>,
    has_assigned: bool,
    end: CancellationToken,
}

struct WorkerHandle {
    assignment: watch::Sender<Option<Assignment>>,
    record: watch::Sender<Option<Arc<WatchedRecord>>>,
    task: JoinHandle<()>,
}

impl Dispatcher {
    pub fn new(context: Rc<Context>, ready: Arc<AtomicBool>) -> Self {
        let cluster = &context.cluster;
        let (crds, crd_events) = watch_all(cluster, |_: &mut WatchedCrd| ());
        let (policies, policy_events) = watch_all(cluster, |_: &mut WatchedPolicy| ());
        let (records, record_events) = watch_all(cluster, watched::slim);
        let changes =
            stream::select_all([crd_events, policy_events, record_events]).ready_chunks(1000);
        Self {
            context,
            crds,
            policies,
            records,
            changes: changes.boxed_local(),
            ready,
        }
    }

    async fn next_change(&mut self) {
        self.changes.next().await;
        let is_ready =
            is_synced(&self.crds) && is_synced(&self.policies) && is_synced(&self.records);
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
        self.context.shutdown.set(Shutdown::Clean);
        let (policy_statuses, outdated) = watch::channel(BTreeMap::new());
        spawn_local(write_policy_statuses(
            self.context.cluster.until(end.clone()),
            outdated,
        ));
        let mut term = Term {
            workers: BTreeMap::new(),
            policy_statuses,
            guard: None,
            has_assigned: false,
            end,
        };
        let _lookups = AbortOnDropHandle::new(spawn_local(serve_lookups(self.context.clone())));
        while !term.end.is_cancelled() {
            // Acting before the policies are known could write to a CRD that one of them suspends.
            if self.ready.load(Ordering::Relaxed) {
                self.assign(&mut term);
            }
            term.end.run_until_cancelled(self.next_change()).await;
        }
        term.guard = None;
        // None is aborted, since it may be putting entries back.
        join_all(term.workers.values_mut().map(|worker| &mut worker.task)).await;
        self.context
            .named_versions
            .send_replace(RemovalGuardSpec::default());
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
        let mut watched = self.crds.state();
        watched.sort_by(|a, b| a.head.name().cmp(b.head.name()));
        let crds = Vec::from_iter(watched.iter().map(|crd| &crd.head));
        if settings.references {
            let groups = crds.iter().map(|crd| crd.spec.group.clone());
            self.context.groups.replace(groups.collect());
        }
        if !std::mem::replace(&mut term.has_assigned, true) {
            self.begin_term(&crds);
        }
        self.feed_guard(term);

        for watched in &watched {
            let crd = &watched.head;
            let record = self.records.get(&ObjectRef::new(crd.name()));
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
                outline: watched.outline.clone(),
                needs_trim: watched.needs_trim,
                stored_versions: crd.stored_versions().to_vec(),
                instruction: instruction(crd, &policies, settings),
                request: Vec::from_iter(
                    requests.filter_map(|all| all.get(REQUEST_ANNOTATION).cloned()),
                )
                .join(","),
                storage_migrating: crd.has_condition("StorageMigrating"),
            };
            match term
                .workers
                .get(crd.name())
                .filter(|worker| !worker.task.is_finished())
            {
                Some(worker) => worker.update(assignment, record),
                None => {
                    let (assignment, assignments) = watch::channel(Some(assignment));
                    let (record, record_updates) = watch::channel(record);
                    let worker = Worker::new(self.context.clone(), crd.name(), record_updates);
                    let task = spawn_local(Box::new(worker).run(assignments, term.end.clone()));
                    term.workers.insert(
                        crd.name().to_owned(),
                        WorkerHandle {
                            assignment,
                            record,
                            task,
                        },
                    );
                }
            }
        }
        let names: BTreeSet<_> = crds.iter().map(|crd| crd.name()).collect();
        term.workers.retain(|name, worker| {
            if !names.contains(name.as_str()) {
                send_if_new(&worker.assignment, None);
            }
            !worker.task.is_finished()
        });

        let statuses = resources
            .iter()
            .zip(&policies)
            .filter_map(|(resource, policy)| {
                let status = policy_status(resource, policy, &policies, &crds);
                (resource.status != json!(status)).then(|| (policy.name.clone(), status))
            });
        let statuses = statuses.collect();
        send_if_new(&term.policy_statuses, statuses);
    }

    fn begin_term(&self, crds: &[&CrdHead]) {
        let settings = &self.context.settings;
        if settings.references {
            self.context.searches.ask();
        }
        let selection = settings.selection.as_ref();
        for name in selection.map_or(Vec::new(), |it| it.unmatched(crds)) {
            tracing::warn!(argument = name.to_string(), "no CRD matches an argument");
        }
    }

    fn feed_guard(&self, term: &mut Term) {
        let crd = self.crds.get(&ObjectRef::new(GUARD_CRD));
        if !crd.is_some_and(|crd| crd.head.has_condition("Established")) {
            term.guard = None;
            return;
        }
        let mut spec = RemovalGuardSpec::default();
        for record in self.records.state() {
            if let Some(status) = watched::status_of(&record) {
                spec.add(&record.name_any(), status);
            }
        }
        match &term.guard {
            Some((wanted, _)) => send_if_new(wanted, spec),
            None => {
                let (wanted, updates) = watch::channel(spec);
                let cluster = self.context.cluster.first_contact();
                let (cluster, seen) = (
                    cluster.until(term.end.clone()),
                    self.context.named_versions.subscribe(),
                );
                let task = spawn_local(guard::maintain(cluster, updates, seen));
                term.guard = Some((wanted, AbortOnDropHandle::new(task)));
            }
        }
    }
}

async fn serve_lookups(context: Rc<Context>) {
    let count = async || (WriteCounts::read(&context.cluster).await, Duration::MAX);
    let search = async || tracker::search(&context).await;
    join(
        context.write_counts.serve(count),
        context.searches.serve(search),
    )
    .await;
}

impl WorkerHandle {
    fn update(&self, assignment: Assignment, record: Option<Arc<WatchedRecord>>) {
        send_if_new(&self.assignment, Some(assignment));
        // The store makes a new value for each event.
        let is_same =
            self.record.borrow().as_ref().map(Arc::as_ptr) == record.as_ref().map(Arc::as_ptr);
        if !is_same {
            self.record.send_replace(record);
        }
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
        let mut has_failed = false;
        for (name, status) in statuses {
            match cluster.set_status::<WatchedPolicy>(&name, &status).await {
                Ok(_) | Err(Failure::Stopped) => {}
                // A policy of the same name may be made at once, and be due the same status.
                Err(Failure::Deleted) => has_failed = true,
                Err(failure) => {
                    let error = failure.to_string();
                    tracing::warn!(policy = name, error, "cannot write a policy's status");
                    has_failed = true;
                }
            }
        }
        if has_failed && cluster.unless_stopped(sleep(POLICY_RETRY)).await.is_ok() {
            outdated.mark_changed();
        }
    }
}
