//! Sets `status.storedVersions` to the storage version alone.

use restow_core::{model::Crd, proof::Proof};

use super::settle::{EarlyEnd, Settling};
use crate::cluster::Failure;

const CONFLICT_TRIES: usize = 5;

/// Gives the CRD as the trim has left it.
pub async fn trim(settling: &Settling<'_>, proof: Proof) -> Result<Crd, EarlyEnd> {
    let Settling {
        cluster, pinned, ..
    } = settling;
    let mut conflicts = 0;
    loop {
        let (now, _) = cluster.crd(&pinned.crd.name).await?;
        if !proof.is_for(&pinned.fingerprint) || !now.is_covered_by_sweep_of(&pinned.crd) {
            return Err(EarlyEnd::CrdChanged);
        }
        if now.storage_migrating {
            settling.pause_for_migrator().await?;
            continue;
        }
        match cluster.trim(&now, &proof).await {
            Err(Failure::Conflict(_)) if conflicts < CONFLICT_TRIES => conflicts += 1,
            result => return Ok(result?),
        }
    }
}
