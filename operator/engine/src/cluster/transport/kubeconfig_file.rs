//! Reads one kubeconfig file as leniently as kubectl does. The client library's own reading refuses
//! files that people use every day.

use std::path::Path;

use kube::config::Kubeconfig;
use restow_core::release::input::yaml_options;
use serde::Deserialize;
use serde_json::{Value, json};

const FILES: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

/// No error quotes the file, which holds credentials.
pub fn parse(bytes: &[u8], file: &Path) -> Result<Kubeconfig, String> {
    let (text, name) = (encoding_rs::UTF_8.decode(bytes).0, file.display());
    let documents = serde_saphyr::from_multiple_with_options::<Value>(&text, yaml_options());
    let documents = documents.map_err(|error| match error.location() {
        Some(place) => format!("{name} does not parse, at line {}", place.line()),
        None => format!("{name} does not parse"),
    })?;
    let mut merged = Kubeconfig::default();
    for mut document in documents.into_iter().filter(|document| !document.is_null()) {
        normalize(&mut document, file.parent().unwrap_or(file));
        let invalid = || format!("{name} does not parse as a kubeconfig");
        let next =
            Kubeconfig::deserialize(&document).map_err(|_| match faulty_list(&document) {
                Some(list) => format!("{name} does not parse, in {list}"),
                None => invalid(),
            })?;
        merged = merged.merge(next).map_err(|_| invalid())?;
    }
    Ok(merged)
}

fn faulty_list(document: &Value) -> Option<&'static str> {
    let is_faulty = |list: &&str| Kubeconfig::deserialize(json!({*list: document[list]})).is_err();
    ["clusters", "users", "contexts"]
        .into_iter()
        .find(is_faulty)
}

fn normalize(document: &mut Value, folder: &Path) {
    let Some(fields) = document.as_object_mut() else {
        return;
    };
    fields.retain(|key, value| !["kind", "apiVersion"].contains(&key.as_str()) && value != "");
    for (list, part) in [
        ("clusters", "cluster"),
        ("users", "user"),
        ("contexts", "context"),
    ] {
        let items = fields.get_mut(list).and_then(Value::as_array_mut);
        for section in items
            .into_iter()
            .flatten()
            .filter_map(|item| item.get_mut(part))
        {
            let Some(section) = section.as_object_mut() else {
                continue;
            };
            // To kubectl an empty text is an absent one.
            section.retain(|_, value| value != "" && !value.is_null());
            section
                .iter_mut()
                .for_each(|(key, value)| normalize_field(key, value, folder));
            // Only the context that is chosen needs one.
            if part == "context" {
                section.entry("cluster").or_insert(json!(""));
            }
        }
    }
}

fn normalize_field(key: &str, value: &mut Value, folder: &Path) {
    let in_folder = |path: &str| json!(folder.join(path).to_string_lossy());
    match (key, value.as_str()) {
        ("token", Some(token)) => *value = json!(token.trim()),
        (_, Some(base64)) if key.ends_with("-data") => {
            *value = json!(base64.replace(['\r', '\n', ' '], ""));
        }
        (_, Some(path)) if FILES.contains(&key) => *value = in_folder(path),
        ("exec", _) => {
            // Any other is looked up in `PATH`.
            if let Some(command) = value["command"].as_str().filter(|it| it.contains('/')) {
                value["command"] = in_folder(command);
            }
        }
        _ => {}
    }
}
