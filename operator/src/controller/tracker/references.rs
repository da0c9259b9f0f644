//! The references to one CRD's retiring versions, from a search that all CRDs share.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use jiff::Timestamp;
use restow_core::{
    findings::{Finding, FindingGroup, ReferenceFinding, Severity},
    model::{Crd, VersionPlan},
};
use restow_engine::{
    migration::Snapshot,
    references::{Removal, Search, Usage},
};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use crate::controller::{
    context::{Context, Searched},
    lookup::Answers,
    summary::versions_in,
};

const NAMES_KEPT: usize = 20;
const RETRY: Duration = Duration::from_secs(60);

/// Knows which references still hold one CRD's retiring versions.
pub struct CrdReferences {
    context: Rc<Context>,
    searches: Answers<Searched>,
    /// The CRD's versions that are retiring.
    retiring: BTreeSet<String>,
    /// Those that the last round found nothing against. `None` if nothing is known of that.
    clear: Option<BTreeSet<String>>,
    /// A search that began earlier makes no version removable.
    asked_at: Timestamp,
    is_answered: bool,
    found: Vec<FindingGroup>,
    referrers: Vec<AbortOnDropHandle<()>>,
}

/// A kind that the operator was told to search and may not is as open a question as one that fails.
fn holds(group: &FindingGroup) -> bool {
    group.blocks() || group.finding == Finding::Reference(ReferenceFinding::SearchForbidden)
}

/// Gives the result, and how long it is good.
pub async fn search(context: &Context) -> (Searched, Duration) {
    let search = Search {
        reads_specs: false,
        groups: context.groups.borrow().clone(),
        release: None,
        names_kept: NAMES_KEPT,
    };
    let references = search.run(&context.cluster).await;
    let gaps = [references.unsearched(), references.helm.unreadable()].concat();
    let good_for = match references.unsearched().iter().any(holds) {
        true => context.settings.rescan.min(RETRY),
        false => context.settings.rescan,
    };
    let searched = Searched {
        groups: search.groups,
        references,
        usage: Usage::read(&context.cluster, None).await.ok(),
        gaps,
    };
    (searched, good_for)
}

impl CrdReferences {
    /// `removable` is what the CRD's record says.
    pub fn new(context: Rc<Context>, removable: Option<&[String]>) -> Self {
        Self {
            searches: context.searches.subscribe(),
            context,
            retiring: BTreeSet::new(),
            clear: removable.map(|names| names.iter().cloned().collect()),
            asked_at: Timestamp::MIN,
            is_answered: false,
            found: Vec::new(),
            referrers: Vec::new(),
        }
    }

    pub fn ask(&mut self) {
        (self.asked_at, self.is_answered) = (Timestamp::now(), false);
        self.context.searches.ask();
    }

    pub fn crd_changed(&mut self) {
        self.clear = Some(BTreeSet::new());
    }

    /// A client that wrote a version until just now can have made references since the last search.
    pub fn round_finished(&mut self, snapshot: &Snapshot) {
        let clear = snapshot.versions.iter().filter(|version| version.removable);
        let clear = clear.map(|version| version.name.clone());
        let clear = BTreeSet::from_iter(clear.filter(|name| self.retiring.contains(name)));
        if (self.clear.as_ref()).is_some_and(|before| !clear.is_subset(before)) {
            self.ask();
        }
        self.clear = Some(clear);
    }

    pub async fn changed(&mut self) {
        self.searches.changed().await;
    }

    /// Holds the latest search against the CRD.
    pub fn update(&mut self, crd: &Crd, plan: &VersionPlan) {
        let names = crd.resource.versions.iter().map(|version| &version.name);
        self.retiring = names.filter(|it| plan.is_retiring(it)).cloned().collect();
        let Some(answer) = self.searches.latest() else {
            return;
        };
        let searched = &answer.value;
        if !searched.groups.contains(&crd.resource.group) {
            if !self.retiring.is_empty() {
                self.ask();
            }
            return;
        }
        let removal = Removal {
            crd,
            next: None,
            asked: &self.retiring,
            severity: &|version| plan.is_retiring(version).then_some(Severity::Blocker),
        };
        self.is_answered = answer.started >= self.asked_at;
        self.found = searched.references.against(&removal);

        // One object for each version is enough: while it names the version, that stays held.
        let mut watched = BTreeSet::new();
        let blocking = self.found.iter().filter(|group| holds(group));
        let first_of_each = blocking.filter(|group| watched.insert(versions_in(group)));
        let referrers = first_of_each.filter_map(|it| searched.references.referrer(&removal, it));
        let referrers = referrers.map(|referrer| {
            let context = self.context.clone();
            AbortOnDropHandle::new(spawn_local(async move {
                referrer.changed(context.cluster.clone()).await;
                context.searches.ask();
            }))
        });
        self.referrers = referrers.collect();
        let usage = searched.usage.iter();
        self.found
            .extend(usage.flat_map(|usage| usage.against(&removal)));
        if !self.retiring.is_empty() {
            self.found.extend(searched.gaps.iter().cloned());
        }
    }

    /// Takes the versions that references hold out of the removable ones, and gives those
    /// references. The second part says whether a version waits for a search. One that is
    /// `recorded` as removable stays so meanwhile.
    pub fn amend(&self, snapshot: &mut Snapshot, recorded: &[String]) -> (Vec<FindingGroup>, bool) {
        let (holding, notices): (Vec<_>, Vec<_>) = self.found.iter().cloned().partition(holds);
        let mut is_searching = false;
        let versions = snapshot.versions.iter_mut();
        for version in versions.filter(|it| it.removable && self.retiring.contains(&it.name)) {
            let name = version.name.as_str();
            let mut named = holding.iter().map(versions_in);
            let is_held = named.any(|named| named.is_empty() || named.contains(&name));
            let must_wait = !self.is_answered && !recorded.contains(&version.name);
            is_searching |= must_wait;
            version.removable = !is_held && !must_wait;
        }
        snapshot.findings.extend(notices);
        (holding, is_searching)
    }
}
