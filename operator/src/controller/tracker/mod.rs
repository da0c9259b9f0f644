//! Follows one CRD between its rounds: who writes a version that is not stored, whether blocked
//! objects change, when a deprecated version is due, and what refers to it.

mod arrivals;
mod deprecation;
mod index;
mod pacing;
mod references;
mod retirement;
mod watch;

use std::{collections::BTreeSet, future::pending, mem::take, rc::Rc};

use restow_core::{
    findings::{EntryFinding, Finding, PolicyFinding, Reason, Severity, ValueFinding},
    model::{Crd, Mode, ObjectName, VersionPlan},
};
use restow_crds::StorageMigrationStatus;
use restow_engine::migration::{Migration, Snapshot};
use tokio::time::{Instant, sleep_until};

use self::{
    arrivals::Difference,
    pacing::Pacing,
    references::CrdReferences,
    retirement::Retirement,
    watch::{Blocked, EntryWatch, Health, Subject},
};
use super::{
    assignment::Assignment, context::Context, policies::Instruction, summary::Observed,
    watched_crd::Outline,
};

pub use self::references::search;

/// What the tracker asks its worker to do.
pub enum Prompt {
    /// The record is out of date.
    Publish,
    /// A version has been retired, or is no longer. A round under way must stop.
    Retirement,
    /// These blocked objects have changed, or the entries must be counted anew.
    FollowUp {
        corrected: Vec<ObjectName>,
        needs_list: bool,
    },
    Rescan,
}

/// It lasts as long as the CRD's uid.
pub struct Tracker {
    context: Rc<Context>,
    pub crd_uid: String,
    instruction: Instruction,
    outline: Option<Outline>,
    watch: Option<EntryWatch>,
    retirement: Retirement,
    references: Option<CrdReferences>,
    /// The deprecated versions that the current or last round takes for retired.
    retired: BTreeSet<String>,
    /// The index's revision when that round began.
    revision: u64,
    /// What the last round found, and the index's revision when it began.
    last: Option<(Snapshot, u64)>,
    /// The index's revision and the watch's health when they were last looked at.
    noticed: (u64, Health),
    pacing: Pacing,
    publish_at: Option<Instant>,
    round_at: Option<Instant>,
    /// The retirements have changed, perhaps too late to stop the round that then ran.
    owes_round: bool,
}

impl Tracker {
    pub fn new(context: Rc<Context>, uid: &str, record: Option<&StorageMigrationStatus>) -> Self {
        let record = record.filter(|status| status.crd_uid == uid);
        let deprecated = record.map_or(&[][..], |status| &status.deprecated_versions);
        let removable = record.map(|status| &status.removable_versions[..]);
        Self {
            crd_uid: uid.to_owned(),
            instruction: Instruction::NotSelected,
            outline: None,
            watch: None,
            retirement: Retirement::new(context.clone(), deprecated),
            references: (context.settings.references)
                .then(|| CrdReferences::new(context.clone(), removable)),
            context,
            retired: BTreeSet::new(),
            revision: 0,
            last: None,
            noticed: Default::default(),
            pacing: Pacing::new(),
            publish_at: None,
            round_at: None,
            owes_round: false,
        }
    }

    /// Gets ready for a round. Gives the deprecated versions that it is to retire, and those whose
    /// entries it must leave alone.
    pub async fn prepare(
        &mut self,
        assignment: &Assignment,
        is_requested: bool,
    ) -> (BTreeSet<String>, BTreeSet<String>) {
        self.assign(assignment, is_requested);
        self.aim_watch();

        if let Some(watch) = self.watch.as_ref().filter(|_| !self.retirement.is_empty()) {
            while watch.seen().health == Health::Listing {
                watch.changed().await;
            }
            self.retirement.observe(&watch.seen());
        }
        if is_requested {
            self.retirement.forgive();
        }
        self.revision = (self.watch.as_ref()).map_or(0, |watch| watch.seen().index.revision());
        let (retired, spared) = self.retirement.retired_and_spared();
        (self.retired, self.owes_round) = (retired.clone(), false);
        (retired, spared)
    }

