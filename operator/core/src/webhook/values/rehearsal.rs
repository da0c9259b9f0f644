//! A dry run through the old version, which shows the object after a trip to storage and back.

use std::collections::{BTreeMap, HashSet};

use json_patch::{PatchOperation, jsonptr::Pointer};
use restow_fields::{
    self, Change, ChangeKind, Leaf, LeafKind, changes, holds_default, is_empty, leaves_not_in,
    locate,
};
use serde_json::Value;

use super::{
    Arrivals, Conversion, DryRunReply, Paths, Trip, ValueCheck, one_way::OneWayMoves,
    rules::Followed,
};
use crate::model::Endpoint;

/// The reply to a dry run through the old version, held against the object as it was.
pub struct Rehearsal<'a> {
    conversion: &'a Conversion<'a>,
    reply: Value,
    /// The defaults that the new version has filled in.
    filled: &'a [Leaf],
    /// What vanished or came back different, by JSON pointer.
    suspects: BTreeMap<String, Change>,
    reordered: Vec<Change>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(conversion: &'a Conversion<'a>, mut reply: Value, filled: &'a [Leaf]) -> Self {
        let (content, schema) = (conversion.content, &conversion.from.schema);
        // Once the new version is stored, its defaults come back too.
        for default in filled
            .iter()
            .filter(|_| conversion.trip == Trip::ForAnEntry)
        {
            if let Some(value) = reply.pointer_mut(default.pointer.as_str()) {
                value.clone_from(&default.value);
            }
        }
        let is_respelled = |change: &Change| {
            let [old, new] = [content, &reply].map(|view| view.pointer(change.pointer.as_str()));
            let values = old.zip(new);
            values.is_some_and(|(old, new)| {
                restow_fields::is_respelled(old, new, schema.at(&change.path))
            })
        };
        let (mut suspects, mut reordered) = (BTreeMap::new(), Vec::new());
        for change in changes(content, &reply, schema) {
            match change.kind {
                ChangeKind::Added => {}
                ChangeKind::Reordered => reordered.push(change),
                ChangeKind::Altered
                    if conversion.is_of_webhook(&change.path) || is_respelled(&change) => {}
                ChangeKind::Altered | ChangeKind::Vanished => {
                    suspects.insert(change.pointer.to_string(), change);
                }
            }
        }
        Self {
            conversion,
            reply,
            filled,
            suspects,
            reordered,
        }
    }

    /// Whether the value came back, which it can only have done from what is stored.
    pub fn returns(&self, leaf: &Leaf) -> bool {
        self.suspect_around(leaf).is_none()
    }

    /// Whether something has taken the place of an empty value.
    pub fn fills(&self, empty: &Leaf) -> bool {
        let views = [Some(&self.reply), self.conversion.converted]
            .into_iter()
            .flatten();
        views
            .filter_map(|view| view.pointer(empty.pointer.as_str()))
            .any(|now| !is_empty(now))
    }

    /// A stash can hold values that its owner has since removed, so this is no proof of a loss.
    pub fn shrunken_stashes(&self, arrivals: &Arrivals) -> Paths {
        let Conversion { content, from, .. } = self.conversion;
        let is_gone = |leaf: &&Leaf| {
            leaf.kind == LeafKind::Stashed
                && !leaf.is_replaced
                && self.returns(leaf)
                && !arrivals.has(&leaf.value)
        };
        let not_in_reply = leaves_not_in(content, &self.reply, &from.schema);
        let gone = not_in_reply.iter().filter(is_gone);
        gone.map(|leaf| self.conversion.path_of(&leaf.path[..3]))
            .collect()
    }

    fn suspect_around(&self, leaf: &Leaf) -> Option<&Change> {
        std::iter::successors(Some(&*leaf.pointer), |pointer| Pointer::parent(pointer))
            .find_map(|pointer| self.suspects.get(pointer.as_str()))
    }

    /// Adds what is lost or changed to `check`. Gives the values that did not come back, and are
    /// kept all the same.
    pub async fn judge<E>(
        &self,
        followed: &Followed<'_>,
        arrivals: &Arrivals,
        dry_run: &impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
        check: &mut ValueCheck,
    ) -> Result<Vec<Leaf>, E> {
        let conversion = self.conversion;
        let reordered = self.reordered.iter();
        check
            .reordered
            .extend(reordered.map(|change| conversion.path_of(&change.path)));
        if self.suspects.is_empty() {
            return Ok(Vec::new());
        }

        let all = conversion.all_leaves();
        // The way back can lose values too, and a mutator can touch a rehearsal. So a value that
        // the new version has is kept, unless that may be another one, which is equal by chance.
        let unfound = followed.missing.iter().chain(&followed.dropped_defaults);
        let unfound = HashSet::<_>::from_iter(unfound.map(|leaf| &leaf.value));
        let mut one_way = OneWayMoves::new(conversion, &self.reply);
        let (mut verdicts, mut moved_one_way) = (Vec::new(), Vec::new());
        for leaf in &all {
            let Some(suspect) = self.suspect_around(leaf) else {
                continue;
            };
            let mut is_kept = !unfound.contains(&leaf.value);
            // A value that another has replaced reads differently, wherever it has gone.
            let is_replaced =
                suspect.kind == ChangeKind::Altered && suspect.pointer == leaf.pointer;
            if !is_kept
                && !is_replaced
                && (conversion.has_unmistakably(leaf, &all, arrivals)
                    || (conversion.rehearses_new_version()
                        && one_way.carries(leaf, dry_run).await?))
            {
                is_kept = true;
                moved_one_way.push(leaf.clone());
            }
            verdicts.push((suspect, Verdict { leaf, is_kept }));
        }

        let mut altered = Vec::new();
        for group in verdicts.chunk_by(|(a, _), (b, _)| a.pointer == b.pointer) {
            let suspect = group[0].0;
            let leaves = Vec::from_iter(group.iter().map(|(_, verdict)| *verdict));
            if suspect.kind == ChangeKind::Vanished {
                self.note_vanished(&leaves, suspect.path.len(), check);
            } else if leaves.iter().all(|verdict| verdict.is_kept) {
            } else if self.is_translated_default(suspect) {
                check.defaults.insert(conversion.path_of(&suspect.path));
            } else {
                altered.push(suspect);
            }
        }
        self.note_altered(altered, dry_run, check).await?;
        Ok(moved_one_way)
    }

    /// Whether nobody chose the old value, and no new default is what has taken its place.
    fn is_translated_default(&self, altered: &Change) -> bool {
        let Conversion { content, from, .. } = self.conversion;
        let now = self.reply.pointer(altered.pointer.as_str());
        holds_default(content, &from.schema, &altered.path)
            && self
                .filled
                .iter()
                .all(|default| Some(&default.value) != now)
    }

    /// Names the outermost paths of which nothing is kept. The leaves share `depth` steps.
    fn note_vanished(&self, leaves: &[Verdict], depth: usize, check: &mut ValueCheck) {
        let Conversion {
            content,
            from,
            converted,
            ..
        } = self.conversion;
        let path = &leaves[0].leaf.path[..depth];
        let is_here = |verdict: &&Verdict| verdict.leaf.path.len() == depth;
        let is_gone = leaves.iter().all(|verdict| !verdict.is_kept)
            || leaves
                .iter()
                .filter(is_here)
                .any(|verdict| !verdict.is_kept);
        if is_gone {
            let is_default = holds_default(content, &from.schema, path);
            let is_replaced =
                converted.is_some_and(|new| locate(new, &from.schema, path).is_some());
            let paths = match (is_default, is_replaced) {
                (true, false) => &mut check.defaults,
                (true, true) => &mut check.changed,
                (false, _) => &mut check.lost,
            };
            paths.insert(self.conversion.path_of(path));
            return;
        }
        let below = &leaves[leaves.iter().take_while(is_here).count()..];
        for part in below.chunk_by(|a, b| a.leaf.path[depth] == b.leaf.path[depth]) {
            self.note_vanished(part, depth + 1, check);
        }
    }

    /// A field that nobody has set, and that differs between two equal dry runs, is the webhook's
    /// own stamp.
    async fn note_altered<E>(
        &self,
        altered: Vec<&Change>,
        dry_run: &impl AsyncFn(Option<PatchOperation>, Endpoint) -> Result<DryRunReply, E>,
        check: &mut ValueCheck,
    ) -> Result<(), E> {
        let is_unowned = |change: &&Change| !self.conversion.owned.may_own(&change.path);
        let again = if altered.iter().any(is_unowned) {
            dry_run(None, Endpoint::Main).await?.ok()
        } else {
            None
        };
        for change in altered {
            let pointer = change.pointer.as_str();
            let differs = |again: &Value| again.pointer(pointer) != self.reply.pointer(pointer);
            if !(is_unowned(&change) && again.as_ref().is_some_and(differs)) {
                check.changed.insert(self.conversion.path_of(&change.path));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Verdict<'l> {
    leaf: &'l Leaf,
    is_kept: bool,
}
