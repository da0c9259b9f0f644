//! The rules of admission webhooks and policies, and the kinds of policies' parameters.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use json_patch::{PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations as Rule;
use kube::{api::ListParams, core::TypeMeta};
use restow_core::{
    findings::{FindingGroup, ReferenceFinding, Severity, shell_quoted},
    model::{ObjectName, Resource},
    release::input::ADMISSION_GROUP,
};
use restow_fields::patch;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Referrer, Removal, Search, Unsearched, group, referrer::Sign};
use crate::{
    cluster::{Cluster, Detail, Failure, Listable},
    references::AnyObject,
};

const OPERATIONS: [&str; 3] = ["CREATE", "UPDATE", "DELETE"];

/// By kind and name.
#[derive(Default)]
pub struct AdmissionRules(BTreeMap<(String, String), Configuration>);

/// A webhook configuration, a policy, or the binding of a policy.
struct Configuration {
    rule_lists: Vec<RuleList>,
    param_kind: Option<TypeMeta>,
    /// The policy that it binds.
    policy: Option<String>,
    is_in_release: bool,
    /// `None` unless it is in the cluster.
    referrer: Option<Referrer>,
}

/// The rules of one webhook, say. It applies if any of them matches.
struct RuleList {
    pointer: PointerBuf,
    rules: Vec<Rule>,
    /// Otherwise a rule matches requests through any version, while the CRD has one that it names.
    is_exact: bool,
}

impl AdmissionRules {
    pub(super) async fn find(
        cluster: &Cluster,
        search: &Search<'_>,
        kinds: &[Listable],
        unsearched: &mut Unsearched,
    ) -> Self {
        let mut found = Self::default();
        for kind in kinds
            .iter()
            .filter(|kind| kind.api_version.starts_with(ADMISSION_GROUP))
        {
            unsearched.unless_failed(
                &kind.name,
                &kind.api_version,
                found.scan(cluster, kind).await,
            );
        }
        for (kind, object) in search
            .release
            .iter()
            .flat_map(|release| release.admission())
        {
            found.add(kind, &object).is_in_release = true;
        }
        found
    }

    async fn scan(&mut self, cluster: &Cluster, kind: &Listable) -> Result<(), Failure> {
        let mut lister = cluster.lister(kind, "", ListParams::default(), Detail::Content);
        while let Some(items) = lister.next().await? {
            for item in items {
                let object: Value = serde_json::from_str(item.get())?;
                let text = |key: &str| object["metadata"][key].as_str().unwrap_or_default();
                self.add(&kind.kind, &object).referrer = Some(Referrer {
                    object: AnyObject {
                        kind: Rc::new(kind.clone()),
                        name: ObjectName::parse(text("name")),
                    },
                    sign: Sign::ResourceVersion(text("resourceVersion").to_owned()),
                });
            }
        }
        Ok(())
    }

    fn add(&mut self, kind: &str, object: &Value) -> &mut Configuration {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let entry = self.0.entry((kind.to_owned(), name.to_owned()));
        entry.insert_entry(Configuration::of(object)).into_mut()
    }

    /// The configuration with this description: its kind and its name.
    pub(super) fn referrer(&self, description: &str) -> Option<Referrer> {
        let (kind, name) = description.split_once(' ')?;
        let configuration = self.0.get(&(kind.to_owned(), name.to_owned()))?;
        configuration.referrer.clone()
    }

    /// A policy without a binding does nothing.
    fn is_in_force(&self, kind: &str, name: &str) -> bool {
        let binds_it = |((other, _), binding): (&(String, String), &Configuration)| {
            other.strip_suffix("Binding") == Some(kind) && binding.policy.as_deref() == Some(name)
        };
        !kind.ends_with("Policy") || self.0.iter().any(binds_it)
    }

