//! Puts back what `--backup` saved.
//!
//! Every object gets a dry run first. Then those that differ are written, owners before their
//! dependents.

mod files;
mod object;
mod owners;
mod references;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    mem::take,
    path::Path,
};

use futures::{StreamExt, stream};
use restow_core::{
    findings::{Finding, FindingGroup, FindingGroups, RestoreFinding},
    model::{Mode, ObjectName, Options, VersionPlan},
};

use self::{
    files::{Files, Saved},
    object::{LiveState, ObjectRestore},
    owners::{Owners, SavedName},
};
use crate::{
    cluster::{Cluster, Failure},
    write::Writer,
};

pub use self::files::{Index, index};

/// One run of `restow restore`, with all that the user has asked for.
pub struct Restore<'a> {
    pub cluster: &'a Cluster,
    pub directory: &'a Path,
    pub mode: Mode,
    /// Also restores what others have changed since.
    pub overwrites: bool,
    pub recreates: bool,
    pub concurrency: usize,
    /// Is told the kind and the name of an object as soon as a write has damaged its entries.
    pub on_damage: &'a dyn Fn(&str, &ObjectName),
}

/// What became of one kind's saved objects.
#[derive(Default)]
pub struct Restored {
    pub saved: usize,
    /// In a dry run, those that would be.
    pub restored: BTreeSet<ObjectName>,
    /// These were as saved already.
    pub unchanged: usize,
    pub findings: Vec<FindingGroup>,
}

struct KindRestore<'a> {
    name: &'a str,
    files: &'a Files,
    writer: Writer<'a>,
    allowed_loss: Option<BTreeSet<String>>,
    outcome: RefCell<Restored>,
    findings: RefCell<FindingGroups>,
}

/// The objects that differ from their backup, each with the owners that must be created first.
type Due = BTreeMap<SavedName, Vec<SavedName>>;

impl<'a> Restore<'a> {
    /// `selected` is a part of `backup`.
    pub async fn run(&self, selected: &'a Index, backup: &Index) -> BTreeMap<String, Restored> {
        let recreatable = self.recreates.then_some(selected);
        let owners = Owners::new(self.cluster, backup, recreatable, self.overwrites);
        let (mut kinds, mut report, mut due) = (BTreeMap::new(), BTreeMap::new(), Due::new());
        for (name, files) in selected {
            let mut restored = Restored::default();
            match self.prepare(name, files).await {
                Ok(kind) => {
                    due.extend(self.try_all(&kind, &owners).await);
                    kinds.insert(name.as_str(), kind);
                }
                Err(Failure::Stopped) => {}
                Err(failure) => restored.findings.push(failure.finding().into()),
            }
            restored.saved = files.len();
            report.insert(name.clone(), restored);
        }
        while !due.is_empty() {
            owners.forget();
            let objects = stream::iter(take_ready(&mut due));
            let restore = async |(name, awaited): (SavedName, Vec<SavedName>)| {
                self.restore(&kinds, &owners, &name, &awaited).await;
            };
            objects.for_each_concurrent(self.concurrency, restore).await;
        }
        for (name, kind) in kinds {
            let restored = Restored {
                saved: kind.files.len(),
                findings: kind.findings.take().list(),
                ..kind.outcome.take()
            };
            report.insert(name.to_owned(), restored);
        }
        report
    }

