//! Whether a CRD's moves are due, and what the release makes of each moved object.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
};

use restow_core::{
    conversion::draft,
    findings::{Finding, FindingGroup, FindingGroups, MoveFinding, ReleaseFinding},
    model::{Crd, MOVE_VERSION, Mode, Options, View},
    release::{
        Comparison, Definition, MovePlan, MoveStage, MovedObject, Upgrade, input::Release, overlaid,
    },
};

use super::{Answer, Check, CheckQuestion, RefusedDefaults, content, rules::Validation};
use crate::{
    assess::{AssessedObject, Assessor},
    cluster::{Cluster, Failure},
    jobs::steps::webhook_failure,
};

/// Fails with the file and line of an old path that the cluster's CRD lacks.
pub async fn check_sources(cluster: &Cluster, release: &Release) -> Result<(), String> {
    for (name, conversions) in &release.conversions {
        // The check itself reports a CRD that cannot be read.
        let Ok(now) = cluster.definition(name).await else {
            continue;
        };
        if matches!(now.move_stage(), None | Some(MoveStage::TakenBack))
            && let Ok(today) = now.crd()
        {
            conversions.check_sources(Some(&today.resource))?;
        }
    }
    Ok(())
}

/// Whether a Conversion takes the place of the CRD's webhook. One that works is left to convert
/// objects that may be in several shapes, since it alone knows which one each is in.
pub async fn replaces_webhook(cluster: &Cluster, release: &Release, now: &Crd) -> bool {
    let conversions = release.conversions.get(&now.name);
    conversions.is_some_and(|it| it.released.webhook.is_none())
        && (!now.needs_trim() || webhook_failure(cluster, now).await.is_some())
}

