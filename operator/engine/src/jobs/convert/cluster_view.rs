//! Answers what the conversion of a file asks about the cluster. Most files ask nothing, and there
//! need be no cluster.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use futures::future::LocalBoxFuture;
use restow_core::{
    files::ClusterView,
    findings::PathList,
    manifest::Relation,
    model::{Crd, Options, Resource, VersionPlan},
};
use restow_fields::digest;
use serde_json::Value;

use crate::{
    cluster::{Cluster, Failure},
    jobs::repair::LiveObjects,
};

type Converted = Option<Result<Value, PathList>>;

/// Notes each question that it cannot answer yet. The file is converted again once it can.
pub struct LazyCluster<'a> {
    connect: RefCell<Option<LocalBoxFuture<'a, Result<Cluster, String>>>>,
    cluster: RefCell<Option<Cluster>>,
    /// Why the cluster was of no help.
    pub failure: RefCell<Option<String>>,
    crds: RefCell<BTreeMap<String, Option<Crd>>>,
    /// By the digest of the manifest, for one file.
    manifests: RefCell<BTreeMap<u64, Converted>>,
    questions: RefCell<Vec<Question>>,
}

enum Question {
    Crd(String),
    Manifest {
        crd: String,
        manifest: Value,
        target: String,
    },
}

impl<'a> LazyCluster<'a> {
    pub fn new(connect: LocalBoxFuture<'a, Result<Cluster, String>>) -> Self {
        Self {
            connect: RefCell::new(Some(connect)),
            cluster: RefCell::default(),
            failure: RefCell::default(),
            crds: RefCell::default(),
            manifests: RefCell::default(),
            questions: RefCell::default(),
        }
    }

    /// Gives whether there were any.
    pub(super) async fn answer_questions(&self) -> bool {
        let questions = self.questions.take();
        if questions.is_empty() {
            self.manifests.take();
            return false;
        }
        if let Some(connect) = self.connect.take() {
            match connect.await {
                Ok(cluster) => drop(self.cluster.replace(Some(cluster.first_contact()))),
                Err(cause) => drop(self.failure.replace(Some(cause))),
            }
        }
        for question in questions {
            match question {
                Question::Crd(name) if self.crds.borrow().contains_key(&name) => {}
                Question::Crd(name) => {
                    let crd = self
                        .ask(async |cluster| Ok(Some(cluster.crd(&name).await?.0)))
                        .await;
                    self.crds.borrow_mut().insert(name, crd);
                }
                Question::Manifest {
                    crd,
                    manifest,
                    target,
                } => {
                    let crd = self.crds.borrow().get(&crd).cloned().flatten();
                    let converted = self
                        .ask(async |cluster| convert(cluster, crd, &manifest, target).await)
                        .await;
                    self.manifests
                        .borrow_mut()
                        .insert(digest(&manifest), converted);
                }
            }
        }
        true
    }

    /// A cluster that has failed once is not asked again.
    async fn ask<T>(
        &self,
        ask: impl AsyncFnOnce(&Cluster) -> Result<Option<T>, Failure>,
    ) -> Option<T> {
        let cluster = self.cluster.borrow().clone()?;
        ask(&cluster).await.unwrap_or_else(|failure| {
            if !matches!(failure, Failure::Deleted) {
                self.failure.replace(Some(failure.to_string()));
                self.cluster.take();
            }
            None
        })
    }
}

async fn convert(
    cluster: &Cluster,
    crd: Option<Crd>,
    manifest: &Value,
    target: String,
) -> Result<Converted, Failure> {
    let Some(Crd {
        resource, stored, ..
    }) = crd
    else {
        return Ok(None);
    };
    let from = resource.version_in(manifest["apiVersion"].as_str().unwrap_or_default());
    if resource.webhook.is_none() || !resource.serves(from) || !resource.serves(&target) {
        return Ok(None);
    }
    let plan = VersionPlan::new(resource, stored, target, Options::default());
    let live = LiveObjects::of_any_client(cluster, &plan);
    let convert = || live.convert(manifest, "default", Relation::Earlier);
    if let Err(wanted) = convert() {
        live.read(vec![wanted]).await?;
    }
    Ok(convert()
        .ok()
        .filter(|converted| converted.is_ok() || live.has_found_any()))
}

impl ClusterView for LazyCluster<'_> {
    fn resource(&self, crd: &str) -> Option<Rc<Resource>> {
        let known = self
            .crds
            .borrow()
            .get(crd)
            .map(|it| Some(it.as_ref()?.resource.clone()));
        if known.is_none() {
            self.questions
                .borrow_mut()
                .push(Question::Crd(crd.to_owned()));
        }
        known.flatten()
    }

    fn through_webhook(&self, crd: &str, manifest: &Value, target: &str) -> Converted {
        self.resource(crd)?;
        let known = self.manifests.borrow().get(&digest(manifest)).cloned();
        known.unwrap_or_else(|| {
            let (crd, target) = (crd.to_owned(), target.to_owned());
            let question = Question::Manifest {
                crd,
                manifest: manifest.clone(),
                target,
            };
            self.questions.borrow_mut().push(question);
            None
        })
    }
}
