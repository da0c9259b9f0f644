//! `restow rbac`.

use std::collections::BTreeSet;

use restow_core::release::validation::ScratchCrd;
use serde_json::{Value, json};

use super::{CouldNotRun, args::RbacArgs};

/// It has the name of the installs' role for kinds, so that it can take its place. One for an
/// upgrade has another, so that applying it never gives the operator those rights.
pub fn role(arguments: &RbacArgs) -> Result<String, CouldNotRun> {
    let (crds, groups) = (
        ["apiextensions.k8s.io"],
        BTreeSet::from_iter(&arguments.groups),
    );
    let verbs = if arguments.read_only {
        &["get", "list", "watch"][..]
    } else {
        &["get", "list", "watch", "patch"]
    };
    let mut rules = vec![
        json!({"apiGroups": groups, "resources": ["*"], "verbs": verbs}),
        json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}),
        json!({
            "apiGroups": crds,
            "resources": ["customresourcedefinitions"],
            "verbs": ["get", "list"],
        }),
    ];
    if !arguments.read_only {
        rules.push(list_mutators());
        rules.push(json!({
            "apiGroups": crds,
            "resources": ["customresourcedefinitions/status"],
            "verbs": ["patch"],
        }));
    }
    if arguments.upgrade {
        rules.push(json!({
            "apiGroups": crds,
            "resources": ["customresourcedefinitions"],
            "verbs": ["create", "patch"],
        }));
        let scratch = Vec::from_iter(groups.iter().map(|group| ScratchCrd::for_group(group)));
        rules.extend([
            json!({
                "apiGroups": crds,
                "resources": ["customresourcedefinitions"],
                "resourceNames": Vec::from_iter(scratch.iter().map(ScratchCrd::name)),
                "verbs": ["delete"],
            }),
            json!({
                "apiGroups": Vec::from_iter(scratch.iter().map(|crd| &crd.group)),
                "resources": [ScratchCrd::PLURAL],
                "verbs": ["create"],
            }),
            json!({"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}),
        ]);
    }
    if arguments.references || arguments.repair {
        let verbs = if arguments.repair {
            &["get", "list", "watch", "patch"][..]
        } else {
            &["list", "watch"]
        };
        rules.push(json!({"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}));
        rules.push(json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}));
    }
    cluster_role(
        if arguments.upgrade {
            "restow-upgrade"
        } else {
            "restow-kinds"
        },
        &rules,
    )
}

pub fn list_mutators() -> Value {
    json!({
        "apiGroups": ["admissionregistration.k8s.io"],
        "resources": ["mutatingwebhookconfigurations", "mutatingadmissionpolicies"],
        "verbs": ["list"],
    })
}

pub fn cluster_role(name: &str, rules: &[Value]) -> Result<String, CouldNotRun> {
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": rules,
    });
    Ok(serde_saphyr::to_string(&role)?.trim_end().to_owned())
}
