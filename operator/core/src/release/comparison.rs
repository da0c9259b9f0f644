//! What changes between a CRD in the cluster and the same CRD in an upcoming release.

use std::collections::BTreeSet;

use restow_fields::{
    Difference, Path, Schema, ValuePath, holds_default, missing_required, mistyped, pruned,
};
use serde_json::Value;

use crate::model::{Crd, Version, View};

type Paths = BTreeSet<String>;

/// A CRD as the cluster has it, beside the same CRD as a release has it.
#[derive(Clone, Copy)]
pub struct Upgrade<'a> {
    pub now: &'a Crd,
    pub next: &'a Crd,
}

/// How the cluster gets to the release.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Direct,
    /// Storage moves first, with today's versions and today's webhook still there.
    OverBridge,
}

/// Objects as one of today's versions holds them, against a schema that they will meet after the
/// upgrade.
pub struct Comparison<'a> {
    pub from: &'a Version,
    pub to: &'a Version,
    /// The schema that plays the part of `to` today. What it drops or requires already is not the
    /// release's doing.
    today: &'a Schema,
}

impl<'a> Upgrade<'a> {
    /// The versions that the release drops, stops serving or stops converting, unless it goes on
    /// storing them.
    pub fn leaving(&self) -> BTreeSet<String> {
        let Self { now, next } = *self;
        let loses_its_webhook = |version: &Version| {
            let needs_it = now
                .stored
                .possible(&now.resource)
                .any(|name| name == version.name)
                || version.schema != *now.resource.schema(now.resource.storage());
            now.resource.webhook.is_some()
                && next.resource.webhook.is_none()
                && !version.storage
                && needs_it
        };
        let leaves = |version: &&Version| match next.resource.version(&version.name) {
            Some(kept) if kept.storage && version.storage => false,
            Some(kept) => (version.served && !kept.served) || loses_its_webhook(version),
            None => true,
        };
        now.resource
            .versions
            .iter()
            .filter(leaves)
            .map(|version| version.name.clone())
            .collect()
    }

    pub fn moves_storage(&self) -> bool {
        self.now.resource.storage() != self.next.resource.storage()
    }

    /// Also so where the release gives the storage version a place for values that are still in
    /// an old one.
    pub fn needs_bridge(&self) -> bool {
        let (now, next) = (&self.now.resource, &self.next.resource);
        let gains_fields = || {
            let difference =
                Difference::between(next.schema(next.storage()), now.schema(now.storage()));
            !difference.gaps.is_empty()
        };
        self.moves_storage() || (self.now.needs_trim() && gains_fields())
    }

    /// Whether today's objects get to the release's versions with no webhook in between.
    pub fn converts_by_name(&self, way: Way) -> bool {
        let keeps_webhook = way == Way::OverBridge && self.now.resource.webhook.is_some();
        self.next.resource.webhook.is_none() && !keeps_webhook
    }

    /// Whether the release goes on storing this version, and stops serving it.
    pub fn keeps_storing_unserved(&self, version: &str) -> bool {
        let Self { now, next } = self;
        [now.resource.storage(), next.resource.storage()] == [version; 2]
            && now.resource.serves(version)
            && !next.resource.serves(version)
    }

    /// Only those whose schemas differ.
    pub fn comparisons(&self, way: Way) -> Vec<Comparison<'a>> {
        let Self { now, next } = *self;
        let mut all = Vec::new();
        for from in &now.resource.versions {
            let is_stored = match way {
                Way::Direct => now.stored.lists(&from.name),
                Way::OverBridge => now
                    .stored
                    .possible(&now.resource)
                    .any(|name| name == from.name),
            };
            let itself = next
                .resource
                .version(&from.name)
                .filter(|to| is_stored || (from.served && to.served));
            all.extend(itself.map(|to| Comparison {
                from,
                to,
                today: &from.schema,
            }));
            // Without a webhook, the next write stores each value under its own name, or not at
            // all.
            let goes_by_name = is_stored
                && self.converts_by_name(way)
                && (from.storage || now.resource.webhook.is_none());
            let storage = next
                .resource
                .version(next.resource.storage())
                .filter(|to| goes_by_name && to.name != from.name);
            all.extend(storage.map(|to| Comparison {
                from,
                to,
                today: match way {
                    Way::Direct => now.resource.schema(now.resource.storage()),
                    // The migration meets every value that is still stored.
                    Way::OverBridge => &from.schema,
                },
            }));
        }
        all.retain(|comparison| comparison.to.schema != *comparison.today);
        all
    }

    /// Whether writes will go through a conversion that today's cluster cannot be asked about.
    pub fn stores_through_webhook(&self) -> bool {
        let Self { now, next } = self;
        next.resource.webhook.is_some()
            && (self.moves_storage() || (now.resource.webhook.is_none() && now.needs_trim()))
    }
}

