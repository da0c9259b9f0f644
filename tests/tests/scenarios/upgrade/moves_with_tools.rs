//! What kubectl and Helm do after a move.

use super::{
    Project,
    moves::{IN_PLACE, RENAME, renaming},
};
use crate::prelude::*;

fn manifest(widgets: &Kind, version: &str, spec: &str) -> String {
    let api_version = widgets.api_version(version);
    format!(
        "apiVersion: {api_version}\nkind: Widget\nmetadata: {{name: a}}\nspec:\n  size: 1\n{spec}"
    )
}

#[test]
fn kubectl_applies_the_converted_file_with_no_change_and_can_remove_a_moved_field() {
    for moves in [&[RENAME][..], &[RENAME, IN_PLACE]] {
        let project = Project::at(renaming(json!({}), json!({})), &["v1"]);
        let (widgets, restow) = (&project.widgets, &project.restow);
        restow.write(
            "git/a.yaml",
            manifest(widgets, "v1", "  colour: red\n  delay: 2\n"),
        );
        restow.script("kubectl apply -f git").ok();

        let report = project.upgrade_with(moves, "-o text").ok();

        let command = report
            .lines()
            .find(|line| line.contains("restow convert"))
            .unwrap();
        restow.script(&command.replace("PATH", "git")).ok();
        let apply = "rm -rf .kube; kubectl apply -f git";
        assert_mentions(restow.script(apply).ok(), &["unchanged"]);
        restow.write("git/a.yaml", manifest(widgets, "v2", ""));
        restow.script(apply).ok();
        assert_eq!(widgets.stored("a")["spec"], json!({"size": 1}));
    }
}

#[test]
#[ignore = "needs RESTOW_TOOLS"]
fn helm_rolls_back_and_upgrades_after_a_move() {
    for (helm, stays_in_v1) in [("helm", false), ("helm3", false), ("helm3", true)] {
        let plane = ControlPlane::exclusive();
        let project = Project::of(
            &plane,
            renaming(json!({}), json!({})).manifest(&plane),
            &["v1"],
        );
        let (widgets, user) = (
            &project.widgets,
            restow(&project.widgets).with_tools(&tools()),
        );
        let deploy = |version: &str, spec: &str| {
            user.write("chart/templates/a.yaml", manifest(widgets, version, spec));
            user.script(&format!(
                "rm -rf .kube; {helm} upgrade --install app ./chart"
            ))
            .ok();
        };
        user.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: chart, version: 1.0.0}",
        );
        deploy("v1", "  colour: red\n");
        deploy("v1", "  colour: blue\n");
        let (mut release, to) = (
            project.release(&["v2"]),
            if stays_in_v1 { "v1" } else { "v2" },
        );
        release["spec"]["versions"][0]["name"] = json!(to);
        project.restow.write("next.json", release);
        let command = format!(
            "restow upgrade {} --qps 0",
            project.conversion(["v1", to], &[RENAME])
        );

        let blocked = carry_out(&project.restow, &command).exits(1).stdout;
        project.restow.script(blocked.lines().last().unwrap()).ok();

        user.script(&format!("rm -rf .kube; {helm} rollback app 1"))
            .ok();
        assert_eq!(
            widgets.stored("a")["spec"],
            json!({"size": 1, "look": {"color": "red"}})
        );
        deploy(to, "");
        assert_eq!(widgets.stored("a")["spec"], json!({"size": 1}));
        user.script(&format!("{helm} uninstall app")).ok();
    }
}