impl Check<'_> {
    pub async fn due_moves(&self, name: &str) -> Result<Option<Rc<MovePlan>>, Failure> {
        let CheckQuestion::Release(release) = self.question else {
            return Ok(None);
        };
        let conversions = release.conversions.get(name);
        let Some(conversions) = conversions.filter(|it| it.released.webhook.is_none()) else {
            return Ok(None);
        };
        let now = self.cluster.definition(name).await?;
        let (crd, plan) = (now.crd()?, Rc::new(MovePlan::new(conversions, &now)?));
        let is_due = match now.move_stage() {
            Some(MoveStage::Expanding | MoveStage::Replacing) => true,
            Some(MoveStage::Done) => false,
            _ if now.has_webhook() => {
                self.drops_webhooks && replaces_webhook(self.cluster, release, &crd).await
            }
            _ => plan.changes_version() || self.has_value_to_move(&crd, &plan).await,
        };
        Ok(is_due.then_some(plan))
    }

    async fn has_value_to_move(&self, crd: &Crd, plan: &MovePlan) -> bool {
        let has_any = Cell::new(false);
        let look = async |_: &AssessedObject<'_>, moved: Result<MovedObject<'_>, _>| {
            has_any.set(has_any.get() || !moved.is_ok_and(|moved| !moved.has_changed()));
        };
        self.for_each_moved(crd, plan, look).await;
        has_any.get()
    }

    /// Leaves out the objects that have moved for good. Gives what has kept objects from being read.
    async fn for_each_moved(
        &self,
        crd: &Crd,
        plan: &MovePlan,
        visit: impl AsyncFn(&AssessedObject<'_>, Result<MovedObject<'_>, MoveFinding>),
    ) -> Vec<FindingGroup> {
        let resource = &crd.resource;
        let stored = plan
            .stored
            .iter()
            .map(String::as_str)
            .filter(|it| resource.can_read(it));
        let versions = match resource.webhook {
            _ if resource.is_moving() => vec![MOVE_VERSION],
            Some(_) => stored.take(1).collect(),
            None => stored.collect(),
        };
        let visit = async |assessed: &AssessedObject<'_>| {
            let views = versions
                .iter()
                .map(|it| assessed.evidence.views[*it].content.clone());
            let content = views.reduce(|all, view| overlaid(&all, &view));
            let entries = &assessed.object.entries;
            if let Some(content) = content.filter(|_| !resource.has_moved_for_good(entries)) {
                visit(assessed, plan.moved(&content, entries)).await;
            }
        };
        let listing = crd.version_plan(Options::default());
        let assessor = Assessor::new(self.cluster, &listing, Mode::Observe);
        let unread = assessor
            .read_all((&versions, self.concurrency), visit)
            .await;
        // Behind a webhook that fails, the objects can be read only once it is out.
        unread
            .into_iter()
            .filter(|_| resource.webhook.is_none())
            .collect()
    }

    /// `also` is shown each object on which the moves succeed, and gives more findings about it.
    pub async fn judge_moved(
        &self,
        (crd, plan): (&Crd, &MovePlan),
        released: &Definition,
        answer: &mut Answer,
        also: impl AsyncFn(&AssessedObject<'_>, &MovedObject<'_>) -> Vec<Finding>,
    ) {
        let next = &plan.conversions.released;
        let versions = plan
            .today
            .version(&plan.stored[0])
            .zip(next.version(next.best_target()));
        let Some((from, to)) = versions else {
            return answer.not_checked.push(Finding::NothingServed.into());
        };
        let allow_loss = crd.version_plan(Options {
            allow_loss: self.allow_loss.clone(),
            ..Options::default()
        });
        let comparison = Comparison::after_moves(from, to);
        let validation = Validation::after_moves(self, &next.group, (from, to), released);
        let [found, not_checked] = [(); 2].map(|()| RefCell::new(FindingGroups::default()));
        let refused_defaults = RefCell::new(RefusedDefaults::new());
        let judge = async |assessed: &AssessedObject<'_>,
                           moved: Result<MovedObject<'_>, MoveFinding>| {
            let name = assessed.object.name();
            let moved = match moved {
                Ok(moved) => moved,
                Err(failure) => return found.borrow_mut().add(Some(&name), [&failure.into()]),
            };
            let bytes = assessed
                .evidence
                .views
                .values()
                .map(|view| view.bytes)
                .max();
            let view = View {
                content: moved.after.clone(),
                bytes: bytes.unwrap_or_default(),
            };
            let mut findings = content::about(&comparison, &view, &allow_loss.options.allow_loss);
            findings.extend(
                moved
                    .keeps_last_applied()
                    .then(|| MoveFinding::LastAppliedKept.into()),
            );
            let paths = moved.joined_values();
            findings.extend(
                (!paths.listed().is_empty()).then(|| MoveFinding::OwnersJoined { paths }.into()),
            );
            for rules in &validation.versions {
                let ruling = validation
                    .rule(rules, &view.content, &assessed.object.entries)
                    .await;
                findings.extend(ruling.broken);
                not_checked
                    .borrow_mut()
                    .add(Some(&name), &ruling.not_evaluated);
                if !ruling.refused_defaults.is_empty() {
                    refused_defaults
                        .borrow_mut()
                        .insert(name.clone(), ruling.refused_defaults);
                }
            }
            findings.extend(also(assessed, &moved).await);
            found.borrow_mut().add(Some(&name), &findings);
        };
        let unread = self.for_each_moved(crd, plan, judge).await;
        answer
            .not_checked
            .extend([unread, not_checked.take().list()].concat());
        found
            .take()
            .list()
            .into_iter()
            .for_each(|group| answer.add(group));
        answer.refused_defaults = refused_defaults.take();
    }
}

/// What is so of the CRD itself while its moves are due.
pub fn about_crd(now: &Definition, plan: &MovePlan) -> impl Iterator<Item = Finding> {
    let state = match now.move_stage() {
        Some(MoveStage::Expanding) => MoveFinding::Unfinished { can_go_back: true },
        Some(MoveStage::Replacing) => MoveFinding::Unfinished { can_go_back: false },
        _ => MoveFinding::Due,
    };
    let staying = plan.outdated_versions().into_iter();
    let staying = staying.map(|version| MoveFinding::OldVersionStays { version });
    staying.chain([state]).map(Finding::from)
}

/// A Conversion for the values that the release would drop or mistake. Empty if there are none.
pub fn draft_for(Upgrade { now, next }: Upgrade, answer: &Answer) -> Vec<String> {
    let paths = answer
        .problems
        .iter()
        .flat_map(|group| match &group.finding {
            Finding::Release(
                ReleaseFinding::ReleaseDropsValues { paths, .. }
                | ReleaseFinding::ReleaseRetypesValues { paths, .. },
            ) => paths.listed(),
            _ => &[],
        });
    let paths = BTreeSet::from_iter(paths.cloned());
    let (old, new) = (&now.resource, &next.resource);
    let oldest = now.stored.listed.first().and_then(|name| old.version(name));
    match oldest.zip(new.version(new.best_target())) {
        Some(versions) if !paths.is_empty() && new.webhook.is_none() => {
            draft(&now.name, versions, &paths)
        }
        _ => Vec::new(),
    }
}
