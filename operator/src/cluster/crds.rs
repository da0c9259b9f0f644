//! Requests about CRDs.

use std::time::SystemTime;

use json_patch::jsonptr::Pointer;
use kube::{
    Resource as _,
    api::{GetParams, ListParams, Patch},
    core::ObjectList,
};
use serde_json::{Value, json};

use super::{
    Cluster, Failure, Verb,
    requests::{all_of, own_patch},
};
use crate::{
    fields::patch,
    plan::{Crd, CrdHead, ObjectMetadata, Proof},
};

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

    /// The CRD's `spec`, with all the rules of its schemas.
    pub async fn crd_spec(&self, name: &str) -> Result<Value, Failure> {
        let request = all_of::<CrdHead>().get(name, &GetParams::default());
        let mut crd: Value = self.send(Verb::Get, request).await?.json()?;
        Ok(crd["spec"].take())
    }

    /// Fails if the server would not take this `spec` for the CRD.
    pub async fn dry_run_crd_spec(&self, name: &str, spec: Value) -> Result<(), Failure> {
        let replace = patch::replace(Pointer::from_static("/spec"), spec);
        let body = Patch::<()>::Json(json_patch::Patch(vec![replace]));
        let request = all_of::<CrdHead>().patch_metadata(name, &own_patch().dry_run(), &body);
        self.send(Verb::DryRun, request).await.map(drop)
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
        let (mut heads, mut token) = (Vec::new(), String::new());
        loop {
            let parameters = ListParams::default()
                .labels(selector)
                .limit(Self::CRD_PAGE)
                .continue_token(&token);
            let request = all_of::<CrdHead>().list(&parameters);
            let page: ObjectList<CrdHead> = self.send(Verb::List, request).await?.json()?;
            heads.extend(page.items.into_iter().map(CrdHead::slimmed));
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(heads);
            }
        }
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
        Ok(Crd::parse(&self.send(Verb::Trim, request).await?.body)?)
    }
}
