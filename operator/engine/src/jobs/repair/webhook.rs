//! Ends the outage of a kind whose conversion webhook is gone, or says why it fails.

use restow_core::{
    findings::{FindingGroup, Weight},
    model::Crd,
};

use super::Recovery;
use crate::{
    jobs::steps::{Wait, WebhookRemoval, webhook_failure},
    write::crd_editor::CrdEditor,
};

impl Recovery<'_> {
    pub async fn look_at_webhook(&self, crd: &Crd) -> Vec<FindingGroup> {
        let failure = webhook_failure(self.cluster, crd).await;
        Vec::from_iter(failure.map(|it| FindingGroup::from(it).with_weight(Weight::InTheWay)))
    }

    /// Leaves `crd` as the CRD is afterwards.
    pub async fn drop_webhook(&self, crd: &mut Crd) -> Vec<FindingGroup> {
        let retire = &crd.version_plan(self.options.clone()).options.retire;
        let removal = WebhookRemoval {
            editor: CrdEditor {
                cluster: self.cluster,
                name: &crd.name,
            },
            retire,
            needed_for: &|crd| crd.paths_that_need_webhook(retire),
            sweep: self.sweep,
            wait: Wait {
                settle: self.options.settle,
                progress: self.progress,
            },
        };
        let mut findings = removal.run().await;
        match self.cluster.crd(&crd.name).await {
            Ok((now, _)) => *crd = now,
            Err(failure) => findings.push(failure.finding().into()),
        }
        findings
    }
}
