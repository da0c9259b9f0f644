//! `--backup`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::prelude::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|child| child.unwrap().path());
    let mut found = Vec::from_iter(children.flat_map(|path| {
        if path.is_dir() {
            files(&path)
        } else {
            vec![path]
        }
    }));
    found.sort();
    found
}

#[test]
fn each_object_is_on_disk_before_its_patch_and_nothing_is_overwritten() {
    let widgets = due_widgets(1);
    let (folder, object) = (
        widgets.plane.scratch().join("backup"),
        widgets.get("v1", "w0000"),
    );
    let (flags, seen) = (format!("--backup {}", folder.display()), folder.clone());

    migrate_with(&widgets, &flags, (1, Request::is_rewrite), move |_| {
        assert_eq!(files(&seen).len(), 1)
    })
    .done();

    let first = files(&folder).remove(0);
    migrate(&widgets, &format!("{flags} --force")).done();
    assert_eq!(files(&folder).len(), 2);
    assert_eq!(
        serde_json::from_slice::<Value>(&fs::read(&first).unwrap()).unwrap(),
        object
    );
    for path in first
        .ancestors()
        .take_while(|path| path.starts_with(&folder))
    {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?} is not private"
        );
    }
}

#[test]
fn a_backup_that_cannot_be_written_stops_the_sweep_before_the_write() {
    let widgets = due_widgets(3);
    let restow = restow(&widgets);

    // With a file size limit of 0, writes fail as they do on a full disk. A pipe is not a file.
    let script = format!(
        "(trap '' XFSZ; ulimit -f 0; exec restow {} 2>&1 >&3) 3>&1 | cat",
        migration(&widgets, "--backup saved")
    );
    let outcome = restow.script(&script);

    assert_mentions(outcome.stdout, &["BackupFailed", "saved"]);
    assert_eq!(restow.count(Request::is_rewrite), 0);
    assert_eq!(
        files(&restow.folder.join("saved")),
        [""; 0].map(PathBuf::from)
    );
    widgets.assert_held_in("v1", &["w0000", "w0001", "w0002"]);
    restow.run(&migration(&widgets, "--backup other")).done();
}

#[test]
fn a_file_that_an_earlier_run_left_empty_or_cut_off_is_written_again() {
    let damages: [fn(&str) -> String; 4] = [
        |_| String::new(),
        |whole| whole[..whole.len() / 2].to_owned(),
        |whole| "\0".repeat(whole.len()),
        |_| "{}".to_owned(),
    ];
    for damaged in damages {
        let widgets = widgets_with_data_at_risk(&ControlPlane::shared());
        let (restow, object) = (restow(&widgets), widgets.get("v1", "a"));
        let [uid, revision] =
            ["uid", "resourceVersion"].map(|key| object["metadata"][key].as_str().unwrap());
        let file = format!("saved/{}/default/a/{uid}.{revision}.v1.json", widgets.name);
        restow.write(&file, damaged(&object.to_string()));

        let flags = "--retire v1 --allow-loss spec.legacy --backup saved";
        restow.run(&migration(&widgets, flags)).done();

        assert_eq!(widgets.stored("a")["spec"], json!({"color": "red"}));
        assert_eq!(
            fs::read_to_string(restow.folder.join(file)).unwrap(),
            object.to_string()
        );
    }
}

#[test]
fn an_object_whose_name_is_too_long_for_a_folder_is_saved_and_restored_by_that_name() {
    let plane = ControlPlane::exclusive();
    let restow = restow_as(&plane, plane.migrator());
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
    let names = ["aa", "ab"].map(|end| "role:".repeat(41) + end);
    let paths = names.clone().map(|name| format!("{roles}/{name}"));
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    for name in &names {
        let role = json!({"metadata": {"name": name}, "rules": rules});
        plane.api.post(roles, &role).ok();
    }

    restow
        .run("migrate --resource roles --backup saved --settle 0s --qps 0")
        .ok();
    for path in &paths {
        plane.api.delete(path).ok();
    }
    restow
        .run(&format!("restore saved --recreate --object {}", names[0]))
        .ok();

    assert_eq!(plane.api.get(&paths[0]).ok()["rules"], rules);
    assert_eq!(plane.api.get(&paths[1]).code, 404);
    restow.run("restore saved --recreate -n default").ok();
    for path in &paths {
        assert_eq!(plane.api.delete(path).code, 200);
    }
}
