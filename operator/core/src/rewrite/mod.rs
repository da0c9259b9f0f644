//! From one object to a patch, a blocker or a question, and what the reply to a write must show.

mod admission;
mod attempts;
mod convert;
mod edit;
mod evidence;
mod last_applied;
mod loss;
mod reply;
mod restore;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, rc::Rc};

use restow_crds::{ManagedFields, ManagerEntries};
use restow_fields::{FieldSet, Step};

use self::{
    attempts::choose_attempts,
    convert::{convert, in_target},
    loss::Loss,
};
use crate::{
    findings::{EntryFinding, Finding, Severity},
    model::{Entry, ObjectMetadata, Options, VersionPlan, entry::unite, temporary},
    webhook::owners::Moves,
};

pub use self::{
    admission::{Mutation, can_match, has_unexplained_change, removed_values},
    attempts::Attempt,
    edit::{AfterLostEdit, Edit},
    evidence::{Evidence, Question},
    reply::{
        EntriesInReply, outgrows_etcd, restore_after_race, shows_lost_entries,
        shows_own_change_of_values,
    },
    restore::{NewUids, Revision, SavedAndLive, is_recreated, shows_later_write},
};

/// An object this large gets a dry run before a rewrite that can make it grow.
pub const CHECK_SIZE_ABOVE: usize = 128 << 10;

/// What the sweep knows of an object that its metadata does not say.
#[derive(Debug, PartialEq)]
pub struct Due {
    /// If so, it needs a rewrite whatever its entries say.
    pub may_be_stored_as_old: bool,
    pub returned: Returned,
}

/// The managers whose entries in a served version came back after they were converted. They are
/// named, and not fought.
#[derive(Debug, PartialEq)]
pub enum Returned {
    Nobody,
    These(Rc<ManagerVersions>),
    Everyone,
    /// Everyone in these versions, and elsewhere as the second part says.
    InVersions(Rc<BTreeSet<String>>, Box<Self>),
}

/// Pairs of a manager and a version.
pub type ManagerVersions = BTreeSet<(String, String)>;

impl Returned {
    fn includes(&self, manager: &str, version: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::These(pairs) => pairs.contains(&(manager.to_owned(), version.to_owned())),
            Self::Everyone => true,
            Self::InVersions(versions, others) => {
                versions.contains(version) || others.includes(manager, version)
            }
        }
    }
}

/// With no rewrite and no findings, nothing is due.
#[derive(Debug, Default)]
pub struct ObjectPlan {
    pub rewrite: Option<Rewrite>,
    /// What holds whether or not there is a rewrite.
    pub findings: Vec<Finding>,
}

/// The one write that stores an object anew and replaces its stale entries.
#[derive(Debug, Default)]
pub struct Rewrite {
    /// The entries that the object must end up with.
    pub entries: Vec<Entry>,
    /// The ways to make it, best first.
    pub attempts: Vec<Attempt>,
    /// The write goes through a retiring version, which must not get it past the target's
    /// validation.
    pub validate_in_target: bool,
    pub needs_dry_run: bool,
    /// No second patch takes restow's temporary entries away, since a later rewrite will.
    pub leaves_temporary: bool,
    /// The object's size, if the dry run must show that it still fits in etcd.
    pub size_to_check: Option<usize>,
    /// The manager and old version of each entry that is converted or pruned.
    pub converted: Vec<(String, String)>,
    pub moves: Moves,
    /// The entries as they were.
    pub replaced: Vec<ManagerEntries>,
    /// The `resourceVersion` in the reply, once there is one.
    pub stored_as: String,
    /// What holds once the rewrite is done.
    pub notices: Vec<Finding>,
}

