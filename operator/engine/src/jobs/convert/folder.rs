//! What the files around a file say about it.

use std::{
    fs::File,
    path::{Path, absolute},
};

use restow_core::files::{Folder, patch_files};

use super::TextFile;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub struct FolderOf<'a>(pub &'a Path);

pub fn is_kustomization(path: &Path) -> bool {
    KUSTOMIZATIONS.iter().any(|name| path.ends_with(name))
}

impl Folder for FolderOf<'_> {
    fn is_templates(&self) -> bool {
        self.0.iter().any(|part| part == "templates")
    }

    /// kustomize reads a patch only from its own folder or below.
    fn takes_file_as_patch(&self) -> bool {
        let own = absolute(self.0).unwrap_or_default();
        own.ancestors().skip(1).any(|folder| {
            let texts = KUSTOMIZATIONS
                .iter()
                .filter_map(|it| read(&folder.join(it)));
            let mut patches = texts.flat_map(|text| patch_files(&text));
            patches.any(|patch| folder.join(patch) == own)
        })
    }

    fn read(&self, relative: &str) -> Option<String> {
        read(&self.0.parent()?.join(relative))
    }
}

fn read(path: &Path) -> Option<String> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    Some(TextFile::read(file).ok()?.text)
}
