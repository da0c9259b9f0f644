//! Plans one object, asking the server whatever the plan needs to know.

use std::{cell::RefCell, collections::BTreeMap};

use serde_json::{Value, json};

use super::Page;
use crate::{
    cluster::{Cluster, Detail, Failure, Objects},
    plan::{
        Duty, Evidence, Finding, Object, ObjectName, Plan, Question, Rehearsal, Route, View,
        mapping::{Answer, Flaky, Mapping, Memory, Probe, Survey},
        plan, rehearse,
    },
};

/// A reply with erased entries means that a conversion failed on the way.
const ERASED_REPLY_TRIES: usize = 3;

/// Why work on an object ended early.
#[derive(Debug)]
pub enum Setback {
    /// The object has changed, and must be read and planned again.
    Stale,
    /// The plan needs dry runs, which are not allowed.
    NeedsDryRun,
    Blocked(Finding),
    Failed(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Conflict(_) => Self::Stale,
            failure => Self::Failed(failure),
        }
    }
}

impl From<serde_json::Error> for Setback {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Flaky> for Setback {
    fn from(Flaky: Flaky) -> Self {
        Self::Failed(Failure::Conversion { reached: true })
    }
}

/// An object at one `resourceVersion`, and what is known of it.
pub struct Subject<'a> {
    pub object: Object,
    pub evidence: Evidence,
    page: Option<&'a Page<'a>>,
}

impl<'a> Subject<'a> {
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
            object: Object::parse(json)?,
            evidence,
            page,
        })
    }
}

pub struct Assessor<'a> {
    pub objects: Objects<'a>,
    pub route: &'a Route,
    memory: Memory,
    may_dry_run: bool,
    /// Whether each namespace is gone.
    namespaces: RefCell<BTreeMap<String, bool>>,
}

