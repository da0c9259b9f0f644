//! The step that `--drop-webhook` adds. It comes before the plan, which may be unable to read the
//! objects until the webhook is out.

use restow_core::{
    findings::{Finding, FindingGroup, Reason, WebhookFinding},
    model::{Crd, Mode},
    release::Upgrade,
};

use super::{CrdUpgrade, UpgradeJob, UpgradeOutcome};
use crate::{
    cluster::Failure,
    jobs::check::replaces_webhook,
    jobs::steps::{WebhookRemoval, webhook_failure},
    sweep::SweepSettings,
    write::crd_editor::EditError,
};

impl UpgradeJob<'_> {
    /// None is taken out unless all can be.
    pub(super) async fn drop_webhooks(&self) -> UpgradeOutcome {
        let mut outcome = self.each_crd();
        if !self.drops_webhooks {
            return outcome;
        }
        self.for_each(&mut outcome, async |crd| {
            self.drop_webhook(crd, Mode::DryRun).await
        })
        .await;
        outcome.crds.retain(|crd| !crd.findings.is_empty());
        if self.sweep.mode == Mode::Write {
            self.stage(&mut outcome, async |crd| {
                self.drop_webhook(crd, Mode::Write).await
            })
            .await;
        }
        outcome
    }

    /// A webhook that works stays for the bridge, if the release or any value needs it.
    async fn drop_webhook(&self, crd: &mut CrdUpgrade, mode: Mode) -> Result<(), EditError> {
        let now = match self.cluster.crd(&crd.name).await {
            Err(Failure::Deleted) => return Ok(()),
            read => read?.0,
        };
        let next = &self.release.crds[&crd.name].crd()?;
        let works = webhook_failure(self.cluster, &now).await.is_none();
        let is_left_to_moves = replaces_webhook(self.cluster, self.release, &now).await;
        if now.resource.webhook.is_none()
            || is_left_to_moves
            || (works && next.resource.webhook.is_some())
        {
            crd.findings.clear();
            return Ok(());
        }
        let options = now.version_plan(self.options.clone()).options;
        let needed_for = |now: &Crd| {
            Upgrade { now, next }.paths_that_need_webhook(&options.retire, &options.allow_loss)
        };
        let removal = WebhookRemoval {
            editor: self.editor(&now.name),
            retire: &(&options.retire | &Upgrade { now: &now, next }.unserved()),
            needed_for: &needed_for,
            sweep: &SweepSettings {
                mode,
                ..self.sweep.clone()
            },
            wait: self.wait(),
        };
        crd.findings = removal.run().await;
        crd.findings
            .retain(|group| !(works && group.finding.reason() == Reason::WouldLoseData));
        crd.has_repaired = crd.findings.iter().any(is(WebhookFinding::Dropped));
        Ok(())
    }
}

impl UpgradeOutcome {
    pub(super) fn follows(&mut self, webhooks: Self) {
        for dropped in webhooks.crds {
            let Some(crd) = self.crds.iter_mut().find(|crd| crd.name == dropped.name) else {
                continue;
            };
            // A dry run has made its plan with the webhook still there.
            if dropped
                .findings
                .iter()
                .any(is(WebhookFinding::WouldBeDropped))
            {
                let moot = [Reason::WebhookFailed, Reason::NotChecked];
                crd.findings
                    .retain(|group| !moot.contains(&group.finding.reason()));
            }
            crd.has_repaired |= dropped.has_repaired;
            crd.findings.extend(dropped.findings);
        }
    }
}

fn is(finding: WebhookFinding) -> impl Fn(&FindingGroup) -> bool {
    let finding = Finding::from(finding);
    move |group| group.finding == finding
}
