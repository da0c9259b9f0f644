//! Reads a backup: `DIR/KIND/NAMESPACE/NAME/UID.RESOURCEVERSION.VERSION.json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Read,
    mem::take,
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode;
use restow_core::{
    model::{ObjectMetadata, ObjectName, Resource, parse_version_name, split_api_version},
    rewrite::{Revision, shows_later_write},
};
use restow_fields::{Change, ChangeKind, Schema, changes, mistyped, pruned};
use serde_json::Value;
use walkdir::WalkDir;

use crate::write::backup::{
    ALLOWED_LOSS, CLUSTER_SCOPE, MAX_FILE_MIB, MOVED, SHORTENED, path_part,
};

/// By the name of their kind.
pub type Index = BTreeMap<String, Files>;
/// The files of each object.
pub type Files = BTreeMap<ObjectName, Vec<PathBuf>>;

/// An object at one `resourceVersion`.
pub struct Saved {
    pub metadata: ObjectMetadata,
    /// By the version that each was read through.
    pub views: BTreeMap<String, Value>,
}

/// A file of a backup that cannot be used, and why.
pub struct DamagedFile {
    pub path: PathBuf,
    pub cause: String,
}

pub fn index(root: &Path) -> Result<Index, walkdir::Error> {
    let mut index = Index::new();
    let entries = WalkDir::new(root)
        .follow_links(true)
        .max_depth(4)
        .sort_by_file_name();
    // A save that was cut off leaves a hidden file, and so do file managers.
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || entry.depth() == 3
            || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in entries.into_iter().filter_entry(is_shown) {
        let entry = entry?;
        if entry.depth() < 4
            || entry
                .path()
                .extension()
                .is_none_or(|ending| ending != "json")
        {
            continue;
        }
        let mut folders = entry.path().iter().rev().skip(1).map(|folder| {
            percent_decode(folder.as_encoded_bytes())
                .decode_utf8_lossy()
                .into_owned()
        });
        let [name, namespace, kind] = [(); 3].map(|()| folders.next().unwrap_or_default());
        let namespace = if namespace == CLUSTER_SCOPE {
            String::new()
        } else {
            namespace
        };
        let files = index
            .entry(kind)
            .or_default()
            .entry(ObjectName { namespace, name });
        files.or_default().push(entry.into_path());
    }
    for objects in index.values_mut() {
        let with_full_name = |(name, files): (ObjectName, Vec<PathBuf>)| {
            let full = files.iter().find_map(|file| full_name_in(file));
            let name = ObjectName {
                name: full.unwrap_or(name.name),
                ..name
            };
            (name, files)
        };
        *objects = take(objects).into_iter().map(with_full_name).collect();
    }
    Ok(index)
}

/// The paths that `--allow-loss` named in the runs that saved a kind, if the backup says. A note
/// that cannot be read names none, so the objects that it is about are held.
pub fn allowed_loss(root: &Path, kind: &str) -> Option<BTreeSet<String>> {
    let notes = fs::read_dir(root.join(path_part(kind)).join(ALLOWED_LOSS)).ok()?;
    let paths_in = |note: fs::DirEntry| {
        let bytes = read_bytes(&note.path()).ok()?;
        serde_json::from_slice::<Vec<String>>(&bytes).ok()
    };
    Some(notes.flatten().filter_map(paths_in).flatten().collect())
}

/// The name of the object in this file, if its folder has a shortened form of that name.
fn full_name_in(file: &Path) -> Option<String> {
    let folder = file.parent()?.file_name()?.to_str()?;
    if !folder.contains(SHORTENED) {
        return None;
    }
    let (metadata, _) = read_object(file).ok()?;
    Some(metadata.name().name).filter(|name| path_part(name) == folder)
}

