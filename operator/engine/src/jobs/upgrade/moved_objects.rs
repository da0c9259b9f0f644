//! Writes the moved objects of a closed kind, through restow's own version.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
};

use restow_core::{
    conversion::Conversions,
    findings::{EntryFinding, Finding, FindingGroup, FindingGroups, MoveFinding},
    model::{Crd, MOVE_VERSION, Mode, ObjectName, View, WholeObject, has_moved},
    release::{Definition, MovePlan, MoveStage, MovedObject},
    rewrite::Edit,
};

use super::UpgradeJob;
use crate::{
    assess::{AssessedObject, Pager, list_finding},
    cluster::{Cluster, Failure, Objects},
    write::{WriteError, Writer, backup, crd_editor::EditError},
};

/// A larger object may not fit in etcd in both its shapes.
const MAX_EXPANDED_BYTES: usize = 400_000;
/// Only the garbage collector, or someone who names restow's version, can add to the work.
const MAX_LISTS: usize = 4;

pub(super) struct ObjectMoves<'a> {
    cluster: &'a Cluster,
    pub crd: Crd,
    pub plan: MovePlan,
    is_replacing: bool,
    writer: Writer<'a>,
    backup: Option<&'a Path>,
    concurrency: usize,
}

impl<'a> ObjectMoves<'a> {
    pub async fn new(
        job: &'a UpgradeJob<'_>,
        now: &Definition,
        conversions: &Rc<Conversions>,
    ) -> Result<Self, EditError> {
        let (crd, backup) = (now.crd()?, job.sweep.backup.as_deref());
        let listing = crd.version_plan(job.options.clone());
        if let Some(root) = backup {
            // A restore must not take the moves for someone else's change.
            let paths = conversions
                .paths()
                .chain(listing.options.allow_loss.iter().cloned());
            let noted = backup::note_allowed_loss(root, &crd.name, &paths.collect()).await;
            noted.map_err(EditError::Blocked)?;
        }
        Ok(Self {
            cluster: job.cluster,
            plan: MovePlan::new(conversions, now)?,
            is_replacing: now.move_stage() == Some(MoveStage::Replacing),
            writer: Writer::new(job.cluster, listing, Mode::Write, None, Box::new(|_, _| ())),
            concurrency: job.sweep.concurrency,
            backup,
            crd,
        })
    }

    pub fn can_expand(&self, object: &AssessedObject<'_>, moved: &MovedObject<'_>) -> bool {
        let mut views = object.evidence.views.values();
        views.all(|view| view.bytes < MAX_EXPANDED_BYTES) && moved.expanded().is_some()
    }

    /// An object that an earlier run has written was saved by that run.
    pub async fn back_up(
        &self,
        assessed: &AssessedObject<'_>,
        moved: &MovedObject<'_>,
    ) -> Result<(), Finding> {
        let object = &assessed.object;
        let Some(root) = self.backup.filter(|_| !has_moved(&object.entries)) else {
            return Ok(());
        };
        for ((version, content), mark) in moved.for_backup().into_iter().zip(["", backup::MOVED]) {
            let (label, view) = (format!("{version}{mark}"), View { content, bytes: 0 });
            backup::save(root, &self.crd.name, object, &label, &view).await?;
        }
        Ok(())
    }

    /// Sends the dry runs that must come before there is no way back. An object that an earlier run
    /// has expanded loses the mark of that, which from then on will say that it has moved for good.
    pub async fn try_replacing(&self) -> Vec<FindingGroup> {
        let meets_admission = self
            .cluster
            .admission_scope()
            .await
            .can_match(&self.crd.resource);
        let attempt = async |name: &ObjectName, live: WholeObject| {
            if has_moved(&live.metadata.entries) {
                if self.is_replacing {
                    return Ok(false);
                }
                self.writer.give_back(MOVE_VERSION, live).await?;
                return Err(WriteError::Stale);
            }
            let edit = self.edit_of(name, live, true)?;
            match meets_admission {
                true => self.writer.try_edit(edit).await.map(|_| false),
                false => self.writer.try_edit_at_risk(edit).await.map(|_| false),
            }
        };
        self.for_each(attempt).await.1
    }

