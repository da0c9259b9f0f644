//! Converts the manifests in the text of a file, and changes no other byte of it.

mod editor;
mod kinds;
mod layout;
mod templates;
#[cfg(test)]
mod tests;

use std::ops::Range;

use restow_fields::{Path, Step};
use serde::de::IgnoredAny;
use serde_json::Value;

use self::kinds::Obstacle;
pub use self::kinds::{ClusterView, Kinds};
use crate::{
    conversion::Traced,
    model::split_api_version,
    release::input::{yaml_options, yaml_tree::YamlNode},
};

const MAX_DOCUMENT_MIB: usize = 8;

/// Why a file is left as it is.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub line: usize,
    pub reason: String,
}

pub struct FileConverter<'a> {
    pub kinds: &'a Kinds<'a>,
    pub cluster: &'a dyn ClusterView,
    /// The file is in a chart's `templates`, where even valid YAML can be a template.
    pub is_in_templates: bool,
    pub is_kustomization: bool,
}

impl FileConverter<'_> {
    pub fn converted(&self, text: &str) -> Result<String, Refusal> {
        let (mut edited, mut copied) = (String::new(), 0);
        for range in documents(text) {
            let new = self
                .document(&text[range.clone()])
                .map_err(|refusal| Refusal {
                    line: refusal.line + text[..range.start].matches('\n').count(),
                    ..refusal
                })?;
            if let Some(new) = new {
                edited.extend([&text[copied..range.start], &new]);
                copied = range.end;
            }
        }
        Ok(edited + &text[copied..])
    }

    fn document(&self, text: &str) -> Result<Option<String>, Refusal> {
        let is_kustomization = self.is_kustomization || text.contains("kustomize.config.k8s.io/");
        if !(is_kustomization
            || self.kinds.has_group_in(text, "/")
            || self.kinds.has_group_in(text, "\\/"))
        {
            return Ok(None);
        }
        let refusal = |line, reason: &str| Refusal {
            line,
            reason: reason.to_owned(),
        };
        if text.len() > MAX_DOCUMENT_MIB << 20 {
            return Err(refusal(
                1,
                &format!("the document is larger than the limit of {MAX_DOCUMENT_MIB} MiB"),
            ));
        }
        let has_actions = text.contains("{{");
        let begins_with_action = |line: &str| line.trim_start().starts_with("{{");
        let before = match parse(text) {
            Ok(value) if !(has_actions && self.is_in_templates) => value,
            Err(line) if !has_actions => {
                return Err(refusal(line, "it does not parse as YAML or JSON"));
            }
            _ => return self.relabelled(text).map(Some),
        };
        let own_group = split_api_version(
            before["apiVersion"]
                .as_str()
                .unwrap_or("kustomize.config.k8s.io/"),
        )
        .0;
        if is_kustomization && own_group == "kustomize.config.k8s.io" {
            let text = self.relabelled(text)?;
            let before =
                parse(&text).map_err(|line| refusal(line, "it does not parse as YAML or JSON"))?;
            let edited = edit(&text, &before, self.patch_targets(&before))?;
            return Ok(edited.or(Some(text)));
        }
        match edit(text, &before, self.manifests(&before, &mut Path::new())) {
            Err(_) if text.lines().any(begins_with_action) => self.relabelled(text).map(Some),
            edited => edited,
        }
    }

    /// The document itself, or the items of a list.
    fn manifests(&self, value: &Value, path: &mut Path) -> Result<Vec<Traced>, Obstacle> {
        let is_list = value["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"));
        let depth = path.len();
        let items = match value {
            Value::Array(items) => items,
            _ if is_list && let Some(items) = value["items"].as_array() => {
                path.push(Step::field("items"));
                items
            }
            _ => {
                return self
                    .kinds
                    .manifest(value, path, self.cluster)
                    .map(Vec::from_iter);
            }
        };
        let mut changed = Vec::new();
        for (index, item) in items.iter().enumerate() {
            path.push(Step::Index(index));
            changed.extend(self.manifests(item, path)?);
            path.pop();
        }
        path.truncate(depth);
        Ok(changed)
    }

    fn patch_targets(&self, kustomization: &Value) -> Result<Vec<Traced>, Obstacle> {
        let mut changed = Vec::new();
        for list in ["patches", "patchesJson6902"] {
            for (index, patch) in kustomization[list]
                .as_array()
                .into_iter()
                .flatten()
                .enumerate()
            {
                let path = vec![Step::field(list), Step::Index(index), Step::field("target")];
                let obstacle = |reason| Obstacle {
                    path: path.clone(),
                    reason,
                };
                let [group, version, kind] =
                    ["group", "version", "kind"].map(|key| patch["target"][key].as_str());
                let text = patch["patch"].as_str().unwrap_or_default();
                let Some((group, version)) = group.zip(version) else {
                    match kind.and_then(|kind| self.kinds.moved_path_in(kind, text)) {
                        Some(path) => {
                            return Err(obstacle(format!(
                                "{path} moves, and restow cannot move it here. Change it by hand"
                            )));
                        }
                        None => continue,
                    }
                };
                let new = self.kinds.version_alone(
                    (&format!("{group}/{version}"), kind),
                    text,
                    self.cluster,
                );
                if let Some(new) = new.map_err(obstacle)? {
                    let (mut target, (group, version)) =
                        (Traced::at(&patch["target"], &path), split_api_version(&new));
                    target.set_text("group", group);
                    target.set_text("version", version);
                    changed.push(target);
                }
            }
        }
        Ok(changed)
    }
}

