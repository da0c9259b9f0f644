//! Requests about CRDs.

use std::{collections::BTreeSet, time::SystemTime};

use json_patch::{PatchOperation, jsonptr::Pointer};
use kube::{
    Resource as _,
    api::{GetParams, ListParams, Patch},
};
use restow_core::{
    model::{Crd, CrdHead, Entry, ObjectMetadata},
    proof::Proof,
    release::Definition,
};
use restow_fields::patch;
use serde_json::json;

use super::{
    Cluster, Detail, Failure, Listable, Persistence, Verb,
    requests::{BuiltRequest, all_of, own_patch, own_post},
};

const MAX_UNKNOWN_CHARS: usize = 500;
const ENTRIES: &Pointer = Pointer::from_static("/metadata/managedFields");

fn unchanged_since(crd: &Definition) -> PatchOperation {
    let read = crd.json()["metadata"]["resourceVersion"].clone();
    patch::replace(Pointer::from_static("/metadata/resourceVersion"), read)
}

fn dry_run_of_spec(crd: &Definition) -> BuiltRequest {
    let replace = patch::replace(Pointer::from_static("/spec"), crd.json()["spec"].clone());
    let body = Patch::<()>::Json(json_patch::Patch(vec![replace]));
    all_of::<CrdHead>().patch_metadata(crd.name(), &own_patch().dry_run(), &body)
}

fn creation(crd: &Definition, persistence: Persistence) -> BuiltRequest {
    all_of::<CrdHead>().create(&own_post(persistence), crd.json().to_string().into_bytes())
}

impl Cluster {
    /// CRDs can be a megabyte each.
    pub const CRD_PAGE: u32 = 10;

    /// The CRD, and the time on the server.
    pub async fn crd(&self, name: &str) -> Result<(Crd, SystemTime), Failure> {
        let reply = self
            .send(
                Verb::Get,
                all_of::<CrdHead>().get(name, &GetParams::default()),
            )
            .await?;
        Ok((
            Crd::parse(&reply.body)?,
            reply.date.unwrap_or_else(SystemTime::now),
        ))
    }

    /// Fails if the server would not take this CRD's `spec` in place of the installed one's.
    pub async fn dry_run_crd_spec(&self, crd: &Definition) -> Result<(), Failure> {
        let sent = self.send(Verb::DryRun, dry_run_of_spec(crd)).await;
        sent.map(drop).map_err(Failure::quoting_server)
    }

