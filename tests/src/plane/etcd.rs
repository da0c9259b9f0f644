//! Reads and writes etcd directly. Only etcd knows which version an object is stored in.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Api;

const PAGE: usize = 500;
/// etcd's default limit on the operations in a transaction.
const TRANSACTION: usize = 128;

pub struct Etcd(pub(super) Api);

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn decode(json: &Value) -> String {
    String::from_utf8_lossy(
        &BASE64_STANDARD
            .decode(json.as_str().unwrap_or_default())
            .expect("base64"),
    )
    .into_owned()
}

/// The gateway writes 64-bit numbers as strings.
fn number(json: &Value) -> i64 {
    json.as_str()
        .and_then(|text| text.parse().ok())
        .expect("a number")
}

/// No key that the API server makes holds a byte this high.
fn end_of(prefix: &str) -> String {
    encode(&format!("{prefix}\x7f"))
}

impl Etcd {
    /// The values below a prefix, by the rest of their keys.
    pub fn read(&self, prefix: &str) -> BTreeMap<String, String> {
        self.read_at(prefix, 0)
    }

    /// As they were at a revision. 0 is now.
    pub fn read_at(&self, prefix: &str, revision: i64) -> BTreeMap<String, String> {
        let (mut found, mut from, mut limit) = (BTreeMap::new(), prefix.to_owned(), PAGE);
        loop {
            let range = json!({
                "key": encode(&from),
                "range_end": end_of(prefix),
                "limit": limit,
                "revision": revision,
            });
            let reply = self
                .0
                .exchange("POST", "/v3/kv/range", &[], &range.to_string());
            // The gateway answers 429 where a reply would be too large.
            if !reply.is_ok() && limit > 1 {
                limit = limit.div_ceil(8);
                continue;
            }
            let page = reply.ok();
            for pair in page["kvs"].as_array().into_iter().flatten() {
                let key = decode(&pair["key"]);
                found.insert(key[prefix.len()..].to_owned(), decode(&pair["value"]));
                from = format!("{key}\0");
            }
            if page["more"] != true {
                return found;
            }
        }
    }

    pub fn revision(&self) -> i64 {
        number(
            &self
                .0
                .post("/v3/kv/range", &json!({"key": encode("/")}))
                .ok()["header"]["revision"],
        )
    }

    /// Each value that a key got after a revision, with its own revision, the latest first.
    pub fn history(&self, key: &str, since: i64) -> Vec<(i64, String)> {
        let at = |revision: i64| {
            let reply = self
                .0
                .post(
                    "/v3/kv/range",
                    &json!({"key": encode(key), "revision": revision}),
                )
                .ok();
            let pair = reply["kvs"].get(0)?;
            Some((number(&pair["mod_revision"]), decode(&pair["value"])))
                .filter(|(written, _)| *written > since)
        };
        std::iter::successors(at(0), |(written, _)| at(written - 1)).collect()
    }

    /// Forgets what came before a revision, so that older continue tokens expire.
    pub fn compact(&self, revision: i64) {
        let reply = self.0.post(
            "/v3/kv/compaction",
            &json!({"revision": revision, "physical": true}),
        );
        assert!(
            reply.is_ok() || reply.message().contains("has been compacted"),
            "{reply:?}"
        );
    }

    /// Raises or clears the alarm with which etcd refuses writes once it has reached its quota.
    pub fn set_out_of_space(&self, is_full: bool) {
        let header = self
            .0
            .post("/v3/kv/range", &json!({"key": encode("/")}))
            .ok()["header"]
            .take();
        let action = if is_full { "ACTIVATE" } else { "DEACTIVATE" };
        let alarm = json!({"action": action, "alarm": "NOSPACE", "memberID": header["member_id"]});
        self.0.post("/v3/maintenance/alarm", &alarm).ok();
    }

    pub fn write(&self, pairs: impl IntoIterator<Item = (String, String)>) {
        let (mut puts, mut bytes) = (Vec::new(), 0);
        let commit = |puts: Vec<Value>| self.0.post("/v3/kv/txn", &json!({"success": puts})).ok();
        for (key, value) in pairs {
            if puts.len() == TRANSACTION || bytes + value.len() > 1 << 20 {
                commit(std::mem::take(&mut puts));
                bytes = 0;
            }
            bytes += value.len();
            puts.push(json!({"request_put": {"key": encode(&key), "value": encode(&value)}}));
        }
        commit(puts);
    }

    /// For clean-up, so it does not mind a server that is gone.
    pub fn erase(&self, prefix: &str) {
        let range = json!({"key": encode(prefix), "range_end": end_of(prefix)});
        let _ = self
            .0
            .exchange("POST", "/v3/kv/deleterange", &[], &range.to_string());
    }
}
