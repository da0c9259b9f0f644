//! The meaning of every finding, in one match.

use super::{
    Actor::{Administrator, Author, ClientOwner, Nobody, ObjectOwner},
    ClientRisk, Explanation, Finding, PathList, Reason, Restoration,
    Severity::{Blocker, Damage, Notice, StopsSweep},
    Wording, shell_quoted,
};

const DRY_RUN_CHANGED_ENTRIES: &str =
    "A dry run of the rewrite came back with managedFields entries changed or missing.";

impl Finding {
    pub fn explain(&self, wording: &Wording) -> Explanation {
        let is = Explanation::new;
        let (name, try_again) = (wording.resource, wording.try_again());
        match self {
            Self::RetiringStorageVersion { version } => is(Reason::RetiringTarget, Blocker, Author)
                .message(format!(
                    "{version} cannot be retired: it is still the storage version." )) .remedy("Make another version the storage version first. An upgrade with restow does that."),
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
                    "If {} shows a running migration of this kind, let it finish. Otherwise delete \
                     the condition with {}. Then {try_again}.",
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
                     alarm. Each rewrite adds a revision of its object until the next \
                     compaction. Then {try_again}."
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
                        "Entries name {version}, which the CRD no longer has. Every apply to their \
                     objects fails, and any other write erases all their entries."
                    ))
                    .remedy(format!(
                        "Run {}, and clear any blocker that it reports.",
                        wording.restow("migrate")
                    ))
                    .managers(managers)
            }
            Self::Forbidden { cause } => is(Reason::Forbidden, StopsSweep, Administrator)
                .message(format!("No rights: {cause}."))
                .remedy(
                    "Grant get, list and patch on the kind, patch on its status, and patch on the \
                     CRD's status.",
                ),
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
            Self::BackupFailed { directory, cause } => is(
                Reason::BackupFailed,
                StopsSweep,
                Administrator,
            )
            .message(format!(
                "A backup could not be written in {directory}: {cause}. The sweep was stopped."
            ))
            .remedy(format!(
                "Make room there or choose another directory, then {try_again}."
            )),
            Self::HaltedEarlier => is(Reason::EntriesDamaged, Damage, Administrator)
                .message(
                    "An earlier write lost managedFields entries or values, and the sweep was \
                     stopped. The object was one of those that are listed.",
                )
                .remedy(format!(
                    "The operator's log names the object. Once the cause is gone, {try_again}."
                )),
            Self::Policy(finding) => finding.explain(),

            Self::WouldLoseData { storage, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "Storing as {storage} would drop these values. Any other write to these \
                     objects drops them too."
                    ))
                    .remedy(format!(
                        "Move the values to fields that {storage} keeps, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::WouldChangeData { storage, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "Storing as {storage} would change these values: they come back different \
                     through the conversion webhook. Any other write to these objects changes \
                     them too."
                    ))
                    .remedy(format!(
                        "Set values that the webhook keeps, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::MayLoseDataOnTheWay {
                through,
                storage,
                paths,
            } => is(Reason::WouldLoseData, Blocker, Administrator)
                .message(format!(
                    "{storage} is not served, so the rewrite goes through {through}, where these \
                     values are not found. Any other write through {through} may drop them too."
                ))
                .remedy(format!(
                    "Serve {storage} during the migration, or {}.",
                    wording.accept_loss(paths)
                ))
                .paths(paths),
            Self::RehearsalRefused {
                version,
                paths,
                cause,
            } => {
                let cause = cause.explain(wording);
                is(cause.reason, Blocker, cause.actor)
                    .message(format!(
                        "Only a dry run through {version} can show that the conversion webhook \
                         keeps these values, and it was refused. {}",
                        cause.message
                    ))
                    .remedy(format!(
                        "{} Otherwise, {}.",
                        cause.remedy,
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ListsReordered { paths } => is(Reason::ChangedByConversion, Notice, ObjectOwner)
                .message(
                    "The conversion webhook changes the order of these lists. It keeps all \
                     their items.",
                )
                .paths(paths),
            Self::StashesShrink { paths } => is(Reason::ChangedByConversion, Notice, ObjectOwner)
                .message(
                    "The conversion webhook keeps JSON in these annotations, and does not \
                     keep all the values that are in it now.",
                )
                .paths(paths),
            Self::ValuesNotCompared { unserved } => is(
                Reason::ValuesNotCompared,
                Notice,
                Administrator,
            )
            .message(format!(
                "The values that these objects hold in {unserved} cannot be read while it is \
                     not served. If the conversion webhook changes one, or drops one that no \
                     managedFields entry names, that cannot be seen."
            ))
            .remedy(format!(
                "To have that checked, serve {unserved} during the migration."
            )),
            Self::MayLoseUnreadableData {
                storage,
                unserved,
                paths,
            } => is(Reason::WouldLoseData, Blocker, Administrator)
                .message(format!(
                    "Storing as {storage} would drop any values at these paths, which cannot be \
                     read while {unserved} is not served. Any other write to these objects drops \
                     them too."
                ))
                .remedy(format!(
                    "Serve {unserved} again so that they can be checked, or {}.",
                    wording.accept_loss(paths)
                ))
                .paths(paths),
            Self::AdmissionWouldLoseData { paths } => is(
                Reason::WouldLoseData,
                Blocker,
                Administrator,
            )
            .message(
                "A dry run shows that a mutating admission webhook or policy would remove or \
                     change these values during the rewrite.",
            )
            .remedy(format!(
                "Exempt restow's user from it, or {}.",
                wording.accept_loss(paths)
            ))
            .paths(paths),
            Self::ValuesLost { paths, earlier } => is(Reason::DataLost, Damage, Administrator)
                .message(
                    "Mutating admission removed or changed these values during the rewrite, though \
                     nothing had shown that it would. The sweep was stopped.",
                )
                .remedy(format!(
                    "Save the object as it was with {}, which works for about five minutes, and \
                     put the values back. Exempt restow's user from that webhook or policy, then \
                     {try_again}.",
                    wording.command(&format!("kubectl get --raw {}", shell_quoted(earlier)))
                ))
                .paths(paths),
            Self::LossAccepted { paths } => is(Reason::LossAccepted, Notice, Nobody)
                .message("Values at these paths are dropped, as allowed.")
                .paths(paths),
            Self::ChangedByAdmission { paths } => {
                is(Reason::ChangedByAdmission, Notice, Administrator)
                    .message(
                        "An admission webhook or policy changed these paths during the rewrite.",
                    )
                    .remedy("If that is unwanted, exempt restow from it.")
                    .paths(paths)
            }
            Self::DefaultsDropped { version, paths } => is(Reason::DefaultsDropped, Notice, Nobody)
                .message(format!(
                    "These fields only hold the defaults that {version} fills in, and are not \
                     kept as they are."
                ))
                .paths(paths),
            Self::UnownedValuesDropped { unserved, paths } => {
                is(Reason::UnownedValuesDropped, Notice, Administrator)
                    .message(format!(
                        "No manager has set these paths, which the storage version lacks. A value \
                         that has no owner, such as one that a webhook added, cannot be seen \
                         while {unserved} is not served, and is dropped."
                    ))
                    .remedy(format!(
                        "To have that checked, serve {unserved} during the migration."
                    ))
                    .paths(paths)
            }
            Self::NeedsDryRun => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "Only dry runs can show what the conversion webhook does to these objects, \
                     and none were sent.",
                )
                .remedy(format!(
                    "Run {} with the right to patch them. It sends only dry runs.",
                    wording.restow("check")
                )),

            Self::StillServed {
                version,
                risk,
                managers,
            } => {
                let why = match risk {
                    ClientRisk::ConversionWebhook => "a webhook converts it".to_owned(),
                    ClientRisk::FieldsLackedBy(target) => format!("has fields that {target} lacks"),
                };
                is(Reason::StillServed, Blocker, ClientOwner)
                    .message(format!(
                        "{version} is still served and {why}, so converting its entries could \
                         break a client that writes it."
                    ))
                    .remedy(format!(
                        "These managers must stop writing {version}. Then {}.",
                        wording.retire(version)
                    ))
                    .managers(managers)
            }
            Self::StillWritten {
                version,
                target,
                severity,
                managers,
            } => is(Reason::StillWritten, *severity, ClientOwner)
                .message(format!(
                    "A manager has written {version} since it was migrated, so {version} is not removable."
                ))
                .remedy(format!(
                    "Move these managers to {target}. Then {try_again}."
                ))
                .managers(managers),
            Self::PathsDropped {
                version,
                target,
                paths,
                managers,
            } => is(Reason::PathsDropped, Notice, Nobody)
                .message(format!(
                    "Ownership of these {version} paths is dropped: nothing in {target} stands \
                     for them."
                ))
                .paths(paths)
                .managers(managers),
            Self::UnmappedOwnership {
                version,
                paths,
                managers,
            } => is(Reason::UnmappedOwnership, Blocker, ObjectOwner)
                .message(format!(
                    "Which {version} managers own these paths is unknown. restow tried other \
                     values, values of other objects, changing siblings along with them, and \
                     removing them. The server refused each dry run, and more than one owner is \
                     possible."
                ))
                .remedy(format!(
                    "Have the managers write the target version, or drop their stale entries \
                     with {}.",
                    wording.managed_fields("prune")
                ))
                .paths(paths)
                .managers(managers),
            Self::EntryKeysStripped => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message(DRY_RUN_CHANGED_ENTRIES)
                .remedy(
                    "A mutating admission webhook strips keys such as `subresource` from entries. \
                     Upgrade it, or exempt restow.",
                ),
            Self::RetypedFields { paths } => is(Reason::WouldLoseOwners, Blocker, ObjectOwner)
                .message(DRY_RUN_CHANGED_ENTRIES)
                .remedy(
                    "These fields changed type and no webhook converts them. Correct their \
                     values, or add a conversion webhook.",
                )
                .paths(paths),
            Self::EntriesWouldChange => is(Reason::WouldLoseOwners, Blocker, Administrator)
                .message(DRY_RUN_CHANGED_ENTRIES)
                .remedy(format!(
                    "If entries are to stay in another version, convert them instead: retire that \
                     version and do not use {}. Otherwise look for a mutating admission webhook \
                     that edits managedFields.",
                    wording.managed_fields("keep")
                )),
            Self::EntriesDamaged {
                restoration,
                managers,
            } => {
                let outcome = match restoration {
                    Restoration::UnderWay => "They are not back yet: restow is putting them back",
                    Restoration::Done => "They were put back",
                    Restoration::Failed => "They could not be put back",
                };
                is(Reason::EntriesDamaged, Damage, Administrator)
                    .message(format!(
                        "A write came back with managedFields entries changed or missing. \
                         {outcome}, and the sweep was stopped."
                    ))
                    .remedy(format!(
                        "Check whether the object is close to etcd's size limit, and whether an \
                         admission webhook edits managedFields. Where entries are missing, have \
                         these managers apply again. Then {try_again}."
                    ))
                    .managers(managers)
            }
            Self::EntriesNotReplaced => is(Reason::WebhookFailed, Blocker, Nobody)
                .message(
                    "The server answered 200, and kept the object's managedFields entries as they \
                     were. From Kubernetes 1.37 it does that when a conversion fails in a write.",
                )
                .remedy(format!(
                    "The log of the conversion webhook or of the API server says why. Then \
                     {try_again}."
                )),
            Self::OwnEntryRemains => is(Reason::Contended, Blocker, Nobody)
                .message(
                    "The object was rewritten, but the patch that drops restow's own entry did \
                     not get through.",
                )
                .remedy(format!("To finish it, {try_again}.")),

            Self::Invalid { version, rules } => {
                let quoted = rules.iter().map(|(path, rule)| format!("{path}: {rule}"));
                is(Reason::Invalid, Blocker, ObjectOwner)
                    .message(format!(
                        "The validation of {version} refuses the object. {}",
                        Vec::from_iter(quoted).join("; ")
                    ))
                    .remedy(format!(
                        "Correct the object so that it is valid in {version}, or relax the rule."
                    ))
                    .paths(&rules.iter().map(|(path, _)| path.clone()).collect())
            }
            Self::Denied { by, refusal } => is(Reason::Denied, Blocker, ObjectOwner)
                .message(format!(
                    "The rewrite was refused by {by}.{}",
                    refusal.quoted()
                ))
                .remedy(format!(
                    "Correct the object, or exempt restow's user from that check. To see its \
                     whole message, run {}.",
                    refusal.command(wording)
                )),
            Self::AdmissionUnreachable { webhook } => is(Reason::WebhookFailed, Blocker, Nobody)
                .message(format!("The server could not call {webhook}."))
                .remedy("Bring the webhook back, or exempt restow's user from it."),
            Self::ConversionFailed { webhook, refusal } => is(
                Reason::WebhookFailed,
                Blocker,
                Nobody,
            )
            .message(format!(
                "The conversion webhook ({webhook}) failed to convert.{}",
                refusal.quoted()
            ))
            .remedy(format!(
                "Correct the object through the version it is stored in, or the webhook. To \
                     see its whole message, run {}.",
                refusal.command(wording)
            )),
            Self::ConversionUnreachable { webhook, severity } => {
                is(Reason::WebhookFailed, *severity, Nobody)
                    .message(format!(
                        "The server could not call the conversion webhook ({webhook})."
                    ))
                    .remedy(
                        "Bring the webhook and its service back, with a certificate that the CRD's \
                     caBundle trusts. If every other version is removable, remove them and \
                     spec.conversion instead.",
                    )
            }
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

            Self::StillStored { version } => is(Reason::StillStored, Blocker, Administrator)
                .message(format!(
                    "status.storedVersions names {version}, so objects may be stored in it."
                )),
            Self::UnservedButInUse { version, managers } => {
                is(Reason::StillStored, Notice, Administrator)
                    .message(format!(
                        "{version} is unserved already, and still stored or named by entries."
                    ))
                    .remedy(format!(
                        "Run {} before a release drops it.",
                        wording.restow("migrate")
                    ))
                    .managers(managers)
            }
            Self::StillNamed {
                version,
                writers,
                managers,
            } => is(Reason::StillNamed, Blocker, ClientOwner)
                .message(format!("Entries name {version}: {}.", writers.join(", ")))
                .remedy(format!(
                    "Move the managers that have not moved off {version}, and migrate. A write \
                     that changes nothing leaves its time as it was."
                ))
                .managers(managers),
            Self::UnservedStorageNamed {
                version,
                writers,
                managers,
            } => is(Reason::StillNamed, Blocker, Author)
                .message(format!("Entries name {version}: {}.", writers.join(", ")))
                .remedy(format!(
                    "Keep {version} served, or have the release store another version. Entries \
                     cannot be converted while {version} is the target version."
                ))
                .managers(managers),
            Self::Reference(finding) => finding.explain(wording),
            Self::RefusalsNotForeseen => is(Reason::NotChecked, Notice, Administrator)
                .message(
                    "Only dry runs can show whether the server would refuse to migrate an \
                     object, and none were sent.",
                )
                .remedy(format!(
                    "Run {} with the right to patch the objects.",
                    wording.restow("check")
                )),
            Self::NotAllListed => is(Reason::NotChecked, Notice, Administrator)
                .message("Not every object could be listed, so entries may name any version."),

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
            Self::UsedInInput { version } => is(Reason::UsedInInput, Blocker, Author)
                .message(format!(
                    "Objects in the input use {version}, which the CRD does not serve \
                         once the input is applied."
                ))
                .remedy("Move these manifests to a version that it serves."),
            Self::ReleaseDropsValues { version, paths } => {
                is(Reason::WouldLoseData, Blocker, ObjectOwner)
                    .message(format!(
                        "The release's {version} has no place for these values, so they would be \
                     dropped."
                    ))
                    .remedy(format!(
                        "Move the values first, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ReleaseRequiresFields { version, paths } => is(
                Reason::MissingRequired,
                Blocker,
                ObjectOwner,
            )
            .message(format!(
                "The release's {version} requires fields that these objects lack, so writes \
                     to them can fail."
            ))
            .remedy("Set the fields first, or give them a default in the release.")
            .paths(paths),
            Self::ReleaseRetypesValues { version, paths } => {
                is(Reason::WouldLoseOwners, Blocker, Author)
                    .message(format!(
                        "The release's {version} gives these values another type, so applies would \
                     fail and other writes erase entries."
                    ))
                    .remedy("Keep the type, convert it with a webhook, or remove the values first.")
                    .paths(paths)
            }
            // Only a notice, since the entries cannot be converted before the release is there.
            Self::ReleaseDefaultsFields {
                lacked_by,
                paths,
                managers,
            } => is(Reason::WouldLoseOwners, Notice, Administrator)
                .message(format!(
                    "The release defaults these fields, which {lacked_by} lacks. A write through \
                     another version then erases the entries of an object that has one in \
                     {lacked_by}."
                ))
                .remedy(format!(
                    "Run {} right after the upgrade, before clients move.",
                    wording.restow("migrate")
                ))
                .paths(paths)
                .managers(managers),
            Self::ReleaseDropsUnreadable { unserved, paths } => {
                is(Reason::NotChecked, Blocker, Administrator)
                    .message(format!(
                        "The release drops these paths, and their values cannot be read while \
                     {unserved} is unserved."
                    ))
                    .remedy(format!(
                        "Serve {unserved} again, or {}.",
                        wording.accept_loss(paths)
                    ))
                    .paths(paths)
            }
            Self::ReleaseConvertsByWebhook { storage } => is(
                Reason::NotChecked,
                Blocker,
                Administrator,
            )
            .message(format!(
                "After the release a webhook converts objects to {storage}. What it drops \
                     shows only then."
            ))
            .remedy("Upgrade with restow, which asks the running webhook before it moves storage."),

            Self::ReleaseRefusesObjects {
                version,
                path,
                rule,
            } => is(Reason::Invalid, Blocker, ObjectOwner)
                .message(format!(
                    "These objects break a new rule of the release's {version}, so writes to them \
                     can fail. {path}: {rule}"
                ))
                .remedy("Correct the objects first, or relax the rule.")
                .paths(&PathList::from_iter([path.clone()])),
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
                    "Hold the objects against the rule yourself, then pass `--accept \
                     NotChecked`.",
                )
                .paths(&PathList::from_iter([path.clone()])),
            Self::ReleaseRefused { causes } => is(Reason::ReleaseRefused, Blocker, Author)
                .message(format!(
                    "The API server would refuse the release's CRD. {}",
                    causes.join("; ")
                ))
                .remedy(
                    "Correct the CRD. Another scope or kind needs a new CRD, with the objects \
                     made anew.",
                ),
            Self::Upgrade(finding) => finding.explain(wording),
            Self::Restore(finding) => finding.explain(wording),
            Self::Resource(finding) => finding.explain(wording),
            Self::Accepted(finding) => {
                let mut explanation = finding.explain(wording);
                explanation.severity = Notice;
                explanation.message = format!("Accepted with --accept. {}", explanation.message);
                explanation
            }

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
    use crate::plan::{FrontEnd, Invocation, PathList};

    const OPERATOR: Wording = Wording {
        front_end: FrontEnd::Operator,
        resource: "widgets.example.com",
    };

    fn invocation() -> Invocation {
        Invocation {
            program: "kubectl restow",
            connection_flags: " --context 'prod'".into(),
            sweep_flags: " --backup 'saved'".into(),
            check_flags: String::new(),
        }
    }

    fn loss_of(paths: impl IntoIterator<Item = String>) -> Finding {
        Finding::WouldLoseData {
            storage: "v2".into(),
            paths: PathList::from_iter(paths),
        }
    }

    #[test]
    fn a_remedy_names_a_flag_for_the_command_and_a_policy_field_for_the_operator() {
        let still_served = Finding::StillServed {
            version: "v1".into(),
            risk: ClientRisk::ConversionWebhook,
            managers: Default::default(),
        };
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
                Finding::EntriesWouldChange,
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
