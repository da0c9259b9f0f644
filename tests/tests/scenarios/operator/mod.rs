//! The operator, and how restow connects and is installed.

mod checkpoints;
mod connecting;
mod current;
mod deprecation;
mod election;
pub mod guard;
mod metrics;
mod monitoring;
mod orders;
mod reactions;
mod records;
mod references;
mod selection;
mod watches;

pub use references::make_child;
