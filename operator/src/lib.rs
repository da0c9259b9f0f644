//! restow makes it safe to remove a version from a Kubernetes CRD.
//!
//! Its interface is the `restow` command. `docs/architecture.md` in the repository explains the
//! layers.

mod cli;
mod controller;

pub use cli::main;
