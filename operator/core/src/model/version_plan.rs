//! What a resource's versions and the user's options make due.

use std::{collections::BTreeMap, rc::Rc};

use kube::core::Version as KubeVersion;
use restow_crds::ManagerEntries;
use restow_fields::{Difference, ValuePath};

use super::{Entry, Options, Origin, Resource, StoredVersions, options::losses_allowed_in};

/// A resource together with the user's options: which versions retire, and what is at risk.
#[derive(Clone, Debug)]
pub struct VersionPlan {
    pub resource: Rc<Resource>,
    pub stored: StoredVersions,
    /// The version that entries go to.
    pub target: String,
    pub options: Options,
    /// By the indexes of the two versions.
    differences: BTreeMap<(usize, usize), Difference>,
}

/// Why a client that goes on writing an old version could break once its entry is converted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientRisk {
    ConversionWebhook,
    FieldsLackedBy(String),
}

/// Which objects a sweep rewrites.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    AllObjects,
    StaleEntries,
}

impl VersionPlan {
    pub fn new(
        resource: Rc<Resource>,
        stored: StoredVersions,
        target: String,
        mut options: Options,
    ) -> Self {
        let retire = options
            .retire
            .iter()
            .map(|given| resource.version_in(given).to_owned());
        options.retire = retire.collect();
        options.allow_loss = losses_allowed_in(&resource.name(), &options.allow_loss);
        let mut differences = BTreeMap::new();
        for (from, old) in resource.versions.iter().enumerate() {
            for (to, new) in resource
                .versions
                .iter()
                .enumerate()
                .filter(|(to, _)| *to != from)
            {
                differences.insert((from, to), Difference::between(&old.schema, &new.schema));
            }
        }
        Self {
            resource,
            stored,
            target,
            options,
            differences,
        }
    }

    /// For a kind of which only the name is known, such as `deployments.apps`. No CRD defines it,
    /// so its objects can be edited through any version that serves them.
    pub fn without_versions(name: &str, namespaced: bool) -> Self {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let resource = Resource {
            group: group.to_owned(),
            kind: String::new(),
            plural: plural.to_owned(),
            namespaced,
            versions: Vec::new(),
            webhook: None,
            has_unreadable_schema: false,
            origin: Origin::BuiltIn {
                served: Vec::new(),
                has_schema: false,
            },
        };
        let (stored, options) = (StoredVersions::default(), Options::default());
        Self::new(Rc::new(resource), stored, String::new(), options)
    }

