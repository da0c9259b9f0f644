//! Which old paths each path of the target version feeds, learned once for a kind.

use std::{collections::BTreeSet, num::NonZeroUsize};

use lru::LruCache;
use restow_fields::{Path, Step, Variation, is_metadata};

use super::{
    Basis, ObjectPaths, Placement,
    paths::{SitePattern, innermost_item},
    template::{Slots, Template},
};

const MAX_PATHS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_RULES_A_PATH: usize = 8;
const MAX_SOURCES: usize = 16;

/// A pattern has several rules if its sources depend on a sibling, or on the key of a map.
pub struct PathRules(LruCache<SitePattern, Vec<PathRule>>);

/// What one probe says about all sites of a pattern.
#[derive(Clone, Debug)]
pub struct PathRule {
    /// Empty if the site feeds nothing that has an owner.
    sources: Vec<Source>,
    variation: Option<Variation>,
    /// It has no sources where another rule would have given it some.
    is_exception: bool,
    /// It holds whatever else was written to the object during the probe.
    is_certain: bool,
}

#[derive(Clone, Debug)]
struct Source {
    template: Template,
    /// It held the very value of the site, so it must in other objects too.
    is_copy: bool,
    reach: Reach,
}

/// Which sites of the pattern a source is true of.
#[derive(Clone, Debug, PartialEq)]
enum Reach {
    All,
    /// It does not follow from the site's map key, so it is about this key alone.
    MapKey(Step),
    /// It does not say which item of a list it means, so there must be only one.
    OnlyItem,
}

/// What the rules say of a site that has not been probed.
pub enum Prediction {
    Placed(Placement),
    /// No rule fits.
    Unknown,
    /// The rules that fit disagree.
    Ambiguous,
}

/// A rule's sources for one site.
struct Fit {
    sources: BTreeSet<Path>,
    is_sure: bool,
}

impl Default for PathRules {
    fn default() -> Self {
        Self(LruCache::new(MAX_PATHS))
    }
}

impl PathRules {
    pub fn get(&mut self, pattern: &SitePattern) -> Vec<PathRule> {
        self.0.get(pattern).cloned().unwrap_or_default()
    }

    pub fn add(&mut self, pattern: SitePattern, rule: PathRule) {
        add(self.0.get_or_insert_mut(pattern, Vec::new), rule);
    }
}

/// A rule takes the place of one with fewer sources, which were all that had an owner then.
pub fn add(rules: &mut Vec<PathRule>, mut rule: PathRule) {
    rules.retain(|known| {
        if known.sources.is_empty() != rule.sources.is_empty() {
            return true;
        }
        let is_covered = known.sources.iter().all(|source| rule.has(source));
        if is_covered && known.sources.len() == rule.sources.len() {
            rule.is_exception |= known.is_exception;
            for source in &mut rule.sources {
                let mut same = known.sources.iter().filter(|old| old.is_same_path(source));
                source.is_copy &= same.all(|old| old.is_copy);
            }
        }
        !is_covered || (known.is_exception && known.sources.len() < rule.sources.len())
    });
    rules.insert(0, rule);
    rules.truncate(MAX_RULES_A_PATH);
}

impl Source {
    fn is_same_path(&self, other: &Self) -> bool {
        self.template == other.template && self.reach == other.reach
    }
}

