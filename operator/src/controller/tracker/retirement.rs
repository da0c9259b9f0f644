//! Carries out a policy's `retireDeprecatedAfter` for one CRD.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use jiff::Timestamp;
use restow_core::{
    findings::{Actor, EntryFinding, Finding, FindingGroup, PolicyFinding},
    model::{Managers, VersionPlan},
};
use restow_crds::DeprecatedVersion;
use restow_engine::{cluster::Failure, references::WriteCounts};
use tokio::time::{Instant, sleep_until};

use super::{
    deprecation::Deprecation,
    watch::{Health, Seen},
};
use crate::controller::{context::Context, lookup::Answers};

/// In each period. More readings date a write more closely, and meet more API servers.
const READINGS: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// For when a version is due, and the last reading has failed or had nothing to compare with.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Finds out when a deprecated version has gone unwritten for long enough to be retired.
pub struct Retirement {
    context: Rc<Context>,
    period: Duration,
    group: String,
    plural: String,
    versions: Vec<Deprecation>,
    counts: Answers<Result<WriteCounts, Failure>>,
    last_asked: Option<Instant>,
    /// Who must act if the counts cannot be read, and why they cannot.
    unread: Option<(Actor, String)>,
    health: Health,
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

impl Retirement {
    pub fn new(context: Rc<Context>, saved: &[DeprecatedVersion]) -> Self {
        Self {
            counts: context.write_counts.subscribe(),
            context,
            period: Duration::MAX,
            group: String::new(),
            plural: String::new(),
            versions: saved.iter().map(Deprecation::resumed_from).collect(),
            last_asked: None,
            unread: None,
            health: Health::Listing,
        }
    }

    pub fn apply_to(&mut self, plan: &VersionPlan, period: Option<Duration>) {
        let resource = &plan.resource;
        (self.group, self.plural) = (resource.group.clone(), resource.plural.clone());
        self.period = period.unwrap_or(Duration::MAX);
        let mut earlier = std::mem::take(&mut self.versions);
        for version in resource.versions.iter().filter(|_| period.is_some()) {
            let name = &version.name;
            if version.deprecated && plan.is_retiring(name) && !plan.is_retired(name) {
                let known = earlier.iter().position(|known| known.version == *name);
                let known = known.map(|place| earlier.swap_remove(place));
                (self.versions).push(known.unwrap_or_else(|| Deprecation::new(name, now())));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    pub fn forgive(&mut self) {
        self.versions.iter_mut().for_each(Deprecation::forgive);
    }

    /// Says whether a manager has left a version, which a restart must not forget.
    pub fn observe(&mut self, seen: &Seen) -> bool {
        let former = |all: &[Deprecation]| all.iter().map(Deprecation::former_count).sum::<usize>();
        let before = former(&self.versions);
        self.health.clone_from(&seen.health);
        if self.health == Health::Current {
            for version in &mut self.versions {
                version.observe_entries(&seen.index, now());
            }
        }
        former(&self.versions) != before
    }

    /// The versions that are retired, and the others. Without a watch, a manager that came back
    /// would be converted unseen.
    pub fn retired_and_spared(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let names = |is_retired: bool| {
            let all = self.versions.iter();
            all.filter(|it| (it.is_retired() && self.health == Health::Current) == is_retired)
                .map(|it| it.version.clone())
                .collect()
        };
        (names(true), names(false))
    }

    pub fn saved(&self) -> Vec<DeprecatedVersion> {
        self.versions.iter().map(Deprecation::saved).collect()
    }

    /// Has the server's counts read while a version waits, and returns with each reading. It can be
    /// cancelled at any point.
    pub async fn next_reading(&mut self) {
        loop {
            let next = self.next_question();
            tokio::select! {
                () = self.counts.changed(), if next.is_some() => return,
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                    self.context.write_counts.ask();
                    self.last_asked = Some(Instant::now());
                }
                else => std::future::pending().await,
            }
        }
    }

    fn next_question(&self) -> Option<Instant> {
        let waiting = self.versions.iter().filter(|it| it.is_waiting());
        let due = waiting.map(|it| it.due_at(self.period)).min()?;
        let Some(last) = self.last_asked else {
            return Some(Instant::now());
        };
        let pause = (self.period / READINGS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let last_in_unix =
            Timestamp::now().as_duration().as_secs_f64() - last.elapsed().as_secs_f64();
        let pause = match Duration::try_from_secs_f64(due as f64 - last_in_unix) {
            Ok(left) if self.unread.is_none() => pause.min(left.max(SHORTEST_PAUSE)),
            _ => pause.min(LONGEST_RETRY),
        };
        Some(last + pause)
    }

    /// Takes the latest reading. The entries must have been observed since it came.
    pub fn decide(&mut self) {
        let Some(answer) = self.counts.latest() else {
            return;
        };
        let counts = match &answer.value {
            Ok(counts) => counts,
            Err(failure) => {
                let actor = match failure {
                    Failure::Forbidden(_) => Actor::Administrator,
                    _ => Actor::Nobody,
                };
                let cause = format!("the API server's metrics cannot be read: {failure}");
                self.unread = Some((actor, cause));
                return;
            }
        };
        // A reading that another CRD asked for does as well, so they come to ask together.
        let age = Timestamp::now().duration_since(answer.started);
        self.last_asked = Instant::now().checked_sub(age.try_into().unwrap_or_default());
        self.unread = None;
        for version in self.versions.iter_mut().filter(|it| it.is_waiting()) {
            let writes = counts.of(&self.group, &version.version, &self.plural) as i64;
            version.observe_count(counts.server_started, writes, answer.started.as_second());
            if self.health == Health::Current {
                version.retire_if_due(self.period);
            }
        }
    }

    /// A sweep knows nothing of the policy's wait, and would tell the reader to retire the version.
    pub fn reword(&self, group: &mut FindingGroup, target: &str) {
        let (Finding::Entry(EntryFinding::StillServed {
            version, managers, ..
        })
        | Finding::Entry(EntryFinding::StillWritten {
            version, managers, ..
        })) = &group.finding
        else {
            return;
        };
        let Some(deprecation) = self.versions.iter().find(|it| it.version == *version) else {
            return;
        };
        let (version, target) = (version.clone(), target.to_owned());
        let severity = group.finding.severity();
        let back = managers.iter().filter(|name| deprecation.came_back(name));
        let back: Managers = back.cloned().collect();
        let unwatched =
            |actor, cause| Some((actor, format!("the kind cannot be watched: {cause}")));
        let unknown = match &self.health {
            Health::Forbidden => unwatched(Actor::Administrator, "no rights"),
            Health::Failed(cause) => unwatched(Actor::Nobody, cause),
            Health::Listing | Health::Current => self.unread.clone(),
        };
        group.finding = Finding::Policy(match unknown {
            _ if deprecation.is_contested() && !back.is_empty() => PolicyFinding::CameBack {
                version,
                target,
                managers: back,
                severity,
            },
            Some((actor, cause)) => PolicyFinding::WritesUnknown {
                version,
                severity,
                actor,
                cause,
            },
            None => PolicyFinding::RecentlyWritten {
                version,
                target,
                managers: managers.clone(),
                severity,
                until: Timestamp::from_second(deprecation.due_at(self.period))
                    .unwrap_or(Timestamp::MAX)
                    .to_string(),
            },
        });
    }
}
