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
use tokio::time::Instant;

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

/// The rules of all webhooks and policies. `None` if restow could not look.
#[derive(Clone, Default)]
pub struct AdmissionScope(Option<Vec<RuleWithOperations>>);

impl AdmissionScope {
    /// Whether any of them may see a write to the resource.
    pub fn can_match(&self, resource: &Resource) -> bool {
        let rules = self.0.as_ref();
        rules.is_none_or(|rules| rules.iter().any(|rule| can_match(rule, resource)))
    }
}

/// The rules of all mutating webhooks and policies, and when restow began to look.
pub(super) struct MutatingRules(AdmissionScope, Instant);

impl Cluster {
    /// Whether a mutating webhook or policy may see a write to the resource, by a look that began
    /// after `since`.
    pub async fn may_be_mutated(&self, resource: &Resource, since: Instant) -> bool {
        let mut last_look = self.known().mutating_rules.lock().await;
        if let Some(MutatingRules(rules, _)) = last_look.as_ref().filter(|it| it.1 > since) {
            return rules.can_match(resource);
        }
        let began = Instant::now();
        let rules = match self.rules_of_sort("mutating").await {
            // Only this caller is stopped, so the others must not take it for an answer.
            Err(Failure::Stopped) => return true,
            rules => AdmissionScope(rules.ok()),
        };
        let answer = rules.can_match(resource);
        *last_look = Some(MutatingRules(rules, began));
        answer
    }

    pub async fn admission_scope(&self) -> AdmissionScope {
        let cluster = self.without_retries();
        let mutating = cluster.rules_of_sort("mutating").await.ok();
        let both = mutating.zip(cluster.rules_of_sort("validating").await.ok());
        AdmissionScope(both.map(|(mutating, validating)| [mutating, validating].concat()))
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
