//! Finds a conversion webhook that fails whatever the object. A list can come from a cache and hide
//! that, so this reads objects one by one.

use restow_core::{
    findings::{Finding, Severity, WebhookFinding},
    model::ObjectName,
};

use super::{Assessor, Pager};
use crate::cluster::{Detail, Failure};

impl Assessor<'_> {
    /// A notice if the webhook cannot be called, or does not convert to a version that is served.
    pub async fn dead_webhook(&self, sample: &ObjectName) -> Option<Finding> {
        let resource = &self.plan.resource;
        resource.webhook.as_ref()?;
        let may_convert = |name: &&str| self.plan.possibly_stored().any(|stored| stored != *name);
        let served = resource.versions.iter().filter(|version| version.served);
        for version in served.map(|it| it.name.as_str()).filter(may_convert) {
            let Some(mut cause) = self.conversion_failure(version, sample).await else {
                continue;
            };
            if let Finding::Webhook(WebhookFinding::ConversionUnreachable { severity, .. }) =
                &mut cause
            {
                *severity = Severity::Notice;
                return Some(cause);
            }
            if self.converts_no_object_to(version).await {
                let paths = self.plan.resource.paths_unlike_storage(version);
                let refused = WebhookFinding::VersionRefused {
                    version: version.to_owned(),
                    cause: Box::new(cause),
                    severity: Severity::Notice,
                    needed_for: Some(paths.into_iter().collect()),
                };
                return Some(refused.into());
            }
        }
        None
    }

    /// The names on the first page of the kind.
    pub async fn first_objects(&self) -> Result<Vec<ObjectName>, Failure> {
        let mut pager = Pager::new(self.objects.clone(), self.plan, Vec::new(), String::new());
        let items = pager.next().await?.into_iter().flat_map(|page| page.items);
        Ok(items.map(|(name, _)| name).collect())
    }

    async fn converts_no_object_to(&self, version: &str) -> bool {
        for name in self.first_objects().await.unwrap_or_default() {
            if self.conversion_failure(version, &name).await.is_none() {
                return false;
            }
        }
        true
    }

    async fn conversion_failure(&self, version: &str, name: &ObjectName) -> Option<Finding> {
        let failure = self
            .objects
            .get(version, name, Detail::Metadata)
            .await
            .err()?;
        if !matches!(
            failure,
            Failure::ConversionDown(_) | Failure::ConversionRefused(_)
        ) {
            return None;
        }
        let mut findings = [failure.finding_for(&self.plan.resource, version)];
        self.mask_refusals(name, &mut findings).await;
        findings.into_iter().next()
    }
}
