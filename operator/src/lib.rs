//! restow makes it safe to remove a version from a Kubernetes CRD.
//!
//! Its interface is the `restow` command. `docs/architecture.md` in the repository explains the
//! modules.

mod assess;
mod check;
mod cli;
mod cluster;
mod completion;
mod controller;
mod crd_editor;
mod fields;
mod migration;
mod plan;
mod references;
mod release;
mod repair;
mod resources;
mod restore;
mod selection;
mod sweep;
#[cfg(test)]
mod testing;
mod upgrade;
mod validation;
mod whole_backup;
mod write;

pub use cli::main;
