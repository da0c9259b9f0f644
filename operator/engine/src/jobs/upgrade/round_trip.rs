//! Shows an object's trip to a version that is not stored yet, and back.
//!
//! No dry run can do that alone. The server makes the trip only in an apply by a manager whose entry
//! is in that version, so the object is first given such entries, in a real write. They must not
//! outlive the version, and any later rewrite drops them.

use std::{cell::RefCell, path::Path};

use restow_core::{
    findings::{Finding, FindingGroup, FindingGroups, Severity},
    model::{
        Crd, Endpoint, Mode, ObjectMetadata, ObjectName, Options, ROUND_TRIP_MANAGER, Version,
        VersionPlan,
    },
    rewrite::{Due, Returned},
};
use restow_crds::ManagedFields;
use serde_json::Value;

use super::UpgradeJob;
use crate::{
    assess::{AssessedObject, Assessor, Pager},
    cluster::{Cluster, Failure},
    write::Writer,
};

/// Gives objects the entries for a round trip, and takes those away again.
pub struct RoundTrips<'a> {
    cluster: &'a Cluster,
    /// No stop reaches these two, so that every trip that has begun is ended.
    assessor: Assessor<'a>,
    ending: Writer<'a>,
    /// It alone saves the objects, as they are before any entry of restow's.
    beginning: Writer<'a>,
}

pub fn has_round_trip_entries(object: &ObjectMetadata) -> bool {
    object
        .entries
        .iter()
        .any(|entry| entry.manager == ROUND_TRIP_MANAGER)
}

impl UpgradeJob<'_> {
    /// Its rewrites leave every entry in the version that it is in.
    pub(super) fn plan_of_trial(&self, crd: &Crd) -> VersionPlan {
        crd.version_plan(Options {
            managed_fields: ManagedFields::Keep,
            allow_loss: self.options.allow_loss.clone(),
            ..Options::default()
        })
    }

    pub(super) async fn end_round_trips(&self, cluster: &Cluster, crd: &Crd) -> Vec<FindingGroup> {
        let (plan, found) = (
            self.plan_of_trial(crd),
            RefCell::new(FindingGroups::default()),
        );
        let trips = RoundTrips::new(cluster, &plan, None);
        let end = async |name: &ObjectName, listed: Result<AssessedObject<'_>, _>| {
            if listed.is_ok_and(|listed| has_round_trip_entries(&listed.object)) {
                let findings = trips.end(name).await;
                found.borrow_mut().add(Some(name), &findings);
            }
        };
        let pager = Pager::new(
            trips.assessor.objects.clone(),
            &plan,
            Vec::new(),
            String::new(),
        );
        // If the kind cannot be listed, the check that follows says so.
        let _ = pager.for_each(self.sweep.concurrency, end).await;
        found.take().list()
    }
}

impl<'a> RoundTrips<'a> {
    pub fn new(cluster: &'a Cluster, plan: &'a VersionPlan, backup: Option<&'a Path>) -> Self {
        let writer = |cluster: &Cluster, backup| {
            Writer::new(
                cluster,
                plan.clone(),
                Mode::Write,
                backup,
                Box::new(|_, _| ()),
            )
        };
        Self {
            cluster,
            assessor: Assessor::new(&cluster.unstoppable(), plan, Mode::Write),
            ending: writer(&cluster.unstoppable(), None),
            beginning: writer(cluster, backup),
        }
    }

    /// Gives what has kept the object from getting its entries.
    pub async fn begin(&self, name: &ObjectName, to: &Version) -> Vec<Finding> {
        let api_version = self.assessor.plan.resource.api_version(&to.name);
        self.rewrite(name, Some(&api_version)).await
    }

    pub async fn end(&self, name: &ObjectName) -> Vec<Finding> {
        self.rewrite(name, None).await
    }

    async fn rewrite(&self, name: &ObjectName, trip_to: Option<&str>) -> Vec<Finding> {
        let rewrite = async |mut assessed: AssessedObject<'_>| {
            if has_round_trip_entries(&assessed.object) == trip_to.is_some() {
                return Ok(Vec::new());
            }
            let due = Due {
                may_be_stored_as_old: true,
                returned: Returned::Nobody,
            };
            let planned = self.assessor.plan_object(&mut assessed, &due).await?;
            let Some(mut rewrite) = planned.rewrite else {
                return Ok(planned.findings);
            };
            let mut writer = &self.ending;
            if let Some(api_version) = trip_to {
                rewrite.allow_round_trip(api_version);
                writer = &self.beginning;
            }
            writer.rewrite(&mut assessed, &rewrite).await
        };
        let (read, target) = (self.assessor.read(name).await, &self.assessor.plan.target);
        let mut findings = self.assessor.findings((name, read), target, rewrite).await;
        findings.retain(Finding::blocks);
        if findings
            .iter()
            .any(|it| it.severity() >= Severity::StopsSweep)
        {
            self.cluster.stop().cancel();
        }
        findings
    }

    /// `content` as it comes back. The main resource and the status each let only their own part
    /// make the trip.
    pub async fn make(
        &self,
        from: &Version,
        name: &ObjectName,
        content: &Value,
    ) -> Result<Value, Failure> {
        let through = async |endpoint| {
            self.cluster.check_running()?;
            let objects = &self.assessor.objects;
            let reply = objects
                .round_trip(&from.name, name, content, endpoint)
                .await?;
            // Of the two entries, the other is left in the reply. Without them, no trip was made.
            match has_round_trip_entries(&ObjectMetadata::parse(&reply)?) {
                true => Ok(serde_json::from_slice::<Value>(&reply)?),
                false => Err(Failure::Conflict(Vec::new())),
            }
        };
        let mut reply = through(Endpoint::Main).await?;
        if from.has_status_subresource {
            reply["status"] = through(Endpoint::Status).await?["status"].take();
        }
        Ok(reply)
    }
}
