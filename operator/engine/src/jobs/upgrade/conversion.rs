//! Asks the running webhook about every object, while the new version is served and not stored.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use json_patch::{PatchOperation, jsonptr::Pointer};
use restow_core::{
    findings::{
        Finding, FindingGroup, FindingGroups, PathList, ReleaseFinding, UpgradeFinding,
        ValueFinding,
    },
    model::{Crd, Endpoint, Entry, Mode, ObjectName, Version, owned_by},
    webhook::{Conversion, Foresight, ValueCheck},
};
use restow_fields::{FieldSet, Step, ValuePath, patch, pruned};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::UpgradeJob;
use crate::{
    assess::{AssessedObject, Assessor, Interruption, Pager, list_finding},
    cluster::{Detail, Failure},
    jobs::check::take_accepted,
};

const MAX_ASKED_AGAIN: usize = 10_000;
const POLL: Duration = Duration::from_millis(250);
/// How long a webhook may be out of reach, as it is until its `caBundle` is injected.
const WEBHOOK_GRACE: Duration = Duration::from_secs(10);
const WITNESS: &str = "restow-witness";

struct ConversionCheck<'a> {
    assessor: Assessor<'a>,
    /// As it is served now, and as the release has it.
    new: &'a Version,
    released: &'a Version,
    /// By each served version that an object may be stored in.
    foresight: BTreeMap<&'a str, Foresight>,
}

impl UpgradeJob<'_> {
    pub(super) async fn check_conversion(
        &self,
        now: &Crd,
        next: &Crd,
    ) -> Result<Vec<FindingGroup>, Failure> {
        let (plan, name) = (
            now.version_plan(self.options.clone()),
            next.resource.storage(),
        );
        let (Some(new), Some(released)) = (now.resource.version(name), next.resource.version(name))
        else {
            return Err(Failure::PathGone);
        };
        let old = plan
            .possibly_stored()
            .filter(|old| *old != name && now.resource.can_read(old));
        let check = ConversionCheck {
            assessor: Assessor::new(self.cluster, &plan, Mode::DryRun),
            new,
            released,
            foresight: old.map(|old| (old, Foresight::default())).collect(),
        };
        let found = match check.first_objects().await {
            Ok(None) => check.all_objects(self.sweep.concurrency).await,
            Ok(Some(finding)) => Ok(vec![Finding::from(finding).into()]),
            Err(failure) => Err(failure),
        };
        match found {
            Err(Failure::Stopped) => Err(Failure::Stopped),
            Err(failure) => Ok(vec![list_finding(&plan, &failure, None).into()]),
            Ok(mut found) => {
                let accepted = take_accepted(&mut found, self.accepted, &now.name);
                Ok([found, accepted].concat())
            }
        }
    }
}

