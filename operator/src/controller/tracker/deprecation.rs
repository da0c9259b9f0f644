//! Decides when a deprecated version has been without writes for long enough. No I/O.
//!
//! Two things show a write. An entry names its manager, but keeps its time when nothing changed.
//! The API server counts every request, but names nobody.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use restow_core::model::Managers;
use restow_crds::{DeprecatedVersion, FormerManager, WriteCount};

use super::index::EntryIndex;

const MAX_FORMER_MANAGERS: usize = 500;
const MAX_SERVERS: usize = 16;

/// Times are in Unix seconds.
pub struct Deprecation {
    pub version: String,
    /// Later than every known write.
    unwritten_since: i64,
    is_retired: bool,
    /// Those that have entries in the version.
    managers: Managers,
    /// Those that have left it once. Each that is back has the time of its last write.
    former: BTreeMap<String, Option<i64>>,
    /// The last count of each API server, by the time that it started.
    counts: BTreeMap<i64, i64>,
    /// The counts have shown no write up to then.
    counted_until: i64,
    /// Some manager is back, and has not written another version since.
    is_contested: bool,
}

fn time(second: i64) -> Time {
    Time(Timestamp::from_second(second).unwrap_or(Timestamp::MAX))
}

impl Deprecation {
    /// Nothing says when the requests before now were made, so the wait begins now.
    pub fn new(version: &str, now: i64) -> Self {
        Self {
            version: version.to_owned(),
            unwritten_since: now + 1,
            is_retired: false,
            managers: Managers::new(),
            former: BTreeMap::new(),
            counts: BTreeMap::new(),
            counted_until: 0,
            is_contested: false,
        }
    }

    pub fn resumed_from(saved: &DeprecatedVersion) -> Self {
        let former = saved.former_managers.iter().map(|manager| {
            let came_back = manager.came_back.as_ref().map(|time| time.0.as_second());
            (manager.name.clone(), came_back)
        });
        let counts = saved.write_counts.iter();
        let counts = counts.map(|count| (count.server_started.0.as_second(), count.writes));
        Self {
            unwritten_since: saved.unwritten_since.0.as_second(),
            is_retired: saved.retired,
            former: former.collect(),
            counts: counts.collect(),
            ..Self::new(&saved.name, 0)
        }
    }

    pub fn saved(&self) -> DeprecatedVersion {
        let former = self.former.iter().map(|(name, came_back)| FormerManager {
            name: name.clone(),
            came_back: came_back.map(time),
        });
        let counts = self.counts.iter().map(|(started, writes)| WriteCount {
            server_started: time(*started),
            writes: *writes,
        });
        DeprecatedVersion {
            name: self.version.clone(),
            unwritten_since: time(self.unwritten_since),
            retired: self.is_retired,
            former_managers: former.collect(),
            write_counts: counts.collect(),
        }
    }

    /// The index must be current.
    pub fn observe_entries(&mut self, index: &EntryIndex, now: i64) {
        let tallies = index.tallies().iter();
        let tallies = tallies.filter(|((version, _), _)| *version == self.version);
        let last_writes =
            BTreeMap::from_iter(tallies.map(|(key, tally)| (&key.1, tally.last_write)));
        for manager in std::mem::take(&mut self.managers) {
            // In a retired version its entries were on their way out.
            let was_leaving = |time: &i64| self.is_retired && *time >= self.unwritten_since;
            let has_left = last_writes.get(&manager).is_none_or(was_leaving);
            if has_left && self.former.len() < MAX_FORMER_MANAGERS {
                self.former.entry(manager).or_default();
            }
        }
        self.managers = last_writes.keys().map(|name| (*name).clone()).collect();

        let mut last_write = index.last_write(&self.version);
        self.is_contested = false;
        for (manager, came_back) in &mut self.former {
            *came_back = last_writes.get(manager).map(|&written| match *came_back {
                Some(earlier) => written.max(earlier),
                None if written >= self.unwritten_since => written,
                // It came back while nobody watched, with a write that changed nothing.
                None => now,
            });
            if let Some(time) = *came_back {
                last_write = last_write.max(time);
                self.is_contested |= !index.has_moved_since(manager, time);
            }
        }
        self.written_at(last_write);
    }

    pub fn observe_count(&mut self, server_started: i64, writes: i64, read_at: i64) {
        let earlier = self.counts.insert(server_started, writes);
        if self.counts.len() > MAX_SERVERS {
            self.counts.pop_first();
        }
        // A server counts from nothing.
        match earlier.or((writes == 0).then_some(0)) {
            Some(earlier) if earlier == writes => self.counted_until = read_at,
            // Where there is nothing to compare with, any of the writes can have been just now.
            _ => self.written_at(read_at),
        }
    }

    fn written_at(&mut self, time: i64) {
        if time >= self.unwritten_since {
            (self.unwritten_since, self.is_retired) = (time + 1, false);
        }
    }

    /// Someone has asked for the entries of those that came back to be converted too.
    pub fn forgive(&mut self) {
        self.former.retain(|_, came_back| came_back.is_none());
        self.is_contested = false;
    }

