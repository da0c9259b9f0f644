//! The meaning of each finding that has no enum of its own.

use super::{
    Actor::{Administrator, Author, Nobody, ObjectOwner},
    Explanation, Finding, Reason,
    Severity::{Blocker, Damage, Notice, StopsSweep},
    Wording,
};

impl Finding {
    pub fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        let (name, try_again) = (wording.resource, wording.try_again());
        match self {
            Self::RetiringStorageVersion { version } => is(Reason::RetiringTarget, Blocker, Author)
                .message(format!(
                    "{version} cannot be retired: it is still the storage version."
                ))
                .remedy(
                    "Make another version the storage version first. An upgrade with restow does \
                     that.",
                ),
            Self::RetiringTargetVersion { version } => is(Reason::RetiringTarget, Blocker, Author)
                .message(format!(
                    "{version} cannot be retired: it is still the target version."
                ))
                .remedy("Make another served version the storage version first."),
            Self::NothingServed => is(Reason::NotServed, Blocker, Author)
                .message("No version is served, so no object can be read.")
                .remedy("Serve one version."),
            Self::UnprovenTrim { versions, managers } => {
                let cause = if managers.is_empty() {
                    "The CRD's managedFields were cleared, so nothing shows who set \
                     status.storedVersions"
                } else {
                    "status.storedVersions was set by someone other than restow"
                };
                is(Reason::UnprovenTrim, Notice, Administrator)
                    .message(format!(
                        "{cause}. The server takes that list on trust, so objects may still be \
                         stored in {}.",
                        versions.join(" or ")
                    ))
                    .remedy(format!(
                        "{} to its end once. That rewrites every object, and records the proof.",
                        wording.migrate()
                    ))
                    .managers(managers)
            }
            Self::NoSuchVersion { version } => is(Reason::NoSuchVersion, Notice, Author)
                .message(format!("The CRD has no version {version}.")),
            Self::DiscoveryDisagrees { storage } => is(Reason::NotSettled, Blocker, Administrator)
                .message(format!(
                    "Discovery does not show {storage} as the storage version."
                ))
                .remedy("Check that the CRD is Established and that every API server is healthy."),
            Self::StorageMigrating => is(Reason::NotSettled, Blocker, Administrator)
                .message(
                    "The CRD's condition StorageMigrating is still True, so the storage version \
                     migrator of Kubernetes is either at work or has left it behind.",
                )
                .remedy(format!(
                    "If {} shows a running migration of this kind, let it finish. Otherwise \
                     delete the condition with {}. Then {try_again}.",
                    wording.command("kubectl get storageversionmigrations"),
                    wording.command(&format!("kubectl edit crd {name} --subresource status"))
                )),
            Self::CrdKeepsChanging { managers } => is(Reason::NotSettled, Blocker, Administrator)
                .message(
                    "The CRD's spec keeps changing, and each change makes the migration start \
                     over.",
                )
                .remedy(format!(
                    "Look for two of these managers that undo each other's changes, and stop one. \
                     Then {try_again}."
                ))
                .managers(managers),
            Self::UnreadableSchema => is(Reason::Malformed, Blocker, Author)
                .message(
                    "restow cannot read the CRD's schema, so it cannot tell what a rewrite would \
                     lose. A CRD can be nested at most 127 levels deep, as JSON.",
                )
                .remedy("Replace the deepest part with x-kubernetes-preserve-unknown-fields."),
            Self::EtcdFull => is(Reason::EtcdFull, StopsSweep, Administrator)
                .message("etcd is out of space and takes no write, so the sweep was stopped.")
                .remedy(format!(
                    "Compact and defragment etcd, or raise its quota, and disarm its NOSPACE \
                     alarm. Each rewrite adds a revision of its object until the next compaction. \
                     Then {try_again}."
                )),
            Self::ListStopped { after, cause } => {
                let cause = cause.explain(wording);
                let message = match after {
                    Some(object) => format!("The list stops after {object}. {}", cause.message),
                    None => format!("The list stops at its first object. {}", cause.message),
                };
                cause.message(message)
            }
            Self::StoredInRemovedVersion { version } => {
                is(Reason::ListFailed, Blocker, Administrator)
                    .message(format!(
                        "An object is stored in {version}, which the CRD no longer has."
                    ))
                    .remedy(format!(
                        "Run {}. It brings {version} back, migrates, and takes it away again.",
                        wording.restow("repair")
                    ))
            }
            Self::EntriesInRemovedVersion { version, managers } => {
                is(Reason::RemovedVersion, Notice, Administrator)
                    .message(format!(
                        "Entries name {version}, which the CRD no longer has. Every apply to \
                         their objects fails, and any other write erases all their entries."
                    ))
                    .remedy(format!(
                        "Run {}, and clear any blocker that it reports.",
                        wording.restow("migrate")
                    ))
                    .managers(managers)
            }
            Self::Forbidden { cause } => is(Reason::Forbidden, StopsSweep, Administrator)
                .message(format!("No rights: {cause}."))
                .remedy(wording.grant(cause)),
            Self::RequestFailed { cause } => is(Reason::RequestFailed, Blocker, Nobody)
                .message(format!("A request failed: {cause}."))
                .remedy(format!(
                    "Check the API server's health and log, then {try_again}."
                )),
            Self::WriteUnverified { cause } => is(Reason::RequestFailed, Blocker, Nobody)
                .message(format!(
                    "A write may have landed, and the object could not be read to check it: \
                     {cause}."
                ))
                .remedy(format!(
                    "Check the API server's health and log. If a webhook edits these objects, \
                     look at their values and managedFields. Then {try_again}."
                )),
            Self::BackupFailed { directory, cause } => {
                is(Reason::BackupFailed, StopsSweep, Administrator)
                    .message(format!(
                        "A backup could not be written in {directory}: {cause}. The sweep was \
                         stopped."
                    ))
                    .remedy(format!(
                        "Make room there or choose another directory, then {try_again}."
                    ))
            }
            Self::HaltedEarlier => is(Reason::EntriesDamaged, Damage, Administrator)
                .message(
                    "An earlier write lost managedFields entries or values, and the sweep was \
                     stopped. The object was one of those that are listed.",
                )
                .remedy(format!(
                    "The operator's log names the object. Once the cause is gone, {try_again}."
                )),
            Self::Policy(finding) => finding.explain(),

            Self::Value(finding) => finding.explain(wording),
            Self::Entry(finding) => finding.explain(wording),
            Self::Invalid { version, rules } => {
                let quoted = rules.iter().map(|(path, rule)| format!("{path}: {rule}"));
                is(Reason::Invalid, Blocker, ObjectOwner)
                    .message(format!(
                        "The validation of {version} refuses the object. {}",
                        Vec::from_iter(quoted).join("; ")
                    ))
                    .remedy(format!(
                        "Correct the object and its manifest, so that they are valid in {version}."
                    ))
                    .with_kubectl("edit")
                    .paths(&rules.iter().map(|(path, _)| path.clone()).collect())
            }
            Self::Denied { by, refusal } if refusal.is_of_dry_run() => {
                is(Reason::Denied, Blocker, Administrator)
                    .message(format!(
                        "{by} refuses dry runs, without which restow cannot check a write. \
                         Nothing is known to be wrong with the object.{}",
                        refusal.quoted()
                    ))
                    .remedy(format!(
                        "Let dry runs pass it by: add `{{name: no-dry-run, expression: \
                         '!request.dryRun'}}` to its matchConditions. Then {try_again}."
                    ))
            }
            Self::Denied { by, refusal } => is(Reason::Denied, Blocker, ObjectOwner)
                .message(format!(
                    "The rewrite was refused by {by}.{}",
                    refusal.quoted()
                ))
                .remedy(format!(
                    "To see its whole message, run {}. Correct the object if that says to. If it \
                     refuses restow's user, or any dry run, exempt those in its matchConditions.",
                    refusal.command(wording)
                )),
            Self::ConversionFailed { webhook, refusal } => {
                is(Reason::WebhookFailed, Blocker, Nobody)
                    .message(format!(
                        "The conversion webhook ({webhook}) failed to convert.{}",
                        refusal.quoted()
                    ))
                    .remedy(format!(
                        "Correct the object through the version it is stored in, or the webhook. \
                         To see its whole message, run {}.",
                        refusal.command(wording)
                    ))
            }
            Self::ServerFailed { code, refusal } => is(Reason::RequestFailed, Blocker, Nobody)
                .message(format!("The server answered {code}.{}", refusal.quoted()))
                .remedy(format!(
                    "To see its whole message, run {}. If the cause has passed, {try_again}.",
                    refusal.command(wording)
                )),
            Self::TooLarge => is(Reason::TooLarge, Blocker, ObjectOwner)
                .message(
                    "The rewrite would bring the object to etcd's size limit, where the server \
                     drops its entries.",
                )
                .remedy("Make the object smaller."),
            Self::Terminating => is(Reason::Terminating, Blocker, ObjectOwner)
                .message(
                    "The object has a deletionTimestamp and no finalizer, so any write would \
                     delete it.",
                )
                .remedy("Finish deleting it.")
                .with_kubectl("delete"),
            Self::NamespaceGone => is(Reason::NamespaceGone, Blocker, Administrator)
                .message(
                    "The object is still stored, but its namespace is gone, so it cannot be \
                     written.",
                )
                .remedy("Create the namespace again. Then delete the object, or migrate it."),
            Self::NestedTooDeeply | Self::MalformedMetadata => {
                is(Reason::Malformed, Blocker, ObjectOwner)
                    .message(match self {
                        Self::NestedTooDeeply => {
                            "restow cannot read the object: it is nested more than 127 levels deep."
                        }
                        _ => "restow cannot read the object: it has malformed metadata.",
                    })
                    .remedy("Inspect it, then correct or delete it.")
                    .with_kubectl("get -o yaml --show-managed-fields")
            }
            Self::Contended => is(Reason::Contended, Blocker, Nobody)
                .message("Someone else wrote the object before each attempt.")
                .remedy(format!(
                    "Pause the controller that writes it, or {try_again}."
                )),

            Self::Removal(finding) => finding.explain(wording),
            Self::Reference(finding) => finding.explain(wording),
            Self::RefusalsNotForeseen => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "Only dry runs can show whether the server would refuse to migrate an object, \
                     and none were sent.",
                )
                .remedy(format!(
                    "Run {} with the right to patch the objects.",
                    wording.restow("check")
                )),
            Self::NotAllListed => is(Reason::NotChecked, Notice, Administrator)
                .message("Not every object could be listed, so entries may name any version."),