    fn assign(&mut self, assignment: &Assignment, is_requested: bool) {
        let is_outdated = |last: &mut (Snapshot, _)| last.0.crd_generation != assignment.generation;
        let has_changed = self.last.take_if(is_outdated).is_some();
        if self.instruction != assignment.instruction {
            (self.instruction, self.last) = (assignment.instruction.clone(), None);
        }
        self.outline = Some(assignment.outline.clone());
        let Some((crd, plan)) = self.plan() else {
            return;
        };
        // A passing conflict between policies must not make it forget who has come back.
        if !matches!(self.instruction, Instruction::Stalled(_)) {
            let orders = self.instruction.orders();
            let period = orders.and_then(|orders| orders.retire_deprecated_after);
            self.retirement.apply_to(&plan, period);
        }
        if let Some(references) = &mut self.references {
            if has_changed {
                references.crd_changed();
            }
            if is_requested {
                references.ask();
            }
            references.update(&crd, &plan);
        }
    }

    /// The CRD without its schemas, and what the instruction makes of its versions. With a thousand
    /// CRDs it is cheaper to make them again than to keep them.
    fn plan(&self) -> Option<(Crd, VersionPlan)> {
        let crd = self.outline.as_ref()?.crd()?;
        let orders = self.instruction.orders().cloned().unwrap_or_default();
        let plan = crd.version_plan(orders.options);
        Some((crd, plan))
    }

    /// Watches while a client can write a version that could be removed, or while anything is left
    /// that can go away.
    fn aim_watch(&mut self) {
        let Some((crd, plan)) = &self.plan() else {
            return;
        };
        let mut served = crd.resource.versions.iter().filter(|it| it.served);
        let last = self.last.as_ref().map(|(snapshot, _)| snapshot);
        let is_wanted = served.any(|version| !version.storage)
            || last.is_some_and(|it| it.objects.blocked > 0 || !it.stale_managers.is_empty());
        let cannot_list = |it: &Snapshot| it.has_blocker(Reason::Forbidden) && !it.is_counted;
        let is_possible = crd.resource.serves(&plan.target) && !last.is_some_and(cannot_list);
        let subject = (is_wanted && is_possible).then(|| Subject::of(&self.crd_uid, plan));
        match (&self.watch, subject) {
            (Some(watch), Some(subject)) if watch.subject == subject => watch.try_again(),
            (_, subject) => {
                self.watch = subject.map(|it| EntryWatch::start(&self.context.cluster, it));
                (self.revision, self.noticed) = Default::default();
                self.last.iter_mut().for_each(|last| last.1 = 0);
            }
        }
    }

    pub fn round_finished(&mut self, snapshot: Snapshot, migration: &Migration, started: Instant) {
        self.pacing.round_finished(started);
        if let Some(references) = &mut self.references {
            references.round_finished(&snapshot);
        }
        self.last = Some((snapshot, self.revision));
        (self.publish_at, self.round_at) = (None, None);
        self.aim_watch();
        let Some(watch) = &self.watch else { return };
        let writes = migration.job().sweep.mode == Mode::Write;
        let mut blocked = Blocked::default();
        migration.for_each_held(|name, blockers| {
            let only_waits = |it: &Finding| {
                matches!(
                    it,
                    Finding::Entry(EntryFinding::StillServed { .. })
                        | Finding::Value(ValueFinding::NeedsDryRun)
                )
            };
            if !blockers.iter().all(only_waits) {
                blocked.objects.insert(index::hash(name));
            } else {
                blocked.some_wait |= writes;
            }
        });
        watch.seen_mut().set_blocked(blocked);
        self.notice_entries();
    }

    pub fn last_snapshot(&self) -> Option<Snapshot> {
        self.last.as_ref().map(|(snapshot, _)| snapshot.clone())
    }

    /// `removable` is what the record says now.
    pub fn observed(&self, mut snapshot: Snapshot, removable: &[String]) -> Observed {
        if let Some(watch) = &self.watch {
            let seen = watch.seen();
            if snapshot.is_counted {
                let since = self.last.as_ref().map_or(self.revision, |last| last.1);
                arrivals::amend(&mut snapshot, &seen.index, since, &watch.subject.incoming);
            }
            if seen.health == Health::Forbidden && snapshot.is_counted {
                let notice = Finding::Policy(PolicyFinding::WatchForbidden);
                snapshot.findings.push(notice.into());
            }
        }
        for group in &mut snapshot.findings {
            self.retirement.reword(group, &snapshot.target_version);
        }
        let references = self.references.as_ref();
        let amended = references.map(|it| it.amend(&mut snapshot, removable));
        let (references, is_searching) = amended.unwrap_or_default();
        Observed {
            snapshot,
            references,
            is_searching,
            deprecated: self.retirement.saved(),
        }
    }

