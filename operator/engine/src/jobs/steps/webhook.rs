//! Takes a conversion webhook out of a CRD in which no value needs it.

use std::{cell::RefCell, collections::BTreeSet};

use restow_core::{
    findings::{Finding, FindingGroup, PathList, WebhookFinding},
    model::{Crd, Mode, Options},
    release::{Closure, Definition},
};
use restow_fields::{changes, display_path};

use super::Wait;
use crate::{
    assess::{AssessedObject, Assessor},
    cluster::{Cluster, Failure},
    sweep::SweepSettings,
    write::crd_editor::{CrdEditor, EditError},
};

type Names = BTreeSet<String>;

/// The work of `--drop-webhook`, for one CRD.
pub struct WebhookRemoval<'a> {
    pub editor: CrdEditor<'a>,
    /// Of these, it stops serving those that are unsafe without the webhook.
    pub retire: &'a Names,
    /// The paths for which the schemas need the webhook.
    pub needed_for: &'a dyn Fn(&Crd) -> Names,
    pub sweep: &'a SweepSettings,
    pub wait: Wait<'a>,
}

/// Why the CRD's webhook fails whatever the object, if it does.
pub async fn webhook_failure(cluster: &Cluster, crd: &Crd) -> Option<Finding> {
    crd.resource.webhook.as_ref()?;
    let plan = crd.version_plan(Options::default());
    let assessor = Assessor::new(cluster, &plan, Mode::Observe);
    match assessor.first_objects().await {
        Ok(names) => assessor.dead_webhook(names.first()?).await,
        Err(down @ Failure::ConversionDown(_)) => {
            Some(down.finding_for(&plan.resource, &plan.target))
        }
        Err(_) => None,
    }
}

impl WebhookRemoval<'_> {
    /// Gives a notice that says what was done, or else the blockers. Those leave the CRD as it was.
    pub async fn run(&self) -> Vec<FindingGroup> {
        let as_groups = |error: EditError| Vec::from_iter(error.finding().map(Into::into));
        self.remove().await.unwrap_or_else(as_groups)
    }

    async fn remove(&self) -> Result<Vec<FindingGroup>, EditError> {
        let now = self.editor.cluster.definition(self.editor.name).await?;
        let blockers = self.needs(&now).await;
        if !now.has_webhook() || !blockers.is_empty() {
            return Ok(blockers);
        }
        let unserved = &now.crd()?.versions_that_need_webhook() & self.retire;
        let edit = |now: &Definition| now.without_webhook(&unserved);
        self.editor.try_out(edit).await?;
        if self.sweep.mode != Mode::Write {
            return Ok(vec![Finding::from(WebhookFinding::WouldBeDropped).into()]);
        }
        let closure = |_: &Definition| {
            Ok(Closure {
                versions: unserved.clone(),
                ..Closure::default()
            })
        };
        let take_away = async {
            let closed = self.editor.close(closure, self.wait).await?;
            let verified = match closed.verify(async |now| self.needs(now).await).await {
                Ok(verified) => verified,
                Err(blockers) => return Ok(blockers),
            };
            let left = self.editor.take_away(&verified, edit).await?;
            self.editor.confirm(&left.revision(), edit).await?;
            Ok(vec![Finding::from(WebhookFinding::Dropped).into()])
        };
        let outcome = take_away.await;
        self.editor.reopen().await?;
        outcome
    }

    async fn needs(&self, now: &Definition) -> Vec<FindingGroup> {
        let crd = match now.crd() {
            Ok(crd) if now.has_webhook() => crd,
            Ok(_) => return Vec::new(),
            Err(error) => return vec![Failure::from(error).finding().into()],
        };
        let needed = |paths, retire| Finding::from(WebhookFinding::StillNeeded { paths, retire });
        if let Some(paths) = PathList::unless_empty((self.needed_for)(&crd)) {
            let others = &crd.versions_that_need_webhook() - self.retire;
            let would_do = crd
                .paths_that_need_webhook(&(&others | self.retire))
                .is_empty();
            let retire = others.into_iter().filter(|_| would_do).collect();
            return vec![needed(paths, retire).into()];
        }
        if webhook_failure(self.editor.cluster, &crd).await.is_some() {
            return Vec::new();
        }
        let (paths, mut unread) = self.converted_values(&crd).await;
        unread.extend(PathList::unless_empty(paths).map(|paths| needed(paths, Vec::new()).into()));
        unread
    }

    /// A webhook can give values of one shape another meaning. While it answers, the objects show
    /// that. Gives those paths, and what has kept objects from being read.
    async fn converted_values(&self, crd: &Crd) -> (Names, Vec<FindingGroup>) {
        let (plan, paths) = (
            crd.version_plan(Options::default()),
            RefCell::new(Names::new()),
        );
        let served = plan
            .resource
            .versions
            .iter()
            .filter(|version| version.served);
        let alike = served.filter(|it| plan.resource.paths_unlike_storage(&it.name).is_empty());
        let versions = Vec::from_iter(alike.map(|version| version.name.as_str()));
        let compare = async |assessed: &AssessedObject<'_>| {
            let content = |version: &str| &assessed.evidence.views[version].content;
            for pair in versions.windows(2) {
                let schema = plan.resource.schema(pair[0]);
                let mut found = changes(content(pair[0]), content(pair[1]), schema);
                found.retain(|it| !it.is_in_metadata() && it.pointer.as_str() != "/apiVersion");
                (paths.borrow_mut()).extend(found.iter().map(|it| display_path(&it.path, schema)));
            }
        };
        if versions.len() < 2 {
            return Default::default();
        }
        let assessor = Assessor::new(self.editor.cluster, &plan, Mode::Observe);
        let unread = assessor
            .read_all((&versions, self.sweep.concurrency), compare)
            .await;
        (paths.take(), unread)
    }
}
