//! Findings about how the API servers encode and encrypt a resource.

use super::{
    Actor::{Administrator, Nobody},
    Explanation, Finding, Reason,
    Severity::{Blocker, Notice},
    Wording,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceFinding {
    Undecryptable,
    ServersDisagree,
    NoSchema,
    AlreadyCurrent,
}

impl From<ResourceFinding> for Finding {
    fn from(finding: ResourceFinding) -> Self {
        Self::Resource(finding)
    }
}

impl ResourceFinding {
    pub(super) fn explain(&self, wording: &Wording) -> Explanation {
        let (is, try_again) = (Explanation::new, wording.try_again());
        match self {
            Self::Undecryptable => is(Reason::Undecryptable, Blocker, Administrator)
                .message(
                    "The API server cannot decrypt what etcd holds: the key is gone from its \
                     EncryptionConfiguration, or its KMS does not have it.",
                )
                .remedy(format!(
                    "Put the old key back, after the current one, on every API server. Then \
                     {try_again}. If it is lost for good, delete these objects from etcd and \
                     create them anew."
                )),
            Self::ServersDisagree => is(Reason::NotSettled, Blocker, Administrator)
                .message(
                    "The API servers have not encoded this resource in one version all the while, \
                     as happens in the middle of their upgrade.",
                )
                .remedy(format!(
                    "Finish that upgrade, then {try_again}. {} shows what each uses.",
                    wording.command("kubectl get storageversions -o yaml")
                )),
            Self::NoSchema => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message(
                    "These objects have managedFields entries in a version that is not served. \
                     The server gave no OpenAPI schema to convert them by.",
                )
                .remedy(format!(
                    "Allow this user to get /openapi/v3, or drop those entries with {}.",
                    wording.managed_fields("prune")
                )),
            Self::AlreadyCurrent => is(Reason::AlreadyCurrent, Notice, Nobody).message(
                "These objects had the current encoding and key already, so the server wrote \
                 nothing.",
            ),
        }
    }
}
