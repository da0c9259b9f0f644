//! What the server, a webhook or a policy said when it refused an object.

use std::{collections::HashSet, fmt};

use restow_fields::{Schema, leaves_not_in};
use serde_json::Value;

use super::{Wording, shell_quoted};
use crate::model::ObjectName;

const MAX_CHARS: usize = 300;
const MAX_ESCAPE_CHARS: usize = 10;

/// It can quote the object's values, so it is shown only once those are taken out.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServerMessage {
    #[default]
    None,
    Raw(String),
    Masked(String),
}

impl fmt::Debug for ServerMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerMessage")
    }
}

/// What a webhook or policy said, and the request that it refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    pub message: ServerMessage,
    /// As kubectl takes it, with the version that the request went through.
    pub resource: String,
    /// The first of the objects that were refused in this way.
    pub object: Option<ObjectName>,
}

impl ServerMessage {
    /// What follows the server's own words.
    pub fn after(server_words: &str, message: &str) -> Self {
        let own = message.split_once(server_words).map(|(_, own)| own.trim());
        own.filter(|own| !own.is_empty())
            .map_or(Self::None, |own| Self::Raw(own.to_owned()))
    }

    /// For a request about a CRD, which holds no object's values.
    pub fn unmasked(&self) -> &str {
        match self {
            Self::None => "",
            Self::Raw(text) | Self::Masked(text) => text,
        }
    }

    /// Puts `*` for each word that is part of a value in one of these views of the object. Without
    /// a view, nothing is known to be safe.
    pub fn mask(&mut self, views: &[(Value, &Schema)]) {
        let Self::Raw(text) = self else { return };
        if views.is_empty() {
            *self = Self::None;
            return;
        }
        let mut secret = HashSet::new();
        for (content, schema) in views {
            let leaves = leaves_not_in(content, &Value::Null, schema);
            for (index, leaf) in leaves.iter().enumerate() {
                // The field names in an annotation's JSON are no secret, and its values follow.
                let next = leaves.get(index + 1).map(|next| &next.path);
                let is_stash =
                    leaf.is_in_metadata() && next.is_some_and(|next| next.starts_with(&leaf.path));
                let text = leaf
                    .value
                    .as_str()
                    .map_or_else(|| leaf.value.to_string(), str::to_owned);
                if !is_stash {
                    secret.extend(pieces(&text).into_iter().map(|piece| piece.to_lowercase()));
                }
            }
        }
        // Its own type is no secret, whatever words it shares with a value.
        let mut parts = vec![(text.as_str(), true)];
        for api_version in views
            .iter()
            .filter_map(|(view, _)| view["apiVersion"].as_str())
        {
            parts = Vec::from_iter(parts.into_iter().flat_map(|(part, is_masked)| {
                let around = part
                    .split(api_version)
                    .map(move |rest| [(api_version, false), (rest, is_masked)]);
                around.flatten().skip(1)
            }));
        }
        let shown = parts.into_iter().map(|(part, is_masked)| match is_masked {
            true => without_words(part, &secret),
            false => part.to_owned(),
        });
        let shown = String::from_iter(shown).replace(char::is_control, " ");
        *self = Self::Masked(shown.chars().take(MAX_CHARS).collect());
    }
}

fn without_words(text: &str, secret: &HashSet<String>) -> String {
    let mut follows_escape = false;
    let shown = pieces(text).into_iter().map(|piece| {
        // An escape, such as `\n` or `%40`, runs into the word after it.
        let word = piece.to_lowercase();
        let starts = word.char_indices();
        let starts = starts.take(if follows_escape { MAX_ESCAPE_CHARS } else { 1 });
        let mut endings = starts.map(|(start, _)| &word[start..]);
        let is_secret =
            word.starts_with(char::is_alphanumeric) && endings.any(|end| secret.contains(end));
        follows_escape = piece.ends_with(['\\', '%']);
        if is_secret { "*".to_owned() } else { piece }
    });
    shown.collect()
}

/// The words of a text, and what lies between them.
fn pieces(text: &str) -> Vec<String> {
    let chars = Vec::from_iter(text.chars());
    let runs = chars.chunk_by(|a, b| a.is_alphanumeric() == b.is_alphanumeric());
    runs.map(String::from_iter).collect()
}

impl Refusal {
    /// A sentence to add to a message, if there is anything to show.
    pub(super) fn quoted(&self) -> String {
        match &self.message {
            ServerMessage::Masked(text) => format!(" It said: {text}"),
            ServerMessage::None | ServerMessage::Raw(_) => String::new(),
        }
    }

    /// Only a real write could prove it, so this goes by the words.
    pub(super) fn is_of_dry_run(&self) -> bool {
        let letters = self.message.unmasked().replace([' ', '-', '_'], "");
        letters.to_lowercase().contains("dryrun")
    }

    /// A command that gets the same refusal, and writes nothing.
    pub(super) fn command(&self, wording: &Wording) -> String {
        let resource = &self.resource;
        let Some(ObjectName { namespace, name }) = &self.object else {
            return wording.command(&format!("kubectl get {resource} --all-namespaces"));
        };
        let mut command = format!("kubectl patch {resource} {}", shell_quoted(name));
        if !namespace.is_empty() {
            command += &format!(" --namespace {}", shell_quoted(namespace));
        }
        wording.command(&format!(
            "{command} --dry-run=server --type merge -p '{{}}'"
        ))
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::{spec, text};
    use serde_json::json;

    use super::*;

    fn masked(message: &str, views: &[Value]) -> ServerMessage {
        let schema = spec(json!({"url": text()}));
        let mut message = ServerMessage::after("said:", message);
        message.mask(&Vec::from_iter(
            views.iter().map(|view| (view.clone(), &schema)),
        ));
        message
    }

    #[test]
    fn any_word_of_a_value_is_masked_and_field_names_are_not() {
        let applied = json!({"spec": {"url": "earlier"}}).to_string();
        let object =
            json!({"metadata": {"annotations": {"a": applied}}, "spec": {"url": "bob:Hunter2@db"}});

        let message = masked("x said: spec.url:\n\"hunter2\" was earlier", &[object]);

        assert!(message == ServerMessage::Masked(r#"spec.url: "*" was *"#.into()));
    }

    #[test]
    fn a_value_is_masked_where_it_is_quoted_with_escapes() {
        let object = json!({"spec": {"url": "user\nhunter2<key@db"}});

        let message = masked(r"x said: user\nhunter2\u003ckey%40db", &[object]);

        assert!(message == ServerMessage::Masked(r"*\*\*%*".into()));
    }

    #[test]
    fn the_objects_own_api_version_stays_whole() {
        let object = json!({"apiVersion": "my-app.io/v1", "spec": {"url": "my-app.io/v1/hunter2"}});

        let message = masked("x said: no my-app.io/v1 has hunter2 of app", &[object]);

        assert!(message == ServerMessage::Masked("no my-app.io/v1 has * of *".into()));
    }

    #[test]
    fn without_a_view_of_the_object_nothing_is_shown() {
        assert!(masked("x said: hunter2", &[]) == ServerMessage::None);
    }
}
