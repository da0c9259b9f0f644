//! Resources of any sort, named as kubectl or an EncryptionConfiguration names them.

mod built_in;
mod catalog;
pub mod encryption_config;
mod encryption_metrics;
mod name;
mod rotation;

pub use built_in::BuiltInMigration;
pub use catalog::{SelectError, Selected, Served, SkipReason, select};
pub use name::ResourceName;
pub use rotation::{Confirmation, Rotation};
