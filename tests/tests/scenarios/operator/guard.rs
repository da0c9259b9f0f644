//! The admission policy that refuses to remove a version which is not removable.

use crate::prelude::*;

/// What the server would say to this change of the CRD.
fn dry_run(kind: &Kind, patch: Value) -> Reply {
    kind.plane.api.send(
        "PATCH",
        &format!("{}?dryRun=All", kind.crd_path()),
        "application/json-patch+json",
        &patch,
    )
}

fn removal(kind: &Kind) -> Reply {
    dry_run(kind, json!([{"op": "remove", "path": "/spec/versions/0"}]))
}

/// Trimmed, so the server itself would let v1 go, while entries still name it.
fn trimmed_widgets(plane: &Arc<ControlPlane>) -> Arc<Kind> {
    let widgets = due_widgets_on(plane, 1);
    migrate(&widgets, "--managed-fields keep").done();
    widgets
}

#[test]
fn it_refuses_only_the_removal_of_a_version_that_is_listed_as_not_removable_from_1_30() {
    let plane = ControlPlane::start(Setup::default()).unwrap();
    let (held, freed) = (trimmed_widgets(&plane), trimmed_widgets(&plane));
    let restow = restow(&held);
    let guard = repository().join("manifests/components/guard/guard.yaml");
    let kubectl = |verb: &str| {
        restow
            .script(&format!("kubectl {verb} -f '{}'", guard.display()))
            .ok()
    };
    plane.install_own_crds();
    let operator = operate(&restow, &freed.name);
    held.record_when("NotSelected");
    freed.record_when("Done");
    drop(operator);
    let unrecorded = trimmed_widgets(&plane);

    kubectl("apply --server-side");

    let refusal = eventually(|| removal(&held), |reply| !reply.is_ok());
    assert_mentions(
        refusal.message(),
        &[
            "v1 is not removable",
            &format!("restow check {} --remove v1", held.name),
        ],
    );
    removal(&freed).ok();
    removal(&unrecorded).ok();
    dry_run(
        &held,
        json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]),
    )
    .ok();

    for (named, is_allowed) in [("v3", false), ("v11", false), ("v3, v1", true), ("", false)] {
        held.annotate("restow.dev/allow-removal", Some(named));
        assert_eq!(removal(&held).is_ok(), is_allowed, "{named}");
    }

    kubectl("delete");
    until(|| removal(&held).is_ok());
    kubectl("apply --server-side");
    until(|| !removal(&held).is_ok());

    restow
        .script("kubectl delete crd storagemigrations.restow.dev")
        .ok();
    until(|| removal(&held).is_ok());
    plane.restart_api_server();
    removal(&held).ok();
}
