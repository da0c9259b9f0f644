//! Puts back what `--backup` saved.

mod files;
mod object;
mod references;
mod writer;

use std::{cell::RefCell, collections::BTreeMap, path::PathBuf};

use futures::{StreamExt, stream};

pub use self::files::{Index, index};
use self::{files::Saved, object::ObjectRestore};
use crate::{
    cluster::{Cluster, Failure},
    plan::{Finding, FindingGroup, FindingGroups, Mode, ObjectName, Resource, RestoreFinding},
};

pub struct Restore<'a> {
    pub cluster: &'a Cluster,
    pub mode: Mode,
    /// Also restores what others have changed since.
    pub overwrites: bool,
    pub recreates: bool,
    pub concurrency: usize,
}

/// What became of one kind's saved objects.
#[derive(Default)]
pub struct Restored {
    pub saved: usize,
    /// In a dry run, those that would be.
    pub restored: Vec<ObjectName>,
    /// These were as saved already.
    pub unchanged: usize,
    pub findings: Vec<FindingGroup>,
}

type Files = BTreeMap<ObjectName, Vec<PathBuf>>;

/// One pass over saved objects.
#[derive(Default)]
struct Pass {
    differing: Vec<ObjectName>,
    unchanged: usize,
    findings: FindingGroups,
}

impl Restore<'_> {
    /// All objects get a dry run first. If the kind cannot hold one's values, none is written:
    /// their old entries alone would only undo the migration's work.
    pub async fn run(&self, kind: &str, mut files: Files) -> Result<Restored, Failure> {
        let crd = match kind.contains('.') {
            true => match self.cluster.crd(kind).await {
                Err(Failure::Deleted) => None,
                crd => Some(crd?.0),
            },
            false => None,
        };
        let resource = crd.as_ref().map(|crd| &*crd.resource);
        let saved = files.len();
        let mut pass = self.pass(kind, resource, &files, Mode::DryRun).await;
        if pass.findings.findings().any(is_about_storage) {
            for name in std::mem::take(&mut pass.differing) {
                pass.findings
                    .add(Some(&name), [&RestoreFinding::HeldWithOthers.into()]);
            }
        }
        let mut findings = pass.findings.list();
        if self.mode == Mode::Write {
            files.retain(|name, _| pass.differing.binary_search(name).is_ok());
            let written = self.pass(kind, resource, &files, Mode::Write).await;
            findings.extend(written.findings.list());
            pass.unchanged += written.unchanged;
            pass.differing = written.differing;
        }
        Ok(Restored {
            saved,
            restored: pass.differing,
            unchanged: pass.unchanged,
            findings,
        })
    }

    async fn pass(
        &self,
        kind: &str,
        resource: Option<&Resource>,
        files: &Files,
        mode: Mode,
    ) -> Pass {
        let pass = RefCell::new(Pass::default());
        let restore = async |(name, files): (&ObjectName, &Vec<PathBuf>)| {
            let saved = match Saved::read(kind, name, files) {
                Ok(Some(saved)) if self.cluster.check_running().is_ok() => saved,
                Ok(_) => return,
                Err(damaged) => {
                    let file = ObjectName {
                        namespace: String::new(),
                        name: damaged.path.display().to_string(),
                    };
                    let finding = RestoreFinding::FileDamaged {
                        cause: damaged.cause,
                    }
                    .into();
                    return pass.borrow_mut().findings.add(Some(&file), [&finding]);
                }
            };
            let object = ObjectRestore {
                job: self,
                kind,
                resource,
                name,
                saved: &saved,
            };
            let outcome = object.run(mode).await;
            let mut pass = pass.borrow_mut();
            match outcome {
                Ok(true) => pass.differing.push(name.clone()),
                Ok(false) => pass.unchanged += 1,
                Err(finding) => pass.findings.add(Some(name), &finding),
            }
        };
        stream::iter(files)
            .for_each_concurrent(self.concurrency, restore)
            .await;
        pass.borrow_mut().differing.sort();
        pass.take()
    }
}

fn is_about_storage(finding: &Finding) -> bool {
    matches!(
        finding,
        Finding::Restore(
            RestoreFinding::StorageCannotHold { .. } | RestoreFinding::VersionNotServed { .. }
        )
    )
}
