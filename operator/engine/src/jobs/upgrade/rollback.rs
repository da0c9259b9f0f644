//! Tells a pipeline the way back, for when its installer fails after `--prepare`.

use restow_core::findings::{Finding, UpgradeFinding};

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome, UpgradeStep};
use crate::references::helm::deployed_revision;

impl UpgradeJob<'_> {
    pub(super) async fn name_the_way_back(&self, outcome: &mut UpgradeOutcome) {
        let has_moved = |crd: &&CrdUpgrade| crd.steps.iter().any(UpgradeStep::is_migration);
        let Some(crd) = outcome.crds.iter().find(has_moved) else {
            return;
        };
        let mut helm = None;
        if let Some(release) = &crd.helm_release {
            let revision = deployed_revision(self.cluster, release).await;
            helm = Some((release.clone(), revision));
        }
        let notice = Finding::from(UpgradeFinding::RollbackNeedsPreparing { helm });
        outcome.findings.push(notice.into());
    }
}
