//! The next step in a few words, for the column `NEXT` of `kubectl get storagemigrations`.

use restow_core::findings::{Actor, EntryFinding, Finding, PolicyFinding, Reason};
use restow_crds::{Cause, VersionReport};
use restow_engine::migration::Snapshot;

pub const SELECT: &str = "add the CRD to a policy's crds";
pub const RESUME: &str = "end the suspension";
const MAX_NAME_CHARS: usize = 80;

pub fn when_done(snapshot: &Snapshot) -> String {
    let removable = removable(&snapshot.versions).join(", ");
    if snapshot.needs_trim {
        "set the policy's trim to true".to_owned()
    } else if !snapshot.stale_managers.is_empty() {
        "set the policy's managedFields to convert".to_owned()
    } else if removable.is_empty() {
        "none".to_owned()
    } else {
        format!("{removable} can be removed")
    }
}

pub fn for_finding(finding: &Finding, cause: &Cause) -> String {
    let (managers, objects) = (first_of(&cause.managers), first_of(&cause.objects));
    match (finding, finding.reason()) {
        (Finding::Policy(PolicyFinding::RecentlyWritten { version, until, .. }), _) => {
            format!("leave {version} unwritten until {until}")
        }
        (Finding::Entry(EntryFinding::StillServed { version, .. }), _) => {
            format!("move {managers}, then add {version} to the policy's retire")
        }
        (
            Finding::Entry(EntryFinding::StillWritten { version, .. })
            | Finding::Policy(PolicyFinding::CameBack { version, .. }),
            _,
        ) => format!("move {managers} off {version}"),
        (_, Reason::PolicyConflict) => "give one policy a higher priority".to_owned(),
        (_, Reason::InvalidPolicy | Reason::RetiringTarget) => "correct the policy".to_owned(),
        (_, Reason::WouldLoseData) => "save the values, or set the policy's allowLoss".to_owned(),
        (_, Reason::StillReferenced) => format!("repair the owner of {objects}"),
        (_, Reason::InHelmRelease) => format!("upgrade the Helm release {objects}"),
        (_, Reason::InAdmissionRule) => format!("update {objects}"),
        (_, Reason::Forbidden) => "grant the rights in kubectl describe".to_owned(),
        _ => match finding.actor() {
            Actor::Nobody => "wait for the retry".to_owned(),
            Actor::ObjectOwner if cause.count > 0 => format!("correct {objects}"),
            _ => "follow the remedy in kubectl describe".to_owned(),
        },
    }
}

fn first_of(names: &[String]) -> String {
    let first = names.first().map_or("", String::as_str);
    let first = String::from_iter(first.chars().take(MAX_NAME_CHARS));
    match names.len() {
        0 | 1 => first,
        _ => format!("{first} and others"),
    }
}

pub fn removable(versions: &[VersionReport]) -> Vec<String> {
    let removable = versions
        .iter()
        .filter(|version| version.removable && version.defined);
    removable.map(|version| version.name.clone()).collect()
}
