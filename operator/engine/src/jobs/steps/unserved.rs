//! Makes unserved versions readable, and unserves them again.

use kube::core::Version;
use restow_core::{model::ObjectName, release::Definition};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Detail, Failure, Objects},
    migration::ProgressReporter,
    write::crd_editor::{CrdEditor, EditError, POLL},
};

impl CrdEditor<'_> {
    /// Returns once the server answers through each of them.
    pub async fn make_readable(
        &self,
        versions: &[String],
        progress: &dyn ProgressReporter,
    ) -> Result<(), EditError> {
        let crd = self.edit(|now| Ok(now.with_readable(versions))).await?;
        let resource = &crd.crd()?.resource;
        let mut news = format!("serving {} for reads alone", versions.join(" and "));
        let priority = |name| Version::parse(name).priority();
        if versions
            .iter()
            .any(|it| priority(it) > priority(resource.preferred()))
        {
            let (plural, target, group) =
                (&resource.plural, resource.best_target(), &resource.group);
            news +=
                &format!(". kubectl prefers that, so meanwhile write {plural}.{target}.{group}");
        }
        progress.tell(self.name, &news);
        let objects = Objects {
            cluster: self.cluster.clone(),
            resource,
        };
        // A list would wait for a cache, which never fills if the webhook lacks the version.
        let (nobody, started) = (ObjectName::parse("default/restow-probe"), Instant::now());
        for version in versions {
            while let Err(Failure::PathGone) = objects.get(version, &nobody, Detail::Metadata).await
                && started.elapsed() < self.cluster.patience()
            {
                self.cluster.unless_stopped(sleep(POLL)).await?;
            }
        }
        Ok(())
    }

    /// No stop cancels this.
    pub async fn unserve_again(&self) -> Result<Definition, EditError> {
        let editor = CrdEditor {
            cluster: &self.cluster.unstoppable(),
            name: self.name,
        };
        editor.edit(|now| Ok(now.without_readable())).await
    }
}
