//! The operator, and how restow connects and is installed.

mod checkpoints;
mod election;
mod guard;
mod metrics;
mod monitoring;
mod orders;
mod reactions;
mod records;