    /// The server's words for the fields of this CRD that it would drop. `None` also if it is not
    /// asked, for want of rights.
    pub async fn unknown_fields(&self, crd: &Definition, is_installed: bool) -> Option<String> {
        let request = match is_installed {
            true => dry_run_of_spec(crd),
            false => creation(crd, Persistence::DryRun),
        };
        // kube has this parameter only for a patch.
        let mut request = request.ok()?;
        *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri())
            .parse()
            .ok()?;
        let message = match self.send(Verb::DryRun, Ok(request)).await.err()? {
            Failure::Invalid(causes) => causes.into_iter().next()?.message,
            Failure::Internal(400, message) => message.unmasked().to_owned(),
            _ => return None,
        };
        let (_, fields) = message.rsplit_once("strict decoding error: ")?;
        Some(format!("{fields:.MAX_UNKNOWN_CHARS$}"))
    }

    pub async fn definition(&self, name: &str) -> Result<Definition, Failure> {
        let request = all_of::<CrdHead>().get(name, &GetParams::default());
        self.send(Verb::Get, request).await?.json()
    }

    /// Gives the CRD as it is afterwards. Fails with a conflict if it is no longer `now`.
    pub async fn edit_definition(
        &self,
        now: &Definition,
        wanted: &Definition,
        persistence: Persistence,
    ) -> Result<Definition, Failure> {
        let mut operations = vec![unchanged_since(now)];
        for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
            let value = wanted.json().pointer(part).cloned();
            operations.extend(value.map(|value| patch::add(Pointer::from_static(part), value)));
        }
        operations.extend(
            now.entries_for_edit()
                .map(|entries| patch::add(ENTRIES, json!(entries))),
        );
        self.patch_definition(now, operations, persistence).await
    }

    pub async fn set_crd_entries(
        &self,
        now: &Definition,
        entries: &[Entry],
    ) -> Result<Definition, Failure> {
        let operations = vec![unchanged_since(now), patch::add(ENTRIES, json!(entries))];
        self.patch_definition(now, operations, Persistence::Store)
            .await
    }

    async fn patch_definition(
        &self,
        now: &Definition,
        operations: Vec<PatchOperation>,
        persistence: Persistence,
    ) -> Result<Definition, Failure> {
        let (verb, parameters) = match persistence {
            Persistence::Store => (Verb::EditCrd, own_patch()),
            Persistence::DryRun => (Verb::DryRun, own_patch().dry_run()),
        };
        let body = Patch::<()>::Json(json_patch::Patch(operations));
        let request = all_of::<CrdHead>().patch(now.name(), &parameters, &body);
        let sent = self.send(verb, request).await;
        sent.map_err(Failure::quoting_server)?.json()
    }

    pub async fn create_definition(
        &self,
        crd: &Definition,
        persistence: Persistence,
    ) -> Result<(), Failure> {
        let verb = if persistence == Persistence::Store {
            Verb::EditCrd
        } else {
            Verb::DryRun
        };
        let sent = self.send(verb, creation(crd, persistence)).await;
        sent.map(drop).map_err(Failure::quoting_server)
    }

    /// Makes `status.storedVersions` name these versions too, and all that were in doubt: restow
    /// becomes the owner of the list, and so vouches for it.
    pub async fn add_stored_versions(&self, crd: &Crd, versions: &[String]) -> Result<(), Failure> {
        let possible = crd.stored.possible(&crd.resource);
        let all = BTreeSet::from_iter(possible.chain(versions.iter().map(String::as_str)));
        let body = Patch::Merge(json!({
            "metadata": {"resourceVersion": crd.resource_version},
            "status": {"storedVersions": all},
        }));
        let request =
            all_of::<CrdHead>().patch_subresource("status", &crd.name, &own_patch(), &body);
        self.send(Verb::EditCrd, request).await.map(drop)
    }

    pub async fn crd_head(&self, name: &str) -> Result<CrdHead, Failure> {
        self.send(
            Verb::Get,
            all_of::<CrdHead>().get(name, &GetParams::default()),
        )
        .await?
        .json()
    }

    /// Whether the CRD still has this uid and generation.
    pub async fn crd_is_unchanged(&self, crd: &Crd) -> Result<bool, Failure> {
        let request = all_of::<CrdHead>().get_metadata(&crd.name, &GetParams::default());
        let now = match self.send(Verb::Get, request).await {
            Err(Failure::Deleted) => return Ok(false),
            reply => ObjectMetadata::parse(&reply?.body)?,
        };
        Ok(now.uid == crd.uid && now.generation == crd.generation)
    }

    pub async fn crd_heads(&self, selector: &str) -> Result<Vec<CrdHead>, Failure> {
        let selectors = ListParams::default().labels(selector);
        let lister = self.lister(&Listable::crds(), "", selectors, Detail::Content);
        lister.collect(CrdHead::slimmed).await
    }

    /// Gives the CRD as it is afterwards. Fails with a conflict if the CRD has changed in any way
    /// since it was read.
    ///
    /// restow ends up owning `status.storedVersions`, which is how the proof is recorded.
    pub async fn trim(&self, crd: &Crd, _proof: &Proof) -> Result<Crd, Failure> {
        let body = json!({
            "apiVersion": CrdHead::api_version(&()),
            "kind": CrdHead::kind(&()),
            "metadata": {"name": crd.name, "resourceVersion": crd.resource_version},
            "status": {"storedVersions": [crd.resource.storage()]},
        });
        // A patch that leaves the list as it is takes no ownership, and an apply does.
        let (parameters, patch) = match crd.stored.unproven {
            Some(_) => (own_patch().force(), Patch::Apply(body)),
            None => (own_patch(), Patch::Merge(body)),
        };
        let request =
            all_of::<CrdHead>().patch_subresource("status", &crd.name, &parameters, &patch);
        let sent = self.send(Verb::Trim, request).await;
        Ok(Crd::parse(&sent.map_err(Failure::quoting_server)?.body)?)
    }
}
