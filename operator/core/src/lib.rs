//! All of restow's decisions, with no client: values go in, and plans and findings come out.
//!
//! Each module uses only those before it: `model`, `findings`, `conversion`, `webhook`, `manifest`,
//! `rewrite`, `proof`, `release`, `files`.

pub mod conversion;
pub mod files;
pub mod findings;
pub mod manifest;
pub mod model;
pub mod proof;
pub mod release;
pub mod rewrite;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod webhook;
