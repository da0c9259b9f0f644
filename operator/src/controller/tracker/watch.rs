//! Lists and watches the metadata of one kind's objects, and keeps none of them.
//!
//! kube-runtime's watcher lists in pages of a fixed number of objects, outside the budget.

use std::{
    cell::{Ref, RefCell, RefMut},
    collections::{BTreeSet, HashSet},
    rc::Rc,
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::{ListParams, WatchEvent};
use restow_core::model::{ObjectName, VersionPlan};
use restow_engine::cluster::{Cluster, Detail, Failure, Listable, backoff};
use serde::Deserialize;
use tokio::{
    sync::Notify,
    task::spawn_local,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::index::{EntryIndex, SeenEntry, hash};

/// With more changed objects than this, a list is cheaper than reading each.
const MAX_CHANGED: usize = 500;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Between tries to go on with a watch, which are cheap.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_LIST_PAUSE: Duration = Duration::from_secs(600);
/// A watch that lasted this long was sound.
const SOUND_AFTER: Duration = Duration::from_secs(10);

/// What is watched. Another subject takes another watch.
#[derive(Clone, PartialEq)]
pub struct Subject {
    crd_uid: String,
    group: String,
    plural: String,
    target: String,
    /// The storage version, unless it is retiring.
    stored: Option<String>,
    /// The other versions that are not retiring. Nobody is asked to leave them, but none can be
    /// removed while an entry names it.
    pub incoming: BTreeSet<String>,
}

/// Dropping it ends the watch.
pub struct EntryWatch {
    pub subject: Subject,
    shared: Rc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    seen: RefCell<Seen>,
    changed: Notify,
    try_again: Notify,
}

/// What the watch of a kind's objects has shown so far.
#[derive(Default)]
pub struct Seen {
    pub index: EntryIndex,
    pub health: Health,
    blocked: Blocked,
    /// The objects that may have been corrected.
    pub corrected: BTreeSet<ObjectName>,
    /// Others may have been as well.
    pub has_missed_some: bool,
}

/// Whether the watch is up to date, and if not, why.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Listing,
    Current,
    Forbidden,
    Failed(String),
}

/// What can correct the blocked objects.
#[derive(Default)]
pub struct Blocked {
    /// The hashes of the names of those that any change can.
    pub objects: HashSet<u64>,
    /// Others only wait for a manager to leave. The index knows those, so they are not kept twice.
    pub some_wait: bool,
}

#[derive(Clone, Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    managed_fields: Vec<EntryHead>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EntryHead {
    manager: String,
    api_version: String,
    time: Option<String>,
}

impl Subject {
    pub fn of(crd_uid: &str, plan: &VersionPlan) -> Self {
        let names = plan.resource.versions.iter().map(|version| &version.name);
        let staying = names.filter(|name| !plan.is_retiring(name)).cloned();
        let mut incoming = BTreeSet::from_iter(staying);
        Self {
            crd_uid: crd_uid.to_owned(),
            group: plan.resource.group.clone(),
            plural: plan.resource.plural.clone(),
            target: plan.target.clone(),
            stored: incoming.take(plan.resource.storage()),
            incoming,
        }
    }

    fn kind(&self) -> Listable {
        let mut kind = Listable::core("", &self.plural);
        kind.api_version = format!("{}/{}", self.group, self.target);
        kind
    }

    fn read(&self, metadata: Metadata) -> (ObjectName, Vec<SeenEntry>) {
        let seen = |entry: EntryHead| {
            let version = match entry.api_version.split_once('/') {
                Some((group, version)) if group == self.group => version,
                _ => &entry.api_version,
            };
            let time = entry.time.and_then(|time| time.parse().ok());
            let is_stored = self.stored.as_deref() == Some(version);
            SeenEntry {
                version: (!is_stored).then(|| version.to_owned()),
                is_stale: !is_stored && !self.incoming.contains(version),
                manager: entry.manager,
                time: time.map_or(0, Timestamp::as_second),
            }
        };
        let name = ObjectName {
            namespace: metadata.namespace,
            name: metadata.name,
        };
        let entries = metadata.managed_fields.into_iter().map(seen);
        (name, entries.collect())
    }
}

impl EntryWatch {
    pub fn start(cluster: &Cluster, subject: Subject) -> Self {
        let shared = Rc::new(Shared::default());
        let task = Task {
            cluster: cluster.first_contact(),
            subject: subject.clone(),
            shared: shared.clone(),
            has_listed: false,
        };
        Self {
            subject,
            shared,
            _task: AbortOnDropHandle::new(spawn_local(task.run())),
        }
    }

    /// The result must not be held across an `await`.
    pub fn seen(&self) -> Ref<'_, Seen> {
        self.shared.seen.borrow()
    }

    pub fn seen_mut(&self) -> RefMut<'_, Seen> {
        self.shared.seen.borrow_mut()
    }

    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    /// Cuts the pause after a failure short.
    pub fn try_again(&self) {
        self.shared.try_again.notify_waiters();
    }
}