impl ConversionCheck<'_> {
    /// Finds a webhook that does not know the version at once: a list through that version would
    /// wait for a cache that never fills.
    async fn first_objects(&self) -> Result<Option<UpgradeFinding>, Failure> {
        let Assessor { objects, plan, .. } = &self.assessor;
        let version = self.new.name.clone();
        let page = Pager::new(objects.clone(), plan, Vec::new(), String::new())
            .next()
            .await?;
        let (started, mut refusal) = (Instant::now(), None);
        for (name, _) in page.into_iter().flat_map(|page| page.items) {
            let failure = loop {
                let waited = started.elapsed();
                match objects.get(&version, &name, Detail::Content).await {
                    Ok(_) | Err(Failure::Deleted) => return Ok(None),
                    Err(Failure::PathGone) if waited < objects.cluster.patience() => {}
                    Err(Failure::ConversionDown)
                        if waited < objects.cluster.patience().min(WEBHOOK_GRACE) => {}
                    Err(
                        failure @ (Failure::ConversionDown
                        | Failure::ConversionRefused(_)
                        | Failure::Internal(_)),
                    ) => break failure,
                    Err(failure) => return Err(failure),
                }
                objects.cluster.unless_stopped(sleep(POLL)).await?;
            };
            refusal.get_or_insert((name, failure));
        }
        let Some((name, failure)) = refusal else {
            return Ok(Some(UpgradeFinding::NothingToConvert { version }));
        };
        let mut cause = [failure.finding_for(&plan.resource, &version)];
        self.assessor.mask_refusals(&name, &mut cause).await;
        let [cause] = cause.map(Box::new);
        Ok(Some(UpgradeFinding::ControllerComesFirst {
            version,
            cause,
        }))
    }

    async fn all_objects(&self, concurrency: usize) -> Result<Vec<FindingGroup>, Failure> {
        let Assessor { objects, plan, .. } = &self.assessor;
        let views = self
            .foresight
            .keys()
            .copied()
            .chain([self.new.name.as_str()]);
        let pager = Pager::new(objects.clone(), plan, views.collect(), String::new());
        let (groups, doubtful) = (
            RefCell::new(FindingGroups::default()),
            RefCell::new(Vec::new()),
        );
        let note = async |name: &ObjectName, mut findings: Vec<Finding>| {
            self.assessor.mask_refusals(name, &mut findings).await;
            groups.borrow_mut().add(Some(name), &findings);
        };
        let visit = async |name: &ObjectName, listed: Result<AssessedObject<'_>, _>| {
            let findings = self.object(name, listed).await;
            if findings.iter().any(Finding::can_be_accepted)
                && doubtful.borrow().len() < MAX_ASKED_AGAIN
            {
                doubtful.borrow_mut().push(name.clone());
            } else {
                note(name, findings).await;
            }
        };
        pager.for_each(concurrency, visit).await?;
        // A field can be immutable in one object, and teach its rule in a later one.
        stream::iter(doubtful.take())
            .for_each_concurrent(concurrency, async |name| {
                note(
                    &name,
                    self.object(&name, self.assessor.read(&name).await).await,
                )
                .await;
            })
            .await;
        objects.cluster.check_running()?;
        Ok(groups.take().list())
    }

    async fn object(
        &self,
        name: &ObjectName,
        read: Result<AssessedObject<'_>, Interruption>,
    ) -> Vec<Finding> {
        let judge = async |assessed: AssessedObject<'_>| self.judge(assessed).await;
        self.assessor
            .findings((name, read), &self.new.name, judge)
            .await
    }

    async fn judge(&self, mut assessed: AssessedObject<'_>) -> Result<Vec<Finding>, Interruption> {
        let Assessor { objects, plan, .. } = &self.assessor;
        let new = self.new.name.as_str();
        for version in self.foresight.keys().copied().chain([new]) {
            assessed.fetch_view(objects, version).await?;
        }
        let (name, views) = (assessed.object.name(), &assessed.evidence.views);
        let converted = &views[new].content;
        let mut findings = Vec::new();
        for (old, foresight) in &self.foresight {
            let conversion = Conversion {
                from: plan.resource.version(old).ok_or(Interruption::Stale)?,
                to: self.new,
                content: &views[*old].content,
                converted: Some(converted),
                owned: &owned_by(&assessed.object.entries),
            };
            let dry_run =
                async |change, witness: &FieldSet| self.probe(old, &name, change, witness).await;
            findings.extend(self.findings(foresight.check(&conversion, dry_run).await?));
        }
        let dropped = pruned(converted, &self.released.schema).into_iter();
        findings.extend(
            self.findings(ValueCheck {
                lost: dropped
                    .map(|path| ValuePath::new(&path, &self.new.schema, &self.released.schema))
                    .collect(),
                ..ValueCheck::default()
            }),
        );
        // This meets the new version's validation and admission, and the webhook's way back.
        let without_entries =
            patch::add(Pointer::from_static("/metadata/managedFields"), json!([{}]));
        if let Err(failure) = objects
            .dry_run_probe(new, &name, vec![without_entries], Endpoint::Main)
            .await
        {
            match failure {
                Failure::Deleted | Failure::Stopped => return Err(failure.into()),
                _ => findings.push(failure.finding_for(&plan.resource, new)),
            }
        }
        Ok(findings)
    }

    async fn probe(
        &self,
        old: &str,
        name: &ObjectName,
        change: Option<PatchOperation>,
        witness: &FieldSet,
    ) -> Result<Option<FieldSet>, Failure> {
        let Assessor { objects, plan, .. } = &self.assessor;
        // No change takes this from it, so a witness that is gone means a failed conversion.
        let mut fields = FieldSet::from_iter([["metadata", "name"].map(Step::field)]);
        fields.unite(witness);
        let witness = Entry::applied(WITNESS, plan.resource.api_version(&self.new.name), fields);
        match objects
            .dry_run_with_witness(old, name, change, &witness)
            .await
        {
            Ok(reply) => Ok(reply
                .entries
                .into_iter()
                .find(|entry| entry.manager == WITNESS)
                .map(|entry| entry.fields)),
            Err(
                Failure::Invalid(_)
                | Failure::Denied(..)
                | Failure::ConversionRefused(_)
                | Failure::Internal(_),
            ) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    fn findings(&self, check: ValueCheck) -> Vec<Finding> {
        type Blocker = fn(String, PathList) -> Finding;
        let sorts: [(_, Blocker); 3] = [
            (check.lost, |version, paths| {
                Finding::Release(ReleaseFinding::ReleaseDropsValues { version, paths })
            }),
            (check.changed, |version, paths| {
                UpgradeFinding::ValuesMerged { version, paths }.into()
            }),
            (check.unproven, |version, paths| {
                UpgradeFinding::ValuesNotTraced { version, paths }.into()
            }),
        ];
        let (mut findings, mut accepted) = (Vec::new(), BTreeSet::new());
        for (paths, blocker) in sorts {
            let (allowed, lost) =
                ValuePath::partition(paths, &self.assessor.plan.options.allow_loss);
            accepted.extend(allowed);
            findings.extend(
                PathList::unless_empty(lost).map(|paths| blocker(self.new.name.clone(), paths)),
            );
        }
        findings.extend(
            PathList::unless_empty(accepted)
                .map(|paths| Finding::Value(ValueFinding::LossAccepted { paths })),
        );
        findings
    }
}