impl<'a> Assessor<'a> {
    pub fn new(cluster: &Cluster, route: &'a Route, may_dry_run: bool) -> Self {
        let objects = Objects {
            cluster: cluster.clone(),
            crd: &route.crd,
        };
        Self {
            objects,
            route,
            memory: Memory::default(),
            may_dry_run,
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

    /// A notice if the conversion webhook cannot be called. A list can come from a cache and hide that.
    pub async fn dead_webhook(&self, name: &ObjectName) -> Option<Finding> {
        let crd = &self.route.crd;
        crd.webhook.as_ref()?;
        let may_convert =
            |version: &str| crd.stored_versions.iter().any(|stored| stored != version);
        for version in crd
            .versions
            .iter()
            .filter(|version| version.served && may_convert(&version.name))
        {
            let read = self
                .objects
                .get(&version.name, name, Detail::Metadata)
                .await;
            if let Err(failure @ Failure::Conversion { reached: false }) = read {
                return Some(Finding {
                    blocks: false,
                    ..failure.blocker(self.route, &version.name)
                });
            }
        }
        None
    }

    pub async fn read(&self, name: &ObjectName) -> Result<Subject<'static>, Setback> {
        let view = self.route.views().first().copied();
        let detail = if view.is_some() {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let json = self
            .objects
            .get(view.unwrap_or(&self.route.target), name, detail)
            .await?;
        Ok(Subject::parse(&json, view, None)?)
    }

    pub async fn plan(&self, subject: &mut Subject<'_>, duty: Duty<'_>) -> Result<Plan, Setback> {
        loop {
            match plan(self.route, &subject.object, duty, &subject.evidence) {
                Ok(plan) => return Ok(plan),
                Err(Question::View(version)) => self.fetch_view(subject, &version).await?,
                Err(_) if !self.may_dry_run => return Err(Setback::NeedsDryRun),
                Err(Question::Rehearsal(version)) => {
                    self.fetch_view(subject, &version).await?;
                    let rehearsal = self.rehearse(subject, &version).await?;
                    subject.evidence.rehearsals.insert(version, rehearsal);
                }
                Err(Question::Mapping(version)) => {
                    for served in [&self.route.target, &version]
                        .into_iter()
                        .filter(|v| self.route.crd.serves(v))
                    {
                        self.fetch_view(subject, served).await?;
                    }
                    let mapping = self.map(subject, &version).await?;
                    subject.evidence.mappings.insert(version, mapping);
                }
            }
        }
    }

    pub async fn fetch_view(
        &self,
        subject: &mut Subject<'_>,
        version: &str,
    ) -> Result<(), Setback> {
        if subject.evidence.views.contains_key(version) {
            return Ok(());
        }
        let name = subject.object.name();
        let listed = match subject.page {
            Some(page) => page.other_view(&self.objects, version, &name).await,
            None => None,
        };
        let view = match listed {
            Some(json) => View::parse(json.get().as_bytes())?,
            None => View::parse(&self.objects.get(version, &name, Detail::Content).await?)?,
        };
        if view.resource_version() != subject.object.resource_version {
            return Err(Setback::Stale);
        }
        subject.evidence.views.insert(version.to_owned(), view);
        Ok(())
    }

    async fn rehearse(&self, subject: &Subject<'_>, version: &str) -> Result<Rehearsal, Setback> {
        let dry_run = async |mut operations: Vec<Value>, status| {
            let is_changed = !operations.is_empty();
            // Without entries the server has far fewer conversions to make.
            operations.push(json!({"op": "add", "path": "/metadata/managedFields", "value": [{}]}));
            match self
                .objects
                .dry_run_operations(
                    version,
                    &subject.object,
                    operations,
                    status,
                    Detail::Content,
                )
                .await
            {
                Ok(reply) => Ok(Ok(serde_json::from_slice(&reply)?)),
                Err(refusal @ (Failure::Invalid(_) | Failure::Denied(_))) => {
                    Ok(Err(refusal.blocker(self.route, version)))
                }
                // Webhooks refuse values that they cannot parse.
                Err(refusal @ Failure::Conversion { reached: true }) if is_changed => {
                    Ok(Err(refusal.blocker(self.route, version)))
                }
                Err(failure) => Err(Setback::from(failure)),
            }
        };
        let (Some(view), Some(defined)) = (
            subject.evidence.views.get(version),
            self.route.crd.version(version),
        ) else {
            return Err(Setback::Stale);
        };
        rehearse(&view.content, defined, dry_run).await
    }

    async fn map(&self, subject: &Subject<'_>, version: &str) -> Result<Mapping, Setback> {
        let Subject {
            object, evidence, ..
        } = subject;
        let content = |version: &str| evidence.views.get(version).map(|view| &view.content);
        let target = content(&self.route.target).ok_or(Setback::Stale)?;
        let survey = Survey::new(
            self.route,
            version,
            &object.entries,
            target,
            content(version),
        );
        let confirm = async || {
            let now = Object::parse(
                &self
                    .objects
                    .get(&self.route.target, &object.name(), Detail::Metadata)
                    .await?,
            )?;
            if now.resource_version == object.resource_version {
                Ok(())
            } else {
                Err(Setback::Stale)
            }
        };
        self.memory
            .map(
                &survey,
                async |probe| self.probe(object, probe).await,
                confirm,
            )
            .await
    }

    async fn probe(&self, object: &Object, probe: Probe) -> Result<Answer, Setback> {
        let target = &self.route.target;
        let failure = match probe {
            Probe::Apply { content, status } => {
                match self
                    .objects
                    .dry_run_apply(target, object, &content, status)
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
            Probe::Patch { operations, status } => {
                let mut tries = 0;
                loop {
                    tries += 1;
                    match self
                        .objects
                        .dry_run_operations(
                            target,
                            object,
                            operations.clone(),
                            status,
                            Detail::Metadata,
                        )
                        .await
                    {
                        Ok(reply) => match Object::parse(&reply)?.entries {
                            entries if !entries.is_empty() => return Ok(Answer::Entries(entries)),
                            _ if tries == ERASED_REPLY_TRIES => return Ok(Answer::Unconvertible),
                            _ => {}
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
            Failure::Conversion { reached: true } | Failure::Internal(_) => {
                Ok(Answer::Unconvertible)
            }
            failure => Err(failure.into()),
        }
    }
}
