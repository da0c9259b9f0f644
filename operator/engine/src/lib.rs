//! Everything of restow that talks to a cluster.
//!
//! Each module uses only those before it: `cluster`, `assess`, `write`, `sweep`, `migration`,
//! `references`, `jobs`.

// restow runs on one thread, so no future needs to be `Send`.
#![allow(async_fn_in_trait)]

mod assess;
pub mod cluster;
pub mod jobs;
pub mod migration;
pub mod references;
pub mod sweep;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod write;
