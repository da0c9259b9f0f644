//! The scratch CRDs of one run, through which the server judges objects by a schema that is not
//! installed yet.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use restow_core::{
    findings::{Finding, FindingGroup, UpgradeFinding},
    release::validation::{Rule, ScratchCrd, ScratchVersion},
};
use restow_fields::digest;
use serde_json::Value;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep},
};

use crate::{
    cluster::{Cluster, Failure},
    write::crd_editor::POLL,
};

/// Makes each API group's scratch CRD when it is first needed.
#[derive(Default)]
pub struct ScratchCrds {
    /// The kinds of a group take turns with its scratch CRD.
    turns: RefCell<BTreeMap<String, Arc<Mutex<()>>>>,
    /// The digests of the drafts that the server has taken, so that a later look need not ask.
    valid: RefCell<HashSet<u64>>,
}

/// A scratch CRD that has one kind's schemas, for as long as this is held.
pub(super) struct Turn<'a> {
    cluster: &'a Cluster,
    crd: ScratchCrd,
    started: Instant,
    _lock: OwnedMutexGuard<()>,
}

impl ScratchCrds {
    /// `None` if this user may not have one, or the server does not take it.
    pub(super) async fn turn<'a>(
        &self,
        cluster: &'a Cluster,
        group: &str,
        versions: &[&ScratchVersion],
    ) -> Option<Turn<'a>> {
        let crd = ScratchCrd::for_group(group);
        cluster.may_use_scratch(&crd).await.ok()?;
        let lock = self
            .turns
            .borrow_mut()
            .entry(group.to_owned())
            .or_default()
            .clone();
        let _lock = lock.lock_owned().await;
        cluster.check_running().ok()?;
        cluster.apply_scratch(&crd, versions).await.ok()?;
        Some(Turn {
            cluster,
            crd,
            started: Instant::now(),
            _lock,
        })
    }

    /// Asks `validate` unless the server has taken this very object before.
    pub(super) async fn unless_known(
        &self,
        (version, object): (&ScratchVersion, &Value),
        validate: impl AsyncFnOnce() -> Option<BTreeSet<Rule>>,
    ) -> Option<BTreeSet<Rule>> {
        let key = digest(ScratchCrd::for_group("").draft_of(object, version));
        if self.valid.borrow().contains(&key) {
            return Some(BTreeSet::new());
        }
        let broken = validate().await?;
        self.valid
            .borrow_mut()
            .extend(broken.is_empty().then_some(key));
        Some(broken)
    }

    /// Also deletes those that an earlier run has left. No stop cancels this.
    pub async fn delete(cluster: &Cluster, groups: BTreeSet<&String>) -> Vec<FindingGroup> {
        let (cluster, mut notices) = (cluster.unstoppable(), Vec::new());
        for crd in groups.into_iter().map(|group| ScratchCrd::for_group(group)) {
            let (name, started) = (crd.name(), Instant::now());
            let exists = async || cluster.first_contact().crd_head(&name).await.is_ok();
            if !exists().await {
                continue;
            }
            match cluster.delete_scratch(&crd).await {
                Ok(()) | Err(Failure::Deleted) => {
                    while exists().await && started.elapsed() < cluster.patience() {
                        sleep(POLL).await;
                    }
                }
                Err(failure) => {
                    let (crd, cause) = (name, failure.to_string());
                    notices
                        .push(Finding::from(UpgradeFinding::ScratchCrdKept { crd, cause }).into());
                }
            }
        }
        notices
    }
}

impl Turn<'_> {
    /// The rules that refuse the object. `None` if the server has not said.
    pub async fn validate(
        &self,
        version: &ScratchVersion,
        object: &Value,
    ) -> Option<BTreeSet<Rule>> {
        loop {
            match self.cluster.validate(&self.crd, version, object).await {
                Err(Failure::PathGone) if self.started.elapsed() < self.cluster.patience() => {
                    self.cluster.unless_stopped(sleep(POLL)).await.ok()?;
                }
                answer => return answer.ok(),
            }
        }
    }
}