            Self::Release(finding) => finding.explain(wording),
            Self::Move(finding) => finding.explain(wording),
            Self::PlainWrite(finding) => finding.explain(wording),
            Self::Upgrade(finding) => finding.explain(wording),
            Self::Restore(finding) => finding.explain(wording),
            Self::Resource(finding) => finding.explain(wording),
            Self::Webhook(finding) => finding.explain(wording),

            Self::More {
                reason,
                severity,
                actor,
            } => is(*reason, *severity, *actor)
                .message("More objects have this reason, each with other details.")
                .remedy(format!(
                    "Deal with those that are listed, then {try_again}."
                )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        findings::{EntryFinding, Invocation, PathList, ValueFinding},
        model::ClientRisk,
    };

    const OPERATOR: Wording = Wording::of_operator("widgets.example.com");

    fn invocation() -> Invocation {
        Invocation {
            program: "kubectl restow",
            command_line: String::new(),
            reads_stdin: false,
            is_about_release: false,
            connection_flags: " --context 'prod'".into(),
            sweep_flags: " --backup 'saved'".into(),
            check_flags: String::new(),
        }
    }

    fn loss_of(paths: impl IntoIterator<Item = String>) -> Finding {
        Finding::Value(ValueFinding::WouldLoseData {
            storage: "v2".into(),
            paths: PathList::from_iter(paths),
        })
    }

