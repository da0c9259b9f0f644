//! Asks the running webhook about every object, while the new version is served and not stored.
//!
//! The judge is the one that a migration uses, with a round trip in place of each rehearsal.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use json_patch::{PatchOperation, jsonptr::Pointer};
use restow_core::{
    findings::{
        EntryFinding, Finding, FindingGroup, FindingGroups, PathList, ReleaseFinding, Severity,
        UpgradeFinding, ValueFinding, WebhookFinding,
    },
    model::{Crd, Endpoint, Mode, ObjectName, Resource, Version, owned_by},
    release::{Definition, Upgrade, united_root, validation::NewRules},
    webhook::{Conversion, Trip, ValueCheck, ValueRules},
};
use restow_fields::{Schema, ValuePath, missing_required, mistyped, patch, pruned};
use serde_json::{Value, json};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use super::{
    UpgradeJob,
    round_trip::{RoundTrips, has_round_trip_entries},
};
use crate::{
    assess::{
        AssessedObject, Assessor, Interruption, Pager, is_refusal, list_finding,
        with_own_generate_name,
    },
    cluster::{Detail, Failure},
};

const MAX_ASKED_AGAIN: usize = 10_000;
const POLL: Duration = Duration::from_millis(250);
/// How long a webhook may be out of reach, as it is until its `caBundle` is injected.
const WEBHOOK_GRACE: Duration = Duration::from_secs(10);

struct ConversionCheck<'a> {
    assessor: Assessor<'a>,
    /// `None` in a dry run.
    trips: Option<RoundTrips<'a>>,
    /// As it is served now, and as the release has it.
    new: &'a Version,
    released: &'a Version,
    /// Given if restow's own rules can say that the new version takes an object, as nothing else has
    /// a say in that.
    own_rules: Option<Option<NewRules>>,
    has_asked_server: Cell<bool>,
    /// By each served version that an object may be stored in.
    rules: BTreeMap<&'a str, ValueRules>,
}

impl UpgradeJob<'_> {
    fn own_rules(&self, schema: &Value, resource: &Resource) -> Option<Option<NewRules>> {
        let has_cel = |schema: &Schema| !schema.rules.is_empty();
        let mut all = resource.versions.iter().map(|it| &it.schema);
        let has_cel = all.any(|root| has_cel(root) || root.places().into_values().any(has_cel));
        let is_enough =
            self.sweep.mode == Mode::Write && !has_cel && !self.admission.can_match(resource);
        is_enough.then(|| NewRules::between(&united_root(&[schema]), schema))
    }

    pub(super) async fn check_conversion(
        &self,
        trial: &Definition,
        next: &Crd,
    ) -> Result<Vec<FindingGroup>, Failure> {
        let (plan, name) = (self.plan_of_trial(&trial.crd()?), next.resource.storage());
        let (Some(new), Some(released)) =
            (plan.resource.version(name), next.resource.version(name))
        else {
            return Err(Failure::PathGone);
        };
        let old =
            (plan.possibly_stored()).filter(|old| *old != name && plan.resource.can_read(old));
        let trips = || RoundTrips::new(self.cluster, &plan, self.sweep.backup.as_deref());
        let check = ConversionCheck {
            assessor: Assessor::new(self.cluster, &plan, Mode::DryRun),
            trips: (self.sweep.mode == Mode::Write).then(trips),
            new,
            released,
            own_rules: self.own_rules(trial.schema(name), &plan.resource),
            has_asked_server: Cell::new(false),
            rules: old.map(|old| (old, ValueRules::default())).collect(),
        };
        let found = async {
            let (names, version) = (check.assessor.first_objects().await?, name.to_owned());
            if names.is_empty() {
                return Ok(vec![
                    Finding::from(UpgradeFinding::NothingToConvert { version }).into(),
                ]);
            }
            let Some(cause) = check.refusal_of_all(names).await? else {
                return check.all_objects(self.sweep.concurrency).await;
            };
            let (now, options) = (&trial.before_trial().crd()?, &plan.options);
            let paths =
                Upgrade { now, next }.paths_that_need_webhook(&[].into(), &options.allow_loss);
            let refused = WebhookFinding::VersionRefused {
                version,
                cause: Box::new(cause),
                severity: Severity::Blocker,
                needed_for: next
                    .resource
                    .webhook
                    .is_none()
                    .then(|| paths.into_iter().collect()),
            };
            Ok(vec![Finding::from(refused).into()])
        };
        match found.await {
            Err(Failure::Stopped) => Err(Failure::Stopped),
            Err(failure) => Ok(vec![list_finding(&plan, &failure, None).into()]),
            found => found,
        }
    }
}

