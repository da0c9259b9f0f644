//! `restow convert`, on files as people have them.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{
    prelude::*,
    upgrade::{
        Project,
        moves::{RENAME, renaming},
        renamed_project,
    },
};

fn widget(project: &Project, version: &str, spec: &str) -> String {
    let api_version = project.widgets.api_version(version);
    format!("apiVersion: {api_version}\nkind: Widget\nmetadata:\n  name: a\nspec:\n{spec}")
}

fn read(project: &Project, name: &str) -> Vec<u8> {
    fs::read(project.restow.folder.join(name)).unwrap()
}

#[test]
fn files_convert_with_no_cluster_and_one_that_cannot_is_left_whole() {
    let project = Project::at(renaming(json!({}), json!({})), &["v1"]);
    let restow = &project.restow;
    restow.write("next.json", project.release(&["v2"]));
    let files = project.conversion(["v1", "v2"], &[RENAME]);
    let convert =
        |rest: &str| restow.script(&format!("KUBECONFIG=none restow convert {files} {rest}"));
    let old = widget(&project, "v1", "  colour: red # grün\n");
    let new = widget(&project, "v2", "  look:\n    color: red # grün\n");
    type Encode = fn(&str) -> Vec<u8>;
    let encodings: [(_, Encode); 3] = [
        ("git/plain.yaml", |text| text.into()),
        ("git/windows.YML", |text| {
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into()
        }),
        ("git/wide.yaml", |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        }),
    ];
    let bad = format!("{old}---\n{}", widget(&project, "v1", "  unknown: 1\n"));
    restow.write("git/bad.yaml", &bad);
    restow.write("git/.git/old.yaml", &old);
    restow.write("git/other.json", "{not json");
    for (name, encode) in encodings {
        fs::write(restow.folder.join(name), encode(&old)).unwrap();
    }
    restow
        .script("chmod 754 git/plain.yaml; cp git/plain.yaml copy.yaml")
        .ok();

    assert_mentions(
        convert("--check git/plain.yaml").exits(1).stdout,
        &["Due: git/plain.yaml"],
    );
    assert_mentions(
        convert("--dry-run git/plain.yaml").ok(),
        &["-  colour: red", "+    color: red"],
    );
    assert_eq!(convert("- < copy.yaml").ok(), new);
    assert_eq!(convert("- < git/bad.yaml").exits(1).stdout, bad);
    assert_eq!(read(&project, "git/plain.yaml"), old.as_bytes());
    let report = convert("git").exits(1).stdout;

    assert_mentions(
        report,
        &["git/bad.yaml:13: ", "spec.unknown", "Converted: 3 files"],
    );
    for (name, encode) in encodings {
        assert_eq!(read(&project, name), encode(&new), "{name}");
    }
    assert_eq!(
        [
            read(&project, "git/bad.yaml"),
            read(&project, "git/.git/old.yaml")
        ],
        [bad.into_bytes(), old.into_bytes()]
    );
    let mode = fs::metadata(restow.folder.join("git/plain.yaml"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o754);
    restow.script("rm git/bad.yaml").ok();
    convert("--check git").ok();
    assert_mentions(convert("absent").could_not_run(), &["absent"]);
}

#[test]
fn behind_a_webhook_a_file_converts_as_its_live_object_does() {
    let (project, _webhook) = renamed_project(&Arc::new(AtomicBool::new(true)));
    let restow = &project.restow;
    let old = widget(&project, "v1", "  colour: green # mine\n");
    restow.write("a.yaml", &old);
    restow
        .script("kubectl apply --server-side --force-conflicts -f a.yaml")
        .ok();
    restow.write("next.json", project.release(&["v2"]));

    let too_early = restow.run("convert -f next.json a.yaml").exits(1).stdout;
    assert_mentions(too_early, &["a.yaml:1: ", "a webhook converts v1 to v2"]);
    project.upgrade_to(&["v2"], "--prepare").done();
    restow.run("convert -f next.json a.yaml").ok();

    assert_eq!(
        read(&project, "a.yaml"),
        widget(&project, "v2", "  color: green # mine\n").as_bytes()
    );
}

#[test]
fn a_template_changes_its_version_where_the_cluster_shows_that_the_shapes_agree() {
    for (only_v1, version) in [(json!({}), "v2"), (json!({"legacy": text()}), "v1")] {
        let project = Project::at(Definition::between(only_v1, json!({})), &["v1"]);
        let template = |version| {
            widget(
                &project,
                version,
                "  {{- toYaml .Values.spec | nindent 2 }}\n",
            )
        };
        project
            .restow
            .write("chart/templates/a.yaml", template("v1"));
        project.restow.write("next.json", project.release(&["v2"]));

        let outcome = project.restow.run("convert -f next.json chart");

        assert_eq!(
            outcome.stdout.contains("differ at spec.legacy"),
            outcome.code == 1
        );
        assert_eq!(
            read(&project, "chart/templates/a.yaml"),
            template(version).as_bytes()
        );
    }
}