/// Puts the `changed` parts in their places. The result is read again, and must be what was meant.
fn edit(
    text: &str,
    before: &Value,
    changed: Result<Vec<Traced>, Obstacle>,
) -> Result<Option<String>, Refusal> {
    if changed.as_ref().is_ok_and(Vec::is_empty) {
        return Ok(None);
    }
    let tree = YamlNode::parse(text);
    let refusal = |Obstacle { path, reason }| {
        let start = tree.as_ref().map_or(0, |tree| {
            let nearest = (1..=path.len())
                .rev()
                .find_map(|end| tree.slot(&path[..end]));
            nearest.map_or(tree.range.start, |slot| slot.start)
        });
        Refusal {
            line: 1 + text[..start].matches('\n').count(),
            reason,
        }
    };
    let mut after = Traced::at(before, &[]);
    for part in changed.map_err(refusal)? {
        let path = part.origin.clone().unwrap_or_default();
        if let Some(place) = path.iter().try_fold(&mut after, Traced::child_mut) {
            *place = part;
        }
    }
    let edited = tree
        .as_ref()
        .map(|tree| editor::edited(text, (tree, before), &after));
    match edited.filter(|edited| parse(edited) == Ok(after.value())) {
        Some(edited) => Ok(Some(edited)),
        None => Err(refusal(Obstacle {
            path: Path::new(),
            reason: "it cannot be changed in place, as where an anchor shares a value that moves. Change it by hand".to_owned(),
        })),
    }
}

/// Fails with a line. The parser's message could quote a value.
fn parse(document: &str) -> Result<Value, usize> {
    serde_json::from_str(document).or_else(|_| {
        let parsed = serde_saphyr::from_str_with_options(document, yaml_options());
        parsed.map_err(|error| error.location().map_or(1, |place| place.line() as usize))
    })
}

/// JSON has no `---` between its documents.
fn documents(text: &str) -> Vec<Range<usize>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(value) = stream.next() {
        if value.is_err() {
            let markers = text.match_indices("\n---").map(|(start, _)| start + 1);
            let is_marker =
                |start: &usize| !text[start + 3..].starts_with(|c: char| !c.is_whitespace());
            ends = markers.filter(is_marker).chain([text.len()]).collect();
            break;
        }
        ends.push(stream.byte_offset());
    }
    let starts = [0].into_iter().chain(ends.clone());
    starts.zip(ends).map(|(start, end)| start..end).collect()
}
