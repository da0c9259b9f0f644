//! Requests about mutating admission webhooks and policies.

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations, apimachinery::pkg::apis::meta::v1::APIGroup,
};
use kube::{
    api::{GetParams, ListParams},
    core::Request,
};
use serde::Deserialize;

use super::{Cluster, Detail, Failure, Listable, Verb};

const GROUP: &str = "admissionregistration.k8s.io";

/// A MutatingWebhookConfiguration or a MutatingAdmissionPolicy.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Mutator {
    webhooks: Vec<Webhook>,
    spec: PolicySpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Webhook {
    rules: Vec<RuleWithOperations>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    match_constraints: MatchConstraints,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MatchConstraints {
    resource_rules: Vec<RuleWithOperations>,
}

impl Cluster {
    /// The rules of all mutating webhooks and policies.
    pub async fn mutating_rules(&self) -> Result<Vec<RuleWithOperations>, Failure> {
        let mut rules = self
            .rules_of(&format!("{GROUP}/v1"), "mutatingwebhookconfigurations")
            .await?;
        let request = Request::new("/apis").get(GROUP, &GetParams::default());
        let group: APIGroup = self.send(Verb::Get, request).await?.json()?;
        // Which version has the policies, if any does, depends on the server.
        for version in group.versions {
            match self
                .rules_of(&version.group_version, "mutatingadmissionpolicies")
                .await
            {
                Err(Failure::PathGone) => {}
                listed => {
                    rules.extend(listed?);
                    break;
                }
            }
        }
        Ok(rules)
    }

    async fn rules_of(
        &self,
        api_version: &str,
        plural: &str,
    ) -> Result<Vec<RuleWithOperations>, Failure> {
        let kind = Listable {
            api_version: api_version.to_owned(),
            ..Listable::core("", plural)
        };
        let rules = |Mutator { webhooks, spec }| {
            let of_webhooks = webhooks.into_iter().flat_map(|webhook| webhook.rules);
            Vec::from_iter(of_webhooks.chain(spec.match_constraints.resource_rules))
        };
        let lister = self.lister(&kind, "", ListParams::default(), Detail::Content);
        Ok(lister.collect(rules).await?.concat())
    }
}