impl PathRule {
    /// From the placement of a site that was asked about. `known` are the rules of its pattern.
    pub fn of(
        object: &ObjectPaths,
        index: usize,
        placement: &Placement,
        known: &[Self],
    ) -> Option<Self> {
        if placement.basis == Basis::NoAnswer || placement.sources.len() > MAX_SOURCES {
            return None;
        }
        let site = &object.sites[index];
        let slots = Slots::around(object, site);
        let item = innermost_item(object.target, site.unit());
        let source = |path: &Path| {
            let template = Template::of(object, &slots, path);
            let is_general =
                template.takes_key_from(item.len()) || object.is_atomic(path) || is_metadata(path);
            let reach = match item.last().filter(|_| !is_general) {
                None => Reach::All,
                Some(key @ Step::Field(_)) => Reach::MapKey(key.clone()),
                Some(_) => Reach::OnlyItem,
            };
            Source {
                template,
                is_copy: object.is_copy(site, path),
                reach,
            }
        };
        let claims_more = |fit: Fit| {
            let mut owned = fit
                .sources
                .iter()
                .filter(|path| object.owned.contains(path));
            fit.is_sure
                && placement.sources.is_subset(&fit.sources)
                && owned.any(|path| !placement.sources.contains(path))
        };
        let mut fits = known
            .iter()
            .filter_map(|rule| rule.fit(object, index, &slots));
        Some(Self {
            sources: placement.sources.iter().map(source).collect(),
            variation: placement.variation,
            is_exception: fits.any(claims_more),
            is_certain: placement.basis == Basis::Conflicts && !placement.sources.is_empty(),
        })
    }

    pub fn is_certain(&self) -> bool {
        self.is_certain
    }

    fn has(&self, source: &Source) -> bool {
        self.sources.iter().any(|own| own.is_same_path(source))
    }

    /// `None` if the object does not bear the rule out.
    fn fit(&self, object: &ObjectPaths, index: usize, slots: &Slots) -> Option<Fit> {
        let site = &object.sites[index];
        let mut fit = Fit {
            sources: BTreeSet::new(),
            is_sure: true,
        };
        for source in &self.sources {
            let path = source.template.fill(slots)?;
            let is_held = object.old_value(&path).is_some();
            if is_held && source.is_copy && !object.is_copy(site, &path) {
                return None;
            }
            if !is_held && !object.owned.contains(&path) {
                continue;
            }
            match &source.reach {
                Reach::All => {}
                Reach::MapKey(key)
                    if innermost_item(object.target, site.unit()).last() == Some(key) => {}
                Reach::MapKey(_) => return None,
                Reach::OnlyItem => fit.is_sure &= object.is_only_instance(index),
            }
            fit.sources.insert(path);
        }
        (!fit.sources.is_empty() || (self.sources.is_empty() && self.is_exception)).then_some(fit)
    }
}

/// What the rules of a site's pattern say of it.
pub fn predict(object: &ObjectPaths, index: usize, rules: &[PathRule]) -> Prediction {
    let site = &object.sites[index];
    let placed = |sources, variation| {
        Prediction::Placed(Placement {
            sources,
            variation,
            basis: Basis::Rule,
        })
    };
    let slots = Slots::around(object, site);
    let fit_of = |rule: &PathRule| Some((rule.fit(object, index, &slots)?, rule.variation));
    let mut fits = Vec::from_iter(rules.iter().filter_map(fit_of));
    let owned = |fit: &Fit| {
        let sources = fit
            .sources
            .iter()
            .filter(|path| object.owned.contains(path));
        Vec::from_iter(sources.cloned())
    };
    if let Some((first, variation)) = fits.pop() {
        let agrees = |(fit, _): &(Fit, _)| fit.is_sure && owned(fit) == owned(&first);
        return if first.is_sure && fits.iter().all(agrees) {
            placed(first.sources, variation)
        } else {
            Prediction::Ambiguous
        };
    }

    let variation = rules.iter().find_map(|rule| rule.variation);
    let is_unowned_copy =
        object.old_value(&site.path) == Some(site.value) && !object.owned.may_own(&site.path);
    // Where the old version cannot be read, a source that nobody owns leaves no trace.
    let may_feed_nothing =
        |rule: &PathRule| rule.sources.is_empty() || object.old_content.is_none();
    if is_unowned_copy {
        placed([site.path.clone()].into(), variation)
    } else if rules.iter().any(may_feed_nothing) {
        placed(BTreeSet::new(), variation)
    } else {
        Prediction::Unknown
    }
}
