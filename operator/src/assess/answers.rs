//! Plans one object, asking the server whatever the plan needs to know.

use std::{cell::RefCell, collections::BTreeMap};

use json_patch::{PatchOperation, jsonptr::Pointer};
use serde_json::json;

use super::Page;
use crate::{
    cluster::{Cluster, Detail, Failure, Objects},
    fields::patch,
    plan::{
        Due, Evidence, Finding, Mode, ObjectMetadata, ObjectName, ObjectPlan, Question, Rehearsal,
        Severity, VersionPlan, View,
        mapping::{Answer, Mapping, ObjectPaths, Probe, RuleCache, UnreliableWebhook},
        plan_object, rehearse,
    },
};

/// A conversion that fails in a write still answers 200, so the client does not retry it.
const FAILED_PROBE_TRIES: usize = 3;

/// Why work on an object ended early.
#[derive(Debug)]
pub enum Interruption {
    /// The object has changed, and must be read and planned again.
    Stale,
    /// The plan needs dry runs, which are not allowed.
    NeedsDryRun,
    Blocked(Finding),
    Failed(Failure),
}

impl From<Failure> for Interruption {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Conflict(_) => Self::Stale,
            failure => Self::Failed(failure),
        }
    }
}

impl From<serde_json::Error> for Interruption {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<UnreliableWebhook> for Interruption {
    fn from(UnreliableWebhook: UnreliableWebhook) -> Self {
        Self::Failed(Failure::ConversionRefused)
    }
}

/// An object at one `resourceVersion`, and what is known of it.
pub struct AssessedObject<'a> {
    pub object: ObjectMetadata,
    pub evidence: Evidence,
    page: Option<&'a Page<'a>>,
}

impl<'a> AssessedObject<'a> {
    pub fn parse(
        json: &[u8],
        view: Option<&str>,
        page: Option<&'a Page<'a>>,
    ) -> serde_json::Result<Self> {
        let mut evidence = Evidence::default();
        if let Some(version) = view {
            evidence
                .views
                .insert(version.to_owned(), View::parse(json)?);
        }
        Ok(Self {
            object: ObjectMetadata::parse(json)?,
            evidence,
            page,
        })
    }

    /// Adds the object's content, as read through this version, to the evidence.
    pub async fn fetch_view(
        &mut self,
        objects: &Objects<'_>,
        version: &str,
    ) -> Result<(), Interruption> {
        if self.evidence.views.contains_key(version) {
            return Ok(());
        }
        let name = self.object.name();
        let listed = match self.page {
            Some(page) => page.other_view(objects, version, &name).await,
            None => None,
        };
        let view = match listed {
            Some(json) => View::parse(json.get().as_bytes())?,
            None => View::parse(&objects.get(version, &name, Detail::Content).await?)?,
        };
        if view.resource_version() != self.object.resource_version {
            return Err(Interruption::Stale);
        }
        self.evidence.views.insert(version.to_owned(), view);
        Ok(())
    }
}

pub struct Assessor<'a> {
    pub objects: Objects<'a>,
    pub plan: &'a VersionPlan,
    rules: RuleCache,
    mode: Mode,
    /// Whether each namespace is gone.
    namespaces: RefCell<BTreeMap<String, bool>>,
}

impl<'a> Assessor<'a> {
    pub fn new(cluster: &Cluster, plan: &'a VersionPlan, mode: Mode) -> Self {
        let objects = Objects {
            cluster: cluster.clone(),
            resource: &plan.resource,
        };
        Self {
            objects,
            plan,
            rules: RuleCache::default(),
            mode,
            namespaces: RefCell::default(),
        }
    }

    /// Fails if the namespace is gone. One that cannot be read is taken to exist.
    pub async fn confirm_namespace(&self, namespace: String) -> Result<(), Failure> {
        let known = self.namespaces.borrow().get(&namespace).copied();
        let is_gone = match known {
            Some(is_gone) => is_gone,
            None => !namespace.is_empty() && self.objects.cluster.lacks_namespace(&namespace).await,
        };
        self.namespaces.borrow_mut().insert(namespace, is_gone);
        if is_gone {
            Err(Failure::NamespaceGone)
        } else {
            Ok(())
        }
    }

    /// A notice if the conversion webhook cannot be called. A list can come from a cache and hide
    /// that.
    pub async fn dead_webhook(&self, name: &ObjectName) -> Option<Finding> {
        let resource = &self.plan.resource;
        let webhook = resource.webhook.as_ref()?;
        let may_convert =
            |version: &str| self.plan.possibly_stored().any(|stored| stored != version);
        for version in resource
            .versions
            .iter()
            .filter(|version| version.served && may_convert(&version.name))
        {
            let read = self
                .objects
                .get(&version.name, name, Detail::Metadata)
                .await;
            if let Err(Failure::ConversionDown) = read {
                return Some(Finding::ConversionUnreachable {
                    webhook: webhook.clone(),
                    severity: Severity::Notice,
                });
            }
        }
        None
    }

    pub async fn read(&self, name: &ObjectName) -> Result<AssessedObject<'static>, Interruption> {
        let view = self.plan.versions_to_read().first().copied();
        let detail = if view.is_some() {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let json = self
            .objects
            .get(view.unwrap_or(&self.plan.target), name, detail)
            .await?;
        Ok(AssessedObject::parse(&json, view, None)?)
    }

