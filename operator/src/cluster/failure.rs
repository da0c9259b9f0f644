//! The one classification of a failed request. It decides the retry, the blocker and the metric label.
//!
//! The server's messages and those of webhooks can quote field values, so only known-safe parts are kept.

use std::{error::Error, iter::successors, time::Duration};

use kube::core::{Status, response::StatusCause};
use serde_json::json;

use super::validation;
use crate::plan::{Finding, Reason, VersionPlan, shell_quoted};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Holds the message and field of each conflict between managers, if that was the cause.
    #[error("someone else wrote first")]
    Conflict(Vec<(String, String)>),
    #[error("a write may have landed, but its reply was lost")]
    Unconfirmed,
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
    Denied(String),
    #[error("{0} could not be called")]
    AdmissionDown(String),
    #[error("validation refused the write")]
    Invalid(Vec<StatusCause>),
    #[error("the object is too large")]
    TooLarge,
    #[error("the conversion webhook {}", if *.reached { "refused to convert" } else { "could not be called" })]
    Conversion { reached: bool },
    #[error("an object is stored in {0}, which the CRD no longer has")]
    StoredInRemoved(String),
    #[error("the server is shedding load")]
    Throttled(Duration),
    #[error("{0}")]
    Unavailable(String),
    #[error("the server answered {0}")]
    Internal(u16),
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

    pub(super) fn classify(code: u16, retry_after: Option<u64>, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let message = status.message.as_str();
        let (name, kind, causes) = status
            .details
            .map(|d| (d.name, d.kind, d.causes))
            .unwrap_or_default();
        let quoted = |before: &str, quote: char| {
            Some(
                message
                    .split_once(before)?
                    .1
                    .split(quote)
                    .nth(1)?
                    .to_owned(),
            )
        };
        if let Some(webhook) =
            quoted("admission webhook ", '"').filter(|_| message.starts_with("admission webhook"))
        {
            return Self::Denied(format!("admission webhook {webhook:?}"));
        }
        if let Some(policy) = quoted("AdmissionPolicy ", '\'') {
            return Self::Denied(format!("admission policy {policy:?}"));
        }
        if let Some(webhook) = quoted("failed calling webhook ", '"') {
            return Self::AdmissionDown(format!("admission webhook {webhook:?}"));
        }
        if let Some((_, version)) = message.split_once("convert CR from an invalid group/version: ")
        {
            return Self::StoredInRemoved(
                version
                    .split([' ', ':', ','])
                    .next()
                    .unwrap_or(version)
                    .to_owned(),
            );
        }
        if message.contains("conversion webhook for ") {
            // A watch cache that cannot fill answers 429 and quotes this cause.
            return Self::Conversion {
                reached: !message.contains("failed: Post \""),
            };
        }
        match code {
            401 => Self::Unauthorized,
            403 if message.contains(" cannot ") && message.contains("User ") => {
                Self::Forbidden(message.to_owned())
            }
            403 => Self::Denied("an admission plugin".to_owned()),
            404 if kind == "namespaces" => Self::NamespaceGone,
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
            _ => Self::Internal(code),
        }
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Conflict(_) | Self::Unconfirmed => "conflict",
            Self::Deleted | Self::NamespaceGone | Self::PathGone | Self::Expired(_) => "not_found",
            Self::Unauthorized | Self::Forbidden(_) => "forbidden",
            Self::Denied(_) | Self::Invalid(_) | Self::TooLarge => "refused",
            Self::AdmissionDown(_) | Self::Conversion { .. } => "webhook_failed",
            Self::Throttled(_) => "throttled",
            _ => "error",
        }
    }

    /// The blocker for an object whose request, through `version`, failed like this.
    pub fn blocker(&self, plan: &VersionPlan, version: &str) -> Finding {
        let VersionPlan { crd, .. } = plan;
        match self {
            Self::Conflict(_) | Self::Unconfirmed => Finding::contended(),
            Self::NamespaceGone => Finding::blocker(
                Reason::NamespaceGone,
                "The object is still stored, but its namespace is gone, so it cannot be written.",
                "Create the namespace again. Then delete the object, or run restow again.",
            ),
            Self::Denied(who) => Finding::blocker(
                Reason::Denied,
                format!("The rewrite was refused by {who}."),
                "Correct the object, or exempt restow's user from that check. For its own words, send the object \
                 an empty patch with `kubectl patch --dry-run=server --type merge -p '{}'`.",
            ),
            Self::AdmissionDown(who) => Finding::blocker(
                Reason::WebhookFailed,
                format!("The server could not call {who}."),
                "Bring the webhook back, or exempt restow's user from it.",
            ),
            Self::Conversion { reached } => {
                let webhook = crd.webhook.as_deref().unwrap_or_default();
                let (message, remedy) = match reached {
                    true => (
                        format!("The conversion webhook ({webhook}) failed to convert."),
                        "The webhook's log says why. Correct the object through the version it is stored in, or the webhook.",
                    ),
                    false => (
                        format!("The server could not call the conversion webhook ({webhook})."),
                        "Bring the webhook and its service back, with a certificate that the CRD's caBundle trusts. \
                         If every other version is removable, remove them and spec.conversion instead.",
                    ),
                };
                Finding::blocker(Reason::WebhookFailed, message, remedy)
            }
            Self::Invalid(causes) => validation::blocker(causes, version, crd.schema(version)),
            Self::TooLarge => Finding::too_large(),
            Self::StoredInRemoved(api_version) => {
                let removed = crd.version_in(api_version);
                let add =
                    json!([{"op": "add", "path": "/status/storedVersions/-", "value": removed}]);
                Finding::blocker(
                    Reason::ListFailed,
                    format!("An object is stored in {removed}, which the CRD no longer has."),
                    format!(
                        "Put {removed} back in the CRD, unserved, with its original schema and a working conversion: \
                         with a stub schema the rewrite erases data. Then run `kubectl patch crd {name} \
                         --subresource status --type json -p {add}` and `restow migrate {name}`.",
                        name = crd.name,
                        add = shell_quoted(&add.to_string()),
                    ),
                )
            }
            Self::Unreadable(error) => Finding::malformed(error),
            _ => self.general_blocker(),
        }
    }

    /// The blocker for a failure that is not about one object.
    pub fn general_blocker(&self) -> Finding {
        match self {
            Self::Forbidden(_) | Self::Unauthorized => Finding::blocker(
                Reason::Forbidden,
                format!("No rights: {self}."),
                "Grant get, list and patch on the kind, patch on its status, and patch on the CRD's status.",
            ),
            _ => Finding::blocker(
                Reason::RequestFailed,
                format!("A request failed: {self}."),
                "Check the API server's health and log, then run restow again.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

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
    fn a_webhook_is_named_and_not_quoted() {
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
