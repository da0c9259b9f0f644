//! `restow rbac --resource`.

use std::collections::BTreeSet;

use restow_engine::{
    cluster::STORAGE_VERSIONS_GROUP,
    migration::resources::{ResourceName, select},
};
use serde_json::json;

use super::{
    CouldNotRun,
    args::RbacArgs,
    rbac::{cluster_role, list_mutators},
    resolve::connect,
};

/// Those that are stored.
const CORE_PLURALS: [&str; 15] = [
    "configmaps",
    "endpoints",
    "events",
    "limitranges",
    "namespaces",
    "nodes",
    "persistentvolumeclaims",
    "persistentvolumes",
    "pods",
    "podtemplates",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "serviceaccounts",
    "services",
];

pub async fn role(arguments: &RbacArgs) -> Result<String, CouldNotRun> {
    let mut resources = BTreeSet::new();
    let config = arguments.resources.read_config()?;
    for name in arguments.resources.names(config.as_ref()) {
        let as_given = in_full(&name);
        let is_certain = name.is_wildcard() || name.group.as_deref().unwrap_or_default().is_empty();
        resources.insert(match as_given {
            Some(full) if is_certain => full,
            // A role can be written before its CRD is installed, or far from the cluster.
            Some(full) => look_up(arguments, name).await.unwrap_or(full),
            None => look_up(arguments, name).await?,
        });
    }
    let groups_of_events = ["", "events.k8s.io"];
    let has_events = |(group, plural): &(String, String)| {
        groups_of_events.contains(&group.as_str()) && ["events", "*"].contains(&plural.as_str())
    };
    if resources.iter().any(has_events) {
        resources.extend(groups_of_events.map(|group| (group.to_owned(), "events".to_owned())));
    }
    let mut rules = Vec::new();
    for (group, plural) in &resources {
        rules.push(
            json!({"apiGroups": [group], "resources": [plural], "verbs": ["get", "list", "patch"]}),
        );
    }
    let mut crds = json!({
        "apiGroups": ["apiextensions.k8s.io"],
        "resources": ["customresourcedefinitions"],
        "verbs": ["get"],
    });
    // Only a group with a dot can be a CRD's.
    let custom = Vec::from_iter(
        resources
            .iter()
            .filter(|(group, plural)| group.contains('.') && plural != "*"),
    );
    for (group, plural) in &custom {
        rules.push(json!({
            "apiGroups": [group],
            "resources": [format!("{plural}/status")],
            "verbs": ["patch"],
        }));
    }
    if resources.iter().any(|(_, plural)| plural == "*") {
        crds["verbs"] = json!(["get", "list"]);
        rules.push(crds);
        rules.push(json!({
            "apiGroups": ["apiregistration.k8s.io"],
            "resources": ["apiservices"],
            "verbs": ["list"],
        }));
    } else if !custom.is_empty() {
        crds["resourceNames"] = custom
            .iter()
            .map(|(group, plural)| format!("{plural}.{group}"))
            .collect();
        rules.push(crds);
    }
    rules.push(json!({
        "apiGroups": [STORAGE_VERSIONS_GROUP],
        "resources": ["storageversions"],
        "verbs": ["get"],
    }));
    if config.is_some() {
        // They say which API servers there are, and which file each has loaded.
        rules.push(json!({
            "apiGroups": ["coordination.k8s.io"],
            "resources": ["leases"],
            "verbs": ["list"],
        }));
        rules.push(json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}));
    }
    rules.push(list_mutators());
    cluster_role("restow-resources", &rules)
}

/// The group and the plural, if the name seems to spell them out.
fn in_full(name: &ResourceName) -> Option<(String, String)> {
    let group = name.group.clone().unwrap_or_default();
    let has_version =
        group.starts_with('v') && group[1..].starts_with(|c: char| c.is_ascii_digit());
    let is_plural = match group.as_str() {
        "" => CORE_PLURALS.contains(&name.alias.as_str()),
        // Short names such as `ds` end in an s too, and so do kinds such as Ingress.
        _ => name.alias.len() > 3 && name.alias.ends_with('s') && !name.alias.ends_with("ss"),
    };
    ((name.is_wildcard() || is_plural) && !has_version).then(|| (group, name.alias.clone()))
}

async fn look_up(
    arguments: &RbacArgs,
    name: ResourceName,
) -> Result<(String, String), CouldNotRun> {
    let hint = format!(
        "only a cluster can say what {:?} stands for, unless you give its plural and group",
        name.to_string()
    );
    let found = async {
        let cluster = connect(&arguments.connection, Box::new(|_, _, _| ())).await?;
        Ok::<_, CouldNotRun>(select(&cluster, &[name], false).await?)
    };
    let selected = found.await.map_err(|cause| format!("{hint}: {cause}"))?;
    let full = selected
        .crds
        .into_iter()
        .chain(selected.built_in.into_keys())
        .next()
        .ok_or(hint)?;
    let (plural, group) = full.split_once('.').unwrap_or((&full, ""));
    Ok((group.to_owned(), plural.to_owned()))
}
