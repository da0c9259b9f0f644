//! The resources that an EncryptionConfiguration names.
//!
//! Its keys are never deserialized. A parser's message could quote one, so none is passed on.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde::Deserialize;

use super::ResourceName;
use crate::release::yaml_options;

const MAX_MIB: u64 = 1;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    kind: String,
    resources: Vec<Section>,
}

#[derive(Deserialize)]
struct Section {
    resources: Vec<String>,
}

pub fn read(path: &Path) -> Result<Vec<ResourceName>, String> {
    let mut bytes = Vec::new();
    let mut read = |file: &mut dyn Read| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes);
    let length = match path.to_str() {
        Some("-") => read(&mut io::stdin()),
        _ => File::open(path).and_then(|mut file| read(&mut file)),
    };
    let names = match length {
        Ok(length) if length as u64 > MAX_MIB << 20 => {
            Err(format!("larger than the limit of {MAX_MIB} MiB"))
        }
        Ok(_) => names_in(&encoding_rs::UTF_8.decode(&bytes).0),
        Err(error) => Err(error.to_string()),
    };
    names.map_err(|cause| format!("{}: {cause}", path.display()))
}

fn names_in(text: &str) -> Result<Vec<ResourceName>, String> {
    let documents: Vec<Configuration> =
        serde_saphyr::from_multiple_with_options(text, yaml_options()).map_err(|error| {
            let line = error.location().map_or(1, |place| place.line());
            format!("line {line} is not valid YAML, or not as an EncryptionConfiguration has it")
        })?;
    // Its name before Kubernetes 1.13, which the server still takes.
    let is_one = |document: &Configuration| {
        ["EncryptionConfiguration", "EncryptionConfig"].contains(&document.kind.as_str())
    };
    let configuration = documents
        .into_iter()
        .find(is_one)
        .ok_or("not an EncryptionConfiguration")?;
    let mut names = Vec::new();
    for (section, number) in configuration.resources.iter().zip(1..) {
        for text in &section.resources {
            let mut name = ResourceName::parse(text)
                .map_err(|cause| format!("a name in item {number} of `resources` is {cause}"))?;
            // Here a name without a group is one of the core group.
            name.group.get_or_insert_default();
            names.push(name);
        }
    }
    if names.is_empty() {
        return Err("it names no resource".to_owned());
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "---\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets, \
                        '*.apps']\n  providers:\n  - aescbc: {keys: [{name: a, secret: \
                        hunter2}]}\n- resources: ['*.']\n";

    #[test]
    fn the_names_of_all_sections_are_read() {
        let names = names_in(FILE).unwrap();

        assert_eq!(
            Vec::from_iter(names.iter().map(ToString::to_string)),
            ["secrets", "*.apps", "*."]
        );
        assert!(!names[0].can_be_in("apps", "v1"));
    }

    #[test]
    fn no_error_quotes_the_file() {
        for broken in [
            FILE.replace("hunter2", "*hunter2"),
            FILE.replace("hunter2}", "\"hunter2"),
            FILE.replace("secrets", "hunter2="),
            FILE.replace("['*.']", "hunter2"),
            "hunter2".to_owned(),
            String::new(),
        ] {
            assert!(
                !names_in(&broken).unwrap_err().contains("hunter2"),
                "{broken}"
            );
        }
    }
}
