//! Carries out one rewrite, trusting no 200.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use tokio_util::sync::CancellationToken;

use super::{Job, Mode, backup};
use crate::{
    assess::{Assessor, Setback, Subject},
    cluster::{Detail, Failure, Objects, Patch},
    plan::{
        Entry, Finding, Object, Rewrite, Route, Verdict, View, changed_by_admission, judge,
        outgrows_etcd, repaid, restore_after_race,
    },
};

const MEND_TRIES: usize = 6;

pub struct Writer<'a> {
    pub assessor: &'a Assessor<'a>,
    pub job: &'a Job,
    /// Whether dry runs have been right so far, by the optional keys that the entries use.
    /// A webhook that strips one key harms only the objects that have it.
    pub trials: RefCell<BTreeMap<BTreeSet<String>, bool>>,
}

impl Writer<'_> {
    fn route(&self) -> &Route {
        self.assessor.route
    }

    /// Gives the findings of the write itself. A blocker among them means that it landed but is not finished.
    pub async fn write(
        &self,
        subject: &mut Subject<'_>,
        rewrite: &Rewrite,
    ) -> Result<Vec<Finding>, Setback> {
        let (through, entries) = self.choose(&subject.object, rewrite).await?;
        if self.job.mode != Mode::Write {
            return Ok(Vec::new());
        }
        self.back_up(subject).await?;
        let (object, before) = (&subject.object, subject.evidence.views.get(through));
        let detail = if before.is_some() {
            Detail::Content
        } else {
            Detail::Metadata
        };
        let patch = Patch {
            through,
            entries: &entries,
            dry_run: false,
            reply: detail,
        };
        let reply = match self.assessor.objects.rewrite(object, patch).await {
            Err(Failure::Unconfirmed) => {
                let now = self
                    .assessor
                    .objects
                    .get(through, &object.name(), detail)
                    .await?;
                // Our lost write is the likely eraser. Anything else is planned anew.
                if !Object::parse(&now)?.entries.is_empty() || rewrite.entries.is_empty() {
                    return Err(Setback::Stale);
                }
                now
            }
            reply => reply?,
        };
        let written = Object::parse(&reply)?;
        let after = before.and_then(|_| View::parse(&reply).ok());
        let changed = changed_by_admission(
            self.route(),
            through,
            (object, &written),
            before.zip(after.as_ref()),
        );
        let mut findings =
            Vec::from_iter((!changed.is_empty()).then(|| Finding::changed_by_admission(changed)));
        let verdict = judge(self.route(), &rewrite.entries, &written.entries);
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
        object: &Object,
        rewrite: &'r Rewrite,
    ) -> Result<(&'r str, Vec<Entry>), Setback> {
        let (route, objects) = (self.route(), &self.assessor.objects);
        let keys = optional_keys(&rewrite.entries);
        let is_proven = self.trials.borrow().get(&keys) == Some(&true);
        let trusted = is_proven && !rewrite.needs_dry_run && self.job.mode == Mode::Write;
        if rewrite.validate_in_target {
            objects
                .rewrite(
                    object,
                    Patch {
                        through: &route.target,
                        entries: &[],
                        dry_run: true,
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
                    Patch {
                        through,
                        entries: &entries,
                        dry_run: true,
                        reply: detail,
                    },
                )
                .await
            {
                Err(refusal @ (Failure::Invalid(_) | Failure::Denied(_))) => {
                    let blocker = refusal.blocker(route, through);
                    // What the target refuses does not go in through another version.
                    if *through == route.target && acceptable.is_none() {
                        return Err(Setback::Blocked(blocker));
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
                return Err(Setback::Blocked(Finding::too_large()));
            }
            match judge(route, &rewrite.entries, &Object::parse(&reply)?.entries) {
                Verdict::Exact => {
                    acceptable = Some((through.as_str(), entries));
                    break;
                }
                Verdict::Borrowed => drop(acceptable.get_or_insert((through, entries))),
                wrong => {
                    first_refusal.get_or_insert(Finding::would_lose_owners(
                        route,
                        wrong == Verdict::Stripped,
                    ));
                    if !rewrite.needs_dry_run || wrong == Verdict::Stripped {
                        self.trials.borrow_mut().insert(keys.clone(), false);
                    }
                }
            }
        }
        let chosen = acceptable
            .ok_or_else(|| Setback::Blocked(first_refusal.unwrap_or_else(Finding::contended)))?;
        self.trials.borrow_mut().entry(keys).or_insert(true);
        Ok(chosen)
    }

    async fn back_up(&self, subject: &mut Subject<'_>) -> Result<(), Setback> {
        let (Some(root), Route { crd, target, .. }) = (&self.job.backup, self.route()) else {
            return Ok(());
        };
        let stored = crd
            .stored_versions
            .iter()
            .filter(|version| crd.serves(version) && *version != crd.storage());
        let mut versions: Vec<_> = stored.collect();
        // An old version does not show what was written through the target.
        let in_target = subject
            .object
            .entries
            .iter()
            .any(|entry| self.route().version_of(entry) == target);
        versions.extend((versions.is_empty() || in_target).then_some(target));
        for version in versions {
            self.assessor.fetch_view(subject, version).await?;
            let view = subject.evidence.view(version).map_err(|_| Setback::Stale)?;
            backup::save(root, &crd.name, &subject.object, version, view)
                .await
                .map_err(Setback::Blocked)?;
        }
        Ok(())
    }

    /// Sends the right entries again, to drop restow's own or to undo damage. It goes on through a shutdown.
    async fn mend(
        &self,
        before: &Object,
        mut now: Object,
        rewrite: &Rewrite,
        mut damaged: bool,
    ) -> Option<Finding> {
        let route = self.route();
        let objects = Objects {
            cluster: self
                .assessor
                .objects
                .cluster
                .until(CancellationToken::new()),
            crd: &route.crd,
        };
        let (mut wanted, mut raced, mut mended) = (rewrite.entries.clone(), false, false);
        for (attempt, (through, _)) in rewrite.through.iter().cycle().take(MEND_TRIES).enumerate() {
            // The converted entries may be what no longer fits.
            if damaged && !raced && attempt == MEND_TRIES - 1 {
                wanted = repaid(&before.entries);
            }
            let send = async |dry_run| {
                let reply = objects
                    .rewrite(
                        &now,
                        Patch {
                            through,
                            entries: &wanted,
                            dry_run,
                            reply: Detail::Metadata,
                        },
                    )
                    .await?;
                let reply = Object::parse(&reply)?;
                Ok::<_, Failure>((judge(route, &wanted, &reply.entries), reply))
            };
            let is_risky = rewrite.through.len() > 1
                || wanted
                    .iter()
                    .any(|entry| route.version_of(entry) != through);
            let sent = match if is_risky {
                Some(send(true).await)
            } else {
                None
            } {
                Some(Ok((verdict, _))) if verdict != Verdict::Exact => continue,
                Some(Err(failure)) => Err(failure),
                _ => send(false).await,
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
                    let Some(latest) = latest.ok().and_then(|json| Object::parse(&json).ok())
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
                        repaid(&latest.entries)
                    };
                    (now, raced) = (latest, true);
                }
                Err(_) => {}
            }
        }
        let managers = before.entries.iter().map(|entry| entry.manager.clone());
        match (damaged, mended) {
            (true, _) => Some(Finding::entries_damaged(mended).by(managers)),
            (false, false) => Some(Finding::own_entry_remains()),
            (false, true) => None,
        }
    }
}

fn optional_keys(entries: &[Entry]) -> BTreeSet<String> {
    let keys =
        |entry: &Entry| Vec::from_iter(entry.unknown.keys().chain([&entry.subresource]).cloned());
    entries.iter().flat_map(keys).collect()
}
