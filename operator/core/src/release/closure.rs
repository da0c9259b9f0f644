//! What clients must stop writing before one CRD can take another's place.

use std::collections::{BTreeMap, BTreeSet};

use restow_fields::{Difference, Path, Schema, ValuePath};

use super::Upgrade;
use crate::model::{Version, options::losses_allowed_in};

/// The versions and fields that must refuse writes before a CRD is replaced.
#[derive(Debug, Default, PartialEq)]
pub struct Closure {
    /// An unserved one needs no closing, but a write to it can still be under way.
    pub versions: BTreeSet<String>,
    /// By each version that stays open.
    pub fields: BTreeMap<String, BTreeSet<Path>>,
}

impl Closure {
    /// A field stays open if the user accepts its loss.
    pub fn before(upgrade: Upgrade, allow_loss: &BTreeSet<String>) -> Self {
        let allow_loss = &losses_allowed_in(&upgrade.now.name, allow_loss);
        let versions = upgrade.leaving();
        let all = upgrade.now.resource.versions.iter();
        let staying = all.filter(|version| version.served && !versions.contains(&version.name));
        let fields = staying
            .map(|version| {
                (
                    version.name.clone(),
                    lost_fields(upgrade, version, allow_loss),
                )
            })
            .filter(|(_, fields)| !fields.is_empty())
            .collect();
        Self { versions, fields }
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty() && self.fields.is_empty()
    }
}

/// The fields whose values a write through this version keeps today, and would not afterwards.
fn lost_fields(
    Upgrade { now, next }: Upgrade,
    version: &Version,
    allow_loss: &BTreeSet<String>,
) -> BTreeSet<Path> {
    let (now, next) = (&now.resource, &next.resource);
    let lacked_by = |schema: &Schema| {
        let gaps = Difference::between(&version.schema, schema).gaps;
        let at_stake = gaps.into_iter().filter(|gap| {
            let path = ValuePath::from_pattern(gap.path.clone());
            ValuePath::partition([path], allow_loss).0.is_empty()
        });
        BTreeSet::from_iter(at_stake.filter_map(|gap| gap.field))
    };
    let mut lost = lacked_by(next.schema(&version.name));
    lost.retain(|path| !version.schema.at(path).is_borrowed);
    // Where a webhook will put a value in another storage version cannot be told from the schemas.
    if now.storage() == next.storage() || (now.webhook.is_none() && next.webhook.is_none()) {
        let [today, then] = [now, next].map(|crd| lacked_by(crd.schema(crd.storage())));
        lost.extend(&then - &today);
    }
    lost
}

#[cfg(test)]
mod tests {
    use restow_fields::{Step, testing::text};
    use serde_json::json;

    use super::*;
    use crate::testing::crd;

    fn closure(now: &[&str], next: &[&str], allow_loss: &[&str]) -> Closure {
        let fields = |version: &str| match version {
            "v1" => json!({"color": text(), "legacy": text()}),
            _ => json!({"color": text()}),
        };
        let (now, next) = (&crd(now, fields), &crd(next, fields));
        let allow_loss = allow_loss.iter().map(|path| path.to_string()).collect();
        Closure::before(Upgrade { now, next }, &allow_loss)
    }

    #[test]
    fn a_field_closes_when_storage_moves_to_a_version_that_lacks_it() {
        let (today, bridge) = (["v1 storage"], ["v1", "v2 storage"]);
        let legacy = Path::from(["spec", "legacy"].map(Step::field));

        assert_eq!(
            closure(&today, &bridge, &[]).fields,
            [("v1".to_owned(), [legacy].into())].into()
        );
        assert!(closure(&today, &bridge, &["spec.legacy"]).is_empty());
        assert!(closure(&bridge, &bridge, &[]).is_empty());
    }

    #[test]
    fn only_the_versions_that_leave_are_closed() {
        let now = ["v1", "v2 storage", "v3 unserved", "v4"];

        let closure = closure(&now, &["v2 storage", "v4"], &[]);

        assert_eq!(Vec::from_iter(closure.versions), ["v1", "v3"]);
    }
}
