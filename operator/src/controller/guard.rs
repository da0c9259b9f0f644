//! Sums the records up in the one object that the guard reads.
//!
//! The API server evaluates an admission policy once for each of its parameters. With the records
//! themselves as parameters, every update of a CRD would pay for all of them.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use kube::{
    Api, CustomResource,
    core::DeserializeGuard,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use restow_crds::{StorageMigrationStatus, VersionReport};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use crate::cluster::Cluster;

/// It is installed with the guard.
pub const GUARD_CRD: &str = "removalguards.restow.dev";
const NAME: &str = "restow";
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(3);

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
}

fn why(version: &VersionReport, status: &StorageMigrationStatus) -> &'static str {
    if version.stored {
        "objects may be stored in it"
    } else if version.entries > 0 {
        "managedFields entries name it"
    } else if !status.references.is_empty() {
        "references may name it"
    } else {
        "nothing has shown that it is unused"
    }
}

/// Keeps the object as `wanted` says, whoever edits or deletes it. It ends with the sender.
pub async fn maintain(cluster: Cluster, mut wanted: watch::Receiver<RemovalGuardSpec>) {
    let api = Api::<DeserializeGuard<RemovalGuard>>::all(cluster.client());
    let mut states = watch_object(api, NAME).default_backoff().boxed();
    let mut stored = None;
    loop {
        let spec = wanted.borrow_and_update().clone();
        if stored.as_ref() != Some(&spec) {
            let content = json!({"spec": spec});
            if let Err(failure) = cluster.apply_own::<RemovalGuard>(NAME, content).await {
                let error = failure.to_string();
                tracing::warn!(error, "cannot write the RemovalGuard");
                sleep(RETRY).await;
                continue;
            }
            stored = Some(spec);
            sleep(PAUSE).await;
        }
        tokio::select! {
            biased;
            Some(state) = states.next() => if let Ok(state) = state {
                stored = state.and_then(|guard| Some(guard.0.ok()?.spec));
            },
            changed = wanted.changed() => if changed.is_err() {
                return;
            },
        }
    }
}
