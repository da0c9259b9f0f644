//! Saves an object before its rewrite.

use std::{
    fs::{DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::NamedTempFile;

use crate::plan::{Finding, ObjectMetadata, View};

/// In place of a namespace.
pub const CLUSTER_SCOPE: &str = "_cluster";
const FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Writes `ROOT/CRD/NAMESPACE/NAME/UID.RESOURCEVERSION.VERSION.json`, and returns once it is on
/// disk.
pub async fn save(
    root: &Path,
    resource: &str,
    object: &ObjectMetadata,
    version: &str,
    view: &View,
) -> Result<(), Finding> {
    let name = object.name();
    let namespace = if name.namespace.is_empty() {
        CLUSTER_SCOPE
    } else {
        &name.namespace
    };
    let file = format!("{}.{}.{version}.json", object.uid, object.resource_version);
    let mut path = root.to_owned();
    path.extend(
        [resource, namespace, &name.name, &file].map(|part| match part {
            "." | ".." => part.replace('.', "%2E"),
            _ => utf8_percent_encode(part, FILE_NAME).to_string(),
        }),
    );
    let json = view.content.to_string();
    let written = tokio::task::spawn_blocking(move || write_new(path, &json)).await;
    written
        .map_err(io::Error::from)
        .flatten()
        .map_err(|error| Finding::BackupFailed {
            directory: root.display().to_string(),
            cause: error.kind().to_string(),
        })
}

/// Finds out whether backups can be written, before anything is changed that needs them.
pub fn prepare(root: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)?;
    NamedTempFile::new_in(root).map(drop)
}

fn write_new(path: PathBuf, json: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    let missing = directory
        .ancestors()
        .take_while(|ancestor| !ancestor.exists())
        .count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(json.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        // The name holds the resourceVersion, so an existing file holds this very object.
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => return Err(failed.error),
        _ => {}
    }
    // A concurrent save may have made the CRD's or the namespace's directory and not synced it yet.
    directory
        .ancestors()
        .take(missing.max(3) + 1)
        .try_for_each(|ancestor| File::open(ancestor)?.sync_all())
}
