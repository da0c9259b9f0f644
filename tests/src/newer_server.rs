//! What Kubernetes 1.36 and 1.37 do and older servers do not, so that it is tested without them.
//!
//! This follows their source: `UpdateNoErrors` in the field manager of k8s.io/apimachinery, and the
//! migration runner of the storage version migrator.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use serde_json::{Value, json};

use crate::{Kind, Proxy, Reply, Request};

const ENTRIES: &str = "/metadata/managedFields";

/// A proxy that answers patches as 1.37 does. When a conversion fails during a write, that server
/// keeps the object's entries as they were, where older ones erase them.
pub struct NewerServer {
    pub proxy: Proxy,
    failing_rewrites: Arc<AtomicUsize>,
    kept: Arc<AtomicUsize>,
}

impl NewerServer {
    pub fn for_kind(kind: &Arc<Kind>) -> Self {
        let (failing_rewrites, kept) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (weak, failing, counted) =
            (Arc::downgrade(kind), failing_rewrites.clone(), kept.clone());
        let proxy = Proxy::answering(&kind.plane.api, move |request, headers| {
            let is_apply = headers
                .iter()
                .any(|(_, value)| value.contains("apply-patch"));
            let kind = Weak::upgrade(&weak).filter(|_| request.is_patch() && !is_apply)?;
            let take_one = || {
                failing
                    .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
                    .is_ok()
            };
            let mut body = request.body.clone();
            if request.is_rewrite() && take_one() {
                // The server then has nothing but the entries that the object had.
                body["metadata"].as_object_mut()?.remove("managedFields");
                counted.fetch_add(1, Relaxed);
            }
            Some(patch(&kind, request, headers, &body, &counted))
        });
        Self {
            proxy,
            failing_rewrites,
            kept,
        }
    }

    /// A conversion fails during each of the next rewrites.
    pub fn fail_rewrites(&self, count: usize) {
        self.failing_rewrites.store(count, Relaxed);
    }

    /// How many replies have kept the entries after a failure.
    pub fn kept(&self) -> usize {
        self.kept.load(Relaxed)
    }
}

fn patch(
    kind: &Kind,
    request: &Request,
    headers: &[(&str, &str)],
    body: &Value,
    kept: &AtomicUsize,
) -> Reply {
    let path = request.uri.split('?').next().unwrap_or_default();
    let name = path
        .trim_end_matches("/status")
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let before = kind.stored(name).pointer(ENTRIES).cloned();
    let mut reply = kind
        .plane
        .api
        .exchange("PATCH", &request.uri, headers, &body.to_string());
    let asks_to_clear = body.to_string().contains("[{}]");
    let is_erased = reply.is_ok() && !asks_to_clear && reply.body.pointer(ENTRIES).is_none();
    if let Some(entries) = before.filter(|_| is_erased) {
        kept.fetch_add(1, Relaxed);
        if !request.is_dry_run() {
            kind.tamper(name, |object| {
                object["metadata"]["managedFields"] = entries.clone()
            });
        }
        reply.body["metadata"]["managedFields"] = entries;
    }
    reply
}

/// The migrator that is built into Kubernetes from 1.36.
impl Kind {
    pub fn start_builtin_migration(&self) {
        self.apply_as_migrator(json!({"conditions": [migrating("True", "MigrationRunning")]}));
    }

    /// It trims even then.
    pub fn fail_builtin_migration(&self, storage: &str) {
        let conditions = [migrating("False", "MigrationFailed")];
        self.apply_as_migrator(json!({"conditions": conditions, "storedVersions": [storage]}));
    }

    fn apply_as_migrator(&self, status: Value) {
        let query = "fieldManager=migration-runner-controller&force=true";
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "status": status,
        });
        self.plane
            .api
            .apply(&format!("{}/status?{query}", self.crd_path()), &crd)
            .ok();
    }
}

fn migrating(status: &str, reason: &str) -> Value {
    json!({"type": "StorageMigrating", "status": status, "reason": reason})
}
