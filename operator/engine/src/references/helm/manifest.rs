//! The objects in the manifest of a Helm revision.

use std::ops::Range;

use kube::core::TypeMeta;
use restow_core::release::input::yaml_options;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Unreadable;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    api_version: Option<Spanned<String>>,
    #[serde(default)]
    kind: String,
    /// Those of a `List`.
    items: Option<Vec<Object>>,
}

/// An object's type, and where the manifest has its `apiVersion`.
type Located = (TypeMeta, Range<usize>);

/// The documents in which some `apiVersion` is wanted, each with its offset. Parsing all of them
/// would take most of a search's time.
fn documents<'m>(manifest: &'m str, wants: &dyn Fn(&str) -> bool) -> Vec<(usize, &'m str)> {
    let starts = manifest.match_indices("\n---").map(|(start, _)| start + 1);
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([manifest.len()]));
    let mentions = |(_, document): &(usize, &str)| {
        let mut after_key = document.split("apiVersion").skip(1);
        after_key.any(|rest| wants(rest.trim_start_matches(|c: char| !c.is_alphanumeric())))
    };
    let all = bounds
        .windows(2)
        .map(|pair| (pair[0], &manifest[pair[0]..pair[1]]));
    all.filter(mentions).collect()
}

fn parse<T: DeserializeOwned>(document: &str) -> Result<Vec<T>, Unreadable> {
    Ok(serde_saphyr::from_multiple_with_options(
        document,
        yaml_options(),
    )?)
}

fn locate_types(manifest: &str, wants: &dyn Fn(&str) -> bool) -> Result<Vec<Located>, Unreadable> {
    let mut found = Vec::new();
    for (offset, document) in documents(manifest, wants) {
        let mut objects = parse::<Object>(document)?;
        while let Some(Object {
            api_version,
            kind,
            items,
        }) = objects.pop()
        {
            objects.extend(items.into_iter().flatten());
            let Some(api_version) = api_version.filter(|found| wants(&found.value)) else {
                continue;
            };
            let span = api_version.referenced.span();
            let (start, length) = span.byte_offset().zip(span.byte_len()).ok_or(Unreadable)?;
            let start = offset + start as usize;
            let api_version = api_version.value;
            found.push((
                TypeMeta { api_version, kind },
                start..start + length as usize,
            ));
        }
    }
    found.sort_by_key(|(_, place)| place.start);
    Ok(found)
}

pub fn types_in(manifest: &str, wants: &dyn Fn(&str) -> bool) -> Result<Vec<TypeMeta>, Unreadable> {
    Ok(locate_types(manifest, wants)?
        .into_iter()
        .map(|(found, _)| found)
        .collect())
}

fn is_of_same_group(api_version: &str, other: &str) -> bool {
    api_version.split('/').next() == other.split('/').next()
}

/// The manifest with `api_version` in each object whose type is old, and no other byte changed.
fn relabelled(
    manifest: &str,
    is_old: &dyn Fn(&TypeMeta) -> bool,
    api_version: &str,
) -> Result<String, Unreadable> {
    let mut edited = manifest.to_owned();
    let located = locate_types(manifest, &|found| is_of_same_group(found, api_version))?;
    for (found, place) in located.into_iter().rev().filter(|(found, _)| is_old(found)) {
        let written = manifest
            .get(place.clone())
            .filter(|text| text.contains(&found.api_version));
        edited.replace_range(
            place,
            &written
                .ok_or(Unreadable)?
                .replacen(&found.api_version, api_version, 1),
        );
    }
    Ok(edited)
}

/// The objects in the documents that have a wanted `apiVersion`.
pub fn objects_in(manifest: &str, wants: &dyn Fn(&str) -> bool) -> Result<Vec<Value>, Unreadable> {
    let mut found = Vec::new();
    for (_, document) in documents(manifest, wants) {
        for mut parsed in parse::<Value>(document)? {
            for_each_object(&mut parsed, &mut |object| found.push(object.take()));
        }
    }
    Ok(found)
}

fn for_each_object(document: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    let is_list = document["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items").filter(|_| is_list) {
        Some(Value::Array(items)) => items
            .iter_mut()
            .for_each(|item| for_each_object(item, visit)),
        _ => visit(document),
    }
}

