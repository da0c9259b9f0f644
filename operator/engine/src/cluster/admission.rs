//! Requests about admission webhooks and policies.

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations, apimachinery::pkg::apis::meta::v1::APIGroup,
};
use kube::{
    api::{GetParams, ListParams},
    core::Request,
};
use restow_core::{model::Resource, rewrite::can_match};
use serde::Deserialize;

use super::{Cluster, Detail, Failure, Listable, Verb};

const GROUP: &str = "admissionregistration.k8s.io";

/// A webhook configuration or an admission policy.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Admission {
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
        self.rules_of_sort("mutating").await
    }

    /// Whether any webhook or policy can see a write to the resource. Also so if restow cannot look.
    pub async fn can_admission_match(&self, resource: &Resource) -> bool {
        for sort in ["mutating", "validating"] {
            let rules = self.without_retries().rules_of_sort(sort).await;
            if !rules.is_ok_and(|rules| rules.iter().all(|rule| !can_match(rule, resource))) {
                return true;
            }
        }
        false
    }

    async fn rules_of_sort(&self, sort: &str) -> Result<Vec<RuleWithOperations>, Failure> {
        let mut rules = self
            .rules_of(
                &format!("{GROUP}/v1"),
                &format!("{sort}webhookconfigurations"),
            )
            .await?;
        let request = Request::new("/apis").get(GROUP, &GetParams::default());
        let group: APIGroup = self.send(Verb::Get, request).await?.json()?;
        // Which version has the policies, if any does, depends on the server.
        for version in group.versions {
            match self
                .rules_of(&version.group_version, &format!("{sort}admissionpolicies"))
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
        let rules = |Admission { webhooks, spec }| {
            let of_webhooks = webhooks.into_iter().flat_map(|webhook| webhook.rules);
            Vec::from_iter(of_webhooks.chain(spec.match_constraints.resource_rules))
        };
        let lister = self.lister(&kind, "", ListParams::default(), Detail::Content);
        Ok(lister.collect(rules).await?.concat())
    }
}
