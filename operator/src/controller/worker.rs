//! Decides when one CRD gets a round. Each CRD has its own worker, so a broken one delays no other.
//!
//! A future is as large as the largest that it awaits, and there can be a thousand workers. So what
//! a worker does only now and then is boxed, here and in its publisher.

use std::{collections::BTreeSet, future::pending, rc::Rc, time::Duration};

use futures::future::join;
use restow_core::{model::Mode, proof::RoundScope};
use restow_crds::State;
use restow_engine::{
    cluster::{Failure, backoff},
    migration::{Job, Migration, Snapshot},
    sweep::SweepSettings,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    assignment::Assignment,
    context::{Context, Shutdown},
    policies::Instruction,
    publisher::Publisher,
    retry::{FIRST_RETRY, MAX_PASSING_RETRY, MAX_RETRY, retry_limit},
    tracker::{Prompt, Tracker},
    watched::RecordUpdates,
};

const STATUS_EVERY: Duration = Duration::from_secs(1);
/// From when the watch shows a trim until the round that made it has had its reply.
const OWN_TRIM_ENDS_WITHIN: Duration = Duration::from_secs(2);

/// `None` once the CRD is deleted.
type Assignments = watch::Receiver<Option<Assignment>>;

/// Runs the rounds of one CRD, and has their results published.
pub struct Worker {
    context: Rc<Context>,
    crd: String,
    publisher: Publisher,
    tracker: Tracker,
    /// Kept through a suspension, so that it goes on where it stopped.
    writing: Option<Migration>,
}

impl Worker {
    pub fn new(context: Rc<Context>, crd: &str, record: RecordUpdates) -> Self {
        Self {
            publisher: Publisher::new(context.clone(), crd, record),
            tracker: Tracker::new(context.clone(), "", None),
            context,
            crd: crd.to_owned(),
            writing: None,
        }
    }

    pub async fn run(mut self: Box<Self>, mut assignments: Assignments, stop: CancellationToken) {
        let (mut scope, mut rescan_at) = (RoundScope::Rescan, Instant::now());
        let mut pauses = backoff::doubling(FIRST_RETRY, MAX_RETRY);
        while !stop.is_cancelled() {
            let Some(mut assignment) = assignments.borrow_and_update().clone() else {
                self.writing = None;
                self.tracker = Tracker::new(self.context.clone(), "", None);
                self.publisher.crd_deleted().await;
                // A CRD of the same name may have been made meanwhile.
                if assignments.borrow().is_some() {
                    continue;
                } else {
                    return;
                }
            };
            if !assignment.request.is_empty()
                && self.publisher.accepted_request() != assignment.request
            {
                scope = RoundScope::Requested;
            }
            if scope > RoundScope::Retry {
                pauses = backoff::doubling(FIRST_RETRY, MAX_RETRY);
                rescan_at = Instant::now() + self.context.settings.rescan;
            }
            let result = Box::pin(self.round(&assignment, scope, assignments.clone(), &stop)).await;
            if let Ok(snapshot) = &result {
                // Its own trim is no news.
                assignment.generation = snapshot.crd_generation;
                assignment.needs_trim = snapshot.needs_trim;
                assignment
                    .stored_versions
                    .clone_from(&snapshot.stored_versions);
                if stop.is_cancelled() && snapshot.has_missing_entries() {
                    self.context.shutdown.set(Shutdown::EntriesMissing);
                }
            }
            let pause = pauses.next().unwrap_or(MAX_RETRY);
            let mut retry_at = self
                .retry_within(&result, &assignment)
                .map(|limit| Instant::now() + pause.min(limit));
            // Its memory is not needed while the worker rests.
            drop(result);
            scope = loop {
                let prompt = tokio::select! {
                    biased;
                    () = stop.cancelled() => return,
                    () = news(&mut assignments, &assignment) => break RoundScope::Rescan,
                    () = self.publisher.record.undo_edits() => break RoundScope::Rescan,
                    () = sleep_until(rescan_at) => break RoundScope::Rescan,
                    () = sleep_until(retry_at.unwrap_or(rescan_at)) => break RoundScope::Retry,
                    prompt = self.tracker.next(false) => prompt,
                };
                self.publisher.refresh(&assignment, &self.tracker).await;
                match prompt {
                    Prompt::Publish if self.publisher.record.is_saved() => {}
                    Prompt::Publish => {
                        let soon = Instant::now() + pause.min(MAX_PASSING_RETRY);
                        retry_at = Some(retry_at.map_or(soon, |at| at.min(soon)));
                    }
                    Prompt::Retirement | Prompt::Rescan => break RoundScope::Rescan,
                    Prompt::FollowUp {
                        corrected,
                        needs_list,
                    } => {
                        let writes = matches!(assignment.instruction, Instruction::Migrate(_));
                        if let Some(migration) = self.writing.as_mut().filter(|_| writes) {
                            migration.follow_up(corrected, needs_list);
                        }
                        break RoundScope::Retry;
                    }
                }
            };
        }
    }