    pub fn retire_if_due(&mut self, period: Duration) {
        if self.is_waiting() && self.counted_until >= self.due_at(period) {
            self.is_retired = true;
            self.forgive();
        }
    }

    /// Whether only time stands between its entries and their conversion.
    pub fn is_waiting(&self) -> bool {
        !self.is_retired && !self.managers.is_empty() && !self.is_contested
    }

    pub fn due_at(&self, period: Duration) -> i64 {
        let period = period.as_secs_f64().ceil() as i64;
        self.unwritten_since.saturating_add(period)
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired
    }

    pub fn is_contested(&self) -> bool {
        self.is_contested
    }

    pub fn former_count(&self) -> usize {
        self.former.len()
    }

    pub fn came_back(&self, manager: &str) -> bool {
        self.former.get(manager).is_some_and(Option::is_some)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::index::tests::see, *};

    const PERIOD: Duration = Duration::from_secs(100);

    /// bob wrote v1 at 5. The operator has looked since 10, when the server had counted 7 writes.
    fn waiting() -> (Deprecation, EntryIndex) {
        let (mut v1, mut index) = (Deprecation::new("v1", 10), EntryIndex::default());
        see(&mut index, "a", &[("bob", "v1", 5)], None);
        v1.observe_entries(&index, 10);
        v1.observe_count(1, 7, 10);
        (v1, index)
    }

    fn retires_at(v1: &mut Deprecation, index: &EntryIndex, writes: i64, now: i64) -> bool {
        v1.observe_entries(index, now);
        v1.observe_count(1, writes, now);
        v1.retire_if_due(PERIOD);
        v1.is_retired()
    }

    /// At 120, with bob's entry converted.
    fn retired() -> (Deprecation, EntryIndex) {
        let (mut v1, mut index) = waiting();
        assert!(retires_at(&mut v1, &index, 7, 120));
        see(&mut index, "a", &[("bob", "v2", 5)], Some(120));
        v1.observe_entries(&index, 120);
        (v1, index)
    }

    #[test]
    fn the_wait_begins_with_the_first_look_and_again_with_each_write_that_either_source_shows() {
        let (mut v1, mut index) = waiting();
        assert!(!retires_at(&mut v1, &index, 7, 110));

        assert!(!retires_at(&mut v1, &index, 8, 120));
        assert!(!retires_at(&mut v1, &index, 8, 220));
        see(&mut index, "a", &[("bob", "v1", 220)], Some(220));
        assert!(!retires_at(&mut v1, &index, 8, 320));

        assert!(retires_at(&mut v1, &index, 8, 321));
    }

    #[test]
    fn the_writes_that_a_server_had_counted_before_it_was_first_read_are_taken_for_recent() {
        let (mut v1, _) = waiting();

        v1.observe_count(2, 50, 500);
        v1.retire_if_due(PERIOD);
        v1.observe_count(2, 50, 510);
        v1.retire_if_due(PERIOD);
        assert!(!v1.is_retired() && v1.due_at(PERIOD) == 601);

        v1.observe_count(520, 0, 530);
        assert_eq!(v1.due_at(PERIOD), 601);
        v1.observe_count(540, 1, 550);
        assert_eq!(v1.due_at(PERIOD), 651);
    }

    #[test]
    fn a_manager_that_comes_back_is_not_converted_again_until_it_has_moved() {
        let (mut v1, mut index) = retired();

        see(&mut index, "a", &[("bob", "v1", 130)], Some(130));
        assert!(!retires_at(&mut v1, &index, 8, 130) && v1.came_back("bob"));
        assert!(!retires_at(&mut v1, &index, 8, 9000));

        see(&mut index, "b", &[("bob", "v2", 9001)], Some(9001));
        assert!(retires_at(&mut v1, &index, 8, 9002));
        assert!(retires_at(&mut v1, &index, 8, 9003));
    }

    #[test]
    fn a_new_manager_gets_a_wait_of_its_own() {
        let (mut v1, mut index) = retired();

        see(&mut index, "b", &[("carol", "v1", 130)], Some(130));

        assert!(!retires_at(&mut v1, &index, 8, 130));
        assert!(retires_at(&mut v1, &index, 8, 231));
    }

    #[test]
    fn what_happened_while_the_operator_was_down_is_found_from_the_record() {
        let mut index = EntryIndex::default();
        see(&mut index, "a", &[("bob", "v1", 5)], None);
        see(&mut index, "b", &[("bob", "v2", 6)], None);
        let [mut back, mut counted] = [retired(), waiting()].map(|(v1, _)| {
            let mut resumed = Deprecation::resumed_from(&v1.saved());
            resumed.observe_entries(&index, 500);
            resumed
        });

        assert!(!back.is_retired() && !retires_at(&mut back, &index, 7, 9000));
        assert!(!retires_at(&mut counted, &index, 8, 500));
        assert!(!retires_at(&mut counted, &index, 8, 501));
        back.forgive();
        assert!(retires_at(&mut back, &index, 7, 9001));
    }
}
