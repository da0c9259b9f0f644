//! Which managers have entries in versions that could be removed, kept up to date object by object.
//!
//! Of an object with such entries it keeps a hash of the name. Of any other it keeps nothing.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    rc::Rc,
    sync::LazyLock,
};

use restow_core::model::{OWN_MANAGER, ObjectName};

const EXAMPLES: usize = 20;
const MAX_MANAGERS: usize = 1000;

/// A version and a manager.
pub type Key = (String, String);

/// Times are in Unix seconds.
#[derive(Default)]
pub struct EntryIndex {
    objects: HashMap<u64, Rc<[Key]>>,
    /// Many objects have the same keys, which are kept once.
    distinct: BTreeSet<Rc<[Key]>>,
    tallies: BTreeMap<Key, Tally>,
    /// By version. It outlasts the entries.
    last_writes: BTreeMap<String, i64>,
    /// By manager: its last write of a version that is not retiring.
    moves: BTreeMap<String, i64>,
    /// Grows whenever a count changes, and with each list.
    revision: u64,
}

/// Counts the entries of one manager in one version.
#[derive(Default)]
pub struct Tally {
    pub entries: i64,
    pub last_write: i64,
    /// The revision at which an object was last seen to gain such an entry.
    pub gained_at: u64,
    /// Some of the objects that gained one.
    pub examples: BTreeSet<ObjectName>,
}

/// As much of a managedFields entry as the index needs.
pub struct SeenEntry {
    pub manager: String,
    /// `None` for a storage version that is served, which cannot be removed.
    pub version: Option<String>,
    pub is_stale: bool,
    pub time: i64,
}

pub fn hash(name: &ObjectName) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one((&name.namespace, &name.name))
}

/// restow's own entries come and go between its two patches.
pub fn is_own(manager: &str) -> bool {
    let rest = manager.strip_prefix(OWN_MANAGER);
    rest.is_some_and(|rest| matches!(rest, "" | "-defaults" | "-repair"))
}

fn count(keys: &[Key], key: &Key) -> usize {
    keys.iter().filter(|other| *other == key).count()
}

impl EntryIndex {
    /// Takes all that an object has now, and says whether it has lost such an entry. `now` is
    /// `None` in the first list, where an entry that was not known is not a new one.
    pub fn observe(&mut self, name: &ObjectName, seen: Vec<SeenEntry>, now: Option<i64>) -> bool {
        let mut keys = Vec::new();
        for entry in seen.into_iter().filter(|entry| !is_own(&entry.manager)) {
            if !entry.is_stale {
                self.note_move(entry.manager.clone(), entry.time);
            }
            if let Some(version) = entry.version {
                let key = (version, entry.manager);
                self.note_write(&key, entry.time);
                keys.push(key);
            }
        }
        keys.sort();
        let id = hash(name);
        let before = self.objects.get(&id).cloned().unwrap_or_default();
        if *before == *keys {
            return false;
        }
        self.revision += 1;
        for key in &keys {
            let tally = self.tallies.entry(key.clone()).or_default();
            tally.entries += 1;
            // An apply that changes nothing moves its entry back, and leaves the old time in it.
            if let Some(now) = now.filter(|_| count(&keys, key) > count(&before, key)) {
                tally.gained_at = self.revision;
                if tally.examples.len() < EXAMPLES {
                    tally.examples.insert(name.clone());
                }
                self.note_write(key, now);
            }
        }
        for key in before.iter().filter(|key| !keys.contains(key)) {
            let tally = self.tallies.get_mut(key);
            tally.map(|tally| tally.examples.remove(name));
        }
        let has_lost = before
            .iter()
            .any(|key| count(&keys, key) < count(&before, key));
        drop(before);
        self.forget(id);
        if !keys.is_empty() {
            let keys: Rc<[Key]> = keys.into();
            let shared = self.distinct.get(&keys).cloned().unwrap_or(keys);
            self.distinct.insert(shared.clone());
            self.objects.insert(id, shared);
        }
        has_lost
    }

