//! The Kubernetes API of restow. The manifests in `yaml/` are generated from these types.
//!
//! The stable interface is the YAML. The Rust types serve the `restow` crate and gain fields as the
//! API does.
#![doc(hidden)]
// clippy takes the repeated `printcolumn` attributes of the derive for duplicates.
#![allow(clippy::duplicated_attributes)]

mod conversion;
mod migration;
mod policy;
mod report;

pub use conversion::{Conversion, IfSet, Move};
pub use migration::{
    Checkpoint, DeprecatedVersion, FormerManager, StorageMigration, StorageMigrationSpec,
    StorageMigrationStatus, WriteCount,
};
pub use policy::{
    CrdSelection, ManagedFields, MigrationPolicy, MigrationPolicySpec, MigrationPolicyStatus,
};
pub use report::{Cause, ManagerEntries, ObjectCounts, Report, State, VersionReport};