impl ConversionCheck<'_> {
    /// Finds a webhook that does not know the version at once: a list through that version would
    /// wait for a cache that never fills.
    async fn refusal_of_all(&self, names: Vec<ObjectName>) -> Result<Option<Finding>, Failure> {
        let (Assessor { objects, plan, .. }, version) = (&self.assessor, &self.new.name);
        let (started, mut refusal) = (Instant::now(), None);
        for name in names {
            let failure = loop {
                let waited = started.elapsed();
                match objects.get(version, &name, Detail::Content).await {
                    Ok(_) | Err(Failure::Deleted) => return Ok(None),
                    Err(Failure::PathGone) if waited < objects.cluster.patience() => {}
                    Err(Failure::ConversionDown(_))
                        if waited < objects.cluster.patience().min(WEBHOOK_GRACE) => {}
                    Err(
                        failure @ (Failure::ConversionDown(_)
                        | Failure::ConversionRefused(_)
                        | Failure::Internal(..)),
                    ) => break failure,
                    Err(failure) => return Err(failure),
                }
                objects.cluster.unless_stopped(sleep(POLL)).await?;
            };
            if refusal.is_none() {
                let mut cause = [failure.finding_for(&plan.resource, version)];
                self.assessor.mask_refusals(&name, &mut cause).await;
                refusal = cause.into_iter().next();
            }
        }
        Ok(refusal)
    }

    async fn all_objects(&self, concurrency: usize) -> Result<Vec<FindingGroup>, Failure> {
        let Assessor { objects, plan, .. } = &self.assessor;
        let views = self.rules.keys().copied().chain([self.new.name.as_str()]);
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
            let is_refused =
                |it: &Finding| matches!(it, Finding::Value(ValueFinding::RehearsalRefused { .. }));
            let may_pass = findings
                .iter()
                .all(|it| it.severity() < Severity::StopsSweep);
            if findings.iter().any(is_refused)
                && may_pass
                && doubtful.borrow().len() < MAX_ASKED_AGAIN
            {
                doubtful.borrow_mut().push(name.clone());
            } else {
                note(name, findings).await;
            }
        };
        let listed = pager.for_each(concurrency, visit).await;
        // The server can refuse one object's trip, while a later one teaches the rules that it needs.
        let again = async |name: ObjectName| {
            note(
                &name,
                self.object(&name, self.assessor.read(&name).await).await,
            )
            .await;
        };
        stream::iter(doubtful.take())
            .for_each_concurrent(concurrency, again)
            .await;
        let found = groups.take().list();
        // Damage stops the run, and must be told all the same.
        if found
            .iter()
            .all(|it| it.finding.severity() < Severity::StopsSweep)
        {
            listed.and(objects.cluster.check_running())?;
        }
        Ok(found)
    }

    async fn object(
        &self,
        name: &ObjectName,
        read: Result<AssessedObject<'_>, Interruption>,
    ) -> Vec<Finding> {
        let has_entries = Cell::new(false);
        let judge = async |assessed: AssessedObject<'_>| {
            has_entries.set(has_entries.get() || has_round_trip_entries(&assessed.object));
            self.judge(assessed, &has_entries).await
        };
        let mut findings = self
            .assessor
            .findings((name, read), &self.new.name, judge)
            .await;
        if let Some(trips) = self.trips.as_ref().filter(|_| has_entries.get()) {
            findings.extend(trips.end(name).await);
        }
        findings
    }

    /// It sets `has_entries` once the object may have been given those for a round trip.
    async fn judge(
        &self,
        mut assessed: AssessedObject<'_>,
        has_entries: &Cell<bool>,
    ) -> Result<Vec<Finding>, Interruption> {
        let Assessor { objects, plan, .. } = &self.assessor;
        let new = self.new.name.as_str();
        for version in self.rules.keys().copied().chain([new]) {
            assessed.fetch_view(objects, version).await?;
        }
        let (name, views) = (assessed.object.name(), &assessed.evidence.views);
        let (converted, begun) = (&views[new].content, OnceCell::new());
        let mut findings = Vec::new();
        for (old, rules) in &self.rules {
            let conversion = Conversion {
                from: plan.resource.version(old).ok_or(Interruption::Stale)?,
                to: self.new,
                content: &views[*old].content,
                converted: Some(converted),
                owned: &owned_by(&assessed.object.entries),
                trip: Trip::ForAnEntry,
            };
            let rehearse = async |change, _| {
                let Some(trips) = &self.trips else {
                    return Ok(Err(Finding::RefusalsNotForeseen));
                };
                has_entries.set(true);
                let begin = async || trips.begin(&name, self.new).await;
                let blockers = begun.get_or_init(begin).await.iter().cloned();
                match blockers.max_by_key(Finding::severity) {
                    None => self.round_trip(trips, &conversion, (&name, change)).await,
                    // A webhook that passes on a field which the new version lacks allows no entry
                    // in that version. The migration, whose entries are all in one, is not hindered.
                    Some(refusal @ Finding::Entry(EntryFinding::EntriesWouldChange)) => {
                        Ok(Err(refusal))
                    }
                    Some(blocker) => Err(Interruption::Blocked(blocker)),
                }
            };
            findings.extend(self.findings(old, conversion.check(rules, rehearse).await?));
            if views[*old].outgrows_etcd_as(converted, &self.released.schema) {
                findings.push(Finding::TooLarge);
            }
        }
        let dropped = pruned(converted, &self.released.schema).into_iter();
        let lost =
            dropped.map(|path| ValuePath::new(&path, &self.new.schema, &self.released.schema));
        let by_release = ValueCheck {
            lost: lost.collect(),
            ..ValueCheck::default()
        };
        findings.extend(self.findings(new, by_release));
        // Only a dry run finds it closed, on the way back from `--prepare`.
        if self.new.is_closed || self.is_surely_valid(converted) {
            return Ok(findings);
        }
        // This meets the new version's validation and admission.
        let without_entries =
            patch::add(Pointer::from_static("/metadata/managedFields"), json!([{}]));
        match objects
            .dry_run_probe(new, &name, vec![without_entries], Endpoint::Main)
            .await
        {
            Ok(_) => self.has_asked_server.set(true),
            Err(failure @ (Failure::Deleted | Failure::Stopped)) => return Err(failure.into()),
            Err(failure) => findings.push(failure.finding_for(&plan.resource, new)),
        }
        Ok(findings)
    }

    fn is_surely_valid(&self, converted: &Value) -> bool {
        let Some(rules) = self
            .own_rules
            .as_ref()
            .filter(|_| self.has_asked_server.get())
        else {
            return false;
        };
        let judgement = rules
            .as_ref()
            .map(|it| it.judge(converted))
            .unwrap_or_default();
        judgement.broken.is_empty()
            && judgement.not_evaluated.is_empty()
            && missing_required(converted, &self.new.schema).is_empty()
            && mistyped(converted, &self.new.schema).is_empty()
    }

    async fn round_trip(
        &self,
        trips: &RoundTrips<'_>,
        conversion: &Conversion<'_>,
        (name, change): (&ObjectName, Option<PatchOperation>),
    ) -> Result<Result<Value, Finding>, Interruption> {
        let (mut content, is_changed) = (conversion.content.clone(), change.is_some());
        json_patch::patch(&mut content, change.as_slice()).map_err(|_| Interruption::Stale)?;
        let make = async |content: &Value| match trips.make(conversion.from, name, content).await {
            Ok(reply) => Ok(Ok(with_own_generate_name(reply, Some(conversion.content)))),
            Err(failure) if is_refusal(&failure, is_changed) => {
                let resource = &self.assessor.plan.resource;
                Ok(Err(failure.finding_for(resource, &conversion.from.name)))
            }
            Err(failure) => Err(Interruption::from(failure)),
        };
        match make(&content).await? {
            Err(refusal) => match conversion.with_other_members(content, &refusal) {
                Some(other) => Ok(make(&other).await?.or(Err(refusal))),
                None => Ok(Err(refusal)),
            },
            reply => Ok(reply),
        }
    }

    fn findings(&self, old: &str, check: ValueCheck) -> Vec<Finding> {
        let version = || self.new.name.clone();
        let lost = |paths| {
            ReleaseFinding::ReleaseDropsValues {
                version: version(),
                paths,
            }
            .into()
        };
        let changed = |paths| {
            UpgradeFinding::ValuesChanged {
                version: version(),
                paths,
            }
            .into()
        };
        let unproven = |paths| match check.refusal.clone().filter(|_| self.trips.is_some()) {
            Some(refusal) => ValueFinding::RehearsalRefused {
                version: old.to_owned(),
                paths,
                cause: Box::new(refusal),
            }
            .into(),
            None => UpgradeFinding::ValuesNotTraced {
                version: version(),
                paths,
            }
            .into(),
        };
        let sorts: [(_, &dyn Fn(PathList) -> Finding); 3] = [
            (check.lost, &lost),
            (check.changed, &changed),
            (check.unproven, &unproven),
        ];
        let (mut findings, mut accepted) = (Vec::new(), BTreeSet::new());
        for (paths, finding) in sorts {
            let (allowed, others) =
                ValuePath::partition(paths, &self.assessor.plan.options.allow_loss);
            accepted.extend(allowed);
            findings.extend(PathList::unless_empty(others).map(finding));
        }
        let accepted = PathList::unless_empty(accepted);
        findings.extend(accepted.map(|paths| ValueFinding::LossAccepted { paths }.into()));
        findings
    }
}
