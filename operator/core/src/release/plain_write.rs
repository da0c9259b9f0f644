//! What an ordinary write would cost an object, where no webhook converts between the versions.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Version as KubeVersion;
use restow_fields::{
    Difference, Path, Schema, ValuePath, display_path_between, holds_default, mistyped, pruned,
    with_defaults,
};
use serde_json::Value;

use crate::model::{Resource, VersionPair};

impl Resource {
    /// The version that kubectl and the garbage collector use.
    pub fn preferred(&self) -> &str {
        let served = self.versions.iter().filter(|version| version.served);
        let best = served.max_by_key(|version| KubeVersion::parse(&version.name).priority());
        best.map_or(self.storage(), |version| &version.name)
    }

    /// From each version that someone writes, to each of the `named` ones that lacks a field of it.
    pub fn unequal_pairs(&self, named: &BTreeSet<&str>) -> Vec<VersionPair> {
        let mut written = BTreeSet::from([self.best_target(), self.preferred()]);
        written.extend(named);
        written.retain(|version| self.serves(version) && self.webhook.is_none());
        let pairs = written.into_iter().flat_map(|from| {
            let lacks = move |to: &&&str| {
                let gaps = Difference::between(self.schema(from), self.schema(to)).gaps;
                self.version(to).is_some() && !gaps.is_empty()
            };
            named.iter().filter(lacks).map(move |to| VersionPair {
                from: from.to_owned(),
                to: (*to).to_owned(),
            })
        });
        pairs.collect()
    }

    /// The server converts a write to the version of each entry. If it holds a field which that
    /// version lacks, even as a default, the server erases all the object's entries. Gives those
    /// fields, for an object whose entries are in the `named` versions.
    pub fn fields_that_erase_entries<'p>(
        &self,
        pairs: &'p [VersionPair],
        content: &Value,
        named: &BTreeSet<&str>,
    ) -> BTreeMap<&'p VersionPair, BTreeSet<String>> {
        let is_written = |version: &str| {
            named.contains(version) || [self.best_target(), self.preferred()].contains(&version)
        };
        let fields = |pair: &'p VersionPair| {
            let (from, to) = (self.schema(&pair.from), self.schema(&pair.to));
            let written = with_defaults(content.clone(), from);
            let unwritten = pruned(&written, from);
            let is_held = |path: &Path| !unwritten.iter().any(|gone| path.starts_with(gone));
            let lacked = pruned(&written, to).into_iter().filter(is_held);
            let shown = lacked.map(|path| display_path_between(&path, from, to));
            (pair, shown.collect())
        };
        let pairs = pairs.iter();
        let pairs = pairs.filter(|pair| is_written(&pair.from) && named.contains(&*pair.to));
        pairs.map(fields).collect()
    }
}

/// The values of `content` that do not get from one schema to the other by name.
pub fn values_without_place(content: &Value, from: &Schema, to: &Schema) -> Vec<ValuePath> {
    let dropped = pruned(content, to).into_iter();
    dropped
        .filter(|path| !holds_default(content, from, path))
        .map(|path| ValuePath::new(&path, from, to))
        .chain(
            mistyped(content, to)
                .into_iter()
                .map(ValuePath::from_pattern),
        )
        .collect()
}