    fn retry_within(
        &self,
        result: &Result<Snapshot, Failure>,
        assignment: &Assignment,
    ) -> Option<Duration> {
        match result {
            Ok(snapshot) => {
                let to_save = (!self.publisher.record.is_saved()).then_some(MAX_PASSING_RETRY);
                retry_limit(snapshot, &assignment.instruction).or(to_save)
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
        }
    }

    fn job(&self, instruction: &Instruction, retired: BTreeSet<String>) -> Job {
        let mut options = instruction.orders().cloned().unwrap_or_default().options;
        if instruction.orders().is_some() {
            options.retire.extend(retired);
        }
        let mode = match instruction {
            Instruction::Migrate(_) => Mode::Write,
            _ => Mode::Observe,
        };
        let concurrency = self.context.settings.concurrency;
        Job {
            crd: self.crd.clone(),
            options,
            sweep: SweepSettings {
                mode,
                concurrency,
                backup: None,
            },
        }
    }

    async fn round(
        &mut self,
        assignment: &Assignment,
        scope: RoundScope,
        mut assignments: Assignments,
        stop: &CancellationToken,
    ) -> Result<Snapshot, Failure> {
        Box::pin(self.publisher.round_started(assignment)).await;
        if self.tracker.crd_uid != assignment.uid {
            let record = self.publisher.record.status();
            self.tracker = Tracker::new(self.context.clone(), &assignment.uid, record);
        }
        let is_over =
            |now: &Option<Assignment>| now.as_ref().is_none_or(|now| now.supersedes(assignment));
        let (retired, spared) = tokio::select! {
            biased;
            () = stop.cancelled() => return Err(Failure::Stopped),
            Ok(_) = assignments.wait_for(is_over) => return Err(Failure::Stopped),
            versions = self.tracker.prepare(assignment, scope == RoundScope::Requested) => versions,
        };
        let job = self.job(&assignment.instruction, retired);
        let Self {
            context,
            publisher,
            tracker,
            writing,
            ..
        } = self;
        let mut observing;
        let migration = if job.sweep.mode == Mode::Write {
            writing.take_if(|migration| *migration.job() != job);
            writing
                .get_or_insert_with(|| Migration::new(job, publisher.checkpoint(&assignment.uid)))
        } else {
            observing = Migration::new(job, None);
            &mut observing
        };

        migration.spare(spared);

        let mut started = Instant::now();
        let cluster = context.cluster.until(stop.child_token());
        let finished = CancellationToken::new();
        let (progress, mut updates) = watch::channel(None);
        let work = async {
            let _finished = finished.clone().drop_guard();
            let stop_if_superseded = async {
                let mut updates = assignments.clone();
                tokio::select! {
                    _ = assignments.wait_for(is_over) => {}
                    () = trimmed_by_another(&mut updates), if assignment.needs_trim => {}
                }
                cluster.stop().cancel();
                pending().await
            };
            let round = async || {
                started = Instant::now();
                let show = |snapshot| drop(progress.send_replace(Some(snapshot)));
                let result = migration.round(&cluster, scope, &show).await;
                context.metrics.round_took(started.elapsed());
                result
            };
            tokio::select! {
                biased;
                never = stop_if_superseded => never,
                result = context.limiter.run(round) => result,
            }
        };
        let report = async {
            let mut show_at = Instant::now();
            loop {
                let next_progress = async {
                    sleep_until(show_at).await;
                    updates.changed().await
                };
                tokio::select! {
                    biased;
                    () = finished.cancelled() => return,
                    prompt = tracker.next(true) => {
                        if matches!(prompt, Prompt::Retirement) {
                            cluster.stop().cancel();
                        }
                        publisher.refresh(assignment, tracker).await;
                    }
                    Ok(()) = next_progress => {
                        let snapshot: Option<Snapshot> = updates.borrow_and_update().clone();
                        if let Some(snapshot) = snapshot {
                            publisher.progress(assignment, tracker, snapshot).await;
                        }
                        show_at = Instant::now() + STATUS_EVERY;
                    }
                    () = publisher.record.undo_edits() => {}
                }
            }
        };
        let (result, ()) = join(work, report).await;
        match &result {
            Ok(snapshot) if snapshot.state == State::Stopped => {
                (publisher.progress(assignment, tracker, snapshot.clone())).await;
            }
            Ok(snapshot) => {
                tracker.round_finished(snapshot.clone(), migration, started);
                publisher.round_finished(assignment, tracker).await;
            }
            Err(_) => {}
        }
        result
    }
}

/// A round that waits to settle, or sweeps, would go on for long after a command has done its work.
async fn trimmed_by_another(assignments: &mut Assignments) {
    let is_trimmed = |now: &Option<Assignment>| now.as_ref().is_some_and(|now| !now.needs_trim);
    let _ = assignments.wait_for(is_trimmed).await;
    sleep(OWN_TRIM_ENDS_WITHIN).await;
}

/// Waits for a change that the last round did not see.
async fn news(assignments: &mut Assignments, seen: &Assignment) {
    while assignments.changed().await.is_ok() {
        if assignments
            .borrow_and_update()
            .as_ref()
            .is_none_or(|now| now.is_news_since(seen))
        {
            return;
        }
    }
    pending().await
}
