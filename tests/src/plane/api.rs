//! A plain blocking client, which shares no code with restow's.

use std::time::Duration;

use serde_json::Value;
use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::identity::IDENTITY;
use crate::eventually;

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    pub url: String,
    token: String,
}

#[derive(Debug)]
#[must_use]
pub struct Reply {
    /// 0 if the server could not be reached.
    pub code: u16,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(
            self.is_ok(),
            "the server answered {}: {}",
            self.code,
            self.body
        );
        self.body
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }
}

impl Api {
    pub fn new(url: String, token: &str) -> Self {
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(&IDENTITY.der)]);
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots).build())
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_connections(32)
            .max_idle_connections_per_host(32)
            .timeout_global(Some(Duration::from_secs(60)));
        Self {
            agent: config.build().into(),
            url,
            token: token.to_owned(),
        }
    }

    /// Sends a request once.
    pub fn exchange(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Reply {
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if !self.token.is_empty() {
            request = request.header("Authorization", format!("Bearer {}", self.token));
        }
        let request = request.body(body).expect("a request");
        let answer = self.agent.run(request).and_then(|response| {
            Ok((
                response.status().as_u16(),
                response.into_body().into_with_config().read_to_string()?,
            ))
        });
        let (code, text) = answer.unwrap_or_else(|error| (0, error.to_string()));
        Reply {
            code,
            body: serde_json::from_str(&text).unwrap_or(Value::String(text)),
        }
    }

    /// A kind's storage answers 429 while it starts.
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        eventually(
            || self.exchange(method, path, &[("Content-Type", content_type)], &body),
            |reply| reply.code != 429,
        )
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "application/json", &Value::Null)
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "application/json", &Value::Null)
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, "application/json", body)
    }

    pub fn merge(&self, path: &str, patch: &Value) -> Reply {
        self.send("PATCH", path, "application/merge-patch+json", patch)
    }

    pub fn apply(&self, path: &str, manifest: &Value) -> Reply {
        self.send("PATCH", path, "application/apply-patch+yaml", manifest)
    }

    /// Creates or changes a resource of any kind with a regular plural.
    pub fn put(&self, manifest: &Value) -> Reply {
        self.apply(
            &format!("{}?fieldManager=admin&force=true", Self::path_of(manifest)),
            manifest,
        )
    }

    pub fn path_of(manifest: &Value) -> String {
        let text = |pointer| {
            manifest
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let kind = text("/kind").to_lowercase();
        let plural = kind
            .strip_suffix('y')
            .map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
        let root = if text("/apiVersion").contains('/') {
            "apis"
        } else {
            "api"
        };
        let scope = match text("/metadata/namespace") {
            "" => String::new(),
            namespace => format!("/namespaces/{namespace}"),
        };
        format!(
            "/{root}/{}{scope}/{plural}/{}",
            text("/apiVersion"),
            text("/metadata/name")
        )
    }
}
