//! Reads the reply to a rewrite. The server answers 200 to writes that lose entries.

use std::collections::BTreeSet;

use super::{
    Entry, ObjectMetadata, VersionPlan, View,
    entry::{owned_by, unite},
};
use crate::fields::{changes, collapse, display_path};

/// The server merges the oldest `Update` entries beyond this many.
const MAX_UPDATE_ENTRIES: usize = 10;
/// etcd's default limit on a request, less room for the key and the transaction around the object.
const ETCD_ROOM: usize = (3 << 19) - 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Exact,
    /// Right but for what defaulting gave to restow. A second patch undoes that.
    Borrowed,
    /// Something removed keys from entries.
    Stripped,
    Wrong,
}

pub fn judge(plan: &VersionPlan, intended: &[Entry], reply: &[Entry]) -> Verdict {
    if intended.len() == reply.len() && intended.iter().all(|entry| reply.contains(entry)) {
        return Verdict::Exact;
    }
    let (own, others): (Vec<_>, Vec<_>) = reply.iter().cloned().partition(Entry::is_own);
    let borrowed = owned_by(&own);
    let comparable = |entries: &[Entry]| {
        unite(entries.iter().map(|entry| {
            entry.with_fields(
                collapse(&entry.fields, plan.resource.schema(plan.version_of(entry)))
                    .difference(&borrowed),
            )
        }))
    };
    let (wanted, got) = (comparable(intended), comparable(&others));
    let crowded = !own.is_empty()
        && intended.iter().filter(|entry| !entry.is_apply()).count() >= MAX_UPDATE_ENTRIES;
    let has_keys = |entries: &[Entry]| {
        entries
            .iter()
            .any(|e| !e.subresource.is_empty() || !e.unknown.is_empty())
    };
    if !got.is_empty() && has_keys(&wanted) && !has_keys(&got) {
        Verdict::Stripped
    } else if wanted == got || (crowded && owned_by(&wanted) == owned_by(&got)) {
        if own.is_empty() {
            Verdict::Exact
        } else {
            Verdict::Borrowed
        }
    } else {
        Verdict::Wrong
    }
}

/// The entries to put back when someone wrote after the write that `damaged` them. What they took stays theirs.
pub fn restore_after_race(intended: &[Entry], damaged: &[Entry], current: &[Entry]) -> Vec<Entry> {
    let gained = |entry: &Entry| {
        let before = owned_by(
            damaged
                .iter()
                .filter(|old| old.identity() == entry.identity()),
        );
        // An apply states all that its manager owns.
        if entry.is_apply() {
            entry.clone()
        } else {
            entry.with_fields(entry.fields.difference(&before))
        }
    };
    // The server makes this manager up for an object that has no entries.
    let is_real = |entry: &&Entry| !entry.is_own() && entry.manager != "before-first-apply";
    let written: Vec<_> = current
        .iter()
        .filter(is_real)
        .filter(|entry| !damaged.contains(entry))
        .map(gained)
        .collect();
    let updated = owned_by(written.iter().filter(|entry| !entry.is_apply()));
    let reapplied = |entry: &&Entry| {
        entry.is_apply() && written.iter().any(|new| new.identity() == entry.identity())
    };
    let kept = intended.iter().filter(|entry| !reapplied(entry));
    unite(
        kept.map(|entry| entry.with_fields(entry.fields.difference(&updated)))
            .chain(written.iter().cloned()),
    )
}

/// Past etcd's limit the server stores an object without its entries, and a dry run gives no sign of it.
pub fn outgrows_etcd(before: usize, after: usize) -> bool {
    after > before && after > ETCD_ROOM
}

/// What a write changed besides defaults. With metadata alone, a new generation is the only sign of that.
pub fn changed_by_admission(
    plan: &VersionPlan,
    through: &str,
    (before, after): (&ObjectMetadata, &ObjectMetadata),
    views: Option<(&View, &View)>,
) -> BTreeSet<String> {
    let schema = plan.resource.schema(through);
    if let Some((before, after)) = views {
        return changes(&before.content, &after.content, schema)
            .iter()
            .map(|change| display_path(&change.path, schema))
            .collect();
    }
    let defaulted =
        after.entries.iter().any(Entry::is_own) || plan.may_grow() && after.entries.is_empty();
    let changed = [
        ("metadata.labels", before.labels != after.labels),
        (
            "metadata.annotations",
            before.annotations != after.annotations,
        ),
        ("metadata.finalizers", before.finalizers != after.finalizers),
        ("spec", before.generation != after.generation && !defaulted),
    ];
    changed
        .into_iter()
        .filter(|(_, differs)| *differs)
        .map(|(path, _)| path.to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{entry, version_plan};

    #[test]
    fn only_what_restow_took_may_be_missing() {
        let plan = version_plan(&["v2 storage"], |_| json!({}));
        let intended = [entry("a Apply v2", &["spec.x", "spec.y"])];
        let (less, own) = (entry("a Apply v2", &["spec.x"]), |path| {
            entry("restow Update v2", &[path])
        });
        assert_eq!(judge(&plan, &intended, &intended), Verdict::Exact);
        assert_eq!(
            judge(&plan, &intended, &[less.clone(), own("spec.y")]),
            Verdict::Borrowed
        );
        assert_eq!(
            judge(&plan, &intended, &[less.clone(), own("spec.z")]),
            Verdict::Wrong
        );
        assert_eq!(judge(&plan, &intended, &[less]), Verdict::Wrong);
        assert_eq!(judge(&plan, &intended, &[]), Verdict::Wrong);
    }

    #[test]
    fn putting_back_keeps_what_others_wrote_meanwhile() {
        let intended = [
            entry("a Apply v2", &["spec.x", "spec.y"]),
            entry("b Apply v2", &["spec.z"]),
        ];
        let since = [
            entry("b Apply v2", &["spec.w"]),
            entry("c Update v2", &["spec.y"]),
        ];
        let current = [
            &since[..],
            &[entry("before-first-apply Update v2", &["spec.x"])],
        ]
        .concat();
        assert_eq!(
            restore_after_race(&intended, &[], &current),
            [&[entry("a Apply v2", &["spec.x"])], &since[..]].concat()
        );
    }
}