    pub async fn plan_object(
        &self,
        assessed: &mut AssessedObject<'_>,
        due: &Due,
    ) -> Result<ObjectPlan, Interruption> {
        loop {
            match plan_object(self.plan, &assessed.object, due, &assessed.evidence) {
                Ok(plan) => return Ok(plan),
                Err(Question::View(version)) => {
                    assessed.fetch_view(&self.objects, &version).await?
                }
                Err(_) if self.mode == Mode::Observe => return Err(Interruption::NeedsDryRun),
                Err(Question::Rehearsal(version)) => {
                    assessed.fetch_view(&self.objects, &version).await?;
                    let rehearsal = self.rehearse(assessed, &version).await?;
                    assessed.evidence.rehearsals.insert(version, rehearsal);
                }
                Err(Question::Mapping(version)) => {
                    for served in [&self.plan.target, &version]
                        .into_iter()
                        .filter(|v| self.plan.resource.serves(v))
                    {
                        assessed.fetch_view(&self.objects, served).await?;
                    }
                    let mapping = self.map(assessed, &version).await?;
                    assessed.evidence.mappings.insert(version, mapping);
                }
            }
        }
    }

    async fn rehearse(
        &self,
        assessed: &AssessedObject<'_>,
        version: &str,
    ) -> Result<Rehearsal, Interruption> {
        let dry_run = async |mut operations: Vec<PatchOperation>, endpoint| {
            let is_changed = !operations.is_empty();
            // Without entries the server has far fewer conversions to make.
            operations.push(patch::add(
                Pointer::from_static("/metadata/managedFields"),
                json!([{}]),
            ));
            match self
                .objects
                .dry_run_operations(
                    version,
                    &assessed.object,
                    operations,
                    endpoint,
                    Detail::Content,
                )
                .await
            {
                Ok(reply) => Ok(Ok(serde_json::from_slice(&reply)?)),
                Err(refusal @ (Failure::Invalid(_) | Failure::Denied(_))) => {
                    Ok(Err(refusal.finding_for(&self.plan.resource, version)))
                }
                // Webhooks refuse values that they cannot parse.
                Err(refusal @ Failure::ConversionRefused) if is_changed => {
                    Ok(Err(refusal.finding_for(&self.plan.resource, version)))
                }
                Err(failure) => Err(Interruption::from(failure)),
            }
        };
        let (Some(view), Some(defined)) = (
            assessed.evidence.views.get(version),
            self.plan.resource.version(version),
        ) else {
            return Err(Interruption::Stale);
        };
        rehearse(&view.content, defined, dry_run).await
    }

    async fn map(
        &self,
        assessed: &AssessedObject<'_>,
        version: &str,
    ) -> Result<Mapping, Interruption> {
        let AssessedObject {
            object, evidence, ..
        } = assessed;
        let content = |version: &str| evidence.views.get(version).map(|view| &view.content);
        let target = content(&self.plan.target).ok_or(Interruption::Stale)?;
        let paths = ObjectPaths::new(
            self.plan,
            version,
            &object.entries,
            target,
            content(version),
        );
        let confirm = async || {
            let now = ObjectMetadata::parse(
                &self
                    .objects
                    .get(&self.plan.target, &object.name(), Detail::Metadata)
                    .await?,
            )?;
            if now.resource_version == object.resource_version {
                Ok(())
            } else {
                Err(Interruption::Stale)
            }
        };
        self.rules
            .map(
                &paths,
                async |probe| self.probe(object, probe).await,
                confirm,
            )
            .await
    }

    async fn probe(&self, object: &ObjectMetadata, probe: Probe) -> Result<Answer, Interruption> {
        let target = &self.plan.target;
        let failure = match probe {
            Probe::Apply { content, endpoint } => {
                match self
                    .objects
                    .dry_run_apply(target, object, &content, endpoint)
                    .await
                {
                    Err(Failure::Conflict(conflicts)) if !conflicts.is_empty() => {
                        return Ok(Answer::Conflicts(conflicts));
                    }
                    // Conflicts are found first, so these mean that there was none.
                    Ok(())
                    | Err(Failure::Invalid(_) | Failure::Denied(_) | Failure::AdmissionDown(_)) => {
                        return Ok(Answer::Conflicts(Vec::new()));
                    }
                    Err(failure) => failure,
                }
            }
            Probe::Patch {
                operations,
                endpoint,
            } => {
                let mut tries = 0;
                loop {
                    tries += 1;
                    match self
                        .objects
                        .dry_run_operations(
                            target,
                            object,
                            operations.clone(),
                            endpoint,
                            Detail::Metadata,
                        )
                        .await
                    {
                        Ok(reply) => match Answer::to_patch(
                            &object.entries,
                            ObjectMetadata::parse(&reply)?.entries,
                            endpoint,
                        ) {
                            Answer::Unconvertible if tries < FAILED_PROBE_TRIES => {}
                            answer => return Ok(answer),
                        },
                        Err(Failure::Invalid(_) | Failure::Denied(_)) => {
                            return Ok(Answer::Invalid);
                        }
                        Err(failure) => break failure,
                    }
                }
            }
        };
        match failure {
            Failure::ConversionRefused | Failure::Internal(_) => Ok(Answer::Unconvertible),
            failure => Err(failure.into()),
        }
    }
}
