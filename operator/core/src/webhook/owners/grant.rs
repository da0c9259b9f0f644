//! From the sources of an object's sites to its entries in the target version.

use std::collections::BTreeSet;

use restow_fields::{FieldSet, Path, Step, display_path, is_metadata};

use super::{
    MappedEntry, Mapping, ObjectPaths, Sources,
    paths::{innermost_item, is_variable, keys_of},
};
use crate::model::Entry;

impl ObjectPaths<'_> {
    /// Gives each site to the entries that own its sources.
    pub(super) fn mapping(&self, sources: &Sources) -> Mapping {
        let unplaced = self.unplaced(sources);
        let entries = self.entries.iter().map(|entry| {
            let mut mapped = MappedEntry::default();
            let stays = |path: &Path| match is_metadata(path) {
                true => !self.needed.contains(path),
                false => self.is_container(path) && self.is_filled_in_target(path),
            };
            mapped.fields = entry.fields.members().into_iter().filter(stays).collect();
            for (index, paths) in sources {
                for source in paths.iter().filter(|source| entry.fields.contains(source)) {
                    let unit = self.sites[*index].unit();
                    self.grant(entry, source, unit, &mut mapped.fields);
                    mapped
                        .moves
                        .entry(display_path(source, self.old))
                        .or_default()
                        .insert(display_path(unit, self.target));
                }
            }
            let dropped = unplaced.iter().filter(|path| entry.fields.contains(path));
            mapped.dropped = dropped.map(|path| display_path(path, self.old)).collect();
            for path in &mapped.dropped {
                mapped.moves.entry(path.clone()).or_default();
            }
            (entry.clone(), mapped)
        });
        Mapping {
            entries: entries.collect(),
            unanswered: BTreeSet::new(),
        }
    }

    /// An applier owns every list item and map value around its fields. An updater owns only those
    /// it made.
    fn grant(&self, entry: &Entry, source: &[Step], unit: &[Step], fields: &mut FieldSet) {
        let old_item = innermost_item(self.old, source);
        let made_it = entry.is_apply() || old_item.is_empty() || entry.fields.contains(old_item);
        for length in 1..=unit.len() {
            let path = &unit[..length];
            if length == unit.len() || (made_it && is_variable(self.target, path)) {
                fields.insert(path);
                let keys = keys_of(path)
                    .into_iter()
                    .map(|key| [path, &[Step::Field(key)]].concat());
                let is_divided = !self.target.at(path).is_atomic();
                keys.filter(|key| is_divided && self.in_target(key).is_some())
                    .for_each(|key| fields.insert(&key));
            }
        }
    }
}
