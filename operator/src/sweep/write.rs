//! Carries out one rewrite, trusting no 200.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use tokio_util::sync::CancellationToken;

use super::{SweepSettings, backup};
use crate::{
    assess::{AssessedObject, Interruption},
    cluster::{Cluster, Detail, Failure, Objects, Persistence, RewritePatch},
    plan::{
        Entry, Finding, Mode, ObjectMetadata, PathList, Restoration, Rewrite, Verdict, VersionPlan,
        View, changed_by_admission, judge, outgrows_etcd, permanent_entries, restore_after_race,
    },
};

const MEND_TRIES: usize = 6;

pub struct Writer<'a> {
    objects: Objects<'a>,
    plan: &'a VersionPlan,
    settings: &'a SweepSettings,
    /// Whether dry runs have been right so far, by the optional keys that the entries use.
    /// A webhook that strips one key harms only the objects that have it.
    trials: RefCell<BTreeMap<BTreeSet<String>, bool>>,
}

impl<'a> Writer<'a> {
    pub fn new(cluster: &Cluster, plan: &'a VersionPlan, settings: &'a SweepSettings) -> Self {
        let objects = Objects {
            cluster: cluster.clone(),
            resource: &plan.resource,
        };
        Self {
            objects,
            plan,
            settings,
            trials: RefCell::default(),
        }
    }

    /// Gives the findings of the write itself. A blocker among them means that it landed but is not finished.
    pub async fn write(
        &self,
        assessed: &mut AssessedObject<'_>,
        rewrite: &Rewrite,
    ) -> Result<Vec<Finding>, Interruption> {
        let (through, entries) = self.choose(&assessed.object, rewrite).await?;
        if self.settings.mode != Mode::Write {
            return Ok(Vec::new());
        }
        self.back_up(assessed).await?;
        let (object, before) = (&assessed.object, assessed.evidence.views.get(through));
        let detail = if before.is_some() {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let patch = RewritePatch {
            through,
            entries: &entries,
            persistence: Persistence::Store,
            reply: detail,
        };
        let reply = match self.objects.rewrite(object, patch).await {
            Err(Failure::Unconfirmed) => {
                let now = self.objects.get(through, &object.name(), detail).await?;
                // Our lost write is the likely eraser. Anything else is planned anew.
                if !ObjectMetadata::parse(&now)?.entries.is_empty() || rewrite.entries.is_empty() {
                    return Err(Interruption::Stale);
                }
                now
            }
            reply => reply?,
        };
        let written = ObjectMetadata::parse(&reply)?;
        let after = before.and_then(|_| View::parse(&reply).ok());
        let changed = changed_by_admission(
            self.plan,
            through,
            (object, &written),
            before.zip(after.as_ref()),
        );
        let mut findings = Vec::from_iter(
            PathList::unless_empty(changed).map(|paths| Finding::ChangedByAdmission { paths }),
        );
        let verdict = judge(self.plan, &rewrite.entries, &written.entries);
        if verdict != Verdict::Exact {
            findings.extend(
                self.mend(object, written, rewrite, verdict > Verdict::Borrowed)
                    .await,
            );
        }
        Ok(findings)
    }

    /// The version to write through and the entries to send, after whatever dry runs are called for.
    async fn choose<'r>(
        &self,
        object: &ObjectMetadata,
        rewrite: &'r Rewrite,
    ) -> Result<(&'r str, Vec<Entry>), Interruption> {
        let (plan, objects) = (self.plan, &self.objects);
        let keys = optional_keys(&rewrite.entries);
        let is_proven = self.trials.borrow().get(&keys) == Some(&true);
        let trusted = is_proven && !rewrite.needs_dry_run && self.settings.mode == Mode::Write;
        if rewrite.validate_in_target {
            objects
                .rewrite(
                    object,
                    RewritePatch {
                        through: &plan.target,
                        entries: &[],
                        persistence: Persistence::DryRun,
                        reply: Detail::Metadata,
                    },
                )
                .await?;
        }
        let (mut acceptable, mut first_refusal) = (None, None);
        for (through, record) in &rewrite.through {
            let entries: Vec<_> = rewrite.entries.iter().chain(record).cloned().collect();
            if trusted {
                return Ok((through, entries));
            }
            let detail = if rewrite.weight.is_some() {
                Detail::Content
            } else {
                Detail::Metadata
            };
            let reply = match objects
                .rewrite(
                    object,
                    RewritePatch {
                        through,
                        entries: &entries,
                        persistence: Persistence::DryRun,
                        reply: detail,
                    },
                )
                .await
            {
                Err(refusal @ (Failure::Invalid(_) | Failure::Denied(_))) => {
                    let blocker = refusal.finding_for(&plan.resource, through);
                    // What the target refuses does not go in through another version.
                    if *through == plan.target && acceptable.is_none() {
                        return Err(Interruption::Blocked(blocker));
                    }
                    first_refusal.get_or_insert(blocker);
                    continue;
                }
                reply => reply?,
            };
            if rewrite
                .weight
                .is_some_and(|before| outgrows_etcd(before, reply.trim_ascii_end().len()))
            {
                return Err(Interruption::Blocked(Finding::TooLarge));
            }
            match judge(
                plan,
                &rewrite.entries,
                &ObjectMetadata::parse(&reply)?.entries,
            ) {
                Verdict::Exact => {
                    acceptable = Some((through.as_str(), entries));
                    break;
                }
                Verdict::Borrowed => drop(acceptable.get_or_insert((through, entries))),
                wrong => {
                    first_refusal.get_or_insert(match PathList::unless_empty(plan.retyped()) {
                        _ if wrong == Verdict::Stripped => Finding::EntryKeysStripped,
                        Some(paths) => Finding::RetypedFields { paths },
                        None => Finding::EntriesWouldChange,
                    });
                    if !rewrite.needs_dry_run || wrong == Verdict::Stripped {
                        self.trials.borrow_mut().insert(keys.clone(), false);
                    }
                }
            }
        }
        let chosen = acceptable
            .ok_or_else(|| Interruption::Blocked(first_refusal.unwrap_or(Finding::Contended)))?;
        self.trials.borrow_mut().entry(keys).or_insert(true);
        Ok(chosen)
    }

