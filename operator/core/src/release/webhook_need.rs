//! Whether any value needs a CRD's conversion webhook, going by the schemas.

use std::collections::BTreeSet;

use restow_fields::{Difference, Schema, ValuePath};

use super::Upgrade;
use crate::model::{Crd, Resource, options::losses_allowed_in};

type Paths = BTreeSet<String>;

/// What the first schema can hold, and the second has no place or another type for.
fn lacked(from: &Schema, to: &Schema) -> impl Iterator<Item = String> + use<> {
    let Difference { gaps, retyped, .. } = Difference::between(from, to);
    gaps.into_iter().map(|gap| gap.path).chain(retyped)
}

impl Resource {
    /// Where the shape of this version is not that of the storage version.
    pub fn paths_unlike_storage(&self, version: &str) -> Paths {
        let [own, storage] = [version, self.storage()].map(|name| self.schema(name));
        lacked(own, storage).chain(lacked(storage, own)).collect()
    }

    pub fn has_one_shape(&self) -> bool {
        let mut versions = self.versions.iter();
        versions.all(|version| self.paths_unlike_storage(&version.name).is_empty())
    }
}

impl Crd {
    /// The served versions that hold no object, and that only the webhook makes safe to write.
    pub fn versions_that_need_webhook(&self) -> BTreeSet<String> {
        let resource = &self.resource;
        let served = resource.versions.iter().filter(|version| version.served);
        let names = served.map(|version| version.name.clone());
        let is_stored = |name: &str| self.stored.possible(resource).any(|stored| stored == name);
        let needs_it = |name: &String| {
            !is_stored(name)
                && name != resource.best_target()
                && !resource.paths_unlike_storage(name).is_empty()
        };
        names.filter(needs_it).collect()
    }

    /// Where the versions differ that objects may be stored in, or that stay served.
    pub fn paths_that_need_webhook(&self, retire: &BTreeSet<String>) -> Paths {
        let (resource, unserved) = (&self.resource, &self.versions_that_need_webhook() & retire);
        let served = resource.versions.iter().filter(|version| version.served);
        let staying = served.map(|version| version.name.as_str());
        let in_use = (self.stored.possible(resource))
            .chain(staying.filter(|name| !unserved.contains(*name)));
        in_use
            .flat_map(|name| resource.paths_unlike_storage(name))
            .collect()
    }
}

impl Upgrade<'_> {
    /// Today's served versions that the release does not serve.
    pub fn unserved(&self) -> BTreeSet<String> {
        let names = self
            .now
            .resource
            .versions
            .iter()
            .map(|version| &version.name);
        names
            .filter(|name| !self.next.resource.serves(name))
            .cloned()
            .collect()
    }

    /// The paths that need today's webhook, also on their way to the release's storage version.
    pub fn paths_that_need_webhook(&self, retire: &BTreeSet<String>, allow_loss: &Paths) -> Paths {
        let (now, next) = (&self.now.resource, &self.next.resource);
        let mut paths = self
            .now
            .paths_that_need_webhook(&(retire | &self.unserved()));
        if next.webhook.is_none() && self.moves_storage() {
            let moved = lacked(now.schema(now.storage()), next.schema(next.storage()));
            let allowed = losses_allowed_in(&self.now.name, allow_loss);
            paths.extend(ValuePath::partition(moved.map(ValuePath::from_pattern), &allowed).1);
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use restow_fields::testing::text;
    use serde_json::json;

    use crate::testing::crd;

    fn needed(versions: &[&str], retire: &[&str]) -> Vec<String> {
        let fields = |version: &str| match version {
            "v1" => json!({"colour": text()}),
            _ => json!({"color": text()}),
        };
        let retire = retire.iter().map(|name| name.to_string()).collect();
        Vec::from_iter(crd(versions, fields).paths_that_need_webhook(&retire))
    }

    #[test]
    fn a_version_of_another_shape_needs_the_webhook_while_it_is_stored_or_served() {
        let both = ["spec.color", "spec.colour"];

        assert!(needed(&["v2 stored", "v3 storage"], &[]).is_empty());
        assert!(needed(&["v1 unserved", "v2 storage"], &[]).is_empty());
        assert!(needed(&["v1", "v2 storage"], &["v1"]).is_empty());
        assert_eq!(needed(&["v1", "v2 storage"], &[]), both);
        assert_eq!(needed(&["v1 stored", "v2 storage"], &["v1"]), both);
        assert_eq!(needed(&["v1 stored unserved", "v2 storage"], &[]), both);
    }
}
