//! Mutating admission: whether it can match a resource, and what it did to an object.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use restow_fields::{self, Change, ChangeKind, ValuePath, changes, holds_default, pruned};
use serde::Deserialize;

use crate::{
    findings::{Finding, PathList, ValueFinding},
    manifest::LAST_APPLIED,
    model::{
        Entry, ObjectMetadata, Resource, VersionPlan, View, owned_by, temporary::is_temporary,
    },
};

/// Whether a rule of a mutating webhook or policy can match a rewrite.
///
/// Versions are not looked at, since a rule matches equivalent ones by default. Nor are selectors
/// and conditions: a needless dry run costs less than a missed one.
pub fn can_match(rule: &RuleWithOperations, resource: &Resource) -> bool {
    let has = |list: &Option<Vec<String>>, wanted: &str| {
        // A subresource of `*` stands for the resource itself too.
        let mut names = list
            .iter()
            .flatten()
            .map(|name| name.strip_suffix("/*").unwrap_or(name));
        names.any(|name| name == "*" || name == wanted)
    };
    let scope = if resource.namespaced {
        "Namespaced"
    } else {
        "Cluster"
    };
    // Both groups serve the same Events, so a rule for either matches.
    let is_other_group = resource.name() == "events" && has(&rule.api_groups, "events.k8s.io");
    has(&rule.operations, "UPDATE")
        && (has(&rule.api_groups, &resource.group) || is_other_group)
        && has(&rule.resources, &resource.plural)
        && rule
            .scope
            .as_deref()
            .is_none_or(|wanted| wanted == "*" || wanted == scope)
}

/// What a rewrite did to an object besides filling in defaults.
#[derive(Debug, Default)]
pub struct Mutation {
    /// Values that were removed or changed, unless the user accepts that.
    pub lost: Option<PathList>,
    pub notices: Vec<Finding>,
}

impl Mutation {
    pub fn between(plan: &VersionPlan, through: &str, before: &View, after: &View) -> Self {
        let schema = plan.resource.schema(through);
        let is_respelled = |change: &Change| {
            let [old, new] =
                [before, after].map(|view| view.content.pointer(change.pointer.as_str()));
            let values = old.zip(new).filter(|_| change.kind == ChangeKind::Altered);
            values.is_some_and(|(old, new)| {
                restow_fields::is_respelled(old, new, schema.at(&change.path))
            })
        };
        // A webhook can move values on their way to storage and back. The generation is set before
        // that, and after admission.
        let generation = |view: &View| view.content["metadata"]["generation"].as_i64();
        let is_only_converted = plan.resource.converts_by_webhook_from(through)
            && generation(before) == generation(after);
        // A conversion webhook renews its annotations in every read.
        let may_be_of_conversion = |change: &Change| {
            let is_renewed = change.kind == ChangeKind::Altered
                && change.pointer.as_str().starts_with("/metadata/annotations");
            plan.resource.converts_by_webhook_from(through)
                || (plan.resource.webhook.is_some() && is_renewed)
        };
        let is_loss = |change: &Change| match plan.resource.is_built_in() {
            // A field that is added to a workload rolls it out. And the server spells all typed
            // values alike, so another spelling is that of a text, as in a ConfigMap.
            true => !change.is_in_metadata() || takes_metadata(change, before),
            false if change.is_in_metadata() => {
                !may_be_of_conversion(change) && takes_metadata(change, before)
            }
            false => {
                !is_only_converted && change.kind != ChangeKind::Added && !is_respelled(change)
            }
        };
        let storage = plan.resource.schema(plan.resource.storage());
        let path_of = |change: Change| ValuePath::new(&change.path, schema, storage);
        let (losses, others): (Vec<_>, Vec<_>) = unforeseen_changes(plan, through, before, after)
            .into_iter()
            .partition(is_loss);
        let (accepted, lost) =
            ValuePath::partition(losses.into_iter().map(path_of), &plan.options.allow_loss);
        let is_of_server = |change: &Change| match change.is_in_metadata() {
            true => false,
            false => is_only_converted || holds_default(&after.content, storage, &change.path),
        };
        let others = others.into_iter().filter(|change| !is_of_server(change));
        let others = others.map(path_of).map(ValuePath::into_shown);
        let notices = [
            PathList::unless_empty(accepted)
                .map(|paths| Finding::Value(ValueFinding::LossAccepted { paths })),
            PathList::unless_empty(others)
                .map(|paths| Finding::Value(ValueFinding::ChangedByAdmission { paths })),
        ];
        Self {
            lost: PathList::unless_empty(lost),
            notices: notices.into_iter().flatten().collect(),
        }
    }

    /// As much as metadata shows.
    pub fn in_metadata(
        plan: &VersionPlan,
        before: &ObjectMetadata,
        after: &ObjectMetadata,
    ) -> Self {
        let parts = [
            ("metadata.labels", before.labels != after.labels),
            (
                "metadata.annotations",
                annotations(before).ne(annotations(after)),
            ),
            ("metadata.finalizers", before.finalizers != after.finalizers),
            ("spec", has_unexplained_change(plan, before, after)),
        ];
        let changed: BTreeSet<_> = parts
            .iter()
            .filter(|(_, differs)| *differs)
            .map(|(path, _)| path.to_string())
            .collect();
        let notice = PathList::unless_empty(changed)
            .map(|paths| Finding::Value(ValueFinding::ChangedByAdmission { paths }));
        Self {
            lost: None,
            notices: Vec::from_iter(notice),
        }
    }
}

