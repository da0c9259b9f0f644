//! Plans one object, asking the server whatever the plan needs to know.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use restow_core::{
    findings::{Finding, ServerMessage},
    model::{Mode, ObjectMetadata, ObjectName, VersionPair, VersionPlan, View},
    rewrite::{Due, Evidence, ObjectPlan, Question, plan_object},
    webhook::{ValueRules, owners::Learner},
};

use super::Page;
use crate::cluster::{Cluster, Detail, Failure, Objects};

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

/// Plans the objects of one resource, and asks the server what a plan needs to know.
pub struct Assessor<'a> {
    pub objects: Objects<'a>,
    pub plan: &'a VersionPlan,
    pub(super) rules: WebhookRules,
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
            rules: WebhookRules::default(),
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

    /// Takes the object's values out of what a webhook said about it, so that this can be shown.
    pub async fn mask_refusals(&self, name: &ObjectName, findings: &mut [Finding]) {
        let refusals = Vec::from_iter(findings.iter_mut().filter_map(Finding::refusal_mut));
        let has_message = refusals
            .iter()
            .any(|refusal| refusal.message != ServerMessage::None);
        let objects = Objects {
            cluster: self.objects.cluster.without_retries(),
            ..self.objects.clone()
        };
        let mut views = Vec::new();
        for version in &self.plan.resource.versions {
            if has_message
                && version.served
                && self.plan.resource.may_quote_webhooks()
                && let Ok(json) = objects.get(&version.name, name, Detail::Content).await
                && let Ok(view) = View::parse(&json)
            {
                views.push((view.content, &version.schema));
            }
        }
        for refusal in refusals {
            refusal.message.mask(&views);
        }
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

    async fn fetch_readable_views(
        &self,
        assessed: &mut AssessedObject<'_>,
        versions: [&String; 2],
    ) -> Result<(), Interruption> {
        for version in versions {
            if self.plan.resource.can_read(version) {
                assessed.fetch_view(&self.objects, version).await?;
            }
        }
        Ok(())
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
                Err(Question::Values(pair)) => {
                    self.fetch_readable_views(assessed, [&pair.from, &pair.to])
                        .await?;
                    let check = self.check_values(assessed, &pair).await?;
                    assessed.evidence.values.insert(pair, check);
                }
                Err(Question::Mapping(version)) => {
                    self.fetch_readable_views(assessed, [&version, &self.plan.target])
                        .await?;
                    let mapping = self.map(assessed, &version).await?;
                    assessed.evidence.mappings.insert(version, mapping);
                }
            }
        }
    }
}

/// What a sweep has learned about the webhook so far.
#[derive(Default)]
pub struct WebhookRules {
    pub(super) values: RefCell<BTreeMap<VersionPair, Rc<ValueRules>>>,
    /// By old version.
    pub(super) owners: RefCell<BTreeMap<String, Rc<Learner>>>,
}
