//! Splits YAML or JSON text into documents, within limits.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::{
    DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, Spanned, alias_limits, budget, options,
};

use super::{MAX_BYTES, document::Document, object_limit::ObjectLimit};

const MAX_DEPTH: usize = 128;
/// Keys, values and brackets that anchors may hold, and that aliases may add.
const MAX_ALIAS_EXPANSION: usize = 1_000_000;
const MAX_SCALAR_BYTES: usize = 2 * MAX_BYTES;
/// What all documents together may expand to.
const MAX_EXPANDED_BYTES: usize = 8 * MAX_BYTES;

/// A line, and what is wrong there.
type Fault = (usize, String);

/// Hands each document to `take`, with its line, as soon as it is read.
///
/// JSON gets its own parser, since YAML has no stream of values without `---` between them.
pub fn read_documents(
    text: &str,
    take: impl FnMut(usize, Document) -> Result<(), String>,
) -> Result<(), Fault> {
    let Err(as_json) = json::<IgnoredAny>(text, |_, _| Ok(())) else {
        return json(text, take);
    };
    let looks_like_json = text.trim_start().starts_with(['{', '[']);
    yaml(text, take).map_err(|as_yaml| {
        if looks_like_json && as_json.0 > as_yaml.0 {
            as_json
        } else {
            as_yaml
        }
    })
}

fn json<T: DeserializeOwned>(
    text: &str,
    mut take: impl FnMut(usize, T) -> Result<(), String>,
) -> Result<(), Fault> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (line, counted) = (line + text[counted..start].matches('\n').count(), start);
        let Some(document) = stream.next() else {
            return Ok(());
        };
        let document = document.map_err(|error| (error.line(), explained(error.to_string())))?;
        take(line, document).map_err(|cause| (line, cause))?;
    }
}

/// `helm template` can print warnings above its first `---`, and they need not be YAML. Gives the
/// number of their lines, and the rest.
fn without_notices(text: &str) -> (usize, &str) {
    let (above, rest) = text.split_at(if text.starts_with("---") {
        0
    } else {
        text.find("\n---").unwrap_or(0)
    });
    let has_object = above.contains("CustomResourceDefinition")
        || above.contains("apiVersion") && above.contains("kind");
    if has_object {
        (0, text)
    } else {
        (above.matches('\n').count(), rest)
    }
}

pub fn yaml_options() -> Options {
    options! {
        // The limit on bytes bounds the rest.
        budget: budget! {
            max_depth: MAX_DEPTH,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            max_total_scalar_bytes: MAX_SCALAR_BYTES,
            max_recorded_anchor_bytes: MAX_SCALAR_BYTES,
            max_recorded_anchor_events: MAX_ALIAS_EXPANSION,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: alias_limits! { max_total_replayed_events: MAX_ALIAS_EXPANSION },
        // As Helm and kubectl read it.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet could quote a Secret.
        with_snippet: false,
    }
}

fn yaml(
    text: &str,
    mut take: impl FnMut(usize, Document) -> Result<(), String>,
) -> Result<(), Fault> {
    let (skipped, text) = without_notices(text);
    let (mut reader, mut expanded) = (ObjectLimit::of(text), 0);
    for read in serde_saphyr::read_with_options::<_, Spanned<Document>>(&mut reader, yaml_options())
    {
        let document = read.map_err(|error| {
            let line = error.location().map_or(1, |place| place.line() as usize);
            let cause = ObjectLimit::breach().unwrap_or_else(|| explained(error.to_string()));
            (skipped + line, cause)
        })?;
        let line = skipped + document.referenced.line() as usize;
        expanded += document.value.bytes;
        if expanded > MAX_EXPANDED_BYTES {
            return Err((
                line,
                format!(
                    "aliases expand past the limit of {} MiB",
                    MAX_EXPANDED_BYTES >> 20
                ),
            ));
        }
        take(line, document.value).map_err(|cause| (line, cause))?;
    }
    Ok(())
}

/// The parser names its limits by its own identifiers.
fn explained(cause: String) -> String {
    match cause.split_once("budget breached: ") {
        Some((_, breach)) if breach.starts_with("Depth") => {
            format!("nested past the limit of {MAX_DEPTH} levels")
        }
        Some(_) => {
            format!(
                "aliases expand past the limit of {MAX_ALIAS_EXPANSION} items or {} MiB",
                MAX_SCALAR_BYTES >> 20
            )
        }
        None if cause.starts_with("recursion limit") => {
            format!("nested past the limit of {MAX_DEPTH} levels")
        }
        None => cause,
    }
}
