//! Decides whether one object is put back, and has the writer do it.

use std::cell::RefCell;

use restow_core::{
    findings::{Finding, PathList, RestoreFinding},
    model::{Mode, ObjectName, WholeObject, has_temporary, permanent_entries},
    rewrite::{Edit, Revision, SavedAndLive},
};
use restow_fields::{display_path, holds_default, pruned};
use serde_json::json;

use super::{
    KindRestore, Restore,
    files::Saved,
    owners::{Owners, SavedName, blocked},
    references,
};
use crate::{cluster::Failure, write::WriteError};

/// The restore of one object, from the copies that the backup has of it.
pub struct ObjectRestore<'a> {
    pub job: &'a Restore<'a>,
    pub kind: &'a KindRestore<'a>,
    pub owners: &'a Owners<'a>,
    pub name: &'a ObjectName,
    pub saved: &'a Saved,
    pub mode: Mode,
}

/// Whether the live object was still as the backup has it.
pub enum LiveState {
    AsSaved,
    /// In a dry run, it holds the owners that must be created first.
    Differed(Vec<SavedName>),
}

impl ObjectRestore<'_> {
    /// Fails with no finding if the run is stopped.
    pub async fn run(&self) -> Result<LiveState, Vec<Finding>> {
        let awaited = RefCell::default();
        let attempt = async || self.attempt(&awaited).await;
        let differed = self.kind.writer.until_no_conflict(attempt).await;
        let awaited: Vec<_> = awaited.take();
        Ok(match differed.map_err(findings)? || !awaited.is_empty() {
            true => LiveState::Differed(awaited),
            false => LiveState::AsSaved,
        })
    }

    /// An object that was saved through several versions must be able to hold what each shows. It
    /// is written through the storage version if that is among them, which then shows all.
    async fn attempt(&self, awaited: &RefCell<Vec<SavedName>>) -> Result<bool, WriteError> {
        let (writer, allowed_loss) = (&self.kind.writer, self.kind.allowed_loss.as_ref());
        let resource = &writer.plan.resource;
        let mut versions = Vec::from_iter(self.saved.views.keys());
        versions.sort_by_key(|version| (!resource.serves(version), *version != resource.storage()));
        let mut chosen = None;
        for version in &versions {
            let (saved, pair) = (self.saved.view(version), (&***version, &**versions[0]));
            if pair.0 != pair.1 && !saved.adds_to_view(&writer.plan, pair, allowed_loss) {
                continue;
            }
            if let Some(edit) = self.plan(version, saved, awaited).await? {
                let tried = writer.try_edit(edit).await?;
                chosen.get_or_insert(tried);
            }
        }
        match chosen {
            Some(tried) if self.mode == Mode::Write => writer.edit(tried).await.map(|()| true),
            chosen => Ok(chosen.is_some()),
        }
    }

    /// `None` if the object is as this view has it.
    async fn plan<'e>(
        &'e self,
        version: &'e str,
        saved: Revision,
        awaited: &RefCell<Vec<SavedName>>,
    ) -> Result<Option<Edit<'e>>, WriteError> {
        let live = self.read(version).await?;
        let now = live.as_ref().map(|live| Revision {
            metadata: live.metadata.clone(),
            content: live.view.content.clone(),
        });
        let owners = match &now {
            Some(now) => self.owners.of_live(&saved, now).await?,
            None => self.owners.of_deleted(&saved).await?,
        };
        if self.mode != Mode::Write {
            awaited.replace(owners.awaited);
        } else if live.is_none() && !owners.awaited.is_empty() {
            return Err(blocked(RestoreFinding::OwnerGone));
        }
        let saved = saved.with_owners(&owners.uids);
        let now = now.map(|now| now.with_owners(&owners.uids));
        let both = SavedAndLive {
            plan: &self.kind.writer.plan,
            version,
            allowed_loss: self.kind.allowed_loss.as_ref(),
            saved: &saved,
            now: now.as_ref().unwrap_or(&saved),
        };
        let edit = Edit {
            through: version,
            name: self.name,
            content: both.content(),
            entries: both.entries(),
            live,
        };
        match &edit.live {
            Some(live) if is_done(&edit, live) => return Ok(None),
            Some(live) => self.check_live(&both, live)?,
            None => self.check_storage(&edit)?,
        }
        // The owners of an object that is to be created have been looked up.
        let owners_alone = json!({"metadata": edit.content["metadata"]});
        let now = edit
            .live
            .as_ref()
            .map_or(&owners_alone, |live| &live.view.content);
        match references::unserved(self.job.cluster, &edit.content, now).await? {
            Some(api_version) => Err(blocked(RestoreFinding::ReferenceNotServed { api_version })),
            None => Ok(Some(edit)),
        }
    }

    /// `None` if the object is to be created.
    async fn read(&self, version: &str) -> Result<Option<WholeObject>, WriteError> {
        let writer = &self.kind.writer;
        let resource = &writer.plan.resource;
        let read = match resource.is_built_in() || resource.serves(version) {
            true => writer.read(version, self.name).await,
            false => Err(Failure::PathGone),
        };
        match read {
            Ok(live) => Ok(Some(live)),
            Err(Failure::Deleted) if self.job.recreates => Ok(None),
            Err(Failure::Deleted) => Err(blocked(RestoreFinding::Deleted)),
            Err(Failure::PathGone) => Err(blocked(RestoreFinding::VersionNotServed {
                version: version.to_owned(),
            })),
            Err(failure) => Err(failure.into()),
        }
    }

    fn check_live(&self, both: &SavedAndLive, live: &WholeObject) -> Result<(), WriteError> {
        if live.metadata.deletion_timestamp.is_some() {
            return Err(blocked(RestoreFinding::BeingDeleted));
        }
        if !self.job.overwrites && both.is_changed_by_others() {
            return Err(blocked(RestoreFinding::Changed));
        }
        Ok(())
    }

    /// No dry run can try the status of an object that is still to be created.
    fn check_storage(&self, edit: &Edit<'_>) -> Result<(), WriteError> {
        let resource = &self.kind.writer.plan.resource;
        let schema = resource.schema(edit.through);
        let mut lost = pruned(&edit.content, resource.schema(resource.storage()));
        lost.retain(|path| {
            resource.webhook.is_none() && !holds_default(&edit.content, schema, path)
        });
        match PathList::unless_empty(lost.iter().map(|path| display_path(path, schema))) {
            Some(paths) => Err(WriteError::WouldLoseValues {
                through: edit.through.to_owned(),
                paths,
            }),
            None => Ok(()),
        }
    }
}

fn is_done(edit: &Edit, live: &WholeObject) -> bool {
    let entries = &live.metadata.entries;
    edit.content == live.view.content
        && !has_temporary(entries)
        && permanent_entries(entries) == edit.entries
}

fn findings(error: WriteError) -> Vec<Finding> {
    let finding = match error {
        WriteError::WouldLoseValues { through, paths } => RestoreFinding::StorageCannotHold {
            version: through,
            paths,
        },
        WriteError::WouldLoseEntries => RestoreFinding::WouldLoseEntries,
        WriteError::Refused { cause } => RestoreFinding::Refused { cause },
        WriteError::Unfinished => RestoreFinding::Unfinished,
        _ => return error.into_findings(),
    };
    vec![finding.into()]
}
