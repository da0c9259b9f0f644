//! Decides when one CRD gets a round. Each CRD has its own worker, so a broken one delays no other.

use std::{future::pending, rc::Rc, time::Duration};

use futures::future::join;
use restow_crds::{State, StorageMigration};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Context, policies::Instruction, record::Record};
use crate::{
    cluster::{Failure, backoff},
    plan::{Options, Reason},
    sweep::{Job, Mode, RoundScope, Snapshot, Sweep},
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const MAX_PASSING_RETRY: Duration = Duration::from_secs(60);
const MAX_RETRY: Duration = Duration::from_secs(600);
const STATUS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub uid: String,
    pub generation: i64,
    pub stored_versions: Vec<String>,
    pub order: Instruction,
    /// The values of the request annotations that concern this CRD.
    pub request: String,
    pub has_record: bool,
}

/// `None` once the CRD is deleted.
type Assignments = watch::Receiver<Option<Assignment>>;

pub struct Worker {
    context: Rc<Context>,
    crd: String,
    record: Record,
    /// Kept through a suspension, so that the sweep goes on where it stopped.
    writing: Option<Sweep>,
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
        let (mut look, mut rescan_at) = (RoundScope::Rescan, Instant::now());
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
                look = RoundScope::Requested;
            }
            if look > RoundScope::Retry {
                pauses = backoff::doubling(FIRST_RETRY, MAX_RETRY);
                rescan_at = Instant::now() + self.context.settings.rescan;
            }
            let result = self
                .round(&assignment, look, assignments.clone(), &stop)
                .await;
            let retry_within = match &result {
                Ok(snapshot) => {
                    assignment.generation = snapshot.report.crd_generation;
                    assignment.stored_versions = snapshot.report.stored_versions.clone();
                    retry_limit(snapshot, &assignment.order)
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
            look = tokio::select! {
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
            if supersedes(&now, seen)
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
        look: RoundScope,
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
            mode,
            concurrency: context.settings.concurrency,
            backup: None,
        };
        let mut observing;
        let sweep = match &assignment.order {
            Instruction::Migrate(options) => {
                let job = job(options.clone(), Mode::Write);
                writing.take_if(|sweep| *sweep.job() != job);
                writing.get_or_insert_with(|| Sweep::new(job, record.checkpoint()))
            }
            order => {
                let options = if let Instruction::Suspended(options, _) = order {
                    options.clone()
                } else {
                    Options::default()
                };
                observing = Sweep::new(job(options, Mode::Observe), None);
                &mut observing
            }
        };

        let (stop, finished) = (stop.child_token(), CancellationToken::new());
        let (progress, mut updates) = watch::channel(None);
        let work = async {
            let _finished = finished.clone().drop_guard();
            let interrupt = async {
                let _ = assignments
                    .wait_for(|now| now.as_ref().is_none_or(|now| supersedes(now, assignment)))
                    .await;
                stop.cancel();
                pending().await
            };
            let round = async || {
                let (started, publish) = (Instant::now(), |snapshot| {
                    drop(progress.send_replace(Some(snapshot)))
                });
                let result = sweep.round(&context.cluster, look, &stop, &publish).await;
                context.metrics.round_took(started.elapsed());
                result
            };
            tokio::select! {
                biased;
                never = interrupt => never,
                result = context.gate.pass(round) => result,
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

fn supersedes(now: &Assignment, seen: &Assignment) -> bool {
    now.uid != seen.uid || now.generation > seen.generation || now.order != seen.order
}

/// The longest wait before the next try. `None` if only a change or a rescan can help.
fn retry_limit(snapshot: &Snapshot, order: &Instruction) -> Option<Duration> {
    let waits_for_a_person = [
        Reason::StillServed,
        Reason::RetiringTarget,
        Reason::NotServed,
    ]
    .map(|reason| reason.to_string());
    match snapshot.report.state {
        State::Stopped => Some(Duration::ZERO),
        State::Blocked if snapshot.has_blocker(Reason::EntriesDamaged) => None,
        State::Blocked if snapshot.has_passing_blocker => Some(MAX_PASSING_RETRY),
        State::Blocked if matches!(order, Instruction::Migrate(_)) => {
            let only_waits = snapshot
                .report
                .blockers
                .iter()
                .all(|cause| waits_for_a_person.contains(&cause.reason));
            (!only_waits).then_some(MAX_RETRY)
        }
        _ => snapshot
            .breakage()
            .any(|cause| Reason::WebhookFailed.is_of(cause))
            .then_some(MAX_RETRY),
    }
}
