//! Stores every object of a built-in resource anew. It is a CRD's sweep, with nothing to trim.

use std::{convert::Infallible, rc::Rc, time::Duration};

use restow_core::{
    findings::{Finding, ResourceFinding},
    model::{Mode, Options, Origin, Resource, StoredVersions, Version, VersionPlan},
    proof::{Event, Fingerprint, RoundScope, SweepState},
};
use restow_crds::State;
use restow_fields::{OpenApi, Schema};
use tokio::time::{Instant, sleep};

use super::Served;
use crate::{
    cluster::{Cluster, Failure},
    migration::{Rounds, Snapshot},
    sweep::{SharedState, Sweep, SweepSettings},
};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);
const AGREEMENT_POLL: Duration = Duration::from_secs(1);

/// Sweeps one built-in resource, once the API servers agree on its encoding.
pub struct BuiltInMigration {
    pub plan: VersionPlan,
    settings: SweepSettings,
    /// The `apiVersion` of the StorageVersion API, if the servers have it.
    storage_versions: Option<String>,
    /// What they had agreed on when the sweep began.
    encoding: Option<String>,
    state: SharedState,
}

impl BuiltInMigration {
    pub fn new(
        served: &Served,
        open_api: Option<&OpenApi>,
        options: Options,
        settings: SweepSettings,
        storage_versions: Option<String>,
    ) -> Self {
        let schema = open_api.and_then(|document| {
            document.schema_of(&served.group, &served.version, &served.resource.kind)
        });
        let mut resource = Resource {
            group: served.group.clone(),
            kind: served.resource.kind.clone(),
            plural: served.resource.name.clone(),
            namespaced: served.resource.namespaced,
            versions: Vec::new(),
            webhook: None,
            has_unreadable_schema: false,
            origin: Origin::BuiltIn {
                has_schema: schema.is_some(),
                served: served.api_versions.clone(),
            },
        };
        // The server converts between its versions with no loss, so one is enough.
        resource.versions.push(Version {
            name: served.version.clone(),
            served: true,
            storage: true,
            deprecated: false,
            is_closed: false,
            has_closed_fields: false,
            is_brought_back: false,
            is_read_only: false,
            has_status_subresource: false,
            schema: schema.unwrap_or_else(|| Schema::any().clone()),
        });
        let stored = StoredVersions {
            listed: vec![served.version.clone()],
            unproven: None,
        };
        let plan = VersionPlan::new(Rc::new(resource), stored, served.version.clone(), options);
        let state = SweepState::new(Fingerprint::default(), settings.mode, plan.coverage());
        Self {
            plan,
            settings,
            storage_versions,
            encoding: None,
            state: SharedState::new(state),
        }
    }

    /// Fails with the blocker if the API servers do not agree in time.
    async fn agreed_encoding(
        &self,
        cluster: &Cluster,
        show: &dyn Fn(Snapshot),
    ) -> Result<Option<String>, Finding> {
        let (Some(api_version), Mode::Write) = (&self.storage_versions, self.settings.mode) else {
            return Ok(None);
        };
        let (resource, started) = (&self.plan.resource, Instant::now());
        loop {
            let published = cluster
                .common_encoding(api_version, &resource.group, &resource.plural)
                .await;
            match published.map_err(|failure| failure.finding())? {
                None => return Ok(None),
                Some(Some(common)) => return Ok(Some(common)),
                Some(None) if started.elapsed() > cluster.patience() => {
                    return Err(ResourceFinding::ServersDisagree.into());
                }
                Some(None) => {}
            }
            show(Snapshot {
                waiting_for: "the API servers to agree on an encoding".to_owned(),
                ..self.snapshot(State::Settling)
            });
            let _ = cluster.unless_stopped(sleep(AGREEMENT_POLL)).await;
        }
    }

    async fn sweep(&mut self, cluster: &Cluster, show: &dyn Fn(Snapshot)) -> Result<(), Finding> {
        if !self.state.read().is_settled() {
            self.encoding = self.agreed_encoding(cluster, show).await?;
            self.state.renew_patience();
            self.state.record(Event::Settled);
        }
        // The sweep stops this one when it meets what would hit the next object too.
        let own = cluster.until(cluster.stop().child_token());
        let sweep = Sweep::new(&own, &self.plan, &self.settings, &self.state);
        tokio::select! {
            biased;
            _ = sweep.run(RoundScope::Retry) => {}
            never = self.report(show) => match never {},
        }
        if self.state.read().is_clear()
            && self.agreed_encoding(&cluster.first_contact(), show).await? != self.encoding
        {
            return Err(ResourceFinding::ServersDisagree.into());
        }
        Ok(())
    }

    async fn report(&self, show: &dyn Fn(Snapshot)) -> Infallible {
        loop {
            show(self.snapshot(State::Sweeping));
            let _ = tokio::time::timeout(PROGRESS_EVERY, self.state.next_damage()).await;
        }
    }

    fn snapshot(&self, state: State) -> Snapshot {
        let sweep = self.state.read();
        Snapshot {
            state,
            target_version: self.plan.target.clone(),
            objects: sweep.object_counts(),
            is_complete: sweep.is_complete(),
            converted_managers: sweep.converted(),
            findings: sweep.findings(&[]),
            may_clear_by_itself: sweep.may_clear_by_itself(),
            ..Snapshot::default()
        }
    }
}

impl Rounds for BuiltInMigration {
    async fn next_round(
        &mut self,
        cluster: &Cluster,
        show: &dyn Fn(Snapshot),
    ) -> Result<Snapshot, Failure> {
        self.state.record(Event::RoundStarted(RoundScope::Retry));
        let swept = self.sweep(cluster, show).await;
        if cluster.check_running().is_err() && !self.state.read().is_halted() {
            return Ok(self.snapshot(State::Stopped));
        }
        if let Err(finding) = swept {
            self.state.record(Event::Found(finding));
        }
        let is_clear = self.state.read().is_clear();
        Ok(self.snapshot(match self.settings.mode {
            _ if !is_clear => State::Blocked,
            Mode::Write => State::Done,
            Mode::DryRun | Mode::Observe => State::Due,
        }))
    }

    fn time_without_progress(&self) -> Duration {
        self.state.time_without_progress()
    }
}