/// Without kubectl's, which a rewrite can convert.
fn annotations(object: &ObjectMetadata) -> impl Iterator<Item = (&String, &String)> {
    let all = object.annotations.iter();
    all.filter(|(name, _)| *name != LAST_APPLIED)
}

/// Whether metadata is gone, or a client's is changed. What nobody owns is the mutator's own stamp.
fn takes_metadata(change: &Change, before: &View) -> bool {
    let entries = Vec::<Entry>::deserialize(&before.content["metadata"]["managedFields"]);
    let is_owned = |entries: Vec<Entry>| owned_by(&entries).may_own(&change.path);
    match change.kind {
        ChangeKind::Vanished => true,
        ChangeKind::Altered => entries.map_or(true, is_owned),
        ChangeKind::Added | ChangeKind::Reordered => false,
    }
}

/// Leaves out the defaults that storage has no place for. They go with a notice, and no mutator is
/// to blame.
fn unforeseen_changes(
    plan: &VersionPlan,
    through: &str,
    before: &View,
    after: &View,
) -> Vec<Change> {
    let resource = &plan.resource;
    let schema = resource.schema(through);
    let mut found = changes(&before.content, &after.content, schema);
    found.retain(|change| !change.alters_annotation(LAST_APPLIED));
    if !resource.converts_by_webhook_from(through) {
        for path in pruned(&before.content, resource.schema(resource.storage())) {
            if holds_default(&before.content, schema, &path) {
                found.retain(|change| !change.path.starts_with(&path));
            }
        }
    }
    found
}

/// The values outside metadata that are gone, unless the user accepts that. Unlike a changed value,
/// these cannot be the work of a manager that wrote twice in one second.
pub fn removed_values(
    plan: &VersionPlan,
    through: &str,
    before: &View,
    after: &View,
) -> Option<PathList> {
    if plan.resource.converts_by_webhook_from(through) {
        return None;
    }
    let schema = plan.resource.schema(through);
    let removed = unforeseen_changes(plan, through, before, after)
        .into_iter()
        .filter(|change| change.kind == ChangeKind::Vanished && !change.is_in_metadata())
        .map(|change| ValuePath::new(&change.path, schema, schema));
    PathList::unless_empty(ValuePath::partition(removed, &plan.options.allow_loss).1)
}

/// With metadata alone, a new generation that no default explains is the only sign that something
/// has changed the object's values.
pub fn has_unexplained_change(
    plan: &VersionPlan,
    before: &ObjectMetadata,
    after: &ObjectMetadata,
) -> bool {
    // An object without entries gets no owner of its new defaults.
    let may_be_defaulted =
        after.entries.iter().any(is_temporary) || (plan.may_grow() && after.entries.is_empty());
    before.generation != after.generation && !may_be_defaulted
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::{list, text};
    use serde_json::{Value, json};

    use super::*;
    use crate::{findings::Reason, testing::version_plan};

    #[test]
    fn a_rule_matches_by_operation_group_resource_and_scope() {
        let plan = version_plan(&["v1 storage"], |_| json!({}));
        let matches = |key: &str, value: Value| {
            let mut rule =
                json!({"operations": ["UPDATE"], "apiGroups": ["g"], "resources": ["things"]});
            rule[key] = value;
            can_match(&serde_json::from_value(rule).unwrap(), &plan.resource)
        };

        for resources in ["*", "*/*", "things/*"] {
            assert!(matches("resources", json!([resources])), "{resources}");
        }
        assert!(matches("operations", json!(["*"])) && matches("apiGroups", json!(["*"])));
        assert!(matches("apiVersions", json!(["v9"])) && matches("scope", json!("Namespaced")));
        assert!(!matches(
            "resources",
            json!(["things/status", "*/scale", "pods"])
        ));
        assert!(!matches("operations", json!(["CREATE"])) && !matches("apiGroups", json!([""])));
        assert!(!matches("scope", json!("Cluster")));
    }

    #[test]
    fn what_is_removed_or_changed_is_lost_and_what_is_added_or_respelled_is_not() {
        let fields = json!({
            "gone": text(),
            "mode": text(),
            "args": list(text()),
            "new": text(),
            "wait": text(),
        });
        let mut plan = version_plan(&["v1 storage"], |_| fields.clone());
        plan.options.allow_loss.insert("spec.gone".into());
        let view = |content| View { content, bytes: 1 };
        let before = view(json!({
            "metadata": {"labels": {"a": "b"}},
            "spec": {"gone": "x", "mode": "a", "args": ["1", "2"], "wait": "90s"},
        }));
        let after = view(json!({
            "metadata": {},
            "spec": {"mode": "b", "args": ["2", "1"], "wait": "1m30s", "new": "x"},
        }));

        let mutation = Mutation::between(&plan, "v1", &before, &after);

        let lost = mutation.lost.unwrap();
        assert_eq!(lost.listed(), ["metadata.labels", "spec.args", "spec.mode"]);
        let reasons = Vec::from_iter(mutation.notices.iter().map(Finding::reason));
        assert_eq!(reasons, [Reason::LossAccepted, Reason::ChangedByAdmission]);
    }
}
