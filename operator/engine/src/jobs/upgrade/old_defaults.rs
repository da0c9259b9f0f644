//! Takes out of the objects those old defaults that the release's storage version refuses. That can
//! be done only on the bridge, since the old storage version fills them in again.

use std::{cell::RefCell, mem::take};

use futures::{StreamExt, stream};
use restow_core::{
    findings::{FindingGroups, ValueFinding},
    model::{Mode, permanent_entries},
    release::validation::OldDefaults,
    rewrite::Edit,
};

use super::{CrdUpgrade, UpgradeJob};
use crate::{
    cluster::Failure,
    write::{WriteError, Writer, crd_editor::EditError},
};

impl UpgradeJob<'_> {
    /// Gives whether there were any.
    pub(super) async fn drop_old_defaults(&self, crd: &mut CrdUpgrade) -> Result<bool, EditError> {
        let (Some(old), objects) = take(&mut crd.refused_defaults) else {
            return Ok(false);
        };
        if objects.is_empty() {
            return Ok(false);
        }
        let plan = self
            .cluster
            .crd(&crd.name)
            .await?
            .0
            .version_plan(self.options.clone());
        let backup = self.sweep.backup.as_deref();
        let writer = Writer::new(self.cluster, plan, Mode::Write, backup, Box::new(|_, _| ()));
        let (through, groups) = (&writer.plan.target, RefCell::new(FindingGroups::default()));
        let drop_from = async |(name, paths)| {
            let attempt = async || {
                let live = match writer.read(through, name).await {
                    Err(Failure::Deleted) => return Ok(false),
                    live => live?,
                };
                let entries = permanent_entries(&live.metadata.entries);
                let schema = old.schema(old.best_target());
                let content = OldDefaults::of(&live.view.content, &entries, schema).without(paths);
                if content == live.view.content || live.metadata.is_deleted_by_a_write() {
                    return Ok(false);
                }
                let live = Some(live);
                let edit = Edit {
                    through,
                    name,
                    live,
                    content,
                    entries,
                };
                writer
                    .edit(writer.try_edit(edit).await?)
                    .await
                    .map(|()| true)
            };
            let dropped = ValueFinding::DefaultsDropped {
                version: old.best_target().to_owned(),
                paths: paths.iter().cloned().collect(),
            };
            let findings = writer.until_no_conflict(attempt).await;
            let findings = findings.map_or_else(WriteError::into_findings, |was_due| {
                Vec::from_iter(was_due.then(|| dropped.into()))
            });
            groups.borrow_mut().add(Some(name), &findings);
        };
        stream::iter(&objects)
            .for_each_concurrent(self.sweep.concurrency, drop_from)
            .await;
        crd.findings.extend(groups.take().list());
        Ok(true)
    }
}
