//! Sums the records up in the one object that the guard reads.
//!
//! The API server evaluates an admission policy once for each of its parameters. With the records
//! themselves as parameters, every update of a CRD would pay for all of them.
//!
//! A record can be deleted, or its write refused. So the versions that entries name, or may name
//! unseen, also come straight from the workers.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use kube::{
    Api, CustomResource,
    core::DeserializeGuard,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use restow_core::findings::Reason;
use restow_crds::{StorageMigrationStatus, VersionReport};
use restow_engine::{
    cluster::{Cluster, Failure},
    migration::Snapshot,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::status::is_unlisted;

/// It is installed with the guard.
pub const GUARD_CRD: &str = "removalguards.restow.dev";
const NAME: &str = "restow";
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(3);
const NAMED_BY_ENTRIES: &str = "managedFields entries name it";
const UNSEEN: &str = "the operator may not list the objects, so add their API group to its role";

/// The versions of all CRDs that the admission policy refuses to remove.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, CustomResource)]
#[kube(group = "restow.dev", version = "v1alpha1", kind = "RemovalGuard")]
#[kube(schema = "disabled")]
pub struct RemovalGuardSpec {
    /// By name.
    crds: BTreeMap<String, HeldVersions>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct HeldVersions {
    uid: String,
    /// Why each is not removable.
    versions: BTreeMap<String, String>,
}

impl RemovalGuardSpec {
    pub fn add(&mut self, crd: &str, status: &StorageMigrationStatus) {
        let all = status.report.versions.iter();
        let held = all.filter(|version| version.defined && !version.removable);
        let held = HeldVersions {
            uid: status.crd_uid.clone(),
            versions: held
                .map(|version| (version.name.clone(), why(version, status).to_owned()))
                .collect(),
        };
        self.crds.insert(crd.to_owned(), held);
    }

    /// Holds just these versions of the CRD, each for its reason. Says whether that is news.
    pub fn hold(&mut self, crd: &str, uid: &str, versions: BTreeMap<String, String>) -> bool {
        if versions.is_empty() {
            return self.crds.remove(crd).is_some();
        }
        let held = HeldVersions {
            uid: uid.to_owned(),
            versions,
        };
        self.crds.insert(crd.to_owned(), held.clone()) != Some(held)
    }

    /// A record knows more, so its reasons stay, unless it is about an earlier CRD of that name.
    fn with(mut self, seen: &Self) -> Self {
        for (crd, seen) in &seen.crds {
            let mut held = seen.clone();
            let recorded = self.crds.remove(crd).filter(|it| it.uid == seen.uid);
            held.versions
                .extend(recorded.into_iter().flat_map(|it| it.versions));
            self.crds.insert(crd.clone(), held);
        }
        self
    }
}

/// With their reasons. The server itself holds the storage version.
pub fn held_without_record(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let is_unseen = snapshot.has_blocker(Reason::Forbidden) && !snapshot.is_counted;
    let others = snapshot.versions.iter();
    let others = others.filter(|it| it.defined && it.name != snapshot.storage_version);
    let held = others.filter(|it| is_unseen || it.entries > 0);
    let reason = if is_unseen { UNSEEN } else { NAMED_BY_ENTRIES };
    held.map(|it| (it.name.clone(), reason.to_owned()))
        .collect()
}

fn why(version: &VersionReport, status: &StorageMigrationStatus) -> &'static str {
    if version.stored {
        "objects may be stored in it"
    } else if version.entries > 0 {
        NAMED_BY_ENTRIES
    } else if is_unlisted(&status.report) {
        UNSEEN
    } else if !status.references.is_empty() {
        "references may name it"
    } else {
        "nothing has shown that it is unused"
    }
}

/// Keeps the object as the records and the workers say, whoever edits or deletes it. It ends with
/// the sender of `recorded`.
pub async fn maintain(
    cluster: Cluster,
    mut recorded: watch::Receiver<RemovalGuardSpec>,
    mut seen: watch::Receiver<RemovalGuardSpec>,
) {
    let api = Api::<DeserializeGuard<RemovalGuard>>::all(cluster.client());
    let mut states = watch_object(api, NAME).default_backoff().boxed();
    let mut stored = None;
    loop {
        let spec = recorded.borrow_and_update().clone();
        let spec = spec.with(&seen.borrow_and_update());
        if stored.as_ref() != Some(&spec) {
            let content = json!({"spec": spec});
            match cluster.apply_own::<RemovalGuard>(NAME, content).await {
                Ok(()) => stored = Some(spec),
                Err(Failure::Stopped) => return,
                Err(failure) => {
                    let error = failure.to_string();
                    tracing::warn!(error, "cannot write the RemovalGuard");
                    sleep(RETRY).await;
                    continue;
                }
            }
            sleep(PAUSE).await;
        }
        tokio::select! {
            biased;
            Some(state) = states.next() => if let Ok(state) = state {
                stored = state.and_then(|guard| Some(guard.0.ok()?.spec));
            },
            Ok(()) = seen.changed() => {}
            changed = recorded.changed() => if changed.is_err() {
                return;
            },
        }
    }
}