    /// `None` if the versions are the same, or either is gone.
    pub fn difference(&self, from: &str, to: &str) -> Option<&Difference> {
        let index = |name| {
            self.resource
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
        self.resource.version_in(&entry.api_version)
    }

    pub fn counted(&self, entries: &[Entry]) -> Vec<ManagerEntries> {
        let row = |entry: &Entry| ManagerEntries {
            manager: entry.manager.clone(),
            version: self.version_of(entry).to_owned(),
            entries: 1,
            last_change: entry.time.clone(),
        };
        entries.iter().map(row).collect()
    }

    pub fn is_retired(&self, version: &str) -> bool {
        !self.resource.serves(version) || self.options.retire.contains(version)
    }

    /// Every version but the target and those on their way in, or rolled back from.
    pub fn is_retiring(&self, version: &str) -> bool {
        let generation = |name| KubeVersion::parse(name).generation();
        let incoming = || {
            !self.is_retired(version)
                && self
                    .resource
                    .version(version)
                    .is_some_and(|version| !version.deprecated)
                && generation(version) > generation(self.resource.storage())
        };
        let is_kept = self.options.keeps_served_entries && !self.is_retired(version);
        version != self.target && !incoming() && !is_kept
    }

    /// Why a client that goes on writing `version` would break once its entries are in the target.
    /// `None` if it would not, or if nobody is meant to write that version.
    pub fn risk_to_clients_of(&self, version: &str) -> Option<ClientRisk> {
        if self.is_retired(version) {
            None
        } else if self.resource.webhook.is_some() {
            Some(ClientRisk::ConversionWebhook)
        } else {
            self.has_gaps(version, &self.target)
                .then(|| ClientRisk::FieldsLackedBy(self.target.clone()))
        }
    }

    pub fn possibly_stored(&self) -> impl Iterator<Item = &str> + Clone {
        self.stored.possible(&self.resource)
    }

    /// Where a write through `through` could lose a value that is stored in `stored`, going by the
    /// schemas alone. Behind a webhook they rule nothing out.
    pub fn paths_at_risk(&self, stored: &str, through: &str) -> Vec<ValuePath> {
        let paths = match self.resource.webhook {
            Some(_) => {
                let mut fields = self.resource.schema(stored).declared();
                fields.retain(|name| !["apiVersion", "kind", "metadata"].contains(name));
                fields.push("spec");
                Vec::from_iter(fields.iter().map(|name| format!("{name}.**")))
            }
            None => [through, self.resource.storage()]
                .iter()
                .filter_map(|pruning| self.difference(stored, pruning))
                .flat_map(|difference| &difference.gaps)
                .map(|gap| gap.path.clone())
                .collect(),
        };
        paths.into_iter().map(ValuePath::from_pattern).collect()
    }

    /// The unserved versions in which a migration could lose a value unseen.
    pub fn unreadable_versions(&self) -> Vec<String> {
        let is_at_risk = |version: &&str| {
            let paths = self.paths_at_risk(version, &self.target);
            let (_, unaccepted) = ValuePath::partition(paths, &self.options.allow_loss);
            !self.resource.can_read(version) && !unaccepted.is_empty()
        };
        let stored = self.possibly_stored().filter(is_at_risk);
        stored.map(str::to_owned).collect()
    }

    /// The API never says which version an object is stored in, so if any may be old, all are due.
    pub fn coverage(&self) -> Coverage {
        if self.stored.has_old(&self.resource) || self.options.force {
            Coverage::AllObjects
        } else {
            Coverage::StaleEntries
        }
    }

    /// Whether a rewrite can leave an object larger than it was.
    pub fn may_grow(&self) -> bool {
        let grows = |from: &str, to: &str| {
            from.len() < to.len()
                || self
                    .difference(from, to)
                    .is_some_and(|d| d.gains_defaults || d.regrouped)
        };
        self.resource.webhook.is_some()
            || self
                .possibly_stored()
                .any(|v| grows(v, &self.target) || grows(v, self.resource.storage()))
    }

    /// Paths whose type differs under conversion `None`, which can make the server erase an
    /// object's entries.
    pub fn retyped(&self) -> Vec<String> {
        let stored = self
            .possibly_stored()
            .filter(|_| self.resource.webhook.is_none());
        stored
            .filter_map(|version| self.difference(version, &self.target))
            .flat_map(|d| d.retyped.clone())
            .collect()
    }

    /// The versions in which most objects' plans will want content. Empty if metadata will do.
    pub fn versions_to_read(&self) -> Vec<&str> {
        let storage = self.resource.storage();
        let at_risk = |version: &&str| match self.resource.webhook {
            Some(_) => *version != storage,
            None => self.has_gaps(version, storage) || self.has_gaps(version, &self.target),
        };
        let stored = self.possibly_stored();
        let mut views: Vec<_> = stored
            .filter(|version| self.resource.can_read(version))
            .filter(at_risk)
            .collect();
        if self.may_grow() && !views.contains(&self.target.as_str()) {
            views.push(&self.target);
        }
        views
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::text;
    use serde_json::json;

    use crate::testing::version_plan;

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
                .versions_to_read()
                .is_empty()
        );
        let shrinking = version_plan(&["v1 stored", "v2 storage"], |v| {
            if v == "v1" {
                json!({"a": text()})
            } else {
                json!({})
            }
        });
        assert_eq!(shrinking.versions_to_read(), ["v1"]);
        assert!(shrinking.risk_to_clients_of("v1").is_some());
    }
}
