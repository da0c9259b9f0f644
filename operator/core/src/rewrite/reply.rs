//! Reads the entries in the reply to a rewrite. The server answers 200 to writes that lose them.

use restow_fields::{Schema, collapse, with_defaults};
use serde_json::Value;

use super::CHECK_SIZE_ABOVE;
use crate::model::{
    Entry, ObjectMetadata, VersionPlan, View,
    entry::{owned_by, unite},
    temporary::{has_temporary, is_temporary, permanent_entries, unmarked},
};

/// etcd's default limit on a request, less room for the key and the transaction around the object.
const ETCD_ROOM: usize = (3 << 19) - 2048;

/// How the entries in a reply compare with those that were meant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntriesInReply {
    Exact,
    /// Right but for restow's temporary entries. A second patch takes those away.
    Temporary,
    /// As they were before the write. From 1.37, that is what a failed conversion leaves.
    Unchanged,
    /// Something removed keys from entries.
    Stripped,
    Wrong,
}

impl View {
    /// Whether the object would reach etcd's limit as this content, with this schema's defaults.
    pub fn outgrows_etcd_as(&self, content: &Value, schema: &Schema) -> bool {
        let size = || with_defaults(content.clone(), schema).to_string().len();
        self.bytes > CHECK_SIZE_ABOVE && outgrows_etcd(self.bytes, size())
    }
}

impl EntriesInReply {
    pub fn of(plan: &VersionPlan, before: &[Entry], intended: &[Entry], reply: &[Entry]) -> Self {
        if are_same(intended, reply) {
            return Self::Exact;
        }
        if !before.is_empty() && are_same(before, reply) {
            return Self::Unchanged;
        }
        let (own, others): (Vec<_>, Vec<_>) = reply.iter().map(unmarked).partition(is_temporary);
        let taken_by_defaults = owned_by(&own);
        let comparable = |entries: &[Entry]| {
            unite(entries.iter().map(|entry| {
                let schema = plan.resource.schema(plan.version_of(entry));
                entry.with_fields(collapse(&entry.fields, schema).difference(&taken_by_defaults))
            }))
        };
        let (wanted, got) = (comparable(intended), comparable(&others));
        let has_keys = |entry: &Entry| !entry.subresource.is_empty() || !entry.unknown.is_empty();
        if !got.is_empty() && wanted.iter().any(has_keys) && !got.iter().any(has_keys) {
            Self::Stripped
        } else if wanted != got {
            Self::Wrong
        } else if has_temporary(reply) {
            Self::Temporary
        } else {
            Self::Exact
        }
    }

    pub fn is_damage(self) -> bool {
        matches!(self, Self::Stripped | Self::Wrong)
    }
}

fn are_same(left: &[Entry], right: &[Entry]) -> bool {
    left.len() == right.len() && left.iter().all(|entry| right.contains(entry))
}

/// Whether an object, read after a rewrite whose reply was lost, shows that the rewrite lost
/// entries. Anything that another writer can have done is not laid to the rewrite.
pub fn shows_lost_entries(
    before: &ObjectMetadata,
    intended: &[Entry],
    now: &ObjectMetadata,
) -> bool {
    let only_lacks = now.entries.len() < intended.len()
        && now.entries.iter().all(|entry| intended.contains(entry));
    let has_same_values = now.generation == before.generation
        && (&now.labels, &now.annotations, &now.finalizers)
            == (&before.labels, &before.annotations, &before.finalizers);
    now.uid == before.uid && only_lacks && (now.entries.is_empty() || has_same_values)
}

/// Whether an object, read after a rewrite whose reply was lost, had its values changed once, with
/// no sign of another writer. Anyone else's removal of a value would have changed the entries.
pub fn shows_own_change_of_values(
    before: &ObjectMetadata,
    intended: &[Entry],
    now: &ObjectMetadata,
) -> bool {
    now.uid == before.uid
        && now.generation.checked_sub(before.generation) == Some(1)
        && !intended.is_empty()
        && are_same(intended, &permanent_entries(&now.entries))
}

/// The entries to put back when someone wrote after the write that `damaged` them. What they took
/// stays theirs.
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
    let [damaged, current] =
        [damaged, current].map(|entries| Vec::from_iter(entries.iter().map(unmarked)));
    // The server makes this manager up for an object that has no entries.
    let is_real = |entry: &&Entry| !is_temporary(entry) && entry.manager != "before-first-apply";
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

/// Past etcd's limit the server stores an object without its entries, and a dry run gives no sign
/// of it.
pub fn outgrows_etcd(before: usize, after: usize) -> bool {
    after > before && after > ETCD_ROOM
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{EntriesInReply::*, *};
    use crate::testing::{entry, version_plan};

    #[test]
    fn only_what_restow_took_may_be_missing() {
        let plan = version_plan(&["v2 storage"], |_| json!({}));
        let before = [entry("a Apply v1", &["spec.x", "spec.y"])];
        let intended = [entry("a Apply v2", &["spec.x", "spec.y"])];
        let judge = |reply: &[Entry]| EntriesInReply::of(&plan, &before, &intended, reply);
        let less = entry("a Apply v2", &["spec.x"]);
        let own = |path| entry("restow Update v2", &[path]);

        assert_eq!(judge(&intended), Exact);
        assert_eq!(judge(&before), Unchanged);
        assert_eq!(judge(&[less.clone(), own("spec.y")]), Temporary);
        assert_eq!(judge(&[less.clone(), own("spec.z")]), Wrong);
        assert_eq!(judge(&[less]), Wrong);
        assert_eq!(judge(&[]), Wrong);
    }

    #[test]
    fn managers_that_the_server_has_merged_are_wrong() {
        let plan = version_plan(&["v2 storage"], |_| json!({}));
        let update = |n| entry(&format!("m{n} Update v2"), &[&format!("spec.f{n}")]);
        let intended = Vec::from_iter((0..10).map(update));
        let merged = [
            entry("ancient-changes Update v2", &["spec.f0", "spec.f1"]),
            entry("restow Update v2", &["spec.tier"]),
        ];

        let reply = [&intended[2..], &merged].concat();

        assert_eq!(EntriesInReply::of(&plan, &[], &intended, &reply), Wrong);
    }

    #[test]
    fn after_a_lost_reply_only_what_no_other_writer_explains_is_damage() {
        let intended = [
            entry("a Apply v2", &["spec.x"]),
            entry("b Apply v2", &["spec.y"]),
        ];
        let before = ObjectMetadata::default();
        let is_damage = |entries: &[Entry], generation| {
            let mut now = before.clone();
            (now.entries, now.generation) = (entries.to_vec(), generation);
            shows_lost_entries(&before, &intended, &now)
        };

        assert!(is_damage(&[], 1) && is_damage(&intended[..1], 0));
        assert!(!is_damage(&intended, 0) && !is_damage(&intended[..1], 1));
        assert!(!is_damage(
            &[entry("c Update v2", &["spec.x", "spec.y"])],
            0
        ));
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