    pub fn forget(&mut self, id: u64) {
        let Some(keys) = self.objects.remove(&id) else {
            return;
        };
        self.revision += 1;
        for key in keys.iter() {
            let tally = self.tallies.entry(key.clone()).or_default();
            tally.entries -= 1;
            if tally.entries == 0 {
                self.tallies.remove(key);
            }
        }
        // One reference is this one, and one is the set's.
        if Rc::strong_count(&keys) == 2 {
            self.distinct.remove(&keys);
        }
    }

    /// A whole list is news even if it has found nothing, since a round may have found something.
    pub fn mark_listed(&mut self) {
        self.revision += 1;
    }

    fn note_write(&mut self, key: &Key, time: i64) {
        let tally = self.tallies.entry(key.clone()).or_default();
        tally.last_write = tally.last_write.max(time);
        let last = self.last_writes.entry(key.0.clone()).or_default();
        *last = time.max(*last);
    }

    fn note_move(&mut self, manager: String, time: i64) {
        if self.moves.len() < MAX_MANAGERS || self.moves.contains_key(&manager) {
            let last = self.moves.entry(manager).or_default();
            *last = time.max(*last);
        }
    }

    /// The hashes of the objects that have such entries.
    pub fn known(&self) -> HashSet<u64> {
        self.objects.keys().copied().collect()
    }

    pub fn tallies(&self) -> &BTreeMap<Key, Tally> {
        &self.tallies
    }

    pub fn last_write(&self, version: &str) -> i64 {
        self.last_writes.get(version).copied().unwrap_or_default()
    }

    /// Times are in whole seconds, so a write in the same second counts as later.
    pub fn has_moved_since(&self, manager: &str, time: i64) -> bool {
        self.moves.get(manager).is_some_and(|last| *last >= time)
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use restow_fields::testing::seeded;

    /// Each entry is a manager, a version and a time. v1 is retiring, and v2 is stored.
    pub fn see(index: &mut EntryIndex, name: &str, all: &[(&str, &str, i64)], now: Option<i64>) {
        let seen = all.iter().map(|(manager, version, time)| SeenEntry {
            manager: (*manager).to_owned(),
            version: (*version != "v2").then(|| (*version).to_owned()),
            is_stale: *version == "v1",
            time: *time,
        });
        index.observe(&ObjectName::parse(name), seen.collect(), now);
    }

    #[test]
    fn an_entry_that_comes_back_with_its_old_time_is_a_write_and_one_that_stays_is_not() {
        let mut index = EntryIndex::default();
        see(&mut index, "a", &[("alice", "v1", 5)], None);
        see(&mut index, "b", &[("alice", "v2", 5)], None);

        let with_others = [("alice", "v1", 5), ("bob", "v2", 8), ("restow", "v1", 8)];
        see(&mut index, "a", &with_others, Some(8));
        assert_eq!(index.last_write("v1"), 5);

        see(&mut index, "b", &[("alice", "v1", 5)], Some(9));
        assert_eq!(index.last_write("v1"), 9);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_counts_are_those_of_the_objects_as_they_last_were(
            changes in vec((0..4u8, vec(0..4usize, 0..4)), 0..30),
        ) {
            const ENTRIES: [(&str, &str, i64); 4] =
                [("a", "v1", 1), ("b", "v1", 1), ("c", "v1", 1), ("a", "v2", 1)];
            let (mut index, mut objects) = (EntryIndex::default(), BTreeMap::new());

            for (name, picks) in changes {
                let entries = Vec::from_iter(picks.iter().map(|pick| ENTRIES[*pick]));
                see(&mut index, &name.to_string(), &entries, Some(2));
                objects.insert(name, entries);
            }

            let mut expected = BTreeMap::new();
            for (manager, ..) in objects.values().flatten().filter(|entry| entry.1 == "v1") {
                *expected.entry(*manager).or_insert(0) += 1;
            }
            let counts = index.tallies.iter().map(|(key, tally)| (key.1.as_str(), tally.entries));
            prop_assert_eq!(BTreeMap::from_iter(counts), expected);
            prop_assert!(index.distinct.len() <= index.objects.len());
        }
    }
}
