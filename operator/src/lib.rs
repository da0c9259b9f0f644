//! restow makes it safe to remove a version from a Kubernetes CRD.
//!
//! Its interface is the `restow` command. `docs/architecture.md` in the repository explains the
//! layers.

// The futures of an upgrade nest deeply.
#![recursion_limit = "256"]

mod cli;
mod controller;

pub use cli::main;
