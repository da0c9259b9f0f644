//! Which of an object's values a rewrite would lose.

use std::collections::BTreeSet;

use super::{Entry, Evidence, Finding, Question, Rehearsal, Route};
use crate::fields::{lacking, spell};

pub struct Loss<'a> {
    pub route: &'a Route,
    pub entries: &'a [Entry],
    pub evidence: &'a Evidence,
}

type Paths = BTreeSet<String>;

impl Loss<'_> {
    /// Blockers for losses, and a notice for those that the user allowed, when writing through this version.
    pub fn findings(&self, through: &str) -> Result<Vec<Finding>, Question> {
        let Route { crd, options, .. } = self.route;
        let (mut findings, mut lost, mut accepted) = (Vec::new(), Paths::new(), Paths::new());
        for home in self.homes() {
            let paths = match (crd.webhook.is_some(), crd.serves(home)) {
                (false, true) => self.read(home, through)?,
                (false, false) => self.inferred(home, through),
                (true, false) => self.unplaced(home)?,
                (true, true) if home == crd.storage() => continue,
                (true, true) => match self.evidence.rehearsal(home)? {
                    Rehearsal::Loses(paths) => paths.clone(),
                    // What was written only through newer versions need not be valid in this one.
                    Rehearsal::Refused(_)
                        if !self.entries.is_empty() && self.written_in(home).next().is_none() =>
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
            if crd.serves(home) {
                lost.extend(paths);
            } else if !paths.is_empty() {
                findings.push(Finding::may_lose_data(crd.storage(), home, paths));
            }
        }
        findings.extend((!lost.is_empty()).then(|| Finding::would_lose_data(crd.storage(), lost)));
        findings.extend((!accepted.is_empty()).then(|| Finding::loss_accepted(accepted)));
        Ok(findings)
    }

    /// The versions that the object may be stored in. Entries count too, in case someone trimmed by hand.
    pub fn homes(&self) -> BTreeSet<&str> {
        let crd = &self.route.crd;
        let named = self
            .entries
            .iter()
            .map(|entry| self.route.version_of(entry))
            .filter(|version| crd.serves(version));
        crd.stored_versions
            .iter()
            .map(String::as_str)
            .chain(named)
            .collect()
    }

    fn written_in(&self, version: &str) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| self.route.version_of(entry) == version)
    }

    /// A value must survive the schema of the version that is written, and then that of storage.
    fn sieves<'s>(&'s self, home: &'s str, through: &'s str) -> impl Iterator<Item = &'s str> {
        let versions = BTreeSet::from([through, self.route.crd.storage()]);
        versions
            .into_iter()
            .filter(move |version| self.route.has_gaps(home, version))
    }

    fn read(&self, home: &str, through: &str) -> Result<Paths, Question> {
        let crd = &self.route.crd;
        let mut paths = Paths::new();
        for sieve in self.sieves(home, through) {
            paths.extend(lacking(
                &self.evidence.view(home)?.content,
                crd.schema(home),
                crd.schema(sieve),
            ));
        }
        Ok(paths)
    }

    /// No read shows the values of an unserved version, so the entries are the only trace of them.
    fn inferred(&self, home: &str, through: &str) -> Paths {
        let crd = &self.route.crd;
        let mut paths = Paths::new();
        for sieve in self.sieves(home, through) {
            let (old, new) = (crd.schema(home), crd.schema(sieve));
            let others = self
                .entries
                .iter()
                .filter(|entry| self.route.version_of(entry) != sieve);
            let members: Vec<_> = others.flat_map(|entry| entry.fields.members()).collect();
            for path in &members {
                let lacks = |schema: &crate::fields::Schema, end: usize| {
                    schema.at(&path[..end]).child(&path[end]).is_none()
                };
                if let Some(end) = (0..path.len()).find(|end| lacks(new, *end) && !lacks(old, *end))
                {
                    paths.insert(spell(&path[..=end], old));
                }
            }
            let named: Paths = members.iter().map(|path| spell(path, old)).collect();
            let may_hide = |parent: &String| named.iter().any(|path| is_within(path, parent));
            let gaps = self
                .route
                .difference(home, sieve)
                .into_iter()
                .flat_map(|difference| &difference.gaps);
            let unchecked = gaps.filter(|gap| {
                self.entries.is_empty() || gap.hidden_in.as_ref().is_some_and(may_hide)
            });
            paths.extend(unchecked.map(|gap| gap.path.clone()));
        }
        paths
    }

    /// An object stored in `home` can hold values that were written through any version before it.
    fn unplaced(&self, home: &str) -> Result<Paths, Question> {
        let Route { crd, target, .. } = self.route;
        let (mut paths, mut gone) = (Paths::new(), Vec::new());
        for entry in self.entries {
            match crd.version(self.route.version_of(entry)) {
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
                .inferred(home, target),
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