    async fn prepare(&self, name: &'a str, files: &'a Files) -> Result<KindRestore<'a>, Failure> {
        let plan = match self.cluster.crd_of(name).await? {
            Some(crd) => crd.version_plan(Options::default()),
            None => {
                let namespaced = files.keys().any(|object| !object.namespace.is_empty());
                VersionPlan::without_versions(name, namespaced)
            }
        };
        let tell = self.on_damage;
        let on_damage = Box::new(move |object, _| tell(name, &object));
        Ok(KindRestore {
            name,
            files,
            writer: Writer::new(self.cluster, plan, self.mode, None, on_damage),
            allowed_loss: files::allowed_loss(self.directory, name),
            outcome: RefCell::default(),
            findings: RefCell::default(),
        })
    }

    /// If the kind cannot hold one object's values, none is due: their old entries alone would only
    /// undo the migration's work.
    async fn try_all(&self, kind: &KindRestore<'_>, owners: &Owners<'_>) -> Due {
        let due = RefCell::new(Due::new());
        let try_one = async |name: &ObjectName| {
            if let Some(awaited) = self.visit(kind, owners, name, Mode::DryRun).await {
                let name = (kind.name.to_owned(), name.clone());
                due.borrow_mut().insert(name, awaited);
            }
        };
        stream::iter(kind.files.keys())
            .for_each_concurrent(self.concurrency, try_one)
            .await;
        if kind.findings.borrow().findings().any(is_about_storage) {
            for (_, name) in due.take().keys() {
                kind.hold(name, &[RestoreFinding::HeldWithOthers.into()]);
            }
        }
        due.take()
    }

    async fn restore(
        &self,
        kinds: &BTreeMap<&str, KindRestore<'_>>,
        owners: &Owners<'_>,
        (kind, name): &SavedName,
        awaited: &[SavedName],
    ) {
        let is_restored = |(kind, name): &SavedName| {
            let kind = kinds.get(kind.as_str());
            kind.is_some_and(|kind| kind.outcome.borrow().restored.contains(name))
        };
        let kind = &kinds[kind.as_str()];
        if self.mode == Mode::Write {
            if self.visit(kind, owners, name, Mode::Write).await.is_none() {
                return;
            }
        } else if !awaited.iter().all(is_restored) {
            return kind.hold(name, &[RestoreFinding::OwnerGone.into()]);
        }
        kind.outcome.borrow_mut().restored.insert(name.clone());
    }

    /// Gives the owners that the object awaits, if it differed from its backup. Any other outcome
    /// is recorded.
    async fn visit(
        &self,
        kind: &KindRestore<'_>,
        owners: &Owners<'_>,
        name: &ObjectName,
        mode: Mode,
    ) -> Option<Vec<SavedName>> {
        self.cluster.check_running().ok()?;
        let saved = match Saved::read(&kind.writer.plan.resource, name, kind.files.get(name)?) {
            Ok(saved) => saved?,
            Err(damaged) => {
                let file = ObjectName {
                    namespace: String::new(),
                    name: damaged.path.display().to_string(),
                };
                let cause = damaged.cause;
                kind.hold(&file, &[RestoreFinding::FileDamaged { cause }.into()]);
                return None;
            }
        };
        let object = ObjectRestore {
            job: self,
            kind,
            owners,
            name,
            saved: &saved,
            mode,
        };
        match object.run().await {
            Ok(LiveState::Differed(awaited)) => return Some(awaited),
            Ok(LiveState::AsSaved) => kind.outcome.borrow_mut().unchanged += 1,
            Err(findings) => kind.hold(name, &findings),
        }
        None
    }
}

impl KindRestore<'_> {
    fn hold(&self, name: &ObjectName, findings: &[Finding]) {
        self.findings.borrow_mut().add(Some(name), findings);
    }
}

/// Those that await no other. Objects that own each other come last, and all at once.
fn take_ready(due: &mut Due) -> Due {
    let waiting = BTreeSet::from_iter(due.keys().cloned());
    let waits = |(_, awaited): &(_, Vec<SavedName>)| awaited.iter().any(|it| waiting.contains(it));
    let ready;
    (*due, ready) = take(due).into_iter().partition::<Due, _>(waits);
    if ready.is_empty() { take(due) } else { ready }
}

fn is_about_storage(finding: &Finding) -> bool {
    matches!(
        finding,
        Finding::Restore(
            RestoreFinding::StorageCannotHold { .. } | RestoreFinding::VersionNotServed { .. }
        )
    )
}
