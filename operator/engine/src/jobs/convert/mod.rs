//! Converts files in place, one after another.

mod cluster_view;
mod folder;
mod text_file;

use std::path::{Path, PathBuf};

use restow_core::files::{FileConverter, Kinds, Refusal};
use walkdir::WalkDir;

use self::folder::{FolderOf, is_kustomization};
pub use self::{cluster_view::LazyCluster, text_file::TextFile};

const EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "tpl"];

/// The files that these paths stand for. A link is followed only if it is given itself, since it can
/// lead out of the folder.
pub fn files(paths: &[PathBuf]) -> impl Iterator<Item = Result<PathBuf, walkdir::Error>> {
    let is_manifest = |path: &Path| {
        let ending = path.extension().unwrap_or_default();
        EXTENSIONS
            .iter()
            .any(|known| ending.eq_ignore_ascii_case(known))
            || is_kustomization(path)
    };
    let entries = paths.iter().flat_map(|path| {
        let all = WalkDir::new(path).sort_by_file_name().into_iter();
        all.filter_entry(|entry| entry.file_name() != ".git")
    });
    entries.filter_map(move |entry| match entry {
        Ok(entry) if entry.depth() == 0 => (!entry.path().is_dir()).then(|| Ok(entry.into_path())),
        Ok(entry) => (entry.file_type().is_file() && is_manifest(entry.path()))
            .then(|| Ok(entry.into_path())),
        Err(error) => Some(Err(error)),
    })
}

/// The new text of the file at this path. The cluster is asked only what this file needs.
pub async fn converted(
    kinds: &Kinds<'_>,
    cluster: &LazyCluster<'_>,
    (path, file): (&Path, &TextFile),
) -> Result<String, Refusal> {
    let converter = FileConverter {
        kinds,
        cluster,
        folder: &FolderOf(path),
    };
    let converted = loop {
        let converted = converter.converted(&file.text);
        if !cluster.answer_questions().await {
            break converted?;
        }
    };
    match file.first_invalid_line().filter(|_| converted != file.text) {
        Some(line) => Err(Refusal {
            line,
            reason: "it is not UTF-8, so its other bytes could not be kept".to_owned(),
        }),
        None => Ok(converted),
    }
}
