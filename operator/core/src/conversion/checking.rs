//! Holds Conversions against the schemas, before anything is changed.

use restow_crds::IfSet;
use restow_fields::Schema;

use super::{Conversion, Conversions, Move, path::MovePath};
use crate::model::Resource;

impl Conversions {
    pub(super) fn check_against_release(&self) -> Result<(), String> {
        for (index, conversion) in self.all.iter().enumerate() {
            self.check_versions(conversion, index)
                .map_err(|cause| format!("{}: {cause}", conversion.place))?;
            let later = self.chain(&conversion.to).into_iter();
            let later = later
                .filter(|it| it.place != conversion.place)
                .flat_map(|it| &it.moves);
            let later = Vec::from_iter(later.map(|it| &it.from));
            for each in &conversion.moves {
                self.check_destination(each, &later)
                    .map_err(|cause| format!("{}: {cause}", each.place))?;
            }
        }
        Ok(())
    }

    fn check_versions(&self, conversion: &Conversion, index: usize) -> Result<(), String> {
        let Conversion { from, to, .. } = conversion;
        let target = self.target();
        if conversion.changes_version() {
            let mut earlier = self.all[..index].iter();
            if let Some(twin) = earlier.find(|it| it.from == *from && it.changes_version()) {
                return Err(format!(
                    "the Conversion at {} leads from {from} too",
                    twin.place
                ));
            }
            if from == target {
                return Err(format!(
                    "the release still stores {from}, so no value can move to {to} yet"
                ));
            }
        }
        let goes_on = self
            .all
            .iter()
            .any(|it| it.from == *to && it.changes_version());
        let is_older = |name| kube::core::Version::parse(name).generation();
        match self.released.version(to).is_some() || goes_on || is_older(to) < is_older(target) {
            true => Ok(()),
            false => Err(format!(
                "the release has no version {to}. It stores {target}"
            )),
        }
    }

    /// A path that a `later` move takes from need not be in the release.
    fn check_destination(&self, each: &Move, later: &[&MovePath]) -> Result<(), String> {
        let Some(to) = each
            .to
            .as_ref()
            .filter(|to| !later.iter().any(|it| it.overlaps(to)))
        else {
            return Ok(());
        };
        let version = format!("the release's {}", self.target());
        let schema = find(to, self.target_schema(), &version)?;
        match each.if_set {
            Some(IfSet::Append | IfSet::Prepend) if schema.items().is_none() => {
                Err(format!("{to} is no list, so nothing can be added to it"))
            }
            _ => Ok(()),
        }
    }

    /// Checks the old paths against the versions that the cluster has, or else the release.
    pub fn check_sources(&self, today: Option<&Resource>) -> Result<(), String> {
        for conversion in &self.all {
            let known = today.into_iter().chain([&*self.released]);
            let Some(old) = known.filter_map(|it| it.version(&conversion.from)).next() else {
                continue;
            };
            // It has been made already, and the old paths are gone.
            if !conversion.changes_version() && old.schema == *self.released.schema(&old.name) {
                continue;
            }
            let others = self.all.iter().filter(|it| it.place != conversion.place);
            let given = others
                .filter(|it| it.to == conversion.from)
                .flat_map(|it| &it.moves);
            let given = Vec::from_iter(given.flat_map(|it| &it.to));
            for each in &conversion.moves {
                let unknown = each.paths_read().find_map(|path| {
                    let is_given = given.iter().any(|it| it.overlaps(&path));
                    find(&path, &old.schema, &old.name)
                        .err()
                        .filter(|_| !is_given)
                });
                if let Some(cause) = unknown {
                    return Err(format!("{}: {cause}", each.place));
                }
            }
        }
        match today.map(Resource::storage) {
            Some(stored) if stored != self.released.storage() && self.chain(stored).is_empty() => {
                let place = self.all.first().map_or("", |it| &it.place);
                Err(format!(
                    "{place}: the cluster stores {stored}, and no Conversion leads from that"
                ))
            }
            _ => Ok(()),
        }
    }
}

impl Move {
    fn paths_read(&self) -> impl Iterator<Item = MovePath> {
        let chains = self.value.iter().flat_map(|value| &value.reads);
        let read = chains.map(|chain| match chain[0].as_str() {
            "self" => self.from.extended(&chain[1..]),
            _ => MovePath::root().extended(&chain[1..]),
        });
        [self.from.clone()].into_iter().chain(read)
    }
}

fn find<'s>(path: &MovePath, root: &'s Schema, version: &str) -> Result<&'s Schema, String> {
    path.schema_in(root)
        .ok_or_else(|| match path.nearest_in(root) {
            Some(nearest) => format!("{version} has no {path}. The nearest path is {nearest}"),
            None => format!("{version} has no {path}"),
        })
}
