//! An upcoming release, read from manifests as people have them.

mod conversions;
mod document;
mod helm_source;
mod object_limit;
mod syntax;
mod tree;
mod upcoming;
pub(crate) mod yaml_tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use kube::core::TypeMeta;
use restow_fields::digest;
use serde_json::Value;
use walkdir::WalkDir;

use self::{
    document::{CRD_KIND, Document, MAX_KEPT, Type},
    helm_source::HelmSources,
};
use crate::{
    conversion::{Conversion, Conversions},
    model::{ObjectName, split_api_version},
};

pub use self::{
    document::Manifests, helm_source::HelmSource, syntax::yaml_options, upcoming::Upcoming,
};

pub const ADMISSION_GROUP: &str = "admissionregistration.k8s.io/";

/// Over all files.
const MAX_BYTES: usize = 128 << 20;

/// The manifests that the user has given with `-f`.
#[derive(Default)]
pub struct Release {
    /// As they were given.
    pub paths: Vec<String>,
    pub crds: BTreeMap<String, Upcoming>,
    /// By the name of their CRD.
    pub conversions: BTreeMap<String, Rc<Conversions>>,
    /// Those that are still to be held against their CRD.
    unlinked: Vec<Conversion>,
    /// Some of the input is the output of `helm template`.
    pub is_from_helm: bool,
    pub helm_charts: BTreeSet<String>,
    /// The user has said that an installer is about to apply it.
    pub is_for_installer: bool,
    /// The other objects, each named with its file and line.
    manifests: BTreeMap<Type, Manifests>,
    /// The kind and the JSON of each admission webhook configuration, policy and binding.
    admission: Vec<(String, String)>,
    bytes: usize,
    keeps_whole_crds: bool,
}

impl Release {
    /// Only a release that is to be installed needs its CRDs whole, with their descriptions.
    pub fn read(paths: &[PathBuf], keeps_whole_crds: bool) -> Result<Self, String> {
        let mut release = Self {
            paths: paths
                .iter()
                .map(|path| path.display().to_string())
                .collect(),
            keeps_whole_crds,
            ..Self::default()
        };
        for path in paths {
            if path == Path::new("-") {
                release.add("standard input", io::stdin())?;
                continue;
            }
            if let Some(url) = path
                .to_str()
                .filter(|text| text.starts_with("https://") || text.starts_with("http://"))
            {
                // The rest of it can hold a password or a token.
                let scheme = url.split(':').next().unwrap_or_default();
                return Err(format!(
                    "restow reads no {scheme} address. Pipe it in: curl -fsSL URL | restow \
                     COMMAND -f -"
                ));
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
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let sources = HelmSources::of(&text);
        self.is_from_helm |= !sources.is_empty();
        self.helm_charts
            .extend(HelmSources::charts(&text).take(MAX_KEPT).map(str::to_owned));
        let mut conversions = Vec::new();
        syntax::read_documents(&text, |line, mut document| {
            let is_conversion = |((api_version, kind), _): &mut (Type, _)| {
                document::is_conversion(api_version, kind)
            };
            let found = document.kept.extract_if(.., is_conversion);
            conversions.extend(found.map(|(_, json)| (line, json)));
            self.add_document(document, &format!("{file}:{line}"), sources.at(line))
        })
        .map_err(|(line, cause)| format!("{file}:{line}: {cause}"))?;
        let mut found = conversions.into_iter();
        found.try_for_each(|(line, json)| self.add_conversion(&json, (file, &text, line)))
    }

    fn add_document(
        &mut self,
        document: Document,
        place: &str,
        source: Option<HelmSource>,
    ) -> Result<(), String> {
        if let Some(cause) = document.fault {
            return Err(cause);
        }
        for (found, mut manifests) in document.manifests {
            // Only the group of a custom resource is sure to have a dot. A webhook has a Service.
            if found.0.contains('.') || found.1 == "Service" {
                manifests
                    .names
                    .iter_mut()
                    .for_each(|name| *name += &format!(" ({place})"));
                self.manifests.entry(found).or_default().add(manifests);
            }
        }
        for ((api_version, kind), json) in document.kept {
            if kind == CRD_KIND {
                self.add_crd(&json, &api_version, source)?;
            } else if api_version.starts_with(ADMISSION_GROUP) {
                self.admission.push((kind, json));
            }
        }
        if self
            .manifests
            .len()
            .max(self.crds.len() + self.admission.len())
            > MAX_KEPT
        {
            return Err(format!(
                "the input has more than {MAX_KEPT} CRDs or types of object"
            ));
        }
        Ok(())
    }

    fn add_crd(
        &mut self,
        json: &str,
        api_version: &str,
        source: Option<HelmSource>,
    ) -> Result<(), String> {
        let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let name = value["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let mut crd = upcoming::upcoming(value, api_version)
            .map_err(|cause| format!("the CRD {name:?} {cause}"))?;
        if self
            .crds
            .get(&name)
            .is_some_and(|first| !first.has_spec_of(&crd))
        {
            return Err(format!(
                "the CRD {name} is in the input twice, with different specs"
            ));
        }
        crd.whole = self.keeps_whole_crds.then(|| json.to_owned());
        // A chart can have it in both places, and then Helm goes on holding it.
        let first = self.crds.get(&name).and_then(|first| first.helm_source);
        crd.helm_source = first
            .filter(|first| *first == HelmSource::Templates)
            .or(source);
        self.crds.insert(name, crd);
        Ok(())
    }

    /// Whether it stands for all of a chart, so that Helm would delete what it lacks.
    pub fn is_whole(&self) -> bool {
        self.is_from_helm || self.is_for_installer
    }

    /// Whether it has an object of this group and kind, in any version.
    pub fn has_object(&self, found: &TypeMeta, namespace: &str, name: &str) -> bool {
        let mut types = self.manifests.iter();
        types.any(|((api_version, kind), manifests)| {
            *kind == found.kind
                && split_api_version(api_version).0 == split_api_version(&found.api_version).0
                && manifests.identities.contains(&digest((namespace, name)))
        })
    }

    /// A manifest may leave its namespace to the installer.
    pub fn has_service(&self, service: &ObjectName) -> bool {
        let (api_version, kind) = ("v1".to_owned(), "Service".to_owned());
        let services = TypeMeta { api_version, kind };
        let has = |namespace| self.has_object(&services, namespace, &service.name);
        has("") || has(&service.namespace)
    }

    pub fn manifests(&self) -> impl Iterator<Item = (TypeMeta, &Manifests)> {
        self.manifests
            .iter()
            .filter(|((api_version, _), _)| api_version.contains('.'))
            .map(|((api_version, kind), manifests)| {
                let (api_version, kind) = (api_version.clone(), kind.clone());
                (TypeMeta { api_version, kind }, manifests)
            })
    }

    /// Each with its kind.
    pub fn admission(&self) -> impl Iterator<Item = (&str, Value)> {
        let all = self.admission.iter();
        all.filter_map(|(kind, json)| Some((kind.as_str(), serde_json::from_str(json).ok()?)))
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
