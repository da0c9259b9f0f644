//! Findings about how the API servers encode and encrypt a resource.

use super::{
    Actor::{Administrator, Nobody},
    Explanation, Finding, Reason,
    Severity::{Blocker, Notice},
    Wording, shell_quoted,
};

/// Stands for every API server, where the user vouches for them.
pub const ALL_SERVERS: &str = "all";

/// Says what stands in the way of a built-in resource's sweep, or of a key rotation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceFinding {
    Undecryptable,
    ServersDisagree,
    NoSchema,
    AlreadyCurrent,
    /// An API server runs with another EncryptionConfiguration, or with none. Holds their hashes.
    FileNotLoaded {
        server: Option<String>,
        loaded: Option<String>,
        given: String,
    },
    ServersUnseen {
        servers: Vec<String>,
        cause: String,
    },
    OtherKeyWritten,
    KmsKeyNotSeen,
    /// Under KMS v1, an object was not written.
    NotWrittenAnew,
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
            Self::AlreadyCurrent => is(Reason::AlreadyCurrent, Notice, Nobody)
                .message("The server took these objects for current, and wrote nothing."),
            Self::FileNotLoaded {
                server,
                loaded,
                given,
            } => is(Reason::KeyNotInUse, Blocker, Administrator)
                .message(format!(
                    "The API server {} has not loaded this EncryptionConfiguration. It has {}, \
                     and the file is {given}.",
                    server.as_deref().unwrap_or("that answers"),
                    loaded.as_deref().unwrap_or("none"),
                ))
                .remedy(format!(
                    "Give every API server this very file, byte for byte, and restart them or \
                     wait for their automatic reload. Then {try_again}."
                )),
            Self::ServersUnseen { servers, cause } => {
                let names = match servers.join(", ") {
                    names if names == ALL_SERVERS => "all API servers".to_owned(),
                    names => format!("the API servers {names}"),
                };
                is(Reason::ServersUnseen, Blocker, Administrator)
                    .message(format!(
                        "restow cannot see whether {names} have loaded this \
                         EncryptionConfiguration. {cause}."
                    ))
                    .remedy(format!(
                        "Make sure that each has loaded it, or is gone for good. Then run the \
                         same command with `--vouch-for {}`.",
                        shell_quoted(&servers.join(","))
                    ))
            }
            Self::OtherKeyWritten => is(Reason::KeyNotInUse, Blocker, Administrator)
                .message(
                    "The API servers' metrics do not show that every write used the key which \
                     this EncryptionConfiguration has first.",
                )
                .remedy(format!(
                    "Make sure that every API server has loaded this very file, then {try_again}."
                )),
            Self::KmsKeyNotSeen => is(Reason::KeyNotInUse, Blocker, Administrator)
                .message(
                    "The API servers were not seen to use the key that the KMS plugin has now. It \
                     does not answer, cannot encrypt with that key, or keeps changing it.",
                )
                .remedy(format!(
                    "Check the plugin beside each API server, and {}. Then {try_again}.",
                    wording.command("kubectl get --raw '/healthz?verbose'")
                )),
            Self::NotWrittenAnew => is(Reason::KeyNotInUse, Blocker, Administrator)
                .message(
                    "The server did not write some objects, and under KMS v1 nothing shows which \
                     key they have.",
                )
                .remedy(format!(
                    "Exempt restow's user from webhooks that edit managedFields, then {try_again}."
                )),
        }
    }
}
