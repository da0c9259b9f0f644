//! What a CRD's versions and the user's options make due.

use std::collections::BTreeMap;

use kube::core::Version as KubeVersion;

use super::{Crd, Entry, Finding, Options, Reason};
use crate::fields::Difference;

#[derive(Debug)]
pub struct VersionPlan {
    pub crd: Crd,
    pub options: Options,
    pub target: String,
    /// By the indexes of the two versions.
    differences: BTreeMap<(usize, usize), Difference>,
}

impl VersionPlan {
    pub fn new(crd: Crd, options: Options) -> Self {
        let served = crd.versions.iter().filter(|version| version.served);
        let target = served.max_by_key(|version| {
            (
                version.storage,
                KubeVersion::parse(&version.name).priority(),
            )
        });
        let target = target
            .map_or(crd.storage(), |version| &version.name)
            .to_owned();
        let mut differences = BTreeMap::new();
        for (from, old) in crd.versions.iter().enumerate() {
            for (to, new) in crd
                .versions
                .iter()
                .enumerate()
                .filter(|(to, _)| *to != from)
            {
                differences.insert((from, to), Difference::between(&old.schema, &new.schema));
            }
        }
        Self {
            crd,
            options,
            target,
            differences,
        }
    }

    /// `None` if the versions are the same, or either is gone.
    pub fn difference(&self, from: &str, to: &str) -> Option<&Difference> {
        let index = |name| {
            self.crd
                .versions
                .iter()
                .position(|version| version.name == name)
        };
        self.differences.get(&(index(from)?, index(to)?))
    }

    pub fn has_gaps(&self, from: &str, to: &str) -> bool {
        self.difference(from, to)
            .is_some_and(|difference| !difference.gaps.is_empty())
    }

    pub fn version_of<'e>(&self, entry: &'e Entry) -> &'e str {
        self.crd.version_in(&entry.api_version)
    }

    pub fn is_retired(&self, version: &str) -> bool {
        !self.crd.serves(version) || self.options.retire.contains(version)
    }

    /// Every version but the target and those on their way in, or rolled back from.
    pub fn is_retiring(&self, version: &str) -> bool {
        let generation = |name| KubeVersion::parse(name).generation();
        let incoming = || {
            !self.is_retired(version)
                && self
                    .crd
                    .version(version)
                    .is_some_and(|version| !version.deprecated)
                && generation(version) > generation(self.crd.storage())
        };
        version != self.target && !incoming()
    }

    /// Whether a client that goes on writing `version` would break once its entries are in the target.
    pub fn must_wait_for(&self, version: &str) -> bool {
        !self.is_retired(version)
            && (self.crd.webhook.is_some() || self.has_gaps(version, &self.target))
    }

    /// The API never says which version an object is stored in, so a second stored version makes all due.
    pub fn restores_all(&self) -> bool {
        !self.crd.is_trimmed() || self.options.force
    }

    /// What stops a sweep before it starts.
    pub fn obstacle(&self) -> Option<Finding> {
        let in_use = [self.crd.storage(), &self.target]
            .into_iter()
            .find(|v| self.options.retire.contains(*v));
        match in_use {
            Some(version) => Some(Finding::retiring_target(
                version,
                version == self.crd.storage(),
            )),
            None => (!self.crd.serves(&self.target)).then(Finding::not_served),
        }
    }

    /// A notice for each retired version that the CRD lacks. It may be a typing mistake, or removed already.
    pub fn unknown_versions(&self) -> impl Iterator<Item = Finding> {
        let unknown = self
            .options
            .retire
            .iter()
            .filter(|name| self.crd.version(name).is_none());
        unknown.map(|name| {
            Finding::notice(
                Reason::NoSuchVersion,
                format!("The CRD has no version {name}."),
                "",
            )
        })
    }

    /// Whether a rewrite can leave an object larger than it was.
    pub fn may_grow(&self) -> bool {
        let grows = |from: &str, to: &str| {
            from.len() < to.len()
                || self
                    .difference(from, to)
                    .is_some_and(|d| d.gains_defaults || d.regrouped)
        };
        let stored = self.crd.stored_versions.iter();
        self.crd.webhook.is_some()
            || stored
                .clone()
                .any(|v| grows(v, &self.target) || grows(v, self.crd.storage()))
    }

    /// Paths whose type differs under conversion `None`, which can make the server erase an object's entries.
    pub fn retyped(&self) -> Vec<String> {
        let stored = self
            .crd
            .stored_versions
            .iter()
            .filter(|_| self.crd.webhook.is_none());
        stored
            .filter_map(|version| self.difference(version, &self.target))
            .flat_map(|d| d.retyped.clone())
            .collect()
    }

    /// The versions in which most objects' plans will want content. Empty if metadata will do.
    pub fn views(&self) -> Vec<&str> {
        let storage = self.crd.storage();
        let at_risk = |version: &&str| match self.crd.webhook {
            Some(_) => *version != storage,
            None => self.has_gaps(version, storage) || self.has_gaps(version, &self.target),
        };
        let stored = self.crd.stored_versions.iter().map(String::as_str);
        let mut views: Vec<_> = stored
            .filter(|version| self.crd.serves(version))
            .filter(at_risk)
            .collect();
        let wants_target = self.crd.webhook.is_some() || (views.is_empty() && self.may_grow());
        if wants_target && !views.contains(&self.target.as_str()) {
            views.push(&self.target);
        }
        views
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{text, version_plan};

    #[test]
    fn the_target_is_the_storage_version_or_else_the_best_served_one() {
        assert_eq!(
            version_plan(&["v1beta1 storage", "v1"], |_| json!({})).target,
            "v1beta1"
        );
        assert_eq!(
            version_plan(&["v1", "v2beta1", "v2 storage unserved"], |_| json!({})).target,
            "v1"
        );
    }

    #[test]
    fn a_newer_version_in_good_standing_is_not_retiring() {
        let versions = [
            "v1alpha1",
            "v1 storage",
            "v2alpha1",
            "v2beta1 deprecated",
            "v2 unserved",
            "v3 retire",
        ];
        let plan = version_plan(&versions, |_| json!({}));
        let names = ["v1alpha1", "v1", "v2alpha1", "v2beta1", "v2", "v3", "v9"];
        assert_eq!(
            names.map(|name| plan.is_retiring(name)),
            [true, false, false, true, true, true, true]
        );
    }

    #[test]
    fn content_is_read_only_where_something_can_be_lost() {
        assert!(
            version_plan(&["v1 stored", "v2 storage"], |_| json!({"a": text()}))
                .views()
                .is_empty()
        );
        let shrinking = version_plan(&["v1 stored", "v2 storage"], |v| {
            if v == "v1" {
                json!({"a": text()})
            } else {
                json!({})
            }
        });
        assert_eq!(shrinking.views(), ["v1"]);
        assert!(shrinking.must_wait_for("v1"));
    }
}
