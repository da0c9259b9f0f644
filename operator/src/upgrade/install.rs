//! The last step: the release's own CRD takes the bridge's place.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{CrdUpgrade, Outcome, Step, UpgradeJob, bridge::reverted};
use crate::{
    cluster::{Detail, Failure, Objects},
    crd_editor::{CrdEditor, EditError},
    plan::{Definition, Finding, Resource},
};

/// An injected `caBundle` moves the generation too.
const CHANGES_TOLERATED: usize = 3;
const POLL: Duration = Duration::from_millis(100);
const UNSERVING_TAKES: Duration = Duration::from_secs(10);

impl UpgradeJob<'_> {
    /// Those of the Helm release that holds the other CRDs, so that it can adopt the new ones.
    pub(super) async fn helm_marks(&self, outcome: &Outcome) -> Vec<Value> {
        let creates = |crd: &CrdUpgrade| crd.steps.contains(&Step::Create);
        if outcome.crds.iter().any(creates) {
            for crd in outcome.crds.iter().filter(|crd| !creates(crd)) {
                let now = self.cluster.definition(&crd.name).await;
                if let Some(marks) = now.ok().and_then(|now| now.helm_marks()) {
                    return marks;
                }
            }
        }
        Vec::new()
    }

    pub(super) async fn install(
        &self,
        crd: &mut CrdUpgrade,
        helm_marks: &[Value],
    ) -> Result<(), EditError> {
        match crd.next_step() {
            Some(Step::Create) => {
                crd.is_touched = true;
                let released = self.released(&crd.name)?.with_helm_marks(helm_marks);
                self.editor(&crd.name).create(&released).await?;
            }
            Some(Step::Install) => {
                crd.is_touched = true;
                self.replace_bridge(crd).await?;
            }
            _ => return Ok(()),
        }
        crd.done += usize::from(!crd.is_blocked());
        Ok(())
    }

    async fn replace_bridge(&self, crd: &mut CrdUpgrade) -> Result<(), EditError> {
        let released = self.released(&crd.name)?;
        let bridge = self.cluster.definition(&crd.name).await?;
        let dropped = bridge.versions_lacked_by(&released);
        if dropped.is_empty() {
            let edit = |now: &Definition| {
                unless_reverted(now, &released).map(|()| now.upgraded_to(&released))
            };
            return self.editor(&crd.name).edit(edit).await.map(drop);
        }
        let removed = self.remove_versions(crd, &released, &dropped).await;
        if removed.is_ok() && !crd.is_blocked() {
            // A write that was under way can have left an entry behind even so.
            return self.sweep_until_clear(crd, false).await;
        }
        let served = Vec::from_iter(dropped.into_iter().filter(|name| bridge.serves(name)));
        let editor = CrdEditor {
            cluster: &self.cluster.unstoppable(),
            name: &crd.name,
        };
        let served_again = editor.edit(|now| Ok(now.with_served(&served, true))).await;
        removed.and(served_again.map(drop))
    }

    /// A client can bring its entry back for as long as its version is served. So the versions are
    /// unserved first, and go only under the very CRD for which a sweep has then found no entry.
    async fn remove_versions(
        &self,
        crd: &mut CrdUpgrade,
        released: &Definition,
        dropped: &[String],
    ) -> Result<(), EditError> {
        let name = crd.name.clone();
        let editor = self.editor(&name);
        for _ in 0..CHANGES_TOLERATED {
            let unserve = |now: &Definition| {
                unless_reverted(now, released).map(|()| now.with_served(dropped, false))
            };
            let unserved = editor.edit(unserve).await?;
            self.wait_until_unserved(&unserved.crd()?.resource, dropped)
                .await;
            self.sweep_until_clear(crd, false).await?;
            if crd.is_blocked() {
                return Ok(());
            }
            let edit = |now: &Definition| {
                let is_as_swept = now.generation() == unserved.generation();
                match is_as_swept || now.versions_lacked_by(released).is_empty() {
                    true => unless_reverted(now, released).map(|()| now.upgraded_to(released)),
                    false => Err(Finding::Contended),
                }
            };
            match editor.edit(edit).await {
                Err(EditError::Blocked(Finding::Contended)) => {}
                installed => return installed.map(drop),
            }
        }
        let now = self.cluster.definition(&name).await?;
        Err(EditError::Blocked(reverted(&now)))
    }

    async fn wait_until_unserved(&self, resource: &Resource, versions: &[String]) {
        let objects = Objects {
            cluster: self.cluster.without_retries(),
            resource,
        };
        let wait = async {
            for version in versions {
                while !matches!(
                    objects.list(version, Detail::Metadata, "", 1).await,
                    Err(Failure::PathGone | Failure::Stopped)
                ) {
                    sleep(POLL).await;
                }
            }
        };
        let _ = timeout(UNSERVING_TAKES, wait).await;
    }
}

fn unless_reverted(now: &Definition, released: &Definition) -> Result<(), Finding> {
    if now.storage() == released.storage() {
        Ok(())
    } else {
        Err(reverted(now))
    }
}
