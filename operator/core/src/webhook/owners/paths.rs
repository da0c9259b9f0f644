//! One object, laid out for mapping: the sites of its target version, and the old paths that need a
//! place.

use std::collections::{BTreeSet, HashMap};

use json_patch::jsonptr::PointerBuf;
use restow_fields::{
    FieldSet, Indexed, Path, Pattern, Schema, Site, SiteKind, Step, is_metadata, sites,
};
use serde_json::Value;

use super::Sources;
use crate::{
    model::temporary::permanent_entries,
    model::{
        Endpoint, Entry, VersionPlan,
        entry::{have_same_fields, owned_by},
    },
};

pub(super) type SitePattern = (Pattern, SiteKind);

/// For each of the old version's entries, whether it is one of the owners.
pub(super) type Owners = Vec<bool>;

/// One object's sites in the target version, and the old paths that need a place among them.
pub struct ObjectPaths<'a> {
    pub(super) plan: &'a VersionPlan,
    version: &'a str,
    pub(super) old: &'a Schema,
    pub(super) target: &'a Schema,
    /// As read through the target version.
    pub(super) content: &'a Value,
    /// As read through the old version, if that is served.
    pub(super) old_content: Option<Indexed<'a>>,
    indexed: Indexed<'a>,
    /// The entries in the old version.
    pub(super) entries: Vec<Entry>,
    pub(super) owned: FieldSet,
    pub(super) owned_in_target: FieldSet,
    pub(super) sites: Vec<Site<'a>>,
    /// The pattern of each site.
    pub(super) patterns: Vec<SitePattern>,
    /// How many sites have each pattern.
    instances: HashMap<SitePattern, usize>,
    /// The old paths whose ownership does not follow from that of others.
    pub(super) needed: BTreeSet<Path>,
}

impl<'a> ObjectPaths<'a> {
    pub fn new(
        plan: &'a VersionPlan,
        version: &'a str,
        entries: &[Entry],
        content: &'a Value,
        old_content: Option<&'a Value>,
    ) -> Self {
        let all = permanent_entries(entries);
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
        let pattern_of = |site: &Site| (Pattern::of(&site.path, target), site.kind);
        let patterns = Vec::from_iter(sites.iter().map(pattern_of));
        let mut instances = HashMap::new();
        for pattern in &patterns {
            *instances.entry(*pattern).or_default() += 1;
        }
        let mut object = Self {
            plan,
            version,
            patterns,
            instances,
            old: plan.resource.schema(version),
            target,
            content,
            old_content: old_content
                .map(|content| Indexed::new(content, plan.resource.schema(version))),
            indexed: Indexed::new(content, target),
            owned_in_target: owned_by(&in_version(&plan.target)),
            entries,
            owned,
            sites,
            needed: BTreeSet::new(),
        };
        object.needed = object
            .entries
            .iter()
            .flat_map(|entry| object.needed_by(entry))
            .collect();
        object
    }

    pub(super) fn endpoint_for(&self, site: &Site) -> Endpoint {
        let target = self.plan.resource.version(&self.plan.target);
        target.map_or(Endpoint::Main, |version| version.endpoint_for(&site.path))
    }

    pub(super) fn is_only_instance(&self, index: usize) -> bool {
        self.instances[&self.patterns[index]] == 1
    }

    pub(super) fn owners_of<'p>(&self, paths: impl IntoIterator<Item = &'p Path> + Copy) -> Owners {
        let owns = |entry: &Entry| paths.into_iter().any(|path| entry.fields.contains(path));
        self.entries.iter().map(owns).collect()
    }

    /// `None` also if the old version is not served.
    pub(super) fn old_value(&self, path: &[Step]) -> Option<&'a Value> {
        self.old_content.as_ref()?.get(path)
    }

    /// Whether the old version holds the site's very value at `source`, or in the atomic list or
    /// map there.
    pub(super) fn is_copy(&self, site: &Site, source: &[Step]) -> bool {
        fn contains(whole: &Value, value: &Value) -> bool {
            match whole {
                Value::Object(fields) => fields.values().any(|field| contains(field, value)),
                Value::Array(items) => items.iter().any(|item| contains(item, value)),
                scalar => scalar == value,
            }
        }
        self.old_value(source).is_some_and(|old| {
            old == site.value || (site.kind == SiteKind::Scalar && contains(old, site.value))
        })
    }

    /// Whether an old path is a list or map that has one set of owners.
    pub(super) fn is_atomic(&self, source: &[Step]) -> bool {
        self.old.at(source).is_atomic() || self.old_value(source).is_some_and(Value::is_array)
    }

    /// Whether an old path is a key field, set member or map key with this value.
    pub(super) fn names(&self, path: &[Step], value: &Value) -> bool {
        match path {
            [.., item, Step::Field(name)] if item.key_fields().get(name) == Some(value) => true,
            [.., Step::Field(name)] => value == name && is_variable(self.old, path),
            [.., member] => *member == Step::member(value.clone()),
            [] => false,
        }
    }

    /// Whether the server would answer any probe of the object as it is now in the same way. That
    /// is so if someone has written other texts and numbers, but no other path, owner, flag or
    /// enum.
    pub(super) fn is_like(&self, entries: &[Entry], content: &Value) -> bool {
        let now = ObjectPaths::new(self.plan, self.version, entries, content, None);
        have_same_fields(&self.entries, &now.entries) && self.outline() == now.outline()
    }

    fn outline(&self) -> Vec<(&Path, &PointerBuf, Option<&Value>)> {
        let named = self.sites.iter().filter(|site| site.unit() == site.path);
        let switch = |site: &Site<'a>| site.is_switch().then_some(site.value);
        named
            .map(|site| (&site.path, &site.pointer, switch(site)))
            .collect()
    }

    /// Whether an old path is a map or list, which holds no value of its own unless it is empty.
    pub(super) fn is_container(&self, path: &[Step]) -> bool {
        let has_parts = || self.owned.at(path).is_some_and(FieldSet::has_children);
        path.last().is_some_and(|step| !step.is_item())
            && (self.old.at(path).is_granular() || has_parts())
    }

    pub(super) fn in_target(&self, path: &[Step]) -> Option<&Value> {
        self.indexed.get(path)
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

    pub(super) fn is_filled_in_target(&self, path: &[Step]) -> bool {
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
}

pub(super) fn keys_of(item: &[Step]) -> Vec<String> {
    item.last()
        .into_iter()
        .flat_map(Step::key_fields)
        .map(|(name, _)| name)
        .collect()
}

/// Whether the last step is a list item or a map key, which differs from object to object.
pub(super) fn is_variable(schema: &Schema, path: &[Step]) -> bool {
    path.split_last()
        .is_some_and(|(step, parent)| schema.at(parent).is_variable(parent, step))
}

/// The start of a path, up to its last list item or map key.
pub(super) fn innermost_item<'p>(schema: &Schema, path: &'p [Step]) -> &'p [Step] {
    let mut lengths = (1..=path.len()).rev();
    let length = lengths.find(|length| is_variable(schema, &path[..*length]));
    &path[..length.unwrap_or(0)]
}
