//! The one classification of a failed request. It decides the retry, the blocker and the metric
//! label.
//!
//! The server's messages and those of webhooks can quote field values, so only known-safe parts are
//! kept as text.

use std::{error::Error, iter::successors, time::Duration};

use kube::core::{Status, response::StatusCause};
use restow_core::{
    findings::{
        Finding, Outage, Refusal, ResourceFinding, ServerMessage, Severity, WebhookFinding,
    },
    model::Resource,
};
use serde_json::Value;

use super::validation;

/// What the server's providers say of a row that no key of theirs fits.
const DECRYPTION_ERRORS: [&str; 9] = [
    "unable to transform key",
    "no matching prefix found",
    "no matching key was found for the provided",
    "identity transformer tried to read encrypted data",
    "invalid padding on input",
    "message authentication failed",
    "output array was not large enough for encryption",
    "failed to decrypt DEK",
    "data from the storage is not transformable",
];

const MAX_QUOTED_CHARS: usize = 1000;
const DENIED: &str = " denied the request:";

/// Why a request failed, as far as that decides what restow does next.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Holds the message and field of each conflict between managers, if that was the cause.
    #[error("someone else wrote first")]
    Conflict(Vec<(String, String)>),
    /// Holds the last failure, if the write was given up on.
    #[error("a write may have landed, but its reply was lost")]
    Unconfirmed(Option<Box<Failure>>),
    #[error("not found")]
    Deleted,
    #[error("the namespace is gone")]
    NamespaceGone,
    #[error("the server does not serve this path")]
    PathGone,
    /// Holds a token that goes on from the same place.
    #[error("the list's continue token expired")]
    Expired(Option<String>),
    #[error("the server did not accept the credentials")]
    Unauthorized,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0} refused the write")]
    Denied(String, ServerMessage),
    #[error("{0} could not be called. {1}")]
    AdmissionDown(String, Outage),
    #[error("validation refused the write")]
    Invalid(Vec<StatusCause>),
    #[error("the object is too large")]
    TooLarge,
    #[error("the conversion webhook refused to convert")]
    ConversionRefused(ServerMessage),
    #[error("the conversion webhook could not be called. {0}")]
    ConversionDown(Outage),
    #[error("an object is stored in {0}, which the CRD no longer has")]
    StoredInRemoved(String),
    /// Holds the object's key in etcd, if the server names it.
    #[error("the server cannot decrypt an object")]
    Undecryptable(Option<String>),
    #[error("etcd is out of space")]
    EtcdFull,
    #[error("the server is shedding load")]
    Throttled(Duration),
    #[error("{0}")]
    Unavailable(String),
    #[error("the server answered {0}")]
    Internal(u16, ServerMessage),
    #[error("the reply is too large")]
    ReplyTooLarge,
    #[error("the reply could not be read")]
    Unreadable(#[from] serde_json::Error),
    #[error("{0}")]
    Unsendable(#[from] kube::core::request::Error),
    #[error("stopped")]
    Stopped,
}

impl Failure {
    pub(super) fn unreachable(error: &dyn Error) -> Self {
        let root = successors(Some(error), |&error| error.source())
            .last()
            .unwrap_or(error);
        Self::Unavailable(root.to_string())
    }

    /// Whether the server can have stored a write that ended so. It converts its reply afterwards.
    pub(super) fn can_follow_a_write(&self) -> bool {
        matches!(
            self,
            Self::Unavailable(_)
                | Self::Internal(..)
                | Self::ConversionRefused(_)
                | Self::ConversionDown(_)
        )
    }

    pub(super) fn classify(code: u16, retry_after: Option<u64>, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let message = status.message.as_str();
        let (name, group, kind, causes) = status
            .details
            .map(|details| (details.name, details.group, details.kind, details.causes))
            .unwrap_or_default();
        if let Some(failure) = Self::named_in(message, code) {
            return failure;
        }
        let own_words = || ServerMessage::after("", message);
        match code {
            401 => Self::Unauthorized,
            403 if message.contains(" cannot ") && message.contains("User ") => {
                Self::Forbidden(message.to_owned())
            }
            403 => Self::Denied("an admission plugin".to_owned(), own_words()),
            // A custom resource can have this plural too.
            404 if kind == "namespaces" && group.is_empty() => Self::NamespaceGone,
            404 if !name.is_empty() => Self::Deleted,
            404 => Self::PathGone,
            409 => {
                let between_managers = causes
                    .into_iter()
                    .filter(|cause| cause.reason == "FieldManagerConflict");
                Self::Conflict(
                    between_managers
                        .map(|cause| (cause.message, cause.field))
                        .collect(),
                )
            }
            410 => Self::Expired(
                status
                    .metadata
                    .and_then(|list| list.continue_)
                    .filter(|token| !token.is_empty()),
            ),
            413 => Self::TooLarge,
            422 => Self::Invalid(causes),
            // This concerns one kind, and must not slow down the others.
            429 if message.contains("initializing") => {
                Self::Unavailable("the kind's storage is not ready".to_owned())
            }
            429 => Self::Throttled(Duration::from_secs(retry_after.unwrap_or(1).min(60))),
            500 if message.contains("request is too large")
                || message.contains("larger than max") =>
            {
                Self::TooLarge
            }
            500 if message.contains("etcdserver: ") || message.contains("rpc error") => {
                Self::Unavailable("etcd is not available".to_owned())
            }
            502..=504 => Self::Unavailable(format!("the server answered {code}")),
            _ => Self::Internal(code, own_words()),
        }
    }

    /// The failures that only the message tells apart. A message can quote values and the names of
    /// managers, so each is looked for only where the server itself puts it.
    fn named_in(message: &str, code: u16) -> Option<Self> {
        let quoted = |text: &str, quote: char| Some(text.split(quote).nth(1)?.to_owned());
        if let Some(rest) = message.strip_prefix("admission webhook ") {
            return Some(Self::Denied(
                format!("admission webhook {:?}", quoted(rest, '"')?),
                // Or else it "does not support dry run".
                ServerMessage::after(if rest.contains(DENIED) { DENIED } else { "\" " }, rest),
            ));
        }
        // After the kind and the object's name, which have no spaces.
        let verdict = message.splitn(3, ' ').nth(2).unwrap_or_default();
        if let Some(cause) = verdict.strip_prefix("is forbidden: ") {
            let (kind, rest) = cause.split_once(' ')?;
            let policy = quoted(rest, '\'')
                .filter(|_| kind.ends_with("AdmissionPolicy") || kind == "policy")?;
            return Some(Self::Denied(
                format!("admission policy {policy:?}"),
                ServerMessage::after(" denied request:", rest),
            ));
        }
        if code == 409 || verdict.starts_with("is invalid") {
            return None;
        }
        if let Some((_, rest)) = message.split_once("failed calling webhook ") {
            let webhook = format!("admission webhook {:?}", quoted(rest, '"')?);
            return Some(Self::AdmissionDown(webhook, Outage::of(rest)));
        }
        if let Some((_, rest)) = message.split_once("convert CR from an invalid group/version: ") {
            return Some(Self::StoredInRemoved(
                rest.split([' ', ':', ',']).next()?.to_owned(),
            ));
        }
        if code >= 429
            && DECRYPTION_ERRORS
                .iter()
                .any(|words| message.contains(words))
        {
            let key = message
                .split_once("unable to transform key ")
                .and_then(|(_, rest)| quoted(rest, '"'));
            return Some(Self::Undecryptable(key));
        }
        // A watch cache that cannot fill answers 429 and quotes this cause.
        if message.contains("conversion webhook for ") {
            let is_down = [
                "failed: Post \"",
                "failed: unable to load root certificates",
            ];
            return Some(if is_down.iter().any(|words| message.contains(words)) {
                Self::ConversionDown(Outage::of(message))
            } else {
                Self::ConversionRefused(ServerMessage::after(" failed:", message))
            });
        }
        message
            .contains("database space exceeded")
            .then_some(Self::EtcdFull)
    }

    /// For a request about a CRD. That holds no object's values, so the server can be quoted.
    pub(super) fn quoting_server(self) -> Self {
        match self {
            Self::Internal(code, message) => Self::Unavailable(format!(
                "the server answered {code}: {:.MAX_QUOTED_CHARS$}",
                message.unmasked()
            )),
            Self::Denied(by, message) => {
                let quoted = format!("{:.MAX_QUOTED_CHARS$}", message.unmasked());
                Self::Denied(by, ServerMessage::Masked(quoted))
            }
            failure => failure,
        }
    }

    /// What refused a write of an object with these contents, and why, with none of their values.
    pub fn refusal_of(self, contents: &[&Value], resource: &Resource, version: &str) -> String {
        let (summary, schema) = (self.to_string(), resource.schema(version));
        let reason = match self {
            Self::Invalid(causes) => {
                let rules = validation::broken_rules(&causes, schema).into_iter();
                Vec::from_iter(rules.map(|(path, rule)| format!("{path}: {rule}"))).join("; ")
            }
            Self::Denied(_, mut message) if resource.may_quote_webhooks() => {
                message.mask(&Vec::from_iter(
                    contents.iter().map(|it| ((*it).clone(), schema)),
                ));
                message.unmasked().to_owned()
            }
            _ => String::new(),
        };
        [summary, reason]
            .join(": ")
            .trim_end_matches(": ")
            .to_owned()
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Conflict(_) | Self::Unconfirmed(_) => "conflict",
            Self::Deleted | Self::NamespaceGone | Self::PathGone | Self::Expired(_) => "not_found",
            Self::Unauthorized | Self::Forbidden(_) => "forbidden",
            Self::Denied(..) | Self::Invalid(_) | Self::TooLarge => "refused",
            Self::AdmissionDown(..) | Self::ConversionRefused(_) | Self::ConversionDown(_) => {
                "webhook_failed"
            }
            Self::Throttled(_) => "throttled",
            _ => "error",
        }
    }

    /// The finding for an object whose request, through `version`, failed like this.
    pub fn finding_for(&self, resource: &Resource, version: &str) -> Finding {
        let webhook = || resource.webhook.clone().unwrap_or_default();
        let refusal = |message: &ServerMessage| {
            Box::new(Refusal {
                message: message.clone(),
                resource: format!("{}.{version}.{}", resource.plural, resource.group),
                object: None,
            })
        };
        match self {
            Self::Conflict(_) | Self::Unconfirmed(_) => Finding::Contended,
            Self::NamespaceGone => Finding::NamespaceGone,
            Self::Denied(by, message) => Finding::Denied {
                by: by.clone(),
                refusal: refusal(message),
            },
            Self::AdmissionDown(webhook, outage) => WebhookFinding::AdmissionUnreachable {
                webhook: webhook.clone(),
                outage: outage.clone(),
            }
            .into(),
            Self::ConversionRefused(message) => Finding::ConversionFailed {
                webhook: webhook(),
                refusal: refusal(message),
            },
            Self::ConversionDown(outage) => WebhookFinding::ConversionUnreachable {
                webhook: webhook(),
                outage: outage.clone(),
                severity: Severity::Blocker,
                can_go: resource.has_one_shape(),
            }
            .into(),
            Self::Internal(code, message) => Finding::ServerFailed {
                code: *code,
                refusal: refusal(message),
            },
            Self::Invalid(causes) => Finding::Invalid {
                version: version.to_owned(),
                rules: validation::broken_rules(causes, resource.schema(version)),
            },
            Self::TooLarge => Finding::TooLarge,
            Self::Undecryptable(_) => ResourceFinding::Undecryptable.into(),
            Self::StoredInRemoved(api_version) => Finding::StoredInRemovedVersion {
                version: resource.version_in(api_version).to_owned(),
            },
            Self::Unreadable(error) => Finding::unreadable(error),
            _ => self.finding(),
        }
    }

    /// The finding for a failure that is not about one object.
    pub fn finding(&self) -> Finding {
        let cause = self.to_string();
        match self {
            Self::Forbidden(_) | Self::Unauthorized => Finding::Forbidden { cause },
            Self::EtcdFull => Finding::EtcdFull,
            _ => Finding::RequestFailed { cause },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn classify(code: u16, status: Value) -> Failure {
        Failure::classify(code, None, status.to_string().as_bytes())
    }

    #[test]
    fn only_a_404_that_names_the_object_means_deleted() {
        assert!(matches!(
            classify(404, json!({"details": {"name": "a", "kind": "widgets"}})),
            Failure::Deleted
        ));
        assert!(matches!(
            classify(404, json!({"details": {"name": "a", "kind": "namespaces"}})),
            Failure::NamespaceGone
        ));
        assert!(matches!(
            Failure::classify(404, None, b"404 page not found"),
            Failure::PathGone
        ));
    }

    #[test]
    fn a_custom_resource_called_namespaces_is_not_a_namespace() {
        let details = json!({"name": "a", "group": "example.com", "kind": "namespaces"});

        assert!(matches!(
            classify(404, json!({"details": details})),
            Failure::Deleted
        ));
    }

    #[test]
    fn values_and_names_that_sound_like_a_failure_are_not_taken_for_one() {
        let misleading = [
            r#"failed calling webhook "a""#,
            "conversion webhook for it",
            "ValidatingAdmissionPolicy 'a'",
            "database space exceeded",
        ];
        for text in misleading {
            let invalid = format!(r#"Widget.g "a" is invalid: spec.note: Invalid value: {text}"#);
            let conflict = format!("Apply failed with 1 conflict: conflict with {text}");

            assert!(matches!(
                classify(422, json!({"message": invalid})),
                Failure::Invalid(_)
            ));
            assert!(matches!(
                classify(409, json!({"message": conflict})),
                Failure::Conflict(_)
            ));
        }
    }

    #[test]
    fn a_failure_names_a_webhook_and_does_not_quote_it() {
        let failure = classify(
            400,
            json!({"message": "admission webhook \"a.example\" denied the request: hunter2"}),
        );
        assert_eq!(
            failure.to_string(),
            "admission webhook \"a.example\" refused the write"
        );
    }
}