    /// Gives no finding only once a whole list has shown every object as moved.
    pub async fn move_all(&self) -> Vec<FindingGroup> {
        for list in 0..MAX_LISTS {
            // While there is a way back, what an earlier run has added may be out of date.
            let trusts_marks = self.is_replacing || list > 0;
            let attempt = async |name: &ObjectName, live: WholeObject| {
                if trusts_marks && has_moved(&live.metadata.entries) {
                    return Ok(false);
                }
                let edit = self.edit_of(name, live, self.is_replacing)?;
                let tried = self.writer.try_edit_at_risk(edit).await?;
                self.writer.edit_values_alone(tried).await.map(|()| true)
            };
            match self.for_each(attempt).await {
                (true, found) if found.is_empty() => {}
                (_, found) => return found,
            }
        }
        vec![Finding::Contended.into()]
    }

    fn edit_of<'e>(
        &self,
        name: &'e ObjectName,
        live: WholeObject,
        replaces: bool,
    ) -> Result<Edit<'e>, WriteError> {
        if live.metadata.is_deleted_by_a_write() {
            return Err(Finding::Terminating.into());
        }
        let moved = self.plan.moved(&live.view.content, &live.metadata.entries);
        let moved = moved.map_err(Finding::from)?;
        let mut write = match replaces {
            true => moved.replaced(),
            false => moved.expanded().ok_or(Finding::Contended)?,
        };
        if let Some(entries) = live.view.content["metadata"].get("managedFields") {
            write.content["metadata"]["managedFields"] = entries.clone();
        }
        Ok(Edit {
            through: MOVE_VERSION,
            name,
            live: Some(live),
            content: write.content,
            entries: write.entries,
        })
    }

    /// Gives whether any object was due, and all that went wrong.
    async fn for_each(
        &self,
        attempt: impl AsyncFn(&ObjectName, WholeObject) -> Result<bool, WriteError>,
    ) -> (bool, Vec<FindingGroup>) {
        let (was_due, found) = (Cell::new(false), RefCell::new(FindingGroups::default()));
        let visit = async |name: &ObjectName, listed: Result<AssessedObject<'_>, _>| {
            let listed = Cell::new(listed.ok().and_then(|mut it| {
                let view = it.evidence.views.remove(MOVE_VERSION)?;
                Some(WholeObject {
                    metadata: it.object,
                    view,
                })
            }));
            let with_latest = async || {
                let live = match listed.take() {
                    Some(listed) => Ok(listed),
                    None => self.writer.read(MOVE_VERSION, name).await,
                };
                match live {
                    Err(Failure::Deleted) => Ok(false),
                    live => attempt(name, live?).await,
                }
            };
            match self.writer.until_no_conflict(with_latest).await {
                Ok(is_due) => was_due.set(was_due.get() || is_due),
                Err(error) => found.borrow_mut().add(Some(name), &findings(error)),
            }
        };
        let (cluster, listing) = (self.cluster.clone(), &self.writer.plan);
        let objects = Objects {
            cluster,
            resource: &listing.resource,
        };
        let pager = Pager::new(objects, listing, vec![MOVE_VERSION], String::new());
        let listed = pager
            .through_first_version_alone()
            .for_each(self.concurrency, visit)
            .await;
        if let Err(failure) = listed.and(self.cluster.check_running()) {
            found
                .borrow_mut()
                .add(None, [&list_finding(listing, &failure, None)]);
        }
        (was_due.get(), found.take().list())
    }
}

fn findings(error: WriteError) -> Vec<Finding> {
    match error {
        WriteError::WouldLoseValues { paths, .. } => {
            vec![MoveFinding::ChangedByAdmission { paths }.into()]
        }
        WriteError::WouldLoseEntries => vec![EntryFinding::EntriesWouldChange.into()],
        WriteError::Refused { cause } => vec![MoveFinding::Refused { cause }.into()],
        error => error.into_findings(),
    }
}