impl Saved {
    /// An object whose values have moved was saved in both its shapes. This is the old one, unless
    /// only the new one has a place in the kind as it is.
    pub fn read(
        resource: &Resource,
        name: &ObjectName,
        files: &[PathBuf],
    ) -> Result<Option<Self>, DamagedFile> {
        let is_moved = |file: &&PathBuf| file.to_string_lossy().ends_with(&format!("{MOVED}.json"));
        let (moved, others) = files.iter().partition(is_moved);
        let [moved, original] =
            [moved, others].map(|files| Self::earliest(&resource.name(), name, files));
        let fits = |saved: &Self| {
            saved.views.iter().all(|(version, content)| {
                let schema = resource.schema(version);
                resource.serves(version)
                    && pruned(content, schema).is_empty()
                    && mistyped(content, schema).is_empty()
                    && pruned(content, resource.schema(resource.storage())).is_empty()
            })
        };
        Ok(match (original?, moved?) {
            (original, Some(moved)) if !original.as_ref().is_some_and(fits) && fits(&moved) => {
                Some(moved)
            }
            (original, moved) => original.or(moved),
        })
    }

    /// Several runs can have saved one object. This is the earliest copy since which only restow
    /// has written it, as far as the later copies show. A copy is never passed over for one that
    /// lacks some of its values.
    pub fn earliest(
        kind: &str,
        name: &ObjectName,
        files: Vec<&PathBuf>,
    ) -> Result<Option<Self>, DamagedFile> {
        let mut copies: BTreeMap<(usize, String), Self> = BTreeMap::new();
        for path in files {
            let damaged = |cause| DamagedFile {
                path: path.clone(),
                cause,
            };
            let (metadata, version, content) = read_file(path, kind, name).map_err(damaged)?;
            let age = (
                metadata.resource_version.len(),
                metadata.resource_version.clone(),
            );
            let copy = copies.entry(age).or_insert(Self {
                metadata,
                views: BTreeMap::new(),
            });
            copy.views.insert(version, content);
        }
        Ok(copies.into_values().reduce(|earlier, later| {
            let is_same_story = earlier.metadata.uid == later.metadata.uid
                && (!shows_later_write(&earlier.metadata.entries, &later.metadata.entries)
                    || !later.has_values_of(&earlier));
            if is_same_story { earlier } else { later }
        }))
    }

    pub fn view(&self, version: &str) -> Revision {
        Revision {
            metadata: self.metadata.clone(),
            content: self.views.get(version).cloned().unwrap_or_default(),
        }
    }

    fn has_values_of(&self, earlier: &Self) -> bool {
        earlier.views.iter().all(|(version, then)| {
            let is_gone =
                |change: &Change| change.kind == ChangeKind::Vanished && !change.is_in_metadata();
            self.views
                .get(version)
                .is_some_and(|now| !changes(then, now, Schema::any()).iter().any(is_gone))
        })
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.kind().to_string())? as u64 > MAX_FILE_MIB << 20 {
        return Err(format!("larger than the limit of {MAX_FILE_MIB} MiB"));
    }
    Ok(bytes)
}

/// The parser's own message can quote a value, so no cause includes it.
fn read_object(path: &Path) -> Result<(ObjectMetadata, Value), String> {
    let bytes = read_bytes(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let content = serde_json::from_str::<Value>(&text)
        .ok()
        .filter(|_| !is_malformed)
        .ok_or("not valid JSON")?;
    let metadata = ObjectMetadata::parse(text.as_bytes()).map_err(|_| "not a Kubernetes object")?;
    Ok((metadata, content))
}

fn read_file(
    path: &Path,
    kind: &str,
    name: &ObjectName,
) -> Result<(ObjectMetadata, String, Value), String> {
    let (metadata, content) = read_object(path)?;
    let api_version = content["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = split_api_version(api_version);
    let is_in_its_folder = metadata.name() == *name
        && kind.split_once('.').map_or("", |(_, group)| group) == group
        && parse_version_name(version).is_ok()
        && !metadata.uid.is_empty();
    if !is_in_its_folder {
        return Err("not the object that its folder is named after".to_owned());
    }
    Ok((metadata, version.to_owned(), content))
}
