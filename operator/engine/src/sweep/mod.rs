//! One pass over a resource's objects: list, assess, rewrite, verify.
//!
//! A sweep knows a resource and a target version. Where they come from, and what is done with the
//! proof, is its caller's business.

mod objects;
mod shared_state;

use std::path::PathBuf;

use futures::{StreamExt, future::join, stream};
use restow_core::{
    findings::Reason,
    model::{Coverage, Mode, ObjectName, VersionPlan},
    proof::{Event, ListKind, NextStep, RoundScope},
};
use tokio::time::Instant;

use crate::{
    assess::{Assessor, Pager, list_finding},
    cluster::{Cluster, Detail, Failure},
    write::Writer,
};

pub use shared_state::SharedState;

const MANY_OBJECTS: i64 = 500;

/// Whether a sweep writes, how many objects it takes at once, and where it saves them.
#[derive(Clone, Debug, PartialEq)]
pub struct SweepSettings {
    pub mode: Mode,
    /// How many objects are worked on at once.
    pub concurrency: usize,
    pub backup: Option<PathBuf>,
}

/// Lists a resource's objects, plans each, and has it rewritten.
pub struct Sweep<'a> {
    plan: &'a VersionPlan,
    settings: &'a SweepSettings,
    state: &'a SharedState,
    /// Stopping it ends the sweep, once the rewrites under way are finished.
    cluster: &'a Cluster,
    assessor: Assessor<'a>,
    writer: Writer<'a>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        cluster: &'a Cluster,
        plan: &'a VersionPlan,
        settings: &'a SweepSettings,
        state: &'a SharedState,
    ) -> Self {
        let on_damage = Box::new(|name, finding| state.record(Event::Damaged { name, finding }));
        let backup = settings.backup.as_deref();
        Self {
            plan,
            settings,
            state,
            cluster,
            assessor: Assessor::new(cluster, plan, settings.mode),
            writer: Writer::new(cluster, plan.clone(), settings.mode, backup, on_damage),
        }
    }

    /// Takes the resource as far as it can go now. All that is found goes into the state, so this
    /// fails only if it is stopped.
    pub async fn run(&self, scope: RoundScope) -> Result<(), Failure> {
        let first_step = self.state.read().first_step(scope);
        match first_step {
            NextStep::List(kind) => self.list(kind, None).await?,
            NextStep::ReadByName(names) => self.read_by_name(&names).await?,
        }
        if self.state.read().needs_last_list() {
            self.list(ListKind::Last, None).await?;
        }
        self.look_for_dead_webhook().await;
        Ok(())
    }

    /// Whether the resource has more objects than one page holds.
    pub async fn has_many_objects(&self) -> bool {
        let first = self
            .assessor
            .objects
            .list(&self.plan.target, Detail::Metadata, "", 1)
            .await;
        first.is_ok_and(|page| page.metadata.remaining_item_count >= Some(MANY_OBJECTS))
    }

    /// Rewrites as many objects as it can before the resource has settled.
    pub async fn run_early(&self, settled_at: Instant) -> Result<(), Failure> {
        self.list(ListKind::Early, Some(settled_at)).await
    }

    async fn list(&self, kind: ListKind, until: Option<Instant>) -> Result<(), Failure> {
        let (token, mut last) = self.state.read().start_of(kind);
        let most_are_due = self.state.read().most_are_due(kind);
        let views = if most_are_due {
            self.versions_to_list().await
        } else {
            Vec::new()
        };
        let mut pager = Pager::new(self.assessor.objects.clone(), self.plan, views, token);
        self.state.record(Event::ListStarted(kind));

        let mut fetched = pager.next().await;
        loop {
            let page = match fetched {
                Ok(Some(page)) if until.is_none_or(|end| Instant::now() < end) => page,
                Err(Failure::Stopped) => return Err(Failure::Stopped),
                Ok(_) => return Ok(()),
                Err(_) if kind == ListKind::Early => return Ok(()),
                Err(failure) => {
                    let finding = list_finding(self.plan, &failure, last);
                    self.state.record(Event::ListFailed(finding));
                    return Ok(());
                }
            };
            let names = Vec::from_iter(page.items.iter().map(|(name, _)| name.clone()));
            last = names.last().cloned().or(last);
            self.state.record(Event::PageListed {
                names,
                next: page.next.clone(),
                remaining: page.remaining.unwrap_or_default(),
            });
            let objects = stream::iter(&page.items)
                .for_each_concurrent(self.settings.concurrency, |(name, json)| {
                    self.handle_listed(name, json, &page)
                });
            // The next page is fetched while this one is worked on.
            (fetched, ()) = join(pager.next(), objects).await;
            self.writer.compare_recent_writes().await;
            self.cluster.check_running()?;
        }
    }

    async fn read_by_name(&self, names: &[ObjectName]) -> Result<(), Failure> {
        stream::iter(names)
            .for_each_concurrent(self.settings.concurrency, |name| self.handle_held(name))
            .await;
        self.writer.compare_recent_writes().await;
        self.cluster.check_running()
    }

    /// The versions in which most objects' content will be wanted. Empty if metadata will do.
    async fn versions_to_list(&self) -> Vec<&'a str> {
        let resource = &self.plan.resource;
        // Without dry runs, content says nothing about what a webhook would do with it.
        if self.settings.mode == Mode::Observe && resource.webhook.is_some() {
            return Vec::new();
        }
        let mut versions = self.plan.versions_to_read();
        if versions.is_empty() && self.settings.backup.is_some() {
            versions.extend(
                self.plan
                    .possibly_stored()
                    .find(|version| resource.can_read(version)),
            );
        }
        let target = self.plan.target.as_str();
        if self.settings.mode != Mode::Observe
            && !versions.contains(&target)
            && self.writer.mutators.can_match().await
        {
            versions.push(target);
        }
        versions
    }

    /// A list can come from a cache, and so hide a conversion webhook that is gone. Rewrites of all
    /// objects would have shown it.
    async fn look_for_dead_webhook(&self) {
        let rewrote_all =
            self.settings.mode == Mode::Write && self.plan.coverage() == Coverage::AllObjects;
        let sample = {
            let state = self.state.read();
            let is_known = state
                .blockers()
                .any(|blocker| blocker.reason() == Reason::WebhookFailed);
            state
                .counts()
                .filter(|_| !rewrote_all && !is_known)
                .and_then(|counts| counts.sample.clone())
        };
        if let Some(name) = sample
            && let Some(notice) = self.assessor.dead_webhook(&name).await
        {
            self.state.record(Event::Found(notice));
        }
    }
}