    pub fn against(&self, removal: &Removal) -> Vec<FindingGroup> {
        let resource = removal.next.unwrap_or(&removal.crd.resource);
        let mut found = Vec::new();
        for ((kind, name), configuration) in &self.0 {
            let mut edit = Edit::default();
            for list in &configuration.rule_lists {
                list.add_to(&mut edit, removal, resource.best_target());
            }
            if let Some((version, severity)) = configuration
                .param_kind
                .as_ref()
                .and_then(|kind| removal.named_by(kind))
            {
                let pointer = PointerBuf::from_tokens(["spec", "paramKind", "apiVersion"]);
                edit.add(version, severity);
                edit.operations.push(patch::replace(
                    &pointer,
                    json!(resource.api_version(resource.best_target())),
                ));
            }
            let Some(severity) = edit.severity else {
                continue;
            };
            let place = if configuration.is_in_release {
                " (in the input)"
            } else {
                ""
            };
            let finding = ReferenceFinding::InAdmissionRule {
                versions: Vec::from_iter(edit.versions).join(" and "),
                target: resource.best_target().to_owned(),
                severity: if self.is_in_force(kind, name) {
                    severity
                } else {
                    Severity::Notice
                },
                command: format!(
                    "kubectl patch {} {} --type json -p {}",
                    shell_quoted(&kind.to_lowercase()),
                    shell_quoted(name),
                    shell_quoted(&json!(edit.operations).to_string())
                ),
            };
            found.push(group(finding, [format!("{kind} {name}{place}")]));
        }
        found
    }
}

/// What one configuration names, and the JSON patch that would make it go on working.
#[derive(Default)]
struct Edit {
    versions: BTreeSet<String>,
    severity: Option<Severity>,
    operations: Vec<PatchOperation>,
}

impl Edit {
    fn add(&mut self, version: &str, severity: Severity) {
        self.versions.insert(version.to_owned());
        self.severity = self.severity.max(Some(severity));
    }
}

impl Configuration {
    fn of(object: &Value) -> Self {
        let webhooks = 0..object["webhooks"].as_array().map_or(0, Vec::len);
        let of_webhooks = webhooks.map(|index| (format!("/webhooks/{index}"), "rules"));
        let of_policies = ["/spec/matchConstraints", "/spec/matchResources"]
            .into_iter()
            .flat_map(|holder| {
                ["resourceRules", "excludeResourceRules"].map(|key| (holder.to_owned(), key))
            });
        let rule_list = |(pointer, key): (String, &str)| {
            let holder = object.pointer(&pointer)?;
            Some(RuleList {
                rules: Vec::deserialize(&holder[key]).ok()?,
                is_exact: holder["matchPolicy"] == "Exact",
                pointer: PointerBuf::parse(pointer).ok()?.with_trailing_token(key),
            })
        };
        Self {
            rule_lists: of_webhooks
                .chain(of_policies)
                .filter_map(rule_list)
                .collect(),
            param_kind: TypeMeta::deserialize(&object["spec"]["paramKind"]).ok(),
            policy: object["spec"]["policyName"].as_str().map(str::to_owned),
            is_in_release: false,
            referrer: None,
        }
    }
}

fn names(list: &Option<Vec<String>>) -> impl Iterator<Item = &str> {
    list.iter().flatten().map(String::as_str)
}

fn allows(list: &Option<Vec<String>>, wanted: &str) -> bool {
    names(list).any(|name| name == "*" || name == wanted)
}

/// The operations and subresources of a kind that a rule matches, through whichever version.
fn requests_matched(rule: &Rule, resource: &Resource) -> BTreeSet<(&'static str, &'static str)> {
    let scope = if resource.namespaced {
        "Namespaced"
    } else {
        "Cluster"
    };
    let is_in_scope = rule
        .scope
        .as_deref()
        .is_none_or(|wanted| wanted == "*" || wanted == scope);
    let matches = |subresource: &&str| {
        names(&rule.resources).any(|name| {
            let (plural, part) = name.split_once('/').unwrap_or((name, ""));
            (plural == "*" || plural == resource.plural) && (part == "*" || part == *subresource)
        })
    };
    let subresources = ["", "status", "scale"].into_iter().filter(matches);
    let requests =
        subresources.flat_map(|subresource| OPERATIONS.map(|operation| (operation, subresource)));
    requests
        .filter(|(operation, subresource)| subresource.is_empty() || *operation == "UPDATE")
        .filter(|(operation, _)| allows(&rule.operations, operation))
        .filter(|_| is_in_scope && allows(&rule.api_groups, &resource.group))
        .collect()
}

