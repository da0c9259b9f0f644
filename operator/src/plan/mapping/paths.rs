//! One object, laid out for mapping: the sites of its target version, and the old paths that need a
//! place.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{MappedEntry, Mapping, Sources};
use crate::{
    fields::{FieldSet, Path, Schema, Site, Step, ValuePath, display_path, locate, sites},
    plan::{Endpoint, Entry, Version, VersionPlan, entry::owned_by},
};

pub struct ObjectPaths<'a> {
    pub(super) version: &'a str,
    pub(super) old: &'a Schema,
    pub(super) target: &'a Schema,
    /// As read through the target version.
    pub(super) content: &'a Value,
    /// As read through the old version, if that is served.
    pub(super) old_content: Option<&'a Value>,
    /// The entries in the old version.
    pub(super) entries: Vec<Entry>,
    pub(super) owned: FieldSet,
    pub(super) owned_in_target: FieldSet,
    pub(super) sites: Vec<Site<'a>>,
    /// The old paths whose ownership does not follow from that of others.
    pub(super) needed: BTreeSet<Path>,
    target_version: Option<&'a Version>,
}

impl<'a> ObjectPaths<'a> {
    pub fn new(
        plan: &'a VersionPlan,
        version: &'a str,
        entries: &[Entry],
        content: &'a Value,
        old_content: Option<&'a Value>,
    ) -> Self {
        let all = crate::plan::temporary::permanent_entries(entries);
        let in_version = |name: &str| {
            all.iter()
                .filter(|e| plan.version_of(e) == name)
                .cloned()
                .collect::<Vec<_>>()
        };
        let (entries, target) = (in_version(version), plan.resource.schema(&plan.target));
        let owned = owned_by(&entries);
        let mut sites = sites(content, target);
        // A label or annotation that both versions have stands for itself.
        sites.retain(|site| !(is_metadata(&site.path) && owned.contains(&site.path)));
        let mut object = Self {
            version,
            old: plan.resource.schema(version),
            target,
            content,
            old_content,
            owned_in_target: owned_by(&in_version(&plan.target)),
            entries,
            owned,
            sites,
            needed: BTreeSet::new(),
            target_version: plan.resource.version(&plan.target),
        };
        object.needed = object
            .entries
            .iter()
            .flat_map(|entry| object.needed_by(entry))
            .collect();
        object
    }

    pub(super) fn endpoint_for(&self, site: &Site) -> Endpoint {
        self.target_version
            .map_or(Endpoint::Main, |version| version.endpoint_for(&site.path))
    }

    /// Whether an old path is a map or list, which holds no value of its own unless it is empty.
    pub(super) fn is_container(&self, path: &[Step]) -> bool {
        let has_parts = || self.owned.at(path).is_some_and(FieldSet::has_children);
        path.last().is_some_and(|step| !step.is_item())
            && (self.old.at(path).is_granular() || has_parts())
    }

    fn in_target(&self, path: &[Step]) -> Option<&Value> {
        locate(self.content, self.target, path)
    }

    fn needed_by(&self, entry: &Entry) -> Vec<Path> {
        let place = |path: Path| match &path[..] {
            [_, map, _]
                if is_metadata(&path)
                    && (map.is_field("labels") || map.is_field("annotations")) =>
            {
                self.in_target(&path).is_none().then_some(path)
            }
            _ if is_metadata(&path) => None,
            // A key field goes with its item, and the item with the fields in it.
            [item @ .., Step::Field(name)] if keys_of(item).contains(name) => {
                let is_key = |step: &Step| keys_of(item).iter().any(|key| step.is_field(key));
                let only_keys = entry
                    .fields
                    .at(item)?
                    .children()
                    .all(|(step, _)| is_key(step));
                only_keys.then(|| {
                    if entry.fields.contains(item) {
                        item.to_vec()
                    } else {
                        path.clone()
                    }
                })
            }
            _ if self.is_container(&path) && self.is_filled_in_target(&path) => None,
            _ => Some(path),
        };
        entry
            .fields
            .leaves()
            .into_iter()
            .filter_map(place)
            .collect()
    }

    fn is_filled_in_target(&self, path: &[Step]) -> bool {
        !self.target.at(path).is_atomic()
            && self.in_target(path).is_some_and(|value| match value {
                Value::Object(fields) => !fields.is_empty(),
                Value::Array(items) => !items.is_empty(),
                _ => false,
            })
    }

    pub(super) fn unplaced(&self, sources: &Sources) -> BTreeSet<Path> {
        let placed: BTreeSet<&Path> = sources.values().flatten().collect();
        self.needed
            .iter()
            .filter(|path| !placed.contains(path))
            .cloned()
            .collect()
    }

    /// Gives each site to the entries that own its sources. `stashes` are old annotations made from
    /// other values.
    pub(super) fn mapping(&self, sources: &Sources, stashes: &BTreeSet<Path>) -> Mapping {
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
        let holds_value = |path: &&Path| {
            !stashes.contains(*path) && !self.owned.at(path).is_some_and(FieldSet::has_children)
        };
        Mapping {
            entries: entries.collect(),
            unplaced: unplaced
                .iter()
                .filter(holds_value)
                .map(|path| ValuePath::new(path, self.old, self.old))
                .collect(),
            unanswered: BTreeSet::new(),
        }
    }

    /// An applier owns every list item and map value around its fields. An updater owns only those
    /// it made.
    fn grant(&self, entry: &Entry, source: &[Step], unit: &[Step], fields: &mut FieldSet) {
        let old_item = (1..=source.len())
            .rev()
            .find(|length| is_variable(self.old, &source[..*length]));
        let made_it = entry.is_apply()
            || old_item.is_none_or(|length| entry.fields.contains(&source[..length]));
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

pub(super) fn is_metadata(path: &[Step]) -> bool {
    path.first().is_some_and(|step| step.is_field("metadata"))
}

fn keys_of(item: &[Step]) -> Vec<String> {
    item.last()
        .into_iter()
        .flat_map(Step::key_fields)
        .map(|(name, _)| name)
        .collect()
}

/// Whether the last step is a list item or a map key, which differs from object to object.
pub(super) fn is_variable(schema: &Schema, path: &[Step]) -> bool {
    match path {
        [parent @ .., Step::Field(name)] => !is_metadata(path) && !schema.at(parent).declares(name),
        _ => true,
    }
}

/// The path with every variable step blanked.
pub(super) fn pattern(schema: &Schema, path: &[Step]) -> Path {
    let blank = |(index, step): (usize, &Step)| match step {
        _ if !is_variable(schema, &path[..=index]) => step.clone(),
        Step::Field(_) => Step::field("*"),
        _ => Step::Index(0),
    };
    path.iter().enumerate().map(blank).collect()
}
