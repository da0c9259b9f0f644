//! What a search keeps of one record.

use kube::core::TypeMeta;
use restow_core::{model::ObjectName, release::input::Release};
use serde::Deserialize;
use serde_json::Value;

use super::{Driver, Unreadable, manifest, record};
use crate::references::Search;

/// Flux puts it on every object of a release.
const FLUX_LABEL: &str = "helm.toolkit.fluxcd.io/name";

/// Only the API groups that were searched for are in it.
#[derive(Default)]
pub(super) struct Contents {
    pub types: Vec<TypeMeta>,
    /// The types of the objects that the upcoming release lacks, and that Helm would delete.
    pub dropped: Vec<TypeMeta>,
    /// The types of the objects with a value that a Conversion moves within their version.
    pub unmoved: Vec<TypeMeta>,
    pub is_of_flux: bool,
}

impl Contents {
    pub fn of(
        encoded: &str,
        driver: Driver,
        name: &ObjectName,
        search: &Search,
    ) -> Result<Self, Unreadable> {
        let wants = |api_version: &str| search.wants(api_version);
        let (texts, mut contents) = (record::manifests(encoded, driver)?, Self::default());
        for text in &texts {
            for found in manifest::types_in(text, &wants)? {
                add_new(&mut contents.types, found);
            }
            for conversions in search.release.iter().flat_map(|it| it.conversions.values()) {
                let released = &conversions.released;
                let target = released.api_version(conversions.target());
                for object in manifest::objects_in(text, &|found| found.starts_with(&target))? {
                    if let Ok(found) = TypeMeta::deserialize(&object)
                        && released.version_of(&found) == Some(conversions.target())
                        && released.webhook.is_none()
                        && conversions.would_move(&object)
                    {
                        add_new(&mut contents.unmoved, found);
                    }
                }
            }
            contents.is_of_flux |= text.contains(FLUX_LABEL);
        }
        let upcoming = search.release.filter(|release| release.is_whole());
        if let Some((release, text)) = upcoming.zip(texts.first()) {
            for object in manifest::objects_in(text, &wants)? {
                if let Ok(found) = TypeMeta::deserialize(&object)
                    && is_dropped(&object["metadata"], &found, &name.namespace, release)
                {
                    add_new(&mut contents.dropped, found);
                }
            }
        }
        Ok(contents)
    }
}

fn add_new(types: &mut Vec<TypeMeta>, found: TypeMeta) {
    if !types.contains(&found) {
        types.push(found);
    }
}

/// A manifest may leave out the namespace of its release.
fn is_dropped(metadata: &Value, found: &TypeMeta, home: &str, release: &Release) -> bool {
    let [namespace, name] = ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or(""));
    let has = |namespace| release.has_object(found, namespace, name);
    let stays = match namespace.is_empty() || namespace == home {
        true => has("") || has(home),
        false => has(namespace),
    };
    !stays && metadata["annotations"]["helm.sh/resource-policy"] != "keep"
}
