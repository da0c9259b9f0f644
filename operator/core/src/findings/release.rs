//! Findings about what a release would do to the cluster's CRDs and objects.

use super::{
    Actor::{Administrator, Author, ObjectOwner},
    Explanation, Finding, PathList, Reason,
    Severity::{Blocker, Notice},
    Wording,
};

pub(super) const REFUSED_CRD: &str = "Check that the input is the project's own file, and that \
                                      the project supports this version of Kubernetes. Another \
                                      scope or kind needs a new CRD, with the objects made anew.";

/// Says what a release would do to a CRD or its objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReleaseFinding {
    CrdDropped {
        objects: i64,
    },
    DeletedByHelm {
        crd: String,
    },
    LeftBehind {
        crd: String,
    },
    GroupRenamed {
        crd: String,
        group: String,
    },
    CrdsNotListed,
    UsedInInput {
        version: String,
    },
    ReleaseDropsValues {
        version: String,
        paths: PathList,
    },
    ReleaseRequiresFields {
        version: String,
        paths: PathList,
    },
    ReleaseRetypesValues {
        version: String,
        paths: PathList,
    },
    ReleaseDropsUnreadable {
        unserved: String,
        paths: PathList,
    },
    ReleaseConvertsByWebhook {
        storage: String,
    },
    ReleaseRefusesObjects {
        version: String,
        path: String,
        rule: String,
    },
    /// The objects are valid once the old schema's defaults at these paths are taken out.
    DefaultsRefused {
        version: String,
        paths: PathList,
    },
    UnknownFields {
        cause: String,
    },
    EditDenied {
        by: String,
        message: String,
    },
    RuleNotEvaluated {
        version: String,
        path: String,
        rule: String,
    },
    ReleaseRefused {
        causes: Vec<String>,
    },
    CaBundleRefused {
        cause: String,
    },
}

impl From<ReleaseFinding> for Finding {
    fn from(finding: ReleaseFinding) -> Self {
        Self::Release(finding)
    }
}

