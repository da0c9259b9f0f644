//! Splits YAML or JSON text into documents, within limits.

use serde_saphyr::{
    DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned, alias_limits, budget, options,
};

use super::{MAX_BYTES, document::Document};

const MAX_DEPTH: usize = 128;
/// Keys, values and brackets that anchors may hold, and that aliases may add.
const MAX_ALIAS_EXPANSION: usize = 1_000_000;
const MAX_SCALAR_BYTES: usize = 2 * MAX_BYTES;

/// Each thing with its line.
type Parsed = Result<Vec<(usize, Document)>, (usize, String)>;

/// JSON gets its own parser, since YAML has no stream of values without `---` between them.
pub fn documents(text: &str) -> Parsed {
    json(text).or_else(|as_json| {
        yaml(&without_notices(text)).map_err(|as_yaml| {
            if as_json.0 > as_yaml.0 && is_json(text) {
                as_json
            } else {
                as_yaml
            }
        })
    })
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

fn json(text: &str) -> Parsed {
    let (mut stream, mut found) = (
        serde_json::Deserializer::from_str(text).into_iter(),
        Vec::new(),
    );
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (line, counted) = (line + text[counted..start].matches('\n').count(), start);
        match stream.next() {
            Some(document) => found.push((
                line,
                document.map_err(|error| (error.line(), error.to_string()))?,
            )),
            None => return Ok(found),
        }
    }
}

/// `helm template` can print warnings above its first `---`, and they need not be YAML. Line
/// numbers are kept.
fn without_notices(text: &str) -> String {
    let (above, rest) = text.split_at(if text.starts_with("---") {
        0
    } else {
        text.find("\n---").unwrap_or(0)
    });
    let has_object = above.contains("CustomResourceDefinition")
        || above.contains("apiVersion") && above.contains("kind");
    if has_object {
        text.to_owned()
    } else {
        above.matches('\n').chain([rest]).collect()
    }
}

fn yaml(text: &str) -> Parsed {
    let options = options! {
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
        emit_comments: false,
        // A snippet could quote a Secret.
        with_snippet: false,
    };
    match serde_saphyr::from_multiple_with_options::<Spanned<Document>>(text, options) {
        Ok(documents) => Ok(documents
            .into_iter()
            .map(|found| (found.referenced.line() as usize, found.value))
            .collect()),
        Err(error) => Err((
            error.location().map_or(1, |place| place.line() as usize),
            explained(error.to_string()),
        )),
    }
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
        None => cause,
    }
}
