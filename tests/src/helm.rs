//! Records as Helm writes them, for what the real Helm cannot be made to write, or not quickly.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

/// The Secret of one revision, in the namespace `default`.
pub fn record(release: &str, revision: u32, status: &str, content: &Value) -> Value {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(content.to_string().as_bytes()).unwrap();
    let labels = json!({
        "owner": "helm",
        "name": release,
        "status": status,
        "version": revision.to_string(),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "helm.sh/release.v1",
        "metadata": {
            "name": format!("sh.helm.release.v1.{release}.v{revision}"),
            "namespace": "default",
            "labels": labels,
        },
        "stringData": {"release": BASE64_STANDARD.encode(gzip.finish().unwrap())},
    })
}
