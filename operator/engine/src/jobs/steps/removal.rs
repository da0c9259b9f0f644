//! The one way to take a version, a field or a webhook out of a CRD: close, verify, edit, confirm.
//!
//! Each step needs what the one before it gave, so none can be left out.

use std::time::Duration;

use restow_core::{
    findings::{Finding, FindingGroup, UpgradeFinding},
    model::Crd,
    release::{Closure, Definition, SpecRevision},
};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    cluster::Failure,
    migration::{ProgressReporter, settled_at},
    write::crd_editor::{CrdEditor, EditError},
};

/// The API server's default limit for a request.
const LONGEST_WRITE: Duration = Duration::from_secs(60);

/// How long to wait for the writes that are under way, and whom to tell of it.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub settle: Duration,
    pub progress: &'a dyn ProgressReporter,
}

/// A CRD in which no client can write what is going, and none still is.
pub struct Closed(Definition);

/// A closed CRD in which nothing needs what is going. It holds for as long as the spec stays.
pub struct Verified(Definition);

impl Closed {
    pub fn definition(&self) -> &Definition {
        &self.0
    }

    /// `in_the_way` finds all that forbids the removal. It starts only now that the CRD is closed.
    pub async fn verify(
        &self,
        in_the_way: impl AsyncFnOnce(&Definition) -> Vec<FindingGroup>,
    ) -> Result<Verified, Vec<FindingGroup>> {
        let found = in_the_way(&self.0).await;
        match found.is_empty() {
            true => Ok(Verified(self.0.clone())),
            false => Err(found),
        }
    }
}

impl Verified {
    /// For a further check before the edit.
    pub fn still_closed(self) -> Closed {
        Closed(self.0)
    }

    pub fn definition(&self) -> &Definition {
        &self.0
    }
}

impl CrdEditor<'_> {
    /// Closes what `closure` names, and waits for the writes that were under way. It is asked
    /// about the CRD as it is, and can refuse that.
    pub async fn close(
        &self,
        closure: impl Fn(&Definition) -> Result<Closure, EditError>,
        wait: Wait<'_>,
    ) -> Result<Closed, EditError> {
        let now = self.give_back().await?;
        let closes_nothing = closure(&now)?.is_empty();
        let edit = |now: &Definition| Ok(now.closed(&closure(now)?)?);
        if closes_nothing {
            return self.edit(edit).await.map(Closed);
        }
        self.close_from(&now.crd()?, edit, wait).await
    }

    /// For a version that a repair has brought back. It is closed from the start, unless restow
    /// 0.1.0 brought it back.
    pub async fn close_lost_versions(&self, wait: Wait<'_>) -> Result<Closed, EditError> {
        let edit = |now: &Definition| Ok(now.with_lost_versions_closed());
        let now = self.give_back().await?;
        match now.has_closed_lost_versions() {
            true => Ok(Closed(now)),
            false => self.close_from(&now.crd()?, edit, wait).await,
        }
    }

    /// For an edit that closes by itself.
    pub async fn close_with(
        &self,
        edit: impl Fn(&Definition) -> Result<Definition, EditError>,
        wait: Wait<'_>,
    ) -> Result<Closed, EditError> {
        let (before, _) = self.cluster.crd(self.name).await?;
        self.close_from(&before, edit, wait).await
    }

    async fn close_from(
        &self,
        before: &Crd,
        edit: impl Fn(&Definition) -> Result<Definition, EditError>,
        Wait { settle, progress }: Wait<'_>,
    ) -> Result<Closed, EditError> {
        let writes_ended = self.cluster.end_of_old_writes(&before.resource).await;
        let closed = self.edit(edit).await?;
        let is_fresh = closed.generation() != before.generation;
        let until = match is_fresh {
            true => Instant::now() + settle,
            false => {
                let (crd, server_time) = self.cluster.crd(self.name).await?;
                settled_at(&crd, settle, server_time, Instant::now())
            }
        };
        if is_fresh || until > Instant::now() {
            let parts = match closed.closed_parts()?.join(", ") {
                parts if parts.is_empty() => "the unserved versions".to_owned(),
                parts => parts,
            };
            let left = Duration::from_secs(until.duration_since(Instant::now()).as_secs() + 1);
            let left = humantime::format_duration(left.min(settle));
            let news = format!("closed to writes: {parts}. Waiting {left} for those under way");
            progress.tell(self.name, &news);
        }
        let waited = async {
            if is_fresh {
                let _ = timeout(LONGEST_WRITE, writes_ended).await;
            }
            sleep_until(until).await;
        };
        self.cluster.unless_stopped(waited).await?;
        Ok(Closed(closed))
    }

    /// Fails with `Contended` if the CRD is no longer the one that was verified.
    pub async fn take_away(
        &self,
        Verified(verified): &Verified,
        edit: impl Fn(&Definition) -> Definition,
    ) -> Result<Definition, EditError> {
        let if_unchanged = |now: &Definition| match now.revision() == verified.revision() {
            true => Ok(edit(now)),
            false => Err(EditError::Blocked(Finding::Contended)),
        };
        match self.edit(if_unchanged).await {
            // The change was this very edit, whose reply was lost.
            Err(EditError::Blocked(Finding::Contended)) if !self.try_out(&edit).await? => {
                Ok(self.cluster.definition(self.name).await?)
            }
            edited => edited,
        }
    }

    /// Fails unless the cluster serves the CRD as it was `left`, or as `edit` would make it.
    pub async fn confirm(
        &self,
        left: &SpecRevision,
        edit: impl Fn(&Definition) -> Definition,
    ) -> Result<(), EditError> {
        let now = match self.wait_until_established().await {
            Err(EditError::Failed(Failure::Deleted)) => {
                return Err(UpgradeFinding::BeingDeleted.into());
            }
            now => now?,
        };
        // An injected `caBundle` moves the generation too.
        if now.revision() != *left && self.try_out(edit).await? {
            return Err(EditError::reverted(&now));
        }
        Ok(())
    }

    /// No stop cancels this.
    pub async fn reopen(&self) -> Result<Definition, EditError> {
        let editor = CrdEditor {
            cluster: &self.cluster.unstoppable(),
            name: self.name,
        };
        editor
            .edit(|now| Ok(now.with_moves_taken_back().reopened()?))
            .await
    }
}
