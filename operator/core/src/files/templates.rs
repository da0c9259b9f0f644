//! Changes the version of the objects in a text that is no YAML yet: a Helm template, or a patch
//! inside a kustomization.

use super::{FileConverter, Refusal};

impl FileConverter<'_> {
    pub(super) fn relabelled(&self, text: &str) -> Result<String, Refusal> {
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        let mut edited = String::new();
        for (index, line) in lines.iter().enumerate() {
            let new = match field(line).filter(|(_, key, _)| *key == "apiVersion") {
                Some((column, _, api_version)) => {
                    self.new_version(&lines, (index, column), api_version)?
                }
                None => None,
            };
            edited += &new.map_or((*line).to_owned(), |(old, new)| line.replacen(old, &new, 1));
        }
        Ok(edited)
    }

    /// Only an object has `metadata`. A reference to one has not, and stays as it is.
    fn new_version<'t>(
        &self,
        lines: &[&str],
        (index, column): (usize, usize),
        api_version: &'t str,
    ) -> Result<Option<(&'t str, String)>, Refusal> {
        if !self.kinds.has_group_in(api_version, "/") {
            return Ok(None);
        }
        let is_inside = |line: &&&str| field(line).is_none() || indentation(line) >= column;
        let begins_item = indentation(lines[index]) < column;
        let above = lines[..index]
            .iter()
            .rev()
            .take_while(|it| !begins_item && is_inside(it))
            .count();
        let below = lines[index + 1..].iter().take_while(is_inside).count();
        let object = &lines[index - above..=index + below];
        let own = |name: &str| {
            let mut fields = object.iter().filter_map(|line| field(line));
            fields
                .find(|(at, key, _)| *at == column && *key == name)
                .map(|(.., value)| value)
        };
        if own("metadata").is_none() && column > 0 {
            return Ok(None);
        }
        let kind = own("kind").filter(|kind| !kind.contains("{{"));
        let new = match api_version.contains("{{") {
            true => Ok(None),
            false => self
                .kinds
                .version_alone((api_version, kind), &object.concat(), self.cluster),
        };
        let new = new.map_err(|reason| Refusal {
            line: index + 1,
            reason,
        })?;
        Ok(new.map(|new| (api_version, new)))
    }
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// The column, the key and the value of a line such as `- kind: "Widget" # comment`.
fn field(line: &str) -> Option<(usize, &str, &str)> {
    let rest = line.trim_start_matches([' ', '-']);
    let (key, value) = rest.split_once(':')?;
    let (key, value) = (key.trim_matches(['"', '\'']), value.split(" #").next()?);
    let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric());
    is_key.then(|| {
        (
            line.len() - rest.len(),
            key,
            value.trim().trim_matches(['"', '\'']),
        )
    })
}
