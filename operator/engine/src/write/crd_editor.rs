//! Changes a CRD, and leaves each of its fields with its owners.
//!
//! Like a repair, an edit records who owned what, and a second patch gives it back. If restow is
//! killed in between, the next edit sends that patch first.

use std::{cell::Cell, time::Duration};

use restow_core::{
    findings::{Finding, ServerMessage, UpgradeFinding},
    release::Definition,
};
use tokio::time::{Instant, sleep};

use crate::cluster::{
    Cluster, Failure, Persistence,
    conflicts::{CONFLICT_TRIES, retry_conflicts},
};

pub(crate) const POLL: Duration = Duration::from_millis(250);
const MAX_CAUSES: usize = 5;
const MAX_CAUSE_CHARS: usize = 300;
/// Goes by the operator's record, which follows a migration within seconds.
const OWN_GUARD: &str = "admission policy \"restow-guard";

/// Edits one CRD, and gives each field back to its owners afterwards.
pub struct CrdEditor<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
}

/// Why an edit of a CRD was not made: a finding for the user, or a failed request.
pub enum EditError {
    Blocked(Finding),
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for EditError {
    fn from(failure: E) -> Self {
        match failure.into() {
            Failure::Invalid(causes) => {
                let shown = causes.iter().take(MAX_CAUSES);
                refused(
                    shown.map(|cause| {
                        format!("{}: {:.MAX_CAUSE_CHARS$}", cause.field, cause.message)
                    }),
                )
            }
            Failure::Denied(by, ServerMessage::Masked(message)) => {
                UpgradeFinding::EditDenied { by, message }.into()
            }
            failure @ Failure::TooLarge => refused([failure.to_string()]),
            Failure::Conflict(_) => Self::Blocked(Finding::Contended),
            failure => Self::Failed(failure),
        }
    }
}

fn refused(causes: impl IntoIterator<Item = String>) -> EditError {
    let causes = causes.into_iter().collect();
    EditError::Blocked(UpgradeFinding::EditRefused { causes }.into())
}

impl From<UpgradeFinding> for EditError {
    fn from(finding: UpgradeFinding) -> Self {
        Self::Blocked(finding.into())
    }
}

impl EditError {
    pub fn reverted(now: &Definition) -> Self {
        let managers = now.version_managers();
        UpgradeFinding::Reverted { managers }.into()
    }

    /// For an edit that the release does not ask for.
    pub fn of_bridge(self) -> Self {
        match self {
            Self::Blocked(Finding::Upgrade(UpgradeFinding::EditRefused { causes })) => {
                UpgradeFinding::BridgeRefused { causes }.into()
            }
            error => error,
        }
    }

    pub fn is_contention(&self) -> bool {
        matches!(self, Self::Blocked(Finding::Contended))
    }

    /// `None` if restow was stopped.
    pub fn finding(self) -> Option<Finding> {
        match self {
            Self::Blocked(finding) => Some(finding),
            Self::Failed(Failure::Stopped) => None,
            Self::Failed(failure) => Some(failure.finding()),
        }
    }
}

fn is_own_guard(failure: &Failure) -> bool {
    matches!(failure, Failure::Denied(by, _) if by.starts_with(OWN_GUARD))
}

impl CrdEditor<'_> {
    /// Whether the edit would change the CRD. Fails if the server would refuse it, for any other
    /// cause than a version that is still to be migrated.
    pub async fn try_out(
        &self,
        edit: impl Fn(&Definition) -> Definition,
    ) -> Result<bool, EditError> {
        let mut now = self.cluster.definition(self.name).await?;
        self.try_out_on(&mut now, edit).await
    }

