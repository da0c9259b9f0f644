//! The pauses between tries. They never run out: whoever tries decides when to give up.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

fn builder(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .without_max_times()
}

pub fn doubling(first: Duration, longest: Duration) -> ExponentialBackoff {
    builder(first, longest).build()
}

/// For requests that fail together, and should not all come back together.
pub(super) fn with_jitter(first: Duration, longest: Duration) -> ExponentialBackoff {
    builder(first, longest).with_jitter().build()
}