impl RuleList {
    fn add_to(&self, edit: &mut Edit, removal: &Removal, target: &str) {
        let now = &*removal.crd.resource;
        let matches_in = |resource: &Resource, version: &str| {
            resource
                .version(version)
                .is_some_and(|found| found.served || !self.is_exact)
        };
        let stays = |version: &str| match removal.next {
            _ if version == "*" => true,
            Some(next) => matches_in(next, version),

            None => matches_in(now, version) && (removal.severity)(version).is_none(),
        };
        let staying = self
            .rules
            .iter()
            .filter(|rule| names(&rule.api_versions).any(stays));
        let still_matched =
            BTreeSet::from_iter(staying.flat_map(|rule| requests_matched(rule, now)));
        for (index, rule) in self.rules.iter().enumerate() {
            if requests_matched(rule, now).is_subset(&still_matched) {
                continue;
            }
            // A rule for `v1` of all groups was never about a CRD that has no such version.
            let is_about_it = names(&rule.api_groups).any(|group| group == now.group)
                && names(&rule.resources).any(|name| name.split('/').next() == Some(&now.plural));
            let versions =
                names(&rule.api_versions).filter(|version| is_about_it || matches_in(now, version));
            let in_question = Vec::from_iter(
                versions.filter_map(|version| Some((version, (removal.severity)(version)?))),
            );
            if in_question.is_empty() {
                continue;
            }
            for (version, severity) in in_question {
                let is_broken_by_it = removal.asked.contains(version) || !matches_in(now, version);
                edit.add(
                    version,
                    if is_broken_by_it {
                        severity
                    } else {
                        Severity::Notice
                    },
                );
            }
            let versions = self
                .pointer
                .with_trailing_token(index)
                .with_trailing_token("apiVersions");
            edit.operations
                .push(patch::test(&versions, json!(rule.api_versions)));
            edit.operations.push(patch::add(
                &versions.with_trailing_token("-"),
                json!(target),
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use restow_core::testing::crd;

    use super::*;

    fn rule(versions: &[&str], operation: &str) -> Value {
        json!({
            "apiGroups": ["g"],
            "apiVersions": versions,
            "operations": [operation],
            "resources": ["things"],
        })
    }

    /// Whether the webhook is a problem for a release that has these versions. Now v1 and v2 are
    /// served.
    fn stops_matching(webhook: Value, next: &[&str]) -> bool {
        let (now, next) = (
            crd(&["v1", "v2 storage"], |_| json!({})),
            crd(next, |_| json!({})),
        );
        let mut rules = AdmissionRules::default();
        rules.add(
            "ValidatingWebhookConfiguration",
            &json!({"webhooks": [webhook]}),
        );
        let removal = Removal {
            crd: &now,
            next: Some(&next.resource),
            asked: &["v1".to_owned()].into(),
            severity: &|version| (version != "v2").then_some(Severity::Blocker),
        };
        rules.against(&removal).iter().any(|group| group.blocks())
    }

    #[test]
    fn a_rule_is_a_problem_unless_another_goes_on_matching_the_same_requests() {
        let with = |rules: Value| stops_matching(json!({"rules": rules}), &["v2 storage"]);

        assert!(with(json!([rule(&["v1"], "*")])));
        assert!(with(json!([rule(&["v1"], "*"), rule(&["v2"], "CREATE")])));
        assert!(!with(json!([rule(&["v1"], "CREATE"), rule(&["v2"], "*")])));
        assert!(!with(json!([rule(&["v1", "v2"], "*")])) && !with(json!([rule(&["*"], "*")])));
    }

    #[test]
    fn only_an_exact_rule_stops_matching_when_its_version_is_unserved() {
        let with = |policy| {
            let webhook = json!({"rules": [rule(&["v1"], "*")], "matchPolicy": policy});
            stops_matching(webhook, &["v1 unserved", "v2 storage"])
        };

        assert!(with("Exact") && !with("Equivalent"));
    }

    #[test]
    fn a_rule_for_all_groups_is_about_the_versions_that_the_crd_has() {
        let with = |version| {
            let rule = json!({
                "apiGroups": ["*"],
                "apiVersions": [version],
                "operations": ["*"],
                "resources": ["*"],
            });
            stops_matching(json!({"rules": [rule]}), &["v2 storage"])
        };

        assert!(with("v1") && !with("v1beta1"));
    }
}
