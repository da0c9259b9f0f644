//! Takes a CRD as far as it can go now. What that proves is kept for the next round.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use restow_crds::{Checkpoint, State};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Job, Mode, Snapshot,
    census::Managers,
    ledger::{Ledger, fingerprint},
    pass::{Pass, Purpose},
    settle::{settle, settled_at},
    write::Writer,
};
use crate::{
    assess::Assessor,
    cluster::{Cluster, Failure},
    plan::{Finding, Reason, VersionPlan},
};

/// Up to this many held objects are read by name. For more, a list is cheaper.
pub(super) const FEW: usize = 50;
const PROGRESS_EVERY: Duration = Duration::from_millis(500);
const PIN_CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long rewrites under way may take to finish once the sweep is told to stop.
const DRAIN: Duration = Duration::from_secs(4);
const TRIM_TRIES: usize = 5;

/// How much a round does once every object has had its turn.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum RoundScope {
    /// Only the blocked objects.
    Retry,
    /// Also lists the kind.
    Rescan,
    /// Someone asked: also converts managers that came back, and goes on after damage.
    Requested,
}

pub struct Sweep {
    job: Job,
    ledger: RefCell<Ledger>,
    checkpoint: Option<Checkpoint>,
    /// When this CRD generation is old enough.
    settled_at: Instant,
    progress_at: Cell<Instant>,
}

/// How a round ended.
enum End {
    Finished { trimmed: bool },
    CrdChanged,
}