    /// The same for a CRD that was read before. It is read anew if it has changed.
    pub async fn try_out_on(
        &self,
        now: &mut Definition,
        edit: impl Fn(&Definition) -> Definition,
    ) -> Result<bool, EditError> {
        for _ in 0..CONFLICT_TRIES {
            let wanted = edit(now);
            if wanted == *now {
                return Ok(false);
            }
            check_size(now, &wanted)?;
            match self
                .cluster
                .edit_definition(now, &wanted, Persistence::DryRun)
                .await
            {
                Ok(after) => return Ok(!after.has_content_of(now)),
                Err(Failure::Conflict(_)) => *now = self.cluster.definition(self.name).await?,
                Err(failure) if is_own_guard(&failure) => return Ok(true),
                Err(Failure::Invalid(mut causes)) => {
                    causes.retain(|cause| {
                        !cause.field.is_empty() && !cause.field.starts_with("status.")
                    });
                    return if causes.is_empty() {
                        Ok(true)
                    } else {
                        Err(Failure::Invalid(causes).into())
                    };
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Err(EditError::Blocked(Finding::Contended))
    }

    /// Gives the CRD as it is afterwards. `edit` can be asked about a CRD that it has made itself,
    /// since a reply can be lost.
    pub async fn edit(
        &self,
        edit: impl Fn(&Definition) -> Result<Definition, EditError>,
    ) -> Result<Definition, EditError> {
        let (started, mut conflicts) = (Instant::now(), 0);
        while conflicts < CONFLICT_TRIES {
            self.cluster.check_running()?;
            let now = self.give_back().await?;
            let wanted = edit(&now)?;
            if wanted == now || (conflicts > 0 && self.has_landed(&now, &wanted).await) {
                return Ok(now);
            }
            check_size(&now, &wanted)?;
            let wanted = self.with_last_applied(&now, wanted).await;
            let cluster = self.cluster.unstoppable();
            match cluster
                .edit_definition(&now, &wanted, Persistence::Store)
                .await
            {
                Ok(edited) => return self.give_back_from(Some(edited)).await,
                Err(Failure::Conflict(_)) => {
                    conflicts += 1;
                    self.give_back().await?;
                }
                Err(failure)
                    if is_own_guard(&failure) && started.elapsed() < cluster.patience() =>
                {
                    self.cluster.unless_stopped(sleep(POLL * 4)).await?;
                }
                Err(failure) => {
                    self.give_back().await?;
                    return Err(match &failure {
                        Failure::Denied(_, message) if is_own_guard(&failure) => {
                            UpgradeFinding::HeldByGuard {
                                versions: now.versions_lacked_by(&wanted),
                                message: message.unmasked().to_owned(),
                            }
                            .into()
                        }
                        _ => failure.into(),
                    });
                }
            }
        }
        Err(EditError::Blocked(Finding::Contended))
    }

    /// The copy must have the values as the server spells them. If the dry run fails, so does the
    /// edit.
    async fn with_last_applied(&self, now: &Definition, wanted: Definition) -> Definition {
        if !now.has_last_applied() {
            return wanted;
        }
        let dry_run = self
            .cluster
            .edit_definition(now, &wanted, Persistence::DryRun);
        match dry_run.await {
            Ok(after) => wanted.with_last_applied_in_step(now, &after),
            Err(_) => wanted,
        }
    }

    /// The server fills in defaults, so only it can tell.
    async fn has_landed(&self, now: &Definition, wanted: &Definition) -> bool {
        let foreseen = self
            .cluster
            .edit_definition(now, wanted, Persistence::DryRun)
            .await;
        foreseen.is_ok_and(|after| after.has_content_of(now))
    }

    /// Nobody owns the new CRD's fields, so any installer can take them.
    pub async fn create(&self, crd: &Definition) -> Result<Definition, EditError> {
        let install = |now: &Definition| now.upgraded_to(crd);
        match self
            .cluster
            .create_definition(crd, Persistence::Store)
            .await
        {
            Ok(()) => {}
            // Unless the reply was lost, someone else came first.
            Err(Failure::Conflict(_)) if !self.try_out(install).await? => {}
            Err(Failure::Conflict(_)) => {
                let managers = self.cluster.definition(self.name).await?.version_managers();
                return Err(UpgradeFinding::CreatedByOthers { managers }.into());
            }
            Err(failure) => return Err(failure.into()),
        }
        // Until the server has an entry of its own, restow's cannot go: with none at all, the next
        // apply would invent an owner.
        let established = self.wait_until_established().await;
        let created = self.give_back().await;
        established.and(created)
    }

    pub async fn wait_until_established(&self) -> Result<Definition, EditError> {
        let started = Instant::now();
        loop {
            let now = self.cluster.definition(self.name).await?;
            if now.is_being_deleted() {
                return Err(UpgradeFinding::BeingDeleted.into());
            }
            match now.why_not_established() {
                None => return Ok(now),
                Some(cause) if started.elapsed() > self.cluster.patience() => {
                    return Err(UpgradeFinding::NotEstablished { cause }.into());
                }
                Some(_) => self.cluster.unless_stopped(sleep(POLL)).await?,
            }
        }
    }

    /// Gives the CRD, with no field of restow's. No stop cancels this.
    pub async fn give_back(&self) -> Result<Definition, EditError> {
        self.give_back_from(None).await
    }

    /// A reply that the server has just given spares the first read.
    async fn give_back_from(&self, reply: Option<Definition>) -> Result<Definition, EditError> {
        let cluster = self.cluster.unstoppable();
        let (has_tried, reply) = (Cell::new(false), Cell::new(reply));
        let give_back = async || {
            let now = match reply.take() {
                Some(reply) => reply,
                None => cluster.definition(self.name).await?,
            };
            let Some(entries) = now.entries_given_back() else {
                return Ok(now);
            };
            has_tried.set(true);
            cluster.set_crd_entries(&now, &entries).await
        };
        match retry_conflicts(give_back).await {
            Ok(now) if now.entries_given_back().is_none() => Ok(now),
            Err(failure) if !has_tried.get() => Err(failure.into()),
            Ok(_) | Err(_) => Err(UpgradeFinding::EditUnfinished.into()),
        }
    }
}

fn check_size(now: &Definition, wanted: &Definition) -> Result<(), EditError> {
    if wanted.is_too_large() && !now.is_too_large() && wanted.versions().len() > 1 {
        return Err(refused([
            "With all its versions it would be too large for etcd.".to_owned(),
        ]));
    }
    Ok(())
}