    /// Waits until something is to be done. It can be cancelled at any point.
    pub async fn next(&mut self, is_in_round: bool) -> Prompt {
        loop {
            if self.has_other_retirements() || (self.owes_round && !is_in_round) {
                return Prompt::Retirement;
            }
            let round_at = self.round_at.filter(|_| !is_in_round);
            tokio::select! {
                biased;
                () = or_never(self.publish_at.map(sleep_until)) => {
                    self.publish_at = None;
                    self.pacing.status_published();
                    return Prompt::Publish;
                }
                () = or_never(round_at.map(sleep_until)) => {
                    self.round_at = None;
                    if let Some(prompt) = self.follow_up() {
                        return prompt;
                    }
                }
                () = self.retirement.next_reading() => {
                    self.notice_entries();
                    self.retirement.decide();
                    self.publish_by(self.pacing.next_status(true));
                }
                () = or_never(self.references.as_mut().map(CrdReferences::changed)) => {
                    if let (Some((crd, plan)), Some(references)) =
                        (&self.plan(), &mut self.references)
                    {
                        references.update(crd, plan);
                    }
                    self.publish_by(self.pacing.next_status(true));
                }
                () = or_never(self.watch.as_ref().map(EntryWatch::changed)) => {
                    self.notice_entries();
                }
            }
        }
    }

    /// A pause in the watch does not undo a retirement, since that would begin a sweep again.
    fn has_other_retirements(&mut self) -> bool {
        let is_current = self.noticed.1 == Health::Current;
        let (retired, _) = self.retirement.retired_and_spared();
        if !is_current || retired == self.retired {
            return false;
        }
        let has_grown = retired.is_superset(&self.retired);
        // What it found would tell the reader to go on waiting.
        self.last.take_if(|_| has_grown);
        self.retired = retired;
        self.owes_round = true;
        true
    }

    fn publish_by(&mut self, time: Instant) {
        self.publish_at = Some(self.publish_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn notice_entries(&mut self) {
        let Some(watch) = &self.watch else { return };
        let seen = watch.seen();
        let some_have_left = self.retirement.observe(&seen);
        let has_corrections = !seen.corrected.is_empty();
        let now = (seen.index.revision(), seen.health.clone());
        drop(seen);
        let differs = self.difference() != Difference::default();
        let before = std::mem::replace(&mut self.noticed, now);
        if before != self.noticed {
            let is_news = differs || some_have_left || before.1 != self.noticed.1;
            self.publish_by(self.pacing.next_status(is_news));
        }
        if differs || has_corrections {
            let time = self.pacing.next_round(has_corrections);
            self.round_at = Some(self.round_at.map_or(time, |earlier| earlier.min(time)));
        }
    }

    /// How the watch disagrees with the last round. If it has seen no change since before that
    /// round, another would find the same.
    fn difference(&self) -> Difference {
        let (Some(watch), Some((snapshot, since))) = (&self.watch, &self.last) else {
            return Difference::default();
        };
        let seen = watch.seen();
        let has_news = seen.index.revision() != *since;
        match snapshot.is_counted && seen.health == Health::Current && has_news {
            true => arrivals::difference(snapshot, &seen.index, &watch.subject.incoming),
            false => Difference::default(),
        }
    }

    fn follow_up(&mut self) -> Option<Prompt> {
        let difference = self.difference();
        let (snapshot, _) = self.last.as_ref()?;
        let mut seen = self.watch.as_ref()?.seen_mut();
        let (corrected, has_missed_some) =
            (take(&mut seen.corrected), take(&mut seen.has_missed_some));
        // After damage nothing is done until someone asks.
        if (snapshot.blockers()).any(|group| group.finding.severity() == Severity::Damage) {
            return None;
        }
        // A manager can have left blocked objects while the round that blocked them ran.
        if has_missed_some || (difference.some_left && snapshot.objects.blocked > 0) {
            return Some(Prompt::Rescan);
        }
        let needs_list = difference != Difference::default();
        (needs_list || !corrected.is_empty()).then(|| Prompt::FollowUp {
            corrected: Vec::from_iter(corrected),
            needs_list,
        })
    }
}

async fn or_never(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