    async fn back_up(&self, assessed: &mut AssessedObject<'_>) -> Result<(), Interruption> {
        let (
            Some(root),
            VersionPlan {
                resource, target, ..
            },
        ) = (&self.settings.backup, self.plan)
        else {
            return Ok(());
        };
        let stored = self
            .plan
            .possibly_stored()
            .filter(|version| resource.serves(version) && *version != resource.storage());
        let mut versions: Vec<_> = stored.collect();
        // An old version does not show what was written through the target.
        let in_target = assessed
            .object
            .entries
            .iter()
            .any(|entry| self.plan.version_of(entry) == target);
        versions.extend((versions.is_empty() || in_target).then_some(target.as_str()));
        for version in versions {
            assessed.fetch_view(&self.objects, version).await?;
            let view = assessed
                .evidence
                .view(version)
                .map_err(|_| Interruption::Stale)?;
            backup::save(root, &resource.name(), &assessed.object, version, view)
                .await
                .map_err(Interruption::Blocked)?;
        }
        Ok(())
    }

    /// Sends the right entries again, to drop restow's own or to undo damage. It goes on through a shutdown.
    async fn mend(
        &self,
        before: &ObjectMetadata,
        mut now: ObjectMetadata,
        rewrite: &Rewrite,
        mut damaged: bool,
    ) -> Option<Finding> {
        let plan = self.plan;
        let objects = Objects {
            cluster: self.objects.cluster.until(CancellationToken::new()),
            resource: &plan.resource,
        };
        let (mut wanted, mut raced, mut mended) = (rewrite.entries.clone(), false, false);
        for (attempt, (through, _)) in rewrite.through.iter().cycle().take(MEND_TRIES).enumerate() {
            // The converted entries may be what no longer fits.
            if damaged && !raced && attempt == MEND_TRIES - 1 {
                wanted = permanent_entries(&before.entries);
            }
            let send = async |persistence| {
                let reply = objects
                    .rewrite(
                        &now,
                        RewritePatch {
                            through,
                            entries: &wanted,
                            persistence,
                            reply: Detail::Metadata,
                        },
                    )
                    .await?;
                let reply = ObjectMetadata::parse(&reply)?;
                Ok::<_, Failure>((judge(plan, &wanted, &reply.entries), reply))
            };
            let is_risky = rewrite.through.len() > 1
                || wanted.iter().any(|entry| plan.version_of(entry) != through);
            let sent = match if is_risky {
                Some(send(Persistence::DryRun).await)
            } else {
                None
            } {
                Some(Ok((verdict, _))) if verdict != Verdict::Exact => continue,
                Some(Err(failure)) => Err(failure),
                _ => send(Persistence::Store).await,
            };
            match sent {
                Ok((Verdict::Exact, _)) | Err(Failure::Deleted) => {
                    mended = true;
                    break;
                }
                Ok((verdict, reply)) => {
                    (damaged, now) = (damaged || verdict > Verdict::Borrowed, reply)
                }
                Err(Failure::Conflict(_) | Failure::Unconfirmed) => {
                    let latest = objects.get(through, &before.name(), Detail::Metadata).await;
                    let Some(latest) = latest
                        .ok()
                        .and_then(|json| ObjectMetadata::parse(&json).ok())
                    else {
                        continue;
                    };
                    if latest.uid != before.uid {
                        mended = true;
                        break;
                    }
                    wanted = if damaged {
                        restore_after_race(&wanted, &now.entries, &latest.entries)
                    } else {
                        permanent_entries(&latest.entries)
                    };
                    (now, raced) = (latest, true);
                }
                Err(_) => {}
            }
        }
        let managers = before.entries.iter().map(|entry| entry.manager.clone());
        match (damaged, mended) {
            (true, _) => Some(Finding::EntriesDamaged {
                restoration: if mended {
                    Restoration::Done
                } else {
                    Restoration::Failed
                },
                managers: managers.collect(),
            }),
            (false, false) => Some(Finding::OwnEntryRemains),
            (false, true) => None,
        }
    }
}

fn optional_keys(entries: &[Entry]) -> BTreeSet<String> {
    let keys =
        |entry: &Entry| Vec::from_iter(entry.unknown.keys().chain([&entry.subresource]).cloned());
    entries.iter().flat_map(keys).collect()
}
