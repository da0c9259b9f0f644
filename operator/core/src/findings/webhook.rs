//! Findings about a webhook that cannot be called or does not convert, and about taking it out.

use std::fmt;

use super::{
    Actor::{Administrator, Author, Nobody},
    Explanation, Finding, Flag, PathList, Reason,
    Severity::{self, Blocker, Notice},
    Wording,
};
use crate::model::ObjectName;

const MAX_CHARS: usize = 200;

/// Why the server could not call a webhook, in its own words. Those quote no object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outage(String);

/// Says what is wrong with a webhook itself, whatever the object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WebhookFinding {
    AdmissionUnreachable {
        webhook: String,
        outage: Outage,
    },
    ConversionUnreachable {
        webhook: String,
        outage: Outage,
        severity: Severity,
        /// The schemas show no value that needs it.
        can_go: bool,
    },
    /// The webhook answers, and does not convert to a version that is served or on trial.
    VersionRefused {
        version: String,
        cause: Box<Finding>,
        severity: Severity,
        /// The paths that need it. `None` if the release has a webhook too.
        needed_for: Option<PathList>,
    },
    /// `retire` are versions without which it could go.
    StillNeeded {
        paths: PathList,
        retire: Vec<String>,
    },
    Dropped,
    WouldBeDropped,
    ServiceMissing {
        service: ObjectName,
        severity: Severity,
    },
}

impl From<WebhookFinding> for Finding {
    fn from(finding: WebhookFinding) -> Self {
        Self::Webhook(finding)
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.explain().0.trim_end_matches('.'))
    }
}

impl Outage {
    /// Takes the server's message, which has the cause after the webhook's address.
    pub fn of(message: &str) -> Self {
        let after_verb = message.split_once(" Post \"").map(|(_, rest)| rest);
        let cause = after_verb.and_then(|rest| Some(rest.split_once("\": ")?.1));
        let cause = cause.or(message.rsplit(": ").next()).unwrap_or_default();
        // That of an expired certificate would make each second's finding another.
        let cause = cause.split(": current time").next().unwrap_or_default();
        Self(cause.chars().take(MAX_CHARS).collect())
    }

    /// A sentence for the message, and the start of one for the remedy.
    fn explain(&self) -> (String, &'static str) {
        let has = |words: &[&str]| words.iter().any(|word| self.0.contains(word));
        let (cause, cure) = if has(&["no endpoints"]) {
            ("Its Service has no ready endpoint", "Start its pods")
        } else if self.0.starts_with("service ") || has(&["no such host"]) {
            ("Its Service does not exist", "Install its controller")
        } else if has(&["x509", "certificate", "PEM"]) {
            (
                "Its certificate does not match its name or the caBundle",
                "Renew the certificate, or have the right caBundle injected",
            )
        } else {
            (
                "Nothing answers there, as when its Service has no ready endpoint",
                "Start its pods, or open the network between them and the API server",
            )
        };
        (format!("{cause}: {}.", self.0), cure)
    }
}

impl WebhookFinding {
    pub(super) fn flags(&self) -> Vec<Flag> {
        match self {
            Self::ConversionUnreachable { can_go: true, .. } => vec![Flag::DropWebhook],
            Self::VersionRefused {
                needed_for: Some(paths),
                ..
            } if paths.listed().is_empty() => vec![Flag::DropWebhook],
            Self::StillNeeded { retire, .. } => retire.iter().cloned().map(Flag::Retire).collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let (is, try_again) = (Explanation::new, wording.try_again());
        let drop_it = || wording.repair_or_upgrade_with("--drop-webhook", "--drop-webhook");
        match self {
            Self::AdmissionUnreachable { webhook, outage } => {
                let (cause, cure) = outage.explain();
                is(Reason::WebhookFailed, Blocker, Nobody)
                    .message(format!("The server could not call {webhook}. {cause}"))
                    .remedy(format!("{cure}, or exempt restow's user from it."))
            }
            Self::ConversionUnreachable {
                webhook,
                outage,
                severity,
                ..
            } => {
                let (cause, cure) = outage.explain();
                is(Reason::WebhookFailed, *severity, Nobody)
                    .message(format!(
                        "The server could not call the conversion webhook ({webhook}). {cause}"
                    ))
                    .remedy(format!(
                        "{cure}. If it is gone for good, {}, which takes it out of the CRD unless \
                         a value needs it.",
                        drop_it()
                    ))
            }
            Self::VersionRefused {
                version,
                cause,
                severity,
                needed_for,
            } => {
                let no_paths = PathList::default();
                let other_way = match needed_for.as_ref().map(PathList::listed) {
                    None => String::new(),
                    Some([]) => format!(
                        " No value needs the webhook, so you can also {}.",
                        drop_it()
                    ),
                    Some(_) => " The versions differ at these paths, so it cannot go.".to_owned(),
                };
                is(Reason::WebhookFailed, *severity, Administrator)
                    .message(format!(
                        "The running webhook does not convert to {version}. {}",
                        cause.explain(wording).message
                    ))
                    .remedy(format!(
                        "The controller comes first: deploy one whose conversion webhook knows \
                         both {version} and the stored versions, and leave the CRD as it is. Then \
                         {try_again}.{other_way}"
                    ))
                    .paths(needed_for.as_ref().unwrap_or(&no_paths))
            }
            Self::StillNeeded { paths, retire } => {
                let other_way = match &retire[..] {
                    [] => String::new(),
                    versions => format!(
                        " Nothing is stored in {}, so `--retire` can stop serving that instead.",
                        versions.join(" or ")
                    ),
                };
                is(Reason::WouldLoseData, Blocker, Administrator)
                    .message(
                        "The versions differ at these paths, so a write could lose their values \
                         without the conversion webhook. It was left in the CRD.",
                    )
                    .remedy(format!(
                        "Run the last controller that had the webhook, for as long as a migration \
                         takes.{other_way}"
                    ))
                    .paths(paths)
            }
            Self::Dropped => is(Reason::AfterRepair, Notice, Administrator)
                .message("The conversion webhook was taken out of the CRD.")
                .remedy("Make sure that no installer applies a CRD that still names it."),
            Self::WouldBeDropped => is(Reason::NotChecked, Notice, Administrator).message(
                "A real run takes the conversion webhook out of the CRD first. What it would meet \
                 afterwards shows only then.",
            ),
            Self::ServiceMissing { service, severity } => {
                is(Reason::WebhookFailed, *severity, Author)
                    .message(format!(
                        "The release's conversion webhook names the Service {service}, which is in \
                         neither the cluster nor the input. Without it, objects cannot be read \
                         through every version."
                    ))
                    .remedy(
                        "Give restow the whole release, rendered for the namespace that you \
                         install it in. If the Service comes from elsewhere, pass `--accept \
                         WebhookFailed`.",
                    )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_told_by_the_servers_words_after_the_address() {
        let cases = [
            (r#"service "hook" not found"#, "does not exist"),
            (
                r#"no endpoints available for service "hook""#,
                "Its Service has no ready",
            ),
            (
                "tls: failed to verify certificate: x509: it is valid for a",
                "does not match",
            ),
            (
                "dial tcp 10.0.0.1:443: connect: connection refused",
                "Nothing answers",
            ),
        ];
        for (words, meaning) in cases {
            let message = format!(r#"webhook failed: Post "https://x509.svc:443/": {words}"#);

            let (cause, _) = Outage::of(&message).explain();

            assert!(cause.contains(meaning) && cause.contains(words), "{cause}");
        }
    }
}