impl Sweep {
    pub fn new(job: Job, checkpoint: Option<Checkpoint>) -> Self {
        let now = Instant::now();
        Self {
            job,
            ledger: RefCell::default(),
            checkpoint,
            settled_at: now,
            progress_at: Cell::new(now),
        }
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn time_without_progress(&self) -> Duration {
        self.progress_at.get().elapsed()
    }

    /// Fails only if the CRD cannot be read. Starts over whenever the CRD's uid or generation moves.
    pub async fn round(
        &mut self,
        cluster: &Cluster,
        look: RoundScope,
        stop: &CancellationToken,
        progress: &dyn Fn(Snapshot),
    ) -> Result<Snapshot, Failure> {
        loop {
            let plan = self.pin(&cluster.until(stop.clone()), look).await?;
            let end = self.supervise(cluster, &plan, look, stop, progress).await;
            let mut ledger = self.ledger.borrow_mut();
            let mut stored = plan.crd.stored_versions.clone();
            match end {
                Ok(End::CrdChanged) => continue,
                Ok(End::Finished { trimmed: true }) => {
                    stored = vec![plan.crd.storage().to_owned()];
                    ledger.fingerprint = fingerprint(&plan, &stored, self.job.mode);
                }
                Ok(End::Finished { trimmed: false }) | Err(Failure::Stopped) => {}
                Err(ref failure) => ledger.obstacles.push(failure.general_blocker()),
            }
            let is_due = !plan.crd.is_trimmed()
                || ledger.census.as_ref().is_some_and(|census| census.due > 0);
            let state = match end {
                Err(Failure::Stopped) if stop.is_cancelled() => State::Stopped,
                Ok(_) if ledger.is_clear() && self.job.mode != Mode::Write && is_due => State::Due,
                Ok(_) if ledger.is_clear() => State::Done,
                _ => State::Blocked,
            };
            return Ok(Snapshot::of(&plan, &stored, &ledger, state));
        }
    }

    async fn pin(&mut self, cluster: &Cluster, look: RoundScope) -> Result<VersionPlan, Failure> {
        let (crd, server_time) = cluster.crd(&self.job.crd).await?;
        let plan = VersionPlan::new(crd, self.job.options.clone());
        let fingerprint = fingerprint(&plan, &plan.crd.stored_versions, self.job.mode);
        let ledger = self.ledger.get_mut();
        if ledger.fingerprint != fingerprint {
            self.settled_at = settled_at(&plan, server_time, Instant::now());
            self.progress_at.set(Instant::now());
        }
        // Without writes nothing is proved, so each round starts from nothing.
        if ledger.fingerprint != fingerprint || self.job.mode != Mode::Write {
            *ledger = Ledger::new(fingerprint, self.checkpoint.take());
        }
        ledger.obstacles.clear();
        if look > RoundScope::Retry {
            self.progress_at.set(Instant::now());
        }
        if look == RoundScope::Requested {
            (ledger.left_alone, ledger.halted) = (Managers::default(), false);
        }
        Ok(plan)
    }

    /// Runs the steps while it reports progress and watches the pin.
    async fn supervise(
        &self,
        cluster: &Cluster,
        plan: &VersionPlan,
        look: RoundScope,
        stop: &CancellationToken,
        progress: &dyn Fn(Snapshot),
    ) -> Result<End, Failure> {
        let stop = stop.child_token();
        let cluster = cluster.until(stop.clone());
        let (waiting_for, crd_changed) = (RefCell::new(String::new()), Cell::new(false));
        let publish = || {
            let waiting_for = waiting_for.borrow().clone();
            let state = if waiting_for.is_empty() {
                State::Sweeping
            } else {
                State::Settling
            };
            progress(Snapshot {
                waiting_for,
                ..Snapshot::of(
                    plan,
                    &plan.crd.stored_versions,
                    &self.ledger.borrow(),
                    state,
                )
            });
        };
        let report = async {
            loop {
                publish();
                sleep(PROGRESS_EVERY).await;
            }
        };
        let watch_pin = async {
            while !stop.is_cancelled() {
                // A long wait to settle needs no close watch: the pin is checked again before the first write.
                let pause = PIN_CHECK_EVERY
                    .max(self.settled_at.saturating_duration_since(Instant::now()) / 8);
                if cluster.unless_stopped(sleep(pause)).await.is_ok()
                    && matches!(
                        cluster.without_retries().crd_is_unchanged(&plan.crd).await,
                        Ok(false)
                    )
                {
                    crd_changed.set(true);
                    stop.cancel();
                }
            }
            sleep(DRAIN).await;
        };
        let end = tokio::select! {
            biased;
            end = self.steps(&cluster, plan, look, &stop, &waiting_for) => end,
            () = watch_pin => Err(Failure::Stopped),
            () = report => Err(Failure::Stopped),
        };
        if crd_changed.get() && !self.ledger.borrow().halted {
            Ok(End::CrdChanged)
        } else {
            end
        }
    }

    async fn steps(
        &self,
        cluster: &Cluster,
        plan: &VersionPlan,
        look: RoundScope,
        stop: &CancellationToken,
        waiting_for: &RefCell<String>,
    ) -> Result<End, Failure> {
        let writes = self.job.mode == Mode::Write;
        let mut obstacle = plan.obstacle();
        // With one stored version there has been no switch to wait out, and a repair is urgent.
        let must_settle = writes && plan.restores_all() && !self.ledger.borrow().complete;
        if obstacle.is_none() && (must_settle || !plan.crd.established) {
            let settled_at = if must_settle {
                self.settled_at
            } else {
                Instant::now()
            };
            obstacle = settle(cluster, plan, settled_at, |what| {
                drop(waiting_for.replace(what))
            })
            .await?;
            if !waiting_for.take().is_empty() && obstacle.is_none() {
                self.progress_at.set(Instant::now());
            }
            if !cluster.crd_is_unchanged(&plan.crd).await? {
                return Ok(End::CrdChanged);
            }
        }
        if obstacle.is_some() || self.ledger.borrow().halted {
            let mut ledger = self.ledger.borrow_mut();
            let is_explained = ledger
                .blockers()
                .any(|finding| finding.reason == Reason::EntriesDamaged);
            ledger
                .obstacles
                .extend(obstacle.or_else(|| (!is_explained).then(Finding::halted)));
            return Ok(End::Finished { trimmed: false });
        }

        let assessor = Assessor::new(cluster, plan, self.job.mode != Mode::Observe);
        let writer = Writer {
            assessor: &assessor,
            job: &self.job,
            trials: RefCell::default(),
        };
        let pass = Pass {
            writer: &writer,
            ledger: &self.ledger,
            stop,
            progress_at: &self.progress_at,
        };
        let (complete, held, rewritten) = {
            let ledger = self.ledger.borrow();
            (ledger.complete, ledger.held.len(), ledger.rewritten)
        };
        let by_name = complete && look == RoundScope::Retry && (1..=FEW).contains(&held);
        match complete {
            false => pass.list(Purpose::First).await?,
            true if by_name => pass.retry_held().await?,
            true => pass.list(Purpose::Rescan).await?,
        }
        let must_verify = {
            let ledger = self.ledger.borrow();
            let outdated = by_name && (ledger.held.len() < held || ledger.rewritten > rewritten);
            ledger.obstacles.is_empty()
                && (ledger.census.is_none() || ledger.has_doubts() || outdated)
        };
        if writes && must_verify {
            self.ledger.borrow_mut().census = None;
            pass.list(Purpose::Verify).await?;
        }
        if writes
            && self.ledger.borrow().is_clear()
            && !plan.crd.is_trimmed()
            && !plan.options.no_trim
        {
            return trim(cluster, plan, waiting_for).await;
        }
        let sample = self
            .ledger
            .borrow()
            .census
            .as_ref()
            .and_then(|census| census.sample.clone());
        let is_named = self
            .ledger
            .borrow()
            .blockers()
            .any(|finding| finding.reason == Reason::WebhookFailed);
        if let Some(name) = sample.filter(|_| !is_named && (!writes || plan.crd.is_trimmed())) {
            let notice = assessor.dead_webhook(&name).await;
            self.ledger.borrow_mut().obstacles.extend(notice);
        }
        let is_unchanged = cluster.crd_is_unchanged(&plan.crd).await?;
        Ok(if is_unchanged {
            End::Finished { trimmed: false }
        } else {
            End::CrdChanged
        })
    }
}

async fn trim(
    cluster: &Cluster,
    plan: &VersionPlan,
    waiting_for: &RefCell<String>,
) -> Result<End, Failure> {
    let (pinned, mut conflicts) = (&plan.crd, 0);
    loop {
        let (now, _) = cluster.crd(&pinned.name).await?;
        let has_new_stored = now
            .stored_versions
            .iter()
            .any(|version| !pinned.stored_versions.contains(version));
        if now.uid != pinned.uid || now.generation != pinned.generation || has_new_stored {
            return Ok(End::CrdChanged);
        }
        if now.storage_migrating {
            waiting_for.replace("the storage version migrator of Kubernetes".to_owned());
            cluster.unless_stopped(sleep(PIN_CHECK_EVERY)).await?;
            continue;
        }
        match cluster.trim(&now).await {
            Err(Failure::Conflict(_)) if conflicts < TRIM_TRIES => conflicts += 1,
            result => return result.map(|()| End::Finished { trimmed: true }),
        }
    }
}