/// The manifest with each object whose type is old converted, or as it is if one cannot be. A
/// document in which only the `apiVersion` changes keeps all its other bytes.
pub fn converted(
    manifest: &str,
    is_old: &dyn Fn(&TypeMeta) -> bool,
    api_version: &str,
    convert: &dyn Fn(&Value) -> Option<Value>,
) -> Result<String, Unreadable> {
    let (mut edited, mut is_whole) = (manifest.to_owned(), true);
    let of_group = documents(manifest, &|found| is_of_same_group(found, api_version));
    for (offset, document) in of_group.into_iter().rev() {
        let mut wanted = parse::<Value>(document)?;
        for parsed in &mut wanted {
            for_each_object(parsed, &mut |object| {
                if TypeMeta::deserialize(&*object).is_ok_and(|found| is_old(&found)) {
                    match convert(object) {
                        Some(converted) => *object = converted,
                        None => is_whole = false,
                    }
                }
            });
        }
        let mut text = relabelled(document, is_old, api_version)?;
        if is_whole && parse::<Value>(&text)? != wanted {
            text = written_anew(document, &wanted)?;
        }
        edited.replace_range(offset..offset + document.len(), &text);
    }
    Ok(if is_whole {
        edited
    } else {
        manifest.to_owned()
    })
}

/// Keeps the separator and the `# Source:` comment above it.
fn written_anew(document: &str, wanted: &[Value]) -> Result<String, Unreadable> {
    let lines = document.split_inclusive('\n');
    let head = lines.take_while(|line| line.trim() == "---" || line.starts_with('#'));
    let mut text = String::from_iter(head);
    if document.starts_with("---") && text.is_empty() {
        text += "---\n";
    }
    text += &serde_saphyr::to_string_multiple(wanted)?;
    (parse::<Value>(&text)? == wanted)
        .then_some(text)
        .ok_or(Unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each `@` is the version of a Widget. All else only looks like one.
    const MANIFEST: &str = "\
---\r\n# Source: é.yaml apiVersion: g.io/v1\r\nkind: Widget\r\napiVersion:   \"g.io/@\" \
# g.io/v1\r\n\
---\napiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    apiVersion: g.io/v1\n    kind: Widget\n\
---\napiVersion: g.io/v1\nkind: Gadget\nspec: {ref: {apiVersion: g.io/v1, kind: Widget}}\n\
---\n{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{\"apiVersion\": \
\"g.io/@\", \"kind\": \"Widget\"}]}\n\
--- # last\napiVersion: g.io/v1beta1\nkind: Widget\n";

    #[test]
    fn only_the_api_versions_of_the_objects_themselves_are_changed() {
        let is_old = |found: &TypeMeta| found.api_version == "g.io/v1" && found.kind == "Widget";

        let edited = relabelled(&MANIFEST.replace('@', "v1"), &is_old, "g.io/v22");

        assert_eq!(edited, Ok(MANIFEST.replace('@', "v22")));
    }

    #[test]
    fn a_converted_object_keeps_its_source_and_its_texts_stay_texts() {
        let manifest = "---\n# Source: a.yaml\napiVersion: g.io/v1\nkind: Widget\n---\nb: 1 # c\n";
        let texts = [
            "y",
            "off",
            "0755",
            "1e3",
            "1_000",
            "12:30",
            "~",
            "2001-01-01",
            "a\n---\n",
        ];
        let wanted = serde_json::json!({"apiVersion": "g.io/v2", "kind": "Widget", "on": texts});

        let edited = converted(manifest, &|_| true, "g.io/v2", &|_| Some(wanted.clone())).unwrap();

        assert!(
            edited.starts_with("---\n# Source: a.yaml\n") && edited.ends_with("\n---\nb: 1 # c\n")
        );
        assert_eq!(parse::<Value>(&edited).unwrap()[0], wanted);
        for plain in [
            "\non:",
            "- y\n",
            "- off\n",
            "- 0755\n",
            "- 1e3\n",
            "- 1_000\n",
        ] {
            assert!(!edited.contains(plain), "{edited}");
        }
        assert_eq!(
            converted(manifest, &|_| true, "g.io/v2", &|_| None).unwrap(),
            manifest
        );
    }
}
