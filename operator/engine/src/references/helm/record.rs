//! How Helm stores one revision: JSON, gzipped and in base64.

use std::{
    collections::BTreeMap,
    io::{BufReader, Read, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use restow_core::model::ObjectName;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

/// A record is at most a megabyte, which real ones inflate to about ten times.
pub const MAX_RECORD_MIB: u64 = 16;

/// Where Helm keeps its records.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Driver {
    Secret,
    ConfigMap,
}

/// A record is damaged or too large. The cause could quote it, and so is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unreadable;

impl<E: std::error::Error> From<E> for Unreadable {
    fn from(_: E) -> Self {
        Self
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    manifest: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    manifest: String,
    events: Option<Vec<String>>,
}

/// A JSON object whose values keep their bytes.
type Fields = BTreeMap<String, Box<RawValue>>;

impl Hook {
    /// An install or upgrade runs the hooks of the new chart, and not the stored ones.
    fn runs_from_the_record(&self) -> bool {
        let mut events = self.events.iter().flatten();
        events.any(|event| !(event.ends_with("-install") || event.ends_with("-upgrade")))
    }
}

/// The manifest of a revision, and then those of the hooks that Helm takes from it.
pub fn manifests(encoded: &str, driver: Driver) -> Result<Vec<String>, Unreadable> {
    let Record { manifest, hooks } = decode(encoded, driver)?;
    let hooks = hooks
        .into_iter()
        .flatten()
        .filter(Hook::runs_from_the_record);
    Ok([manifest]
        .into_iter()
        .chain(hooks.map(|hook| hook.manifest))
        .collect())
}

pub fn chart_name(encoded: &str, driver: Driver) -> Result<String, Unreadable> {
    #[derive(Deserialize)]
    struct WithChart {
        chart: Chart,
    }
    #[derive(Deserialize)]
    struct Chart {
        metadata: ObjectName,
    }
    Ok(decode::<WithChart>(encoded, driver)?.chart.metadata.name)
}

/// `None` if `edit` changes nothing.
pub fn with_edited_manifests(
    encoded: &str,
    driver: Driver,
    edit: impl Fn(&str) -> Result<String, Unreadable>,
) -> Result<Option<String>, Unreadable> {
    let mut record: Fields = decode(encoded, driver)?;
    let mut is_changed = edit_manifest(&mut record, &edit)?;
    if let Some(stored) = record.get_mut("hooks") {
        let mut hooks: Option<Vec<Box<RawValue>>> = serde_json::from_str(stored.get())?;
        for hook in hooks.iter_mut().flatten() {
            let mut fields: Fields = serde_json::from_str(hook.get())?;
            if serde_json::from_str::<Hook>(hook.get())?.runs_from_the_record()
                && edit_manifest(&mut fields, &edit)?
            {
                (*hook, is_changed) = (to_raw_value(&fields)?, true);
            }
        }
        *stored = to_raw_value(&hooks)?;
    }
    is_changed.then(|| encode(&record, driver)).transpose()
}

fn edit_manifest(
    fields: &mut Fields,
    edit: impl Fn(&str) -> Result<String, Unreadable>,
) -> Result<bool, Unreadable> {
    let Some(stored) = fields.get_mut("manifest") else {
        return Ok(false);
    };
    let manifest: String = serde_json::from_str(stored.get())?;
    let edited = edit(&manifest)?;
    if edited != manifest {
        *stored = to_raw_value(&edited)?;
    }
    Ok(edited != manifest)
}

/// The API shows the data of a Secret in base64 once more.
fn decode<T: DeserializeOwned>(encoded: &str, driver: Driver) -> Result<T, Unreadable> {
    let mut gzipped = BASE64_STANDARD.decode(encoded)?;
    if driver == Driver::Secret {
        gzipped = BASE64_STANDARD.decode(gzipped)?;
    }
    let json = GzDecoder::new(&gzipped[..]).take(MAX_RECORD_MIB << 20);
    Ok(serde_json::from_reader(BufReader::new(json))?)
}

fn encode(record: &Fields, driver: Driver) -> Result<String, Unreadable> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(&serde_json::to_vec(record)?)?;
    let encoded = BASE64_STANDARD.encode(gzip.finish()?);
    Ok(match driver {
        Driver::Secret => BASE64_STANDARD.encode(encoded),
        Driver::ConfigMap => encoded,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(json: &str) -> String {
        encode(&serde_json::from_str(json).unwrap(), Driver::Secret).unwrap()
    }

    #[test]
    fn an_edit_keeps_all_other_bytes_and_leaves_install_hooks_alone() {
        let hook = |event, manifest| format!(r#"{{"events":["{event}"],"manifest":"{manifest}"}}"#);
        let record = |new| {
            let hooks = [hook("pre-install", "old"), hook("pre-delete", new)].join(",");
            format!(
                r#"{{"config":{{"z":1.50,"a":12345678901234567890123}},"hooks":[{hooks}],"manifest":"{new}"}}"#
            )
        };
        let edit = |manifest: &str| Ok(manifest.replace("old", "new"));

        let edited = with_edited_manifests(&encoded(&record("old")), Driver::Secret, edit);

        assert_eq!(edited, Ok(Some(encoded(&record("new")))));
        assert_eq!(
            with_edited_manifests(&encoded(&record("new")), Driver::Secret, edit),
            Ok(None)
        );
    }

    #[test]
    fn a_record_that_is_damaged_or_inflates_past_the_limit_is_unreadable() {
        let bomb = format!(
            r#"{{"chart":"{}"}}"#,
            "a".repeat((MAX_RECORD_MIB << 20) as usize)
        );
        let whole = encoded(r#"{"manifest":"m"}"#);

        assert_eq!(manifests(&whole, Driver::Secret), Ok(vec!["m".to_owned()]));
        for record in [
            encoded(&bomb),
            whole[..whole.len() - 8].to_owned(),
            "?".to_owned(),
        ] {
            assert_eq!(manifests(&record, Driver::Secret), Err(Unreadable));
        }
    }
}
