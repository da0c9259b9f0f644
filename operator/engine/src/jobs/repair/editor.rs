//! Edits an object of any kind, through the writer of that kind.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use restow_core::{
    findings::{Finding, ReferenceFinding},
    model::{Mode, Options, VersionPlan, permanent_entries},
    rewrite::Edit,
};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::{
    cluster::{Cluster, Failure},
    references::AnyObject,
    write::{WriteError, Writer},
};

type WriterOrBlockers<'a> = Result<Rc<Writer<'a>>, Vec<Finding>>;

/// Makes one edit after another, each through the writer of the object's kind.
pub struct Editor<'a> {
    pub cluster: &'a Cluster,
    mode: Mode,
    backup: Option<&'a Path>,
    /// By the name of each kind.
    writers: Mutex<BTreeMap<String, WriterOrBlockers<'a>>>,
}

impl<'a> Editor<'a> {
    pub fn new(cluster: &'a Cluster, mode: Mode, backup: Option<&'a Path>) -> Self {
        Self {
            cluster,
            mode,
            backup,
            writers: Mutex::default(),
        }
    }

    /// `change` gives the merge patch for the object as it is. Gives whether there was one. Fails
    /// with no finding if the run is stopped.
    pub async fn edit(
        &self,
        object: &AnyObject,
        change: impl Fn(&Value) -> Result<Option<Value>, Finding>,
    ) -> Result<bool, Vec<Finding>> {
        let writer = self.writer_of(object).await?;
        let VersionPlan {
            resource, target, ..
        } = &writer.plan;
        let through = match resource.is_built_in() {
            true => resource.version_in(&object.kind.api_version),
            false => target,
        };
        let attempt = async || {
            let live = match writer.read(through, &object.name).await {
                Err(Failure::Deleted) => return Ok(false),
                live => live?,
            };
            if live.metadata.deletion_timestamp.is_some() && live.metadata.finalizers.is_empty() {
                // It is on its way out, and a write could delete it early.
                return Ok(false);
            }
            let Some(patch) = change(&live.view.content)? else {
                return writer.give_back(through, live).await.map(|()| false);
            };
            let mut content = live.view.content.clone();
            json_patch::merge(&mut content, &patch);
            let edit = Edit {
                through,
                name: &object.name,
                entries: permanent_entries(&live.metadata.entries),
                live: Some(live),
                content,
            };
            let tried = writer.try_edit(edit).await?;
            writer.edit(tried).await.map(|()| true)
        };
        writer.until_no_conflict(attempt).await.map_err(findings)
    }

    async fn writer_of(&self, object: &AnyObject) -> WriterOrBlockers<'a> {
        let mut writers = self.writers.lock().await;
        if let Some(known) = writers.get(&object.kind.name) {
            return known.clone();
        }
        let writer = self.plan_for(object).await.map_err(findings).map(|plan| {
            let on_damage = Box::new(|_, _| ());
            Rc::new(Writer::new(
                self.cluster,
                plan,
                self.mode,
                self.backup,
                on_damage,
            ))
        });
        writers.insert(object.kind.name.clone(), writer.clone());
        writer
    }

    /// Any write stores a custom resource anew, and only a migration checks what that loses.
    async fn plan_for(&self, object: &AnyObject) -> Result<VersionPlan, WriteError> {
        let (kind, is_namespaced) = (&object.kind.name, !object.name.namespace.is_empty());
        let Some(crd) = self.cluster.crd_of(kind).await? else {
            return Ok(VersionPlan::without_versions(kind, is_namespaced));
        };
        let plan = crd.version_plan(Options::default());
        let (resource, target) = (&plan.resource, plan.target.as_str());
        if let Some(obstacle) = plan.obstacle().filter(|_| resource.is_moving()) {
            return Err(obstacle.into());
        }
        let can_lose = |from: &str, to: &str| {
            from != to && (resource.webhook.is_some() || plan.has_gaps(from, to))
        };
        if plan
            .possibly_stored()
            .any(|stored| can_lose(stored, target) || can_lose(stored, resource.storage()))
        {
            let finding = ReferenceFinding::DependentNotMigrated { crd: kind.clone() };
            return Err(Finding::Reference(finding).into());
        }
        Ok(plan)
    }
}

fn findings(error: WriteError) -> Vec<Finding> {
    let finding = match error {
        WriteError::WouldLoseValues { paths, .. } => {
            ReferenceFinding::RepairWouldChangeValues { paths }
        }
        WriteError::WouldLoseEntries => ReferenceFinding::RepairWouldChangeOwners,
        WriteError::Refused { cause } => ReferenceFinding::RepairRefused { cause },
        WriteError::Unfinished => ReferenceFinding::RepairUnfinished,
        _ => return error.into_findings(),
    };
    vec![Finding::Reference(finding)]
}
