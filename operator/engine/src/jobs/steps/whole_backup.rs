//! Saves all objects of a CRD at once, before an edit lets other clients' writes drop their values.

use futures::{StreamExt, TryStreamExt, stream};
use restow_core::{
    findings::Finding,
    model::{ObjectMetadata, VersionPlan, View},
};

use crate::{
    assess::{Pager, list_finding},
    cluster::{Cluster, Failure, Objects},
    sweep::SweepSettings,
    write::{backup, crd_editor::EditError},
};

/// Does nothing unless the user has asked for a backup.
pub async fn save_all(
    cluster: &Cluster,
    plan: &VersionPlan,
    settings: &SweepSettings,
) -> Result<(), EditError> {
    let Some(root) = &settings.backup else {
        return Ok(());
    };
    let (resource, name) = (&*plan.resource, plan.resource.name());
    let noted = backup::note_allowed_loss(root, &name, &plan.options.allow_loss).await;
    noted.map_err(EditError::Blocked)?;
    let mut versions = Vec::from_iter(
        plan.possibly_stored()
            .filter(|version| resource.can_read(version)),
    );
    if versions.is_empty() {
        versions.push(&plan.target);
    }
    for version in versions {
        let objects = Objects {
            cluster: cluster.clone(),
            resource,
        };
        let mut pager =
            Pager::new(objects, plan, vec![version], String::new()).through_first_version_alone();
        let failed = |failure| match failure {
            Failure::Stopped => EditError::Failed(failure),
            _ => EditError::Blocked(list_finding(plan, &failure, None)),
        };
        while let Some(page) = pager.next().await.map_err(failed)? {
            let saves = stream::iter(&page.items).map(Ok).try_for_each_concurrent(
                settings.concurrency,
                async |(_, json)| {
                    let json = json.get().as_bytes();
                    let unreadable = |error| Finding::unreadable(&error);
                    let (object, view) = (
                        ObjectMetadata::parse(json).map_err(unreadable)?,
                        View::parse(json).map_err(unreadable)?,
                    );
                    backup::save(root, &name, &object, version, &view).await
                },
            );
            saves.await.map_err(EditError::Blocked)?;
        }
    }
    Ok(())
}
