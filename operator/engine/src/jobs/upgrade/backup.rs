//! Saves every object before its CRD changes. From then on anyone's write can drop a value whose
//! loss the user has accepted, before the migration has come to that object.

use super::{CrdUpgrade, UpgradeJob};
use crate::{jobs::steps::save_all, write::crd_editor::EditError};

impl UpgradeJob<'_> {
    pub(super) async fn back_up(&self, crd: &CrdUpgrade, is_due: bool) -> Result<(), EditError> {
        if !is_due || self.sweep.backup.is_none() {
            return Ok(());
        }
        let (now, _) = self.cluster.crd(&crd.name).await?;
        let plan = now.version_plan(self.options.clone());
        save_all(self.cluster, &plan, &self.sweep).await
    }
}
