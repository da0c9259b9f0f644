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
}
