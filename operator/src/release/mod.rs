//! An upcoming release, read from manifests as people have them.

mod document;
mod syntax;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

pub use document::{Manifest, Upcoming};
use walkdir::WalkDir;

use self::document::Item;

/// Over all files.
const MAX_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Release {
    pub crds: BTreeMap<String, Upcoming>,
    /// All other objects, each with its file and line.
    pub manifests: Vec<(Manifest, String)>,
    bytes: usize,
}

impl Release {
    pub fn read(paths: &[PathBuf]) -> Result<Self, String> {
        let mut release = Self::default();
        for path in paths {
            if path == Path::new("-") {
                release.add("standard input", io::stdin())?;
                continue;
            }
            // Hidden folders include `.git`, and the second copy of each file in a mounted
            // ConfigMap.
            let entries = WalkDir::new(path)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter();
            for entry in entries.filter_entry(|e| {
                e.depth() == 0 || !e.file_name().as_encoded_bytes().starts_with(b".")
            }) {
                let entry = entry.map_err(|error| error.to_string())?;
                if !entry.file_type().is_dir() && (entry.depth() == 0 || is_manifest(entry.path()))
                {
                    let name = entry.path().display().to_string();
                    release.add(
                        &name,
                        File::open(entry.path()).map_err(|error| format!("{name}: {error}"))?,
                    )?;
                }
            }
        }
        Ok(release)
    }

    fn add(&mut self, file: &str, reader: impl Read) -> Result<(), String> {
        let mut bytes = Vec::new();
        let read = reader
            .take((MAX_BYTES - self.bytes + 1) as u64)
            .read_to_end(&mut bytes);
        self.bytes += read.map_err(|error| format!("{file}: {error}"))?;
        if self.bytes > MAX_BYTES {
            return Err(format!(
                "{file}: the input is larger than the limit of {} MiB",
                MAX_BYTES >> 20
            ));
        }
        let documents = syntax::documents(&encoding_rs::UTF_8.decode(&bytes).0);
        for (line, document) in
            documents.map_err(|(line, cause)| format!("{file}:{line}: {cause}"))?
        {
            let place = format!("{file}:{line}");
            for item in document.0 {
                match item {
                    Item::Manifest(manifest) => self.manifests.push((manifest, place.clone())),
                    Item::Broken(cause) => return Err(format!("{place}: {cause}")),
                    Item::Crd(crd) => {
                        let name = crd.crd.name.clone();
                        if self
                            .crds
                            .get(&name)
                            .is_some_and(|first| first.digest != crd.digest)
                        {
                            return Err(format!(
                                "{place}: the CRD {name} is in the input twice, with different \
                                 specs"
                            ));
                        }
                        self.crds.insert(name, *crd);
                    }
                }
            }
        }
        Ok(())
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|ending| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| ending.eq_ignore_ascii_case(known))
    })
}

#[cfg(test)]
mod tests;