    #[test]
    fn a_remedy_names_a_flag_for_the_command_and_a_policy_field_for_the_operator() {
        let still_served = Finding::Entry(EntryFinding::StillServed {
            version: "v1".into(),
            risk: ClientRisk::ConversionWebhook,
            managers: Default::default(),
        });
        let cases = [
            (
                loss_of(["spec.it's".into()]),
                r"--allow-loss 'spec.it'\''s'",
                r#"allowLoss: ["spec.it's"]"#,
            ),
            (
                still_served,
                "`kubectl restow migrate widgets.example.com --retire v1 --backup 'saved' \
                 --context 'prod'`",
                "add v1 to the policy's `retire`",
            ),
            (
                Finding::Entry(EntryFinding::EntriesWouldChange),
                "--managed-fields keep",
                "managedFields: keep",
            ),
            (
                Finding::Contended,
                "run restow again",
                "restow.dev/requested-at",
            ),
        ];
        for (finding, for_command, for_operator) in cases {
            assert!(
                finding
                    .explain(&invocation().wording(OPERATOR.resource))
                    .remedy
                    .contains(for_command),
                "{finding:?}"
            );
            let remedy = finding.explain(&OPERATOR).remedy;
            assert!(
                remedy.contains(for_operator) && !remedy.contains("--"),
                "{remedy}"
            );
        }
    }

    #[test]
    fn thousands_of_paths_make_a_short_explanation_that_counts_them() {
        let loss = loss_of((0..3000).map(|number| format!("spec.field{number}")));

        let explanation = loss.explain(&invocation().wording(OPERATOR.resource));

        assert_eq!(explanation.paths.len(), 20);
        assert!(explanation.message.contains("2980 more paths"));
        assert!(explanation.remedy.len() < 1000);
    }
}
