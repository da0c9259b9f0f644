//! Real projects' CRDs and example objects, from the folder that `RESTOW_CORPUS` names.

use std::{collections::BTreeMap, fs, path::PathBuf};

use crate::{prelude::*, upgrade::Project};

const CASES: [&str; 3] = [
    "gateway-api-httproute",
    "external-secrets-externalsecret",
    "flux-helmrelease",
];

struct Case {
    kind: Kind,
    old: String,
    new: String,
}

/// The objects are applied through the old version while it is stored. Then storage moves.
fn load(name: &str) -> Case {
    let plane = ControlPlane::shared();
    let (crd, old, new) = definition(name, &plane);
    let kind = Kind::install(&plane, crd);
    populate(name, &kind, &old);
    kind.store_as(&new);
    Case { kind, old, new }
}

fn read(name: &str, file: &str) -> String {
    let corpus = std::env::var_os("RESTOW_CORPUS").expect("RESTOW_CORPUS must name a folder");
    fs::read_to_string(PathBuf::from(&corpus).join(name).join(file)).unwrap()
}

/// The CRD, which stores the old version, and the names of the old and the new one.
fn definition(name: &str, plane: &ControlPlane) -> (Value, String, String) {
    let case: Value = serde_json::from_str(&read(name, "case.json")).unwrap();
    let [old, new] = ["old", "new"].map(|key| case[key].as_str().unwrap().to_owned());
    let mut crd: Value = serde_saphyr::from_str(&read(name, "crd.yaml")).unwrap();
    crd["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|v| v["storage"] = json!(v["name"] == old));
    // Several scenarios load one case at a time, so each gets a group of its own.

    let group = format!(
        "t{}.{}",
        plane.next_number(),
        crd["spec"]["group"].as_str().unwrap()
    );
    crd["metadata"]["name"] = json!(format!(
        "{}.{group}",
        crd["spec"]["names"]["plural"].as_str().unwrap()
    ));
    crd["spec"]["group"] = json!(group);
    (crd, old, new)
}

fn populate(name: &str, kind: &Kind, old: &str) {
    let case: Value = serde_json::from_str(&read(name, "case.json")).unwrap();
    strings(&case["namespaces"])
        .into_iter()
        .for_each(|namespace| kind.plane.create_namespace(namespace));
    for object in serde_saphyr::from_multiple::<Value>(&read(name, "objects.yaml")).unwrap() {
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
}

fn migrates_whole(name: &str) {
    let Case { kind, old, new } = load(name);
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
#[ignore = "needs RESTOW_CORPUS"]
fn gateway_api_http_routes_migrate() {
    migrates_whole("gateway-api-httproute");
}

#[test]
#[ignore = "needs RESTOW_CORPUS"]
fn external_secrets_migrate() {
    migrates_whole("external-secrets-externalsecret");
}

#[test]
#[ignore = "needs RESTOW_CORPUS"]
fn flux_helm_releases_wait_and_then_keep_their_patches() {
    let Case { kind, old, new } = load("flux-helmrelease");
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

#[test]
#[ignore = "needs RESTOW_CORPUS"]
fn flux_helm_releases_are_trimmed_once_the_losses_that_are_reported_are_accepted() {
    let Case { kind, old, new } = load("flux-helmrelease");
    let report = migrate(&kind, &format!("--retire {old}")).exits(1).report();
    let blockers = report["blockers"].as_array().unwrap().iter();
    let flags = blockers.flat_map(|blocker| commands_in(&blocker["remedy"]));

    migrate(
        &kind,
        &format!("--retire {old} {}", Vec::from_iter(flags).join(" ")),
    )
    .done();

    kind.assert_migrated_to(&new);
}

#[test]
#[ignore = "needs RESTOW_CORPUS"]
fn real_crds_that_were_trimmed_rightly_by_someone_else_go_through_once() {
    for name in CASES {
        let Case { kind, old, new } = load(name);
        // As their own tools do it: each object is written anew, with its entries relabelled.
        for name in kind.snapshot().keys() {
            let mut entries = kind.stored(name)["metadata"]["managedFields"].take();
            for entry in entries.as_array_mut().unwrap() {
                entry["apiVersion"] = json!(kind.api_version(&new));
            }
            kind.update(
                &format!("gitops {new}"),
                name,
                json!({"metadata": {"managedFields": entries}}),
            )
            .ok();
        }
        kind.set_stored_versions(&[&new]);
        kind.serve(&old, false);
        let before = kind.snapshot();

        // Where a value could be lost unseen, only a repair can look.
        if migrate(&kind, "").code != 0 {
            restow(&kind).run(&repairing(&kind, "--settle 0s")).done();
        }

        assert!(removable(&migrate(&kind, "").done()).contains(&old.as_str()));
        assert_eq!(kind.snapshot(), before);
        assert_eq!(migrate(&kind, "").done()["objects"]["rewritten"], 0);
    }
}

#[test]
#[ignore = "needs RESTOW_CORPUS"]
fn each_goes_from_its_old_version_alone_to_its_new_one_alone_in_one_command() {
    for name in CASES {
        let plane = ControlPlane::shared();
        let (crd, old, new) = definition(name, &plane);
        let project = Project::of(&plane, crd, &[&old]);
        populate(name, &project.widgets, &old);
        let before = project.widgets.essence();
        // Two of Flux's examples use fields that its new version has dropped.
        let (flags, losing) = match name {
            "flux-helmrelease" => ("--allow-loss 'spec.postRenderers[].kustomize.**'", 2),
            _ => ("", 0),
        };

        project.upgrade_to(&[&new], flags).done();

        project.assert_at(&[&new]);
        let after = project.widgets.essence();
        let differs = |name: &&String| after[*name]["spec"] != before[*name]["spec"];
        assert_eq!(before.keys().filter(differs).count(), losing, "{name}");
    }
}

#[test]
#[ignore = "needs RESTOW_CORPUS"]
fn reports_about_real_crds_fit_a_hundred_columns() {
    let cases = CASES.map(load);
    let names = Vec::from_iter(cases.iter().map(|case| case.kind.name.as_str())).join(" ");
    let restow = restow(&cases[0].kind);

    for command in [
        "check --shallow",
        "check --shallow --remove v1beta1,v2beta1",
        "migrate --dry-run",
    ] {
        let text = restow.run(&format!("{command} {names}")).exits(1).stdout;

        // A command stays on one line, so that it can be pasted.
        let prose = text.lines().filter(|line| !line.starts_with("  restow "));
        let widest = prose.map(|line| line.chars().count()).max();
        assert!(widest <= Some(100), "{text}");
    }
}
