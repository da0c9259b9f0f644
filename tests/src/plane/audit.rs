//! A user's requests, as the API server's audit log or a proxy saw them.

use jiff::Timestamp;
use serde_json::{Value, json};

/// The group of the users whose requests are logged, besides service accounts.
pub const AUDITED: &str = "audited";

#[derive(Clone, Debug)]
pub struct Request {
    /// `get`, `list`, `watch`, `patch` and so on. A proxy has only the HTTP method, in lower case.
    pub verb: String,
    pub uri: String,
    pub user_agent: String,
    pub body: Value,
    /// 0 where a proxy has not sent it on yet.
    pub code: u16,
    /// When it arrived.
    pub time: Timestamp,
}

impl Request {
    pub fn is_dry_run(&self) -> bool {
        self.uri.contains("dryRun=")
    }

    /// A patch to an object of a scenario's kind, dry runs included.
    pub fn is_patch(&self) -> bool {
        self.verb == "patch"
            && !self.uri.contains(".k8s.io/")
            && !self.uri.starts_with("/apis/restow.dev/")
    }

    pub fn is_rewrite(&self) -> bool {
        self.is_patch() && !self.is_dry_run()
    }

    pub fn is_trim(&self) -> bool {
        self.verb == "patch"
            && self.uri.contains("/customresourcedefinitions/")
            && !self.is_dry_run()
    }
}

pub fn policy(with_bodies: bool) -> Value {
    let level = if with_bodies { "Request" } else { "Metadata" };
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": level, "userGroups": [AUDITED, "system:serviceaccounts"]}],
    })
}

pub fn requests(log: &str, user: &str) -> Vec<Request> {
    let name = format!(r#""username":"{user}""#);
    let events = log
        .lines()
        .filter(|line| line.contains(&name))
        .filter_map(|line| serde_json::from_str(line).ok());
    let request = |mut event: Value| Request {
        verb: event["verb"].as_str().unwrap_or_default().to_owned(),
        uri: event["requestURI"].as_str().unwrap_or_default().to_owned(),
        user_agent: event["userAgent"].as_str().unwrap_or_default().to_owned(),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
        time: event["requestReceivedTimestamp"]
            .as_str()
            .and_then(|time| time.parse().ok())
            .unwrap_or_default(),
        body: event["requestObject"].take(),
    };
    events.map(request).collect()
}
