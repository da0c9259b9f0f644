//! The selectors of kustomize's patches and replacements, in a kustomization or in the spec of an
//! object that deploys one. A selector that names an old version would match nothing, without a word.

use restow_fields::{Path, Step, children};
use serde_json::Value;

use super::{FileConverter, kinds::Obstacle, parse};
use crate::{conversion::Traced, model::split_api_version};

pub const LISTS: [&str; 4] = [
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "replacements",
];
const SELECTORS: [&str; 4] = ["target", "source", "select", "reject"];

impl FileConverter<'_> {
    /// The selectors at any depth of the value that must change.
    pub(super) fn selectors(&self, value: &Value, path: &[Step]) -> Result<Vec<Traced>, Obstacle> {
        let is_list = |step: &Step| LISTS.iter().any(|name| step.is_field(name));
        let mut changed = Vec::new();
        for (step, child) in children(value) {
            let is_patch = step.is_item() && path.last().is_some_and(is_list);
            let path = [path, &[step]].concat();
            if !is_patch {
                changed.extend(self.selectors(child, &path)?);
                continue;
            }
            let body = self.body(child).map_err(|reason| Obstacle {
                path: path.clone(),
                reason,
            })?;
            for (path, selector) in selectors_in(child, path) {
                let new = self.selector(selector, &path, body.as_deref());
                changed.extend(new.map_err(|reason| Obstacle { path, reason })?);
            }
        }
        Ok(changed)
    }

    /// The text in which a patch or a replacement names its fields. `None` if that cannot be read.
    fn body(&self, patch: &Value) -> Result<Option<String>, String> {
        if let Some(file) = patch["path"].as_str() {
            // A manifest is converted as a file of its own.
            let is_manifest = |text: &str| text.contains("apiVersion");
            let text = self.folder.read(file);
            return Ok(text.map(|it| if is_manifest(&it) { String::new() } else { it }));
        }
        let Some(text) = patch["patch"].as_str().or(patch.as_str()) else {
            return Ok(Some(patch.to_string()));
        };
        let inline = parse(text).unwrap_or_default();
        let [named, kind] = ["apiVersion", "kind"].map(|key| inline[key].as_str());
        match named.filter(|named| self.kinds.is_outdated(named, kind)) {
            Some(named) => Err(format!("the patch names {named:.317}. Change it by hand")),
            None => Ok(Some(text.to_owned())),
        }
    }

    fn selector(
        &self,
        selector: &Value,
        path: &[Step],
        body: Option<&str>,
    ) -> Result<Option<Traced>, String> {
        let [group, version, kind] = ["group", "version", "kind"].map(|key| selector[key].as_str());
        let group = group.or_else(|| self.kinds.group_of(kind?));
        let Some(group) = group else {
            return Ok(None);
        };
        let Some(version) = version else {
            self.kinds
                .check_unmoved((group, kind), body.unwrap_or_default())?;
            return Ok(self.kinds.new_name_of(group).map(|group| {
                let mut changed = Traced::at(selector, path);
                changed.set_text("group", group);
                changed
            }));
        };
        let named = format!("{group}/{version}");
        let new = self
            .kinds
            .version_alone((&named, kind), body, self.cluster)?;
        Ok(new.map(|new| {
            let (mut changed, (group, version)) =
                (Traced::at(selector, path), split_api_version(&new));
            changed.set_text("group", group);
            changed.set_text("version", version);
            changed
        }))
    }
}

/// The relative paths of the files that a kustomization takes as patches.
pub fn patch_files(kustomization: &str) -> Vec<String> {
    let parsed = parse(kustomization).unwrap_or_default();
    let patches = LISTS.iter().flat_map(|list| children(&parsed[list]));
    let paths = patches.filter_map(|(_, patch)| patch["path"].as_str().or(patch.as_str()));
    paths.map(str::to_owned).collect()
}

fn selectors_in(value: &Value, path: Path) -> Vec<(Path, &Value)> {
    let key = path.iter().rfind(|step| !step.is_item());
    if value.is_object() && key.is_some_and(|key| SELECTORS.iter().any(|it| key.is_field(it))) {
        return vec![(path, value)];
    }
    let below = |(step, child)| selectors_in(child, [&path[..], &[step]].concat());
    children(value).flat_map(below).collect()
}