pub fn plan_object(
    plan: &VersionPlan,
    object: &ObjectMetadata,
    due: &Due,
    evidence: &Evidence,
) -> Result<ObjectPlan, Question> {
    // No default makes restow the owner of a built-in field, so what it owns there is its own.
    let has_temporary = match plan.resource.is_built_in() {
        true => temporary::has_record(&object.entries),
        false => temporary::has_temporary(&object.entries),
    };
    let entries = if has_temporary {
        temporary::permanent_entries(&object.entries)
    } else {
        unite(object.entries.clone())
    };
    let Sorted {
        stale,
        kept,
        mut findings,
        waits,
    } = sort(plan, &entries, due);
    if !(due.may_be_stored_as_old || has_temporary || waits || !stale.is_empty()) {
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    if plan.resource.has_unreadable_schema {
        findings.push(Finding::UnreadableSchema);
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    // While an entry names a version that is gone, any write by anyone erases every entry.
    let urgent = has_temporary
        || stale
            .iter()
            .any(|entry| plan.resource.version(plan.version_of(entry)).is_none());
    let loss = Loss {
        plan,
        object,
        entries: &entries,
        evidence,
    };
    if waits && !urgent {
        if plan.resource.webhook.is_none() {
            findings.extend(
                loss.findings(&plan.target)?
                    .into_iter()
                    .filter(|finding| finding.blocks()),
            );
        }
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }

    let mut rewrite = Rewrite::default();
    let mut outcomes = if is_deleted_by_a_write(plan, object, evidence)? {
        vec![Finding::Terminating]
    } else {
        loss.findings(&plan.target)?
    };
    if !outcomes.iter().any(|finding| finding.blocks()) {
        let converted = convert(
            plan,
            &stale,
            &entries,
            evidence,
            &mut outcomes,
            &mut rewrite.moves,
        )?;
        rewrite.entries = unite(kept.into_iter().cloned().chain(converted));
    }
    let (blockers, notices): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|finding| finding.blocks());
    if !blockers.is_empty() {
        findings.extend(blockers);
        return Ok(ObjectPlan {
            rewrite: None,
            findings,
        });
    }
    if let ([], [first, ..]) = (&rewrite.entries[..], &stale[..]) {
        // With no entries at all, the next apply would invent an owner of everything.
        let name = FieldSet::from_iter([[Step::field("metadata"), Step::field("name")]]);
        rewrite.entries.push(in_target(plan, first, name));
    }
    rewrite.notices = notices;
    rewrite.replaced = plan.counted(&entries);
    rewrite.converted = stale
        .iter()
        .map(|entry| (entry.manager.clone(), plan.version_of(entry).to_owned()))
        .collect();
    let last_applied = last_applied::converted(plan, object, &mut rewrite, evidence)?;
    choose_attempts(&mut rewrite, last_applied, &loss)?;

    let size = |entries: &[Entry]| serde_json::json!(entries).to_string().len();
    let grows = size(&rewrite.entries) > size(&object.entries) && !plan.resource.is_built_in();
    if plan.may_grow() || grows {
        rewrite.size_to_check = Some(evidence.nearest_view(&plan.target)?.bytes)
            .filter(|bytes| *bytes > CHECK_SIZE_ABOVE);
    }
    rewrite.needs_dry_run |= rewrite.size_to_check.is_some() || !plan.retyped().is_empty();
    Ok(ObjectPlan {
        rewrite: Some(rewrite),
        findings,
    })
}

/// A namespace has finalizers in its spec too.
fn is_deleted_by_a_write(
    plan: &VersionPlan,
    object: &ObjectMetadata,
    evidence: &Evidence,
) -> Result<bool, Question> {
    if !object.is_deleted_by_a_write() || plan.resource.name() != "namespaces" {
        return Ok(object.is_deleted_by_a_write());
    }
    Ok(evidence.view(&plan.target)?.content["spec"]["finalizers"]
        .get(0)
        .is_none())
}

struct Sorted<'e> {
    /// To convert or prune now.
    stale: Vec<&'e Entry>,
    kept: Vec<&'e Entry>,
    findings: Vec<Finding>,
    /// Some entry waits for its version to be retired.
    waits: bool,
}

fn sort<'e>(plan: &VersionPlan, entries: &'e [Entry], due: &Due) -> Sorted<'e> {
    let mut sorted = Sorted {
        stale: Vec::new(),
        kept: Vec::new(),
        findings: Vec::new(),
        waits: false,
    };
    for entry in entries {
        let version = plan.version_of(entry);
        let managers = [entry.manager.clone()].into();
        if plan.options.managed_fields == ManagedFields::Keep || !plan.is_retiring(version) {
        } else if plan.resource.serves(version) && due.returned.includes(&entry.manager, version) {
            let Options {
                retire, closing, ..
            } = &plan.options;
            let holds_trim = retire.contains(version) && !closing.contains(version);
            sorted.findings.push(
                EntryFinding::StillWritten {
                    version: version.to_owned(),
                    target: plan.target.clone(),
                    severity: if holds_trim {
                        Severity::Blocker
                    } else {
                        Severity::Notice
                    },
                    managers,
                }
                .into(),
            );
        } else if let Some(risk) = plan.risk_to_clients_of(version) {
            sorted.findings.push(
                EntryFinding::StillServed {
                    version: version.to_owned(),
                    risk,
                    managers,
                }
                .into(),
            );
            sorted.waits = true;
        } else {
            sorted.stale.push(entry);
            continue;
        }
        sorted.kept.push(entry);
    }
    sorted
}