impl<'a> Comparison<'a> {
    /// For an object that has had its moves. No schema of today says anything about that.
    pub fn after_moves(from: &'a Version, to: &'a Version) -> Self {
        let today = Schema::any();
        Self { from, to, today }
    }

    pub fn lost(&self, content: &Value) -> Vec<ValuePath> {
        self.newly_pruned(content, |path| {
            !holds_default(content, &self.from.schema, path)
        })
    }

    /// The values that may go, since they only equal the old schema's defaults.
    pub fn dropped_defaults(&self, content: &Value) -> Vec<ValuePath> {
        self.newly_pruned(content, |path| {
            holds_default(content, &self.from.schema, path)
        })
    }

    fn newly_pruned(&self, content: &Value, is_wanted: impl Fn(&Path) -> bool) -> Vec<ValuePath> {
        let already: BTreeSet<Path> = pruned(content, self.today).into_iter().collect();
        let is_borrowed = |path: &Path| {
            self.from.name == self.to.name
                && !self.from.storage
                && self.from.schema.at(path).is_borrowed
        };
        let paths = pruned(content, &self.to.schema).into_iter();
        paths
            .filter(|path| !already.contains(path) && !is_borrowed(path) && is_wanted(path))
            .map(|path| ValuePath::new(&path, &self.from.schema, &self.to.schema))
            .collect()
    }

    pub fn missing(&self, content: &Value) -> Paths {
        &missing_required(content, &self.to.schema) - &missing_required(content, self.today)
    }

    pub fn mistyped(&self, content: &Value) -> Paths {
        &mistyped(content, &self.to.schema) - &mistyped(content, self.today)
    }

    /// Whether the new defaults would take the object to etcd's limit.
    pub fn is_too_large(&self, view: &View) -> bool {
        self.to.storage && view.outgrows_etcd_as(&view.content, &self.to.schema)
    }

    /// Where values would be lost, if there are any.
    pub fn gaps(&self) -> Paths {
        let gaps_to = |to| {
            let gaps = Difference::between(&self.from.schema, to).gaps;
            let is_borrowed = |path: &Path| self.from.schema.at(path).is_borrowed;
            let own = (gaps.into_iter()).filter(|gap| !gap.field.as_ref().is_some_and(is_borrowed));
            Paths::from_iter(own.map(|gap| gap.path))
        };
        &gaps_to(&self.to.schema) - &gaps_to(self.today)
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::text;
    use serde_json::json;

    use super::*;
    use crate::testing::crd;

    #[test]
    fn a_version_leaves_when_it_is_dropped_or_no_longer_served() {
        let now = crd(
            &["v1", "v2", "v3 unserved", "v4 unserved", "v5 storage", "v6"],
            |_| json!({}),
        );
        let next = crd(
            &["v2 unserved", "v3 unserved", "v5 storage unserved", "v6"],
            |_| json!({}),
        );
        assert_eq!(
            Vec::from_iter(
                Upgrade {
                    now: &now,
                    next: &next
                }
                .leaving()
            ),
            ["v1", "v2", "v4"]
        );
    }

    #[test]
    fn a_loss_that_threatens_already_is_not_laid_to_the_release() {
        let versions = ["v1 stored", "v2 storage"];
        let now = crd(&versions, |v| {
            if v == "v1" {
                json!({"a": text(), "b": text()})
            } else {
                json!({"b": text()})
            }
        });
        let next = crd(&versions[1..], |_| json!({}));
        let content = json!({"spec": {"a": "x", "b": "y"}});

        let comparisons = Upgrade {
            now: &now,
            next: &next,
        }
        .comparisons(Way::Direct);

        let old = comparisons
            .iter()
            .find(|comparison| comparison.from.name == "v1")
            .unwrap();
        assert_eq!(
            Vec::from_iter(old.lost(&content).into_iter().map(ValuePath::into_shown)),
            ["spec.b"]
        );
        assert!(
            Upgrade {
                now: &now,
                next: &now
            }
            .comparisons(Way::Direct)
            .is_empty()
        );
    }
}
