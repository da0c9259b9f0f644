//! Gives objects their turn, several at a time, and books the results.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use futures::{StreamExt, future::join, stream};
use serde_json::value::RawValue;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Mode, census::Census, ledger::Ledger, write::Writer};
use crate::{
    assess::{AssessedObject, Interruption, Page, Pager, list_blocker},
    cluster::Failure,
    plan::{
        Due, Entry, Finding, ObjectMetadata, ObjectName, ObjectPlan, Reason, Rewrite, VersionPlan,
    },
};

const CONFLICT_TRIES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Every object that has not had its turn.
    First,
    /// Held objects, and stale entries of managers that were not converted before.
    Rescan,
    /// The list before the trim. Whoever is in a served retiring version now has come back to it.
    Verify,
}

pub struct Pass<'a> {
    pub writer: &'a Writer<'a>,
    pub ledger: &'a RefCell<Ledger>,
    /// Cancels the requests of this round.
    pub stop: &'a CancellationToken,
    pub progress_at: &'a Cell<Instant>,
}

enum Turn {
    Planned {
        findings: Vec<Finding>,
        rewrite: Option<Rewrite>,
    },
    NotChecked,
    Deleted,
    Stopped,
}

impl Pass<'_> {
    fn plan(&self) -> &VersionPlan {
        self.writer.assessor.plan
    }

    fn writes(&self) -> bool {
        self.writer.job.mode == Mode::Write
    }

    /// Lists the kind. It leaves a census only if it saw every object and wrote none.
    pub async fn list(&self, purpose: Purpose) -> Result<(), Failure> {
        let (plan, job) = (self.plan(), self.writer.job);
        let (token, rewritten, mut unseen) = {
            let mut ledger = self.ledger.borrow_mut();
            ledger.seen_on_page = 0;
            let token = if purpose == Purpose::First {
                ledger.next_page.clone()
            } else {
                String::new()
            };
            (
                token,
                ledger.rewritten,
                BTreeSet::from_iter(ledger.held.keys().cloned()),
            )
        };
        let is_whole = token.is_empty();
        let mut last = self
            .ledger
            .borrow()
            .last_listed
            .clone()
            .filter(|_| !is_whole);
        let mut views = plan.views();
        if job.backup.is_some() && views.is_empty() {
            views.extend(
                plan.crd
                    .stored_versions
                    .iter()
                    .map(String::as_str)
                    .find(|version| plan.crd.serves(version)),
            );
        }
        let most_are_due = match purpose {
            Purpose::First => plan.restores_all(),
            Purpose::Rescan => unseen.len() > super::round::FEW,
            Purpose::Verify => false,
        };
        views.retain(|_| most_are_due && (job.mode != Mode::Observe || plan.crd.webhook.is_none()));

        let mut pager = Pager::new(self.writer.assessor.objects.clone(), plan, views, token);
        let census = RefCell::new(Census::default());
        let mut fetched = pager.next().await;
        loop {
            let page = match fetched {
                Ok(Some(page)) => page,
                Ok(None) => break,
                Err(Failure::Stopped) => return Err(Failure::Stopped),
                Err(failure) => {
                    let mut ledger = self.ledger.borrow_mut();
                    ledger
                        .obstacles
                        .push(list_blocker(plan, &failure, last.as_ref()));
                    ledger.census = None;
                    return Ok(());
                }
            };
            if purpose == Purpose::First {
                let mut ledger = self.ledger.borrow_mut();
                ledger.estimated_total =
                    ledger.seen + page.items.len() as i64 + page.remaining.unwrap_or_default();
            }
            let turns =
                stream::iter(&page.items).for_each_concurrent(job.concurrency, |(name, json)| {
                    unseen.remove(name);
                    self.listed(purpose, name, json, &page, &census)
                });
            (fetched, ()) = join(pager.next(), turns).await;
            if self.stop.is_cancelled() {
                return Err(Failure::Stopped);
            }
            last = page.items.last().map(|(name, _)| name.clone()).or(last);
            if purpose == Purpose::First {
                let mut ledger = self.ledger.borrow_mut();
                ledger.last_listed.clone_from(&last);
                ledger.seen += std::mem::take(&mut ledger.seen_on_page);
                ledger.complete = page.next.is_none();
                ledger.next_page = page.next.unwrap_or_default();
            }
        }
        let mut ledger = self.ledger.borrow_mut();
        if is_whole {
            ledger.held.retain(|name, _| !unseen.contains(name));
        }
        // A write during the list before the trim is of entries that nobody can have put there by a served version.
        let is_current = ledger.rewritten == rewritten || purpose == Purpose::Verify;
        ledger.census = (is_whole && is_current).then(|| census.into_inner());
        Ok(())
    }

    /// Gives the held objects another turn, without a list.
    pub async fn retry_held(&self) -> Result<(), Failure> {
        let names = Vec::from_iter(self.ledger.borrow().held.keys().cloned());
        let due = Due {
            restore: true,
            is_back: &|_| false,
        };
        let retry = async |name: &ObjectName| {
            let turn = self
                .take_turn(name, self.writer.assessor.read(name).await, due)
                .await;
            self.book(name, turn, &mut Census::default(), false);
        };
        stream::iter(&names)
            .for_each_concurrent(self.writer.job.concurrency, retry)
            .await;
        if self.stop.is_cancelled() {
            Err(Failure::Stopped)
        } else {
            Ok(())
        }
    }

    async fn listed(
        &self,
        purpose: Purpose,
        name: &ObjectName,
        json: &RawValue,
        page: &Page<'_>,
        census: &RefCell<Census>,
    ) {
        if self.stop.is_cancelled() {
            return;
        }
        let plan = self.plan();
        let assessed = AssessedObject::parse(json.get().as_bytes(), page.view, Some(page));
        let listed = assessed
            .as_ref()
            .ok()
            .map(|assessed| assessed.object.entries.clone());
        let mut entries = listed.or_else(|| {
            ObjectMetadata::parse(json.get().as_bytes())
                .ok()
                .map(|object| object.entries)
        });
        let in_doubt = self
            .ledger
            .borrow()
            .held
            .get(name)
            .map(|findings| findings.is_empty());
        if in_doubt != Some(false) || purpose == Purpose::Rescan {
            let is_back = |entry: &Entry| match purpose {
                _ if in_doubt.is_some() => false,
                Purpose::First => false,
                Purpose::Rescan => self
                    .ledger
                    .borrow()
                    .left_alone
                    .contains(&entry.manager, plan.version_of(entry)),
                Purpose::Verify => true,
            };
            let restore = in_doubt.is_some() || (purpose == Purpose::First && plan.restores_all());
            let turn = self
                .take_turn(
                    name,
                    assessed.map_err(Interruption::from),
                    Due {
                        restore,
                        is_back: &is_back,
                    },
                )
                .await;
            if let (
                Turn::Planned {
                    rewrite: Some(rewrite),
                    ..
                },
                true,
            ) = (&turn, self.writes())
            {
                entries = Some(rewrite.entries.clone());
            }
            self.book(
                name,
                turn,
                &mut census.borrow_mut(),
                purpose == Purpose::Verify,
            );
        }
        census.borrow_mut().count(plan, name, entries.as_deref());
        self.ledger.borrow_mut().seen_on_page += i64::from(purpose == Purpose::First);
    }

    async fn take_turn(
        &self,
        name: &ObjectName,
        mut assessed: Result<AssessedObject<'_>, Interruption>,
        due: Due<'_>,
    ) -> Turn {
        let blocked = |finding| Turn::Planned {
            findings: vec![finding],
            rewrite: None,
        };
        for _ in 0..CONFLICT_TRIES {
            let attempt = match assessed {
                Ok(assessed) => self.attempt(assessed, due).await,
                Err(interruption) => Err(interruption),
            };
            match attempt {
                Ok(turn) => return turn,
                Err(Interruption::Stale) => assessed = self.writer.assessor.read(name).await,
                Err(Interruption::NeedsDryRun) => return Turn::NotChecked,
                Err(Interruption::Blocked(finding)) => return blocked(finding),
                Err(Interruption::Failed(Failure::Deleted)) => return Turn::Deleted,
                Err(Interruption::Failed(Failure::Stopped)) => return Turn::Stopped,
                Err(Interruption::Failed(failure)) => {
                    return blocked(failure.blocker(self.plan(), &self.plan().target));
                }
            }
        }
        blocked(Finding::contended())
    }

    async fn attempt(
        &self,
        mut assessed: AssessedObject<'_>,
        due: Due<'_>,
    ) -> Result<Turn, Interruption> {
        let planned = self.writer.assessor.plan_object(&mut assessed, due).await;
        let is_due = matches!(
            planned,
            Ok(ObjectPlan {
                rewrite: Some(_),
                ..
            }) | Err(Interruption::NeedsDryRun)
        );
        // In the other modes a patch finds this out.
        if is_due && self.writer.job.mode == Mode::Observe {
            self.writer
                .assessor
                .confirm_namespace(assessed.object.name().namespace)
                .await?;
        }
        let mut plan = planned?;
        if let Some(rewrite) = plan
            .rewrite
            .as_ref()
            .filter(|_| self.writer.job.mode != Mode::Observe)
        {
            let findings = self.writer.write(&mut assessed, rewrite).await?;
            plan.findings.extend(findings);
        }
        Ok(Turn::Planned {
            findings: plan.findings,
            rewrite: plan.rewrite,
        })
    }

    fn book(&self, name: &ObjectName, turn: Turn, census: &mut Census, is_last_list: bool) {
        let mut ledger = self.ledger.borrow_mut();
        let (findings, rewrite) = match turn {
            Turn::Stopped => return,
            Turn::Planned { findings, rewrite } => (findings, rewrite),
            Turn::NotChecked => {
                census.due += 1;
                (vec![Finding::not_checked()], None)
            }
            Turn::Deleted if !self.writes() => return,
            // A 404 is believed only once a list confirms it.
            Turn::Deleted => {
                return ledger.hold(
                    name.clone(),
                    Vec::from_iter(is_last_list.then(Finding::contended)),
                );
            }
        };
        let (returned, findings): (Vec<_>, Vec<_>) = findings
            .into_iter()
            .partition(|f| f.reason == Reason::StillWritten);
        let (blockers, notices): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| finding.blocks);
        census.findings.add(Some(name), &returned);
        ledger.notices.add(
            Some(name),
            notices
                .iter()
                .chain(rewrite.iter().flat_map(|rewrite| &rewrite.notices)),
        );
        let is_new = ledger.held.remove(name).is_none() && !ledger.complete;
        if let Some(rewrite) = &rewrite {
            ledger.rewritten += i64::from(self.writes());
            census.due += i64::from(!self.writes() && blockers.is_empty());
            rewrite
                .converted
                .iter()
                .for_each(|(manager, version)| ledger.count_converted(manager, version, 1));
            rewrite
                .moves
                .0
                .iter()
                .for_each(|((manager, version), moves)| ledger.moves.add(manager, version, moves));
        }

        let is_passing = blockers.iter().any(|finding| finding.reason.is_passing());
        if !is_passing && (is_new || rewrite.is_some()) {
            self.progress_at.set(Instant::now());
        }
        let out_of_patience = is_passing
            && self.progress_at.get().elapsed() > self.writer.assessor.objects.cluster.patience();
        if (out_of_patience && !ledger.complete)
            || blockers.iter().any(|finding| finding.reason.halts())
        {
            self.stop.cancel();
        }
        ledger.halted |= blockers
            .iter()
            .any(|finding| finding.reason == Reason::EntriesDamaged);
        if !blockers.is_empty() {
            ledger.hold(name.clone(), blockers);
        }
    }
}
