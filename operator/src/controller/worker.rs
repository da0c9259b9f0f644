//! Decides when one CRD gets a round. Each CRD has its own worker, so a broken one delays no other.

use std::{future::pending, rc::Rc, time::Duration};

use futures::future::join;
use restow_crds::StorageMigration;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Context,
    assignment::Assignment,
    policies::Instruction,
    record::Record,
    retry::{FIRST_RETRY, MAX_PASSING_RETRY, MAX_RETRY, retry_limit},
};
use crate::{
    cluster::{Failure, backoff},
    migration::{Job, Migration, Snapshot},
    plan::{Mode, Options, RoundScope},
    sweep::SweepSettings,
};

const STATUS_EVERY: Duration = Duration::from_secs(1);

/// `None` once the CRD is deleted.
type Assignments = watch::Receiver<Option<Assignment>>;

pub struct Worker {
    context: Rc<Context>,
    crd: String,
    record: Record,
    /// Kept through a suspension, so that the sweep goes on where it stopped.
    writing: Option<Migration>,
}

impl Worker {
    pub fn new(context: Rc<Context>, crd: &str, existing: Option<&StorageMigration>) -> Self {
        Self {
            record: Record::new(context.clone(), crd, existing),
            context,
            crd: crd.to_owned(),
            writing: None,
        }
    }

    pub async fn run(mut self, mut assignments: Assignments, stop: CancellationToken) {
        let (mut scope, mut rescan_at) = (RoundScope::Rescan, Instant::now());
        let mut pauses = backoff::doubling(FIRST_RETRY, MAX_RETRY);
        while !stop.is_cancelled() {
            let Some(mut assignment) = assignments.borrow_and_update().clone() else {
                self.writing = None;
                self.record.delete().await;
                // A CRD of the same name may have been made meanwhile.
                if assignments.borrow().is_some() {
                    continue;
                } else {
                    return;
                }
            };
            if !assignment.request.is_empty() && self.record.handled_request() != assignment.request
            {
                scope = RoundScope::Requested;
            }
            if scope > RoundScope::Retry {
                pauses = backoff::doubling(FIRST_RETRY, MAX_RETRY);
                rescan_at = Instant::now() + self.context.settings.rescan;
            }
            let result = self
                .round(&assignment, scope, assignments.clone(), &stop)
                .await;
            let retry_within = match &result {
                Ok(snapshot) => {
                    assignment.generation = snapshot.crd_generation;
                    assignment.stored_versions = snapshot.stored_versions.clone();
                    retry_limit(snapshot, &assignment.instruction)
                        .or((!self.record.is_saved()).then_some(MAX_PASSING_RETRY))
                }
                Err(Failure::Stopped) => Some(Duration::ZERO),
                Err(failure) => {
                    tracing::warn!(
                        crd = self.crd,
                        error = failure.to_string(),
                        "cannot read the CRD"
                    );
                    Some(MAX_PASSING_RETRY)
                }
            };
            let pause = pauses.next().unwrap_or(MAX_RETRY);
            let retry_at = retry_within.map(|limit| Instant::now() + pause.min(limit));
            scope = tokio::select! {
                biased;
                () = stop.cancelled() => return,
                () = self.news(&mut assignments, &assignment) => RoundScope::Rescan,
                () = sleep_until(rescan_at) => RoundScope::Rescan,
                () = sleep_until(retry_at.unwrap_or(rescan_at)) => RoundScope::Retry,
            };
        }
    }

    /// Waits for a change that the last round did not see. Its own trim and record are no news.
    async fn news(&mut self, assignments: &mut Assignments, seen: &Assignment) {
        let mut had_record = seen.has_record;
        while assignments.changed().await.is_ok() {
            let Some(now) = assignments.borrow_and_update().clone() else {
                return;
            };
            if had_record && !now.has_record {
                return self.record.forget();
            }
            had_record = now.has_record;
            if now.supersedes(seen)
                || now.request != seen.request
                || now.stored_versions != seen.stored_versions
            {
                return;
            }
        }
        pending().await
    }

    async fn round(
        &mut self,
        assignment: &Assignment,
        scope: RoundScope,
        mut assignments: Assignments,
        stop: &CancellationToken,
    ) -> Result<Snapshot, Failure> {
        let Self {
            context,
            crd,
            record,
            writing,
        } = self;
        record.begin(assignment).await;
        let job = |options: Options, mode| Job {
            crd: crd.clone(),
            options,
            sweep: SweepSettings {
                mode,
                concurrency: context.settings.concurrency,
                backup: None,
            },
        };
        let mut observing;
        let sweep = match &assignment.instruction {
            Instruction::Migrate(options) => {
                let job = job(options.clone(), Mode::Write);
                writing.take_if(|sweep| *sweep.job() != job);
                writing.get_or_insert_with(|| Migration::new(job, record.checkpoint()))
            }
            instruction => {
                let options = if let Instruction::Suspended(options, _) = instruction {
                    options.clone()
                } else {
                    Options::default()
                };
                observing = Migration::new(job(options, Mode::Observe), None);
                &mut observing
            }
        };

        let (stop, finished) = (stop.child_token(), CancellationToken::new());
        let (progress, mut updates) = watch::channel(None);
        let work = async {
            let _finished = finished.clone().drop_guard();
            let interrupt = async {
                let _ = assignments
                    .wait_for(|now| now.as_ref().is_none_or(|now| now.supersedes(assignment)))
                    .await;
                stop.cancel();
                pending().await
            };
            let round = async || {
                let (started, publish) = (Instant::now(), |snapshot| {
                    drop(progress.send_replace(Some(snapshot)))
                });
                let result = sweep
                    .round(&context.cluster.until(stop.clone()), scope, &publish)
                    .await;
                context.metrics.round_took(started.elapsed());
                result
            };
            tokio::select! {
                biased;
                never = interrupt => never,
                result = context.limiter.run(round) => result,
            }
        };
        let report = async {
            while finished
                .run_until_cancelled(updates.changed())
                .await
                .is_some()
            {
                let snapshot: Option<Snapshot> = updates.borrow_and_update().clone();
                if let Some(snapshot) = snapshot {
                    record.progress(assignment, snapshot).await;
                }
                finished.run_until_cancelled(sleep(STATUS_EVERY)).await;
            }
        };
        let (result, ()) = join(work, report).await;
        if let Ok(snapshot) = &result {
            record.finish(assignment, snapshot.clone()).await;
        }
        result
    }
}
