//! Requests about mutating admission webhooks and policies.

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations, apimachinery::pkg::apis::meta::v1::APIGroup,
};
use kube::{api::GetParams, core::Request};
use serde::Deserialize;

use super::{
    Cluster, Failure, ListedPage, Verb,
    requests::{collection, page},
};

const GROUP: &str = "admissionregistration.k8s.io";
const PAGE: usize = 100;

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
        let (mut rules, mut token) = (Vec::new(), String::new());
        loop {
            let request = collection(api_version, plural, None).list(&page(&token, PAGE));
            let listed: ListedPage = self.send(Verb::List, request).await?.json()?;
            for item in listed.items.iter().flatten() {
                let Mutator { webhooks, spec } = serde_json::from_str(item.get())?;
                rules.extend(webhooks.into_iter().flat_map(|webhook| webhook.rules));
                rules.extend(spec.match_constraints.resource_rules);
            }
            token = listed.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(rules);
            }
        }
    }
}
