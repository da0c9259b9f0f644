//! When a check searches for references, and what each one weighs.

use std::{collections::BTreeSet, time::Duration};

use restow_core::findings::{Finding, FindingGroup, ReferenceFinding, Severity};
use tokio::sync::OnceCell;

use super::{Answer, CheckQuestion, CheckedCrd};
use crate::{
    cluster::Cluster,
    references::{References, Removal, Search, Usage},
};

const NAMES_KEPT: usize = 100;

/// How much of the cluster a check searches for references.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Shallow,
    AsRightsAllow,
    /// Also where no version leaves, and keeps the name of everything that a repair must write.
    ForRepair,
    /// What cannot be searched makes the verdict unknown.
    Deep,
}

/// Searches once, when the first CRD turns out to need it.
pub struct ReferenceSearch<'a> {
    cluster: &'a Cluster,
    search: Search<'a>,
    depth: Depth,
    is_observed: bool,
    references: OnceCell<References>,
    /// `None` if it is not wanted.
    usage: Option<OnceCell<Result<Usage, ReferenceFinding>>>,
}

impl<'a> ReferenceSearch<'a> {
    /// Observes the server first, so that none of the check's own requests is counted.
    pub async fn start(
        cluster: &'a Cluster,
        question: CheckQuestion<'a>,
        crds: &BTreeSet<String>,
        depth: Depth,
        observe: Option<Duration>,
    ) -> Self {
        let usage = match observe {
            Some(_) => Some(Usage::read(cluster, observe).await),
            None => None,
        };
        let mut first = Self::anew(cluster, question, crds, depth);
        first.search.reads_specs = true;
        Self {
            is_observed: observe.is_some(),
            usage: Some(OnceCell::new_with(usage)),
            ..first
        }
    }

    /// For a later look, which leaves out all that can only give a notice.
    pub fn anew(
        cluster: &'a Cluster,
        question: CheckQuestion<'a>,
        crds: &BTreeSet<String>,
        depth: Depth,
    ) -> Self {
        let groups = crds
            .iter()
            .filter_map(|name| Some(name.split_once('.')?.1.to_owned()));
        let search = Search {
            groups: groups.collect(),
            release: match question {
                CheckQuestion::Release(release) => Some(release),
                CheckQuestion::Overview | CheckQuestion::Remove(_) => None,
            },
            names_kept: match depth {
                Depth::ForRepair => usize::MAX,
                _ => NAMES_KEPT,
            },
            reads_specs: false,
        };
        Self {
            cluster,
            search,
            depth,
            is_observed: false,
            references: OnceCell::new(),
            usage: None,
        }
    }

    pub(super) fn depth(&self) -> Depth {
        self.depth
    }

    /// `None` if no CRD has needed the search.
    pub fn found(&self) -> Option<&References> {
        self.references.get()
    }

    pub(super) async fn judge(&self, checked: &CheckedCrd<'_>, answer: &mut Answer) {
        let (asked, is_overview) = (
            &checked.plan.options.retire,
            matches!(checked.question, CheckQuestion::Overview),
        );
        let severity = |version: &str| {
            // An overview takes no version away, so one that is still served breaks nothing yet.
            let is_early =
                is_overview && checked.plan.resource.serves(version) && self.depth != Depth::Deep;
            let severity = if is_early {
                Severity::Notice
            } else {
                Severity::Blocker
            };
            checked.leaves(version).then_some(severity)
        };
        // Helm gets past its own record only if it is Helm that removes the version.
        let mut crd = checked.crd.clone();
        let is_left_to_installer = checked.moves.is_none()
            && checked
                .bridge
                .is_none_or(|bridge| bridge.ends_before_install);
        let release = self.search.release;
        let has_conversions = release.is_some_and(|it| it.conversions.contains_key(&crd.name));
        crd.helm_release.take_if(|_| !is_left_to_installer);
        let removal = Removal {
            crd: &crd,
            next: checked.next.as_ref().map(|next| &*next.resource),
            asked,
            severity: &severity,
        };
        let needs_search = match self.depth {
            Depth::Shallow => false,
            Depth::AsRightsAllow => is_overview || has_conversions || !asked.is_empty(),
            Depth::ForRepair | Depth::Deep => true,
        };
        let mut found = Vec::new();
        if needs_search {
            let references = self
                .references
                .get_or_init(|| self.search.run(self.cluster))
                .await;
            found = references.against(&removal);
            found.extend(references.helm.held_by_flux(&removal));
            if let Some(usage) = &self.usage {
                usage.get_or_init(|| Usage::read(self.cluster, None)).await;
            }
        }
        if let Some(Ok(usage)) = self.usage.as_ref().and_then(OnceCell::get) {
            found.extend(usage.against(&removal));
        }
        found.into_iter().for_each(|group| answer.add(group));
    }

    /// What was not looked at: that which leaves the verdict open, and that which is only a notice.
    pub fn gaps(&self) -> (Vec<FindingGroup>, Vec<FindingGroup>) {
        let (mut not_checked, mut notices) = (Vec::new(), Vec::new());
        let mut add = |group: FindingGroup, counts: bool| {
            if counts {
                not_checked.push(group)
            } else {
                notices.push(group)
            }
        };
        if let Some(references) = self.references.get() {
            for group in references.unsearched() {
                let counts = group.blocks() || self.depth == Depth::Deep;
                add(group, counts);
            }
            for group in references.helm.unreadable() {
                let counts = group.blocks();
                add(group, counts);
            }
        }
        if let Some(Err(finding)) = self.usage.as_ref().and_then(OnceCell::get) {
            add(Finding::Reference(finding.clone()).into(), self.is_observed);
        }
        (not_checked, notices)
    }
}
