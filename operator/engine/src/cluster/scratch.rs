//! Requests about a scratch CRD, and the dry runs that are sent to it.

use std::collections::BTreeSet;

use kube::api::{DeleteParams, Patch};
use restow_core::{
    model::CrdHead,
    release::validation::{Rule, ScratchCrd, ScratchVersion},
};
use serde_json::Value;

use super::{
    Cluster, Failure, Persistence, Verb,
    requests::{all_of, collection, metadata_reply, own_patch, own_post},
    validation::broken_rules,
};

impl Cluster {
    /// It is an apply, since a role can limit that to one name, and cannot limit a create.
    pub async fn apply_scratch(
        &self,
        scratch: &ScratchCrd,
        versions: &[&ScratchVersion],
    ) -> Result<(), Failure> {
        let now = match self.definition(&scratch.name()).await {
            Err(Failure::Deleted) => None,
            now => Some(now?),
        };
        let crd = Patch::Apply(scratch.with_versions(versions, now.as_ref()));
        let request =
            all_of::<CrdHead>().patch_metadata(&scratch.name(), &own_patch().force(), &crd);
        // A stop must not leave it under way, to land after the CRD was looked for.
        self.unstoppable()
            .send(Verb::EditCrd, request)
            .await
            .map(drop)
    }

    pub async fn delete_scratch(&self, scratch: &ScratchCrd) -> Result<(), Failure> {
        let request = all_of::<CrdHead>().delete(&scratch.name(), &DeleteParams::default());
        self.send(Verb::EditCrd, request).await.map(drop)
    }

    /// The rules of this version that refuse the object.
    pub async fn validate(
        &self,
        scratch: &ScratchCrd,
        version: &ScratchVersion,
        object: &Value,
    ) -> Result<BTreeSet<Rule>, Failure> {
        let api_version = format!("{}/{}", scratch.group, version.name);
        let draft = serde_json::to_vec(&scratch.draft_of(object, version))?;
        let request = collection(&api_version, ScratchCrd::PLURAL, None)
            .create(&own_post(Persistence::DryRun), draft);
        match self.send(Verb::DryRun, metadata_reply(request)).await {
            Err(Failure::Invalid(causes)) => Ok(broken_rules(&causes, &version.schema)),
            sent => sent.map(|_| BTreeSet::new()),
        }
    }
}
