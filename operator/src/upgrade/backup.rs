//! Saves every object before its CRD changes. From then on anyone's write can drop a value whose
//! loss the user has accepted, before the migration has come to that object.

use futures::{StreamExt, TryStreamExt, stream};

use super::{CrdUpgrade, Step, UpgradeJob};
use crate::{
    assess::{Pager, list_finding},
    cluster::{Failure, Objects},
    crd_editor::EditError,
    plan::{Finding, ObjectMetadata, Options, View},
    sweep::backup,
};

impl UpgradeJob<'_> {
    pub(super) async fn back_up(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        // With --prepare there is no step for it, and the installer changes the schemas next.
        let changes = |step: &Step| matches!(step, Step::Store { .. } | Step::Install);
        let is_at_stake =
            crd.standing.is_some() && (self.prepares_only || crd.steps.iter().any(changes));
        let Some(root) = self.sweep.backup.as_ref().filter(|_| is_at_stake) else {
            return Ok(());
        };
        let (now, _) = self.cluster.crd(&crd.name).await?;
        let plan = now.version_plan(Options::default());
        let mut versions = Vec::from_iter(
            plan.possibly_stored()
                .filter(|version| now.resource.serves(version)),
        );
        if versions.is_empty() {
            versions.push(&plan.target);
        }
        for version in versions {
            let objects = Objects {
                cluster: self.cluster.clone(),
                resource: &now.resource,
            };
            let mut pager = Pager::new(objects, &plan, vec![version], String::new())
                .through_first_version_alone();
            let failed = |failure| match failure {
                Failure::Stopped => EditError::Failed(failure),
                _ => EditError::Blocked(list_finding(&plan, &failure, None)),
            };
            while let Some(page) = pager.next().await.map_err(failed)? {
                let saves = stream::iter(&page.items).map(Ok).try_for_each_concurrent(
                    self.sweep.concurrency,
                    async |(_, json)| {
                        let json = json.get().as_bytes();
                        let unreadable = |error| Finding::unreadable(&error);
                        let (object, view) = (
                            ObjectMetadata::parse(json).map_err(unreadable)?,
                            View::parse(json).map_err(unreadable)?,
                        );
                        backup::save(root, &now.name, &object, version, &view).await
                    },
                );
                saves.await.map_err(EditError::Blocked)?;
            }
        }
        Ok(())
    }
}
