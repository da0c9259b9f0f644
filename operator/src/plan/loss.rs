//! Which of an object's values a rewrite would lose.

use std::collections::BTreeSet;

use super::{Entry, Evidence, Finding, PathList, Question, Rehearsal, VersionPlan};
use crate::fields::{display_path, lacking};

pub struct Loss<'a> {
    pub plan: &'a VersionPlan,
    pub entries: &'a [Entry],
    pub evidence: &'a Evidence,
}

type Paths = BTreeSet<String>;

impl Loss<'_> {
    /// Blockers for losses, and a notice for those that the user allowed, when writing through this version.
    pub fn findings(&self, through: &str) -> Result<Vec<Finding>, Question> {
        let VersionPlan {
            resource, options, ..
        } = self.plan;
        let (mut findings, mut lost, mut accepted) = (Vec::new(), Paths::new(), Paths::new());
        for stored in self.possible_stored_versions() {
            let paths = match (resource.webhook.is_some(), resource.serves(stored)) {
                (false, true) => self.read(stored, through)?,
                (false, false) => self.inferred(stored, through),
                (true, false) => self.unplaced(stored)?,
                (true, true) if stored == resource.storage() => continue,
                (true, true) => match self.evidence.rehearsal(stored)? {
                    Rehearsal::Loses(paths) => paths.clone(),
                    // What was written only through newer versions need not be valid in this one.
                    Rehearsal::Refused(_)
                        if !self.entries.is_empty() && self.written_in(stored).next().is_none() =>
                    {
                        continue;
                    }
                    Rehearsal::Refused(blocker) => {
                        findings.push(blocker.clone());
                        continue;
                    }
                },
            };
            let (allowed, paths): (Paths, Paths) = paths
                .into_iter()
                .partition(|path| options.allow_loss.contains(path));
            accepted.extend(allowed);
            if resource.serves(stored) {
                lost.extend(paths);
            } else if let Some(paths) = PathList::unless_empty(paths) {
                findings.push(Finding::MayLoseUnreadableData {
                    storage: resource.storage().to_owned(),
                    unserved: stored.to_owned(),
                    paths,
                });
            }
        }
        findings.extend(
            PathList::unless_empty(lost).map(|paths| Finding::WouldLoseData {
                storage: resource.storage().to_owned(),
                paths,
            }),
        );
        findings
            .extend(PathList::unless_empty(accepted).map(|paths| Finding::LossAccepted { paths }));
        Ok(findings)
    }

    /// The versions that the object may be stored in. Entries count too, in case someone trimmed by hand.
    pub fn possible_stored_versions(&self) -> BTreeSet<&str> {
        let resource = &self.plan.resource;
        let named = self
            .entries
            .iter()
            .map(|entry| self.plan.version_of(entry))
            .filter(|version| resource.serves(version));
        self.plan.possibly_stored().chain(named).collect()
    }

    fn written_in(&self, version: &str) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| self.plan.version_of(entry) == version)
    }

    /// A value must survive the schema of the version that is written, and then that of storage.
    fn pruning_versions<'s>(
        &'s self,
        stored: &'s str,
        through: &'s str,
    ) -> impl Iterator<Item = &'s str> {
        let versions = BTreeSet::from([through, self.plan.resource.storage()]);
        versions
            .into_iter()
            .filter(move |version| self.plan.has_gaps(stored, version))
    }

    fn read(&self, stored: &str, through: &str) -> Result<Paths, Question> {
        let resource = &self.plan.resource;
        let mut paths = Paths::new();
        for pruning in self.pruning_versions(stored, through) {
            paths.extend(lacking(
                &self.evidence.view(stored)?.content,
                resource.schema(stored),
                resource.schema(pruning),
            ));
        }
        Ok(paths)
    }

    /// No read shows the values of an unserved version, so the entries are the only trace of them.
    fn inferred(&self, stored: &str, through: &str) -> Paths {
        let resource = &self.plan.resource;
        let mut paths = Paths::new();
        for pruning in self.pruning_versions(stored, through) {
            let (old, new) = (resource.schema(stored), resource.schema(pruning));
            let others = self
                .entries
                .iter()
                .filter(|entry| self.plan.version_of(entry) != pruning);
            let members: Vec<_> = others.flat_map(|entry| entry.fields.members()).collect();
            for path in &members {
                let lacks = |schema: &crate::fields::Schema, end: usize| {
                    schema.at(&path[..end]).child(&path[end]).is_none()
                };
                if let Some(end) = (0..path.len()).find(|end| lacks(new, *end) && !lacks(old, *end))
                {
                    paths.insert(display_path(&path[..=end], old));
                }
            }
            let named: Paths = members.iter().map(|path| display_path(path, old)).collect();
            let may_hide = |parent: &String| named.iter().any(|path| is_within(path, parent));
            let gaps = self
                .plan
                .difference(stored, pruning)
                .into_iter()
                .flat_map(|difference| &difference.gaps);
            let unchecked = gaps.filter(|gap| {
                self.entries.is_empty() || gap.hidden_in.as_ref().is_some_and(may_hide)
            });
            paths.extend(unchecked.map(|gap| gap.path.clone()));
        }
        paths
    }

    /// An object stored in `stored` can hold values that were written through any version before it.
    fn unplaced(&self, stored: &str) -> Result<Paths, Question> {
        let VersionPlan {
            resource, target, ..
        } = self.plan;
        let (mut paths, mut gone) = (Paths::new(), Vec::new());
        for entry in self.entries {
            match resource.version(self.plan.version_of(entry)) {
                Some(version) if version.served => {}
                Some(version) => {
                    paths.extend(self.evidence.mapping(&version.name)?.unplaced.clone())
                }
                None => gone.push(entry.clone()),
            }
        }
        // With nothing to probe, only the names of fields are left to go by.
        if self.entries.is_empty() || !gone.is_empty() {
            paths.extend(
                Loss {
                    entries: &gone,
                    ..*self
                }
                .inferred(stored, target),
            );
        }
        Ok(paths)
    }
}

fn is_within(path: &str, parent: &str) -> bool {
    parent.is_empty()
        || path
            .strip_prefix(parent)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
