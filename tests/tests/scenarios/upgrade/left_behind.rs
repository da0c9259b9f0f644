//! CRDs that the cluster has, and the release has not.

use super::{Project, release_of, upgrading};
use crate::prelude::*;

/// Another kind in the same group.
fn gadgets_beside(widgets: &Value) -> Value {
    let mut gadgets = widgets.clone();
    let group = widgets["spec"]["group"].as_str().unwrap();
    gadgets["metadata"]["name"] = json!(format!("gadgets.{group}"));
    gadgets["spec"]["names"] = json!({"kind": "Gadget", "plural": "gadgets"});
    gadgets
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_crd_that_leaves_a_charts_templates_blocks_until_helm_is_told_to_keep_it() {
    let plane = ControlPlane::exclusive();
    for (program, change) in [
        ("helm", "rm chart/templates/gadgets.yaml"),
        (
            "helm",
            "rm chart/templates/*; echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: left}}' > chart/templates/a.yaml",
        ),
        (
            "helm3",
            "mkdir chart/crds; mv chart/templates/gadgets.yaml chart/crds",
        ),
        (
            "helm",
            "mkdir chart/crds; mv chart/templates/gadgets.yaml chart/crds",
        ),
        (
            "helm3",
            "sed -i.old 's/example.com/example.org/g' chart/templates/*; rm chart/templates/*.old",
        ),
    ] {
        let widgets = release_of(&Definition::alike().manifest(&plane), &["v1"]);
        let restow = restow_as(&plane, plane.migrator()).with_tools(&tools());
        restow.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: chart, version: 1.0.0}",
        );
        restow.write("chart/templates/widgets.yaml", &widgets);
        restow.write("chart/templates/gadgets.yaml", gadgets_beside(&widgets));
        let name = format!("release-{}", plane.next_number());
        let deploy = format!("{program} upgrade --install {name} ./chart");
        restow.script(&deploy).ok();
        let (_widgets, gadgets) = (
            Kind::existing(&plane, &widgets),
            Kind::existing(&plane, &gadgets_beside(&widgets)),
        );
        gadgets.make_usual("v1", "a");
        restow.script(change).ok();
        let piped = |command: &str| {
            restow.script(&format!(
                "{program} template {name} ./chart --include-crds | restow {command}"
            ))
        };

        assert_mentions(
            piped(&checking("-f - --allow-empty")).exits(1).json(),
            &["Helm would delete", &gadgets.name],
        );
        let report = piped(&upgrading(
            "-f - --prepare --allow-empty --accept GroupRenamed",
        ))
        .exits(1)
        .json();

        assert_eq!(reasons(&report["blockers"]), ["CrdDropped"], "{change}");
        restow
            .script(commands_in(&report["blockers"][0]["remedy"])[0])
            .ok();
        piped(&upgrading(
            "-f - --prepare --allow-empty --accept GroupRenamed",
        ))
        .ok();
        restow.script(&deploy).ok();
        assert!(gadgets.crd()["metadata"]["deletionTimestamp"].is_null());
        gadgets.get("v1", "a");
        restow.script(&format!("{program} uninstall {name}")).ok();
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn a_chart_with_the_hook_refuses_to_delete_a_crd_that_has_objects() {
    let plane = ControlPlane::exclusive();
    for program in ["helm", "helm3"] {
        let widgets = release_of(&Definition::alike().manifest(&plane), &["v1"]);
        let restow = restow_as(&plane, plane.migrator()).with_tools(&tools());
        restow.write(
            "chart/Chart.yaml",
            "apiVersion: v2\nname: chart\nversion: 1.0.0\n",
        );
        restow.write("chart/templates/crd.yaml", &widgets);
        restow.write("chart/templates/gadgets.yaml", gadgets_beside(&widgets));
        // No kubelet runs the Job here.
        let name = format!("release-{}", plane.next_number());
        let deploy = || {
            restow.script(&format!(
                "{program} upgrade --install --no-hooks {name} ./chart"
            ))
        };
        deploy().ok();
        let (_widgets, gadgets) = (
            Kind::existing(&plane, &widgets),
            Kind::existing(&plane, &gadgets_beside(&widgets)),
        );
        gadgets.make_usual("v1", "a");
        let add_hook = &documented("gitops.md", "sh")[0];
        restow
            .script(&format!(
                "CHART=chart RESTOW=repository/ IMAGE=image\n{add_hook}"
            ))
            .ok();
        restow.script("rm chart/templates/gadgets.yaml").ok();

        let refusal = json!(deploy().exits(1).stderr);

        restow.script(commands_in(&refusal)[0]).ok();
        deploy().ok();
        assert!(gadgets.crd()["metadata"]["deletionTimestamp"].is_null());
        restow
            .script(&format!("{program} uninstall --no-hooks {name}"))
            .ok();
    }
}

#[test]
fn another_crd_of_the_releases_group_is_named_once_it_has_objects() {
    let project = Project::at(Definition::alike(), &["v1"]);
    let gadgets = Kind::install(
        &project.widgets.plane,
        gadgets_beside(&project.release(&["v1"])),
    );
    let notices = || project.upgrade_to(&["v1"], "").exits(0).json()["notices"].take();
    assert_eq!(reasons(&notices()), NONE);

    gadgets.make_usual("v1", "a");

    assert_mentions(notices(), &["CrdDropped", &gadgets.name]);
}

#[test]
fn a_renamed_group_blocks_until_it_is_accepted_and_a_mere_namesake_does_not() {
    let plane = ControlPlane::shared();
    let kind = format!("Lamp{}", plane.next_number());
    let in_group = |group: &str, fields: Value| {
        let named = |crd: &mut Value| {
            let plural = format!("{}s", kind.to_lowercase());
            crd["spec"]["names"] = json!({"kind": kind, "plural": plural});
            crd["spec"]["group"] = json!(group.replace('@', &kind.to_lowercase()));
        };
        Definition::empty()
            .version("v1", fields)
            .edited(named)
            .manifest(&plane)
    };
    let project = Project::of(
        &plane,
        in_group("old.@.com", Definition::usual_spec()),
        &["v1"],
    );
    project.widgets.make_usual("v1", "a");
    let renamed = in_group("new.@.org", Definition::usual_spec());

    project
        .upgrade(
            &in_group("other.@.org", json!({"watts": integer()})),
            "--dry-run",
        )
        .done();
    let report = project.upgrade(&renamed, "").exits(1).json();

    assert_eq!(reasons(&report["blockers"]), ["GroupRenamed"]);
    assert_mentions(&report["blockers"], &[&project.widgets.name]);
    project
        .upgrade(&renamed, commands_in(&report["blockers"][0]["remedy"])[0])
        .done();
    drop(Kind::existing(&plane, &renamed));
}
