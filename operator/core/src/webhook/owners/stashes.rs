//! Old annotations in which the webhook keeps values that the old version has no field for.

use std::collections::BTreeSet;

use restow_fields::{Path, is_metadata};
use serde_json::Value;

use super::{ObjectPaths, Sources};

/// A change of a stashed value conflicts on the annotation, which is no ownership of the value. An
/// annotation that became a field is. Takes the stashes out of `sources`, and gives them.
pub fn set_stashes_aside(object: &ObjectPaths, sources: &mut Sources) -> BTreeSet<Path> {
    let all = sources.values().flatten();
    let annotations = BTreeSet::from_iter(all.filter(|path| is_metadata(path)).cloned());
    let mut stashes = BTreeSet::new();
    for annotation in annotations {
        let feeders = sources
            .iter()
            .filter(|(_, paths)| paths.contains(&annotation));
        let feeders = Vec::from_iter(feeders.map(|(index, paths)| (&object.sites[*index], paths)));
        let held = object.old_value(&annotation);
        let holds_json = held
            .and_then(Value::as_str)
            .is_some_and(|text| text.starts_with('{'));
        let is_stash = feeders.iter().any(|(site, paths)| {
            (holds_json && held != Some(site.value)) || paths.iter().any(|path| !is_metadata(path))
        });
        // Unread, one that several fields feed may be a stash or a split. It gets no owner.
        let units = BTreeSet::from_iter(feeders.iter().map(|(site, _)| site.unit()));
        if is_stash || (held.is_none() && units.len() > 1) {
            for paths in sources.values_mut() {
                paths.remove(&annotation);
            }
        }
        if is_stash {
            stashes.insert(annotation);
        }
    }
    stashes
}