impl Seen {
    pub fn set_blocked(&mut self, blocked: Blocked) {
        let Blocked { objects, some_wait } = &blocked;
        (self.corrected).retain(|name| *some_wait || objects.contains(&hash(name)));
        self.has_missed_some &= *some_wait || !objects.is_empty();
        self.blocked = blocked;
    }

    fn note_change(&mut self, name: ObjectName, has_lost_entries: bool) -> bool {
        let Blocked { objects, some_wait } = &self.blocked;
        let may_be_cured = (*some_wait && has_lost_entries) || objects.contains(&hash(&name));
        if may_be_cured && self.corrected.len() < MAX_CHANGED {
            self.corrected.insert(name);
        } else {
            self.has_missed_some |= may_be_cured;
        }
        may_be_cured
    }
}

struct Task {
    cluster: Cluster,
    subject: Subject,
    shared: Rc<Shared>,
    has_listed: bool,
}

impl Task {
    async fn run(mut self) {
        let fresh_pauses = || backoff::doubling(FIRST_PAUSE, LONGEST_LIST_PAUSE);
        let (mut revision, mut pauses) = (None, fresh_pauses());
        loop {
            let result = match &mut revision {
                Some(revision) => {
                    let started = Instant::now();
                    let result = self.follow(revision).await;
                    if started.elapsed() > SOUND_AFTER {
                        pauses = fresh_pauses();
                    }
                    result
                }
                None => match self.list().await {
                    Ok(listed) => {
                        revision = Some(listed);
                        continue;
                    }
                    Err(failure) => Err(failure),
                },
            };
            let pause = pauses.next().unwrap_or(LONGEST_LIST_PAUSE);
            let (pause, health) = match result {
                Ok(()) => (pause.min(LONGEST_PAUSE), Health::Current),
                Err(Failure::Forbidden(_)) => (pause, Health::Forbidden),
                Err(Failure::Expired(_)) => {
                    revision = None;
                    (pause.min(LONGEST_PAUSE), Health::Listing)
                }
                Err(
                    failure @ (Failure::Unavailable(_)
                    | Failure::Throttled(_)
                    | Failure::Unauthorized),
                ) => (
                    pause.min(LONGEST_PAUSE),
                    Health::Failed(failure.to_string()),
                ),
                // The same event would fail again.
                Err(failure) => {
                    revision = None;
                    (pause, Health::Failed(failure.to_string()))
                }
            };
            self.set_health(health);
            let _ = timeout(pause, self.shared.try_again.notified()).await;
        }
    }

    /// Gives a revision from just before the list. An event that the list has shown already does no
    /// harm, since the last one for each object has its current entries.
    async fn list(&mut self) -> Result<String, Failure> {
        let kind = self.subject.kind();
        let revision = self.cluster.revision(&kind).await?;
        let mut unseen = self.shared.seen.borrow().index.known();
        let mut lister = (self.cluster).lister(&kind, "", ListParams::default(), Detail::Metadata);
        while let Some(items) = lister.next().await? {
            let now = self.has_listed.then(|| Timestamp::now().as_second());
            let seen = &mut *self.shared.seen.borrow_mut();
            for item in items {
                let Item { metadata } = serde_json::from_str(item.get())?;
                let (name, entries) = self.subject.read(metadata);
                unseen.remove(&hash(&name));
                let has_lost_entries = seen.index.observe(&name, entries, now);
                if self.has_listed {
                    seen.note_change(name, has_lost_entries);
                }
            }
        }
        let index = &mut self.shared.seen.borrow_mut().index;
        unseen.into_iter().for_each(|deleted| index.forget(deleted));
        index.mark_listed();
        self.has_listed = true;
        Ok(revision)
    }

    async fn follow(&self, revision: &mut String) -> Result<(), Failure> {
        let kind = self.subject.kind();
        let mut events = self.cluster.watch::<Item>(&kind, revision).await?;
        self.set_health(Health::Current);
        while let Some(event) = events.next().await {
            let (metadata, exists) = match event? {
                WatchEvent::Added(item) | WatchEvent::Modified(item) => (item.metadata, true),
                WatchEvent::Deleted(item) => (item.metadata, false),
                WatchEvent::Bookmark(bookmark) => {
                    *revision = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(_) => continue,
            };
            revision.clone_from(&metadata.resource_version);
            let (name, mut entries) = self.subject.read(metadata);
            entries.retain(|_| exists);
            let seen = &mut *self.shared.seen.borrow_mut();
            let now = Timestamp::now().as_second();
            let has_lost_entries = seen.index.observe(&name, entries, Some(now));
            let may_be_cured = seen.note_change(name, has_lost_entries && exists);
            // With such entries about, any write can be the one that shows a manager has moved.
            if has_lost_entries || may_be_cured || !seen.index.tallies().is_empty() {
                self.shared.changed.notify_one();
            }
        }
        Ok(())
    }

    fn set_health(&self, health: Health) {
        let seen = &mut *self.shared.seen.borrow_mut();
        if seen.health != health {
            seen.health = health;
            self.shared.changed.notify_one();
        }
    }
}
