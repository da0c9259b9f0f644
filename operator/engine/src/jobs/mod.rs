//! What each command does, as a list of steps.

pub mod check;
pub mod convert;
pub mod repair;
pub mod restore;
mod steps;
pub mod upgrade;
