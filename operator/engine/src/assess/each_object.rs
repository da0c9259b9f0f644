//! The loop over a kind's objects for those who only look. A sweep has its own, which can stop and
//! go on at any page.

use std::{cell::RefCell, mem::take};

use futures::{StreamExt, stream};
use restow_core::{
    findings::{Finding, FindingGroup, FindingGroups},
    model::ObjectName,
};

use super::{AssessedObject, Assessor, Interruption, Pager, list_finding};
use crate::cluster::{Failure, conflicts::CONFLICT_TRIES};

impl<'a> Pager<'a> {
    /// Shows `visit` every object. The first goes alone, so that the others need not repeat the dry
    /// runs that it learns from.
    pub async fn for_each(
        mut self,
        concurrency: usize,
        visit: impl AsyncFn(&ObjectName, Result<AssessedObject<'_>, Interruption>),
    ) -> Result<(), Failure> {
        let mut alone = 1;
        while let Some(page) = self.next().await? {
            let (first, others) = page.items.split_at(page.items.len().min(take(&mut alone)));
            for items in [first, others] {
                let each =
                    stream::iter(items).for_each_concurrent(concurrency, async |(name, json)| {
                        let listed =
                            AssessedObject::parse(json.get().as_bytes(), page.view, Some(&page));
                        visit(name, listed.map_err(Into::into)).await;
                    });
                each.await;
            }
        }
        Ok(())
    }
}

impl Assessor<'_> {
    /// Shows `judge` each object, with its views through these versions. Gives what has kept
    /// objects from being read.
    pub async fn read_all(
        &self,
        (versions, concurrency): (&[&str], usize),
        judge: impl AsyncFn(&AssessedObject<'_>),
    ) -> Vec<FindingGroup> {
        let unread = RefCell::new(FindingGroups::default());
        let with_views = async |mut assessed: AssessedObject<'_>| {
            for version in versions {
                assessed.fetch_view(&self.objects, version).await?;
            }
            judge(&assessed).await;
            Ok(Vec::new())
        };
        let through = versions.first().copied().unwrap_or_default();
        let visit = async |name: &ObjectName, listed: Result<AssessedObject<'_>, _>| {
            let mut failures = self.findings((name, listed), through, &with_views).await;
            self.mask_refusals(name, &mut failures).await;
            unread.borrow_mut().add(Some(name), &failures);
        };
        let pager = Pager::new(
            self.objects.clone(),
            self.plan,
            versions.to_vec(),
            String::new(),
        );
        let listed = pager.for_each(concurrency, visit).await;
        if let Err(failure) = listed.and(self.objects.cluster.check_running()) {
            (unread.borrow_mut()).add(None, [&list_finding(self.plan, &failure, None)]);
        }
        unread.take().list()
    }

    /// Gives what `judge` finds, and reads the object anew whenever someone has written it since. A
    /// failure is laid to the version `through`.
    pub async fn findings(
        &self,
        (name, mut read): (&ObjectName, Result<AssessedObject<'_>, Interruption>),
        through: &str,
        judge: impl AsyncFn(AssessedObject<'_>) -> Result<Vec<Finding>, Interruption>,
    ) -> Vec<Finding> {
        for _ in 0..CONFLICT_TRIES {
            return match async { judge(read?).await }.await {
                Ok(findings) => findings,
                Err(Interruption::Stale | Interruption::NeedsDryRun) => {
                    read = self.read(name).await;
                    continue;
                }
                Err(Interruption::Failed(Failure::Deleted | Failure::Stopped)) => Vec::new(),
                Err(Interruption::Blocked(finding)) => vec![finding],
                Err(Interruption::Failed(failure)) => {
                    vec![failure.finding_for(&self.plan.resource, through)]
                }
            };
        }
        vec![Finding::Contended]
    }
}
