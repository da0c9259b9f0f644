//! Converts the manifests in the text of a file, and changes no other byte of it.

mod comments;
mod editor;
mod fit;
mod kinds;
mod layout;
mod patches;
mod templates;
#[cfg(test)]
mod tests;

use std::ops::Range;

use restow_fields::{Path, children};
use serde::de::IgnoredAny;
use serde_json::Value;

use self::kinds::Obstacle;
pub use self::{
    kinds::{ClusterView, Kinds},
    patches::patch_files,
};
use crate::{
    conversion::Traced,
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
    pub folder: &'a dyn Folder,
}

/// Where a file lies, and what lies around it.
pub trait Folder {
    /// In a chart's `templates`, even valid YAML can be a template.
    fn is_templates(&self) -> bool;
    /// Whether a kustomization takes the file as a patch, which need not be a whole object.
    fn takes_file_as_patch(&self) -> bool;
    fn read(&self, relative: &str) -> Option<String>;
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
        let has_patches = patches::LISTS.iter().any(|list| text.contains(list))
            && self.kinds.has_kind_or_group_in(text);
        if !(has_patches
            || ["/", "\\/"]
                .iter()
                .any(|it| self.kinds.has_group_in(text, it)))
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
        let unparsed = |line| refusal(line, "it does not parse as YAML or JSON");
        let mut before = match parse(text) {
            Ok(value) if !(has_actions && self.folder.is_templates()) => value,
            Err(line) if !has_actions => return Err(unparsed(line)),
            _ => return self.relabelled_template(text).map(Some),
        };
        let mut patched = None;
        // The schema of a CRD can have any of these words.
        if has_patches && before["kind"] != "CustomResourceDefinition" {
            let text = self.relabelled(text, false)?;
            let relabelled = parse(&text).map_err(unparsed)?;
            let text = edit(&text, &relabelled, self.selectors(&relabelled, &[]))?.unwrap_or(text);
            before = parse(&text).map_err(unparsed)?;
            patched = Some(text);
        }
        let text = patched.as_deref().unwrap_or(text);
        match edit(text, &before, self.manifests(&before, &mut Path::new())) {
            Err(_) if text.lines().any(begins_with_action) => {
                self.relabelled_template(text).map(Some)
            }
            edited => Ok(edited?.or(patched)),
        }
    }

    /// The document itself, or the objects in one that is none, such as a list or a chart's values.
    fn manifests(&self, value: &Value, path: &mut Path) -> Result<Vec<Traced>, Obstacle> {
        let kind = value["kind"]
            .as_str()
            .filter(|_| value["apiVersion"].is_string());
        let is_list = kind.is_some_and(|it| it.ends_with("List")) && value["items"].is_array();
        // A reference to an object has no metadata.
        let is_object = kind.is_some() && (path.is_empty() || value["metadata"].is_object());
        if is_object && !is_list {
            let converted = self
                .kinds
                .manifest(value, path, (self.cluster, self.folder));
            return converted.map(Vec::from_iter);
        }
        let mut changed = Vec::new();
        for (step, child) in children(value) {
            path.push(step);
            changed.extend(self.manifests(child, path)?);
            path.pop();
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
    let edited = tree.as_ref().map(|tree| {
        let edited = editor::edited(text, (tree, before), &after);
        comments::with_lost_comments((text, tree), &after, edited)
    });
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
