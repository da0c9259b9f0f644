//! The flags that a remedy asks for, as data, so that a report can gather them in one command.

use super::{
    EntryFinding, Finding, HelmFinding, PlainWriteFinding, Reason, ReferenceFinding,
    ReleaseFinding, UpgradeFinding, ValueFinding, WebhookFinding, shell_quoted,
};

/// A flag with which a command gets past a blocker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flag {
    Repair,
    DropWebhook,
    Retire(String),
    AllowLoss(String),
    Accept(Reason),
    Overwrite,
    Recreate,
}

/// The value of `--accept`: a reason, perhaps for one CRD alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Acceptance {
    pub crd: Option<String>,
    pub reason: Reason,
}

impl Flag {
    /// As a shell takes it. With an empty name, it holds for every CRD.
    pub fn limited_to(&self, crd: &str) -> String {
        let scope = if crd.is_empty() {
            String::new()
        } else {
            format!("{crd}:")
        };
        match self {
            Self::Repair => "--repair".to_owned(),
            Self::DropWebhook => "--drop-webhook".to_owned(),
            Self::Retire(version) => match crd.split_once('.') {
                Some((_, group)) => format!("--retire {group}/{version}"),
                None => format!("--retire {version}"),
            },
            Self::AllowLoss(path) => {
                format!("--allow-loss {}", shell_quoted(&format!("{scope}{path}")))
            }
            Self::Accept(reason) => format!("--accept {scope}{reason}"),
            Self::Overwrite => "--overwrite".to_owned(),
            Self::Recreate => "--recreate".to_owned(),
        }
    }
}

impl Acceptance {
    pub fn covers(&self, reason: Reason, crd: &str) -> bool {
        self.reason == reason && self.crd.as_ref().is_none_or(|own| own == crd)
    }
}

impl Finding {
    /// Empty where no flag helps, and where a safer command does: values that cannot be read need a
    /// repair.
    pub fn flags(&self) -> Vec<Flag> {
        use {ReleaseFinding as Release, UpgradeFinding as Upgrade, ValueFinding as Value};
        match self {
            Self::Value(
                Value::WouldLoseData { paths, .. }
                | Value::WouldChangeData { paths, .. }
                | Value::MayLoseDataOnTheWay { paths, .. }
                | Value::RehearsalRefused { paths, .. }
                | Value::AdmissionWouldLoseData { paths },
            )
            | Self::Release(Release::ReleaseDropsValues { paths, .. })
            | Self::Upgrade(Upgrade::ValuesChanged { paths, .. })
            | Self::Reference(ReferenceFinding::Helm(HelmFinding::NotConverted {
                paths, ..
            })) => paths
                .listed()
                .iter()
                .cloned()
                .map(Flag::AllowLoss)
                .collect(),
            Self::Entry(EntryFinding::StillServed { version, .. })
            | Self::Move(super::MoveFinding::OldVersionStays { version })
            | Self::PlainWrite(PlainWriteFinding::ErasesEntries {
                retire: Some(version),
                ..
            }) => {
                vec![Flag::Retire(version.clone())]
            }
            Self::ListStopped { cause, .. } => cause.flags(),
            Self::Webhook(finding) => WebhookFinding::flags(finding),
            Self::PlainWrite(PlainWriteFinding::Mistyped { .. }) => Vec::new(),
            Self::PlainWrite(_)
            | Self::Upgrade(Upgrade::WrittenToTheLast { .. })
            | Self::Release(
                Release::RuleNotEvaluated { .. }
                | Release::GroupRenamed { .. }
                | Release::CaBundleRefused { .. },
            ) => vec![Flag::Accept(self.reason())],
            _ => match self.reason() {
                Reason::StillReferenced | Reason::InHelmRelease => vec![Flag::Repair],
                Reason::ChangedSinceBackup => vec![Flag::Overwrite],
                Reason::DeletedSinceBackup => vec![Flag::Recreate],
                _ => Vec::new(),
            },
        }
    }

    /// The CRD that it is about, if that is not one of the release's.
    pub fn crd(&self) -> Option<&str> {
        match self {
            Self::Release(
                ReleaseFinding::GroupRenamed { crd, .. } | ReleaseFinding::DeletedByHelm { crd },
            ) => Some(crd),
            _ => None,
        }
    }
}
