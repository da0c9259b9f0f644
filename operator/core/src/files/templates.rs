//! Changes the version of the objects in a text that is no YAML yet: a Helm template, or a patch
//! inside a string.

use super::{FileConverter, Refusal};

/// A line such as `- kind: "Widget" # comment`.
struct Field<'t> {
    column: usize,
    key: &'t str,
    value: &'t str,
}

impl FileConverter<'_> {
    pub(super) fn relabelled_template(&self, text: &str) -> Result<String, Refusal> {
        let edited = self.relabelled(text, true)?;
        for (index, line) in text.lines().enumerate() {
            let is_version = Field::of(line).is_some_and(|it| it.key == "apiVersion");
            let computed = line.find("{{").map(|start| &line[start..]);
            let computed = computed.map(|rest| if is_version { line } else { rest });
            let words = computed.into_iter().flat_map(|text| {
                text.split(|c: char| !(c.is_ascii_alphanumeric() || "./-".contains(c)))
            });
            for word in words.filter(|word| self.kinds.has_group_in(word, "/")) {
                // A capability can have a kind after its version.
                let end = word.match_indices('/').nth(1).map_or(word.len(), |it| it.0);
                let (named, kind) = (&word[..end], word.get(end + 1..));
                let has_changed = edited.matches(named).count() < text.matches(named).count();
                if has_changed || self.kinds.is_outdated(named, kind) {
                    return Err(Refusal {
                        line: index + 1,
                        reason: format!("an action names {named:.317}. Change it by hand"),
                    });
                }
            }
        }
        Ok(edited)
    }

    /// Objects that are in no string count only in a template.
    pub(super) fn relabelled(&self, text: &str, is_template: bool) -> Result<String, Refusal> {
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        let mut edited = String::new();
        for (index, line) in lines.iter().enumerate() {
            let is_due = |field: &Field| {
                field.key == "apiVersion"
                    && self.kinds.has_group_in(field.value, "/")
                    && !field.value.contains("{{")
                    && string_around(&lines[..=index]).map_or(is_template, holds_patch)
            };
            let Some(field) = Field::of(line).filter(is_due) else {
                edited += line;
                continue;
            };
            let object = object_around(&lines, index, field.column);
            let new = self.new_version(object, &field).map_err(|reason| Refusal {
                line: index + 1,
                reason,
            })?;
            edited += &line.replacen(field.value, new.as_deref().unwrap_or(field.value), 1);
        }
        Ok(edited)
    }

    fn new_version(&self, object: &[&str], version: &Field) -> Result<Option<String>, String> {
        let own = |name: &str| {
            let fields = object.iter().filter_map(|line| Field::of(line));
            let named = fields.filter(|it| it.column == version.column && it.key == name);
            Vec::from_iter(named.map(|it| it.value))
        };
        // Only an object has `metadata`. A reference to one has not, and stays as it is.
        if own("metadata").is_empty() && version.column > 0 {
            return Ok(None);
        }
        let mut kinds = Vec::from_iter(own("kind").into_iter().map(Some));
        if kinds.is_empty() || kinds.iter().flatten().any(|kind| kind.contains("{{")) {
            kinds = vec![None];
        }
        let has_branches = own("apiVersion").len() > 1 || kinds.len() > 1;
        for kind in kinds {
            let named = (version.value, kind);
            let new = self
                .kinds
                .version_alone(named, Some(&object.concat()), self.cluster)?;
            match new {
                Some(_) if has_branches => {
                    return Err("a condition chooses its version or kind. Change it by hand".into());
                }
                Some(new) => return Ok(Some(new)),
                None => {}
            }
        }
        Ok(None)
    }
}

/// The lines of the map that has a field in this line and column.
fn object_around<'l>(lines: &'l [&'l str], index: usize, column: usize) -> &'l [&'l str] {
    let is_inside = |line: &&&str| Field::of(line).is_none() || indentation(line) >= column;
    let begins_item = indentation(lines[index]) < column;
    let above = lines[..index].iter().rev();
    let above = above.take_while(|it| !begins_item && is_inside(it)).count();
    let below = lines[index + 1..].iter().take_while(is_inside).count();
    &lines[index - above..=index + below]
}

/// The line that opens the block scalar in which the last of these lines is.
fn string_around<'t>(lines: &[&'t str]) -> Option<&'t str> {
    let (last, above) = lines.split_last()?;
    let mut depth = indentation(last);
    let mut parents = above.iter().rev().filter(|line| {
        let is_content = !line.trim().is_empty() && !line.trim_start().starts_with(['{', '#']);
        let is_parent = is_content && indentation(line) < depth;
        depth = if is_parent { indentation(line) } else { depth };
        is_parent
    });
    let opens_string = |line: &&&str| {
        let value = Field::of(line).map(|it| it.value);
        let value = value.or(line.rsplit([':', '-']).find(|it| !it.trim().is_empty()));
        value.is_some_and(|it| it.trim().starts_with(['|', '>']))
    };
    parents.find(opens_string).copied()
}

/// The items of `patchesStrategicMerge` have no key.
fn holds_patch(opening: &str) -> bool {
    !opening.contains(':') || Field::of(opening).is_some_and(|it| it.key == "patch")
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

impl<'t> Field<'t> {
    fn of(line: &'t str) -> Option<Self> {
        let rest = line.trim_start_matches([' ', '-']);
        let (key, value) = rest.split_once(':')?;
        let (key, value) = (key.trim_matches(['"', '\'']), value.split(" #").next()?);
        let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric());
        is_key.then(|| Self {
            column: line.len() - rest.len(),
            key,
            value: value.trim().trim_matches(['"', '\'', ',']),
        })
    }
}
