//! Migrates the objects of a version that is stored and not served. `migrate` cannot check their
//! values, since it edits no CRD.

use restow_core::model::{Crd, Options};

use super::{Recovered, Recovery};
use crate::{
    migration::{Job, complete},
    write::crd_editor::{CrdEditor, EditError},
};

impl Recovery<'_> {
    /// Also those that an interrupted repair has left readable. A loss that the user accepts makes no
    /// difference: it is the reason to run the repair again.
    pub(super) fn versions_to_read(crd: &Crd) -> Vec<String> {
        let readable = crd.resource.versions.iter().filter(|it| it.is_read_only);
        let mut versions = Vec::from_iter(readable.map(|version| version.name.clone()));
        if crd.needs_trim() {
            versions.extend(crd.version_plan(Options::default()).unreadable_versions());
        }
        versions
    }

    pub(super) async fn migrate_unserved(
        &self,
        editor: &CrdEditor<'_>,
        recovered: &mut Recovered,
    ) -> Result<(), EditError> {
        let job = Job {
            crd: editor.name.to_owned(),
            options: self.options.clone(),
            sweep: self.sweep.clone(),
        };
        let snapshot = complete(self.cluster, job, &*self.progress.follow(editor.name)).await?;
        recovered.rewritten += snapshot.objects.rewritten;
        recovered.findings.extend(snapshot.findings);
        Ok(())
    }
}
