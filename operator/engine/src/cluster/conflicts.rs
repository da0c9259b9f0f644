//! Tries again where someone else's write has come first.

use std::future::ready;

use backon::{ConstantBuilder, Retryable};

use super::Failure;

pub const CONFLICT_TRIES: usize = 8;

/// Makes `attempt`, which must read anew what it writes, again while it fails with a conflict.
pub async fn retry_conflicts<T>(
    attempt: impl AsyncFn() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let at_once = ConstantBuilder::new().with_max_times(CONFLICT_TRIES - 1);
    (|| attempt())
        .retry(at_once)
        .sleep(|_| ready(()))
        .when(|failure| matches!(failure, Failure::Conflict(_)))
        .await
}
