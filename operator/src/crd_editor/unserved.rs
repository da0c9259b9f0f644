//! Makes unserved versions readable, and unserves them again.

use tokio::time::{Instant, sleep};

use super::{CrdEditor, EditError, POLL};
use crate::{
    cluster::{Detail, Failure, Objects},
    completion::Audience,
    plan::{Definition, ObjectName},
};

impl CrdEditor<'_> {
    /// Returns once the server answers through each of them.
    pub async fn make_readable(
        &self,
        versions: &[String],
        audience: &dyn Audience,
    ) -> Result<(), EditError> {
        let news = format!("serving {} for reads alone", versions.join(" and "));
        audience.tell(self.name, &news);
        let crd = self.edit(|now| Ok(now.with_readable(versions))).await?;
        let objects = Objects {
            cluster: self.cluster.clone(),
            resource: &crd.crd()?.resource,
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
