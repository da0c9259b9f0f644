//! Saves an object before it is written.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use restow_core::{
    findings::Finding,
    model::{ObjectMetadata, View},
};
use restow_fields::{ChangeKind, Schema, changes};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// In place of a namespace.
pub const CLUSTER_SCOPE: &str = "_cluster";
/// The folder, beside a kind's namespaces, that says which loss was allowed.
pub const ALLOWED_LOSS: &str = "_allow-loss";
/// Stands between the start of a name that is too long for a folder, and its digest. In any other
/// name it is encoded.
pub const SHORTENED: char = '~';
/// Follows the version in the name of a file that has the object as its moves leave it.
pub const MOVED: &str = ".moved";
/// Far above any object.
pub const MAX_FILE_MIB: u64 = 16;
const FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// What file systems allow for one part of a path.
const MAX_NAME_BYTES: usize = 255;
const SHORTENED_BYTES: usize = 100;

/// Writes `ROOT/CRD/NAMESPACE/NAME/UID.RESOURCEVERSION.VERSION.json`, and returns once it is whole
/// on disk.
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
    path.extend([resource, namespace, &name.name, &file].map(path_part));
    let json = view.content.to_string();
    on_disk(root, move || write_whole(path, 3, &json)).await
}

/// Records the paths that a run may drop, by which a restore tells its work from someone else's
/// removal. Each set of paths has a file of its own, so no run undoes another's. An empty folder
/// says that no loss was allowed.
pub async fn note_allowed_loss(
    root: &Path,
    resource: &str,
    paths: &BTreeSet<String>,
) -> Result<(), Finding> {
    let folder = root.join(path_part(resource)).join(ALLOWED_LOSS);
    let json = (!paths.is_empty()).then(|| json!(paths).to_string());
    on_disk(root, move || match json {
        Some(json) => write_whole(folder.join(digest(&json) + ".json"), 2, &json),
        None => {
            let folder = std::path::absolute(folder)?;
            sync_upwards(&folder, make_directory(&folder)?)
        }
    })
    .await
}

/// Finds out whether backups can be written, before anything is changed that needs them.
pub fn prepare(root: &Path) -> io::Result<()> {
    make_directory(root)?;
    NamedTempFile::new_in(root).map(drop)
}

/// The file or folder that stands for a name.
pub fn path_part(name: &str) -> String {
    let mut part = match name {
        "." | ".." => name.replace('.', "%2E"),
        _ => utf8_percent_encode(name, FILE_NAME).to_string(),
    };
    if part.len() > MAX_NAME_BYTES {
        part.truncate(SHORTENED_BYTES);
        part = format!("{part}{SHORTENED}{}", digest(name));
    }
    part
}

fn digest(text: &str) -> String {
    let bytes = Sha256::digest(text);
    String::from_iter(bytes[..16].iter().map(|byte| format!("{byte:02x}")))
}

async fn on_disk(
    root: &Path,
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> Result<(), Finding> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(io::Error::from)
        .flatten()
        .map_err(|error| Finding::BackupFailed {
            directory: root.display().to_string(),
            cause: error.kind().to_string(),
        })
}

/// `shared` is the number of directories above the file's own, up to the root of the backup.
fn write_whole(path: PathBuf, shared: usize, json: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    let made = make_directory(directory)?;
    if is_worth_keeping(&path, json) {
        File::open(&path)?.sync_all()?;
    } else {
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(json.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
    }
    // A concurrent save may have made the CRD's or the namespace's directory and not synced it yet.
    sync_upwards(directory, made.max(shared))
}

/// Gives the number of directories that it had to make.
fn make_directory(directory: &Path) -> io::Result<usize> {
    let ancestors = directory.ancestors();
    let missing = ancestors.take_while(|ancestor| !ancestor.exists()).count();
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(directory)?;
    Ok(missing)
}

fn sync_upwards(directory: &Path, parents: usize) -> io::Result<()> {
    let mut directories = directory.ancestors().take(parents + 1);
    directories.try_for_each(|directory| File::open(directory)?.sync_all())
}

/// A crash or a broken copy can leave a file of the right name that is empty or cut off. A whole
/// one can differ too, if the schema has changed since. It is kept if it has a value that `json`
/// lacks.
fn is_worth_keeping(path: &Path, json: &str) -> bool {
    let is_usable =
        fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_MIB << 20);
    let Some(Ok(existing)) = is_usable.then(|| fs::read(path)) else {
        return false;
    };
    if existing == json.as_bytes() {
        return true;
    }
    let [Ok(old), Ok(new)] = [&existing, json.as_bytes()].map(serde_json::from_slice::<Value>)
    else {
        return false;
    };
    let found = changes(&old, &new, Schema::any());
    let is_same_object = old.get("metadata").is_some() && old["metadata"] == new["metadata"];
    is_same_object && found.iter().any(|it| it.kind == ChangeKind::Vanished)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_does_not_fit_is_shortened_and_no_two_share_a_folder() {
        let fitting = ":".repeat(85);
        let [a, b] = ["a", "b"].map(|end| path_part(&format!("{fitting}{end}")));

        assert_eq!(path_part(&fitting), "%3A".repeat(85));
        assert!(a != b && a.len() <= MAX_NAME_BYTES && a.contains(SHORTENED));
        assert!(!path_part(&a).contains(SHORTENED));
    }

    #[test]
    fn an_existing_copy_stays_only_if_it_has_a_value_that_the_new_one_lacks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kind/namespace/name/copy.json");
        let saved_as = |spec: Value| {
            let json = json!({"metadata": {"uid": "1"}, "spec": spec}).to_string();
            write_whole(path.clone(), 3, &json).unwrap();
            serde_json::from_slice::<Value>(&fs::read(&path).unwrap()).unwrap()["spec"].take()
        };
        let (less, more) = (json!({"a": 1}), json!({"a": 1, "b": 2}));

        assert_eq!(saved_as(less.clone()), less);
        assert_eq!(saved_as(more.clone()), more);
        assert_eq!(saved_as(less), more);
    }
}
