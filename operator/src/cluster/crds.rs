//! Requests about CRDs, discovery and rights.

use std::time::SystemTime;

use http::Method;
use k8s_openapi::{
    api::authorization::v1::SelfSubjectAccessReview,
    apimachinery::pkg::apis::meta::v1::APIResourceList,
};
use kube::core::ObjectList;
use serde_json::json;

use super::{ApiRequest, Cluster, Failure, objects::METADATA};
use crate::plan::{Crd, CrdHead, OWN_MANAGER, ObjectMetadata};

const GROUP: &str = "apiextensions.k8s.io";
const PLURAL: &str = "customresourcedefinitions";

fn call(verb: &'static str, method: Method, rest: &[&str]) -> ApiRequest {
    ApiRequest::new(
        verb,
        method,
        &[&["apis", GROUP, "v1", PLURAL], rest].concat(),
    )
}

impl Cluster {
    /// CRDs can be a megabyte each.
    pub const CRD_PAGE: u32 = 10;

    /// The CRD, and the time on the server.
    pub async fn crd(&self, name: &str) -> Result<(Crd, SystemTime), Failure> {
        let reply = self.send(&call("get", Method::GET, &[name])).await?;
        Ok((reply.json()?, reply.date.unwrap_or_else(SystemTime::now)))
    }

    pub async fn crd_head(&self, name: &str) -> Result<CrdHead, Failure> {
        self.send(&call("get", Method::GET, &[name])).await?.json()
    }

    /// Whether the CRD still has this uid and generation.
    pub async fn crd_is_unchanged(&self, crd: &Crd) -> Result<bool, Failure> {
        let now = match self
            .send(&call("get", Method::GET, &[&crd.name]).accept(METADATA))
            .await
        {
            Err(Failure::Deleted) => return Ok(false),
            reply => ObjectMetadata::parse(&reply?.body)?,
        };
        Ok(now.uid == crd.uid && now.generation == crd.generation)
    }

    pub async fn crd_heads(&self, selector: &str) -> Result<Vec<CrdHead>, Failure> {
        let (mut heads, mut token) = (Vec::new(), String::new());
        loop {
            let list = call("list", Method::GET, &[])
                .query("labelSelector", selector)
                .query("continue", &token);
            let page: ObjectList<CrdHead> = self
                .send(&list.query("limit", &Self::CRD_PAGE.to_string()))
                .await?
                .json()?;
            heads.extend(page.items.into_iter().map(CrdHead::slimmed));
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(heads);
            }
        }
    }

    /// Fails with a conflict if the CRD has changed in any way since it was read.
    pub async fn trim(&self, crd: &Crd) -> Result<(), Failure> {
        let patch = json!({"metadata": {"resourceVersion": crd.resource_version}, "status": {"storedVersions": [crd.storage()]}});
        let trim =
            call("trim", Method::PATCH, &[&crd.name, "status"]).query("fieldManager", OWN_MANAGER);
        self.send(
            &trim
                .accept(METADATA)
                .body("application/merge-patch+json", &patch),
        )
        .await
        .map(drop)
    }

    /// Whether discovery shows the storage version. An unserved one may have no hash, which counts as agreeing.
    pub async fn discovery_agrees(&self, crd: &Crd, served: &str) -> Result<bool, Failure> {
        let listed: APIResourceList = match self
            .send(&ApiRequest::new(
                "get",
                Method::GET,
                &["apis", &crd.group, served],
            ))
            .await
        {
            Err(Failure::PathGone | Failure::Deleted) => return Ok(false),
            reply => reply?.json()?,
        };
        let resource = listed
            .resources
            .into_iter()
            .find(|resource| resource.name == crd.plural);
        Ok(resource.is_some_and(|resource| {
            match resource
                .storage_version_hash
                .filter(|hash| !hash.is_empty())
            {
                Some(hash) => hash == crd.storage_hash(),
                None => !crd.serves(crd.storage()),
            }
        }))
    }

    /// Fails with the first right that a sweep of this CRD needs and does not have.
    pub async fn check_rights(&self, crd: &Crd, trims: bool) -> Result<(), Failure> {
        let on_kind = ["list", "get", "patch"]
            .map(|verb| (verb, crd.group.as_str(), crd.plural.as_str(), "", ""));
        // Probes of status fields go to `/status`.
        let probes_status = crd.webhook.is_some()
            && crd
                .versions
                .iter()
                .any(|version| version.has_status_subresource);
        let on_status = probes_status.then_some((
            "patch",
            crd.group.as_str(),
            crd.plural.as_str(),
            "status",
            "",
        ));
        let on_crd = trims.then_some(("patch", GROUP, PLURAL, "status", crd.name.as_str()));
        for (verb, group, resource, subresource, name) in
            on_kind.into_iter().chain(on_status).chain(on_crd)
        {
            let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name});
            let review = ApiRequest::new(
                "review",
                Method::POST,
                &[
                    "apis",
                    "authorization.k8s.io",
                    "v1",
                    "selfsubjectaccessreviews",
                ],
            );
            let review = review.body(
                "application/json",
                &json!({"spec": {"resourceAttributes": attributes}}),
            );
            let answer: SelfSubjectAccessReview = self.send(&review).await?.json()?;
            if !answer.status.is_some_and(|status| status.allowed) {
                let slash = if subresource.is_empty() { "" } else { "/" };
                return Err(Failure::Forbidden(format!(
                    "this user cannot {verb} {resource}.{group}{slash}{subresource}"
                )));
            }
        }
        Ok(())
    }
}
