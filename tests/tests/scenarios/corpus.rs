//! Real projects' CRDs and example objects, from the folder that `RESTOW_CORPUS` names.

use std::{collections::BTreeMap, fs, path::PathBuf};

use crate::prelude::*;

struct Case {
    kind: Kind,
    old: String,
    new: String,
}

/// The objects are applied through the old version while it is stored. Then storage moves.
fn load(name: &str) -> Option<Case> {
    let Some(corpus) = std::env::var_os("RESTOW_CORPUS") else {
        skip("RESTOW_CORPUS is not set");
        return None;
    };
    let read =
        |file: &str| fs::read_to_string(PathBuf::from(&corpus).join(name).join(file)).unwrap();
    let case: Value = serde_json::from_str(&read("case.json")).unwrap();
    let [old, new] = ["old", "new"].map(|key| case[key].as_str().unwrap().to_owned());
    let mut crd: Value = serde_saphyr::from_str(&read("crd.yaml")).unwrap();
    crd["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|v| v["storage"] = json!(v["name"] == old));
    let kind = Kind::install(&ControlPlane::shared(), crd);
    strings(&case["namespaces"])
        .into_iter()
        .for_each(|namespace| kind.plane.create_namespace(namespace));
    for object in serde_saphyr::from_multiple::<Value>(&read("objects.yaml")).unwrap() {
        let metadata = |key: &str| object["metadata"][key].as_str().unwrap_or("default");
        let name = format!("{}/{}", metadata("namespace"), metadata("name"));
        kind.apply(&format!("gitops {old}"), &name, object.clone())
            .ok();
        kind.update(
            &format!("labeller {old}"),
            &name,
            json!({"metadata": {"labels": {"seen": "yes"}}}),
        )
        .ok();
    }
    kind.store_as(&new);
    Some(Case { kind, old, new })
}

fn migrates_whole(name: &str) {
    let Some(Case { kind, old, new }) = load(name) else {
        return;
    };
    let owners = || {
        BTreeMap::from_iter(
            kind.snapshot()
                .into_keys()
                .map(|name| (kind.owners(&new, &name), name)),
        )
    };
    let before = (kind.essence(), owners());

    migrate(&kind, "").done();

    kind.assert_migrated_to(&new);
    kind.remove(&old).ok();
    assert_eq!((kind.essence(), owners()), before);
}

#[test]
fn gateway_api_http_routes_migrate() {
    migrates_whole("gateway-api-httproute");
}

#[test]
fn external_secrets_migrate() {
    migrates_whole("external-secrets-externalsecret");
}

#[test]
fn flux_helm_releases_wait_and_then_keep_their_patches() {
    let Some(Case { kind, old, new }) = load("flux-helmrelease") else {
        return;
    };
    let before = kind.snapshot();

    migrate(&kind, "").blocked_by("StillServed");
    assert_eq!(kind.snapshot(), before);

    migrate(&kind, &format!("--retire {old}")).blocked_by("WouldLoseData");
    let held = ["kube-system/metrics-server", "post-renderer-kustomize"];
    kind.assert_held_in(&old, &held);
    assert_eq!(
        held.map(|name| kind.snapshot()[name].clone()),
        held.map(|name| before[name].clone())
    );
    assert_eq!(kind.stored_in(&new).len(), before.len() - 2);
}
