//! The docs say what works.

use crate::{
    prelude::*,
    upgrade::{Project, moves::renaming},
};

#[test]
fn the_commands_of_both_guides_remove_a_version() {
    let blocks = documented("remove-a-version.md", "sh");
    let (in_one_command, step_by_step) = blocks.split_at(4);
    for guide in [in_one_command, step_by_step] {
        let plane = ControlPlane::exclusive();
        let all = Definition::between(json!({"legacy": text()}), json!({}))
            .edited(|crd| crd["spec"]["group"] = json!("example.com"))
            .manifest(&plane);
        let project = Project::of(&plane, all, &["v1"]);
        let (widgets, restow) = (&project.widgets, &project.restow);
        widgets.make_many("v1", 3);
        let owners = widgets.owners("v1", "w0000");
        restow.write("both.yaml", project.release(&["v1", "v2"]));
        restow.write("release.yaml", project.release(&["v2"]));

        for command in guide.iter().flat_map(|block| block.lines()) {
            let code = i32::from(command.ends_with("# exit 1"));
            let command = command.replace("restow migrate ", "restow migrate --settle 2s ");
            let _ = carry_out(restow, &command).exits(code);
        }

        widgets.assert_migrated_to("v2");
        assert_eq!(
            widgets.crd()["spec"]["versions"].as_array().unwrap().len(),
            1
        );
        assert_eq!(widgets.owners("v2", "w0000"), owners);
    }
}

#[test]
fn the_guide_to_moves_takes_a_renamed_field_through_the_cluster_and_a_file() {
    let plane = ControlPlane::exclusive();
    let definition =
        renaming(json!({}), json!({})).edited(|crd| crd["spec"]["group"] = json!("example.com"));
    let project = Project::of(&plane, definition.manifest(&plane), &["v1"]);
    let [conversion, commands, diff] =
        ["yaml", "sh", "diff"].map(|it| documented("move-values.md", it).remove(0));
    let without = |mark| {
        let lines = diff.lines().filter(|line| !line.starts_with(mark));
        String::from_iter(lines.map(|line| format!("{}\n", &line[1..])))
    };
    let (restow, apply) = (
        &project.restow,
        "rm -rf .kube; kubectl apply --server-side -f apps",
    );
    restow.write("release.yaml", project.release(&["v2"]));
    restow.write("conversion.yaml", conversion);
    restow.write("apps/lamp.yaml", without('+'));
    restow.script(apply).ok();

    carry_out(restow, &commands).ok();

    assert_eq!(restow.script("cat apps/lamp.yaml").ok(), without('-'));
    let before = project.widgets.stored("lamp");
    restow.script(apply).ok();
    assert_eq!(before["spec"], json!({"look": {"color": "red"}}));
    assert_eq!(project.widgets.stored("lamp"), before);
}

#[test]
fn every_reason_is_in_the_table_of_blockers() {
    let source =
        std::fs::read_to_string(repository().join("operator/core/src/findings/explanation.rs"))
            .unwrap();
    let variants = source
        .split_once("pub enum Reason {")
        .unwrap()
        .1
        .split_once('}')
        .unwrap()
        .0;
    let table = page("blockers.md");

    let listed = Vec::from_iter(
        table
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next()),
    );

    assert_same(
        listed,
        Vec::from_iter(
            variants
                .split([' ', '\n', ','])
                .filter(|word| !word.is_empty()),
        ),
        "the reasons",
    );
}

#[test]
fn every_flag_is_in_the_docs() {
    let plane = ControlPlane::shared();
    let restow = restow_as(&plane, plane.guest());
    let reference = page("reference.md");
    for command in [
        "check", "migrate", "repair", "upgrade", "convert", "restore", "run",
    ] {
        let help = restow.run(&format!("{command} -h")).ok();
        // The second column of a flag's row lists the commands that take it.
        let rows = reference.lines().filter(|row| {
            let mut commands = row.split('|').nth(2).unwrap_or_default().split(',');
            commands.any(|name| [command, "all"].contains(&name.trim()))
        });
        let docs = Vec::from_iter(rows).join("\n");
        let flags = help
            .split_whitespace()
            .filter(|word| word.starts_with("--") && *word != "--help");
        assert_mentions(docs, &Vec::from_iter(flags));
    }
}