impl ReleaseFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        match self {
            Self::CrdDropped { objects } => {
                let severity = if *objects > 0 { Blocker } else { Notice };
                is(Reason::CrdDropped, severity, Author)
                    .message(format!(
                        "The release lacks this CRD. If it is deleted, its objects go with it: \
                         {objects}."
                    ))
                    .remedy(
                        "Keep the CRD, or move its objects elsewhere and delete them. Helm prints \
                         a chart's crds folder only with --include-crds.",
                    )
            }
            Self::DeletedByHelm { crd } => is(Reason::CrdDropped, Blocker, Administrator)
                .message(format!(
                    "Helm holds the CRD {crd}, and the release's templates lack it. Helm would \
                     delete it, with all its objects."
                ))
                .remedy(format!(
                    "Have Helm keep it: {}. If the input is only a part of the chart, pass all of it.",
                    wording.command(&format!(
                        "kubectl annotate --overwrite crd {crd} helm.sh/resource-policy=keep"
                    ))
                )),
            Self::LeftBehind { crd } => is(Reason::CrdDropped, Notice, ObjectOwner)
                .message(format!(
                    "The release lacks the CRD {crd}. Its objects stay as they are, and the \
                     release's controller may no longer act on them."
                )),
            Self::GroupRenamed { crd, group } => is(Reason::GroupRenamed, Blocker, ObjectOwner)
                .message(format!(
                    "The release has the kind of {crd} in the group {group}. The objects of {crd} \
                     stay where they are, and the release's controller will not see them."
                ))
                .remedy(format!(
                    "Pass `--accept GroupRenamed`, and once the new CRD is there, apply the \
                     objects again under {group}. {} lists them.",
                    wording.command(&format!("kubectl get {crd} --all-namespaces"))
                )),
            Self::CrdsNotListed => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "This user may not list CRDs, so any that Helm would delete with their \
                     objects were not seen.",
                )
                .remedy("Grant `list` on customresourcedefinitions."),
            Self::UsedInInput { version } => is(Reason::UsedInInput, Blocker, Author)
                .message(format!(
                    "Objects in the input use {version}, which the CRD does not serve once the \
                     input is applied."
                ))
                .remedy("Move these manifests to a version that it serves."),
            Self::ReleaseDropsValues { version, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "The release's {version} has no place for these values, so they would be \
                         dropped."
                    ))
                    .remedy(format!(
                        "Say where they go in a Conversion, take them out of the objects and their \
                         manifests, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ReleaseRequiresFields { version, paths } => {
                is(Reason::MissingRequired, Blocker, ObjectOwner)
                    .message(format!(
                        "The release's {version} requires fields that these objects lack, so \
                         writes to them can fail."
                    ))
                    .remedy(
                        "Set the fields first. If only the release has them, pass `--accept \
                         MissingRequired`, and set them once its version is served.",
                    )
                    .paths(paths)
            }
            Self::ReleaseRetypesValues { version, paths } => {
                is(Reason::WouldLoseOwners, Blocker, Author)
                    .message(format!(
                        "The release's {version} gives these values another type, so applies \
                         would fail and other writes erase entries."
                    ))
                    .remedy(
                        "Give their new form in a Conversion. Or take them out of the objects and \
                         their manifests, upgrade, and set them again.",
                    )
                    .paths(paths)
            }
            Self::ReleaseDropsUnreadable { unserved, paths } => {
                is(Reason::NotChecked, Blocker, Administrator)
                    .message(format!(
                        "The release drops these paths, and their values cannot be read while \
                         {unserved} is unserved."
                    ))
                    .remedy(format!(
                        "Upgrade with restow, which serves {unserved} for as long as it reads them. \
                         Or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ReleaseConvertsByWebhook { storage } => {
                is(Reason::NotChecked, Blocker, Administrator)
                    .message(format!(
                        "After the release a webhook converts objects to {storage}. What it drops \
                         shows only then."
                    ))
                    .remedy(
                        "Upgrade with restow, which asks the running webhook before it moves \
                         storage.",
                    )
            }

            Self::ReleaseRefusesObjects {
                version,
                path,
                rule,
            } => is(Reason::Invalid, Blocker, ObjectOwner)
                .message(format!(
                    "These objects break a new rule of the release's {version}, so writes to them \
                     can fail. {path}: {rule}"
                ))
                .remedy(
                    "Correct the objects and their manifests first. If only the release takes the \
                     right value, pass `--accept Invalid`, and set it once its version is served.",
                )
                .paths(&PathList::from_iter([path.clone()])),
            Self::DefaultsRefused { version, paths } => is(Reason::Invalid, Blocker, Administrator)
                .message(format!(
                    "These fields only hold today's defaults, which the release's {version} \
                     refuses. Today's CRD fills them in again if they are taken out."
                ))
                .remedy(
                    "Upgrade with restow, which takes them out if the storage version changes. \
                     Otherwise pass `--accept Invalid`, and take them out after the install.",
                )
                .paths(paths),
            Self::UnknownFields { cause } => is(Reason::ReleaseRefused, Blocker, Author)
                .message(format!(
                    "The API server would drop a part of the release's CRD, so kubectl refuses it: \
                     {cause}."
                ))
                .remedy(
                    "Correct the spelling in the input. If the field is for a newer Kubernetes, \
                     pass `--accept ReleaseRefused` to go on without it.",
                ),
            Self::EditDenied { by, message } => is(Reason::Denied, Notice, Administrator).message(
                format!("A dry run of the release's CRD was refused by {by}. It said: {message}"),
            ),
            Self::RuleNotEvaluated {
                version,
                path,
                rule,
            } => is(Reason::NotChecked, Blocker, Administrator)
                .message(format!(
                    "restow cannot evaluate a new rule of the release's {version} for these \
                     objects. {path}: {rule}"
                ))
                .remedy(
                    "An upgrade with the rights of `restow rbac --upgrade GROUP` asks the server. \
                     Or hold the objects against the rule yourself, and pass `--accept NotChecked`.",
                )
                .paths(&PathList::from_iter([path.clone()])),
            Self::CaBundleRefused { cause } => is(Reason::ReleaseRefused, Blocker, Author)
                .message(format!(
                    "The API server would refuse the release's caBundle in place of the cluster's. \
                     {cause}"
                ))
                .remedy(
                    "Take the placeholder out of the release's CRD, or let restow upgrade install \
                     it, which keeps the certificate. If your installer leaves the field alone, \
                     pass `--accept ReleaseRefused`.",
                ),
            Self::ReleaseRefused { causes } => is(Reason::ReleaseRefused, Blocker, Author)
                .message(format!(
                    "The API server would refuse the release's CRD. {}",
                    causes.join("; ")
                ))
                .remedy(REFUSED_CRD),
        }
    }
}
