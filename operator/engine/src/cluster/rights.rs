//! Asks the server whether restow has the rights that it is about to need.

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{Resource as _, api::PostParams};
use restow_core::{
    model::{Crd, CrdHead, ObjectName, Resource, split_api_version},
    release::validation::ScratchCrd,
};
use serde::Serialize;
use serde_json::json;

use super::{Cluster, Failure, Listable, Verb, requests::all_of};

#[derive(Clone, Copy, Default, Serialize)]
struct Right<'a> {
    verb: &'a str,
    group: &'a str,
    resource: &'a str,
    subresource: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl Cluster {
    /// Fails with the first right that a sweep needs and does not have.
    pub async fn may_sweep(&self, resource: &Resource) -> Result<(), Failure> {
        let on_objects = Right {
            group: &resource.group,
            resource: &resource.plural,
            ..Right::default()
        };
        for verb in ["list", "get", "patch"] {
            self.require(Right { verb, ..on_objects }).await?;
        }
        // Probes of status fields go to `/status`.
        let has_status = resource
            .versions
            .iter()
            .any(|version| version.has_status_subresource);
        if resource.webhook.is_some() && has_status {
            self.require(Right {
                verb: "patch",
                subresource: "status",
                ..on_objects
            })
            .await?;
        }
        Ok(())
    }

    pub async fn may_trim(&self, crd: &Crd) -> Result<(), Failure> {
        self.may_patch_crd(crd, "status").await
    }

    pub async fn may_edit(&self, crd: &Crd) -> Result<(), Failure> {
        self.may_patch_crd(crd, "").await
    }

    /// A scratch CRD is made only by someone who can use it, and take it away again.
    pub async fn may_use_scratch(&self, scratch: &ScratchCrd) -> Result<(), Failure> {
        let on_drafts = Right {
            verb: "create",
            group: &scratch.group,
            resource: ScratchCrd::PLURAL,
            ..Right::default()
        };
        let on_crd = Right {
            verb: "delete",
            group: &CrdHead::group(&()),
            resource: &CrdHead::plural(&()),
            name: &scratch.name(),
            ..Right::default()
        };
        self.require(on_drafts).await?;
        self.require(on_crd).await
    }

    async fn may_patch_crd(&self, crd: &Crd, subresource: &str) -> Result<(), Failure> {
        let right = Right {
            verb: "patch",
            group: &CrdHead::group(&()),
            resource: &CrdHead::plural(&()),
            subresource,
            namespace: "",
            name: &crd.name,
        };
        self.require(right).await
    }

    /// An empty namespace or name stands for all of them.
    pub async fn may_change(&self, kind: &Listable, object: &ObjectName) -> Result<(), Failure> {
        let (group, _) = split_api_version(&kind.api_version);
        for verb in ["get", "patch"] {
            let right = Right {
                verb,
                group,
                resource: &kind.plural,
                subresource: "",
                namespace: &object.namespace,
                name: &object.name,
            };
            self.require(right).await?;
        }
        Ok(())
    }

    async fn require(&self, right: Right<'_>) -> Result<(), Failure> {
        let review = serde_json::to_vec(&json!({"spec": {"resourceAttributes": right}}))?;
        if self.known().rights.borrow().contains(&review) {
            return Ok(());
        }
        let request =
            all_of::<SelfSubjectAccessReview>().create(&PostParams::default(), review.clone());
        let answer: SelfSubjectAccessReview =
            self.send(Verb::AccessReview, request).await?.json()?;
        if answer.status.is_some_and(|status| status.allowed) {
            self.known().rights.borrow_mut().insert(review);
            return Ok(());
        }
        let Right {
            verb,
            group,
            resource,
            subresource,
            ..
        } = right;
        let (dot, slash) = (
            if group.is_empty() { "" } else { "." },
            if subresource.is_empty() { "" } else { "/" },
        );
        Err(Failure::Forbidden(format!(
            "this user cannot {verb} {resource}{dot}{group}{slash}{subresource}"
        )))
    }
}
